//! What `doctor` checks of a cluster that runs. It has the problems that `status` has, and checks too dear for that.

use futures_util::future::join_all;
use jiff::Timestamp;
use quorate_adapters::etcd::{Agreement, Comparison, Etcd, Metrics};
use quorate_core::model::{Answer, Code, Diagnostic, Observed, Phase, Settings};
use quorate_core::planner::NodeViews;

use super::problems::{Hashes, assess_without_hashes, unhealthy};
use super::schedule::SEE_ITS_LOG;
use super::{MemberStatus, Problem, ScheduleError, Status};
use crate::session::Session;
use crate::state::Keys;

/// etcd's own advice for the 99th percentile, in seconds.
const DISK_LIMITS: [(&str, &str, f64); 2] = [
    ("log writes", "etcd_disk_wal_fsync_duration_seconds", 0.010),
    ("commits", "etcd_disk_backend_commit_duration_seconds", 0.025),
];
const CLUSTER: &str = "cluster";
const FULL_PERCENT: f64 = 80.0;
const OLD_SNAPSHOT_DAYS: i64 = 7;

pub enum Verdict {
    Sound(String),
    /// The check couldn't be made, for this reason.
    Skipped(String),
    Warning(Diagnostic),
    Failure(Diagnostic),
}

/// A member's name, or `cluster`, a check's name, and what came of it.
pub type Checked = (String, &'static str, Verdict);

fn warning(message: impl Into<String>, fix: impl Into<String>) -> Verdict {
    Verdict::Warning(unhealthy(message, fix))
}

/// A voter that answers linearizable reads.
struct Serving<'a> {
    name: &'a str,
    answer: &'a Answer,
    client: Etcd,
}

/// Nothing before the cluster is founded.
pub async fn checkup(session: &Session<'_>, observed: &Observed) -> Result<Vec<Checked>, Diagnostic> {
    let spec = &*session.target.spec.with_inherited(observed.state.as_ref());
    if observed.state.as_ref().is_none_or(|state| state.phase == Phase::Preparing) {
        return Ok(Vec::new());
    }
    let nodes = NodeViews::new(spec, observed);
    let serving = nodes.iter().filter_map(|node| {
        let id = node.voter().filter(|member| observed.serves(member.id))?.id;
        Some(Serving { name: node.name(), answer: observed.answers.get(&id)?, client: session.observer().client(id)? })
    });
    let serving: Vec<_> = serving.collect();
    let (metrics, hashes, status) = tokio::join!(
        join_all(serving.iter().map(|member| member.client.metrics())),
        Hashes::compare(session, observed),
        assess_without_hashes(session, observed)
    );
    let mut status = status?;
    status.add(hashes.problems());

    let mut results: Vec<_> = status.problems.iter().cloned().map(Problem::checked).collect();
    for member in &status.members {
        let index = serving.iter().position(|it| it.name == member.name);
        let answer = index.map(|index| serving[index].answer);
        let metrics = index.and_then(|index| metrics[index].as_ref());
        let checks = [
            ("disk", metrics.map(disk)),
            ("latency", metrics.map(|metrics| latency(metrics, &spec.settings))),
            ("quota", answer.zip(metrics).map(|(answer, metrics)| quota(answer, metrics))),
            ("release", answer.map(release)),
        ];
        let why_not = if answer.is_some() { "its metrics can't be read" } else { "it isn't serving" };
        let skipped = || Verdict::Skipped(why_not.to_owned());
        results.extend(checks.map(|(check, verdict)| (member.name.clone(), check, verdict.unwrap_or_else(skipped))));
        results.extend(answer.is_none().then(|| (member.name.clone(), "hash", skipped())));
        let is_named = |problem: &Problem| {
            problem.member.as_ref() == Some(&member.name) && problem.diagnostic.code == Code::NoRoom
        };
        results.extend((!status.problems.iter().any(is_named)).then(|| (member.name.clone(), "space", space(member))));
    }
    // These speak only where the list of problems has nothing to say.
    let whole = [
        ("certificates", certificates(&nodes)),
        ("ca-key", ca_key(&session.store.keys()?)),
        ("snapshots", snapshots(session, &status)),
    ];
    let whole = whole.into_iter().filter(|(check, _)| status.problems.iter().all(|problem| problem.check != *check));
    let health =
        status.healthy.then(|| ("health", Verdict::Sound(format!("healthy, and can lose {}", status.can_lose))));
    results.extend(whole.chain(health).map(|(check, verdict)| (CLUSTER.to_owned(), check, verdict)));
    results.extend(hash_checks(&hashes, observed.voters().count()));
    Ok(results)
}

