//! Restores a snapshot into a throwaway etcd, which has no network and none of the host's folders.

use std::time::Duration;

use quorate_adapters::etcd::log;
use quorate_adapters::pki;
use quorate_adapters::snapshot::Checked;
use quorate_core::model::{Address, Code, Diagnostic, EtcdVersion, Image, Owner};
use tokio::time::{sleep, timeout};

use super::{Host, time_for};
use crate::docker::{Entry, Item, Kind, Overwrite, Pace, Sandbox};

const SNAPSHOT: &str = "/quorate-snapshot.db";
const DATA: &str = "--data-dir=/quorate-data";
const URL: &str = "https://127.0.0.1:2379";
const POLL: Duration = Duration::from_millis(100);

impl Host {
    /// etcd's hash of the keys at the snapshot's revision, and the revision that it has compacted to.
    pub async fn hash_of_restored(
        &self,
        (image, version): (&Image, EtcdVersion),
        Checked { source, file }: &Checked,
        pace: Pace<'_>,
    ) -> Result<(u32, u64), Diagnostic> {
        if let Some(root) = self.docker.root_folder().await? {
            // The snapshot, its restored copy, and room for a member on the same disk to write a second database.
            self.check_room(&[(&root, source.size.saturating_mul(3))]).await?;
        }
        let sandbox = self.docker.sandbox(image).await?;
        let length = file.metadata().map_err(|error| Diagnostic::new(Code::Snapshot, error.to_string()))?.len();
        let item = Item::File { path: SNAPSHOT.to_owned(), from: file, range: 0..length, extra: Vec::new() };
        sandbox.files().upload(&[item], Owner::default(), Overwrite::SameKind, pace).await?;
        sandbox.files().write(&keys()?, Owner::default(), Overwrite::SameKind).await?;

        let trying = async {
            let restored = sandbox.run(&[version.restore_tool(), "snapshot", "restore", SNAPSHOT, DATA]).await?;
            restored.map_err(|lines| refused("etcd's restore tool refuses it", &lines))?;
            let [listen, advertise] = ["listen", "advertise"].map(|verb| format!("--{verb}-client-urls={URL}"));
            // A full quota would raise an alarm that says nothing of the snapshot.
            let quota = format!("--quota-backend-bytes={}", source.size.saturating_mul(2).max(2 << 30));
            let tls = [
                "--cert-file=/root.pem",
                "--key-file=/root-key.pem",
                "--trusted-ca-file=/ca.pem",
                "--client-cert-auth",
            ];
            let etcd = [&["/usr/local/bin/etcd", DATA, &listen, &advertise, &quota][..], &tls].concat();
            tokio::select! {
                ended = sandbox.run(&etcd) => Err(refused("etcd doesn't start from it", &ended?.err().unwrap_or_default())),
                hash = hash(&sandbox, source.revision) => hash,
            }
        };
        let limit = 2 * time_for(length, pace.stall);
        let late = |_| Diagnostic::new(Code::Timeout, format!("etcd gave no hash of it in {}s", limit.as_secs()));
        let result = timeout(limit, trying).await.map_err(late);
        sandbox.delete().await?;
        result?
    }
}

/// With etcd's authentication on, only root may ask for a hash. A CA that is made for this run says who that is.
fn keys() -> Result<[Entry; 3], Diagnostic> {
    let ca = pki::new_ca("quorate trial")?;
    let root = pki::issue(&ca, "root", &[Address::LOOPBACK].into())?;
    let files = [("ca.pem", ca.cert.as_str()), ("root.pem", &root.cert), ("root-key.pem", root.key.expose())];
    Ok(files.map(|(path, text)| Entry { path: path.to_owned(), kind: Kind::File(text.into()) }))
}

/// Asks until etcd serves. Some releases refuse to be given the revision that they have compacted to, so it is named only
/// once a lease that ran out has moved etcd past it.
async fn hash(sandbox: &Sandbox<'_>, revision: u64) -> Result<(u32, u64), Diagnostic> {
    let (endpoint, mut at) = (format!("--endpoints={URL}"), 0);
    loop {
        let tls = ["--cacert=/ca.pem", "--cert=/root.pem", "--key=/root-key.pem", "--command-timeout=1h"];
        let flags = [&endpoint, "endpoint", "hashkv", "--write-out=json", &format!("--rev={at}")];
        let said = sandbox.run(&[&["/usr/local/bin/etcdctl"][..], &tls, &flags].concat()).await?;
        let reply = said.as_ref().ok().and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok());
        let reply = reply.map(|reply| reply[0]["HashKV"].clone()).unwrap_or_default();
        match (reply["header"]["revision"].as_u64(), said) {
            (Some(found), _) if found < revision => {
                return Err(refused(&format!("etcd starts from it at revision {found}, and not {revision}"), &[]));
            }
            (Some(found), _) if found == revision || at > 0 => {
                let hash = reply["hash"].as_u64().and_then(|hash| hash.try_into().ok());
                return Ok((hash.unwrap_or(0), reply["compact_revision"].as_u64().unwrap_or(0)));
            }
            (Some(_), _) => at = revision,
            (None, Err(lines)) if at > 0 => {
                return Err(lines
                    .into_iter()
                    .fold(Diagnostic::new(Code::Etcd, "etcd gives no hash"), Diagnostic::cause));
            }
            (None, _) => sleep(POLL).await,
        }
    }
}

fn refused(message: &str, lines: &[String]) -> Diagnostic {
    let code = if log::has_full_disk(lines) { Code::NoRoom } else { Code::BadSnapshot };
    let reason = log::tool_error(lines).or_else(|| log::reason(lines)).or(lines.last().cloned());
    reason.into_iter().fold(Diagnostic::new(code, message), Diagnostic::cause)
}
