//! Which host keys are trusted, and how a new one comes to be.

use super::kit::{configure_sshd, fingerprint, home, host_key, list_with, logins, make_key, put, read, write};
use crate::support::{Lab, Output};

const STRICT: &str = "ssh_host_key_checking: strict";

/// The command that a refusal prints.
fn printed_command(output: &Output) -> String {
    let quoted = output.stderr.split('`').find(|part| part.starts_with("quorate ") && part.contains("trust-host"));
    quoted.unwrap_or_else(|| panic!("no command in {output}")).to_owned()
}

fn run_as_printed(lab: &Lab, command: &str) -> Output {
    lab.shell(&format!("quorate() {{ \"$QUORATE\" \"$@\"; }}; {command}"))
}

#[test]
fn known_hosts_is_read_as_openssh_reads_it() {
    let lab = Lab::up(1);
    let (address, known) = (lab.address(1), home(&lab, ".ssh/known_hosts"));
    let (key, other) = (host_key(&lab, 1, "ed25519"), make_key(&lab, "other", ""));
    let plan = |lines: &str| {
        write(&known, lines);
        lab.quorate(&["plan"])
    };
    list_with(&lab, &[1], "", STRICT);
    plan("").exits(3).says("checking is strict").says(&fingerprint(&lab, 1, "ed25519"));
    plan(&format!("{address} {other}")).exits(3).says("has changed").says("known_hosts, line 1");
    plan(&format!("*,!{address} {key}")).exits(3).says("checking is strict");
    plan(&format!("{address} {key}\n@revoked * {key}")).exits(3).says("is revoked").never_says("trust-host");
    assert_eq!(logins(&lab, 1), 0, "a host that isn't trusted got a login");

    plan(&format!("{}* {key}", &address[..7])).ok();
    plan(&format!("nonsense\n{address} {}", host_key(&lab, 1, "ecdsa"))).ok();
    let hashed = lab.shell(&format!("ssh-keyscan -H {address}")).ok().stdout;
    plan(&hashed).ok();
    assert_eq!(read(&known), hashed, "known_hosts was written to");

    let authority = make_key(&lab, "authority", "");
    write(lab.path("host.pub"), &key);
    let certify = |principal: &str| {
        lab.shell(&format!("ssh-keygen -q -s authority -h -I h1 -n {principal} host.pub")).ok();
        put(&lab, 1, "/etc/ssh/host-cert.pub", &read(lab.path("host-cert.pub")));
        configure_sshd(&lab, 1, "Port 22\nPort 2222\nHostCertificate /etc/ssh/host-cert.pub\n");
    };
    let trusted = format!("@cert-authority * {authority}");
    plan(&trusted).exits(3).says("has no certificate");
    certify("elsewhere");
    plan(&trusted).exits(3).says("names elsewhere");
    certify(address);
    plan(&trusted).ok();
    plan(&format!("{trusted}@revoked * {authority}")).exits(3).says("authority is revoked");

    list_with(&lab, &[1], "port: 2222", STRICT);
    plan(&format!("{address} {other}[{address}]:2222 {key}")).ok();
    let refusal = plan(&format!("[{address}]:2223 {key}")).exits(3);
    run_as_printed(&lab, &printed_command(&refusal)).ok();
    lab.quorate(&["plan"]).ok();

    // The cluster file's word outranks all others.
    for value in [key.clone(), fingerprint(&lab, 1, "ecdsa")] {
        list_with(&lab, &[1], &format!("host_key: '{value}'"), STRICT);
        plan(&format!("{address} {other}")).ok();
    }
    list_with(&lab, &[1], &format!("host_key: '{}'", other.trim()), "");
    plan(&format!("{address} {key}")).exits(3).says("but its host_key is");
}

mod full {
    use super::*;

    #[test]
    fn a_changed_key_is_refused_until_that_very_key_is_accepted() {
        let lab = Lab::up(3);
        let config = "my files/it's.yml";
        write(lab.path(config), &lab.file(&[1, 2, 3], ""));
        let quorate = |command: &str| lab.quorate(&[command, "--config", config, "--yes"]);
        let old = fingerprint(&lab, 3, "ed25519");
        quorate("up").ok().says(&old);
        assert!(read(lab.path("my files/it's.quorate/known_hosts")).contains(&host_key(&lab, 3, "ed25519")));
        quorate("status").ok().never_says("SHA256:");

        lab.host("wipe --new-key", 3);
        let new = fingerprint(&lab, 3, "ed25519");
        for command in ["plan", "status", "doctor", "restart", "remove"] {
            quorate(command).exits(3).says(&format!("trust-host {} {new}", lab.address(3)));
        }
        let command = printed_command(&quorate("up").exits(3).says(&old).says("Nothing was changed"));
        run_as_printed(&lab, &command.replace(&new, &old)).exits(3).says(&format!("not {old}"));
        run_as_printed(&lab, &command.replace(lab.address(3), lab.address(2))).exits(3);
        quorate("status").exits(3);
        assert_eq!(logins(&lab, 3), 0);
        run_as_printed(&lab, &command).ok();
        quorate("up").ok();
        quorate("status").ok();

        lab.host("wipe --new-key", 3);
        run_as_printed(&lab, &command).exits(3);
        quorate("up").exits(3).says(&fingerprint(&lab, 3, "ed25519"));
    }
}
