//! Asks each host's scheduler how it is doing, and checks its word against the files that are there.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use jiff::Timestamp;
use quorate_adapters::snapshot::{Description, Kind, S3Store, Stored};
use quorate_agent::{Made, Progress};
use quorate_core::model::{Bucket, ClusterId, Code, Diagnostic, Observed};

use crate::session::Session;

const READ_TIME: Duration = Duration::from_secs(10);

/// What the schedulers say, without any snapshot that has been deleted since.
#[derive(Default)]
pub(crate) struct Reports {
    pub hosts: Vec<Reply>,
    /// Why their word on the bucket had to be taken on trust.
    pub unread_bucket: Option<Diagnostic>,
}

/// What a reached host has to say.
pub(crate) struct Reply {
    pub member: String,
    /// The host's own time, since its clock dated what it says.
    pub now: i64,
    pub is_running: bool,
    /// `None` if it has no scheduler.
    pub progress: Option<Result<Progress, String>>,
    /// Whether it knows of a snapshot on its host, and of one in the bucket. Either may be gone.
    pub has_taken: bool,
    pub has_uploaded: bool,
}

impl Reply {
    pub fn new(member: &str, now: i64, is_running: bool, progress: Option<Result<Progress, String>>) -> Self {
        let said = progress.as_ref().and_then(|progress| progress.as_ref().ok());
        let has_taken = said.is_some_and(|progress| progress.last_snapshot.is_some());
        let has_uploaded = said.is_some_and(|progress| progress.last_upload.is_some());
        Self { member: member.to_owned(), now, is_running, progress, has_taken, has_uploaded }
    }

    pub fn age(&self, time: i64) -> u64 {
        self.now.saturating_sub(time).try_into().unwrap_or(0)
    }

    pub fn progress(&self) -> Option<&Progress> {
        self.progress.as_ref()?.as_ref().ok()
    }
}

/// Asks the schedulers that an observation has found. A host without one costs nothing.
pub(crate) async fn probe(session: &Session<'_>, observed: &Observed) -> Reports {
    let Some(cluster) = observed.state.as_ref().map(|state| state.cluster) else { return Reports::default() };
    let asking = session.target.spec.nodes.iter().map(|node| async move {
        let host = session.hosts.get(&node.access.id()).ok()?;
        let (scheduler, progress) = host.scheduler_progress(cluster).await.unzip();
        let now = Timestamp::now().as_second() + host.docker.clock_ahead;
        let mut heard = Reply::new(&node.name, now, scheduler.is_some_and(|it| it.is_running), progress);
        if let Some(Ok(progress)) = &mut heard.progress
            && let Ok(Ok(newest)) = tokio::time::timeout(READ_TIME, host.newest_scheduled(cluster).boxed()).await
        {
            progress.last_snapshot = newest.as_ref().map(made);
        }
        Some(heard)
    });
    let mut reports = Reports { hosts: join_all(asking).await.into_iter().flatten().collect(), unread_bucket: None };

    let uploads = reports.hosts.iter().filter_map(|host| host.progress()?.last_upload.clone());
    let Some((bucket, claimed)) = session.target.spec.backup.bucket.as_ref().zip(uploads.max_by_key(|it| it.at)) else {
        return reports;
    };
    let silent = |_| Err(Diagnostic::new(Code::Timeout, "it doesn't answer"));
    match tokio::time::timeout(READ_TIME, newest_in(bucket, cluster, claimed).boxed()).await.unwrap_or_else(silent) {
        Ok(newest) => {
            for progress in reports.hosts.iter_mut().filter_map(|host| host.progress.as_mut()?.as_mut().ok()) {
                progress.last_upload.clone_from(&newest);
            }
        }
        Err(diagnostic) => reports.unread_bucket = Some(diagnostic),
    }
    reports
}

/// A large bucket is slow to list, so that is done only if the snapshot that the schedulers name isn't there.
async fn newest_in(bucket: &Bucket, cluster: ClusterId, claimed: Made) -> Result<Option<Made>, Diagnostic> {
    let store = S3Store::connect(bucket, READ_TIME).await?;
    if let Ok(name) = claimed.name.parse()
        && store.find(&name).await?.iter().any(|stored| stored.whole().is_some())
    {
        return Ok(Some(claimed));
    }
    let all = store.list().await?;
    let ours = all.iter().filter_map(Stored::whole).filter(|it| it.cluster == cluster && it.kind == Kind::Scheduled);
    Ok(ours.map(made).max_by_key(|it| it.at))
}

fn made(description: &Description) -> Made {
    Made { name: description.name.to_string(), at: description.taken.as_second() }
}
