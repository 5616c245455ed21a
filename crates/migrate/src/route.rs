//! Plans the steps from one `version.txt` to another, with no I/O.

use std::fmt;

use quorate_core::model::{Code, Diagnostic, EtcdVersion};

use super::stamp::{Stamp, Storage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Runs a release until the cluster's version is its own.
    Pass(EtcdVersion),
    /// Has the data's own release take a Raft snapshot, so that the next one needn't replay what it can't read.
    Snapshot(EtcdVersion),
    /// Copies the v2 keys to the v3 store. It is a pass too.
    Convert(EtcdVersion),
    Restore {
        from: EtcdVersion,
        to: EtcdVersion,
    },
    /// Writes the keys into a fresh folder through the v2 API.
    Rebuild {
        from: Stamp,
        to: EtcdVersion,
    },
}

impl Step {
    /// Its name in JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Pass(_) => "upgrade",
            Self::Snapshot(_) => "snapshot",
            Self::Convert(_) => "convert",
            Self::Restore { .. } => "restore",
            Self::Rebuild { .. } => "rebuild",
        }
    }

    /// The release whose data it leaves.
    pub fn version(self) -> EtcdVersion {
        match self {
            Self::Pass(to)
            | Self::Snapshot(to)
            | Self::Convert(to)
            | Self::Restore { to, .. }
            | Self::Rebuild { to, .. } => to,
        }
    }

    /// Members that did this each for itself would end up with different histories.
    pub fn needs_a_lone_member(self) -> bool {
        matches!(self, Self::Convert(_) | Self::Rebuild { .. })
    }

    /// The releases whose server it starts.
    pub fn servers(self) -> Vec<EtcdVersion> {
        match self {
            Self::Pass(version) | Self::Snapshot(version) | Self::Convert(version) => vec![version],
            Self::Restore { from, .. } => vec![from],
            Self::Rebuild { from, to } => vec![from.version, to],
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pass(version) => write!(f, "start and stop etcd {version}"),
            Self::Snapshot(version) => {
                write!(f, "take a Raft snapshot with etcd {version}, for the next to start from")
            }
            Self::Convert(version) => write!(f, "copy the v2 keys to the v3 store with etcd {version}"),
            Self::Restore { from, to } => write!(f, "snapshot with etcd {from}, and restore with {to}"),
            Self::Rebuild { from, to } => {
                write!(f, "read the keys with etcd {}, and write them to a fresh v2 store with {to}", from.version)
            }
        }
    }
}

/// Whether the minor above the data's can read all that it would replay of the log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Log {
    Replayable,
    NeedsSnapshot,
}

/// The steps before the file is rewritten, using the releases in `bundled`.
pub fn plan(from: Stamp, to: Stamp, log: Log, bundled: &[EtcdVersion]) -> Result<Vec<Step>, Diagnostic> {
    let no_path = |why: String| Diagnostic::new(Code::Version, format!("can't migrate from {from} to {to}: {why}"));
    let pick = |wanted: EtcdVersion| {
        pick(wanted, bundled).ok_or_else(|| {
            no_path(format!("it takes etcd {}.{}, which isn't bundled", wanted.major, wanted.minor))
                .hint(format!("put etcd-{wanted} and etcdctl-{wanted} in --bin-dir, and in any --bundled-versions"))
        })
    };
    let (start, end) = (from.version, to.version);
    if start.minor() == end.minor() && from.storage == to.storage {
        return Ok(Vec::new());
    }
    if let Some(unknown) = [start, end].into_iter().find(|version| version.recommended().is_none()) {
        return Err(no_path(format!("Quorate doesn't know etcd {}.{}", unknown.major, unknown.minor)));
    }
    // A snapshot holds no v2 keys, so it is no way back for them.
    if to.storage == Storage::Etcd2 && (from.storage == Storage::Etcd3 || end < start) {
        return Ok(vec![Step::Rebuild { from: Stamp { version: pick(start)?, ..from }, to: pick(end)? }]);
    }

    let converts = from.storage != to.storage;
    let converter = EtcdVersion::minors().find(|minor| minor.minor() >= start.minor() && minor.can_migrate_v2_keys());
    if converts && converter.is_none() {
        let hint = "migrate to 3.4 with etcd2 storage first, and then to this target";
        return Err(no_path("etcd 3.4 is the last that can convert v2 keys".into()).hint(hint));
    }
    let mut steps = Vec::new();
    if log == Log::NeedsSnapshot && start.minor() < end.minor() {
        steps.push(Step::Snapshot(pick(start)?));
    }
    for minor in EtcdVersion::minors().filter(|minor| minor.minor() >= start.minor()) {
        let is_start = minor.minor() == start.minor();
        if converts && Some(minor) == converter {
            steps.push(Step::Convert(pick(if is_start { start } else { minor })?));
        } else if !is_start && minor.minor() < end.minor() {
            steps.push(Step::Pass(pick(minor)?));
        }
        // The conversion leaves the v2 keys where they were, and a restore is rid of them.
        let next = minor.next_minor().filter(|next| next.minor() <= end.minor());
        if converts && next.and_then(EtcdVersion::upgrade_step).is_some_and(|it| it.needs_no_v2_data) {
            steps.push(Step::Restore { from: pick(minor)?, to: pick(minor)? });
        }
    }
    if end.minor() < start.minor() {
        if let Some(previous) = start.previous_minor().filter(|_| start.way_back_to(end).is_none()) {
            return Err(no_path("a rollback goes back one minor version".into())
                .hint(format!("migrate to {}.{} first", previous.major, previous.minor)));
        }
        steps.push(Step::Restore { from: pick(start)?, to: pick(end)? });
    }
    Ok(steps)
}

