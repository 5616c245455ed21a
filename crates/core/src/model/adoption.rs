//! What a cluster brought along when it was adopted, and a container as Docker describes it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::minors::{Fate, Successor};
use super::{Address, Identity, Listeners, Run, Schedule, Secret, Settings, Spec, State};

/// The part of the state that only an adopted cluster has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adoption {
    #[serde(rename = "kept")]
    pub inherited: Inherited,
    /// The containers that were found running the members, by Docker's id, and the services. Each stands in for one of ours that is out
    /// of date, so it is replaced, and put back, by the usual rules.
    pub containers: BTreeMap<String, Identity>,
}

/// What the members ran with, and the file didn't say. The file wins wherever it speaks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inherited {
    pub args: BTreeMap<String, Vec<String>>,
    pub env: BTreeMap<String, Secret>,
    pub binds: Vec<String>,
    /// Names in the members' certificates, which clients may dial.
    pub names: BTreeSet<Address>,
    pub nano_cpus: Option<i64>,
    pub memory: Option<i64>,
    pub schedule: Option<Schedule>,
    /// By the member's peer address.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub listeners: BTreeMap<Address, Listeners>,
}

impl Spec {
    /// The file with what an adopted cluster has kept. An option that the file's version lacks is set apart.
    pub fn with_inherited(&self, state: Option<&State>) -> Cow<'_, Self> {
        let Some((state, Adoption { inherited, .. })) = state.and_then(|it| Some((it, it.adoption.as_deref()?))) else {
            return Cow::Borrowed(self);
        };
        let running = state.release.as_ref();
        let version = self.image.resolve(running.map(|it| &it.image)).version().or(running.map(|it| it.version));
        let old = Settings { args: inherited.args.clone(), env: inherited.env.clone(), ..Settings::default() };
        let old = version.map_or(old.clone(), |version| old.fitted_to(version));

        let (file, mut spec) = (&self.settings, self.clone());
        let settings = &mut spec.settings;
        settings.args.extend(old.args.into_iter().filter(|(name, _)| !file.speaks_of(name)));
        settings.env.extend(old.env.into_iter().filter(|(name, _)| !file.speaks_of(name)));
        let lapses = |name: &String| {
            let has_no_name = |fate| matches!(fate, Fate::Dropped { successor, .. } if !matches!(successor, Some(Successor::Renamed(_))));
            version.is_some_and(|version| has_no_name(version.flag_fate(name))) && !file.speaks_of(name)
        };
        settings.lapsing_args.extend(inherited.args.clone().into_iter().filter(|(name, _)| lapses(name)));
        settings.lapsing_env.extend(inherited.env.clone().into_iter().filter(|(name, _)| lapses(name)));
        settings.binds.extend(inherited.binds.iter().filter(|bind| !file.has_bind_at(bind_target(bind))).cloned());
        settings.listeners.clone_from(&inherited.listeners);
        for Listeners { client, peer } in settings.listeners.values_mut() {
            client.retain(|_| !file.speaks_of("listen-client-urls"));
            peer.retain(|_| !file.speaks_of("listen-peer-urls"));
        }
        settings.extra_names.extend(inherited.names.iter().cloned());
        (settings.nano_cpus, settings.memory) =
            (file.nano_cpus.or(inherited.nano_cpus), file.memory.or(inherited.memory));
        let asked = self.backup.schedule.filter(|_| !self.backup.is_default);
        spec.backup.schedule = asked.or(inherited.schedule.filter(|_| !self.backup.is_off)).or(self.backup.schedule);
        Cow::Owned(spec)
    }
}

/// The path in the container, of a bind as Docker takes it.
pub(super) fn bind_target(bind: &str) -> &str {
    bind.split(':').nth(1).unwrap_or_default().trim_end_matches('/')
}

