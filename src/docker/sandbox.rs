//! A container of etcd's image in which several of its programs can run, out of reach of the cluster.

use bollard::container::{AttachContainerResults, LogOutput};
use bollard::exec::StartExecResults;
use bollard::models::{ExecConfig, HostConfig};
use bollard::query_parameters::AttachContainerOptions;
use futures_util::TryStreamExt;
use quorate_core::model::{Code, Diagnostic, Image};

use super::{Docker, Folder, diagnostic};

/// Of a program's log, only about this much of the end is kept.
const LONGEST_LOG: usize = 64 << 10;

/// Like the lock, it runs an etcdctl that waits for the end of its input. So it goes when this run does, however that ends.
pub struct Sandbox<'a> {
    docker: &'a Docker,
    id: String,
    _attachment: AttachContainerResults,
}

impl Docker {
    pub async fn sandbox(&self, image: &Image) -> Result<Sandbox<'_>, Diagnostic> {
        // A member that shares the host comes first when memory runs out.
        let config = HostConfig { auto_remove: Some(true), oom_score_adj: Some(1000), ..Default::default() };
        let mut body = self.helper_body(&image.to_string(), &["/usr/local/bin/etcdctl", "put", "nothing"], config);
        (body.env, body.user) = (Some(vec!["ETCDCTL_API=3".to_owned()]), Some("0:0".to_owned()));
        (body.open_stdin, body.stdin_once, body.attach_stdin) = (Some(true), Some(true), Some(true));
        let id = self.helper(body).await.map_err(diagnostic)?;
        let options = AttachContainerOptions { stream: true, stdin: true, stdout: true, ..Default::default() };
        let attachment = self.api.attach_container(&id, Some(options)).await.map_err(diagnostic)?;
        self.api.start_container(&id, None).await.map_err(diagnostic)?;
        Ok(Sandbox { docker: self, id, _attachment: attachment })
    }
}

impl Sandbox<'_> {
    pub fn files(&self) -> Folder<'_> {
        Folder::new(self.docker, self.id.clone(), "/")
    }

    /// Runs a program to its end. The inner result is its output, or the last lines of its log if it failed.
    pub async fn run(&self, command: &[&str]) -> Result<Result<String, Vec<String>>, Diagnostic> {
        let (api, cmd) = (&self.docker.api, Some(command.iter().map(|word| (*word).to_owned()).collect::<Vec<_>>()));
        let config = ExecConfig { attach_stdout: Some(true), attach_stderr: Some(true), cmd, ..Default::default() };
        let id = api.create_exec(&self.id, config).await.map_err(diagnostic)?.id;
        let StartExecResults::Attached { mut output, .. } = api.start_exec(&id, None).await.map_err(diagnostic)? else {
            return Err(Diagnostic::new(Code::Docker, "Docker didn't attach to the command"));
        };
        let (mut said, mut log) = (String::new(), Vec::new());
        while let Some(chunk) = output.try_next().await.map_err(diagnostic)? {
            match chunk {
                LogOutput::StdErr { message } => log.extend(message),
                other => said.push_str(&other.to_string()),
            }
            log.drain(..log.len().saturating_sub(LONGEST_LOG));
        }
        loop {
            match self.docker.exit_code(&id).await? {
                Some(0) => return Ok(Ok(said)),
                Some(_) => return Ok(Err(String::from_utf8_lossy(&log).lines().map(str::to_owned).collect())),
                None => tokio::time::sleep(std::time::Duration::from_millis(20)).await,
            }
        }
    }

    pub async fn delete(&self) -> Result<(), Diagnostic> {
        self.docker.delete(&self.id).await
    }
}
