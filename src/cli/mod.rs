//! The command line. Data goes to stdout; progress, warnings and errors go to stderr.

mod args;
mod commands;
mod help;
mod render;
mod rke;
mod stdout;
mod team;
mod terminal;
mod timings;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use args::{Args, Format, Global};
use quorate_adapters::util::shell_word;
use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic, Image};
use quorate_core::planner::Goal;
use serde::Serialize;
use terminal::Terminal;

use crate::api::{Applied, Cluster, Error, Status};
use crate::backup::Backups;
use crate::session::{RunOptions, Session, Ui, unless_interrupted};
use crate::ssh::{DOCKER_SOCKET, PODMAN_SOCKET};

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    crate::docker::agent::offer_executable();
    let code = match help::parse(&rke::respell(std::env::args_os())) {
        Ok(args) => run(args),
        Err(error) if error.use_stderr() => error.exit(),
        Err(help) => {
            stdout::check(help.print());
            0
        }
    };
    let Some(diagnostic) = stdout::failure() else { return code.into() };
    let _ = writeln!(std::io::stderr(), "{}", render::error(&diagnostic.into()));
    // These two say that nothing was changed, which is still true.
    if matches!(code, 2 | 3) { code.into() } else { ExitCode::FAILURE }
}

fn run(args: Args) -> u8 {
    let invocation = Invocation { terminal: Arc::new(Terminal::new(&args.global)), global: args.global };
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let result = match &runtime {
        Ok(runtime) => runtime.block_on(commands::run(args.command, &invocation)),
        Err(error) => Err(Diagnostic::new(Code::Internal, format!("can't start: {error}")).into()),
    };
    // A read of the terminal may still be blocking a thread.
    runtime.map(tokio::runtime::Runtime::shutdown_background).unwrap_or_default();
    invocation.terminal.finish();
    invocation.terminal.show_timings();
    result.unwrap_or_else(|error| {
        invocation.fail(&error, error.applied().map_or_else(|| serde_json::json!({}), |it| serde_json::json!(it)))
    })
}

/// What every command has.
struct Invocation {
    global: Global,
    terminal: Arc<Terminal>,
}

impl Invocation {
    /// Loads the cluster, tells what is odd about its file, and opens its sealed file.
    fn cluster(&self, local_image: Option<Image>) -> Result<Cluster, Error> {
        self.unseal(self.checked_file(local_image)?)
    }

    fn checked_file(&self, local_image: Option<Image>) -> Result<Cluster, Error> {
        let cluster = self.load(local_image)?;
        cluster.summary.iter().for_each(|summary| self.terminal.tell(Event::Note(summary)));
        cluster.warnings().iter().for_each(|warning| self.warn(warning));
        Ok(cluster)
    }

    fn load(&self, local_image: Option<Image>) -> Result<Cluster, Error> {
        let mut cluster = if self.global.local {
            Cluster::local(local_socket()?, local_state_dir(), local_image)
        } else if local_image.is_some() {
            let hint = format!("name the image under services.etcd in {}", self.global.file().display());
            return Err(Diagnostic::new(Code::Usage, "--image goes with --local").hint(hint).into());
        } else {
            Cluster::load(self.global.file())?
        };
        if let Some(path) = &self.global.state_dir {
            cluster = cluster.with_state_dir(path);
        }
        cluster.target.snapshot_dir.clone_from(&self.global.snapshot_dir);
        cluster.target.spec.ssh.agent_only |= self.global.ssh_agent_auth;
        Ok(cluster)
    }

    /// Gives `work` a session on the cluster, and closes that whatever comes of it.
    async fn session<T, E: Into<Error>>(
        &self,
        cluster: &Cluster,
        run_options: RunOptions,
        work: impl AsyncFnOnce(&Session) -> Result<T, E>,
    ) -> Result<T, Error> {
        let session = Session::open(&cluster.target, run_options, self.terminal.clone())?;
        let result = match unless_interrupted(&*self.terminal, Box::pin(session.catch_up())).await.flatten() {
            Ok(()) => Box::pin(work(&session)).await.map_err(Into::into),
            Err(diagnostic) => Err(Error::from(diagnostic).unchanged()),
        };
        session.close().await;
        result
    }

