//! Problems of single members and their hosts.

use quorate_core::model::{Code, Holdings, Maker};
use quorate_core::planner::Site;

use super::{Evidence, Problem, unhealthy as trouble};
use crate::api::{MemberStatus, Role};

/// A member that doesn't serve, that is still joining, or whose host can't be reached.
pub fn unhealthy(Evidence { status, .. }: &Evidence) -> Vec<Problem> {
    let problem = |member: &MemberStatus| {
        let problem = match member.trouble.clone() {
            Some(why) if member.healthy => Problem::warning("health", why),
            Some(why) => Problem::failure("health", why),
            None if member.role == Role::Learner => {
                Problem::failure("health", trouble("it is a learner, with no vote yet", "run `quorate up`"))
            }
            None => return None,
        };
        Some(problem.of_member(&member.name))
    };
    status.members.iter().filter_map(problem).collect()
}

/// A disk that is nearly full, unless it is named already as the reason why its member is down.
pub fn disks(Evidence { observed, sites, .. }: &Evidence) -> Vec<Problem> {
    let problem = |(site, Holdings { diagnosis, .. }): (&Site, &Holdings)| {
        let problem = match diagnosis.full_disk() {
            Some(_) if diagnosis.failure.as_ref().is_some_and(|it| it.code == Code::NoRoom) => return None,
            Some(full) => Problem::failure("space", full),
            None => {
                let life = site.life?;
                let database = observed.answers.get(&life.member_id)?.db_size;
                Problem::warning("space", diagnosis.tight_disk(&life.data_dir, database)?)
            }
        };
        Some(problem.of_member(site.name()))
    };
    sites.reached().filter_map(problem).collect()
}

/// A node of the file that has no member.
pub fn missing(Evidence { sites, status, .. }: &Evidence) -> Vec<Problem> {
    let missing = sites.in_file().filter(|site| status.members.iter().all(|member| member.name != site.name()));
    let problem = |site: &Site| {
        let why = trouble("it is in the file, but isn't a member yet", "`quorate up` adds it");
        Problem::failure("health", why.because(site.host.err().cloned())).of_member(site.name())
    };
    missing.map(problem).collect()
}

/// A container on a host that competes with Quorate's.
pub fn intruders(Evidence { observed, sites, .. }: &Evidence) -> Vec<Problem> {
    let problem = |(site, host): (&Site, &Holdings)| {
        let title = site.title();
        let is_unfinished = host.current().is_some_and(|it| it.identity.is_foreign()) || host.has_rke_scheduler;
        let keep_away = "see that nobody runs `rke up` or starts it again, and run `quorate adopt`";
        let why = match host.stranger {
            Some(Maker::Rke) => trouble(format!("RKE's container etcd is back on {title}"), keep_away),
            Some(_) => trouble(format!("a container etcd isn't Quorate's on {title}"), keep_away),
            None if is_unfinished => {
                trouble(format!("{title} still has a container from before its adoption"), "run `quorate adopt`")
            }
            None => return None,
        };
        Some(Problem::warning("health", why))
    };
    sites.reached().filter(|_| observed.state.is_some()).filter_map(problem).collect()
}
