//! Which keys of the v3 store fit into the v2 store, which is a tree of text.

use std::collections::BTreeSet;
use std::time::Duration;

use quorate_core::model::{Code, Diagnostic};

/// How long a key that was to expire lives after a change of storage.
pub const LIFETIME: Duration = Duration::from_secs(3600);

/// What a migration and Kubernetes' API server keep for themselves.
const BOOKKEEPING: [&[u8]; 2] = [b"etcd_version", b"compact_rev_key"];
const MOST_NAMED: usize = 10;

/// A key of the v2 store, or with no value a directory.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: Option<String>,
    /// In seconds.
    pub ttl: Option<u64>,
}

pub fn is_bookkeeping(key: &[u8]) -> bool {
    BOOKKEEPING.contains(&key)
}

/// Takes each key with its value and lease, and refuses them all if one would be lost or changed.
pub fn for_v2(pairs: &[(&[u8], &[u8], i64)]) -> Result<Vec<Entry>, Diagnostic> {
    let all: BTreeSet<_> = pairs.iter().map(|(key, ..)| *key).collect();
    let entry = |key, value, lease| {
        let key = str::from_utf8(key).map_err(|_| "isn't UTF-8")?;
        let path = key.strip_prefix('/').ok_or("doesn't begin with `/`")?;
        if path.split('/').any(|part| ["", ".", ".."].contains(&part)) {
            return Err("isn't a plain path");
        }
        if key.match_indices('/').any(|(end, _)| all.contains(&key.as_bytes()[..end])) {
            return Err("lies under another key");
        }
        let value = str::from_utf8(value).map_err(|_| "has a value that isn't UTF-8")?;
        Ok(Entry { key: key.into(), value: Some(value.into()), ttl: (lease != 0).then_some(LIFETIME.as_secs()) })
    };
    let (mut entries, mut misfits) = (Vec::new(), Vec::new());
    for &(key, value, lease) in pairs.iter().filter(|(key, ..)| !is_bookkeeping(key)) {
        match entry(key, value, lease) {
            Ok(entry) => entries.push(entry),
            Err(why) => misfits.push((key, why)),
        }
    }
    none_of(&misfits, Code::Unsupported, "don't fit into the v2 store")
        .map_err(|diagnostic| diagnostic.hint("start the current version, and delete or rewrite them"))?;
    Ok(entries)
}

/// Fails with the first few of these keys and what is wrong with each, if there are any.
pub fn none_of(keys: &[(&[u8], &str)], code: Code, what: &str) -> Result<(), Diagnostic> {
    if keys.is_empty() {
        return Ok(());
    }
    let named = keys.iter().take(MOST_NAMED).map(|(key, why)| format!("\"{}\" {why}", key.escape_ascii()));
    Err(named.fold(Diagnostic::new(code, format!("{} of the keys {what}", keys.len())), Diagnostic::cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leased_key_gets_an_hour_and_bookkeeping_stays_behind() {
        let entries = for_v2(&[(b"/a/b", b"", 0), (b"/a/bc", b"x", 7), (b"compact_rev_key", b"9", 0)]).unwrap();
        assert_eq!(
            entries.iter().map(|it| (&*it.key, it.ttl)).collect::<Vec<_>>(),
            [("/a/b", None), ("/a/bc", Some(3600))]
        );
    }

    #[test]
    fn a_key_that_would_change_is_named() {
        let keys: [&[u8]; 7] = [b"bare", b"/", b"/b//c", b"/b/", b"/b/../c", b"/\xff", b"/a/under"];
        for key in keys {
            let diagnostic = for_v2(&[(b"/a", b"", 0), (key, b"", 0)]).unwrap_err();
            assert!(diagnostic.causes.len() == 1 && diagnostic.causes[0].contains(&key.escape_ascii().to_string()));
        }
        assert_eq!(for_v2(&[(b"/a", b"k8s\0\xff", 0)]).unwrap_err().causes, [r#""/a" has a value that isn't UTF-8"#]);
    }
}
