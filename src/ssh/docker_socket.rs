//! Reaches a host's Docker socket, or finds out why it can't be reached.
//!
//! sshd answers "open failed" alike for forbidden forwarding, a missing socket, a lack of permission and a dead
//! daemon, so the cause has to be asked of the host's shell.

use std::sync::atomic::{AtomicBool, Ordering};

use quorate_adapters::util::shell_word;
use tokio::sync::Mutex;

use super::channel::{Output, Pipe};
use super::deadline::Deadline;
use super::link::{OpenError, Target};
use super::text::last_line;
use super::{Error, ErrorKind, Session, Stream};

const DEFAULT_PATH: &str = "/var/run/docker.sock";
const PING: &[u8] = b"GET /_ping HTTP/1.0\r\nHost: docker\r\n\r\n";
const FORWARDING: &str = "set `AllowStreamLocalForwarding yes`, `AllowTcpForwarding yes` and `DisableForwarding no` in \
                          sshd_config, and take `restrict` and `no-port-forwarding` off the key in authorized_keys";

/// Prints the state of the socket `$1`. A folder that can't be entered hides it, which is a lack of permission.
const INSPECT: &str = concat!(
    r#"d=$1; until [ -e "$d" ]; do d=$(dirname "$d") || exit; done; "#,
    r#"if [ -d "$d" ] && ! [ -x "$d" ]; then s=denied; "#,
    r#"elif ! [ -S "$1" ]; then s=missing; "#,
    r#"elif ! [ -w "$1" ]; then s=denied; "#,
    r#"else p=$(readlink -f "$1"); grep -qF "/${p##*/}" /proc/net/unix; [ $? = 1 ] && s=dead || s=present; fi; "#,
    r#"echo "socket=$s""#
);

pub struct DockerSocket {
    path: String,
    /// Set once forwarding has failed where `docker system dial-stdio` works.
    by_command: AtomicBool,
    diagnosing: Mutex<()>,
}

#[derive(Debug, PartialEq, Eq)]
enum Cause {
    NoSocket,
    NoPermission,
    DaemonDown,
    Forwarding,
    /// The account runs no commands, so the others can't be told apart.
    Unknown,
}

impl DockerSocket {
    pub fn new(path: Option<&str>) -> Self {
        let path = path.unwrap_or(DEFAULT_PATH);
        let path = path.strip_prefix("unix://").unwrap_or(path).to_owned();
        Self { path, by_command: AtomicBool::new(false), diagnosing: Mutex::default() }
    }

    pub async fn open(&self, session: &Session) -> Result<Stream, Error> {
        if !self.path.starts_with('/') || self.path.contains(char::is_control) {
            let message = format!("the docker_socket of {} is not an absolute path: {:?}", session.hop(), self.path);
            return Err(Error::new(ErrorKind::Docker, message));
        }
        if !self.by_command.load(Ordering::Relaxed) {
            if let Some(stream) = self.forward(session).await? {
                return Ok(stream);
            }
            let (deadline, _turn) = (Deadline::start(), self.diagnosing.lock().await);
            if !self.by_command.load(Ordering::Relaxed) {
                let checked = deadline.within(self.check_command(session)).await;
                checked.unwrap_or_else(|late| Err(self.error(session, &Cause::Unknown, Some(late.to_string()))))?;
                // The daemon may have come up just now, in which case forwarding was never at fault.
                if let Some(stream) = self.forward(session).await? {
                    return Ok(stream);
                }
                self.by_command.store(true, Ordering::Relaxed);
            }
        }
        let channel = session.command_channel().await.map_err(|error| match error.kind {
            ErrorKind::Login => Error { kind: ErrorKind::Docker, ..error }.hint(format!(
                "without forwarding, each Docker connection is a command: raise MaxSessions, or {FORWARDING}"
            )),
            _ => error,
        })?;
        channel.start(&self.dial_command()).await.ok_or_else(|| session.lost())?;
        Ok(Pipe::boxed(channel))
    }

    async fn forward(&self, session: &Session) -> Result<Option<Stream>, Error> {
        match session.link().open(Target::Socket(self.path.clone())).await {
            Ok(channel) => Ok(Some(Pipe::boxed(channel))),
            Err(OpenError::Lost) => Err(session.lost()),
            Err(OpenError::Prohibited | OpenError::Failed(_)) => Ok(None),
        }
    }

