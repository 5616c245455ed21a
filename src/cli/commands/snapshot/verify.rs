//! `quorate snapshot verify`: reads a whole snapshot, and changes nothing.

use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use quorate_adapters::snapshot::{Checked, LocalStore, contents};
use serde_json::json;

use super::flags;
use crate::api::Error;
use crate::backup::Backups;
use crate::backup::open_file;
use crate::cli::Invocation;
use crate::cli::render::printable;
use crate::session::Ui;
use crate::session::{Session, check_file_or_name};

#[derive(clap::Args)]
pub struct Args {
    /// A name that `snapshot list` shows, `latest`, an s3:// location, or a file of Quorate's, etcdctl's or RKE's
    #[arg(value_name = "NAME|FILE")]
    snapshot: PathBuf,
    /// Also start a throwaway etcd from it on one of the hosts, and compare its hash of the keys with the file's
    #[arg(long)]
    restore: bool,
    #[command(flatten)]
    keys: flags::Keys,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let (identities, wanted, global) = (args.keys.read()?, &args.snapshot, &invocation.global);
    let has_no_cluster = !global.local && global.config.is_none() && !global.file().exists();
    let (Checked { source, file }, trial) = if !args.restore && (wanted.is_file() || has_no_cluster) {
        // It needs no cluster file, but may be encrypted for the operators that one lists.
        let _ = invocation.load(None).and_then(|cluster| invocation.with_operators_keys(cluster));
        let opened = open_file(wanted, &identities, &scratch_for(wanted, invocation), &*invocation.terminal).await;
        let hint = "to find a snapshot by its name, give `--config FILE`";
        (opened.map_err(|it| if wanted.exists() { it } else { it.hint(hint) })?, None)
    } else {
        let mut cluster = invocation.cluster(None)?;
        let wanted = &cluster.target.locate(wanted)?;
        let opening = async |session: &Session| {
            check_file_or_name(session).await?;
            let backups = Backups::new(session);
            let checked = backups.open_snapshot(wanted, &identities).await?;
            let trial = if args.restore { Some(backups.try_restoring(&checked).await?) } else { None };
            Ok((checked, trial))
        };
        invocation.read(&cluster, opening).await?
    };
    let key_versions = contents(&file).await?.key_versions;
    let report = json!({
        "name": source.name,
        "taken": source.taken,
        "revision": source.revision,
        "key_versions": key_versions,
        "size": source.size,
        "sha256": source.sha256,
        "restored": trial,
        "warnings": invocation.terminal.warnings(),
    });
    invocation.report(&report, |_| {
        let taken =
            source.taken.as_ref().map_or_else(|| ", no description".to_owned(), |time| format!(", taken {time}"));
        let (name, revision, size) = (&source.name, source.revision, HumanBytes(source.size));
        let keys = format!("{key_versions} key version{}", if key_versions == 1 { "" } else { "s" });
        let restored = trial.as_ref().map(|it| {
            format!(
                "etcd {} restored it on {}'s host, and has the same keys: hash {}\n",
                it.etcd_version, it.member, it.hash
            )
        });
        printable(&format!(
            "{name} is whole: revision {revision}, {keys}, {size}{taken}\n{}",
            restored.unwrap_or_default()
        ))
    });
    Ok(0)
}

/// With no cluster there is no state folder. A file's own folder is likely to have room, but may be read-only.
fn scratch_for(file: &Path, invocation: &Invocation) -> LocalStore {
    let beside = || Some(file.canonicalize().ok()?.parent()?.to_owned()).filter(|it| tempfile::tempfile_in(it).is_ok());
    LocalStore::new(invocation.global.snapshot_dir.clone().or_else(beside).unwrap_or_else(|| ".".into()))
}
