//! A member's log, and commands run in its container.

use std::pin::Pin;

use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use bollard::query_parameters::LogsOptions;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};
use jiff::Timestamp;
use quorate_adapters::secrets::redact;
use quorate_core::model::{Code, Diagnostic, Secret, Slot};
use tokio::io::AsyncWrite;

use super::{Docker, diagnostic};

/// A piece of what a command wrote.
pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
}

/// A command that is running. Its output must be read, or the whole SSH connection stalls.
pub struct Exec {
    pub id: String,
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: BoxStream<'static, Result<Output, Diagnostic>>,
}

impl Docker {
    /// The current container's log, a line at a time: the last `tail` lines, or all.
    ///
    /// The values of the container's variables are hidden. The file may no longer have those that it was made with.
    pub fn log(&self, tail: Option<usize>, follow: bool) -> BoxStream<'_, Result<String, Diagnostic>> {
        self.log_since(None, tail, follow)
    }

    /// The same, with no line from before a time.
    pub fn log_since(
        &self,
        since: Option<Timestamp>,
        tail: Option<usize>,
        follow: bool,
    ) -> BoxStream<'_, Result<String, Diagnostic>> {
        let tail = tail.map_or_else(|| "all".to_owned(), |lines| lines.to_string());
        let since = since.map_or(0, |time| i32::try_from(time.as_second().max(0)).unwrap_or(i32::MAX));
        let options = LogsOptions { follow, stdout: true, stderr: true, tail, since, ..Default::default() };
        let inspecting = async { self.api.container(&self.name(Slot::Current)).await };
        let lines = inspecting.map_ok(|container| {
            let variables = container.config.and_then(|config| config.env).unwrap_or_default();
            let pairs = variables.iter().filter_map(|variable| variable.split_once('='));
            let env = pairs.map(|(name, value)| (name.to_owned(), Secret::new(value))).collect();
            let chunks = self.api.logs(&container.id.unwrap_or_default(), Some(options));
            chunks.map_ok(move |chunk| redact(chunk.to_string().trim_end().to_owned(), &env))
        });
        lines.try_flatten_stream().map_err(diagnostic).boxed()
    }

    /// Runs a command in the current container, with these variables on top of its own.
    pub async fn exec(&self, command: Vec<String>, env: Vec<String>, tty: bool) -> Result<Exec, Diagnostic> {
        self.exec_in(&self.name(Slot::Current), command, env, tty).await
    }

    pub async fn exec_in(
        &self,
        container: &str,
        command: Vec<String>,
        env: Vec<String>,
        tty: bool,
    ) -> Result<Exec, Diagnostic> {
        let config = ExecConfig {
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            tty: Some(tty),
            cmd: Some(command),
            env: Some(env),
            ..Default::default()
        };
        let id = self.api.create_exec(container, config).await.map_err(diagnostic)?.id;
        let options = bollard::exec::StartExecOptions { tty, ..Default::default() };
        let StartExecResults::Attached { output, input } =
            self.api.start_exec(&id, Some(options)).await.map_err(diagnostic)?
        else {
            return Err(Diagnostic::new(Code::Docker, "Docker didn't attach to the command"));
        };
        let output = output.map_err(diagnostic).map_ok(|chunk| match chunk {
            LogOutput::StdErr { message } => Output::Stderr(message),
            other => Output::Stdout(other.into_bytes()),
        });
        Ok(Exec { id, input, output: output.boxed() })
    }

    /// A command's exit code, once it has ended.
    pub async fn exit_code(&self, exec_id: &str) -> Result<Option<i64>, Diagnostic> {
        let exec = self.api.inspect_exec(exec_id).await.map_err(diagnostic)?;
        Ok(exec.exit_code.filter(|_| exec.running != Some(true)))
    }
}