    /// For `docker -H`, so that the account's Docker context can't lead to another daemon.
    pub fn address(&self) -> String {
        format!("unix://{}", self.path)
    }

    fn dial_command(&self) -> String {
        format!("docker -H {} system dial-stdio", shell_word(&self.address()))
    }

    /// Succeeds if Docker answers through its own command, and otherwise says what is wrong.
    async fn check_command(&self, session: &Session) -> Result<(), Error> {
        let run = async |command: String, input| match session.command_channel().await {
            Ok(channel) => channel.run(&command, input).await.ok_or_else(|| session.lost()),
            Err(error) if error.kind == ErrorKind::Login => Ok(Output { stderr: error.message, ..Output::default() }),
            Err(error) => Err(error),
        };
        let dialled = run(self.dial_command(), PING).await?;
        if dialled.stdout.starts_with("HTTP/") {
            return Ok(());
        }
        let inspected = run(format!("sh -c {} sh {}", shell_word(INSPECT), shell_word(&self.path)), &[]).await?;
        let said = if dialled.stdout.contains("HTTP/") {
            Some("the account's shell prints text of its own first".to_owned())
        } else {
            last_line(&dialled.stderr).or_else(|| last_line(&dialled.stdout))
        };
        Err(self.error(session, &cause(&inspected.stdout, &dialled.stderr), said))
    }

    fn error(&self, session: &Session, cause: &Cause, said: Option<String>) -> Error {
        let (path, hop, user) = (&self.path, session.hop(), &session.hop().user);
        let said = said.unwrap_or_else(|| "no answer".to_owned());
        let (message, hint) = match cause {
            Cause::NoSocket => (
                format!("{hop} has no Docker socket at {path}"),
                "install and start Docker, or set docker_socket to where it listens".to_owned(),
            ),
            Cause::NoPermission => (
                format!("{user} has no permission to use {path} on {hop}"),
                format!("add the user to the socket's group: `sudo usermod -aG docker {}`", shell_word(user)),
            ),
            Cause::DaemonDown => (
                format!("the Docker daemon on {hop} is not running: nothing listens on {path}"),
                "start it: `sudo systemctl start docker`".to_owned(),
            ),
            Cause::Forwarding => (
                format!(
                    "sshd on {hop} refuses forwarding to {path}, and `docker system dial-stdio` failed too: {said}"
                ),
                FORWARDING.to_owned(),
            ),
            Cause::Unknown => (
                format!("can't open {path} on {hop}, and {user} can't run the commands that would tell why: {said}"),
                format!("check that Docker runs and that {user} may use its socket; if so, {FORWARDING}"),
            ),
        };
        Error::new(ErrorKind::Docker, message).hint(hint)
    }
}

/// Reads the output of `INSPECT`, and what `docker` complained of.
fn cause(inspected: &str, complaint: &str) -> Cause {
    let complaint = complaint.to_lowercase();
    match inspected.lines().find_map(|line| Some(line.rsplit_once("socket=")?.1.trim())) {
        Some("missing") => Cause::NoSocket,
        Some("denied") => Cause::NoPermission,
        Some("dead") => Cause::DaemonDown,
        _ if complaint.contains("connect: permission denied") => Cause::NoPermission,
        _ if complaint.contains("connection refused") || complaint.contains("daemon running") => Cause::DaemonDown,
        Some("present") => Cause::Forwarding,
        _ => Cause::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_the_causes_apart() {
        assert_eq!(cause("Welcome!\nsocket=missing\n", "sh: docker: not found"), Cause::NoSocket);
        assert_eq!(cause("socket=denied\n", ""), Cause::NoPermission);
        assert_eq!(cause("socket=present\n", "dial unix /s: connect: connection refused"), Cause::DaemonDown);
        assert_eq!(cause("socket=present\n", "sh: docker: not found"), Cause::Forwarding);
        assert_eq!(cause("This account is currently not available.\n", ""), Cause::Unknown);
    }

    #[test]
    fn a_socket_path_stays_text() {
        let folder = tempfile::tempdir().unwrap();
        let script = format!("sh -c {} sh {}", shell_word(INSPECT), shell_word("/absent/it's $(touch made) \"x\""));
        let output = std::process::Command::new("/bin/sh").args(["-c", &script]).current_dir(&folder).output().unwrap();
        assert_eq!(output.stdout, b"socket=missing\n");
        assert!(!folder.path().join("made").exists());
    }
}
