//! Real Patroni and Postgres as a client, with nothing for etcd but what `export patroni` writes.

use std::cell::{Cell, RefCell};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Lab, Running, eventually};
use crate::users::HOSTS;

const CLIENT: &str = "{name: shop, write: /service/shop/, password: {file: password}}";
const LEADS: &str = "the leader with the lock";
const TIMES: usize = 5;
const PATRONI: &str = "4.1.6";

/// The program in `QUORATE_PATRONI`, else a release that is installed in the lab's cache, once. Debian's package brings
/// its libraries, and may itself be too old to log in again whenever etcd asks.
fn program() -> String {
    std::env::var("QUORATE_PATRONI").unwrap_or_else(|_| {
        let cache = std::env::var("LAB_CACHE").unwrap_or_else(|_| "/var/cache/quorate-lab".to_owned());
        let folder = format!("{cache}/patroni-{PATRONI}");
        let install =
            format!("[ -d \"$0/bin\" ] || python3 -m pip install -q --no-deps --target \"$0\" patroni=={PATRONI}");
        let status = Command::new("flock").args([&format!("{folder}.lock"), "sh", "-c", &install, &folder]).status();
        assert!(status.is_ok_and(|it| it.success()), "these tests need pip, to install Patroni");
        format!("PYTHONPATH={folder} /usr/bin/python3 -m patroni")
    })
}

struct Patroni<'a> {
    lab: &'a Lab,
    process: Running,
    /// Its leader key. That goes with its lease, so the same key means that the lease never lapsed.
    key: Value,
    home: tempfile::TempDir,
}

/// Only a signal that it can catch makes Patroni stop Postgres.
impl Drop for Patroni<'_> {
    fn drop(&mut self) {
        self.process.signal(Signal::TERM);
        self.process.until(|_| false);
    }
}

fn export(lab: &Lab, home: &tempfile::TempDir) {
    lab.run(&format!("export patroni shop --dir {}/config", home.path().display())).ok();
}

fn leader_key(lab: &Lab) -> Value {
    lab.etcdctl("get /service/shop/leader -w json").ok().json()["kvs"][0].clone()
}

impl<'a> Patroni<'a> {
    /// Founds the cluster of the lab's file first.
    fn start(lab: &'a Lab) -> Self {
        let found = lab.shell("command -v patroni >/dev/null; ls -d /usr/lib/postgresql/*/bin | tail -1");
        assert_eq!(found.code, Some(0), "this test needs Debian's patroni, python3-etcd and postgresql");
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o755)).unwrap();
        lab.run("up").ok();
        export(lab, &folder);
        let (programs, home) = (found.stdout.trim(), folder.path().display());
        let settings = format!(
            "scope: shop\nname: one\nrestapi: {{listen: '127.0.0.1:8008', connect_address: '{address}:8008'}}\n\
             bootstrap: {{dcs: {{ttl: 20, loop_wait: 1, retry_timeout: 9}}, initdb: [no-sync]}}\n\
             postgresql: {{listen: '127.0.0.1:5432', connect_address: '{address}:5432', data_dir: {home}/data, \
               bin_dir: {programs}, pgpass: {home}/pgpass, parameters: {{unix_socket_directories: {home}, fsync: 'off'}}, \
               authentication: {{superuser: {{username: postgres}}, replication: {{username: replicator}}}}}}\n",
            address = lab.fact("OPERATOR_ADDRESS"),
        );
        std::fs::write(format!("{home}/config/patroni.yml"), settings).unwrap();
        let script = format!(
            "chown -R postgres: {home}; cd {home}; \
             exec setpriv --reuid postgres --regid postgres --clear-groups \
             env -i PATH=/usr/bin:/bin HOME={home} {} config",
            program()
        );
        let process = Running::start(lab.command("sh").args(["-ec", &script]));
        process.expect(LEADS);
        let key = leader_key(lab);
        assert!(key["lease"].is_u64(), "{key}");
        Self { lab, process, key, home: folder }
    }

    /// Waits until it has renewed its lead a few more times, and returns its log.
    fn await_renewals(&self) -> String {
        let (count, log) = (Cell::new(None), RefCell::new(String::new()));
        let has_gone_on = self.process.until(|output| {
            let now = output.stderr.matches(LEADS).count();
            log.borrow_mut().clone_from(&output.stderr);
            count.set(count.get().or(Some(now)));
            Some(now) > count.get().map(|before| before + 2) || output.stderr.matches("ERROR").count() > 200
        });
        assert!(has_gone_on, "{}", log.borrow());
        log.take()
    }

    /// Runs a command of Quorate's, which must not cost Patroni its lead.
    #[track_caller]
    fn outlasts(&self, command: &str) {
        self.lab.run(command).ok();
        let log = self.await_renewals();
        assert!(!log.to_lowercase().contains("demot"), "after {command}: {log}");
        assert_eq!(leader_key(self.lab), self.key, "after {command}");
    }

    /// The member that it talks to.
    fn member(&self, members: &[usize]) -> usize {
        let connections = format!("ss -Htn state established sport :2379 dst {}", self.lab.fact("OPERATOR_ADDRESS"));
        let mut used = None;
        eventually("Patroni is connected", || {
            used = members.iter().find(|host| !self.lab.on(**host, &connections).is_empty());
            used.is_some()
        });
        *used.unwrap()
    }
}

