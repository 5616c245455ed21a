//! One lab and its cluster, on which case follows case.

use std::fmt::Write;

use fastrand::Rng;
use rustix::process::Signal;

use super::cases::{Case, Fault, LEAD, Operation, RECORD, is_unknown_step};
use crate::support::{Lab, Output, Writer, eventually};

const HOSTS: usize = 4;
const CLIENTS: [&str; 2] = ["{name: app, write: /app/}", "{name: web, write: /web/, password: {file: password}}"];

/// What the file asks for.
#[derive(Clone, Debug, Default)]
struct Layout {
    members: Vec<usize>,
    /// The host that has an `internal_address`.
    moved: Option<usize>,
    /// Goes into a flag, so that a change reloads every member.
    revision: usize,
    has_clients: bool,
}

pub struct Rig {
    /// The client and etcd's id, for as long as there is a cluster.
    writer: Option<Writer>,
    cluster_id: Option<u64>,
    lab: Lab,
    layout: Layout,
    rng: Rng,
    /// What the present case has done, to show if it fails.
    pub story: String,
}

impl Rig {
    pub fn new(seed: u64) -> Self {
        let (lab, rng) = (Lab::up(HOSTS), Rng::with_seed(seed));
        Self { writer: None, cluster_id: None, lab, layout: Layout::default(), rng, story: String::new() }
    }

    /// The operation that must come first, if this one doesn't fit the cluster as it is.
    pub fn needs(&self, operation: Operation) -> Option<Operation> {
        match (operation, self.writer.as_ref().map(|_| self.layout.members.len())) {
            (Operation::Found | Operation::Adopt | Operation::UpgradeDefinition, size) => {
                size.map(|_| Operation::Remove)
            }
            (_, None) => Some(Operation::Found),
            // The other operations' points are counted for a cluster with no clients.
            (Operation::AuthOff, _) => (!self.layout.has_clients).then_some(Operation::AuthOn),
            _ if self.layout.has_clients => Some(Operation::AuthOff),
            (Operation::Grow | Operation::Swap, Some(HOSTS)) => Some(Operation::Shrink),
            (Operation::Shrink | Operation::Readdress | Operation::Recover, Some(..3)) => Some(Operation::Grow),
            _ => None,
        }
    }

    /// Runs an operation undisturbed.
    pub fn prepare(&mut self, operation: Operation) {
        self.story.clear();
        let command = self.begin(operation, false);
        self.finish(operation, &command);
    }

    /// Returns whether the run was cut short at the point. The cluster must come out whole either way.
    pub fn play(&mut self, Case { point, fault }: Case) -> bool {
        self.story.clear();
        let before = self.layout.clone();
        let command = self.begin(point.operation, point.step == LEAD);
        let nth = self.rng.usize(..point.times(self.layout.members.len()));
        if fault == Fault::KillAndTear {
            self.lab.hosts().for_each(|host| drop(self.lab.on(host, "touch /run/case-began")));
        }

        let text = format!("{}: {}", point.edge, point.step);
        let line = |output: &Output| output.stderr.lines().filter(|it| it.contains(&text)).nth(nth).map(str::to_owned);
        let run = self.lab.start(&words(&command, if fault.kills() { "" } else { "--timeout 10s" }));
        let stepping = std::cell::Cell::new(None);
        let has_come = run.until(|output| line(output).inspect(|line| stepping.set(host_in(line))).is_some());
        if !has_come {
            self.note("the point never came", &run.finish());
            self.finish(point.operation, &command);
            return false;
        }
        run.signal(if fault.kills() { Signal::KILL } else { Signal::STOP });

        let any = self.any_member();
        let host = stepping.get().filter(|_| fault == Fault::KillAndTear || self.rng.u8(..3) > 0).unwrap_or(any);
        writeln!(self.story, "{fault:?} on h{host}, at number {} of {text:?}", nth + 1).unwrap();
        let was_running = fault.kills() || self.lab.hosts().any(|host| self.lab.is_locked(host));
        self.inflict(fault, host, point.step);
        run.signal(Signal::CONT);
        let output = run.finish();
        self.note("the first run", &output);
        let was_cut_short = output.code.is_none() || (!fault.kills() && (was_running || output.code != Some(0)));

        if matches!(fault, Fault::Kill | Fault::KillAndEdit) {
            self.assert_nobody_is_locked_out(point.operation);
        }

        match fault {
            Fault::Kill | Fault::DroppedLink => {}
            Fault::KillAndEdit => self.edit(point.operation, before),
            Fault::KillAndTear | Fault::KillAndPowerCut | Fault::PowerCut => self.lab.host("boot", host),
            Fault::KillAndPartition => {
                self.lab.await_unlocked();
                let attempt = self.lab.quorate(&words(&command, "--timeout 2s"));
                self.note("during the partition", &attempt);
                self.lab.host("heal", host);
            }
            Fault::Partition => self.lab.host("heal", host),
        }
        self.lab.await_unlocked();
        self.finish(point.operation, &command);
        was_cut_short
    }

