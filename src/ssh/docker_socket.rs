//! Reaches the socket of a host's Docker or Podman, or finds out why it can't be reached.
//!
//! sshd answers "open failed" alike for forbidden forwarding, a missing socket, a lack of permission and a dead
//! daemon, so the cause has to be asked of the host's shell.

use std::time::Duration;

use quorate_adapters::util::shell_word;
use tokio::sync::OnceCell;

use super::channel::{Output, Pipe};
use super::link::{OpenError, Target};
use super::text::last_line;
use super::{Error, ErrorKind, Session, Stream};

pub const DOCKER_SOCKET: &str = "/var/run/docker.sock";
pub const PODMAN_SOCKET: &str = "/run/podman/podman.sock";
/// For the commands that look for the cause.
const DIAGNOSIS_TIME: Duration = Duration::from_secs(15);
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
    r#"command -v podman >/dev/null && echo has-podman; echo "socket=$s""#
);

pub struct DockerSocket {
    /// The cluster file's choice.
    named: Option<String>,
    /// A failure is kept too, since finding its cause can be slow.
    found: OnceCell<Result<Way, Error>>,
}

struct Way {
    path: String,
    /// Whether forwarding fails where `system dial-stdio` works.
    is_by_command: bool,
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
        Self { named: path.map(|path| path.trim_start_matches("unix://").to_owned()), found: OnceCell::new() }
    }

    pub async fn open(&self, session: &Session) -> Result<Stream, Error> {
        let first = self.path();
        if !first.starts_with('/') || first.contains(char::is_control) {
            let message = format!("the docker_socket of {} is not an absolute path: {first:?}", session.hop());
            return Err(Error::new(ErrorKind::Docker, message));
        }
        if !self.is_by_command()
            && let Some(stream) = forward(session, first).await?
        {
            let _ = self.found.set(Ok(Way { path: first.to_owned(), is_by_command: false }));
            return Ok(stream);
        }
        let Way { path, is_by_command } =
            self.found.get_or_init(|| self.search(session)).await.as_ref().map_err(Error::clone)?;
        if !is_by_command {
            if let Some(stream) = forward(session, path).await? {
                return Ok(stream);
            }
            check_command(session, path).await.map_err(|failure| failure.error)?;
        }
        let channel = session.command_channel().await.map_err(|error| match error.kind {
            ErrorKind::Login => Error { kind: ErrorKind::Docker, ..error }.hint(format!(
                "without forwarding, each Docker connection is a command: raise MaxSessions, or {FORWARDING}"
            )),
            _ => error,
        })?;
        channel.start(&dial_command(path)).await.ok_or_else(|| session.lost())?;
        Ok(Pipe::boxed(channel))
    }

    /// Goes on from a first socket that sshd didn't open.
    async fn search(&self, session: &Session) -> Result<Way, Error> {
        let mut path = self.path();
        if self.named.is_none() && forward(session, PODMAN_SOCKET).await?.is_some() {
            return Ok(Way { path: PODMAN_SOCKET.to_owned(), is_by_command: false });
        }
        let mut checked = check_command(session, path).await;
        if self.named.is_none() && checked.as_ref().is_err_and(|failure| failure.suggests_podman) {
            path = PODMAN_SOCKET;
            checked = check_command(session, path).await;
        }
        checked.map_err(|failure| failure.error)?;
        // The daemon may have come up just now, in which case forwarding was never at fault.
        Ok(Way { path: path.to_owned(), is_by_command: forward(session, path).await?.is_none() })
    }

    fn way(&self) -> Option<&Way> {
        self.found.get()?.as_ref().ok()
    }

    fn path(&self) -> &str {
        self.way().map(|way| &way.path).or(self.named.as_ref()).map_or(DOCKER_SOCKET, String::as_str)
    }

    pub fn is_by_command(&self) -> bool {
        self.way().is_some_and(|way| way.is_by_command)
    }

    pub fn has_chosen_podman(&self) -> bool {
        self.named.is_none() && self.path() == PODMAN_SOCKET
    }

    /// The start of a shell command that calls the daemon.
    pub fn client(&self) -> String {
        client(self.path())
    }
}

