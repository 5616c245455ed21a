//! Sorts the errors that make etcd exit by what an operator can do about them.

/// Why etcd exited, going by its last words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fatal {
    FullDisk,
    /// The disk gives errors, or the kernel has made it read-only.
    BrokenDisk,
    Permissions,
    PortInUse,
    BadKeys,
    BadFlag,
    /// Its check at start has found a peer with another hash. Either of the two may be the damaged one.
    DiffersFromPeer,
    DamagedData,
}

/// The first match counts. etcd reports an error of the system as a failure to open or repair its data, so those come first.
const SIGNS: [(Fatal, &[&str]); 8] = [
    (Fatal::FullDisk, &["no space left on device", "disk quota exceeded"]),
    (Fatal::BadFlag, &["flag provided but not defined", "invalid value", "invalid boolean value", "to verify flags"]),
    (Fatal::BrokenDisk, &["read-only file system", "input/output error"]),
    (Fatal::Permissions, &["permission denied", "operation not permitted"]),
    (Fatal::PortInUse, &["address already in use"]),
    (Fatal::BadKeys, &["tls: ", ".pem: no such file"]),
    (Fatal::DiffersFromPeer, &["data inconsistency"]),
    (
        Fatal::DamagedData,
        &[
            "crc mismatch",
            "invalid database",
            "checksum error",
            "file size too small",
            "failed to open database",
            "failed to recover",
            "failed to read WAL",
            "failed to repair WAL",
            "wal: ",
            "snap: ",
            "freepages: ",
            "assertion failed",
            "invalid page",
            "invalid freelist page",
            "raft log corrupted",
            "of the backend is missing",
            "fatal error: fault",
        ],
    ),
];

impl Fatal {
    /// Earlier lines are of earlier exits. A panic is logged and then printed, and only the logged line has the error.
    pub fn of(log: &[String]) -> Option<Self> {
        let mut lines = log.iter().rev().filter(|line| super::log::is_fatal(line));
        let last = lines.next()?;
        let repeats = |logged: &&String| last.strip_prefix("panic: ").is_some_and(|text| logged.contains(text));
        let line = lines.next().filter(repeats).unwrap_or(last);
        SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| line.contains(sign))).map(|(fatal, _)| *fatal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fatal(message: &str, error: &str) -> String {
        serde_json::json!({ "level": "fatal", "msg": message, "error": error }).to_string()
    }

    #[test]
    fn an_error_of_the_system_is_not_taken_for_damage() {
        for (error, expected) in [
            ("write wal/0.tmp: no space left on device", Fatal::FullDisk),
            ("open member/snap/db: permission denied", Fatal::Permissions),
            ("open member/snap/db: read-only file system", Fatal::BrokenDisk),
            ("invalid database", Fatal::DamagedData),
        ] {
            let log = [fatal("failed to open database", error), "goroutine 1 [running]:".to_owned()];
            assert_eq!(Fatal::of(&log), Some(expected), "{error}");
            let log = [log[0].clone(), "panic: failed to open database".to_owned()];
            assert_eq!(Fatal::of(&log), Some(expected), "{error}");
        }
    }

    #[test]
    fn only_the_last_exit_counts() {
        let (full, other) = (fatal("failed to save", "no space left on device"), fatal("discovery failed", "odd"));
        assert_eq!(Fatal::of(&[full.clone(), other]), None);
        assert_eq!(Fatal::of(&[full, "flag provided but not defined: -nope".to_owned()]), Some(Fatal::BadFlag));
        assert_eq!(Fatal::of(&[r#"{"level":"warn","error":"permission denied"}"#.to_owned()]), None);
    }
}
