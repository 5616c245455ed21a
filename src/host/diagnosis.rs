//! Finds out why a member is down, from its container's state, its log and its disks.

use std::time::Duration;

use futures_util::StreamExt;
use quorate_adapters::etcd::{Fatal, log};
use quorate_adapters::util::lock;
use quorate_core::model::{Code, Diagnosis, Diagnostic, HostStatus, MemberInstance, Observed, Run};
use tokio::time::timeout;

use super::Host;
use super::restarts::MANY_EXITS;
use crate::docker::Vitals;

/// After a panic, the line that says why is followed by a trace of every goroutine.
const LOG_LINES: usize = 1000;
const READ_TIME: Duration = Duration::from_secs(5);
const MORE_MEMORY: &str = "raise `memory` under services.etcd or free some on the host, and run `quorate up`";
/// For this long after a row of exits, a member that works gets a warning.
const RECENT: Duration = Duration::from_secs(3600);
/// What `docker stop` and `docker kill` leave.
const STOP_CODES: [i64; 3] = [0, 137, 143];

/// How a container that isn't simply working is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Condition {
    Paused,
    Stopped,
    KeepsExiting,
    /// It works for now.
    HasExited(i64),
    /// It takes connections, and answers none.
    Silent,
}

struct Symptoms<'a> {
    member: &'a str,
    instance: &'a MemberInstance,
    condition: Condition,
    exit_code: i64,
    start_error: Option<String>,
    was_out_of_memory: bool,
    log: Vec<String>,
    full_disk: Option<Diagnostic>,
    /// Whether the cluster works without it.
    has_quorum: bool,
}

impl Host {
    /// Of the member that the last observation found here. It changes nothing.
    pub async fn diagnose(&self, member: &str, host_status: &HostStatus, observed: &Observed) -> Diagnosis {
        let (Some(container), Some(vitals)) = (host_status.current(), lock(&self.memory).listing.vitals) else {
            return Diagnosis::default();
        };
        let instance = &container.identity.instance;
        let folders = instance.mounted_folders().into_iter().collect();
        let mut diagnosis = Diagnosis { disks: self.recent_disks(&folders).await, failure: None };
        diagnosis.disks.0.retain(|folder, _| folders.contains(folder));
        let Some(condition) = self.condition(&vitals, host_status, observed.serves(instance.member_id)) else {
            return diagnosis;
        };
        let log = self.docker.log(Some(LOG_LINES), false).filter_map(|line| std::future::ready(line.ok())).collect();
        let reading = async { tokio::join!(self.docker.start_error(), self.docker.was_out_of_memory(&vitals), log) };
        let (start_error, was_out_of_memory, log): (_, _, Vec<_>) =
            timeout(READ_TIME, reading).await.unwrap_or_default();
        let symptoms = Symptoms {
            member,
            instance,
            condition,
            exit_code: vitals.exit_code,
            start_error,
            was_out_of_memory,
            log: log::from_last_exit(&log, vitals.run == Run::Running).to_vec(),
            full_disk: diagnosis.full_disk(),
            has_quorum: observed.answers.iter().any(|(id, answer)| *id != instance.member_id && answer.serves),
        };
        diagnosis.failure = symptoms.explain();
        diagnosis
    }

    fn condition(&self, vitals: &Vitals, host_status: &HostStatus, serves: bool) -> Option<Condition> {
        let is_recent = vitals.restarts > 0 && self.docker.uptime(vitals).is_some_and(|uptime| uptime < RECENT);
        let error = host_status.reply.as_ref().and_then(|reply| Some(reply.as_ref().err()?.code));
        match vitals.run {
            Run::Stopped if vitals.is_paused => Some(Condition::Paused),
            Run::Stopped => Some(Condition::Stopped),
            Run::Running if !host_status.keeps_restarting => match error {
                Some(Code::Timeout) => Some(Condition::Silent),
                Some(Code::Etcd) if vitals.restarts > 0 && !self.is_steady(vitals) => Some(Condition::KeepsExiting),
                _ => (serves && is_recent && vitals.restarts >= MANY_EXITS)
                    .then_some(Condition::HasExited(vitals.restarts)),
            },
            Run::Running | Run::Crashing => Some(Condition::KeepsExiting),
        }
    }
}

fn exited(message: impl Into<String>, hint: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::Exited, message).hint(hint)
}

