//! What differs between etcd's minor versions, and what it takes to go from one to the next.

mod flags;

use std::ops::RangeInclusive;

pub use flags::{Fate, Successor};
use jiff::civil::{Date, date};

use super::{EtcdVersion, Minor};

const fn v3(minor: u32, patch: u32) -> EtcdVersion {
    EtcdVersion::new(3, minor, patch)
}

/// What must hold before members go up from the minor below.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UpgradeStep {
    /// The release of the minor below that etcd's makers ask every member to run first.
    pub from: EtcdVersion,
    /// The oldest with every fix that the upgrade step needs. `upgrade_images` may name it, for a mirror that lacks `from`.
    pub least: EtcdVersion,
    /// etcd won't start while its v2 store holds keys.
    pub needs_no_v2_data: bool,
    /// A cluster with authentication on can't roll.
    pub needs_auth_off: bool,
    /// The v2 API goes off unless `enable-v2` is set. Its keys stay.
    pub turns_v2_off: bool,
}

/// How a cluster goes back one minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WayBack {
    /// Members roll to the older release with [`WayBack::FLAG`]. Authentication must be off.
    CompatibleFlag,
    /// The Downgrade call lowers every member's storage version, and then members roll.
    DowngradeCall,
    /// A snapshot is restored with the older release's tool. It holds no v2 keys.
    Restore,
}

impl WayBack {
    pub const FLAG: &str = "next-cluster-version-compatible";
}

struct MinorInfo {
    /// The last release that this table knows, which serves as a step on the way to a later minor.
    recommended: EtcdVersion,
    upgrade_step: UpgradeStep,
    /// Whether the minor below can run a snapshot of this one. From 3.6 on, a snapshot names its storage version.
    restores_below: bool,
}

const fn from(version: EtcdVersion) -> UpgradeStep {
    UpgradeStep { from: version, least: version, needs_no_v2_data: false, needs_auth_off: false, turns_v2_off: false }
}

/// Oldest first, with no gaps.
const MINORS: &[MinorInfo] = &[
    MinorInfo {
        recommended: EtcdVersion::new(2, 2, 5),
        upgrade_step: from(EtcdVersion::new(2, 1, 0)),
        restores_below: false,
    },
    MinorInfo {
        recommended: EtcdVersion::new(2, 3, 8),
        upgrade_step: from(EtcdVersion::new(2, 2, 0)),
        restores_below: false,
    },
    MinorInfo { recommended: v3(0, 17), upgrade_step: from(EtcdVersion::new(2, 3, 0)), restores_below: false },
    MinorInfo { recommended: v3(1, 20), upgrade_step: from(v3(0, 0)), restores_below: true },
    MinorInfo { recommended: v3(2, 32), upgrade_step: from(v3(1, 0)), restores_below: true },
    MinorInfo { recommended: v3(3, 27), upgrade_step: from(v3(2, 0)), restores_below: true },
    MinorInfo {
        recommended: v3(4, 45),
        upgrade_step: UpgradeStep { turns_v2_off: true, ..from(v3(3, 0)) },
        restores_below: true,
    },
    MinorInfo {
        recommended: v3(5, 35),
        upgrade_step: UpgradeStep { needs_auth_off: true, ..from(v3(4, 0)) },
        restores_below: true,
    },
    // What 3.5.32 adds for the upgrade step is tools that find v2 data, and the first member's trial finds that too.
    MinorInfo {
        recommended: v3(6, 15),
        upgrade_step: UpgradeStep { least: v3(5, 26), needs_no_v2_data: true, ..from(v3(5, 32)) },
        restores_below: false,
    },
    MinorInfo { recommended: v3(7, 2), upgrade_step: from(v3(6, 11)), restores_below: false },
];

/// Releases that can lose data, or refuse to start, in ordinary use.
const DEFECTS: &[(RangeInclusive<EtcdVersion>, &str)] = &[
    (v3(2, 0)..=v3(2, 0), "its index can be corrupt after it loads a snapshot; 3.2.1 fixed that"),
    (v3(3, 23)..=v3(3, 24), "it won't start unless its data folder has mode 0700; 3.3.25 fixed that"),
    (v3(4, 10)..=v3(4, 12), "it won't start unless its data folder has mode 0700; 3.4.13 fixed that"),
    (v3(5, 0)..=v3(5, 2), "a member that is killed under load can silently lose commits; 3.5.3 fixed that"),
    (v3(5, 3)..=v3(5, 5), "a crash during defragmentation can make members' revisions differ; 3.5.6 fixed that"),
];