    /// Writes the file for an operation, and returns its command.
    fn begin(&mut self, operation: Operation, must_take_the_leader: bool) -> String {
        let mut command = "up --allow drop-majority".to_owned();
        match operation {
            Operation::Found => {
                self.layout = Layout { members: self.three_hosts(), ..Layout::default() };
                self.writer = Some(Writer::start(&self.lab));
            }
            Operation::Adopt => {
                self.layout = Layout { members: self.three_hosts(), ..Layout::default() };
                self.lab.found_as_rke(&self.layout.members, "ETCD_VERSION", "");
                let list = self.lab.as_kube_node(&self.layout.members, "member list -w json").ok().json();
                self.cluster_id = list["header"]["cluster_id"].as_u64();
                self.writer = Some(Writer::with(&self.lab, &["cluster.quorate", "rke"]));
                "adopt".clone_into(&mut command);
            }
            Operation::UpgradeDefinition => {
                self.layout = Layout { members: self.three_hosts(), ..Layout::default() };
                self.write_file();
                self.lab.released(&["up"]).ok();
                self.writer = Some(Writer::start(&self.lab));
                command.push_str(" --upgrade-definition");
            }
            Operation::Grow => self.layout.members.push(self.spare()),
            Operation::Shrink | Operation::Swap | Operation::Replace => {
                let victim = if must_take_the_leader { self.lab.leader() } else { self.any_member() };
                if operation == Operation::Swap {
                    self.layout.members.push(self.spare());
                }
                if operation == Operation::Replace {
                    write!(command, " --replace etcd-h{victim}").unwrap();
                } else {
                    self.layout.members.retain(|host| *host != victim);
                }
            }
            Operation::Reload => self.layout.revision += 1,
            Operation::AuthOn | Operation::AuthOff => {
                self.layout.has_clients = true;
                self.write_file();
                self.lab.shell("rm -rf app web").ok();
                assert!(self.lab.export_client("app") && self.lab.export_client("web"));
                self.layout.has_clients = operation == Operation::AuthOn;
                command.push_str(",auth-off");
            }
            Operation::Readdress => {
                let is_moved = self.layout.moved.is_some_and(|host| self.layout.members.contains(&host));
                self.layout.moved = (!is_moved).then(|| self.any_member());
            }
            Operation::Restart => "restart".clone_into(&mut command),
            Operation::RotateLeaves => "cert rotate".clone_into(&mut command),
            Operation::TrustCa => "cert rotate --rotate-ca".clone_into(&mut command),
            Operation::DropCa => {
                self.lab.quorate(&["cert", "rotate", "--rotate-ca"]).ok();
                "cert rotate --continue drop".clone_into(&mut command);
            }
            Operation::Remove => "remove".clone_into(&mut command),
            Operation::Restore => {
                self.pause_the_writer();
                self.lab.shell("rm -f case.db").ok();
                self.lab.shell("eval \"$(\"$QUORATE\" env)\"; ETCDCTL_ENDPOINTS=${ETCDCTL_ENDPOINTS%%,*} etcdctl snapshot save case.db").ok();
                self.lab.etcdctl("put /too-late 1").ok();
                "snapshot restore case.db".clone_into(&mut command);
            }
            Operation::Recover => {
                self.pause_the_writer();
                let survivor = self.any_member();
                self.layout
                    .members
                    .iter()
                    .filter(|host| **host != survivor)
                    .for_each(|host| self.lab.host("wipe", *host));
                "recover".clone_into(&mut command);
            }
        }
        self.write_file();
        command
    }

