//! Real Patroni and Postgres as a client.

use std::cell::Cell;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::HOSTS;
use crate::support::{Lab, Running, eventually};

/// Only a signal that it can catch makes Patroni stop Postgres.
struct Patroni(Running);

impl Drop for Patroni {
    fn drop(&mut self) {
        self.0.signal(Signal::TERM);
        self.0.until(|_| false);
    }
}

fn start(lab: &Lab, home: &str) -> Patroni {
    let found = lab.shell("command -v patroni >/dev/null; ls -d /usr/lib/postgresql/*/bin | tail -1");
    assert_eq!(found.code, Some(0), "this test needs Debian's patroni, python3-etcd and postgresql");
    lab.cert(&format!("issue patroni --out {home}/tls --no-common-name")).ok();
    let endpoints = std::fs::read_to_string(format!("{home}/tls/endpoints.txt")).unwrap();
    let (programs, hosts) = (found.stdout.trim(), endpoints.trim().replace("https://", ""));
    let settings = format!(
        "scope: shop\nname: one\nrestapi: {{listen: '127.0.0.1:8008', connect_address: '{address}:8008'}}\n\
         etcd3: {{protocol: https, hosts: '{hosts}', cacert: {home}/tls/ca.pem, cert: {home}/tls/patroni.pem, \
           key: {home}/tls/patroni-key.pem}}\n\
         bootstrap: {{dcs: {{ttl: 20, loop_wait: 1, retry_timeout: 9}}, initdb: [no-sync]}}\n\
         postgresql: {{listen: '127.0.0.1:5432', connect_address: '{address}:5432', data_dir: {home}/data, \
           bin_dir: {programs}, pgpass: {home}/pgpass, parameters: {{unix_socket_directories: {home}, fsync: 'off'}}, \
           authentication: {{superuser: {{username: postgres}}, replication: {{username: replicator}}}}}}\n",
        address = lab.fact("OPERATOR_ADDRESS"),
    );
    std::fs::write(format!("{home}/patroni.yml"), settings).unwrap();
    let script = format!(
        "chown -R postgres: {home}; cd {home}; exec setpriv --reuid postgres --regid postgres --clear-groups \
         env -i PATH=/usr/bin:/bin HOME={home} patroni patroni.yml"
    );
    Patroni(Running::start(lab.command("sh").args(["-ec", &script])))
}

#[test]
fn patroni_keeps_its_leader_through_a_swap_and_a_rotation() {
    const LEADS: &str = "the leader with the lock";
    let (lab, home) = (Lab::up(4), tempfile::tempdir().unwrap());
    std::fs::set_permissions(home.path(), std::fs::Permissions::from_mode(0o755)).unwrap();
    lab.list(&HOSTS, "");
    lab.quorate(&["up"]).ok();
    let patroni = start(&lab, home.path().to_str().unwrap());
    patroni.0.expect(LEADS);
    // The key goes with its lease, so the same key means that the lease never lapsed.
    let key = || lab.etcdctl("get /service/shop/leader -w json").ok().json()["kvs"][0].clone();
    let first = key();
    assert!(first["lease"].is_u64(), "{first}");
    let await_renewals = || {
        let (count, log) = (Cell::new(None), Cell::new(String::new()));
        let has_gone_on = patroni.0.until(|output| {
            let now = output.stderr.matches(LEADS).count();
            log.set(output.stderr.to_lowercase());
            count.set(count.get().or(Some(now)));
            Some(now) > count.get().map(|before| before + 2)
        });
        let log = log.take();
        assert!(has_gone_on && !log.contains("demot"), "{log}");
        assert_eq!(key(), first);
    };

    // Patroni talks to one member at a time, so the one that goes is that one.
    let address = lab.fact("OPERATOR_ADDRESS");
    let has_client =
        |host: &usize| !lab.on(*host, &format!("ss -Htn state established sport :2379 dst {address}")).is_empty();
    let mut used = None;
    eventually("Patroni is connected", || {
        used = HOSTS.into_iter().find(has_client);
        used.is_some()
    });
    let members: Vec<_> = lab.hosts().filter(|host| Some(*host) != used).collect();
    lab.list(&members, "");
    lab.quorate(&["up", "--yes"]).ok();
    await_renewals();
    lab.cert("rotate").ok();
    await_renewals();
    // Only a new connection meets the new leaves.
    lab.quorate(&["restart"]).ok();
    await_renewals();
}