impl Settings {
    /// Whether the file sets a flag or variable, in either form, or names it with no value.
    pub fn speaks_of(&self, option: &str) -> bool {
        let flag = super::flag_of(option).unwrap_or_else(|| option.to_owned());
        self.env.contains_key(option)
            || self.is_set(&flag)
            || self.blank_args.contains(&flag)
            || (flag == "listen-metrics-urls" && self.metrics_urls.is_some())
            // The mode says what the retention means.
            || (flag.starts_with("auto-compaction-") && self.sets_compaction())
    }

    pub fn has_bind_at(&self, target: &str) -> bool {
        self.binds.iter().any(|bind| bind_target(bind) == target)
    }
}

/// A container with a member's name, whoever made it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installed {
    pub id: String,
    /// A service has its unit's name here.
    pub image: String,
    /// The program and its arguments.
    pub words: Vec<String>,
    pub env: BTreeMap<String, Secret>,
    pub mounts: Vec<Mounted>,
    pub user: String,
    pub nano_cpus: Option<i64>,
    pub memory: Option<i64>,
    pub run: Run,
    pub ending: Ending,
    pub maker: Maker,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mounted {
    /// The host's folder. `None` for a volume or a file system in memory.
    pub source: Option<String>,
    pub target: String,
    pub is_writable: bool,
}

/// What Docker does with a container that has exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    AlwaysRestarts,
    Deletes,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maker {
    Quorate,
    Rke,
    /// It is a service of systemd's, and no container.
    Systemd,
    Other,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ClusterId, ImageChoice, Keep, Release};

    fn inherited() -> State {
        let flags = [("election-timeout", "5000"), ("enable-v2", "true"), ("auto-compaction-retention", "0")];
        let inherited = Inherited {
            args: flags.map(|(name, value)| (name.to_owned(), vec![value.to_owned()])).into(),
            env: [("ETCD_SNAPSHOT_COUNT".to_owned(), Secret::new("9"))].into(),
            binds: vec!["/old:/keys:ro".to_owned()],
            schedule: Some(Schedule { every_seconds: 60, keep: Keep::Newest(1) }),
            ..Inherited::default()
        };
        let release = Some(Release::new("etcd:v3.5.33".parse().unwrap(), "3.5.33".parse().unwrap()));
        State {
            release,
            adoption: Some(Box::new(Adoption { inherited, ..Adoption::default() })),
            ..State::new(ClusterId(1))
        }
    }

    fn merged(edit: impl FnOnce(&mut Spec)) -> (String, Spec) {
        let mut spec = Spec::new("a", Vec::new());
        edit(&mut spec);
        let spec = spec.with_inherited(Some(&inherited())).into_owned();
        (spec.settings.option_values().iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" "), spec)
    }

    #[test]
    fn what_was_kept_fills_in_for_a_silent_file() {
        let (options, spec) = merged(|_| {});
        assert_eq!(options, "auto-compaction-retention election-timeout enable-v2 ETCD_SNAPSHOT_COUNT");
        assert_eq!((spec.settings.binds.len(), spec.backup.schedule.map(|it| it.every_seconds)), (1, Some(60)));
    }

    #[test]
    fn the_file_wins_in_any_form_and_a_later_version_drops_what_it_lacks() {
        let (options, spec) = merged(|spec| {
            spec.image = ImageChoice::Named("etcd:v3.6.14".parse().unwrap());
            spec.settings.args.insert("snapshot-count".into(), vec!["1".into()]);
            spec.settings.args.insert("auto-compaction-mode".into(), vec!["revision".into()]);
            spec.settings.blank_args.insert("election-timeout".into());
            spec.settings.binds.push("/new:/keys/".into());
            spec.backup.is_off = true;
        });
        assert_eq!(options, "auto-compaction-mode snapshot-count");
        let has_v2 = |minor| spec.settings.fitted_to(crate::model::EtcdVersion::new(3, minor, 14)).is_set("enable-v2");
        assert_eq!([has_v2(5), has_v2(6)], [true, false]);
        assert_eq!((spec.settings.binds, spec.backup.schedule), (vec!["/new:/keys/".to_owned()], None));
    }
}
