//! Problems of single members and their hosts.

use quorate_core::model::{Code, HostStatus, Maker};
use quorate_core::planner::NodeView;

use super::{Evidence, Problem, unhealthy as diagnostic};
use crate::api::{MemberStatus, Role};

/// A member that doesn't serve, that is still joining, or whose host can't be reached.
pub fn unhealthy(Evidence { status, .. }: &Evidence) -> Vec<Problem> {
    let problem = |member: &MemberStatus| {
        let problem = match member.diagnostic.clone() {
            Some(why) if member.healthy => Problem::warning("health", why),
            Some(why) => Problem::failure("health", why),
            None if member.role == Role::Learner => {
                Problem::failure("health", diagnostic("it is a learner, with no vote yet", "run `quorate up`"))
            }
            None => return None,
        };
        Some(problem.of_member(&member.name))
    };
    status.members.iter().filter_map(problem).collect()
}

/// A disk that is nearly full, unless it is named already as the reason why its member is down.
pub fn disks(Evidence { observed, nodes, .. }: &Evidence) -> Vec<Problem> {
    let problem = |(node, HostStatus { diagnosis, .. }): (&NodeView, &HostStatus)| {
        let problem = match diagnosis.full_disk() {
            Some(_) if diagnosis.failure.as_ref().is_some_and(|it| it.code == Code::NoRoom) => return None,
            Some(full) => Problem::failure("space", full),
            None => {
                let instance = node.instance?;
                let database = observed.answers.get(&instance.member_id)?.db_size;
                Problem::warning("space", diagnosis.tight_disk(&instance.data_dir, database)?)
            }
        };
        Some(problem.of_member(node.name()))
    };
    nodes.reached().filter_map(problem).collect()
}

/// A node of the file that has no member.
pub fn missing(Evidence { nodes, status, .. }: &Evidence) -> Vec<Problem> {
    let missing = nodes.in_file().filter(|node| status.members.iter().all(|member| member.name != node.name()));
    let problem = |node: &NodeView| {
        let why = diagnostic("it is in the file, but isn't a member yet", "`quorate up` adds it");
        Problem::failure("health", why.because(node.host.err().cloned())).of_member(node.name())
    };
    missing.map(problem).collect()
}

/// A container on a host that competes with Quorate's.
pub fn intruders(Evidence { observed, nodes, .. }: &Evidence) -> Vec<Problem> {
    let problem = |(node, host): (&NodeView, &HostStatus)| {
        let title = node.title();
        let is_unfinished = host.current().is_some_and(|it| it.identity.is_foreign()) || host.has_rke_scheduler;
        let keep_away = "see that nobody runs `rke up` or starts it again, and run `quorate adopt`";
        let why = match host.unmanaged {
            Some(Maker::Rke) => diagnostic(format!("RKE's container etcd is back on {title}"), keep_away),
            Some(_) => diagnostic(format!("a container etcd isn't Quorate's on {title}"), keep_away),
            None if is_unfinished => {
                diagnostic(format!("{title} still runs etcd as it did before its adoption"), "run `quorate adopt`")
            }
            None => return None,
        };
        Some(Problem::warning("health", why))
    };
    nodes.reached().filter(|_| observed.state.is_some()).filter_map(problem).collect()
}
