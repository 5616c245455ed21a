//! Gets uploads onto a host's disk, where the account has a shell. Docker never does.

use std::collections::BTreeSet;
use std::time::Duration;

use quorate_adapters::util::{lock, shell_word};
use quorate_core::model::{Code, Diagnostic};

use super::Host;

/// A busy disk can take long to flush, and a dead network mount never does.
const SYNC_TIME: Duration = Duration::from_secs(60);
/// Printed before the exit status.
const MARK: &str = "quorate-sync ";
/// A shell's status for a program that isn't installed.
const NOT_FOUND: &str = "127";

impl Host {
    pub(super) fn has_written(&self, folder: &str) {
        lock(&self.memory).unsynced.insert(folder.to_owned());
    }

    /// Makes sure that a container with the restart policy `always` returns after a reboot.
    pub async fn enable_start_at_boot(&self) -> Result<(), Diagnostic> {
        self.docker.enable_start_at_boot().await?.inspect(|folder| self.has_written(folder));
        Ok(())
    }

    pub fn has_unsynced(&self) -> bool {
        !lock(&self.memory).unsynced.is_empty()
    }

    /// A failure lasts for the run: Linux reports a lost write only once, so a second try proves nothing.
    pub async fn sync(&self) -> Result<(), Diagnostic> {
        let folders = std::mem::take(&mut lock(&self.memory).unsynced);
        if !folders.is_empty() && lock(&self.memory).sync_failure.is_none() {
            let why = match tokio::time::timeout(SYNC_TIME, self.link.run(&command(&folders))).await {
                Ok(Some(output)) => failure(&output),
                Ok(None) => self.link.is_closed().then(|| "the connection was lost".to_owned()),
                Err(_) => Some(format!("`sync` didn't end in {}s", SYNC_TIME.as_secs())),
            };
            if let Some(why) = why {
                let names = folders.into_iter().collect::<Vec<_>>().join(", ");
                let diagnostic =
                    Diagnostic::new(Code::Unhealthy, format!("what was written to {names} may not be on the disk"));
                lock(&self.memory).sync_failure =
                    Some(diagnostic.cause(why).hint("check the host's disks; see `dmesg` there"));
            }
        }
        lock(&self.memory).sync_failure.clone().map_or(Ok(()), Err)
    }
}

/// Only `sync -f` reports a failed write, but it must be able to open the folders, and an old `sync` lacks it.
fn command(folders: &BTreeSet<String>) -> String {
    let words: Vec<_> = folders.iter().map(|folder| shell_word(folder)).collect();
    let readable: Vec<_> = words.iter().map(|word| format!("test -r {word}")).collect();
    let (words, readable) = (words.join(" "), readable.join(" && "));
    let script =
        format!("if {readable} && sync -f /dev/null; then sync -f {words} 2>&1; else sync 2>&1; fi; echo {MARK}$?");
    format!("sh -c {}", shell_word(&script))
}

fn failure(output: &str) -> Option<String> {
    let (said, status) = output.rsplit_once(MARK)?;
    let (said, status) = (said.lines().last().map(|line| format!(": {line}")).unwrap_or_default(), status.trim());
    (!["0", NOT_FOUND].contains(&status)).then(|| format!("`sync` exited with {status}{said}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sync_that_ran_can_fail() {
        let output = std::process::Command::new("sh").args(["-c", &command(&["/dev".to_owned()].into())]).output();
        assert_eq!(String::from_utf8_lossy(&output.unwrap().stdout), "quorate-sync 0\n");
        for output in ["quorate-sync 0\n", "sync: not found\nquorate-sync 127\n", "This account is not available.\n"] {
            assert_eq!(failure(output), None, "{output}");
        }
        assert_eq!(failure("I/O error\nquorate-sync 1\n").unwrap(), "`sync` exited with 1: I/O error");
    }
}
