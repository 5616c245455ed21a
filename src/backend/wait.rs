//! Waits for a member: until it is ready, its container gives up, or it has made no progress for too long.

use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{OptionFuture, join, join_all};
use quorate_adapters::etcd::{Etcd, Feed, log};
use quorate_adapters::util::lock;
use quorate_core::engine::Event;
use quorate_core::model::Minor;
use quorate_core::model::{Code, Diagnostic, MemberInstance, Observed, Run};
use quorate_core::planner::{Patience, Ready, Task, Wait};
use tokio::time::{Instant, sleep};

use super::Hosts;
use crate::docker::Vitals;
use crate::host::Host;
use crate::session::observer::version;

const ASK_EVERY: Duration = Duration::from_millis(25);
const WATCH_EVERY: Duration = Duration::from_millis(250);
/// Enough for an election with RKE's timeouts, which are five times etcd's. Enough too for a member that was cut off to
/// give up its dead connections and its lost read, which take 5 s and 7 s.
const SHORT_PATIENCE: Duration = Duration::from_secs(20);
/// A joiner may exit once or twice while its peers learn of it.
const MOST_EXITS: i64 = 3;
/// A restart that a killed run asked for may still be under way, and its container is stopped for a moment.
const RESTART_GAP: Duration = Duration::from_secs(3);
/// However much progress there seems to be, a wait ends after this many timeouts.
const MOST_TIMEOUTS: u32 = 120;
/// How much of a failed member's log is read and kept. That is several starts of one that keeps exiting.
const KEPT_LINES: usize = 1000;

const VERSION_EVERY: Duration = Duration::from_millis(100);
/// A leader looks at its members' versions every 4 or 5 s, so no timeout may be shorter than a few of those.
const LEAST_PATIENCE: Duration = Duration::from_secs(15);

/// What the member last showed.
struct Seen {
    applied_index: u64,
    why_not: Diagnostic,
}

