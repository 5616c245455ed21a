//! What the fault tests do to a lab, beyond what all tests share.

use std::collections::BTreeMap;

use crate::support::{Lab, Writer, eventually};

impl Lab {
    /// Docker ends the lock of a dead run by itself, once the host has seen the connection close.
    pub fn await_unlocked(&self) {
        for host in self.hosts() {
            eventually("the lock has gone", || !self.is_locked(host));
        }
    }

    pub(super) fn is_locked(&self, host: usize) -> bool {
        !self.on(host, "docker ps -q --filter name=quorate-lock").is_empty()
    }

    /// Ends the operator's SSH sessions from the host's side.
    pub(super) fn drop_links(&self, host: usize) {
        let user = self.fact("SSH_USER");
        self.on(host, &format!("for id in $(ps -o pid= -u {user} || true); do kill -KILL $id || true; done"));
    }

    /// No acknowledged write is lost, just these hosts are members, and the others hold nothing.
    #[track_caller]
    pub fn assert_whole(&self, writer: &Writer, members: &[usize]) {
        writer.assert_none_lost(self);
        self.assert_members(members);
        self.assert_cleared(&self.hosts().filter(|host| !members.contains(host)).collect::<Vec<_>>());
    }

    pub fn cluster_id(&self) -> u64 {
        self.etcdctl("member list -w json").ok().json()["header"]["cluster_id"].as_u64().unwrap()
    }

    /// Runs etcdctl inside a host's member.
    #[track_caller]
    pub fn etcdctl_on(&self, host: usize, args: &str) -> String {
        self.on(host, &format!("docker exec etcd etcdctl --dial-timeout=20s --command-timeout=30s {args}"))
    }

    /// Changes the member list as an operator would. etcd refuses until its members have been connected for a while.
    pub(super) fn change_members(&self, host: usize, args: &str) {
        let script = format!("docker exec etcd etcdctl member {args}");
        eventually("etcd takes the change", || self.start_on(host, &script).finish().code == Some(0));
    }

    /// The members' ids by name, as a host's member lists them. A member that never started has an empty name.
    #[track_caller]
    pub(super) fn member_ids(&self, host: usize) -> BTreeMap<String, String> {
        let list = self.etcdctl_on(host, "member list");
        let rows = list.lines().map(|line| line.split(", ").collect::<Vec<_>>());
        rows.map(|row| (row[2].to_owned(), row[0].to_owned())).collect()
    }

    /// The highest Raft term among the members.
    pub(super) fn term(&self) -> u64 {
        self.statuses().iter().map(|status| status["raftTerm"].as_u64().unwrap()).max().unwrap()
    }

    /// The text of a cluster file in which `host` has an `internal_address`.
    pub(super) fn with_internal_address(&self, file: &str, host: usize) -> String {
        let (name, address) = (format!("hostname_override: h{host},"), self.fact(&format!("H{host}_INTERNAL")));
        file.replace(&name, &format!("{name} internal_address: {address},"))
    }
}
