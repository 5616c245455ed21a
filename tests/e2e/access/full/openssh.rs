//! Quorate gets in where `ssh` does, and turns a host away where `ssh` does. Each case asks both.

use crate::access::kit::{
    agent, assert_diagnosis, authorize, configure_sshd, home, host_key, list_nodes, list_with, make_key, put,
    quorate_with, read, write,
};
use crate::support::{Lab, Output, Running, eventually};

fn configure(lab: &Lab, lines: &str) {
    write(home(lab, ".ssh/config"), &format!("{lines}\nHost *\nUser lab\nStrictHostKeyChecking accept-new\n"));
}

/// Runs `plan` beside an `ssh` to host 1, and checks that both get in or neither does.
#[track_caller]
fn like_ssh(lab: &Lab, variables: &[(&str, &str)]) -> Output {
    let words = variables.iter().map(|(name, value)| format!("{name}={value}"));
    let ssh = Running::start(lab.command("env").args(words).args(["ssh", "-oBatchMode=yes", lab.address(1), "true"]));
    let (plan, ssh) = (quorate_with(lab, variables, &["plan"]), ssh.finish());
    assert_eq!(plan.code == Some(0), ssh.code == Some(0), "{plan}\n{ssh}");
    plan
}

#[test]
fn slow_proxies_and_logins_are_waited_for_and_heard() {
    let lab = Lab::up(1);
    configure(&lab, "ProxyCommand sh -c 'echo open the page to sign in >&2; sleep 12; exec socat - TCP:%h:%p'");
    like_ssh(&lab, &[]).ok().says("says: open the page to sign in");
    configure(&lab, "ProxyCommand sh -c 'echo the token has expired >&2; echo try again >&2'");
    like_ssh(&lab, &[]).exits(3).says("the token has expired / try again");
    configure(&lab, "ConnectTimeout 2\nProxyCommand sh -c 'echo no route yet >&2; sleep 5'");
    like_ssh(&lab, &[]).exits(3).says("timed out after 2s: no route yet");

    configure(&lab, "");
    lab.on(1, "printf '%s required pam_exec.so /bin/sleep 12\\n' account session >/etc/pam.d/sshd");
    configure_sshd(&lab, 1, "UsePAM yes\n");
    like_ssh(&lab, &[]).ok();
}

#[test]
fn an_agent_may_hold_many_keys_and_take_its_time() {
    let lab = Lab::up(3);
    let own = read(home(&lab, ".ssh/id_ed25519.pub"));
    let others: Vec<_> = (0..8).map(|number| format!("key{number}")).collect();
    let publics: Vec<_> = others.iter().map(|name| make_key(&lab, name, "")).collect();
    let (_agent, socket) = agent(&lab, &format!("{} ~/.ssh/id_ed25519", others.join(" ")));
    let variables = [("SSH_AUTH_SOCK", socket.as_str())];
    configure(&lab, "");
    like_ssh(&lab, &variables).ok();

    // `ssh` offers the agent's keys before these files.
    let files: Vec<_> = (0..7).map(|number| format!("file{number}")).collect();
    for name in &files {
        make_key(&lab, name, "");
    }
    configure(&lab, &format!("IdentityFile {}", files.join("\nIdentityFile ")));
    authorize(&lab, 1, &publics[1]);
    lab.list(&[1], "");
    like_ssh(&lab, &variables).ok();

    // This agent answers nobody while it waits for each signature to be confirmed.
    authorize(&lab, 1, &own);
    configure(&lab, "");
    write(lab.path("confirm"), "#!/bin/sh\nsleep 5\n");
    let mut slow = lab.command("ssh-agent");
    slow.args(["-D", "-a", "slow"]).env("SSH_ASKPASS", lab.path("confirm")).env("SSH_ASKPASS_REQUIRE", "force");
    let _slow = Running::start(&mut slow);
    eventually("it has the key", || lab.shell("SSH_AUTH_SOCK=slow ssh-add -c ~/.ssh/id_ed25519").code == Some(0));
    std::fs::remove_file(home(&lab, ".ssh/id_ed25519")).unwrap();
    lab.list(&[1, 2, 3], "");
    quorate_with(&lab, &[("SSH_AUTH_SOCK", "slow")], &["plan"]).ok();
}

