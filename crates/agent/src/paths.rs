//! What the agent sees in its container.

/// Where it sees the folder that holds the key folder.
pub const KEYS: &str = "/quorate-keys";
/// Where it sees the host's folder for snapshots.
pub const SNAPSHOTS: &str = "/quorate-snapshots";
/// Where it sees the folder for metrics, if the file names one.
pub const METRICS: &str = "/quorate-metrics";
/// Two files in its own file system. Each has a folder to itself, so that one can be read without the other.
pub const SETTINGS_FILE: (&str, &str) = ("/quorate-settings", "settings.json");
pub const STATUS_FILE: (&str, &str) = ("/quorate-status", "status.json");
/// A snapshot that it has fetched for a restore. The folder is a volume, which the restore tool gets too.
pub const FETCHED_FILE: (&str, &str) = ("/quorate-fetched", "snapshot.db");

/// One of these as this process sees it. Outside a container, `QUORATE_AGENT_ROOT` names the folder that holds them.
pub(crate) fn here(path: &str) -> std::path::PathBuf {
    let mut root = std::env::var_os("QUORATE_AGENT_ROOT").unwrap_or_default();
    root.push(path);
    root.into()
}
