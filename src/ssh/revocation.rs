//! Checks a host's key against `RevokedHostKeys`. As in OpenSSH, a list that can't be read refuses every host.

use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;

use super::known_hosts::Key;
use super::route::Hop;
use super::verify::{Presented, revoked};
use super::{Error, ErrorKind, text};

/// How OpenSSH's binary key revocation list begins. Any other file is a list of public keys.
const KRL: &[u8] = b"SSHKRL\n\0";

pub async fn check(hop: &Hop, presented: &Presented) -> Result<(), Error> {
    for path in &hop.revoked_host_keys {
        let unreadable = |why: String| {
            Error::new(
                ErrorKind::HostKey,
                format!("can't check {hop} against RevokedHostKeys {}: {why}", path.display()),
            )
            .hint("put that file right, or take the option out of ssh_config")
        };
        let list = std::fs::read(path).map_err(|error| unreadable(text::describe(&error)))?;
        for key in presented.involved() {
            let is_listed = if list.starts_with(KRL) {
                is_in_krl(path, &key).await.map_err(unreadable)?
            } else {
                let words = key.words();
                let is_it = |line: &str| line.split_ascii_whitespace().take(2).eq(words.split(' '));
                quorate_adapters::text::decode(&list).lines().any(is_it)
            };
            if is_listed {
                return Err(revoked(hop, presented, &key, &path.display().to_string()));
            }
        }
    }
    Ok(())
}

/// Whoever has such a list has the program that makes and reads them.
async fn is_in_krl(list: &Path, key: &Key) -> Result<bool, String> {
    let asking = async {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, key.words())?;
        Command::new("ssh-keygen").arg("-Qf").args([list, file.path()]).stdin(Stdio::null()).output().await
    };
    let output = asking.await.map_err(|error| format!("can't run ssh-keygen: {}", text::describe(&error)))?;
    if output.status.success() || output.stdout.trim_ascii_end().ends_with(b"REVOKED") {
        return Ok(!output.status.success());
    }
    Err(text::last_line(&String::from_utf8_lossy(&output.stderr)).unwrap_or_default())
}
