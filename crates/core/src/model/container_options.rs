//! The flags and variables that a container has, to name those that a restart changes.

use std::collections::{BTreeMap, BTreeSet};

use super::{Secret, options, variable};

/// Each flag by its name without dashes, and each variable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options(BTreeMap<String, Vec<Secret>>);

impl Options {
    /// It reads flags only in the form `--name=value`, which is Quorate's own.
    pub fn new(command: &[String], env: &BTreeMap<String, Secret>) -> Self {
        let flags = command.iter().filter_map(|word| word.strip_prefix("--")?.split_once('='));
        // etcd reads these only at its first start.
        let flags = flags.filter(|(name, _)| !name.starts_with("initial-cluster"));
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in flags.map(|(name, value)| (name.to_owned(), Secret::new(value))).chain(env.clone()) {
            all.entry(name).or_default().push(value);
        }
        Self(all)
    }

    /// The size at which etcd stops taking writes, unless that is turned off.
    pub fn quota(&self) -> Option<u64> {
        let values = self.0.get(options::QUOTA).or_else(|| self.0.get(&variable(options::QUOTA)));
        Some(options::quota(values.and_then(|it| it.last()).map(Secret::expose))).filter(|it| *it != u64::MAX)
    }

    /// An image sets variables of its own, so one that isn't etcd's counts only if the new container has it.
    pub fn changed_in<'a>(&'a self, new: &'a Self) -> BTreeSet<&'a str> {
        let is_etcds = |name: &&String| name.starts_with("ETCD_") || name.starts_with(char::is_lowercase);
        let names = self.0.keys().filter(is_etcds).chain(new.0.keys());
        names.filter(|name| self.0.get(*name) != new.0.get(*name)).map(String::as_str).collect()
    }
}
