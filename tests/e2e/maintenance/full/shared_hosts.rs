//! Two clusters on the same three hosts.

use super::super::HOSTS;
use crate::support::{Lab, Output};

struct Tenant<'a> {
    lab: &'a Lab,
    file: &'static str,
    container: &'static str,
}

impl Tenant<'_> {
    #[track_caller]
    fn run(&self, line: &str) -> Output {
        self.lab.cli(&format!("--config {} --yes {line}", self.file))
    }

    /// Each of its containers with its start, and the term and the data of each member.
    fn marks(&self) -> Vec<String> {
        let (member, scheduler) = (self.container, self.container.replace("etcd", "quorate-snapshots"));
        let script = format!(
            "docker inspect {member} {scheduler} --format '{{{{.Id}}}} {{{{.State.StartedAt}}}}'
             docker exec {member} etcdctl get owner -w fields | grep -E 'RaftTerm|Value'"
        );
        HOSTS.iter().map(|host| self.lab.on(*host, &script)).collect()
    }

    fn is_restarted_and_restored_unnoticed_by(&self, other: &Self) {
        let marks = other.marks();
        self.run("restart").ok();
        self.run("snapshot save --name monday --to hosts").ok();
        self.run("etcdctl put owner nobody").ok();
        self.run("snapshot restore monday").ok();
        self.run("etcdctl get owner").ok().says(self.file);
        self.run("logs h1 --tail 200").ok().says(if self.container == "etcd" { ":2379" } else { ":2383" });
        assert_eq!(other.marks(), marks);
        other.run("status").ok();
    }

    fn is_removed_unnoticed_by(&self, other: &Self) {
        let marks = other.marks();
        self.run("remove").ok().says(&format!("container {},", self.container));
        assert_eq!(other.marks(), marks);
        other.run("up").ok().says("Nothing to change");
    }

    fn found(&self) {
        self.run("up").ok();
        self.run(&format!("etcdctl put owner {}", self.file)).ok();
    }
}

#[test]
fn each_of_two_clusters_is_restarted_restored_and_removed_without_the_other_noticing() {
    let lab = Lab::up(3);
    let main = Tenant { lab: &lab, file: "cluster.yml", container: "etcd" };
    let events = Tenant { lab: &lab, file: "events.yml", container: "etcd-events" };
    let write_events = |top: &str, ports: &str| {
        std::fs::write(lab.path(events.file), format!("{top}\n{}", lab.file_with_defaults(&HOSTS, ports))).unwrap();
    };
    lab.write_file(&lab.file_with_defaults(&HOSTS, ""));
    main.found();

    let (prefix, ports) = ("prefix_path: /srv/events", "client_port: 2383\npeer_port: 2382");
    for (top, ports) in
        [("", ports), (prefix, "client_port: 2383"), ("cluster_name: cluster\nprefix_path: /srv", ports)]
    {
        write_events(top, ports);
        events.run("up").exits(3).says("belongs to cluster cluster");
    }
    write_events(prefix, ports);
    events.found();
    main.is_restarted_and_restored_unnoticed_by(&events);
    events.is_restarted_and_restored_unnoticed_by(&main);

    events.run("drain h3").ok();
    main.run("roll --timeout 2s -- true").exits(1).says("also runs etcd-events");
    events.run("resume h3").ok();
    main.run("roll -- true").ok();

    events.is_removed_unnoticed_by(&main);
    events.found();
    main.is_removed_unnoticed_by(&events);
    events.run("remove").ok();
    lab.assert_cleared(&HOSTS);
}
