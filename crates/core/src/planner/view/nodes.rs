//! Matches the file's nodes, the hosts and etcd's members with one another.

use std::collections::BTreeSet;

use crate::model::{
    Code, Container, Diagnostic, HostId, HostStatus, Member, MemberId, MemberInstance, Node, Observed, Slot, Spec,
};

/// A host that is in the file, or was.
#[derive(Clone, Debug)]
pub struct NodeView<'a> {
    pub id: HostId,
    pub spec: &'a Node,
    pub in_file: bool,
    pub host: Result<&'a HostStatus, &'a Diagnostic>,
    /// What the host holds or, when it can't be reached, what it held.
    pub instance: Option<&'a MemberInstance>,
    /// The listed member that belongs here, whether or not the host still has its data.
    pub member: Option<&'a Member>,
}

impl<'a> NodeView<'a> {
    pub fn name(&self) -> &'a str {
        &self.spec.name
    }

    /// The member's name and the host's address, for messages.
    pub fn title(&self) -> String {
        format!("{} ({})", self.spec.name, self.id)
    }

    pub fn current(&self) -> Option<&'a Container> {
        self.host.ok()?.current()
    }

    /// What its container is called.
    pub fn container_name(&self) -> &'a str {
        self.host.ok().and_then(|host| host.container_name.as_deref()).unwrap_or(Slot::USUAL_NAME)
    }

    /// Whether the host's instance is that of the listed member.
    pub fn holds_member(&self) -> bool {
        self.instance.zip(self.member).is_some_and(|(instance, member)| instance.member_id == member.id)
    }

    pub fn voter(&self) -> Option<&'a Member> {
        self.member.filter(|member| !member.is_learner)
    }

    /// Whether the container runs but has lost sight of its key folder. It may still be voting.
    pub fn cant_read_keys(&self) -> bool {
        self.host
            .is_ok_and(|host| matches!(&host.reply, Some(Err(diagnostic)) if diagnostic.code == Code::KeysUnreadable))
    }
}

/// The file's hosts in the file's order, then those that only the state folder names.
#[derive(Clone, Debug)]
pub struct NodeViews<'a>(Vec<NodeView<'a>>);

impl<'a> NodeViews<'a> {
    pub fn new(spec: &'a Spec, observed: &'a Observed) -> Self {
        let known = observed.known_hosts();
        let view = |node: &'a Node, in_file| {
            let id = node.access.id();
            let host = observed.hosts.get(&id)?.as_ref();
            let instance = match host {
                Ok(host_status) => host_status.instance.as_ref(),
                Err(_) => {
                    known.clone().find(|known| known.node.access.id() == id).and_then(|known| known.instance.as_ref())
                }
            };
            Some(NodeView {
                id,
                spec: node,
                in_file,
                host,
                instance,
                member: instance.and_then(|instance| observed.member(instance.member_id)),
            })
        };
        let mut nodes: Vec<_> = spec.nodes.iter().filter_map(|node| view(node, true)).collect();
        for former in known.clone().filter_map(|known| view(&known.node, false)) {
            // One machine may be known under an old and a new address. Its instance tells.
            let same_instance =
                |node: &NodeView| node.instance.zip(former.instance).is_some_and(|(a, b)| a.member_id == b.member_id);
            if !nodes.iter().any(|node| node.id == former.id || (node.host.is_ok() && same_instance(node))) {
                nodes.push(former);
            }
        }

        let mut nodes = Self(nodes);
        nodes.claim(observed, |node, member| member.peer_urls.contains(&spec.settings.peer_url(node.spec)));
        // Being unreachable must never make a member look dropped from the file.
        nodes.claim(observed, |node, member| node.host.is_err() && member.name == node.spec.name);
        // A member that never started has no name, but the state folder knows whose it is.
        nodes.claim(observed, |node, member| {
            let mut namesakes = known.clone().filter(|known| known.node.name == node.spec.name);
            node.host.is_err()
                && namesakes.any(|it| it.instance.as_ref().is_some_and(|instance| instance.member_id == member.id))
        });
        nodes
    }

    /// Gives each of the file's nodes that has no member yet an unclaimed one that fits.
    fn claim(&mut self, observed: &'a Observed, fits: impl Fn(&NodeView, &Member) -> bool) {
        let mut claimed: BTreeSet<_> = self.in_file().filter_map(|node| Some(node.member?.id)).collect();
        for node in self.0.iter_mut().filter(|node| node.in_file && node.member.is_none()) {
            node.member = observed.members.iter().find(|member| !claimed.contains(&member.id) && fits(node, member));
            claimed.extend(node.member.map(|member| member.id));
        }
    }

    /// The same nodes, as if the file lacked those that can't be reached and have no member.
    pub(super) fn without_absent_newcomers(&self) -> Self {
        let is_absent = |node: &NodeView| node.host.is_err() && node.member.is_none();
        let mut nodes = self.0.clone();
        for node in &mut nodes {
            node.in_file &= !is_absent(node);
        }
        nodes.sort_by_key(|node| !node.in_file);
        Self(nodes)
    }

    pub fn iter(&self) -> impl Iterator<Item = &NodeView<'a>> + Clone {
        self.0.iter()
    }

    pub fn in_file(&self) -> impl Iterator<Item = &NodeView<'a>> + Clone {
        self.iter().filter(|node| node.in_file)
    }

    pub fn reached(&self) -> impl Iterator<Item = (&NodeView<'a>, &'a HostStatus)> + Clone {
        self.iter().filter_map(|node| Some((node, node.host.ok()?)))
    }

    /// The node of a listed member, the file's first.
    pub fn of(&self, id: MemberId) -> Option<&NodeView<'a>> {
        self.iter().find(|node| node.member.is_some_and(|member| member.id == id))
    }

    /// The voters' client URLs, in the file's order.
    pub fn endpoints(&self, observed: &Observed) -> Vec<String> {
        let mut voters: Vec<_> = observed.voters().collect();
        let place = |id| self.iter().position(|node| node.member.is_some_and(|member| member.id == id));
        voters.sort_by_key(|member| place(member.id).unwrap_or(usize::MAX));
        voters.iter().flat_map(|member| member.client_urls.clone()).collect()
    }

    /// What to call a listed member, started or not.
    pub fn name_of(&self, member: &Member) -> String {
        match self.of(member.id) {
            Some(node) => node.name().to_owned(),
            None if member.name.is_empty() => member.id.to_string(),
            None => member.name.clone(),
        }
    }
}