/// Faults that take rarer circumstances. A file may name these releases with no warning, and `doctor` tells of them.
const LESSER_DEFECTS: &[(RangeInclusive<EtcdVersion>, &str)] = &[
    (
        v3(4, 0)..=v3(4, 37),
        "a member that is defragmented as it receives a snapshot can be corrupted; 3.4.38 fixed that",
    ),
    (
        v3(5, 0)..=v3(5, 22),
        "a member that is defragmented as it receives a snapshot can be corrupted; 3.5.23 fixed that",
    ),
    (v3(6, 0)..=v3(6, 4), "a member that is defragmented as it receives a snapshot can be corrupted; 3.6.5 fixed that"),
];

/// The day from which each minor, and every earlier one, gets no more fixes. That of 3.5 is an expected one.
const ENDS_OF_LIFE: &[(Minor, Date)] = &[((3, 4), date(2026, 6, 1)), ((3, 5), date(2027, 8, 1))];

impl EtcdVersion {
    /// The recommended release of each minor that the table has, from 2.2 to 3.7.
    pub fn minors() -> impl DoubleEndedIterator<Item = Self> {
        MINORS.iter().map(|row| row.recommended)
    }

    fn row(self) -> Option<&'static MinorInfo> {
        MINORS.iter().find(|row| row.recommended.minor() == self.minor())
    }

    /// The release of this minor to pass through. `None` is a minor that the table lacks.
    pub fn recommended(self) -> Option<Self> {
        Some(self.row()?.recommended)
    }

    /// The recommended release of the minor above.
    pub fn next_minor(self) -> Option<Self> {
        self.row().and_then(|_| Self::minors().find(|next| next.minor() > self.minor()))
    }

    /// The recommended release of the minor below.
    pub fn previous_minor(self) -> Option<Self> {
        self.row().and_then(|_| Self::minors().rfind(|previous| previous.minor() < self.minor()))
    }

    /// What it takes to come up to this minor.
    pub fn upgrade_step(self) -> Option<UpgradeStep> {
        Some(self.row()?.upgrade_step)
    }

    /// The release that etcd's makers want to have run before this one, if `before` is an earlier patch of it.
    pub fn missed_patch(self, before: Self) -> Option<Self> {
        self.upgrade_step().map(|step| step.from).filter(|from| from.minor() == before.minor() && before < *from)
    }

    /// The best way for a running cluster to go back to `older`. There is none unless that is of the minor below.
    pub fn way_back_to(self, older: Self) -> Option<WayBack> {
        self.previous_minor().filter(|previous| previous.minor() == older.minor())?;
        match self.minor() {
            // 3.5 has the Downgrade call too, but a member that has taken it never starts again.
            (3, 5) if older.can_follow_newer() => Some(WayBack::CompatibleFlag),
            minor if minor >= (3, 6) => Some(WayBack::DowngradeCall),
            _ => self.row()?.restores_below.then_some(WayBack::Restore),
        }
    }

    /// Why this release should be avoided.
    pub fn known_defect(self) -> Option<&'static str> {
        DEFECTS.iter().find(|(releases, _)| releases.contains(&self)).map(|(_, defect)| *defect)
    }

    /// The worst that is known of this release.
    pub fn any_defect(self) -> Option<&'static str> {
        let lesser = || LESSER_DEFECTS.iter().find(|(releases, _)| releases.contains(&self)).map(|(_, defect)| *defect);
        self.known_defect().or_else(lesser)
    }

    /// A warning, if its minor is past its end of life on that day.
    pub fn end_of_life(self, today: Date) -> Option<String> {
        let has_ended = ENDS_OF_LIFE.iter().any(|(minor, end)| self.minor() <= *minor && *end <= today);
        has_ended.then(|| format!("etcd {}.{} is past its end of life, and gets no more fixes", self.major, self.minor))
    }

    /// Whether the minor below can leave entries in the log that this one panics at. 3.6 can't replay a client's v2
    /// request, and 3.7 can't replay those with which members up to 3.5 announce themselves.
    pub fn needs_raft_snapshot_first(self) -> bool {
        matches!(self.minor(), (3, 6 | 7))
    }

    /// Whether its JWTs ever expire.
    pub fn has_expiring_tokens(self) -> bool {
        self.minor() >= (3, 4)
    }

    /// Whether a failed login says if authentication is on. 3.1 turns every login away in the same words.
    pub fn tells_of_auth(self) -> bool {
        self.minor() > (3, 1)
    }

    /// The program in etcd's image that restores a snapshot. In 3.5 both do, and Kubernetes' images have only etcdctl.
    pub fn restore_tool(self) -> &'static str {
        if self.minor() > (3, 5) { "/usr/local/bin/etcdutl" } else { "/usr/local/bin/etcdctl" }
    }

    /// Whether it has [`WayBack::FLAG`].
    pub fn can_follow_newer(self) -> bool {
        self.minor() == (3, 4) && self.patch >= 32
    }

    /// Whether its restore takes `--bump-revision` and `--mark-compacted`.
    pub fn can_bump_revision(self) -> bool {
        self.has_backport(v3(4, 27), v3(5, 10))
    }

    pub fn restore_takes_wal_dir(self) -> bool {
        self.minor() >= (3, 3)
    }

    pub fn can_move_leader(self) -> bool {
        self.minor() >= (3, 3)
    }

    /// Older versions leave the field out of Status, which then reads as 0.
    pub fn reports_applied_index(self) -> bool {
        self.minor() >= (3, 4)
    }

    /// Whether it reads its certificate and key at each handshake. 3.2.0 began to, but not for a client that dials an IP.
    pub fn rereads_leaves(self) -> bool {
        self.has_backport(v3(2, 19), v3(3, 4))
    }

    /// Whether it can serve the v2 API, given `enable-v2` where that is off by default.
    pub fn has_v2_api(self) -> bool {
        self.minor() < (3, 6)
    }

    /// Whether `etcdctl migrate` is there to copy v2 keys into the v3 store.
    pub fn can_migrate_v2_keys(self) -> bool {
        ((3, 0)..=(3, 4)).contains(&self.minor())
    }

    /// For a change that came with `since`, and with `backport` in the minor below.
    fn has_backport(self, backport: Self, since: Self) -> bool {
        self >= since || (self.minor() == backport.minor() && self >= backport)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recommended_releases_make_a_road_and_are_documented() {
        let page = include_str!("../../../../../docs/versions.md");
        for version in EtcdVersion::minors() {
            assert_eq!(version.known_defect(), None);
            assert_eq!(version.any_defect(), None);
            assert!(page.contains(&format!("| {}.{} | {version} |", version.major, version.minor)), "{version}");
            if let Some(next) = version.next_minor() {
                let from = next.upgrade_step().unwrap().from;
                assert!(from.minor() == version.minor() && from <= version, "{next}");
                assert_eq!(next.previous_minor(), Some(version));
            }
        }
        assert_eq!(EtcdVersion::DEFAULT.recommended(), Some(EtcdVersion::DEFAULT));
        for unknown in [EtcdVersion::new(2, 1, 0), EtcdVersion::new(2, 4, 0), v3(8, 0)] {
            assert_eq!((unknown.next_minor(), unknown.previous_minor(), unknown.upgrade_step()), (None, None, None));
        }
    }

    #[test]
    fn the_way_back_depends_on_both_ends() {
        for (newer, older, way) in [
            (v3(5, 30), v3(4, 32), Some(WayBack::CompatibleFlag)),
            (v3(5, 30), v3(4, 23), Some(WayBack::Restore)),
            (v3(2, 21), v3(1, 16), Some(WayBack::Restore)),
            (v3(6, 0), v3(5, 33), Some(WayBack::DowngradeCall)),
            (v3(7, 1), v3(6, 14), Some(WayBack::DowngradeCall)),
            (v3(5, 30), v3(3, 27), None),
            (v3(5, 30), v3(5, 16), None),
            (v3(0, 17), EtcdVersion::new(2, 3, 8), None),
            (v3(8, 0), v3(7, 1), None),
        ] {
            assert_eq!(newer.way_back_to(older), way, "{newer} to {older}");
        }
    }

    #[test]
    fn a_backport_skips_the_next_lines_first_releases() {
        let releases = [v3(3, 27), v3(4, 26), v3(4, 27), v3(5, 9), v3(5, 10), v3(6, 0)];
        assert_eq!(releases.map(EtcdVersion::can_bump_revision), [false, false, true, false, true, true]);
        let releases = [v3(1, 20), v3(2, 18), v3(2, 19), v3(3, 3), v3(3, 4), v3(4, 0)];
        assert_eq!(releases.map(EtcdVersion::rereads_leaves), [false, false, true, false, true, true]);
    }

    #[test]
    fn a_line_ends_on_its_day() {
        let ended = |today| [3, 4, 5, 6].map(|minor| v3(minor, 9).end_of_life(today).is_some());
        assert_eq!(ended(date(2026, 6, 1)), [true, true, false, false]);
        assert_eq!(ended(date(2027, 8, 1)), [true, true, true, false]);
    }

    #[test]
    fn defects_end_with_their_fix() {
        let releases = [v3(4, 9), v3(4, 12), v3(4, 13), v3(5, 0), v3(5, 5), v3(5, 6)];
        assert_eq!(releases.map(|it| it.known_defect().is_some()), [false, true, false, true, true, false]);
    }
}
