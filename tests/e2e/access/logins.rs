//! Each way to hold a key: files, the agent, the cluster file, certificates.

use super::kit::{
    agent, assert_diagnosis, authorize, configure_sshd, home, list_with, make_key, put, quorate_with, quoted, read,
};
use crate::support::Lab;

#[test]
fn every_kind_of_key_logs_in() {
    let lab = Lab::up(2);
    std::fs::remove_file(home(&lab, ".ssh/id_ed25519")).unwrap();
    lab.list(&[1], "");
    lab.quorate(&["plan"]).exits(3).says("found no key").says("ssh-add");

    key_files(&lab);
    keys_in_the_cluster_file(&lab);
    an_agent(&lab);
    certificates(&lab);
    an_encrypted_key(&lab);
}

fn key_files(lab: &Lab) {
    let kinds =
        [("ed25519", ""), ("ecdsa", "-t ecdsa -b 384"), ("rsa", "-t rsa -b 2048"), ("pem", "-t rsa -b 2048 -m PEM")];
    for (name, options) in kinds {
        authorize(lab, 1, &make_key(lab, name, options));
        list_with(lab, &[1], &format!("ssh_key_path: {name}"), "");
        lab.quorate(&["plan"]).ok();
    }
    list_with(lab, &[1], "", "ssh_key_path: ecdsa");
    assert_diagnosis(lab, &[&["etcd-h1 login", "as lab", "sshd refused ecdsa", "authorized_keys"]]);
    list_with(lab, &[1], "", "ssh_key_path: absent");
    lab.quorate(&["plan"]).exits(3).says("absent: no such file");
}

fn keys_in_the_cluster_file(lab: &Lab) {
    authorize(lab, 1, &make_key(lab, "inline", ""));
    let key = read(lab.path("inline"));
    for source in [&quoted(&key), &quoted(&key.replace('\n', "\r\n")), "{file: inline}", "{env: THE_KEY}"] {
        list_with(lab, &[1], &format!("ssh_key: {source}"), "");
        quorate_with(lab, &[("THE_KEY", &key)], &["plan"]).ok();
    }
    lab.quorate(&["plan"]).exits(3).says("THE_KEY is not set");
}

fn an_agent(lab: &Lab) {
    let (_agent, socket) = agent(lab, "ed25519 rsa");
    let variables = [("SSH_AUTH_SOCK", socket.as_str())];
    for name in ["ed25519.pub", "rsa.pub"] {
        authorize(lab, 1, &read(lab.path(name)));
        lab.list(&[1], "");
        quorate_with(lab, &variables, &["plan"]).ok();
    }
    // RKE's files name a key beside `ssh_agent_auth`, whether or not it exists.
    list_with(lab, &[1], "", "ssh_agent_auth: true\nssh_key_path: ~/.ssh/id_rsa");
    quorate_with(lab, &variables, &["plan"]).ok().never_says("id_rsa");
    lab.quorate(&["plan"]).exits(3).says("SSH_AUTH_SOCK is not");
}

fn certificates(lab: &Lab) {
    authorize(lab, 1, "");
    put(lab, 1, "/etc/ssh/users.pub", &make_key(lab, "authority", ""));
    configure_sshd(lab, 1, "TrustedUserCAKeys /etc/ssh/users.pub\n");
    lab.shell("ssh-keygen -q -s authority -I test -n lab ed25519.pub rsa.pub ecdsa.pub; mv ecdsa-cert.pub apart").ok();
    let inline = format!("ssh_key_path: ecdsa, ssh_cert: {}", quoted(&read(lab.path("apart"))));
    for keys in ["ssh_key_path: ed25519", "ssh_key_path: rsa", "ssh_key_path: ecdsa, ssh_cert_path: apart", &inline] {
        list_with(lab, &[1], keys, "");
        lab.quorate(&["plan"]).ok();
    }
    let (_agent, socket) = agent(lab, "rsa");
    lab.list(&[1], "");
    quorate_with(lab, &[("SSH_AUTH_SOCK", &socket)], &["plan"]).ok();

    lab.shell("ssh-keygen -q -s authority -I test -n lab -V 20200101:20200102 ed25519.pub").ok();
    list_with(lab, &[1], "ssh_key_path: ed25519", "");
    lab.quorate(&["plan"]).exits(3).says("expired");
}

fn an_encrypted_key(lab: &Lab) {
    let public = make_key(lab, "locked", "-a 1 -N 'open sesame'");
    lab.hosts().for_each(|host| authorize(lab, host, &public));
    list_with(lab, &[1, 2], "", "ssh_key_path: locked");
    lab.quorate(&["plan"]).exits(3).says("no terminal to ask for its passphrase").says("ssh-add");

    let mut run = lab.start_on_terminal("plan -vvv");
    run.expect("Passphrase for locked: ");
    run.send("shut sesame\n");
    run.expect("Wrong passphrase");
    run.send("open sesame\n");
    run.expect("found");
    let output = run.finish().ok().never_says("sesame");
    assert_eq!(output.stdout.matches(" for locked: ").count(), 2, "{output}");

    // With the spinner on, and a user who gives up.
    let mut run = lab.start_on_terminal("plan");
    run.expect("Passphrase for locked: ");
    run.send("\n");
    run.expect("no passphrase was given");
    run.finish().exits(3);
}
