//! Hosts that are reached through a bastion, a jump host, a command or an alias.

use super::kit::{
    agent, assert_diagnosis, authorize, configure_sshd, home, list_nodes, list_with, logins, make_key, quorate_with,
    start_unechoed, write,
};
use crate::support::{Lab, eventually};

/// Makes hosts 1 and 2 take logins from host 3 alone.
fn hide_behind_host_3(lab: &Lab, more: &str) {
    for host in [1, 2] {
        configure_sshd(lab, host, &format!("AllowUsers lab@{}\n{more}", lab.address(3)));
    }
}

#[test]
fn one_bastion_connection_serves_all_hosts() {
    let lab = Lab::up(3);
    hide_behind_host_3(&lab, "");
    lab.list(&[1, 2], "");
    lab.quorate(&["plan"]).exits(3).says("can't log in");

    let bastion = |keys: &str| list_with(&lab, &[1, 2], "", &format!("bastion_host: {{address: h3, {keys}}}"));
    bastion("user: nobody");
    lab.quorate(&["plan"]).exits(3).says("can't log in to bastion h3 as nobody");
    bastion("user: lab, port: 2222");
    let refused = &["login", "can't connect to bastion h3:2222", "refused", "port"][..];
    assert_diagnosis(&lab, &[refused, refused]);
    bastion("user: lab");
    configure_sshd(&lab, 3, "AllowTcpForwarding no\n");
    lab.quorate(&["plan"]).exits(3).says("through bastion h3").says("allow TCP forwarding on bastion h3");
    configure_sshd(&lab, 3, "");

    lab.shell("mv ~/.ssh/id_ed25519 held").ok();
    let (_agent, socket) = agent(&lab, "held");
    std::fs::remove_file(lab.path("held")).unwrap();
    let before = logins(&lab, 3);
    quorate_with(&lab, &[("SSH_AUTH_SOCK", &socket)], &["up", "--ssh-agent-auth"]).ok().says("healthy");
    assert_eq!(logins(&lab, 3), before + 1);
    assert_eq!(lab.on(3, "docker ps -aq; docker images -q"), "");
}

#[test]
fn ctrl_c_spares_a_proxy_command() {
    let lab = Lab::up(1);
    // socat ends at SIGINT even if it inherits the signal as ignored.
    let has_socat = lab.shell("command -v socat").code == Some(0);
    assert!(has_socat, "this test needs socat on the machine");
    write(home(&lab, ".ssh/config"), "ProxyCommand socat - TCP:%h:%p\n");
    // This holds the run at a point where it has containers to clear away.
    write(lab.path("bin/docker-credential-slow"), "#!/bin/sh\ntouch asked\nexec sleep 1000\n");
    write(home(&lab, ".docker/config.json"), r#"{"credsStore": "slow"}"#);
    super::registries::list_private(&lab, &[1], "", None);
    lab.on(1, "mkdir /etc/quorate");

    for command in ["up", "doctor"] {
        let mut run = start_unechoed(&lab, command);
        eventually("the login is asked for", || std::fs::remove_file(lab.path("asked")).is_ok());
        assert_ne!(lab.on(1, "docker ps -aq"), "");
        run.send("\x03");
        run.expect("interrupted");
        run.finish().exits(1);
        lab.assert_cleared(&[1]);
        lab.on(1, "docker images -q | xargs -r docker rmi");
    }
}

mod full {
    use super::*;

    #[test]
    fn ssh_config_leads_the_way() {
        let lab = Lab::up(3);
        let public = make_key(&lab, "~/.ssh/special", "");
        for host in [1, 2] {
            authorize(&lab, host, &public);
        }
        hide_behind_host_3(&lab, "Port 2200\n");
        let (one, two) = (lab.address(1), lab.fact("H2_DNS"));
        write(home(&lab, ".ssh/config"), "Include parts/*\nHost *\n  User lab\n");
        let configure = |route: &str| {
            let names = format!("Host one\n HostName {one}\nHost two\n HostName {two}\nHost gate\n HostName h3\n");
            let login = format!("Host one two\n Port 2200\n IdentityFile ~/.ssh/special\n {route}\n");
            write(home(&lab, ".ssh/parts/etcd"), &(names + &login));
        };
        let nodes = ["address: one, hostname_override: h1", "address: two, hostname_override: h2"].map(str::to_owned);
        list_nodes(&lab, &nodes, "");

        configure("ProxyJump nobody@gate");
        lab.quorate(&["plan"]).exits(3).says("can't log in to jump host gate (h3) as nobody");
        configure("ProxyCommand sh -c 'echo the token has expired >&2'");
        lab.quorate(&["plan"]).exits(3).says("through its ProxyCommand: the token has expired");

        // The other hosts don't know the aliases, so the members' URLs have the names behind them.
        configure("ProxyJump gate");
        lab.quorate(&["up"]).ok().says(&format!("https://{one}:2379,https://{two}:2379"));
        lab.assert_members(&[1, 2]);

        configure("ProxyCommand ssh -o StrictHostKeyChecking=accept-new -W %h:%p gate");
        lab.quorate(&["status"]).ok();

        // This `ssh` has to ask about the jump host's key.
        write(home(&lab, ".ssh/known_hosts"), "");
        configure("ProxyJump gate");
        write(home(&lab, ".ssh/parts/asking"), "Host one\n ProxyCommand ssh -W %h:%p gate\n");
        let mut run = lab.start_on_terminal("status -q");
        run.expect("continue connecting");
        run.send("yes\n");
        run.expect("Cluster cluster");
        run.finish().ok();
    }
}
