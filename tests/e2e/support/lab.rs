//! A lab of hosts that lasts as long as its value.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Output, Running};

const LAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab");

/// A line of `services.etcd`. Sending the scheduler's image to each host would slow every test down.
const NO_SCHEDULE: &str = "    snapshot: false\n";

/// Hosts are numbered from 1, and host `n` runs the member `etcd-hn`.
pub struct Lab {
    dir: tempfile::TempDir,
    facts: BTreeMap<String, String>,
}

fn facts(text: &str) -> impl Iterator<Item = (String, String)> {
    text.lines().filter_map(|line| line.split_once('=')).map(|(key, value)| (key.into(), value.into()))
}

impl Lab {
    pub const QUORATE: &str = env!("CARGO_BIN_EXE_quorate");

    /// Fresh hosts with no images, and a cluster file that lists them all and turns the snapshot schedule off.
    pub fn up(hosts: usize) -> Self {
        Self::up_with(hosts, &[])
    }

    /// The same, with variables for the lab such as `LAB_SUITE`.
    pub fn up_with(hosts: usize, variables: &[(&str, &str)]) -> Self {
        assert!(rustix::process::geteuid().is_root(), "the end-to-end tests need root; `make test` uses sudo for them");
        let mut lab =
            Self { dir: tempfile::Builder::new().prefix("quorate-e2e-").tempdir().unwrap(), facts: BTreeMap::new() };
        Running::start(lab.script("up").arg(hosts.to_string()).envs(variables.iter().copied())).finish().ok();
        lab.facts = facts(&std::fs::read_to_string(lab.path("lab.env")).unwrap()).collect();
        lab.write_file(&(lab.read("cluster.yml") + NO_SCHEDULE));
        lab
    }

    fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(LAB);
        command.arg(verb).arg(self.dir.path());
        for variable in ["QUORATE_CONFIG", "RKE_CONFIG", "DOCKER_CONFIG", "DOCKER_HOST", "NO_COLOR", "CLICOLOR_FORCE"] {
            command.env_remove(variable);
        }
        // No test may find the caller's AWS account, or ask for an instance's role.
        for (variable, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_")) {
            command.env_remove(variable);
        }
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command
    }

    /// Adds etcd 3.1, 3.2 and 3.3 to the registries, as the facts `ETCD_3_1` and so on. Only `full` tests may use it.
    pub fn with_old_releases(mut self) -> Self {
        let printed = Running::start(&mut self.script("push-old")).finish().ok().stdout;
        self.facts.extend(facts(&printed));
        self
    }

    /// The newest release of each line from 3.4 on that the registries have, oldest first.
    pub fn releases(&self) -> Vec<String> {
        let all = ["ETCD_OLDER_MINOR", "ETCD_VERSION", "ETCD_DIR_VERSIONS"].map(|key| self.fact(key)).join(",");
        let mut releases: Vec<_> = all.split(',').filter(|it| !it.is_empty()).map(str::to_owned).collect();
        let numbers = |release: &str| release.split('.').map(|it| it.parse::<u32>().unwrap()).collect::<Vec<_>>();
        releases.retain(|release| numbers(release) > vec![3, 4]);
        releases.sort_by_key(|release| std::cmp::Reverse(numbers(release)));
        releases.dedup_by_key(|release| numbers(release)[..2].to_vec());
        releases.reverse();
        releases
    }

    /// Makes this the release in `ETCD_VERSION`, which cluster files name.
    pub fn use_release(&mut self, release: &str) {
        self.facts.insert("ETCD_VERSION".to_owned(), release.to_owned());
    }

    /// A path in the operator's working folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The text of a file in that folder.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// A value from `lab.env`.
    pub fn fact(&self, key: &str) -> &str {
        self.facts.get(key).unwrap_or_else(|| panic!("lab.env has no {key}"))
    }

    pub fn address(&self, host: usize) -> &str {
        self.fact(&format!("H{host}_ADDRESS"))
    }

    pub fn hosts(&self) -> std::ops::RangeInclusive<usize> {
        1..=self.fact("HOST_COUNT").parse().unwrap()
    }

    /// The text of a cluster file for these hosts. `settings` are more lines for `services.etcd`, not indented.
    ///
    /// It turns the snapshot schedule off, unless they have a key for snapshots.
    pub fn file(&self, hosts: &[usize], settings: &str) -> String {
        let keys = ["backup_config:", "snapshot:", "creation:", "retention:"];
        let has_key = settings.lines().any(|line| keys.iter().any(|key| line.starts_with(key)));
        self.file_with_defaults(hosts, settings) + if has_key { "" } else { NO_SCHEDULE }
    }

    /// The same with nothing added, so that the default schedule runs.
    pub fn file_with_defaults(&self, hosts: &[usize], settings: &str) -> String {
        let mut text = "nodes:\n".to_owned();
        for host in hosts {
            let (address, user) = (self.address(*host), self.fact("SSH_USER"));
            writeln!(text, "  - {{address: {address}, hostname_override: h{host}, user: {user}}}").unwrap();
        }
        let (repository, version) = (self.fact("REPOSITORY"), self.fact("ETCD_VERSION"));
        writeln!(text, "services:\n  etcd:\n    image_repository: {repository}\n    version: {version}").unwrap();
        settings.lines().for_each(|line| writeln!(text, "    {line}").unwrap());
        text
    }

    /// Writes `cluster.yml`.
    pub fn write_file(&self, text: &str) {
        std::fs::write(self.path("cluster.yml"), text).unwrap();
    }

    /// Writes a `cluster.yml` that lists these hosts, with these settings.
    pub fn list(&self, hosts: &[usize], settings: &str) {
        self.write_file(&self.file(hosts, settings));
    }

    /// A program to run as the operator.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.script("run");
        command.arg(program);
        command
    }

    /// Starts Quorate as the operator, with no terminal.
    pub fn start(&self, args: &[&str]) -> Running {
        Running::start(self.command(Self::QUORATE).args(args))
    }

    #[track_caller]
    pub fn quorate(&self, args: &[&str]) -> Output {
        self.start(args).finish()
    }

    /// The same, with arguments that are split at spaces.
    #[track_caller]
    pub fn cli(&self, line: &str) -> Output {
        self.quorate(&line.split(' ').collect::<Vec<_>>())
    }

    /// Starts Quorate on a terminal, where all of its output comes as stdout. `args` are read by a shell.
    pub fn start_on_terminal(&self, args: &str) -> Running {
        let line = format!("stty rows 40 columns 160; exec \"$QUORATE\" {args}");
        let variables = [("QUORATE", Self::QUORATE), ("TERM", "xterm"), ("SHELL", "/bin/sh")];
        Running::start(self.command("script").args(["-qec", &line, "/dev/null"]).envs(variables))
    }

    /// Runs a bash script as the operator. It has `$QUORATE`.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Output {
        Running::start(self.command("bash").args(["-euo", "pipefail", "-c", script]).env("QUORATE", Self::QUORATE))
            .finish()
    }

    /// Runs the real etcdctl as the operator, with the variables from `quorate env`. `args` are read by a shell.
    #[track_caller]
    pub fn etcdctl(&self, args: &str) -> Output {
        self.shell(&format!("eval \"$(\"$QUORATE\" env)\"; etcdctl --dial-timeout=20s --command-timeout=30s {args}"))
    }

    /// Starts a bash script as root on a host.
    pub fn start_on(&self, host: usize, script: &str) -> Running {
        Running::start(self.script("on").arg(format!("h{host}")).args(["bash", "-euo", "pipefail", "-c", script]))
    }

    /// Runs a bash script as root on a host, and returns its stdout.
    #[track_caller]
    pub fn on(&self, host: usize, script: &str) -> String {
        self.start_on(host, script).finish().ok().stdout.trim_end().to_owned()
    }

    /// A host can't restart the machine, so a reboot of its own only turns it off.
    pub fn is_off(&self, host: usize) -> bool {
        self.start_on(host, "true").finish().has("powered off")
    }

    /// One of the lab's commands for a host, such as `off` or `wipe --new-key`.
    #[track_caller]
    pub fn host(&self, command: &str, host: usize) {
        let mut words = command.split(' ');
        Running::start(self.script(words.next().unwrap()).arg(format!("h{host}")).args(words)).finish().ok();
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let down = Running::start(&mut self.script("down")).finish();
        if !std::thread::panicking() {
            down.ok();
        }
    }
}
