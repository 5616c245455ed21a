//! The user's own flags for the servers, which come as one string for every version.

use quorate_core::model::{Code, Diagnostic, EtcdVersion, Fate, Successor};

/// With these a server would use other data than it was given, found another cluster, or let clients in.
pub const RESERVED: [&str; 7] = [
    "data-dir",
    "wal-dir",
    "config-file",
    "force-new-cluster",
    "proxy",
    "listen-client-urls",
    "listen-client-http-urls",
];

/// Flags by name, each with its value if it has one.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ExtraArgs(Vec<(String, Option<String>)>);

impl ExtraArgs {
    /// Splits at white space, with no quoting. An error shows no value, which may be a secret.
    pub fn parse(text: &str) -> Result<Self, Diagnostic> {
        let bad = |why: &str| Diagnostic::new(Code::Usage, format!("--etcd-server-extra-args {why}"));
        let mut flags: Vec<(String, Option<String>)> = Vec::new();
        for (index, word) in text.split_whitespace().enumerate() {
            let flag = word.trim_start_matches('-');
            if flag.len() < word.len() && flag.starts_with(|first: char| first.is_ascii_alphabetic()) {
                let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
                if RESERVED.contains(&name) {
                    return Err(bad(&format!("can't hold --{name}")).hint("remove it"));
                }
                flags.push((name.to_owned(), value.map(str::to_owned)));
            } else if let Some((_, value @ None)) = flags.last_mut() {
                *value = Some(word.to_owned());
            } else {
                return Err(bad(&format!("has a word, number {}, that is neither a flag nor a value", index + 1))
                    .hint("it is split at white space, and quotes mean nothing"));
            }
        }
        Ok(Self(flags))
    }

    /// Each flag as `version` spells it, less those that it lacks.
    pub fn of(&self, version: EtcdVersion) -> Vec<(&str, Option<&str>)> {
        let spelt = self.0.iter().filter_map(|(name, value)| Some((spelling(name, version)?, value.as_deref())));
        spelt.collect()
    }

    /// The names of those that `version` lacks.
    pub fn lacking_in(&self, version: EtcdVersion) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str()).filter(move |name| spelling(name, version).is_none())
    }
}

fn spelling(name: &str, version: EtcdVersion) -> Option<&str> {
    match version.flag_fate(name) {
        Fate::Accepted => Some(name),
        Fate::NotYet { earlier, .. } => earlier,
        Fate::Dropped { successor: Some(Successor::Renamed(name)), .. } => Some(name),
        Fate::Dropped { .. } => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_gets_the_flags_that_it_has() {
        let args = ExtraArgs::parse(" --peer-ca-file /ca.pem\n-pre-vote --backend-batch-limit -1 --mine=a=b").unwrap();
        let (old, new) = (EtcdVersion::new(3, 3, 15), EtcdVersion::new(3, 4, 23));
        assert_eq!(args.of(old), [("peer-ca-file", Some("/ca.pem")), ("mine", Some("a=b"))]);
        assert_eq!(args.lacking_in(old).collect::<Vec<_>>(), ["pre-vote", "backend-batch-limit"]);
        assert_eq!(
            args.of(new)[..3],
            [("peer-trusted-ca-file", Some("/ca.pem")), ("pre-vote", None), ("backend-batch-limit", Some("-1"))]
        );
    }

    #[test]
    fn no_reserved_flag_gets_through_and_no_value_into_an_error() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = ["-", "--", "=", " ", " ", "\t", "data-dir", "wal-dir", "a", "Zq9", "é", "'"];
        let mut refused = 0;
        for _ in 0..5000 {
            let text: String = (0..rng.usize(..8)).map(|_| rng.choice(pieces).unwrap()).collect();
            match ExtraArgs::parse(&text) {
                Ok(args) => assert!(args.of(EtcdVersion::DEFAULT).iter().all(|(name, _)| !RESERVED.contains(name))),
                Err(diagnostic) => {
                    assert!(!diagnostic.to_string().contains("Zq9"));
                    refused += usize::from(diagnostic.message.contains("can't hold"));
                }
            }
        }
        assert!(refused > 10);
    }
}