fn lab(hosts: usize) -> Lab {
    let mut lab = Lab::up(hosts);
    lab.use_release(&lab.releases().pop().unwrap());
    lab.list_clients(&HOSTS, "", &[CLIENT]);
    lab
}

#[test]
fn it_keeps_its_primary_through_restarts() {
    let lab = lab(3);
    let patroni = Patroni::start(&lab);
    (0..TIMES).for_each(|_| patroni.outlasts("restart"));
}

#[test]
fn it_keeps_its_primary_through_swaps_of_the_member_that_it_uses() {
    let (lab, mut members) = (lab(4), HOSTS.to_vec());
    let patroni = Patroni::start(&lab);
    for _ in 0..TIMES {
        let used = patroni.member(&members);
        members = lab.hosts().filter(|host| *host != used).collect();
        lab.list_clients(&members, "", &[CLIENT]);
        patroni.outlasts("up --yes");
    }
}

#[test]
fn it_keeps_its_primary_through_patch_upgrades() {
    let lab = Lab::up(3);
    lab.list_clients(&HOSTS, "", &[CLIENT]);
    let newer = lab.read("cluster.yml");
    let older = newer.replace(lab.fact("ETCD_VERSION"), lab.fact("ETCD_OLDER_PATCH"));
    lab.write_file(&older);
    let patroni = Patroni::start(&lab);
    for file in [&newer, &older].into_iter().cycle().take(2 * TIMES - 1) {
        lab.write_file(file);
        patroni.outlasts("up");
    }
}

#[test]
fn it_keeps_its_primary_through_rotations_of_the_ca() {
    let lab = lab(3);
    let patroni = Patroni::start(&lab);
    for _ in 0..TIMES {
        patroni.outlasts("cert rotate --rotate-ca");
        export(&lab, &patroni.home);
        patroni.outlasts("cert rotate --continue drop");
    }
}

#[test]
fn it_keeps_its_primary_when_another_client_is_added() {
    let lab = lab(3);
    let patroni = Patroni::start(&lab);
    lab.list_clients(&HOSTS, "", &[CLIENT, crate::users::APP]);
    patroni.outlasts("up");
    patroni.outlasts("restart");
}

#[test]
fn it_keeps_its_primary_when_its_tokens_expire() {
    let lab = lab(3);
    lab.list_clients(&HOSTS, "extra_args: {auth-token-ttl: 5}", &[CLIENT]);
    let patroni = Patroni::start(&lab);
    (0..TIMES).for_each(|_| patroni.outlasts("status"));
    assert!(patroni.await_renewals().matches("Trying to authenticate").count() > 2, "no token has expired");
}

#[test]
fn it_has_a_primary_again_after_a_recovery() {
    let lab = lab(3);
    let patroni = Patroni::start(&lab);
    lab.host("wipe", 1);
    lab.host("wipe", 2);
    patroni.process.expect("emot");
    lab.run("recover --yes").ok();
    let ask = format!("psql -h {} -U postgres -Atc 'select pg_is_in_recovery()'", patroni.home.path().display());
    let as_postgres = format!("setpriv --reuid postgres --regid postgres --clear-groups env -i PATH=/usr/bin {ask}");
    eventually("Postgres takes writes", || lab.shell(&as_postgres).stdout == "f\n");
    patroni.await_renewals();
    assert!(leader_key(&lab)["lease"].is_u64());
}

#[test]
fn it_needs_no_password_on_a_cluster_with_no_clients() {
    let lab = Lab::up(3);
    let patroni = Patroni::start(&lab);
    patroni.outlasts("cert rotate");
    // Only a new connection meets the new leaves.
    patroni.outlasts("restart");
}
