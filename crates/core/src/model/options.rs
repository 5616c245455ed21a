//! Finds what etcd would refuse in a set of options: a name, a value, or two that don't go together.
//!
//! An option is a flag without its dashes, or an `ETCD_*` variable. No value is shown, since one may be a secret.

use super::{EtcdVersion, Fate, Successor, flag_of, go};

pub const QUOTA: &str = "quota-backend-bytes";
const HEARTBEAT: &str = "heartbeat-interval";
const ELECTION: &str = "election-timeout";
const GATES: &str = "feature-gates";
const LONGEST_ELECTION: i128 = 50_000;

/// Flags by the type of their value, without the `experimental-` that some have had.
const SWITCHES: &str = "auto-tls client-cert-auth compact-hash-check-enabled debug enable-distributed-tracing \
    enable-grpc-gateway enable-lease-checkpoint enable-lease-checkpoint-persist enable-log-rotation enable-pprof \
    enable-v2 force-new-cluster initial-corrupt-check initial-election-tick-advance memory-mlock \
    next-cluster-version-compatible peer-auto-tls peer-client-cert-auth peer-skip-client-san-verification pre-vote \
    socket-reuse-address socket-reuse-port stop-grpc-service-on-defrag strict-reconfig-check \
    txn-mode-write-with-shared-buffer unsafe-no-fsync";
const COUNTS: &str = "auth-token-ttl bcrypt-cost bootstrap-defrag-threshold-megabytes max-concurrent-streams \
    max-request-bytes max-snapshots max-txn-ops max-wals self-signed-cert-validity snapshot-catchup-entries \
    snapshot-count";
const INTEGERS: &str = "backend-batch-limit compaction-batch-limit distributed-tracing-sampling-rate max-learners";
const DURATIONS: &str = "backend-batch-interval compact-hash-check-time compaction-sleep-interval corrupt-check-time \
    downgrade-check-time grpc-keepalive-interval grpc-keepalive-min-time grpc-keepalive-timeout raft-read-timeout \
    raft-write-timeout warning-apply-duration warning-unary-request-duration watch-progress-notify-interval";

/// Each name that `feature-gates` takes, and the minor version that brought it.
const FEATURES: &[(&str, u32)] = &[
    ("AllAlpha", 6),
    ("AllBeta", 6),
    ("CompactHashCheck", 6),
    ("FastLeaseKeepAlive", 7),
    ("InitialCorruptCheck", 6),
    ("LeaseCheckpoint", 6),
    ("LeaseCheckpointPersist", 6),
    ("PriorityRequest", 7),
    ("SetMemberLocalAddr", 6),
    ("StopGRPCServiceOnDefrag", 6),
    ("TxnModeWriteWithSharedBuffer", 6),
];

/// Why etcd would refuse an option.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// As it was given.
    pub option: String,
    pub message: String,
    pub hint: String,
    /// False where a release that is newer than the tables may take it.
    pub is_certain: bool,
}

/// The size above which etcd takes no writes, given the value of [`QUOTA`]. A negative one turns the quota off.
pub fn quota(value: Option<&str>) -> u64 {
    value.and_then(go::integer).filter(|bytes| *bytes != 0).map_or(2 << 30, |it| it.try_into().unwrap_or(u64::MAX))
}

fn flag(option: &str) -> String {
    flag_of(option).unwrap_or_else(|| option.to_owned())
}

/// Whether any release has this option.
pub fn is_known(option: &str) -> bool {
    let flag = flag(option);
    EtcdVersion::every_flag().any(|name| name == flag)
}

/// The flag that an unknown option was most likely meant to be.
pub fn likely_flag(option: &str) -> Option<&'static str> {
    let flag = flag(option);
    let distances = EtcdVersion::every_flag().map(|name| (strsim::osa_distance(&flag, name), name));
    distances.min().filter(|(distance, _)| *distance <= flag.len() / 5).map(|(_, name)| name)
}

