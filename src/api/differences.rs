//! How the members' containers would differ after a plan, from old to new and with no secret.

use std::collections::{BTreeMap, BTreeSet};

use quorate_core::model::{ContainerSpec, HIDDEN, Installed, Mounted, Observed, Secret, is_secret_flag};
use quorate_core::planner::{Action, NodeViews, Preview};
use serde::Serialize;

use crate::config::parse_flags;
use crate::session::Session;

/// The variables that Quorate sets for etcdctl. Any other may be a secret.
const OWN_VARIABLES: [&str; 5] = ["ETCDCTL_API", "ETCDCTL_CACERT", "ETCDCTL_CERT", "ETCDCTL_ENDPOINTS", "ETCDCTL_KEY"];

/// One setting that a [`Plan`](super::Plan) would change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// `image`, `address`, `flag`, `variable`, `mount`, `limit` or `user`. Later releases may add more.
    pub kind: &'static str,
    /// The flag's or variable's name, the mount's path in the container, and so on.
    pub name: String,
    /// `None` if it is new. A value that may be secret is `<hidden>`.
    pub old: Option<String>,
    /// `None` if it goes.
    pub new: Option<String>,
    /// The members that all change in this way.
    pub members: Vec<String>,
}

/// Each setting's value by its kind and name, and whether that may be shown.
type Values = BTreeMap<(&'static str, String), (String, bool)>;

/// The parts of a container that a plan compares.
struct Parts<'a> {
    image: String,
    words: &'a [String],
    env: BTreeMap<String, Secret>,
    mounts: Vec<Mounted>,
    user: String,
    nano_cpus: Option<i64>,
    memory: Option<i64>,
}

impl Parts<'_> {
    /// `member` is the id in its folders' names, which for a new member is only a guess.
    fn values(self, member: &str) -> Values {
        let mut values = Values::new();
        let mut add = |kind, name: &str, value: &str, is_shown| {
            values.insert((kind, name.replace(member, "<member>")), (value.replace(member, "<member>"), is_shown));
        };
        add("image", "etcd", &self.image, true);
        add("user", "uid:gid", if self.user.is_empty() { "0:0" } else { &self.user }, true);
        // etcd reads these only at its first start.
        let flags = parse_flags(self.words.iter().map(String::as_str));
        for (name, given) in flags.iter().filter(|(name, _)| !name.starts_with("initial-cluster")) {
            let kind = if name.ends_with("-urls") { "address" } else { "flag" };
            add(kind, name, &given.join(" "), !is_secret_flag(name, given));
        }
        for (name, value) in &self.env {
            add("variable", name, value.expose(), OWN_VARIABLES.contains(&name.as_str()));
        }
        for Mounted { source, target, is_writable } in
            self.mounts.iter().filter(|it| !it.target.starts_with("/quorate-guard/"))
        {
            let source = source.as_deref().map_or("a volume", |source| source.trim_end_matches('/'));
            add("mount", target, &format!("{source}{}", if *is_writable { "" } else { ", read-only" }), true);
        }
        // Podman keeps no finer limit.
        let cpus = self.nano_cpus.map(|nano| format!("{}.{:05}", nano / 1_000_000_000, nano % 1_000_000_000 / 10_000));
        cpus.inspect(|cpus| add("limit", "cpus", cpus.trim_end_matches('0').trim_end_matches('.'), true));
        let memory = self.memory.map(|it| if it % (1 << 20) == 0 { format!("{}m", it >> 20) } else { it.to_string() });
        memory.inspect(|memory| add("limit", "memory", memory, true));
        values
    }
}

fn mounted(bind: &str) -> Mounted {
    let mut parts = bind.split(':');
    Mounted {
        source: parts.next().filter(|source| source.starts_with('/')).map(str::to_owned),
        target: parts.next().unwrap_or_default().trim_end_matches('/').to_owned(),
        is_writable: !parts.flat_map(|options| options.split(',')).any(|option| option == "ro"),
    }
}

/// An image and a container engine add variables of their own, so `was_asked` says which the file once had.
fn compare(old: Installed, old_member: &str, new: &ContainerSpec, was_asked: impl Fn(&str) -> bool) -> Vec<Difference> {
    let Installed { image, words, mut env, mut mounts, user, nano_cpus, memory, .. } = old;
    let (identity, new_mounts) = (&new.identity, new.binds.iter().map(|bind| mounted(bind)).collect::<Vec<_>>());
    env.retain(|name, _| name.starts_with("ETCD") || new.env.contains_key(name) || was_asked(name));
    mounts.retain(|old| old.source.is_some() || new_mounts.iter().any(|new| new.target == old.target));
    let old = Parts { image, words: &words, env, mounts, user, nano_cpus, memory }.values(old_member);
    let new = Parts {
        image: identity.release.image.to_string(),
        words: &new.command(),
        env: new.env.clone(),
        mounts: new_mounts,
        user: format!("{}:{}", identity.instance.owner.uid, identity.instance.owner.gid),
        nano_cpus: new.nano_cpus,
        memory: new.memory,
    };
    let new = new.values(&format!("{:016x}", identity.instance.member_id.0));
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).filter(|key| old.get(key) != new.get(key)).collect();
    let differences = keys.into_iter().map(|key| {
        let shown = |values: &Values| {
            values.get(key).map(|(value, is_shown)| if *is_shown { value } else { HIDDEN }.to_owned())
        };
        Difference { kind: key.0, name: key.1.clone(), old: shown(&old), new: shown(&new), members: Vec::new() }
    });
    differences.collect()
}

