//! Every flag of etcd's from 3.1 to 3.7, and when it was added, dropped or renamed.

use crate::model::EtcdVersion;

/// What becomes of a flag in some release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The release takes it, or this table has never heard of it.
    Accepted,
    /// It came with a later release. `earlier` is a flag that does the same in this one.
    NotYet {
        since: EtcdVersion,
        earlier: Option<&'static str>,
    },
    Dropped {
        since: EtcdVersion,
        successor: Option<Successor>,
    },
}

/// What took a dropped flag's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Successor {
    /// A flag that takes the same value.
    Renamed(&'static str),
    /// A flag that does the job with other values.
    Replaced(&'static str),
    /// A name for `--feature-gates`.
    Gate(&'static str),
}

impl Fate {
    /// Why the option is of no use, and what to do about it. Both follow the option's name in a message.
    pub fn explain(self) -> Option<(String, String)> {
        let (why, instead) = match self {
            Self::Accepted => return None,
            Self::NotYet { since, earlier } => (format!("came with etcd {since}"), earlier.map(Successor::Renamed)),
            Self::Dropped { since, successor } => {
                (format!("was dropped in etcd {}.{}", since.major, since.minor), successor)
            }
        };
        let fix = match instead {
            Some(Successor::Renamed(name)) => format!("rename it to `{name}`"),
            Some(Successor::Replaced(name)) => format!("use `{name}`, which takes other values"),
            Some(Successor::Gate(name)) => format!("set `{name}` in `feature-gates`"),
            None => "remove it".to_owned(),
        };
        Some((why, fix))
    }
}

impl EtcdVersion {
    /// The name of each flag that some release has.
    pub fn every_flag() -> impl Iterator<Item = &'static str> {
        FLAGS.iter().map(|flag| flag.name)
    }

    /// Looks up a flag, with or without its dashes, or an `ETCD_*` variable.
    ///
    /// etcd refuses to start with a flag that it lacks. It only warns of such a variable, whose setting is then lost.
    pub fn flag_fate(self, option: &str) -> Fate {
        let name = crate::model::flag_of(option).unwrap_or_else(|| option.trim_start_matches('-').to_owned());
        // Before 3.1 the table can't tell.
        let flag = FLAGS.iter().find(|flag| flag.name == name && self.minor() >= (3, 1));
        flag.map_or(Fate::Accepted, |flag| flag.fate(self))
    }
}

struct Flag {
    name: &'static str,
    /// The minor and patch version that brought it, for each minor that it was backported to and then for good.
    added: &'static [(u32, u32)],
    /// The first minor version without it.
    dropped: Option<u32>,
    successor: Option<Successor>,
}

impl Flag {
    fn is_in(&self, version: EtcdVersion) -> bool {
        self.awaited_by(version).is_none() && self.dropped.is_none_or(|minor| version.minor() < (3, minor))
    }

    /// The next release that has it, if this one is too early.
    fn awaited_by(&self, version: EtcdVersion) -> Option<EtcdVersion> {
        let releases = self.added.iter().map(|(minor, patch)| EtcdVersion::new(3, *minor, *patch));
        releases.into_iter().find(|release| release.minor() >= version.minor()).filter(|release| *release > version)
    }

    fn fate(&self, version: EtcdVersion) -> Fate {
        if let Some(since) = self.awaited_by(version) {
            let is_earlier =
                |flag: &&Self| flag.successor == Some(Successor::Renamed(self.name)) && flag.is_in(version);
            return Fate::NotYet { since, earlier: FLAGS.iter().find(is_earlier).map(|flag| flag.name) };
        }
        match self.dropped.filter(|_| !self.is_in(version)) {
            Some(minor) => Fate::Dropped { since: EtcdVersion::new(3, minor, 0), successor: self.successor },
            None => Fate::Accepted,
        }
    }

    const fn dropped(self, minor: u32) -> Self {
        Self { dropped: Some(minor), ..self }
    }

    const fn renamed(self, minor: u32, name: &'static str) -> Self {
        Self { successor: Some(Successor::Renamed(name)), ..self.dropped(minor) }
    }

    const fn replaced(self, minor: u32, name: &'static str) -> Self {
        Self { successor: Some(Successor::Replaced(name)), ..self.dropped(minor) }
    }

    const fn gated(self, minor: u32, gate: &'static str) -> Self {
        Self { successor: Some(Successor::Gate(gate)), ..self.dropped(minor) }
    }
}

const fn flag(name: &'static str, added: &'static [(u32, u32)]) -> Flag {
    Flag { name, added, dropped: None, successor: None }
}

/// Read from the flag definitions at each release's tag, up to 3.7.1.
#[rustfmt::skip]
const FLAGS: &[Flag] = &[
    flag("advertise-client-urls", &[(1, 0)]),
    flag("auth-token", &[(2, 0)]),
    flag("auth-token-ttl", &[(3, 23), (4, 10)]),
    flag("auto-compaction-mode", &[(3, 0)]),
    flag("auto-compaction-retention", &[(1, 0)]),
    flag("auto-tls", &[(1, 0)]),
    flag("backend-batch-interval", &[(4, 0)]),
    flag("backend-batch-limit", &[(4, 0)]),
    flag("backend-bbolt-freelist-type", &[(5, 0)]),
    flag("bcrypt-cost", &[(4, 0)]),
    flag("bootstrap-defrag-threshold-megabytes", &[(6, 0)]),
    flag("ca-file", &[(1, 0)]).renamed(4, "trusted-ca-file"),
    flag("cert-file", &[(1, 0)]),
    flag("cipher-suites", &[(2, 22), (3, 7)]),
    flag("client-cert-allowed-hostname", &[(4, 0)]),
    flag("client-cert-auth", &[(1, 0)]),
    flag("client-cert-file", &[(5, 0)]),
    flag("client-crl-file", &[(3, 0)]),
    flag("client-key-file", &[(5, 0)]),
    flag("compact-hash-check-time", &[(6, 0)]),
    flag("compaction-batch-limit", &[(6, 0)]),
    flag("compaction-sleep-interval", &[(6, 0)]),
    flag("config-file", &[(1, 0)]),
    flag("corrupt-check-time", &[(6, 0)]),
    flag("cors", &[(1, 0)]),
    flag("data-dir", &[(1, 0)]),
    flag("debug", &[(1, 0)]).replaced(5, "log-level"),
    flag("discovery", &[(1, 0)]).dropped(7),
    flag("discovery-cacert", &[(6, 0)]),
    flag("discovery-cert", &[(6, 0)]),
    flag("discovery-dial-timeout", &[(6, 0)]),
    flag("discovery-endpoints", &[(6, 0)]),
    flag("discovery-fallback", &[(1, 0)]),
    flag("discovery-insecure-skip-tls-verify", &[(6, 0)]),
    flag("discovery-insecure-transport", &[(6, 0)]),
    flag("discovery-keepalive-time", &[(6, 0)]),
    flag("discovery-keepalive-timeout", &[(6, 0)]),
    flag("discovery-key", &[(6, 0)]),
    flag("discovery-password", &[(6, 0)]),
    flag("discovery-proxy", &[(1, 0)]).dropped(7),
    flag("discovery-request-timeout", &[(6, 0)]),
    flag("discovery-srv", &[(1, 0)]),
    flag("discovery-srv-name", &[(4, 0)]),
    flag("discovery-token", &[(6, 0)]),
    flag("discovery-user", &[(6, 0)]),
    flag("distributed-tracing-address", &[(6, 0)]),
    flag("distributed-tracing-instance-id", &[(6, 0)]),
    flag("distributed-tracing-sampling-rate", &[(6, 0)]),
    flag("distributed-tracing-service-name", &[(6, 0)]),
    flag("downgrade-check-time", &[(6, 0)]),
    flag("election-timeout", &[(1, 0)]),
    flag("enable-distributed-tracing", &[(6, 0)]),
    flag("enable-grpc-gateway", &[(4, 0)]),
    flag("enable-log-rotation", &[(5, 0)]),
    flag("enable-pprof", &[(1, 0)]),
    flag("enable-v2", &[(2, 0)]).dropped(6),
    flag("experimental-backend-bbolt-freelist-type", &[(4, 0)]).renamed(5, "backend-bbolt-freelist-type"),
    flag("experimental-bootstrap-defrag-threshold-megabytes", &[(5, 0)]).renamed(7, "bootstrap-defrag-threshold-megabytes"),
    flag("experimental-compact-hash-check-enabled", &[(5, 5)]).gated(7, "CompactHashCheck"),
    flag("experimental-compact-hash-check-time", &[(5, 5)]).renamed(7, "compact-hash-check-time"),
    flag("experimental-compaction-batch-limit", &[(4, 0)]).renamed(7, "compaction-batch-limit"),
    flag("experimental-compaction-sleep-interval", &[(5, 16)]).renamed(7, "compaction-sleep-interval"),
    flag("experimental-corrupt-check-time", &[(3, 0)]).renamed(7, "corrupt-check-time"),
    flag("experimental-distributed-tracing-address", &[(5, 0)]).renamed(7, "distributed-tracing-address"),
    flag("experimental-distributed-tracing-instance-id", &[(5, 0)]).renamed(7, "distributed-tracing-instance-id"),
    flag("experimental-distributed-tracing-sampling-rate", &[(5, 11)]).renamed(7, "distributed-tracing-sampling-rate"),
    flag("experimental-distributed-tracing-service-name", &[(5, 0)]).renamed(7, "distributed-tracing-service-name"),
    flag("experimental-downgrade-check-time", &[(5, 0)]).renamed(7, "downgrade-check-time"),
    flag("experimental-enable-distributed-tracing", &[(5, 0)]).renamed(7, "enable-distributed-tracing"),
    flag("experimental-enable-lease-checkpoint", &[(4, 0)]).gated(7, "LeaseCheckpoint"),
    flag("experimental-enable-lease-checkpoint-persist", &[(4, 20), (5, 2)]).gated(7, "LeaseCheckpointPersist"),
    flag("experimental-enable-v2v3", &[(3, 0)]).dropped(6),
    flag("experimental-initial-corrupt-check", &[(3, 0)]).gated(7, "InitialCorruptCheck"),
    flag("experimental-memory-mlock", &[(5, 0)]).renamed(7, "memory-mlock"),
    flag("experimental-peer-skip-client-san-verification", &[(2, 28), (3, 16)]).renamed(7, "peer-skip-client-san-verification"),
    flag("experimental-snapshot-catchup-entries", &[(5, 14)]).renamed(7, "snapshot-catchup-entries"),
    flag("experimental-stop-grpc-service-on-defrag", &[(5, 14)]).gated(7, "StopGRPCServiceOnDefrag"),
    flag("experimental-txn-mode-write-with-shared-buffer", &[(5, 0)]).gated(7, "TxnModeWriteWithSharedBuffer"),
    flag("experimental-warning-apply-duration", &[(4, 16)]).renamed(7, "warning-apply-duration"),
    flag("experimental-warning-unary-request-duration", &[(6, 0)]).renamed(7, "warning-unary-request-duration"),
    flag("experimental-watch-progress-notify-interval", &[(4, 11)]).renamed(7, "watch-progress-notify-interval"),
    flag("feature-gates", &[(6, 0)]),
    flag("force-new-cluster", &[(1, 0)]),
    flag("grpc-keepalive-interval", &[(2, 10)]),
    flag("grpc-keepalive-min-time", &[(2, 10)]),
    flag("grpc-keepalive-timeout", &[(2, 10)]),
    flag("heartbeat-interval", &[(1, 0)]),
    flag("host-whitelist", &[(4, 0)]),
    flag("initial-advertise-peer-urls", &[(1, 0)]),
    flag("initial-cluster", &[(1, 0)]),
    flag("initial-cluster-state", &[(1, 0)]),
    flag("initial-cluster-token", &[(1, 0)]),
    flag("initial-election-tick-advance", &[(1, 14), (2, 19), (3, 4)]),
    flag("key-file", &[(1, 0)]),
    flag("listen-client-http-urls", &[(4, 25), (5, 8)]),
    flag("listen-client-urls", &[(1, 0)]),
    flag("listen-metrics-urls", &[(3, 0)]),
    flag("listen-peer-urls", &[(1, 0)]),
    flag("log-format", &[(6, 0)]),
    flag("log-level", &[(4, 0)]),
    flag("log-output", &[(1, 0)]).renamed(5, "log-outputs"),
    flag("log-outputs", &[(4, 0)]),
    flag("log-package-levels", &[(1, 0)]).replaced(5, "log-level"),
    flag("log-rotation-config-json", &[(5, 0)]),
    flag("logger", &[(4, 0)]),
    flag("max-concurrent-streams", &[(4, 20), (5, 5)]),
    flag("max-learners", &[(6, 0)]),
    flag("max-request-bytes", &[(2, 10)]),
    flag("max-snapshots", &[(1, 0)]),
    flag("max-txn-ops", &[(3, 0)]),
    flag("max-wals", &[(1, 0)]),
    flag("memory-mlock", &[(6, 0)]),
    flag("metrics", &[(1, 0)]),
    flag("name", &[(1, 0)]),
    flag("next-cluster-version-compatible", &[(4, 31)]).dropped(5),
    flag("peer-auto-tls", &[(1, 0)]),
    flag("peer-ca-file", &[(1, 0)]).renamed(4, "peer-trusted-ca-file"),
    flag("peer-cert-allowed-cn", &[(3, 0)]),
    flag("peer-cert-allowed-hostname", &[(4, 0)]),
    flag("peer-cert-file", &[(1, 0)]),
    flag("peer-client-cert-auth", &[(1, 0)]),
    flag("peer-client-cert-file", &[(5, 0)]),
    flag("peer-client-key-file", &[(5, 0)]),
    flag("peer-crl-file", &[(3, 0)]),
    flag("peer-key-file", &[(1, 0)]),
    flag("peer-skip-client-san-verification", &[(6, 0)]),
    flag("peer-trusted-ca-file", &[(1, 0)]),
    flag("pre-vote", &[(4, 0)]),
    flag("proxy", &[(1, 0)]).dropped(6),
    flag("proxy-dial-timeout", &[(1, 0)]).dropped(6),
    flag("proxy-failure-wait", &[(1, 0)]).dropped(6),
    flag("proxy-read-timeout", &[(1, 0)]).dropped(6),
    flag("proxy-refresh-interval", &[(1, 0)]).dropped(6),
    flag("proxy-write-timeout", &[(1, 0)]).dropped(6),
    flag("quota-backend-bytes", &[(1, 0)]),
    flag("raft-read-timeout", &[(5, 0)]),
    flag("raft-write-timeout", &[(5, 0)]),
    flag("self-signed-cert-validity", &[(5, 0)]),
    flag("snapshot-catchup-entries", &[(6, 0)]),
    flag("snapshot-count", &[(1, 0)]),
    flag("socket-reuse-address", &[(5, 0)]),
    flag("socket-reuse-port", &[(5, 0)]),
    flag("strict-reconfig-check", &[(1, 0)]),
    flag("tls-max-version", &[(4, 25), (5, 8)]),
    flag("tls-min-version", &[(4, 25), (5, 8)]),
    flag("trusted-ca-file", &[(1, 0)]),
    flag("unsafe-no-fsync", &[(4, 10)]),
    flag("v2-deprecation", &[(5, 0)]),
    flag("version", &[(1, 0)]),
    flag("wal-dir", &[(1, 0)]),
    flag("warning-apply-duration", &[(6, 0)]),
    flag("warning-unary-request-duration", &[(6, 0)]),
    flag("watch-progress-notify-interval", &[(6, 0)]),
];

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> EtcdVersion {
        text.parse().unwrap()
    }

    fn explained(option: &str, release: &str) -> String {
        version(release).flag_fate(option).explain().map_or_else(String::new, |(why, fix)| format!("{why}; {fix}"))
    }

    #[test]
    fn says_what_became_of_a_flag() {
        for (option, release, text) in [
            ("log-output", "3.4.23", ""),
            ("--log-output", "3.5.0", "was dropped in etcd 3.5; rename it to `log-outputs`"),
            ("ETCD_LOG_OUTPUTS", "3.3.15", "came with etcd 3.4.0; rename it to `log-output`"),
            ("debug", "3.6.1", "was dropped in etcd 3.5; use `log-level`, which takes other values"),
            ("enable-v2", "3.6.0", "was dropped in etcd 3.6; remove it"),
            (
                "experimental-initial-corrupt-check",
                "3.7.1",
                "was dropped in etcd 3.7; set `InitialCorruptCheck` in `feature-gates`",
            ),
            ("watch-progress-notify-interval", "3.4.3", "came with etcd 3.6.0; remove it"),
            ("heartbeat-interval", "3.1.0", ""),
            ("not-yet-invented", "3.7.1", ""),
            ("debug", "2.3.8", ""),
        ] {
            assert_eq!(explained(option, release), text, "{option} in {release}");
        }
    }

    #[test]
    fn a_backported_flag_is_missing_from_the_next_lines_first_releases() {
        for (release, since) in [("3.3.27", "3.4.25"), ("3.4.24", "3.4.25"), ("3.5.7", "3.5.8")] {
            let fate = Fate::NotYet { since: version(since), earlier: None };
            assert_eq!(version(release).flag_fate("tls-min-version"), fate);
        }
        for release in ["3.4.25", "3.5.8", "3.6.0", "4.0.0"] {
            assert_eq!(version(release).flag_fate("tls-min-version"), Fate::Accepted);
        }
    }

    #[test]
    fn a_successor_is_there_once_its_flag_has_gone() {
        assert!(FLAGS.is_sorted_by_key(|flag| flag.name));
        for flag in FLAGS {
            assert!(flag.added.is_sorted() && !flag.added.is_empty(), "{}", flag.name);
            if let Some(Successor::Renamed(name) | Successor::Replaced(name)) = flag.successor {
                assert_eq!(EtcdVersion::new(3, flag.dropped.unwrap(), 0).flag_fate(name), Fate::Accepted, "{name}");
            }
        }
    }

    #[test]
    fn every_dropped_flag_is_documented() {
        let page = include_str!("../../../../../docs/versions.md");
        for flag in FLAGS.iter().filter(|flag| flag.dropped.is_some()) {
            let is_plain = flag.dropped == Some(7) && matches!(flag.successor, Some(Successor::Renamed(_)));
            assert!(is_plain || page.contains(&format!("`{}`", flag.name)), "{}", flag.name);
        }
    }
}