impl Problem {
    fn checked(self) -> Checked {
        let verdict = if self.fails { Verdict::Failure(self.diagnostic) } else { Verdict::Warning(self.diagnostic) };
        (self.member.unwrap_or_else(|| CLUSTER.to_owned()), self.check, verdict)
    }
}

fn certificates(nodes: &NodeViews) -> Verdict {
    match nodes.in_file().find(|node| node.host.is_err()) {
        Some(node) => Verdict::Skipped(format!("those of {} can't be read", node.name())),
        None => Verdict::Sound("none expires within 30 days".to_owned()),
    }
}

/// The cluster runs without it, so `status` leaves it alone: a copy of the state folder may lack it on purpose.
fn ca_key(keys: &Keys) -> Verdict {
    match keys.issuer() {
        Ok(_) => Verdict::Sound("the state folder has it".to_owned()),
        Err(_) if keys.finished().is_some() => Verdict::Sound("the certificates are issued elsewhere".to_owned()),
        Err(diagnostic) => Verdict::Failure(
            diagnostic.cause("without it, no member can join, and no certificate can be issued or renewed"),
        ),
    }
}

/// Those that differ are in the list of problems. A lone voter has nothing to be compared with.
fn hash_checks(hashes: &Hashes, voters: usize) -> Vec<Checked> {
    let Comparison { revision, .. } = hashes.comparison;
    let like = if hashes.comparison.has_difference() { "most" } else { "the others" };
    let checks = hashes.members().filter(|_| voters > 1).filter_map(|(name, agreement)| {
        let verdict = match agreement {
            Agreement::Majority => Verdict::Sound(format!("as {like} at revision {revision}")),
            Agreement::Unknown(why) => Verdict::Skipped(format!("its data can't be compared: {why}")),
            Agreement::Differs => return None,
        };
        Some((name.clone(), "hash", verdict))
    });
    checks.collect()
}

fn space(member: &MemberStatus) -> Verdict {
    match member.disk_free {
        Some(free) => Verdict::Sound(format!("its disk has {} MiB free", free >> 20)),
        None if member.healthy => Verdict::Skipped("`df` can't be run on its host; that needs a shell".to_owned()),
        None => Verdict::Skipped("its disk can't be measured".to_owned()),
    }
}

fn milliseconds(seconds: f64) -> String {
    format!("{:.1} ms", seconds * 1000.0)
}

fn disk(metrics: &Metrics) -> Verdict {
    let times = DISK_LIMITS.map(|(what, name, limit)| (what, metrics.quantile(name, 0.99), limit));
    let times: Vec<_> = times.into_iter().filter_map(|(what, time, limit)| Some((what, time?, limit))).collect();
    let words: Vec<_> = times.iter().map(|(what, time, _)| format!("{what} in {}", milliseconds(*time))).collect();
    let text = format!("99% of {} since it started", words.join(" and of "));
    match times[..] {
        [] => Verdict::Sound("it has no figures yet".to_owned()),
        _ if times.iter().all(|(_, time, limit)| time <= limit) => Verdict::Sound(text),
        _ => warning(format!("{text}; etcd wants 10 and 25 ms"), "give etcd a fast disk of its own, with `data-dir`"),
    }
}

/// A heartbeat should come about once in a round trip, and an election timeout last ten.
fn latency(metrics: &Metrics, settings: &Settings) -> Verdict {
    let Some(trip) = metrics.quantile("etcd_network_peer_round_trip_time_seconds", 0.5) else {
        return Verdict::Sound("it has timed no peer yet".to_owned());
    };
    let set = |flag, usual| settings.value(flag).and_then(|value| value.parse::<f64>().ok()).unwrap_or(usual) / 1000.0;
    let (heartbeat, election) = (set("heartbeat-interval", 100.0), set("election-timeout", 1000.0));
    let text = format!("a round trip to its slowest peer takes {}", milliseconds(trip));
    if trip <= heartbeat && 10.0 * trip <= election {
        return Verdict::Sound(text);
    }
    let needed = (trip.max(heartbeat) * 1000.0).ceil();
    warning(
        format!("{text}, too long for its timeouts"),
        format!("set `heartbeat-interval: {needed}` and `election-timeout: {}` in extra_args", 10.0 * needed),
    )
}

