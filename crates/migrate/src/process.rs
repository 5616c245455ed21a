//! Programs that can't outlive Quorate, however it ends.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use quorate_adapters::{etcd, secrets};
use quorate_core::model::{Code, Diagnostic, Secret};
use rustix::process::{Pid, Signal, getppid, kill_process_group};

use super::files::cant;

pub const POLL: Duration = Duration::from_millis(25);
const LOG_BYTES: u64 = 64 << 10;
const LOG_LINES: usize = 15;

/// Becomes the program, having asked the kernel to kill it when `parent` ends. Returns only if that fails.
///
/// Asking between fork and exec would take `unsafe`, so a fresh Quorate does it.
pub fn become_tethered(parent: i32, program: &Path, args: &[OsString]) -> Diagnostic {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::set_parent_process_death_signal(Some(Signal::KILL)) {
        return cant("tether", program)(error.into());
    }
    if getppid() != Pid::from_raw(parent.max(0)) {
        return Diagnostic::new(Code::Interrupted, "the migration has ended");
    }
    cant("run", program)(Command::new(program).args(args).exec())
}

/// Dropping it kills it.
pub struct Process {
    child: Child,
    name: String,
    log: PathBuf,
}

impl Process {
    /// The command to add a program's arguments to.
    pub fn command(program: &Path) -> Result<Command, Diagnostic> {
        let mut command = Command::new(std::env::current_exe().map_err(cant("find Quorate to run", program))?);
        // Its own group keeps a terminal's Ctrl-C from it, and lets a signal reach what a wrapper script started.
        command.args(["migrate", "--tethered-to", &std::process::id().to_string(), "--"]).arg(program).process_group(0);
        Ok(command)
    }

    /// Call this on the main thread: the tether is to the thread that starts the process.
    ///
    /// The process gets `lock` as its input, so the folder stays locked for as long as it lives.
    pub fn start(mut command: Command, name: String, log: PathBuf, lock: &File) -> Result<Self, Diagnostic> {
        let output = File::create(&log).map_err(cant("write", &log))?;
        let mut spawn =
            || command.stdin(lock.try_clone()?).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn();
        let child = spawn().map_err(cant("run", Path::new(&name)))?;
        Ok(Self { child, name, log })
    }

    pub async fn ended(&mut self) -> Result<ExitStatus, Diagnostic> {
        loop {
            if let Some(status) = self.child.try_wait().map_err(cant("wait for", Path::new(&self.name)))? {
                return Ok(status);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub async fn succeed(mut self) -> Result<(), Diagnostic> {
        let status = self.ended().await?;
        if status.success() { Ok(()) } else { Err(self.ended_badly("failed", status)) }
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another's.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.child), signal);
        }
    }

    pub fn ended_badly(&self, how: &str, status: ExitStatus) -> Diagnostic {
        let reason = etcd::log::reason(&self.lines()).map(|reason| format!(": {reason}")).unwrap_or_default();
        self.with_log(Diagnostic::new(Code::Exited, format!("{} {how} ({status}){reason}", self.name)))
    }

    pub fn with_log(&self, diagnostic: Diagnostic) -> Diagnostic {
        let lines = self.lines();
        let last = lines.iter().skip(lines.len().saturating_sub(LOG_LINES));
        last.fold(diagnostic, |diagnostic, line| diagnostic.cause(format!("log: {line:.300}")))
    }

    /// The end of the log, without the pages of usage that follow a bad flag.
    fn lines(&self) -> Vec<String> {
        let mut bytes = Vec::new();
        let _ = File::open(&self.log).and_then(|mut log| {
            log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(LOG_BYTES)))?;
            log.read_to_end(&mut bytes)
        });
        let variables: BTreeMap<_, _> = variables("ETCD_").map(|(name, value)| (name, Secret::new(value))).collect();
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.lines().take_while(|line| !line.to_ascii_lowercase().starts_with("usage"));
        lines.filter(|line| !line.is_empty()).map(|line| secrets::redact(line.to_owned(), &variables)).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.child.wait();
    }
}

/// The variables of this process whose names begin with `prefix`.
pub fn variables(prefix: &str) -> impl Iterator<Item = (String, String)> {
    let all = std::env::vars_os().map(|(name, value)| (name.display().to_string(), value.display().to_string()));
    all.filter(move |(name, _)| name.starts_with(prefix))
}