#[test]
fn a_refusal_carries_the_servers_own_words() {
    let lab = Lab::up(1);
    let line =
        r#"command="echo 'Please login as the user \"admin\" rather than the user \"lab\".';echo;sleep 10;exit 142""#;
    authorize(&lab, 1, &format!("no-port-forwarding,{line} {}", read(home(&lab, ".ssh/id_ed25519.pub"))));
    lab.quorate(&["plan"]).exits(3).says(r#"Please login as the user "admin""#);
    authorize(&lab, 1, "");
    put(&lab, 1, "/etc/ssh/banner", "Ask the platform team for access.\n");
    configure_sshd(&lab, 1, "Banner /etc/ssh/banner\n");
    lab.quorate(&["plan"]).exits(3).says("the server says: Ask the platform team for access.");
}

#[test]
fn revocation_lists_and_commands_judge_a_host_key() {
    let lab = Lab::up(1);
    let (address, key, other) = (lab.address(1), host_key(&lab, 1, "ed25519"), make_key(&lab, "other", ""));
    write(lab.path("host.pub"), &format!("{key} a comment\n"));
    lab.shell("ssh-keygen -q -k -f host.krl host.pub; ssh-keygen -q -k -f other.krl other.pub").ok();
    for (list, words) in [
        ("host.pub", "is revoked"),
        ("host.krl", "is revoked"),
        ("absent", "no such file"),
        ("other.pub", "found"),
        ("other.krl", "found"),
    ] {
        configure(&lab, &format!("RevokedHostKeys {}", lab.path(list).display()));
        like_ssh(&lab, &[]).says(words);
    }

    lab.shell("rm -r ~/.ssh/known_hosts cluster.quorate").ok();
    let command = |words: &str| configure(&lab, &format!("StrictHostKeyChecking yes\nKnownHostsCommand {words}"));
    command(&format!("/bin/echo %H {other}"));
    like_ssh(&lab, &[]).says("has changed").says("KnownHostsCommand, line 1");
    command("/bin/false");
    like_ssh(&lab, &[]).says("/bin/false, failed");
    command("/bin/echo %H %t %K");
    like_ssh(&lab, &[]).ok();

    // Releases of OpenSSH before 10.3 take such a certificate for any host, so `ssh` isn't asked.
    let authority = make_key(&lab, "authority", "");
    lab.shell("ssh-keygen -q -s authority -h -I h1 host.pub").ok();
    put(&lab, 1, "/etc/ssh/host-cert.pub", &read(lab.path("host-cert.pub")));
    configure_sshd(&lab, 1, "HostCertificate /etc/ssh/host-cert.pub\n");
    configure(&lab, "");
    write(home(&lab, ".ssh/known_hosts"), &format!("@cert-authority {address} {authority}"));
    lab.quorate(&["plan"]).exits(3).says("names no host");

    lab.on(1, "ssh-keygen -q -t rsa -b 2048 -N '' -f /etc/ssh/small");
    configure_sshd(&lab, 1, "HostKey /etc/ssh/small\n");
    write(home(&lab, ".ssh/known_hosts"), "");
    configure(&lab, "RequiredRSASize 3072");
    like_ssh(&lab, &[]).says("RSA host key of 2048 bits");
}

#[test]
fn tokens_are_filled_in_and_an_instances_id_is_no_address() {
    let lab = Lab::up(2);
    // The host's own `ssh` is new enough to have both tokens.
    let (one, machine) = (lab.address(1), lab.shell("hostname").ok().stdout);
    let ask = format!(
        "hostname {}; ssh -G -J lab@h2:22 -oControlPath=%C-%j lab@{one} | sed -n 's/^controlpath //p'",
        machine.trim()
    );
    let name = lab.on(1, &format!("unshare --uts sh -c \"{ask}\""));
    authorize(&lab, 1, &make_key(&lab, &name, ""));
    configure(&lab, &format!("Host {one}\nProxyJump lab@h2:22\nIdentityFile %C-%j"));
    lab.list(&[1], "");
    lab.quorate(&["plan"]).ok();

    configure(&lab, "Host db\nHostName i-0123456789abcdef0\nProxyCommand socat - TCP:h2:22");
    list_nodes(&lab, &["address: db, hostname_override: h2".to_owned()], "");
    assert_diagnosis(&lab, &[&["h2 ports", "i-0123456789abcdef0", "set internal_address", lab.address(2)]]);
    lab.quorate(&["up"]).exits(3).says("Nothing was changed");
    list_with(&lab, &[2], &format!("internal_address: {}", lab.address(2)), "");
    lab.write_file(&lab.read("cluster.yml").replacen(lab.address(2), "db", 1));
    lab.quorate(&["up"]).ok().says(&format!("https://{}:2379", lab.address(2)));
}