impl Hosts<'_> {
    pub(super) async fn wait(
        &self,
        task: &Task,
        host: &Host,
        wait: &Wait,
        observed: &Observed,
    ) -> Result<(), Diagnostic> {
        let identity = host.docker.identity()?;
        let client = host.member(&identity, &self.session.target.folder.credentials()?).await?;
        let others = observed.voters().map(|member| member.id).filter(|id| *id != wait.member && observed.serves(*id));
        let leader =
            others.max_by_key(|id| observed.leader() == Some(*id)).and_then(|id| self.session.observer().client(id));
        let seen =
            Mutex::new(Seen { applied_index: 0, why_not: Diagnostic::new(Code::Timeout, "etcd doesn't answer") });

        let diagnostic = tokio::select! {
            result = until_ready(&client, leader.as_ref(), wait, &seen) => return result,
            Err(diagnostic) = while_it_runs(host) => diagnostic,
            diagnostic = self.while_it_progresses(task, (host, &identity.instance), leader.as_ref(), wait, &seen) => diagnostic,
        };
        if diagnostic.code == Code::Unreachable {
            return Err(diagnostic);
        }
        let hosts = self.session.hosts.working();
        let (own, all) =
            tokio::join!(last_lines(host, KEPT_LINES), join_all(hosts.iter().map(|(_, host)| last_lines(host, 200))));
        let code = if diagnostic.is_exit() && log::is_outgrown(&own) { Code::Outgrown } else { diagnostic.code };
        let mut diagnostic = Diagnostic { code, ..diagnostic };
        if log::has_v2_remains(&own) {
            diagnostic = diagnostic
                .hint("the v2 store holds keys: name 3.5 with `enable-v2: true`, run `quorate up`, and delete them");
        }
        // A member that was silent before this run began has logged nothing about it.
        let is_frozen =
            wait.patience == Patience::Short && leader.is_some() && lock(&seen).why_not.code == Code::Timeout;
        let last_words = log::reason(&own).filter(|_| diagnostic.is_exit() || !is_frozen);
        let diagnostic = last_words.into_iter().fold(diagnostic, |it, line| it.cause(format!("etcd's log: {line}")));
        // A rollback deletes the container, and its log with it.
        let kept = Some(&own)
            .filter(|it| !it.is_empty())
            .and_then(|it| self.session.target.folder.keep_log(&identity.member, it).ok());
        let diagnostic =
            kept.into_iter().fold(diagnostic, |it, path| it.hint(format!("its log is kept in {}", path.display())));
        // Only the member that turns a peer away knows why.
        let rejection = hosts.iter().zip(all).find_map(|((id, _), lines)| Some((id, log::rejected_source(&lines)?)));
        Err(rejection.into_iter().fold(diagnostic, |diagnostic, (id, source)| {
            diagnostic
                .cause(format!("{id} rejected a peer that connects from {source}, which its certificate doesn't list"))
                .hint(format!("if {source} is a member's address, add it to services.etcd.extra_names"))
        }))
    }

    /// A member that is being fed a large database is silent meanwhile, so its leader is asked as well. A leader counts
    /// what it sends only once its queue is empty, so the member's own database is watched too.
    async fn while_it_progresses(
        &self,
        task: &Task,
        (host, instance): (&Host, &MemberInstance),
        leader: Option<&Etcd>,
        wait: &Wait,
        seen: &Mutex<Seen>,
    ) -> Diagnostic {
        let patience = match wait.patience {
            Patience::Short => SHORT_PATIENCE.min(self.session.run_options.timeout()),
            Patience::Full => self.session.run_options.timeout(),
        };
        let (began, mut progressed) = (Instant::now(), Instant::now());
        let (mut index, mut feed, mut written) = (0, None, None);
        while progressed.elapsed() < patience && began.elapsed() < patience.saturating_mul(MOST_TIMEOUTS) {
            sleep((patience / 4).min(Duration::from_secs(1))).await;
            let (new_index, is_silent) = {
                let seen = lock(seen);
                (seen.applied_index, seen.why_not.code == Code::Timeout)
            };
            let (new_feed, new_written) = match leader.filter(|_| is_silent) {
                Some(leader) => tokio::join!(leader.feed(wait.member), host.database_written(instance)),
                None => (feed.map(Feed::paused), None),
            };
            let new_feed = new_feed.or(feed);
            let is_fed = new_feed.zip(feed).is_some_and(|(new, old)| new.is_ahead_of(old));
            let has_written = written.is_some() && new_written > written;
            if (index > 0 && new_index > index) || is_fed || has_written {
                progressed = Instant::now();
                self.session.ui.tell(Event::Waiting(task, "it is catching up"));
            }
            (index, feed, written) = (new_index, new_feed, new_written);
        }
        let message = format!("it isn't healthy, and has made no progress for {}s", patience.as_secs());
        Diagnostic::new(Code::Timeout, message).because([lock(seen).why_not.clone()])
    }
}

async fn last_lines(host: &Host, count: usize) -> Vec<String> {
    let lines = host.docker.log(Some(count), false).filter_map(|line| std::future::ready(line.ok())).collect();
    tokio::time::timeout(Duration::from_secs(5), lines).await.unwrap_or_default()
}