    /// The same for work that changes no member, so that Ctrl-C ends it at once.
    async fn read<T>(
        &self,
        cluster: &Cluster,
        work: impl AsyncFnOnce(&Session) -> Result<T, Diagnostic>,
    ) -> Result<T, Error> {
        self.begin();
        self.session(cluster, RunOptions::default(), async |it| unless_interrupted(&*self.terminal, work(it)).await?)
            .await
    }

    /// Drives a goal to its end.
    async fn run(&self, cluster: &Cluster, goal: Goal, run_options: RunOptions) -> Result<(Applied, Status), Error> {
        self.begin();
        self.session(cluster, run_options, async |session| cluster.run_in(&Backups::new(session), &goal).await).await
    }

    /// From here on, the first Ctrl-C only asks the work to stop.
    fn begin(&self) {
        self.terminal.catch_signals();
        self.terminal.tell(Event::Observing);
    }

    fn is_json(&self) -> bool {
        self.global.output == Format::Json
    }

    fn warn(&self, text: &str) {
        self.terminal.tell(Event::Warning(&self.with_flags(text)));
    }

    /// Prints a result as JSON, or else as `text` renders it.
    fn report<T: Serialize>(&self, result: &T, text: impl FnOnce(&T) -> String) {
        self.terminal.finish();
        stdout::print(&match self.global.output {
            Format::Json => serde_json::to_string_pretty(result).unwrap_or_default() + "\n",
            Format::Text => text(result),
        });
    }

    /// Tells of new endpoints even after a failure, since no later run does.
    fn report_news(&self, error: &Error, news: impl FnOnce(&Applied) -> String) {
        if let Some(applied) = error.applied().filter(|_| !self.is_json()) {
            let has_news = applied.endpoints_changed && !applied.endpoints.is_empty();
            self.report(applied, |applied| if has_news { news(applied) } else { String::new() });
        }
    }

    /// Prints an error, in JSON beside the fields of `report`, and returns its exit code.
    fn fail(&self, error: &Error, mut report: serde_json::Value) -> u8 {
        let mut error = error.clone();
        error.diagnostic.hints.iter_mut().for_each(|hint| *hint = self.with_flags(hint));
        if self.is_json() {
            report["error"] = serde_json::json!(error);
            self.report(&report, |_| String::new());
        }
        self.terminal.line(&render::error(&error));
        error.exit_code()
    }

    /// Makes each command in a text work as it stands, on the cluster that this run is about.
    fn with_flags(&self, text: &str) -> String {
        let flag = |name: &str, path: &Option<PathBuf>| {
            path.as_ref().map(|path| format!("--{name} {} ", shell_word(&path.to_string_lossy())))
        };
        let config = if self.global.local { Some("--local ".to_owned()) } else { flag("config", &self.global.config) };
        let folders = [flag("state-dir", &self.global.state_dir), flag("snapshot-dir", &self.global.snapshot_dir)];
        let flags: String = config.into_iter().chain(folders.into_iter().flatten()).collect();
        text.replace("`quorate ", &format!("`quorate {flags}")).replace("$(quorate ", &format!("$(quorate {flags}"))
    }
}

fn local_socket() -> Result<PathBuf, Diagnostic> {
    match std::env::var("DOCKER_HOST").unwrap_or_default().as_str() {
        "" => Ok([DOCKER_SOCKET, PODMAN_SOCKET]
            .into_iter()
            .find(|path| std::path::Path::new(path).exists())
            .unwrap_or(DOCKER_SOCKET)
            .into()),
        host => host.strip_prefix("unix://").map(PathBuf::from).ok_or_else(|| {
            Diagnostic::new(
                Code::Usage,
                "--local needs this machine's own Docker, but DOCKER_HOST names no Unix socket",
            )
            .hint("unset DOCKER_HOST, or set it to unix:///path")
        }),
    }
}

/// The machine has one local member wherever the command is run, so its state has one place too.
fn local_state_dir() -> PathBuf {
    let base = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    base.or_else(|| Some(std::env::home_dir()?.join(".local/state"))).unwrap_or_default().join("quorate/local")
}