async fn forward(session: &Session, path: &str) -> Result<Option<Stream>, Error> {
    match session.link().open(Target::Socket(path.to_owned())).await {
        Ok(channel) => Ok(Some(Pipe::boxed(channel))),
        Err(OpenError::Lost) => Err(session.lost()),
        Err(OpenError::Prohibited | OpenError::Failed(_)) => Ok(None),
    }
}

fn is_podmans(path: &str) -> bool {
    path.contains("podman")
}

/// It names the socket, so that the account's own settings can't lead to another daemon. Podman takes `-H` as Docker does.
fn client(path: &str) -> String {
    format!("{} -H {}", if is_podmans(path) { "podman" } else { "docker" }, shell_word(&format!("unix://{path}")))
}

fn dial_command(path: &str) -> String {
    format!("{} system dial-stdio", client(path))
}

struct Failure {
    error: Error,
    /// Whether the host has no such socket, and has Podman.
    suggests_podman: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, suggests_podman: false }
    }
}

/// Succeeds if the daemon answers through its own command, and otherwise says what is wrong.
async fn check_command(session: &Session, path: &str) -> Result<(), Failure> {
    let run = async |command: String, input| match session.command_channel().await {
        Ok(channel) => channel.run(&command, input, DIAGNOSIS_TIME).await.ok_or_else(|| session.lost()),
        Err(error) if error.kind == ErrorKind::Login => Ok(Output { stderr: error.message, ..Output::default() }),
        Err(error) => Err(error),
    };
    // A forced command that only refuses, as a cloud image's does for root, may pause for long each time.
    let inspecting = run(format!("sh -c {} sh {}", shell_word(INSPECT), shell_word(path)), &[]);
    let (dialled, inspected) = tokio::try_join!(run(dial_command(path), PING), inspecting)?;
    if dialled.stdout.starts_with("HTTP/") {
        return Ok(());
    }
    let said = if dialled.stdout.contains("HTTP/") {
        Some("the account's shell prints text of its own first".to_owned())
    } else {
        last_line(&dialled.stderr).or_else(|| last_line(&dialled.stdout))
    };
    let cause = cause(&inspected.stdout, &dialled.stderr);
    let suggests_podman = cause == Cause::NoSocket && inspected.stdout.contains("has-podman");
    Err(Failure { error: explain(session, path, &cause, said), suggests_podman })
}

fn explain(session: &Session, path: &str, cause: &Cause, said: Option<String>) -> Error {
    let (hop, user) = (session.hop(), &session.hop().user);
    let said = said.unwrap_or_else(|| "no answer".to_owned());
    let (message, hint) = match cause {
        Cause::NoSocket | Cause::DaemonDown if is_podmans(path) => (
            format!("{hop} has Podman, but nothing listens on {path}"),
            "start its socket: `sudo systemctl enable --now podman.socket`".to_owned(),
        ),
        Cause::NoSocket => (
            format!("{hop} has no Docker socket at {path}"),
            "install and start Docker or Podman, or set docker_socket to where it listens".to_owned(),
        ),
        Cause::NoPermission => (
            format!("{user} has no permission to use {path} on {hop}"),
            if is_podmans(path) {
                "log in as root, or give a group of the user's the socket (SocketGroup in podman.socket) and its folder"
                    .to_owned()
            } else {
                format!("add the user to the socket's group: `sudo usermod -aG docker {}`", shell_word(user))
            },
        ),
        Cause::DaemonDown => (
            format!("the Docker daemon on {hop} is not running: nothing listens on {path}"),
            "start it: `sudo systemctl start docker`".to_owned(),
        ),
        Cause::Forwarding => (
            format!("sshd on {hop} refuses forwarding to {path}, and `{}` failed too: {said}", dial_command(path)),
            FORWARDING.to_owned(),
        ),
        Cause::Unknown => (
            format!("can't open {path} on {hop}, and {user} can't run the commands that would tell why: {said}"),
            format!("check `user`, that Docker or Podman runs and that {user} may use its socket; if so, {FORWARDING}"),
        ),
    };
    Error::new(ErrorKind::Docker, message).hint(hint)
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
        assert!(output.stdout.ends_with(b"socket=missing\n"));
        assert!(!folder.path().join("made").exists());
    }
}
