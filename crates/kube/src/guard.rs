//! Keeps a founder's Pod from starting once its log is gone, when etcd would found an empty cluster under the old id.
//!
//! A volume can't do that: the kubelet checks one only when the Pod begins, and a container runtime makes a host path
//! that is missing. So the path of a file that etcd must read leads through the log's folder, which `init` makes once.

use std::path::Path;

const FLAG: &str = "--peer-trusted-ca-file=";

/// Sends the path in these words through `log`, the folder as the container sees it.
pub fn add<'a>(words: impl Iterator<Item = &'a mut String>, log: &Path) {
    let detour = detour(log);
    for word in words.filter(|word| word.starts_with(&format!("{FLAG}/")) && !word.contains(&detour)) {
        word.insert_str(FLAG.len(), &detour);
    }
}

fn detour(log: &Path) -> String {
    super::flags::literal(&log.to_string_lossy()) + &"/..".repeat(log.iter().skip(1).count())
}