    /// Leaves every member with every acknowledged write. What is written later may rightly be lost.
    fn pause_the_writer(&mut self) {
        self.writer.as_ref().unwrap().pause();
        self.lab.etcdctl("endpoint health").ok();
    }

    fn inflict(&mut self, fault: Fault, host: usize, step: &str) {
        match fault {
            Fault::Kill | Fault::KillAndEdit => {}
            Fault::KillAndTear => {
                let (name, most) = if step == RECORD { ("record-*", 1) } else { ("*.pem", 5) };
                let newest = format!(
                    "find /etc/quorate -type f -name '{name}' -cnewer /run/case-began -printf '%C@ %p\\n' \
                     | sort -rn | sed -n '1,{most}s/.* //p'"
                );
                let size = self.rng.choice([0, 100]).unwrap();
                let torn = self.lab.on(host, &format!("for f in $({newest}); do truncate -s {size} $f; echo $f; done"));
                writeln!(self.story, "cut to {size} bytes: {torn}").unwrap();
                self.lab.host("off", host);
            }
            Fault::KillAndPowerCut | Fault::PowerCut => self.lab.host("off", host),
            Fault::KillAndPartition | Fault::Partition => self.lab.host("cut --peers", host),
            Fault::DroppedLink => self.lab.drop_links(host),
        }
    }

    /// Takes the change back, or makes another on top of it.
    fn edit(&mut self, operation: Operation, before: Layout) {
        match operation {
            Operation::Found | Operation::Remove if self.rng.bool() => self.layout.members = self.three_hosts(),
            // These apply no change of the file.
            Operation::Restart | Operation::RotateLeaves => self.layout.members.reverse(),
            Operation::Restore | Operation::Recover if self.rng.bool() => {
                self.layout.members = self.with_another_host();
            }
            Operation::Found
            | Operation::Remove
            | Operation::Replace
            | Operation::Restore
            | Operation::Recover
            | Operation::TrustCa
            | Operation::DropCa
            | Operation::Adopt
            | Operation::UpgradeDefinition => {
                self.layout.revision += 1;
            }
            _ if self.rng.u8(..3) > 0 => self.layout = before,
            _ => self.layout.revision += 1,
        }
        self.write_file();
    }