impl Symptoms<'_> {
    fn explain(self) -> Option<Diagnostic> {
        let member = self.member;
        let what = match (self.condition, &self.start_error) {
            (Condition::Paused, _) => return Some(exited("its container is paused", "run `quorate up`")),
            // With no quorum, every member that has just started is silent.
            (Condition::Silent, _) if !self.has_quorum || self.full_disk.is_some() => return self.full_disk,
            (Condition::Silent, _) => {
                let diagnostic = Diagnostic::new(Code::Timeout, "it runs, but doesn't answer")
                    .hint(format!("unless it is still loading a large database, run `quorate restart {member}`"))
                    .hint(format!("if it stays silent, see `quorate logs {member}` and `quorate doctor`"));
                return Some(diagnostic);
            }
            (Condition::Stopped, Some(error)) => {
                return Some(self.why_no_start(error).cause(format!("Docker says: {error}")));
            }
            (Condition::Stopped, None) if STOP_CODES.contains(&self.exit_code) && !self.was_out_of_memory => {
                return Some(exited("its container is stopped", "run `quorate up`"));
            }
            (Condition::Stopped, None) => "etcd has exited".to_owned(),
            (Condition::KeepsExiting, _) => "etcd keeps exiting".to_owned(),
            (Condition::HasExited(times), _) => format!("etcd has exited {times} times, last within the hour"),
        };
        if self.was_out_of_memory {
            return Some(exited(format!("{what}: it ran out of memory, and the kernel killed it"), MORE_MEMORY));
        }
        // With the disk full, Docker may have lost the last lines of the log.
        let diagnostic = match (Fatal::of(&self.log), &self.full_disk) {
            (None | Some(Fatal::FullDisk), Some(full_disk)) => full_disk.clone().at(what),
            (Some(fatal), _) => self.why_fatal(fatal).at(what),
            (None, None) => exited(what, format!("see `quorate logs {member}`, fix the cause, and run `quorate up`")),
        };
        let last_words = log::reason(&self.log).filter(|_| self.log.iter().any(|line| log::is_fatal(line)));
        Some(
            last_words.into_iter().fold(diagnostic, |diagnostic, line| diagnostic.cause(format!("etcd's log: {line}"))),
        )
    }

    /// Docker refuses to start a member whose guarded folders are missing.
    fn why_no_start(&self, error: &str) -> Diagnostic {
        let is_missing = ["does not exist", "no such file"].iter().any(|sign| error.contains(sign));
        let folder = self.instance.mounted_folders().into_iter().find(|folder| is_missing && error.contains(folder));
        match (folder, &self.full_disk) {
            (Some(folder), _) => {
                let message = format!("its data in {folder} is missing: a disk isn't mounted, or it was deleted");
                let diagnostic = exited(message, "if its disk isn't mounted, mount it, and run `quorate up`");
                diagnostic.hint(format!("if the data is gone for good, {}", self.way_to_rebuild()))
            }
            (None, Some(full_disk)) => full_disk.clone().at("its container can't start"),
            (None, None) if error.contains("memory limit") => {
                exited("its container can't start: it ran out of memory", MORE_MEMORY)
            }
            (None, None) => exited("its container can't start", "fix the cause, and run `quorate up`"),
        }
    }

    fn why_fatal(&self, fatal: Fatal) -> Diagnostic {
        let (folders, owner) = (self.instance.mounted_folders(), self.instance.owner);
        let place = folders.join(" or ");
        let (message, fix) = match fatal {
            Fatal::FullDisk => (format!("the disk of {place} was full"), "see that it has room".to_owned()),
            Fatal::BrokenDisk => (format!("the disk of {place} fails"), "see the host's `dmesg`, fix the disk".into()),
            Fatal::Permissions => (
                "it lacks permission for one of its files".to_owned(),
                format!(
                    "run `chown -R {0}:{1} {2} && chmod -R u+rwX {2}` on its host",
                    owner.uid,
                    owner.gid,
                    [folders.join(" "), self.instance.keys_dir.clone()].join(" ")
                ),
            ),
            Fatal::PortInUse => {
                ("one of its ports is in use".to_owned(), "stop what listens there (`ss -ltnp` names it)".to_owned())
            }
            Fatal::BadFlag => (
                "it refuses one of its flags".to_owned(),
                "correct `extra_args` or `extra_env` under services.etcd".to_owned(),
            ),
            Fatal::BadKeys => return exited("its certificates or keys are damaged", "run `quorate up`"),
            Fatal::DiffersFromPeer => {
                let hint = format!("if `quorate doctor` finds that the others agree, {}", self.way_to_rebuild());
                return exited("its data differs from another member's", hint);
            }
            Fatal::DamagedData => return exited("its data is damaged", self.way_to_rebuild()),
        };
        exited(message, format!("{fix}, and run `quorate up`"))
    }

    fn way_to_rebuild(&self) -> String {
        if self.has_quorum {
            format!("`quorate up --replace {}` rebuilds it from the others", self.member)
        } else {
            "bring the other members back, or run `quorate recover`".to_owned()
        }
    }
}

#[cfg(test)]
mod tests {
    use quorate_core::model::{ClusterId, MemberId, Settings};

    use super::*;

    fn explained(edit: impl FnOnce(&mut Symptoms)) -> String {
        let instance = MemberInstance::new(ClusterId(1), MemberId(2), &Settings::default());
        let mut symptoms = Symptoms {
            member: "b",
            instance: &instance,
            condition: Condition::KeepsExiting,
            exit_code: 1,
            start_error: None,
            was_out_of_memory: false,
            log: vec!["panic: invalid database".to_owned()],
            full_disk: None,
            has_quorum: true,
        };
        edit(&mut symptoms);
        symptoms.explain().map(|it| format!("{it}; {}", it.hints.join("; "))).unwrap_or_default()
    }

    #[test]
    fn a_rebuild_is_advised_only_for_lost_data_that_others_have() {
        assert!(explained(|_| ()).ends_with("`quorate up --replace b` rebuilds it from the others"));
        assert!(explained(|it| it.has_quorum = false).ends_with("`quorate recover`"));
        let full = explained(|it| (it.log, it.full_disk) = (vec![], Some(exited("it is full", "free some"))));
        assert_eq!(full, "etcd keeps exiting: it is full; free some");
    }

    #[test]
    fn the_log_of_an_earlier_exit_explains_no_stop_kill_or_silence() {
        let stopped = explained(|it| (it.condition, it.exit_code) = (Condition::Stopped, 0));
        assert_eq!(stopped, "its container is stopped; run `quorate up`");
        for text in [explained(|it| it.was_out_of_memory = true), explained(|it| it.condition = Condition::Silent)] {
            assert!(!text.is_empty() && !text.contains("database;") && !text.contains("--replace"), "{text}");
        }
        assert_eq!(explained(|it| (it.condition, it.has_quorum) = (Condition::Silent, false)), "");
    }
}
