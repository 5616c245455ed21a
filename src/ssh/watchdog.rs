//! Has a host end this SSH connection when the run's lock there is broken.
//!
//! A run can freeze, or its packets be held up, between any check and the call that follows. Only the host can make
//! that call fail. The watchdog runs in the holder's own account, so it works whoever breaks the lock, and however.

use quorate_adapters::util::shell_word;

use super::Session;

/// Takes the lock, the receipt and the words of the daemon's client. Its parent is the process of sshd that serves this one connection;
/// another SSH server's may serve all. It goes into the background, so that it doesn't count against `MaxSessions`.
const SCRIPT: &str = concat!(
    r#"lock=$1 receipt=$2; shift 2; "#,
    r#"is_connected() { grep -q ^sshd "/proc/$PPID/comm"; }; is_connected && command -v "$1" || exit; "#,
    // The lock exits with 128 when its input ends, as it does when the holder lets go.
    r#"{ [ "$("$@" wait "$lock")" = 128 ] && exit; "#,
    // The wait also ends when Docker does, and no other run can take the lock until Docker is back.
    r#"until running=$("$@" ps -qf "id=$lock") && [ -z "$running" ]; do sleep 1; is_connected || exit; done; "#,
    r#"is_connected && { kill -KILL "$PPID" || exit; }; "#,
    r#""$@" rm "$receipt"; } </dev/null >/dev/null 2>&1 &"#
);

impl Session {
    /// Ends this connection once the running container `lock` is killed, and then deletes the container `receipt`.
    /// It does nothing where the account has no shell or no `docker` or `podman`. The caller sets the deadline.
    pub async fn end_with(&self, lock: &str, receipt: &str) {
        let words = [SCRIPT, "sh", lock, receipt].map(shell_word);
        let _ = self.run(&format!("exec sh -c {} {}", words.join(" "), self.docker_client())).await;
    }
}