/// Checks options, each with its value. With no `version`, it finds only what every release would refuse.
///
/// etcd passes over a variable that it has never had, and so does this.
pub fn faults(given: &[(&str, &str)], version: Option<EtcdVersion>) -> Vec<Fault> {
    let last = version.map(EtcdVersion::recommended);
    let knows_minor = version.is_none_or(|version| version.minor() >= (3, 1)) && last != Some(None);
    let knows_release = knows_minor && version <= last.flatten();
    let mut faults = Vec::new();
    let mut add = |option: &str, (why, hint): (String, String), is_certain| {
        faults.push(Fault { option: option.to_owned(), message: format!("`{option}` {why}"), hint, is_certain });
    };
    let mut options = Options { sound: Vec::new(), version };
    for &(option, value) in given {
        let fate = version.map_or(Fate::Accepted, |version| version.flag_fate(option));
        if let Some(lack) = fate.explain() {
            add(option, lack, knows_release || matches!(fate, Fate::Dropped { .. }));
        } else if !is_known(option) && flag_of(option).is_none() {
            let hint = likely_flag(option).map_or("remove it".to_owned(), |name| format!("did you mean `{name}`?"));
            let why = if knows_release { "is no flag of etcd's" } else { "is no flag that Quorate knows" };
            add(option, (why.to_owned(), hint), knows_release);
        } else if let Some(form) = expected_form(&flag(option), value, version) {
            add(option, ("has a value that etcd refuses".to_owned(), format!("give {form}")), knows_minor);
        } else {
            options.sound.push((option, value));
        }
    }
    // A timeout that is refused would be taken for etcd's default.
    let is_refused = |it: &(&str, &str)| [HEARTBEAT, ELECTION].contains(&&*flag(it.0)) && !options.sound.contains(it);
    let timeouts = options.timeouts().filter(|_| !given.iter().any(is_refused));
    for (option, why, hint) in
        [timeouts, options.tls(), options.checkpoints(), options.two_spellings()].into_iter().flatten()
    {
        add(option, (why, hint), knows_minor);
    }
    faults
}

/// What a new cluster with these options runs when its file names no version: the line below the default, if only
/// that takes them.
pub fn default_version(given: &[(&str, &str)]) -> EtcdVersion {
    let suits = |version: &EtcdVersion| faults(given, Some(*version)).is_empty();
    let older = EtcdVersion::DEFAULT.previous_minor().filter(suits);
    older.filter(|_| !suits(&EtcdVersion::DEFAULT)).unwrap_or(EtcdVersion::DEFAULT)
}

/// What the value should look like, if it doesn't.
fn expected_form(flag: &str, value: &str, version: Option<EtcdVersion>) -> Option<String> {
    let is_in = |list: &str| list.split(' ').any(|name| name == flag.trim_start_matches("experimental-"));
    let is_from = |minor| version.is_none_or(|version| version.minor() >= (3, minor));
    let number = go::integer(value);
    let is_duration = value == "0" || go::nanoseconds(value.trim_start_matches(['+', '-'])).is_some();
    let one_of = |value: &str, words: &[&str]| (value.is_empty() || words.contains(&value), words.join(" or "));
    let (is_right, form) = match flag {
        QUOTA => (number.is_some(), "a number of bytes with no unit, such as 8589934592 for 8 GiB".to_owned()),
        HEARTBEAT | ELECTION => (number > Some(0), "a number of milliseconds with no unit".to_owned()),
        "auto-compaction-retention" if is_from(3) => {
            (value.parse::<u64>().is_ok() || is_duration, "a number, or a time such as 30m or 72h".to_owned())
        }
        "auto-compaction-retention" => (number.is_some(), "a number of hours".to_owned()),
        "auto-compaction-mode" => one_of(value, &["periodic", "revision"]),
        "tls-min-version" | "tls-max-version" => one_of(value, &["TLS1.2", "TLS1.3"]),
        "log-format" => one_of(value, &["json", "console"]),
        "log-level" => {
            let level = if is_from(5) { value.to_lowercase() } else { value.to_owned() };
            one_of(&level, &["debug", "info", "warn", "error", "dpanic", "panic", "fatal"])
        }
        "logger" if version.is_some() && is_from(5) => one_of(value, &["zap"]),
        "logger" => one_of(value, &["zap", "capnslog"]),
        "v2-deprecation" if version.is_some() && is_from(6) => {
            one_of(value, &["write-only", "write-only-skip-check", "write-only-drop-data", "gone"])
        }
        GATES => {
            let known: Vec<_> = FEATURES.iter().filter(|(_, since)| is_from(*since)).map(|(name, _)| *name).collect();
            let is_right = gates(value).all(|(name, switch)| known.contains(&name) && switch.is_some());
            (is_right, format!("NAME=true or NAME=false with commas between, for any of {}", known.join(", ")))
        }
        _ if is_in(SWITCHES) => (go::switch(value).is_some(), "true or false".to_owned()),
        _ if is_in(COUNTS) => (number >= Some(0), "a whole number from 0 up, with no unit".to_owned()),
        _ if is_in(INTEGERS) => (number.is_some(), "a whole number with no unit".to_owned()),
        _ if is_in(DURATIONS) => (is_duration, "a time with its unit, such as 500ms or 1h30m".to_owned()),
        _ => return None,
    };
    (!is_right).then_some(form)
}

fn gates(value: &str) -> impl Iterator<Item = (&str, Option<bool>)> {
    let pairs = value.split(',').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(name, switch)| (name.trim(), go::switch(switch.trim())))
}

/// The option to blame, why, and what to do.
type Conflict<'a> = Option<(&'a str, String, String)>;