    /// One run must finish the job.
    fn finish(&mut self, operation: Operation, command: &str) {
        // Before it has saved anything, an adoption asks that every member be healthy.
        if operation == Operation::Adopt && !self.lab.path("cluster.quorate/state.json").exists() {
            eventually("all are healthy", || {
                self.lab.as_kube_node(&self.layout.members, "endpoint health").code == Some(0)
            });
        }
        let output = self.lab.quorate(&words(command, ""));
        self.note("the last run", &output);
        let is_rewind = matches!(operation, Operation::Restore | Operation::Recover);
        // A recovery that got to its end leaves a second one nothing to do.
        if operation == Operation::Recover && output.has("nothing to recover") {
            return self.finish(Operation::Restore, "up");
        }
        let is_ca_rotation = matches!(operation, Operation::TrustCa | Operation::DropCa);
        // Outside a phase's own work, a rotation leaves an edit of the file to `up`.
        if is_ca_rotation && output.has("isn't as cluster.yml asks") {
            self.finish(Operation::Reload, "up");
            return self.finish(operation, command);
        }
        assert_eq!(output.code, Some(0), "the last run failed");
        if is_ca_rotation {
            let phase = self.lab.quorate(&["status", "--output", "json"]).ok().json()["ca_rotation"].clone();
            assert_eq!(phase.as_str(), (operation == Operation::TrustCa).then_some("trusted"));
            self.lab.quorate(&["up"]).ok();
            self.lab.quorate(&["cert", "rotate", "--continue", "drop"]).ok();
        }
        if operation == Operation::UpgradeDefinition {
            self.lab.quorate(&["status"]).ok().never_says("definition");
        }
        self.assert_nobody_is_locked_out(operation);
        if matches!(operation, Operation::AuthOn | Operation::AuthOff) {
            assert_eq!(self.lab.as_exported("app", "get /web/key").has("permission denied"), self.layout.has_clients);
        }
        if is_rewind {
            assert_eq!(self.lab.etcdctl("get /too-late").ok().stdout, "", "the old data is still there");
            assert_ne!(self.cluster_id.take(), Some(self.lab.cluster_id()), "it is still the old cluster");
            self.writer.as_ref().unwrap().resume();
        }
        if operation == Operation::Remove {
            (self.writer, self.cluster_id) = (None, None);
            self.lab.assert_cleared(&self.lab.hosts().collect::<Vec<_>>());
            assert!(!self.lab.path("cluster.quorate/state.json").exists());
        } else {
            self.lab.assert_whole(self.writer.as_ref().unwrap(), &self.layout.members);
            let id = self.lab.cluster_id();
            assert_eq!(*self.cluster_id.get_or_insert(id), id, "it is another cluster now");
        }
    }

    fn assert_nobody_is_locked_out(&self, operation: Operation) {
        if matches!(operation, Operation::AuthOn | Operation::AuthOff) {
            self.lab.etcdctl("user list").ok();
            self.lab.quorate(&["etcdctl", "user", "list"]).ok();
            self.lab.as_exported("app", "put /app/key 1").ok();
            self.lab.as_exported("web", "put /web/key 1").ok();
        }
    }

    fn note(&mut self, title: &str, output: &Output) {
        writeln!(self.story, "=== {title}: exit {:?}\n{}{}", output.code, output.stderr, output.stdout).unwrap();
        assert_eq!(output.stderr.lines().find(|line| is_unknown_step(line)), None, "the matrix lacks a step");
        assert!(!output.has("panicked"));
    }

    fn write_file(&mut self) {
        let Layout { members, moved, revision, has_clients } = &self.layout;
        // With the tokens' lifetime fixed, a client's password reloads no member.
        let settings = format!("extra_args: {{auth-token-ttl: 300, max-txn-ops: {}}}", 128 + revision);
        let clients = if *has_clients { self.lab.clients(&CLIENTS) } else { String::new() };
        let file = self.lab.file(members, &settings) + &clients;
        self.lab.write_file(&moved.map_or(file.clone(), |host| self.lab.with_internal_address(&file, host)));
        writeln!(self.story, "the file: {:?}", self.layout).unwrap();
    }

    fn any_member(&mut self) -> usize {
        *self.rng.choice(&self.layout.members).unwrap()
    }

    fn spare(&self) -> usize {
        self.lab.hosts().find(|host| !self.layout.members.contains(host)).unwrap()
    }

    fn with_another_host(&self) -> Vec<usize> {
        let spare = self.lab.hosts().find(|host| !self.layout.members.contains(host));
        self.layout.members.iter().copied().chain(spare).collect()
    }

    fn three_hosts(&mut self) -> Vec<usize> {
        let left_out = self.rng.usize(1..=HOSTS);
        self.lab.hosts().filter(|host| *host != left_out).collect()
    }
}

fn words<'a>(command: &'a str, flags: &'a str) -> Vec<&'a str> {
    [command, "--yes -v", flags].into_iter().flat_map(str::split_whitespace).collect()
}

/// The host that a line of progress is about.
fn host_in(line: &str) -> Option<usize> {
    line.strip_prefix("etcd-h")?.split_once(':')?.0.parse().ok()
}