fn peer_url(old: Option<String>, new: Option<String>) -> Vec<Difference> {
    vec![Difference { kind: "address", name: "peer URL".to_owned(), old, new, members: Vec::new() }]
}

pub fn of(preview: &Preview, session: &Session<'_>, observed: &Observed) -> Vec<Difference> {
    let nodes = NodeViews::new(&session.target.spec, observed);
    let was_asked =
        |name: &str| observed.trace().is_some_and(|it| it.settings.contains_key(&format!("the variable {name}")));
    let changed = nodes.iter().filter_map(|node| {
        let new = preview.containers.get(&node.id)?;
        let old = node.current().and_then(|it| Some((session.hosts.get(&node.id).ok()?.installed()?, &it.identity)));
        let differences = match old {
            Some((old, identity)) => compare(old, &format!("{:016x}", identity.instance.member_id.0), new, was_asked),
            None if node.member.is_none() => peer_url(None, Some(new.identity.peer_url.clone())),
            None => Vec::new(),
        };
        Some((node.name().to_owned(), differences))
    });
    let leavers = observed.members.iter().filter(|member| !nodes.of(member.id).is_some_and(|node| node.in_file));
    let removed = leavers.map(|member| (nodes.name_of(member), peer_url(Some(member.peer_urls.join(",")), None)));
    let removed =
        removed.filter(|(name, _)| preview.steps.iter().any(|it| it.action == Action::Remove && it.member == *name));

    let mut all: Vec<(Difference, Vec<String>)> = Vec::new();
    for (member, differences) in changed.chain(removed) {
        for difference in differences {
            match all.iter_mut().find(|(known, _)| *known == difference) {
                Some((_, members)) => members.push(member.clone()),
                None => all.push((difference, vec![member.clone()])),
            }
        }
    }
    // What most members share comes first, and equal lists of members stay together.
    all.sort_by(|(_, one), (_, other)| (other.len(), one).cmp(&(one.len(), other)));
    all.into_iter().map(|(difference, members)| Difference { members, ..difference }).collect()
}

#[cfg(test)]
mod tests {
    use quorate_core::model::{
        Access, ClusterId, Definition, Ending, EtcdVersion, Image, Listen, Maker, MemberId, MemberInstance, Node,
        Release, Run, Settings,
    };

    use super::*;

    fn container(settings: &Settings, member: u64) -> ContainerSpec {
        let (peer_address, listen) = ("192.0.2.1".parse().unwrap(), Listen::PeerAddress);
        let node = Node { name: "etcd-a".into(), access: Access::default(), peer_address, listen };
        let instance = MemberInstance::new(ClusterId(1), MemberId(member), settings);
        let release = Release::new(Image::official(), EtcdVersion::DEFAULT);
        ContainerSpec::new((ClusterId(1), Definition::LATEST), "ca", settings, &node, instance, release)
    }

    fn lines(old: &Settings, new: &Settings) -> Vec<String> {
        let old = container(old, 0xa);
        let installed = Installed {
            id: String::new(),
            image: Image::official().to_string(),
            words: old.command(),
            env: old.env.clone().into_iter().chain([("PATH".into(), Secret::new("/bin"))]).collect(),
            mounts: old.binds.iter().map(|bind| mounted(bind)).collect(),
            user: String::new(),
            nano_cpus: old.nano_cpus,
            memory: old.memory,
            run: Run::Running,
            ending: Ending::AlwaysRestarts,
            maker: Maker::Quorate,
        };
        let differences = compare(installed, "000000000000000a", &container(new, 0xb), |name| name == "GONE");
        let or_dash = |value: Option<String>| value.unwrap_or_else(|| "-".into());
        differences
            .into_iter()
            .map(|it| format!("{} {}: {} > {}", it.kind, it.name, or_dash(it.old), or_dash(it.new)))
            .collect()
    }

    #[test]
    fn each_kind_of_setting_is_shown_from_old_to_new_and_no_secret_is() {
        let secret = |name: &str, value| (name.to_owned(), Secret::new(value));
        let old = Settings {
            args: [("snapshot-count".into(), vec!["10".into()])].into(),
            env: [secret("TOKEN", "first"), secret("GONE", "second")].into(),
            memory: Some(512 << 20),
            ..Settings::default()
        };
        assert_eq!(lines(&old, &old), [""; 0]);
        let new = Settings {
            args: [("snapshot-count", "20"), ("discovery-password", "third"), ("a-proxy", "http://kim:fourth@a.test")]
                .map(|(name, value)| (name.into(), vec![value.into()]))
                .into(),
            env: [secret("TOKEN", "fifth")].into(),
            binds: vec!["/srv/a/:/a:ro,z".into()],
            nano_cpus: Some(10_500_000_000),
            metrics_urls: Some("http://127.0.0.1:9000".into()),
            ..Settings::default()
        };
        let expected = [
            "address listen-metrics-urls: http://192.0.2.1:2381,http://127.0.0.1:2381 > http://127.0.0.1:9000",
            "flag a-proxy: - > <hidden>",
            "flag discovery-password: - > <hidden>",
            "flag snapshot-count: 10 > 20",
            "limit cpus: - > 10.5",
            "limit memory: 512m > -",
            "mount /a: - > /srv/a, read-only",
            "variable GONE: <hidden> > -",
            "variable TOKEN: <hidden> > <hidden>",
        ];
        assert_eq!(lines(&old, &new), expected);
    }
}
