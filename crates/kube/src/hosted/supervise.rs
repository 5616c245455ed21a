//! The first process of etcd's container: it takes the host's lock, runs etcd, and sees a learner to its vote.

use std::convert::Infallible;
use std::fs::{File, TryLockError};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use quorate_adapters::files::{self, cant};
use quorate_core::model::{Address, Code, Diagnostic, Settings};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use super::LOCK_FOLDER;
use super::secret::{credentials, pod_address};
use crate::data::Data;
use crate::membership::{self, data_lost, initial_cluster};
use crate::{Cluster, Endpoint, Run, flags};

const RETRY_AFTER: Duration = Duration::from_secs(1);

struct Member {
    address: Address,
    name: String,
    peer_url: String,
    data: Data,
    /// Only a founder has one.
    token: Option<String>,
    /// Only a joiner has any.
    endpoints: Vec<Endpoint>,
}

/// Returns etcd's exit code.
pub async fn supervise(endpoints: Vec<Endpoint>, command: &[String], run: &Run<'_>) -> Result<u8, Diagnostic> {
    let listen = |kind| signal(kind).map_err(|error| Diagnostic::new(Code::Internal, format!("no signals: {error}")));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let mut stop = async || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };

    let address = pod_address()?;
    // The kubelet puts an IPv6 address into a URL without its brackets.
    let (bare, bracketed) = (format!("https://{address}:"), address.url(0));
    let mut command: Vec<_> = command.iter().map(|word| word.replace(&bare, bracketed.trim_end_matches('0'))).collect();
    let flag = |name| flags::value(&command, name).map(str::to_owned);
    let member = Member {
        address,
        name: flag("name").unwrap_or_default(),
        peer_url: flag("initial-advertise-peer-urls").unwrap_or_default(),
        data: Data::new(flag("data-dir").unwrap_or_default().into(), None),
        token: flag("initial-cluster-token"),
        endpoints,
    };
    let prepare = async { Ok::<_, Diagnostic>((lock(run).await?, member.members(run).await?)) };
    let (_lock, members) = tokio::select! {
        prepared = prepare => prepared?,
        () = stop() => return Ok(0),
    };
    if let Some(members) = members {
        command.retain(|word| !word.starts_with("--initial-cluster="));
        command.push(format!("--initial-cluster={members}"));
    }

    let (program, args) = command.split_first().ok_or_else(|| Diagnostic::new(Code::Usage, "there is no command"))?;
    let mut etcd = tokio::process::Command::new(program).args(args).spawn().map_err(cant("run", Path::new(program)))?;
    let pid = etcd.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let mut settling = std::pin::pin!(member.settle(run));
    loop {
        tokio::select! {
            status = etcd.wait() => {
                let status = status.map_err(cant("wait for", Path::new(program)))?;
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                return Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(1));
            }
            () = stop() => drop(pid.map(|pid| kill_process(pid, Signal::TERM))),
            never = &mut settling => match never {},
        }
    }
}

/// etcd inherits the lock, which therefore lasts as long as either process.
async fn lock(run: &Run<'_>) -> Result<File, Diagnostic> {
    let path = Path::new(LOCK_FOLDER).join("etcd.lock");
    // In a sticky folder, even root may not ask to create a file that is another user's.
    let file = File::open(&path).or_else(|_| File::options().append(true).create(true).open(&path));
    let file = file.map_err(cant("open", &path))?;
    let mut is_first = true;
    loop {
        match file.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => return Err(cant("lock", &path)(error)),
            Err(TryLockError::WouldBlock) if std::mem::take(&mut is_first) => {
                run.note(&format!("waiting for the etcd that holds {}", path.display()));
            }
            Err(TryLockError::WouldBlock) => run.pause().await?,
        }
    }
    fcntl_setfd(&file, FdFlags::empty()).map_err(|error| cant("hand on", &path)(error.into()))?;
    Ok(file)
}

impl Member {
    /// Holds the token with which this host has founded a cluster. It lies outside the data, to outlast it.
    fn founding(&self) -> PathBuf {
        self.data.folder.with_extension("founded")
    }

    /// The live member list, for a joiner's first start. It fails for a member that has lost its data.
    async fn members(&self, run: &Run<'_>) -> Result<Option<String>, Diagnostic> {
        if self.data.has_log()? {
            return Ok(None);
        }
        let credentials = credentials(&self.address)?;
        if self.token.is_some() {
            // Whatever the token: a Pod that is printed again has a new one.
            if files::read(&self.founding())?.is_some() {
                let message = format!("{} has founded its cluster, and its data isn't here", self.name);
                return Err(Diagnostic::new(Code::DataLost, message)
                    .hint(format!(
                        "take it out with `quorate pod leave --peer-url {}`, and print a joiner's Pod for it",
                        self.peer_url
                    ))
                    .hint(format!("to found an empty cluster instead, delete {}", self.founding().display())));
            }
            return Ok(None);
        }
        let observation = Cluster::new(self.endpoints.clone(), credentials).observe().await?.with_quorum()?;
        match observation.at(&self.peer_url) {
            Some(member) if member.name.is_empty() => {
                run.note(&format!("starting {} as the learner {}", self.name, member.id));
                Ok(Some(initial_cluster(&observation, &self.name, &self.peer_url)))
            }
            Some(member) => Err(data_lost(member)),
            None => Err(Diagnostic::new(Code::NoCluster, format!("the cluster doesn't list {}", self.peer_url))
                .hint("delete the Pod; if it is to join again, create it again")),
        }
    }

    /// Does what is left once etcd runs, and then nothing. No failure here may stop etcd.
    async fn settle(&self, run: &Run<'_>) -> Infallible {
        while let Err(diagnostic) = self.try_to_settle(run).await {
            run.warn(&diagnostic.to_string());
            tokio::time::sleep(RETRY_AFTER).await;
        }
        std::future::pending().await
    }

    async fn try_to_settle(&self, run: &Run<'_>) -> Result<(), Diagnostic> {
        while !self.data.has_log()? {
            run.pause().await?;
        }
        if let Some(token) = &self.token {
            return files::write(&self.founding(), token, files::PRIVATE);
        }
        let own = [Endpoint { address: self.address.clone(), port: Settings::default().client_port }];
        let mut cluster = Cluster::new(self.endpoints.clone(), credentials(&self.address)?);
        cluster.know(own.clone());
        let observation = cluster.observe().await?.with_quorum()?;
        let Some(learner) = observation.at(&self.peer_url).filter(|member| member.is_learner) else { return Ok(()) };
        membership::await_member(&mut cluster, learner.id, &own, run).await?;
        membership::promote(&mut cluster, learner.id, &self.name, run).await?;
        run.note(&format!("{} is a voter", self.name));
        Ok(())
    }
}
