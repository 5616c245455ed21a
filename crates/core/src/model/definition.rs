//! Which defaults a cluster's containers are made with, and the flags that definition 2 adds to the first.

use std::borrow::Cow;

use super::{EtcdVersion, Fate, KeyPaths, MemberInstance, Node, Secret, Settings, variable};

/// The newest set of defaults. A cluster keeps the one that it has, so a newer Quorate restarts nothing.
pub const DEFINITION: u32 = 2;

/// The common name of every member's peer certificate. No client's name may have a space.
pub const PEER_NAME: &str = "quorate peer";

const GATES: &str = "feature-gates";
const COMPACTION_MODE: &str = "auto-compaction-mode";
const COMPACTION_RETENTION: &str = "auto-compaction-retention";

/// The defaults that a container is made with. A later one sorts after an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Definition {
    pub number: u32,
    /// Whether the peer port demands [`PEER_NAME`]. It can't while any member shows a certificate without that name, as
    /// during an adoption or with certificates that were signed elsewhere.
    pub has_peer_name: bool,
}

impl Definition {
    pub const FIRST: Self = Self { number: 1, has_peer_name: false };
    pub const LATEST: Self = Self { number: DEFINITION, has_peer_name: true };

    /// Whether its members need a revocation list and a key for tokens among their keys.
    pub fn needs_crl(self) -> bool {
        self.number >= 2
    }

    /// Why a member of this definition takes a revoked certificate all the same, if it does.
    pub fn why_no_crl(self, settings: &Settings, version: EtcdVersion) -> Option<String> {
        if !self.needs_crl() {
            Some(format!("it runs definition {}, which has no revocation list", self.number))
        } else if version.flag_fate("client-crl-file") != Fate::Accepted {
            Some(format!("etcd {version} reads no revocation list"))
        } else {
            let flag = ["client-crl-file", "peer-crl-file"].into_iter().find(|flag| settings.is_set(flag))?;
            Some(format!("`{flag}` names another revocation list than Quorate's"))
        }
    }

    /// The user's settings, with this definition's flags wherever the user is silent.
    pub(super) fn apply<'a>(
        self,
        user: &'a Settings,
        node: &Node,
        instance: &MemberInstance,
        version: EtcdVersion,
    ) -> Cow<'a, Settings> {
        if self.number < 2 {
            return Cow::Borrowed(user);
        }
        let keys = KeyPaths(&instance.keys_dir);
        let mut ours = vec![("client-crl-file", keys.leaf(KeyPaths::CRL)), ("peer-crl-file", keys.leaf(KeyPaths::CRL))];
        // An etcd that reads its leaves only when it starts would go on showing one without the name.
        if self.has_peer_name && version.rereads_leaves() {
            ours.push(("peer-cert-allowed-cn", PEER_NAME.to_owned()));
        }
        ours.extend(tokens(user, &keys, version));
        ours.extend(other_half_of_compaction(user));
        if user.metrics_urls.is_none() {
            ours.push(("listen-metrics-urls", user.default_metrics_urls(node).join(",")));
        }
        let (checks, gates) = corruption_checks(user, version);

        let mut all = user.clone();
        let ours = ours.into_iter().chain(checks);
        let unset = ours.filter(|(name, _)| !user.is_set(name) && version.flag_fate(name) == Fate::Accepted);
        all.args.extend(unset.map(|(name, value)| (name.to_owned(), vec![value])));
        add_gates(&mut all, &gates);
        Cow::Owned(all)
    }
}

/// A simple token lives in one member's memory, and a JWT is good on every member and through restarts.
fn tokens(user: &Settings, keys: &KeyPaths, version: EtcdVersion) -> Option<(&'static str, String)> {
    let key = keys.leaf(KeyPaths::TOKEN_KEY);
    // etcd applies `auth-token-ttl` to simple tokens alone.
    let seconds = user.value("auth-token-ttl").and_then(super::go::integer).filter(|seconds| *seconds > 0);
    // Patroni before 4.1.1 gives up its lead for good when a token expires. An edit of any user still ends them all.
    let usual = if user.has_passwords { 10 * 365 * 24 * 3600 } else { 300 };
    let value = format!("jwt,priv-key={key},sign-method=HS256,ttl={}s", seconds.unwrap_or(usual));
    // etcd can't parse an option whose value has an equals sign.
    (version.has_expiring_tokens() && !key.contains('=')).then_some(("auth-token", value))
}