async fn until_ready(client: &Etcd, leader: Option<&Etcd>, wait: &Wait, seen: &Mutex<Seen>) -> Result<(), Diagnostic> {
    // A fixed mark, since a learner under load is always a little behind the leader's latest.
    let (mut mark, mut first_commit) = (None, None);
    loop {
        // A member that is catching up accepts the connection and says nothing, so the last refusal goes stale.
        let marking = leader.filter(|_| mark.is_none() && wait.ready == Ready::CaughtUp).map(Etcd::ask);
        let mut asking = std::pin::pin!(join(client.ask(), OptionFuture::from(marking)));
        let (reply, marked) = if let Ok(reply) = tokio::time::timeout(WATCH_EVERY, &mut asking).await {
            reply
        } else {
            lock(seen).why_not = Diagnostic::new(Code::Timeout, "etcd doesn't answer");
            asking.await
        };
        match reply {
            Ok((_, answer)) => {
                if let (false, None, Some(leader)) = (answer.serves, mark, leader) {
                    let said = match marked {
                        Some(said) => said,
                        None => leader.ask().await,
                    };
                    mark = said.ok().map(|(_, leader)| leader.commit_index);
                }
                let has_caught_up = answer.is_learner && mark.is_some_and(|mark| answer.applied_index >= mark);
                if answer.serves || (wait.ready == Ready::CaughtUp && has_caught_up) {
                    let is_new =
                        |alarm: &&String| wait.known_alarms.as_ref().is_some_and(|known| !known.contains(*alarm));
                    let alarm = answer.alarms.iter().find(is_new);
                    return alarm.map_or(Ok(()), |alarm| {
                        Err(Diagnostic::new(Code::Alarm, format!("etcd raised the alarm {alarm}")))
                    });
                }
                // Keeping up with new writes is no progress towards health.
                let applied_index =
                    answer.applied_index.min(mark.unwrap_or(*first_commit.get_or_insert(answer.commit_index)));
                let why =
                    if answer.leader.is_some() { "it answers no linearizable read" } else { "it knows no leader" };
                *lock(seen) = Seen { applied_index, why_not: Diagnostic::new(Code::Unhealthy, why) };
            }
            Err(diagnostic) => lock(seen).why_not = diagnostic,
        }
        sleep(ASK_EVERY).await;
    }
}

async fn while_it_runs(host: &Host) -> Result<Infallible, Diagnostic> {
    let (mut first, mut last_up) = (None, Instant::now());
    loop {
        let Some(vitals) = host.docker.vitals().await? else {
            return Err(Diagnostic::new(Code::Exited, "its container is gone"));
        };
        let Vitals { run, restarts, exit_code, is_out_of_memory, .. } = vitals;
        let exits = if run == Run::Crashing { restarts } else { restarts - *first.get_or_insert(restarts) };
        if run != Run::Stopped {
            last_up = Instant::now();
        }
        if (run == Run::Stopped && last_up.elapsed() > RESTART_GAP) || exits >= MOST_EXITS {
            let how = match (is_out_of_memory, exit_code) {
                (true, _) => ": it runs out of memory".to_owned(),
                (_, 0) => String::new(),
                (_, code) => format!(" with code {code}"),
            };
            return Err(Diagnostic::new(Code::Exited, format!("etcd exits{how}")));
        }
        sleep(WATCH_EVERY).await;
    }
}

impl Hosts<'_> {
    pub(super) async fn await_line(&self, host: &Host, line: Minor) -> Result<(), Diagnostic> {
        let (identity, credentials) = (host.docker.identity()?, self.session.target.folder.credentials()?);
        let client = host.member(&identity, &credentials).await?;
        let deadline = Instant::now() + self.session.run_options.timeout().max(LEAST_PATIENCE);
        loop {
            let why_not = match tokio::join!(client.ask(), client.cluster_minor()) {
                (Ok((_, mut answer)), cluster) => {
                    answer.version_info.cluster = cluster;
                    version::complete(&mut answer, host, &identity, &credentials).await;
                    if answer.is_on(line) {
                        return Ok(());
                    }
                    let name = |line: Option<Minor>| line.map_or("unknown".to_owned(), |(x, y)| format!("{x}.{y}"));
                    let storage =
                        answer.version_info.storage.map(|it| format!(", and its storage's {}", name(Some(it))));
                    let message = format!("the cluster's version is {}", name(answer.version_info.cluster));
                    Diagnostic::new(Code::Timeout, message + &storage.unwrap_or_default())
                }
                (Err(diagnostic), _) => diagnostic,
            };
            if Instant::now() > deadline {
                return Err(why_not.hint("see `quorate status` and `quorate logs`"));
            }
            sleep(VERSION_EVERY).await;
        }
    }
}
