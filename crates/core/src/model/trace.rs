//! The trace that changes leave on the hosts: what the cluster was last asked to be, and who asked for each part.
//!
//! A state folder lists the changes that it has seen. That is how a run with an old file finds out that it would undo
//! somebody's later work.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Access, Client, Image, Node, Settings, Spec, State, digest};

/// What a host's record says of the changes so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    /// Of two hosts' traces, the one with the higher number is the later. 0 is none at all.
    pub number: u64,
    /// Each setting of the file, under the name that messages give it.
    pub settings: BTreeMap<String, Setting>,
    /// Who made each change that a setting names, and when, by the change's id.
    pub changes: BTreeMap<String, String>,
    /// How to reach each member's host, also once the member is dropped. It names no private key.
    pub nodes: BTreeMap<String, Node>,
    /// The checkout that these settings are from, for a file that lists operators.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkout: Option<super::Checkout>,
}

/// The last value that a setting was given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    /// `None` once the file has dropped it. A value that may be secret is kept as a digest.
    pub value: Option<String>,
    /// The id of the change that gave it. `None` for a value from before the first trace.
    pub change: Option<String>,
}

/// The values that a file gives its settings, by their names in a trace.
pub type Values = BTreeMap<String, String>;

impl Trace {
    pub const IMAGE: &str = "the image";
    pub const CLIENTS: &str = "the list of clients";

    pub fn member(name: &str) -> String {
        format!("the member {name}")
    }

    /// What a state folder knows of a cluster that has no trace yet.
    pub fn of_state(state: &State) -> Self {
        let nodes = || state.hosts.iter().filter(|known| known.instance.is_some()).map(|known| &known.node);
        let image = state.release.as_ref().map(|release| (Self::IMAGE.to_owned(), release.image.to_string()));
        let values = nodes().map(member_value).chain(image);
        Self {
            settings: values.map(|(name, value)| (name, Setting { value: Some(value), change: None })).collect(),
            nodes: nodes().map(|node| (node.name.clone(), node.without_keys())).collect(),
            ..Self::default()
        }
    }

    /// The settings to which a file gives another value.
    pub fn differences<'a>(&'a self, values: &'a Values) -> impl Iterator<Item = (&'a String, &'a Setting)> {
        self.settings.iter().filter(|(name, setting)| setting.value.as_ref() != values.get(*name))
    }

    /// This trace with a file applied, under a change's id and author. It stays as it is if the file changes nothing.
    pub fn after(&self, values: &Values, nodes: &[Node], (id, author): (&str, &str)) -> Self {
        let new = values.keys().filter(|name| !self.settings.contains_key(*name));
        let changed: Vec<_> = self.differences(values).map(|(name, _)| name).chain(new).collect();
        let mut next = self.clone();
        if changed.is_empty() && self.number > 0 {
            return next;
        }
        next.number = self.number.saturating_add(1);
        for name in changed {
            let setting = Setting { value: values.get(name).cloned(), change: Some(id.to_owned()) };
            next.settings.insert(name.clone(), setting);
        }
        next.changes.insert(id.to_owned(), author.to_owned());
        let named: BTreeSet<_> = next.settings.values().filter_map(|setting| setting.change.clone()).collect();
        next.changes.retain(|id, _| named.contains(id));
        next.nodes.extend(nodes.iter().map(|node| (node.name.clone(), node.without_keys())));
        next
    }

    /// A traced node with the keys of one of the operator's own. Where both had one user, it gets that one's user too.
    pub fn node_like(&self, traced: &Node, own: &Node) -> Node {
        let had_same_user = self.nodes.get(&own.name).is_none_or(|it| it.access.user == traced.access.user);
        let Access { address, port, user, host_key, docker_socket, .. } = traced.access.clone();
        let user = if had_same_user { own.access.user.clone() } else { user };
        Node { access: Access { address, port, user, host_key, docker_socket, ..own.access.clone() }, ..traced.clone() }
    }
}

impl Node {
    /// The same node, with no word of the keys that one operator logs in with.
    pub fn without_keys(&self) -> Self {
        let access = Access { key: None, key_path: None, cert: None, cert_path: None, ..self.access.clone() };
        Self { access, ..self.clone() }
    }
}

/// Each operator may reach a host in their own way, so SSH settings are no part of it.
fn member_value(node: &Node) -> (String, String) {
    (Trace::member(&node.name), node.peer_address.to_string())
}