/// With a mode and no retention, etcd compacts nothing.
fn other_half_of_compaction(user: &Settings) -> Option<(&'static str, String)> {
    let retention = if user.value(COMPACTION_MODE)? == "revision" { "10000" } else { "1h" };
    Some((COMPACTION_RETENTION, retention.to_owned()))
}

/// The flags, and the feature gates, that have etcd compare its members' data at each start and periodically.
fn corruption_checks(user: &Settings, version: EtcdVersion) -> (Vec<(&'static str, String)>, Vec<&'static str>) {
    const SWITCHES: [(&str, &str); 2] = [
        ("experimental-initial-corrupt-check", "InitialCorruptCheck"),
        ("experimental-compact-hash-check-enabled", "CompactHashCheck"),
    ];
    const OLD_PERIOD: &str = "experimental-corrupt-check-time";
    // The check after each compaction costs nothing, but an idle cluster never compacts. This one reads all the data.
    let period = |flag| (flag, "6h".to_owned());
    if version < EtcdVersion::new(3, 4, 4) {
        // Its checks dial peers with no certificate, so they only delay the start.
        (Vec::new(), Vec::new())
    } else if version.minor() < (3, 6) {
        let switches = SWITCHES.into_iter().map(|(flag, _)| (flag, "true".to_owned()));
        (switches.chain([period(OLD_PERIOD)]).collect(), Vec::new())
    } else {
        // 3.6 takes both spellings, but not at once.
        let is_open =
            |(flag, gate): &(&str, &str)| !user.is_set(flag) && !user.value(GATES).is_some_and(|it| it.contains(gate));
        let flags = (!user.is_set(OLD_PERIOD)).then(|| period("corrupt-check-time"));
        (flags.into_iter().collect(), SWITCHES.into_iter().filter(is_open).map(|(_, gate)| gate).collect())
    }
}

/// The user's gates stay, in the form that they were given in: etcd refuses a flag beside its variable.
fn add_gates(settings: &mut Settings, gates: &[&str]) {
    if gates.is_empty() {
        return;
    }
    let given = settings.value(GATES).filter(|given| !given.is_empty()).map(str::to_owned);
    let all: Vec<_> = given.into_iter().chain(gates.iter().map(|gate| format!("{gate}=true"))).collect();
    if let Some(value) = settings.env.get_mut(&variable(GATES)) {
        *value = Secret::new(all.join(","));
    } else {
        let values = settings.args.entry(GATES.to_owned()).or_default();
        values.pop();
        values.push(all.join(","));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Access, ClusterId, ContainerSpec, Image, Listen, MemberId, Release, flag_of, options};

    fn container(definition: Definition, given: &[(&str, &str)], version: &str) -> ContainerSpec {
        let mut settings = Settings::default();
        for (name, value) in given {
            match flag_of(name) {
                Some(_) => drop(settings.env.insert((*name).to_owned(), Secret::new(*value))),
                None => drop(settings.args.insert((*name).to_owned(), vec![(*value).to_owned()])),
            }
        }
        let (peer_address, listen) = ("192.0.2.1".parse().unwrap(), Listen::PeerAddress);
        let node = Node { name: "etcd-a".into(), access: Access::default(), peer_address, listen };
        let instance =
            MemberInstance { keys_dir: "/k".into(), ..MemberInstance::new(ClusterId(1), MemberId(2), &settings) };
        let release = Release::new(Image::official(), version.parse().unwrap());
        ContainerSpec::new((ClusterId(1), definition), "ca", &settings, &node, instance, release)
    }

    /// The flags that have this word, beyond those of definition 1.
    fn added(given: &[(&str, &str)], version: &str, word: &str) -> String {
        let first = container(Definition::FIRST, given, version).command();
        let mut flags = container(Definition::LATEST, given, version).command();
        flags.retain(|flag| !first.contains(flag) && flag.to_lowercase().contains(word));
        flags.join(" ")
    }

    #[test]
    fn each_version_gets_the_corruption_checks_that_work_in_it() {
        let (at_start, period) = ("--experimental-initial-corrupt-check=true", "--experimental-corrupt-check-time=6h");
        let gates = "--corrupt-check-time=6h --feature-gates=InitialCorruptCheck=true,CompactHashCheck=true";
        for (version, flags) in [
            ("3.3.27", String::new()),
            ("3.4.3", String::new()),
            ("3.4.23", format!("{period} {at_start}")),
            ("3.5.4", format!("{period} {at_start}")),
            ("3.5.5", format!("--experimental-compact-hash-check-enabled=true {period} {at_start}")),
            ("3.6.14", gates.to_owned()),
            ("3.7.1", gates.to_owned()),
        ] {
            assert_eq!(added(&[], version, "check"), flags, "{version}");
        }
    }

    #[test]
    fn no_version_gets_a_flag_that_it_refuses() {
        for version in EtcdVersion::minors().filter(|version| version.minor() >= (3, 1)) {
            let command = container(Definition::LATEST, &[], &version.to_string()).command();
            let flags: Vec<_> = command.iter().filter_map(|flag| flag.strip_prefix("--")?.split_once('=')).collect();
            assert_eq!(options::faults(&flags, Some(version)), [], "{version}");
        }
    }

    #[test]
    fn the_users_gates_join_ours_and_win_in_any_spelling() {
        assert_eq!(
            added(&[(GATES, "LeaseCheckpoint=true,CompactHashCheck=false")], "3.7.1", "gates"),
            "--feature-gates=LeaseCheckpoint=true,CompactHashCheck=false,InitialCorruptCheck=true"
        );
        let old = [("experimental-initial-corrupt-check", "false"), ("ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME", "1h")];
        assert_eq!(added(&old, "3.6.14", "check"), "--feature-gates=CompactHashCheck=true");

        let as_variable = [("ETCD_FEATURE_GATES", "InitialCorruptCheck=false")];
        assert_eq!(added(&as_variable, "3.6.14", "gates"), "");
        assert_eq!(
            container(Definition::LATEST, &as_variable, "3.6.14").env["ETCD_FEATURE_GATES"].expose(),
            "InitialCorruptCheck=false,CompactHashCheck=true"
        );
    }

    #[test]
    fn compaction_stays_on_when_only_its_mode_is_set() {
        assert_eq!(added(&[(COMPACTION_MODE, "periodic")], "3.5.33", "compaction"), "--auto-compaction-retention=1h");
        assert_eq!(
            added(&[("ETCD_AUTO_COMPACTION_MODE", "revision")], "3.5.33", "compaction"),
            "--auto-compaction-retention=10000"
        );
        assert_eq!(added(&[(COMPACTION_MODE, "revision"), (COMPACTION_RETENTION, "0")], "3.5.33", "compaction"), "");
    }

    #[test]
    fn both_ports_are_guarded_and_tokens_are_jwts() {
        assert_eq!(added(&[], "3.3.15", "crl"), "--client-crl-file=/k/keys/crl.der --peer-crl-file=/k/keys/crl.der");
        assert_eq!(added(&[], "3.3.15", "allowed"), "--peer-cert-allowed-cn=quorate peer");
        assert_eq!(added(&[], "3.2.32", "--"), "");
        assert_eq!(added(&[], "3.3.27", "token"), "");
        assert_eq!(
            added(&[("auth-token-ttl", "60")], "3.4.23", "token"),
            "--auth-token=jwt,priv-key=/k/keys/jwt.key,sign-method=HS256,ttl=60s"
        );
        assert_eq!(added(&[("auth-token", "simple")], "3.5.33", "token"), "");
        assert_eq!(
            added(&[], "3.5.33", "metrics"),
            "--listen-metrics-urls=http://192.0.2.1:2381,http://127.0.0.1:2381"
        );
    }

    #[test]
    fn only_an_etcdctl_that_needs_it_is_told_its_api() {
        let has_it = |definition, version| container(definition, &[], version).env.contains_key("ETCDCTL_API");
        assert!(has_it(Definition::FIRST, "3.5.33") && has_it(Definition::LATEST, "3.3.27"));
        assert!(!has_it(Definition::LATEST, "3.4.23"));
    }
}