#[expect(clippy::cast_precision_loss, reason = "it is a share, for people")]
fn quota(answer: &Answer, metrics: &Metrics) -> Verdict {
    let quota = metrics.value("etcd_server_quota_backend_bytes").filter(|it| *it > 0.0).unwrap_or(2_147_483_648.0);
    let percent = |bytes: u64| 100.0 * bytes as f64 / quota;
    let text = format!("its database takes {:.0}% of the quota", percent(answer.db_size));
    match (percent(answer.db_size), answer.db_in_use.map(percent)) {
        (..FULL_PERCENT, _) => Verdict::Sound(text),
        (_, Some(FULL_PERCENT..)) => warning(text, "delete or compact keys, or raise `quota-backend-bytes`"),
        _ => warning(text, "run `quorate defrag`"),
    }
}

fn release(answer: &Answer) -> Verdict {
    let flaw = |version: quorate_core::model::EtcdVersion| {
        let defect = version.any_defect().map(|defect| format!("etcd {version}: {defect}"));
        version
            .end_of_life(quorate_adapters::util::today())
            .into_iter()
            .chain(defect)
            .reduce(|one, other| one + "; " + &other)
    };
    match answer.version.map(|version| (version, flaw(version))) {
        Some((_, Some(flaw))) => warning(flaw, "set a later `version` in the file, and run `quorate up`"),
        Some((version, None)) => Verdict::Sound(format!("etcd {version} has no defect that Quorate knows of")),
        None => Verdict::Sound("it names no version".to_owned()),
    }
}

fn snapshots(session: &Session<'_>, status: &Status) -> Verdict {
    if let Some(ScheduleError { member, during, message, .. }) = status.schedule.errors.first() {
        return warning(format!("the last {during} for {member} failed: {message}"), SEE_ITS_LOG);
    }
    if let Some(every) = status.schedule.interval_seconds {
        if status.schedule.running_on.is_empty() {
            return Verdict::Skipped("no scheduler could be asked".to_owned());
        }
        return Verdict::Sound(format!("one is taken every {every} s"));
    }
    let local = session.target.snapshots().list().unwrap_or_default();
    let newest = local.iter().filter_map(quorate_adapters::snapshot::Stored::time).max();
    let fix = "set services.etcd.backup_config, or run `quorate snapshot save`";
    match newest.map(|time| (Timestamp::now().as_second() - time.as_second()) / 86_400) {
        Some(..OLD_SNAPSHOT_DAYS) => {
            Verdict::Sound("none is scheduled, and a local one is under a week old".to_owned())
        }
        Some(days) => warning(format!("none is scheduled, and the newest local one is {days} days old"), fix),
        None => warning("none is scheduled, and the local folder has none", fix),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn word(verdict: &Verdict) -> String {
        match verdict {
            Verdict::Sound(_) | Verdict::Skipped(_) => "ok".to_owned(),
            Verdict::Warning(diagnostic) | Verdict::Failure(diagnostic) => diagnostic.hints.concat(),
        }
    }

    #[test]
    fn slow_disks_and_links_get_their_fix() {
        let all_within = |name: &str, low: f64, high: f64| {
            let lines = [(low.to_string(), 0), (high.to_string(), 50), ("+Inf".to_owned(), 50)];
            Metrics(lines.map(|(bound, count)| format!("{name}_bucket{{le=\"{bound}\"}} {count}\n")).concat())
        };
        assert_eq!(word(&disk(&all_within(DISK_LIMITS[0].1, 0.004, 0.008))), "ok");
        assert!(word(&disk(&all_within(DISK_LIMITS[0].1, 0.016, 0.032))).contains("fast disk"));

        let (far, mut settings) =
            (all_within("etcd_network_peer_round_trip_time_seconds", 0.125, 0.375), Settings::default());
        assert_eq!(
            word(&latency(&far, &settings)),
            "set `heartbeat-interval: 250` and `election-timeout: 2500` in extra_args"
        );
        settings.args.extend(
            [("heartbeat-interval", "500"), ("election-timeout", "5000")].map(|(a, b)| (a.into(), vec![b.into()])),
        );
        assert_eq!(word(&latency(&far, &settings)), "ok");
    }
}
