//! The container in which one of etcd's own programs works on a copy of the data. Its files go when it does.

use std::collections::VecDeque;
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::HostConfig;
use bollard::query_parameters::{AttachContainerOptions, StopContainerOptions, WaitContainerOptions};
use futures_util::{StreamExt, TryStreamExt};
use quorate_core::model::{Code, Diagnostic, Image, Owner};

use super::{Docker, Folder, diagnostic, helpers};

/// There is one name, so that none can be left writing into a folder that is being emptied.
const NAME: &str = "quorate-work";
const MOST_LINES: usize = 50;

/// What to run.
pub struct Job<'a> {
    pub image: &'a Image,
    pub command: Vec<String>,
    pub owner: Owner,
    /// Folders of the host, each mounted at its own path.
    pub folders: Vec<String>,
    /// A container whose mounts it gets too.
    pub volumes_from: Option<String>,
    /// Whether it can look up names. Without this, nothing can reach it.
    pub has_network: bool,
}

/// How a program's run went.
pub enum Outcome {
    /// It exited with 0, or printed the line that was awaited and was stopped.
    Done,
    /// Holds its last lines.
    Failed(Vec<String>),
}

pub struct Work<'a> {
    docker: &'a Docker,
    id: String,
}

impl Docker {
    /// Makes the container, and doesn't start it.
    pub async fn work(&self, job: Job<'_>) -> Result<Work<'_>, Diagnostic> {
        self.end_work().await?;
        let mounts = job.folders.iter().map(|dir| helpers::strict_mount(dir, dir, false)).collect();
        let command: Vec<_> = job.command.iter().map(String::as_str).collect();
        let config = HostConfig {
            mounts: Some(mounts),
            volumes_from: job.volumes_from.map(|id| vec![id]),
            ..Default::default()
        };
        let mut body = self.helper_body(&job.image.to_string(), &command, config);
        body.user = Some(format!("{}:{}", job.owner.uid, job.owner.gid));
        body.env = Some(vec!["ETCDCTL_API=3".to_owned()]);
        if let Some(config) = body.host_config.as_mut().filter(|_| job.has_network) {
            config.network_mode = Some("host".to_owned());
        }
        Ok(Work { docker: self, id: self.helper_named(NAME.to_owned(), body).await.map_err(diagnostic)? })
    }

    pub async fn end_work(&self) -> Result<(), Diagnostic> {
        self.delete_named(NAME).await
    }
}

impl Work<'_> {
    /// The container's own files.
    pub fn files(&self) -> Folder<'_> {
        Folder::new(self.docker, self.id.clone(), "")
    }

    /// Runs the program to its end or, with `until`, to a line that has this text.
    pub async fn run(&self, until: Option<&str>, limit: Duration) -> Result<Outcome, Diagnostic> {
        let late = |_| Diagnostic::new(Code::Timeout, format!("it didn't finish in {}s", limit.as_secs()));
        tokio::time::timeout(limit, self.run_unlimited(until, limit)).await.map_err(late)?
    }

    async fn run_unlimited(&self, until: Option<&str>, limit: Duration) -> Result<Outcome, Diagnostic> {
        let api = self.docker.api.client.clone().with_timeout(limit);
        let options = AttachContainerOptions { stream: true, stdout: true, stderr: true, ..Default::default() };
        let files = self.files();
        let mut output = files.explain(api.attach_container(&self.id, Some(options)).await).await?.output;
        files.explain(api.start_container(&self.id, None).await).await?;
        let (mut lines, mut text) = (VecDeque::new(), String::new());
        while let Some(chunk) = output.try_next().await.map_err(diagnostic)? {
            text.push_str(&chunk.to_string());
            if until.is_some_and(|wanted| text.contains(wanted)) {
                drop(output);
                let options = StopContainerOptions { t: limit.as_secs().try_into().ok(), signal: None };
                return api.stop_container(&self.id, Some(options)).await.map(|()| Outcome::Done).map_err(diagnostic);
            }
            let whole = text.rfind('\n').map_or(0, |end| end + 1);
            lines.extend(text.drain(..whole).as_str().lines().map(str::to_owned));
            lines.drain(..lines.len().saturating_sub(MOST_LINES));
        }
        match std::pin::pin!(api.wait_container(&self.id, None::<WaitContainerOptions>)).next().await {
            Some(Ok(_)) if until.is_none() => Ok(Outcome::Done),
            Some(Ok(_) | Err(Error::DockerContainerWaitError { .. })) => Ok(Outcome::Failed(lines.into())),
            Some(Err(error)) => Err(diagnostic(error)),
            None => Err(Diagnostic::new(Code::Docker, "Docker doesn't say how it ended")),
        }
    }
}
