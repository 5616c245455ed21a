//! Snapshots of what the command line prints when it needs no host. `INSTA_UPDATE=always` rewrites them.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::process::{Command, Stdio};

use insta::assert_snapshot;

const THREE: &str = "nodes:\n  - address: 192.0.2.11\n  - address: 192.0.2.12\n  - address: 192.0.2.13\n";

/// An empty working folder, which is also the home folder.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(file: &str) -> Self {
        let desk = Self::new();
        std::fs::write(desk.0.path().join("cluster.yml"), file).unwrap();
        desk
    }

    fn output(&self, args: &[&str], input: &str) -> std::process::Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_quorate"));
        command.args(args).current_dir(self.0.path()).env_clear().env("HOME", self.0.path()).env("COLUMNS", "100");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap()
    }

    fn stdout(&self, args: &[&str]) -> String {
        let output = self.output(args, "");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// A transcript of commands, with stderr's lines marked.
    fn run(&self, commands: &[&str]) -> String {
        commands.iter().fold(String::new(), |mut text, line| {
            let output = self.output(&line.split(' ').collect::<Vec<_>>(), "");
            writeln!(text, "$ quorate {line}").unwrap();
            String::from_utf8_lossy(&output.stderr).lines().for_each(|line| writeln!(text, "! {line}").unwrap());
            writeln!(text, "{}[exit {}]\n", String::from_utf8_lossy(&output.stdout), output.status.code().unwrap())
                .unwrap();
            text
        })
    }

    fn files(&self) -> Vec<String> {
        std::fs::read_dir(self.0.path())
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect()
    }
}

fn commands() -> Vec<String> {
    let help = Desk::new().stdout(&["--help"]);
    let rows = help.lines().take_while(|line| !line.starts_with("Options")).filter(|line| line.starts_with("  "));
    rows.filter_map(|row| row.split_whitespace().next()).filter(|name| *name != "help").map(str::to_owned).collect()
}

#[test]
fn help() {
    assert_snapshot!(Desk::new().run(&["--help", "up -h"]));
}

#[test]
fn every_command_and_flag_has_an_example_and_is_in_the_docs() {
    let docs = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/commands.md")).unwrap();
    let man = Desk::new().stdout(&["man"]);
    assert!(commands().len() > 10);
    for command in commands() {
        let help = Desk::new().stdout(&[&command, "-h"]);
        assert!(help.contains("Example:"), "{command} has no example");
        let nested = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let nested = nested.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
        for inner in nested.filter(|inner| *inner != "help") {
            assert!(
                Desk::new().stdout(&[&command, inner, "-h"]).contains("Example:"),
                "{command} {inner} has no example"
            );
        }
        assert!(docs.contains(&format!("`{command}")), "docs/commands.md lacks {command}");
        assert!(man.contains(&format!("QUORATE {}", command.to_uppercase())), "the man page lacks {command}");
        for flag in help.split([' ', ',', '.', '\n']).filter(|word| word.starts_with("--") && word.len() > 2) {
            assert!(docs.contains(flag), "docs/commands.md lacks {command} {flag}");
        }
    }
}

#[test]
fn validate() {
    let desk = Desk::with(THREE);
    assert_snapshot!(desk.run(&["validate", "validate --strict --output json"]));
    assert_eq!(desk.files(), ["cluster.yml"]);
}

#[test]
fn an_rke_file() {
    let desk = Desk::with(
        "kubernetes_version: v1.28.14-rancher1-1\nnetwork: {plugin: canal}\nnodes:\n\
         - {address: 192.0.2.11, user: rke, role: [etcd, controlplane], node_name: one}\n\
         - {address: 192.0.2.12, user: rke, role: [worker]}\n\
         services:\n  etcd:\n    backup_config: {interval_hours: 6}\nrotate_certificates: {}\n",
    );
    assert_snapshot!(desk.run(&["validate", "validate --strict -q", "up -q", "plan -q"]));
    assert_eq!(desk.files(), ["cluster.yml"]);
}

#[test]
fn a_bad_file() {
    let desk = Desk::with(
        "nodes:\n  - address: 192.0.2.300\n  - address: 192.0.2.12\n    port: ssh\nservices:\n  etcd:\n    version: 3.10\n",
    );
    assert_snapshot!(desk.run(&["up", "status --output json", "validate --config missing.yml"]));
}

#[test]
fn bad_usage() {
    let desk = Desk::with(THREE);
    assert_snapshot!(desk.run(&[
        "remove etcd-192.0.2.11",
        "up --replace etcd-x",
        "remove --gone etcd-x",
        "up --allow anything",
        "up --timeout soon",
        "up --image etcd:v3.5.1",
        "up -update-only",
        "up --custom-certs --cert-dir certs",
        "remove --dind",
        "drain etcd-x",
        "roll reboot",
        "restore monday",
        "logs --since yesterday",
    ]));
    assert_eq!(desk.files(), ["cluster.yml"]);
}

#[test]
fn before_there_is_a_cluster() {
    assert_snapshot!(Desk::with(THREE).run(&[
        "cert check",
        "env --state-dir elsewhere",
        "etcdctl get key",
        "env -o json"
    ]));
}

#[test]
fn config() {
    let desk = Desk::new();
    assert_snapshot!(desk.run(&[
        "config --print --user ops 192.0.2.11 root@[2001:db8::12]:2222 c.example.test",
        "config ops@a.example.test:ssh",
        "config $(id)",
        "config",
        "config 192.0.2.11",
        "config 192.0.2.12",
        "validate --strict",
    ]));
}

#[test]
fn config_asks_when_it_has_no_addresses() {
    let desk = Desk::new();
    assert!(
        desk.output(&["config", "-c", "a b.yml"], "192.0.2.11, 192.0.2.12 192.0.2.13\nops\n\nprod: #1\n3.5.21\n")
            .status
            .success()
    );
    let report: serde_json::Value =
        serde_json::from_str(&desk.stdout(&["validate", "--strict", "-c", "a b.yml", "-o", "json"])).unwrap();
    assert_eq!(report["name"], "prod: #1");
    assert_eq!(report["members"][2]["address"], "192.0.2.13");
    assert_eq!(report["members"][2]["image"], "gcr.io/etcd-development/etcd:v3.5.21");
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_is_lost_fails_unless_its_reader_has_gone() {
    let desk = Desk::with(THREE);
    for line in ["config --print 192.0.2.11", "validate -o json", "schema", "--help"] {
        let run = |stdout: Stdio| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_quorate"));
            let output = command.args(line.split(' ')).current_dir(desk.0.path()).stdout(stdout).output().unwrap();
            (output.status.code(), String::from_utf8_lossy(&output.stderr).contains("can't write to stdout"))
        };
        assert_eq!(
            run(std::fs::File::options().write(true).open("/dev/full").unwrap().into()),
            (Some(1), true),
            "{line}"
        );
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(run(writer.into()), (Some(0), false), "{line}");
    }
}

#[test]
fn completions_work_in_bash() {
    let script = Desk::new().stdout(&["completions", "bash"])
        + "\nCOMP_WORDS=(quorate up --dry); COMP_CWORD=2; _quorate quorate --dry up; echo \"${COMPREPLY[@]}\"";
    let desk = Desk::new();
    std::fs::write(desk.0.path().join("script"), script).unwrap();
    assert_eq!(Command::new("bash").arg(desk.0.path().join("script")).output().unwrap().stdout, b"--dry-run\n");
}

#[test]
fn the_schema_is_the_one_in_the_docs() {
    let docs = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/cluster.schema.json")).unwrap();
    assert_eq!(Desk::new().stdout(&["schema"]), docs);
}
