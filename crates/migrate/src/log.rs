//! What a data folder's Raft log and snapshots say of the v2 store.

use std::path::Path;

use quorate_adapters::snapshot::wal;
use quorate_core::model::{Code, Diagnostic, EtcdVersion};

use super::files::{self, cant};
use super::v2_store::V2Store;
use super::{folder, keys};

pub fn is_replayable_by(data: &Path, version: EtcdVersion) -> Result<bool, Diagnostic> {
    let log = data.join(folder::MEMBER).join("wal");
    wal::is_replayable_by(&log, version).map_err(cant("read", &log))
}

/// The store as of the newest Raft snapshot. That is all of it, if a release without the v2 API could replay the log.
pub fn v2_store(data: &Path) -> Result<V2Store, Diagnostic> {
    let Some(path) = folder::raft_snapshots(data)?.into_iter().max() else { return Ok(V2Store::default()) };
    let store = V2Store::read(&files::read(&path)?.unwrap_or_default(), jiff::Timestamp::now());
    store.ok_or_else(|| Diagnostic::new(Code::State, format!("can't read the v2 store in {}", path.display())))
}

/// A release without the v2 API refuses to start on what that API lists, and loses what it hides.
pub fn check_v2_store_is_empty(data: &Path) -> Result<(), Diagnostic> {
    let V2Store { entries, accounts } = v2_store(data)?;
    let names = entries.iter().map(|entry| &entry.key).chain(&accounts);
    let names: Vec<_> = names.map(|name| (name.as_bytes(), "is in the v2 store")).collect();
    keys::none_of(&names, Code::DataLost, "can't go on to etcd 3.6, which has no v2 store")
        .map_err(|diagnostic| diagnostic.hint("start etcd 3.5 with --enable-v2, and move or delete them"))
}
