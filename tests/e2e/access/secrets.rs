//! No secret shows in any output, label or command line.

use std::cell::RefCell;

use super::kit::{home, quoted, read};
use super::registries::list_private;
use crate::support::Lab;

const TOKEN: &str = "Xk4token9Qz";
const WRONG_PASSWORD: &str = "Xk4wrong9Qz";

/// The lines of a PEM file that are its own. The first is much the same in every key.
fn key_lines(pem: &str) -> Vec<String> {
    pem.lines().skip(2).filter(|line| line.len() > 30 && !line.starts_with('-')).map(str::to_owned).collect()
}

#[test]
fn no_secret_is_shown() {
    let lab = Lab::up(1);
    let (key, password) = (read(home(&lab, ".ssh/id_ed25519")), lab.fact("PRIVATE_REGISTRY_PASSWORD"));
    std::fs::remove_file(home(&lab, ".ssh/id_ed25519")).unwrap();
    let list = |key: &str, password: &str, variable: &str| {
        list_private(&lab, &[1], &format!("extra_env: ['{variable}={TOKEN}']"), Some(&quoted(password)));
        let with_key = format!("user: lab, ssh_key: {}", quoted(key));
        lab.write_file(&read(lab.path("cluster.yml")).replace("user: lab", &with_key));
    };
    let shown = RefCell::new(Vec::new());
    let run = |command: &str, code: i32| {
        for format in ["text", "json"] {
            shown
                .borrow_mut()
                .push(lab.quorate(&["-vvv", "--yes", "--output", format, command]).exits(code).to_string());
        }
    };

    list(&key.replacen("AAAA", "!", 1), password, "ETCD_NOTE");
    run("doctor", 1);
    run("up", 3);
    list(&key, WRONG_PASSWORD, "ETCD_NOTE");
    run("doctor", 1);
    run("up", 1);
    list(&key, password, "ETCD_NOTE");
    for command in ["validate", "plan", "up", "status", "doctor", "env", "logs"] {
        run(command, 0);
    }
    let own_keys = ["ca-key.pem", "admin-key.pem"].map(|name| key_lines(&read(lab.path("cluster.quorate").join(name))));
    shown.borrow_mut().push(read(lab.path("cluster.quorate/state.json")));
    let on_host =
        "docker inspect etcd --format '{{.Config.Labels}} {{.Args}}'; ps -eww -o args; grep -r '' /etc/quorate";
    shown.borrow_mut().push(lab.on(1, on_host));

    // etcd logs this variable's value, and then quotes it as the reason for its exit.
    list(&key, password, "ETCD_V2_DEPRECATION");
    run("plan", 0);
    shown
        .borrow_mut()
        .push(lab.quorate(&["up", "-vvv", "--output", "json"]).exits(1).says("V2_DEPRECATION").to_string());
    // The log that is left was written under a file that had another variable.
    run("logs", 0);
    run("remove", 0);
    lab.write_file(&read(lab.path("cluster.yml")).replace("ssh_key:", "ssh_key").replace("password:", "password"));
    run("validate", 2);
    lab.write_file(&read(lab.path("cluster.yml")).replace("ssh_key ", "ssh_key: ["));
    run("validate", 2);

    let secrets = [key_lines(&key), own_keys.concat(), [TOKEN, WRONG_PASSWORD, password].map(str::to_owned).to_vec()];
    assert!(secrets.iter().all(|lines| !lines.is_empty()));
    for (text, secret) in shown.borrow().iter().flat_map(|text| secrets.iter().flatten().map(move |it| (text, it))) {
        let lines: Vec<_> = text.lines().filter(|line| line.contains(secret)).collect();
        assert!(lines.is_empty(), "{secret} shows in {lines:?} of {}", text.lines().next().unwrap());
    }
}
