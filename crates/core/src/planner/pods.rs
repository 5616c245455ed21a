//! Puts the gate's questions for members that run as Pods, where only etcd can be seen and no host.

use super::gate::{self, Blocked, quorum};
use super::view::View;
use super::{Goal, Margin, RunMemory};
use crate::model::{Code, Diagnostic, EtcdVersion, Member, Observed, Spec};

/// A change to one member.
#[derive(Clone, Copy)]
pub enum Change<'a> {
    Add,
    Promote,
    Remove(&'a Member),
    /// Of a voter that works.
    Restart,
}

/// Whether the quorum allows a change to the member called `name`.
pub fn may(observed: &Observed, change: Change, name: &str) -> Result<(), Diagnostic> {
    let (goal, spec, memory) = (Goal::default(), no_hosts(), RunMemory::default());
    let view = View::new(&goal, &spec, observed, &memory);
    let (verb, verdict) = match change {
        Change::Add => ("add", gate::may_add(&view)),
        Change::Promote => ("promote", gate::may_promote(observed)),
        Change::Remove(member) => ("remove", gate::may_remove(&view, member)),
        Change::Restart => ("restart", gate::may_restart_pod(Margin::of(observed))),
    };
    verdict.map_err(|blocked| {
        let why = match blocked {
            Blocked::Shortfall { left, voters } => {
                format!("only {left} of {voters} voters would work, and quorum is {}", quorum(voters))
            }
            Blocked::OnlyVoter => "it is the only voter".to_owned(),
            Blocked::VoterDown | Blocked::MayBeVoting => "that needs every voter to be healthy".to_owned(),
        };
        let down = observed.voters().filter(|member| !observed.serves(member.id));
        down.map(|member| format!("{} at {} isn't healthy", view.nodes.name_of(member), member.peer_urls.join(",")))
            .fold(Diagnostic::new(Code::Quorum, format!("can't {verb} {name}: {why}")), Diagnostic::cause)
            .hint("bring those members back, or remove them with `quorate pod leave --peer-url URL`")
    })
}

/// A joiner runs a minor version that some member runs already, so that a join never begins an upgrade.
pub fn may_join_as(observed: &Observed, version: EtcdVersion) -> Result<(), Diagnostic> {
    let running = || observed.answers.values().filter_map(|answer| answer.version);
    let Some(oldest) = running().min() else { return Ok(()) };
    if !oldest.has_learners() {
        Err(Diagnostic::new(Code::Version, format!("a member runs etcd {oldest}, which has no learners"))
            .hint("upgrade the cluster to 3.4 first"))
    } else if running().all(|other| other.minor() != version.minor()) {
        Err(Diagnostic::new(
            Code::Version,
            format!("the cluster runs etcd {oldest}, and the joiner would run {version}"),
        )
        .hint("name an image of the cluster's minor version with `--image`"))
    } else {
        Ok(())
    }
}

/// Whether a member may go to `version` while the cluster's oldest runs `oldest`. It may come with a warning.
pub fn may_upgrade(oldest: EtcdVersion, version: EtcdVersion) -> Result<Option<String>, Diagnostic> {
    let refuse = |why: &str| Diagnostic::new(Code::Version, format!("can't go from etcd {oldest} to {version}: {why}"));
    if version.minor() < oldest.minor() {
        return Err(refuse("the older version would refuse the data")
            .hint("keep the minor version, or follow etcd's own steps for a downgrade"));
    }
    if version.minor() > (oldest.major, oldest.minor + 1) {
        return Err(refuse("etcd goes up one minor version at a time").hint(format!(
            "first take every member to {}.{}",
            oldest.major,
            oldest.minor + 1
        )));
    }
    let least = version.missed_patch(oldest);
    Ok(least.map(|least| format!("a member runs etcd {oldest}; etcd advises {least} or later before {version}")))
}

fn no_hosts() -> Spec {
    Spec::new("", Vec::new())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Answer, EtcdClusterId, MemberId, VersionInfo};

    /// A letter for each voter: `u` is up and `d` is down.
    fn cluster(voters: &str) -> Observed {
        let mut observed = Observed::default();
        for (letter, id) in voters.chars().zip((1..).map(MemberId)) {
            let (name, peer_urls) = (format!("m{id}"), vec![format!("https://192.0.2.{id}:2380")]);
            observed.members.push(Member { id, name, peer_urls, client_urls: Vec::new(), is_learner: false });
            let answer = Answer {
                cluster_id: EtcdClusterId(1),
                version: Some(EtcdVersion::new(3, 5, 21)),
                serves: true,
                is_learner: false,
                leader: Some(MemberId(1)),
                term: 1,
                commit_index: 1,
                applied_index: 1,
                db_in_use: None,
                revision: 1,
                db_size: 1,
                alarms: Vec::new(),
                version_info: VersionInfo::default(),
            };
            observed.answers.extend((letter == 'u').then_some((id, answer)));
        }
        observed
    }

    #[test]
    fn no_change_to_the_first_voter_costs_the_quorum() {
        for (voters, add, remove, restart) in [
            ("u", true, false, true),
            ("uu", true, true, true),
            ("uuu", true, true, true),
            ("uud", false, false, false),
            ("uuud", false, true, false),
            ("uuuud", false, true, true),
        ] {
            let observed = cluster(voters);
            let changes = [Change::Add, Change::Remove(&observed.members[0]), Change::Restart];
            assert_eq!(changes.map(|it| may(&observed, it, "m1").is_ok()), [add, remove, restart], "{voters}");
        }
        let observed = cluster("uud");
        assert_eq!(may(&observed, Change::Remove(&observed.members[2]), "m3"), Ok(()));
        assert_eq!(
            may(&observed, Change::Add, "m4").unwrap_err().causes,
            ["m3 at https://192.0.2.3:2380 isn't healthy"]
        );
    }

    #[test]
    fn versions_go_up_one_minor_at_a_time_and_never_by_a_join() {
        let v3 = |minor, patch| EtcdVersion::new(3, minor, patch);
        assert_eq!(may_upgrade(v3(5, 21), v3(5, 16)), Ok(None));
        assert_eq!(may_upgrade(v3(5, 33), v3(6, 5)), Ok(None));
        assert!(may_upgrade(v3(5, 21), v3(6, 5)).unwrap().unwrap().contains("3.5.32"));
        assert!(may_upgrade(v3(5, 21), v3(7, 0)).is_err() && may_upgrade(v3(5, 21), v3(4, 45)).is_err());
        assert!(may_join_as(&cluster("u"), v3(5, 30)).is_ok() && may_join_as(&cluster("u"), v3(6, 5)).is_err());
    }
}