/// Options that etcd would take one by one.
struct Options<'a> {
    sound: Vec<(&'a str, &'a str)>,
    version: Option<EtcdVersion>,
}

impl<'a> Options<'a> {
    /// The option as it was given, and the value that counts.
    fn get(&self, name: &str) -> Option<(&'a str, &'a str)> {
        self.sound.iter().copied().rfind(|(option, value)| flag(option) == name && !value.is_empty())
    }

    fn gate(&self, name: &str) -> Option<(&'a str, bool)> {
        let (option, value) = self.get(GATES)?;
        Some((option, gates(value).find(|(other, _)| *other == name)?.1?))
    }

    fn timeouts(&self) -> Conflict<'a> {
        let number = |name, default| self.get(name).and_then(|(_, value)| go::integer(value)).unwrap_or(default);
        let (heartbeat, election) = (number(HEARTBEAT, 100), number(ELECTION, 1000));
        if election > LONGEST_ELECTION {
            return Some((self.get(ELECTION)?.0, format!("is above {LONGEST_ELECTION}"), "lower it".to_owned()));
        }
        let why = match (self.get(HEARTBEAT), self.get(ELECTION)) {
            _ if election >= 5 * heartbeat => return None,
            (_, None) => format!("is more than a fifth of `{ELECTION}`, which is 1000 by default"),
            (None, _) => format!("is less than five times `{HEARTBEAT}`, which is 100 by default"),
            _ => format!("is more than a fifth of `{ELECTION}`"),
        };
        let (option, _) = self.get(HEARTBEAT).or(self.get(ELECTION))?;
        Some((option, why, format!("set both; etcd advises an `{ELECTION}` of ten times the `{HEARTBEAT}`")))
    }

    fn tls(&self) -> Conflict<'a> {
        let (option, _) = self.get("tls-min-version").filter(|(_, least)| *least == "TLS1.3")?;
        let most = self.get("tls-max-version").filter(|(_, most)| *most == "TLS1.2");
        let (other, _) = most.or(self.get("cipher-suites"))?;
        Some((option, format!("leaves only TLS 1.3, which `{other}` doesn't go with"), "remove one of them".to_owned()))
    }

    fn checkpoints(&self) -> Conflict<'a> {
        let turned_on = |name, gate| {
            let as_flag = self.get(name).and_then(|(option, value)| Some((option, go::switch(value)?)));
            as_flag.or(self.gate(gate)).filter(|(_, is_on)| *is_on)
        };
        let (option, _) = turned_on("experimental-enable-lease-checkpoint-persist", "LeaseCheckpointPersist")?;
        let why = "persists the checkpoints of leases, which are off".to_owned();
        let is_off = turned_on("experimental-enable-lease-checkpoint", "LeaseCheckpoint").is_none();
        is_off.then(|| (option, why, "turn those on too".to_owned()))
    }

    /// 3.6 has the flags that 3.7 drops, beside their successors.
    fn two_spellings(&self) -> Conflict<'a> {
        let next = self.version.filter(|version| version.minor() == (3, 6))?.next_minor()?;
        self.sound.iter().find_map(|&(option, _)| {
            let other = match next.flag_fate(option) {
                Fate::Dropped { successor: Some(Successor::Renamed(name)), .. } => self.get(name)?.0,
                Fate::Dropped { successor: Some(Successor::Gate(name)), .. } => self.gate(name)?.0,
                _ => return None,
            };
            Some((option, format!("sets what `{other}` sets too"), "remove it".to_owned()))
        })
    }
}

impl super::Settings {
    /// Drops an option, whether it was given as a flag or as a variable.
    pub fn unset(&mut self, flag: &str) {
        self.args.remove(flag);
        self.env.remove(&super::variable(flag));
    }

    /// The user's flags and the variables that stand for flags, each once for each value.
    pub fn option_values(&self) -> Vec<(&str, &str)> {
        let flags = self.args.iter().flat_map(|(name, values)| values.iter().map(|value| (name.as_str(), &**value)));
        let variables = self.env.iter().map(|(name, value)| (name.as_str(), value.expose()));
        // etcd takes an empty variable for none.
        flags.chain(variables.filter(|(name, value)| flag_of(name).is_some() && !value.is_empty())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_typed_flag_is_in_the_table() {
        for name in [SWITCHES, COUNTS, INTEGERS, DURATIONS].iter().flat_map(|list| list.split(' ')) {
            assert!(is_known(name) || is_known(&format!("experimental-{name}")), "{name}");
        }
    }

    #[test]
    fn the_quota_is_read_as_etcd_reads_it() {
        let values = [None, Some("0"), Some("4096"), Some("0x1000"), Some("010"), Some("4_096"), Some("-1")];
        assert_eq!(values.map(quota), [2 << 30, 2 << 30, 4096, 4096, 8, 4096, u64::MAX]);
    }
}