/// That release, or else the newest of its minor.
pub fn pick(wanted: EtcdVersion, bundled: &[EtcdVersion]) -> Option<EtcdVersion> {
    let minor = bundled.iter().copied().filter(|version| version.minor() == wanted.minor());
    minor.max_by_key(|version| (*version == wanted, *version))
}

/// What etcd's makers advise against on this route.
pub fn warnings(from: Stamp, steps: &[Step], to: Stamp) -> Vec<String> {
    let releases: Vec<_> =
        [from.version].into_iter().chain(steps.iter().map(|step| step.version())).chain([to.version]).collect();
    let mut warnings = Vec::new();
    for (before, after) in releases.iter().zip(&releases[1..]).filter(|(before, after)| before != after) {
        warnings.extend(after.known_defect().map(|defect| format!("etcd {after} has a known defect: {defect}")));
        if let Some(patch) = after.missed_patch(*before) {
            warnings.push(format!("etcd {after} wants data that {patch} or later has run on, not {before}"));
        }
    }
    if to.storage == Storage::Etcd2 && to.version.minor() >= (3, 4) && from != to {
        warnings.push(format!("etcd {} serves the v2 API only with --enable-v2", to.version));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all() -> Vec<EtcdVersion> {
        EtcdVersion::minors().collect()
    }

    fn stamps() -> Vec<Stamp> {
        let both = |version| [Storage::Etcd2, Storage::Etcd3].map(|storage| Stamp::new(version, storage));
        EtcdVersion::minors().flat_map(both).flatten().collect()
    }

    fn route(from: &str, to: &str, bundled: &[EtcdVersion]) -> String {
        match plan(from.parse().unwrap(), to.parse().unwrap(), Log::Replayable, bundled) {
            Ok(steps) => {
                steps.iter().map(|it| format!("{} {}", it.word(), it.version())).collect::<Vec<_>>().join(", ")
            }
            Err(diagnostic) => diagnostic.message.split_once(": ").unwrap().1.to_owned(),
        }
    }

    #[test]
    fn routes() {
        for (from, to, expected) in [
            ("3.5.30/etcd3", "3.5.1/etcd3", ""),
            ("3.4.23/etcd3", "3.5.30/etcd3", ""),
            ("2.3.7/etcd2", "3.0.17/etcd2", ""),
            ("3.9.0/etcd3", "3.9.1/etcd3", ""),
            ("3.1.12/etcd3", "3.5.30/etcd3", "upgrade 3.2.32, upgrade 3.3.27, upgrade 3.4.45"),
            ("2.2.1/etcd2", "3.1.20/etcd3", "upgrade 2.3.8, convert 3.0.17"),
            ("3.3.27/etcd2", "3.3.27/etcd3", "convert 3.3.27"),
            ("3.3.27/etcd2", "3.2.32/etcd3", "convert 3.3.27, restore 3.2.32"),
            ("3.4.45/etcd2", "3.7.1/etcd3", "convert 3.4.45, upgrade 3.5.35, restore 3.5.35, upgrade 3.6.15"),
            ("3.7.1/etcd3", "3.6.14/etcd3", "restore 3.6.15"),
            ("3.0.17/etcd3", "2.2.1/etcd2", "rebuild 2.2.5"),
            ("3.3.27/etcd2", "3.2.32/etcd2", "rebuild 3.2.32"),
            ("3.5.33/etcd3", "3.3.27/etcd3", "a rollback goes back one minor version"),
            ("3.5.33/etcd2", "3.5.33/etcd3", "etcd 3.4 is the last that can convert v2 keys"),
            ("3.7.1/etcd3", "4.0.0/etcd3", "Quorate doesn't know etcd 4.0"),
            ("2.0.13/etcd2", "2.2.5/etcd2", "Quorate doesn't know etcd 2.0"),
        ] {
            assert_eq!(route(from, to, &all()), expected, "{from} to {to}");
        }
    }

    #[test]
    fn the_named_release_is_used_where_it_is_bundled() {
        let bundled = ["3.4.18", "3.4.23", "3.5.30"].map(|text| text.parse().unwrap());
        assert_eq!(route("3.5.1/etcd3", "3.4.18/etcd3", &bundled), "restore 3.4.18");
        assert_eq!(route("3.3.1/etcd3", "3.5.1/etcd3", &bundled), "upgrade 3.4.23");
        assert_eq!(route("3.2.1/etcd3", "3.5.1/etcd3", &bundled), "it takes etcd 3.3, which isn't bundled");
    }

    /// Follows the steps as etcd would, and panics at one that would lose keys or skip a version.
    fn follow(from: Stamp, steps: &[Step], to: Stamp) {
        let can_run = |data: EtcdVersion, server: EtcdVersion| {
            server.minor() == data.minor() || data.next_minor().is_some_and(|next| next.minor() == server.minor())
        };
        let (mut at, mut has_v2_keys) = (from, from.storage == Storage::Etcd2);
        for step in steps {
            let server = step.servers()[0];
            assert!(can_run(at.version, server) && (server.has_v2_api() || !has_v2_keys), "{from} to {to}: {step}");
            match *step {
                Step::Pass(_) | Step::Snapshot(_) => {}
                Step::Convert(version) => {
                    assert!(at.storage == Storage::Etcd2 && version.can_migrate_v2_keys());
                    at.storage = Storage::Etcd3;
                }
                Step::Restore { from, to } => {
                    assert!(at.storage == Storage::Etcd3 && can_run(to, from));
                    has_v2_keys = false;
                }
                Step::Rebuild { from, .. } => {
                    assert_eq!(from.storage, at.storage);
                    (at.storage, has_v2_keys) = (Storage::Etcd2, true);
                }
            }
            at.version = step.version();
        }
        assert!(at.storage == to.storage && can_run(at.version, to.version), "{from} to {to}");
        assert!(to.version.has_v2_api() || !has_v2_keys, "{from} to {to}");
    }

    #[test]
    fn every_pair_has_a_sound_route_or_a_reason() {
        assert_eq!(stamps().len(), 16);
        for (from, to) in stamps().into_iter().flat_map(|from| stamps().into_iter().map(move |to| (from, to))) {
            let is_far_back = to.version.major == from.version.major && to.version.minor + 1 < from.version.minor;
            let is_too_late = from.storage == Storage::Etcd2 && from.version.minor() == (3, 5);
            let has_path = to.storage == Storage::Etcd2 || !(is_far_back || is_too_late);
            let planned = plan(from, to, Log::Replayable, &all());
            assert_eq!(planned.is_ok(), has_path, "{from} to {to}");
            let Ok(steps) = planned else { continue };
            follow(from, &steps, to);
            for missing in steps.iter().flat_map(|step| step.servers()) {
                let rest: Vec<_> = EtcdVersion::minors().filter(|version| *version != missing).collect();
                assert_eq!(plan(from, to, Log::Replayable, &rest).unwrap_err().code, Code::Version);
            }
        }
    }

    #[test]
    fn warns_of_a_patch_that_is_too_old_or_defective() {
        let warned = |from: &str, to: &str| warnings(from.parse().unwrap(), &[], to.parse().unwrap()).join("\n");
        assert!(warned("3.5.21/etcd3", "3.6.14/etcd3").contains("3.5.32 or later"));
        assert!(warned("3.4.23/etcd3", "3.5.1/etcd3").contains("lose commits"));
        assert_eq!(warned("3.6.14/etcd3", "3.7.1/etcd3"), "");
    }
}