/// Each operator may keep a password in their own place, and no trace has even its digest.
fn client_value(Client { name, grants, is_admin, password }: &Client) -> (String, String) {
    (format!("the client {name}"), digest_of(&(Vec::from_iter(grants), is_admin, password.is_some())))
}

fn digest_of(value: &impl Serialize) -> String {
    digest(&serde_json::to_vec(value).unwrap_or_default())
}

impl Spec {
    /// Every setting that bears on the hosts. `image` is the one that the file comes to.
    pub fn values(&self, image: &Image) -> Values {
        let Settings { args, env, binds, owner, storage, client_port, peer_port, .. } = &self.settings;
        let Settings { metrics_urls, extra_names, stable_address, nano_cpus, memory, .. } = &self.settings;
        let backup = &self.backup;
        let bucket = backup.bucket.as_ref().map(|it| digest_of(&(&it.endpoint, &it.name, &it.folder)));
        let others = [
            (Trace::IMAGE, Some(image.to_string())),
            ("the ports", Some(format!("{client_port} {peer_port}"))),
            ("the owner", Some(format!("{}:{}", owner.uid, owner.gid))),
            ("the folders", Some(digest_of(&(&storage.keys_root, &storage.data_root, &storage.wal_root)))),
            ("the binds", (!binds.is_empty()).then(|| digest_of(&binds.iter().collect::<BTreeSet<_>>()))),
            ("the metrics URLs", metrics_urls.clone()),
            ("the extra names", (!extra_names.is_empty()).then(|| digest_of(extra_names))),
            ("the stable address", stable_address.as_ref().map(|(address, port)| address.url(*port))),
            (Trace::CLIENTS, self.clients.as_ref().map(|_| "present".to_owned())),
            ("the CPU limit", nano_cpus.map(|it| it.to_string())),
            ("the memory limit", memory.map(|it| it.to_string())),
            ("the snapshot schedule", backup.schedule.map(|it| digest_of(&(it, &backup.host_folder)))),
            ("the bucket", bucket),
            ("the snapshots' recipients", (!backup.recipients.is_empty()).then(|| digest_of(&backup.recipients))),
        ];
        (self.nodes.iter().map(member_value))
            .chain(self.listed_clients().iter().map(client_value))
            .chain(args.iter().map(|(name, values)| (format!("the flag {name}"), digest_of(values))))
            .chain(env.iter().map(|(name, value)| (format!("the variable {name}"), digest_of(value))))
            .chain(others.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Listen, Secret, SecretSource};

    fn node(name: &str, user: &str) -> Node {
        let (user, key) = (Some(user.to_owned()), Some(SecretSource::Inline(Secret::new(format!("key of {user}")))));
        let access = Access { address: format!("{name}.test"), user, key, ..Access::default() };
        Node { name: name.to_owned(), access, peer_address: "192.0.2.1".parse().unwrap(), listen: Listen::Everywhere }
    }

    fn after(trace: &Trace, spec: &Spec, id: &str) -> Trace {
        trace.after(&spec.values(&Image::official()), &spec.nodes, (id, "somebody"))
    }

    #[test]
    fn a_trace_names_the_last_change_of_each_setting_and_holds_no_secret() {
        let mut spec = Spec::new("prod", vec![node("a", "kim"), node("b", "kim")]);
        spec.settings.env.insert("TOKEN".into(), Secret::new("first password"));
        let first = after(&Trace::default(), &spec, "1");
        assert_eq!(after(&first, &spec, "2"), first);

        spec.nodes.pop();
        spec.settings.env.insert("TOKEN".into(), Secret::new("second password"));
        let second = after(&first, &spec, "2");
        let changed = second.settings.iter().filter(|(_, setting)| setting.change.as_deref() == Some("2"));
        assert_eq!(changed.map(|(name, _)| name).collect::<Vec<_>>(), ["the member b", "the variable TOKEN"]);
        assert_eq!((second.number, second.nodes.len()), (2, 2));
        let stored = serde_json::to_string(&second).unwrap();
        assert!(!stored.contains("password") && !stored.contains("key of"), "{stored}");
    }

    #[test]
    fn a_traced_host_is_reached_with_the_operators_own_login() {
        let spec = Spec::new("prod", vec![node("a", "kim"), node("b", "kim"), node("c", "core")]);
        let (trace, own) = (after(&Trace::default(), &spec, "1"), node("a", "lee"));
        assert_eq!(trace.node_like(&trace.nodes["b"], &own), node("b", "lee"));
        let other = trace.node_like(&trace.nodes["c"], &own).access;
        assert_eq!((other.user.as_deref(), other.key), (Some("core"), own.access.key));
    }
}
