//! Matches the file's nodes, the hosts and etcd's members with one another.

use std::collections::{BTreeSet};

use crate::model::{Code, Container, Holdings, HostId, Life, Member, MemberId, Node, Observed, Spec, Trouble};

/// A host that is in the file, or was.
#[derive(Clone, Debug)]
pub struct Site<'a> {
    pub id: HostId,
    pub node: &'a Node,
    pub in_file: bool,
    pub host: Result<&'a Holdings, &'a Trouble>,
    /// What the host holds or, when it can't be reached, what it held.
    pub life: Option<&'a Life>,
    /// The listed member that belongs here, whether or not the host still has its data.
    pub member: Option<&'a Member>,
}

impl<'a> Site<'a> {
    pub fn name(&self) -> &'a str {
        &self.node.name
    }

    /// The member's name and the host's address, for messages.
    pub fn title(&self) -> String {
        format!("{} ({})", self.node.name, self.id)
    }

    pub fn current(&self) -> Option<&'a Container> {
        self.host.ok()?.current()
    }

    /// Whether the host's life is that of the listed member.
    pub fn holds_member(&self) -> bool {
        self.life.zip(self.member).is_some_and(|(life, member)| life.member_id == member.id)
    }

    pub fn voter(&self) -> Option<&'a Member> {
        self.member.filter(|member| !member.is_learner)
    }

    /// Whether the container runs but has lost sight of its key folder. It may still be voting.
    pub fn cant_read_keys(&self) -> bool {
        self.host.is_ok_and(|host| matches!(&host.reply, Some(Err(trouble)) if trouble.code == Code::KeysUnreadable))
    }
}

/// The file's hosts in the file's order, then those that only the state folder names.
#[derive(Clone, Debug)]
pub struct Sites<'a>(Vec<Site<'a>>);

impl<'a> Sites<'a> {
    pub fn new(spec: &'a Spec, observed: &'a Observed) -> Self {
        let known = observed.known_hosts();
        let site = |node: &'a Node, in_file| {
            let id = node.access.id();
            let host = observed.hosts.get(&id)?.as_ref();
            let life = match host {
                Ok(holdings) => holdings.life.as_ref(),
                Err(_) => {
                    known.clone().find(|known| known.node.access.id() == id).and_then(|known| known.life.as_ref())
                }
            };
            Some(Site { id, node, in_file, host, life, member: life.and_then(|life| observed.member(life.member_id)) })
        };
        let mut sites: Vec<_> = spec.nodes.iter().filter_map(|node| site(node, true)).collect();
        for former in known.clone().filter_map(|known| site(&known.node, false)) {
            // One machine may be known under an old and a new address. Its life tells.
            let same_life = |site: &Site| site.life.zip(former.life).is_some_and(|(a, b)| a.member_id == b.member_id);
            if !sites.iter().any(|site| site.id == former.id || (site.host.is_ok() && same_life(site))) {
                sites.push(former);
            }
        }

        let mut sites = Self(sites);
        sites.claim(observed, |site, member| member.peer_urls.contains(&spec.settings.peer_url(site.node)));
        // Being unreachable must never make a member look dropped from the file.
        sites.claim(observed, |site, member| site.host.is_err() && member.name == site.node.name);
        // A member that never started has no name, but the state folder knows whose it is.
        sites.claim(observed, |site, member| {
            let mut namesakes = known.clone().filter(|known| known.node.name == site.node.name);
            site.host.is_err() && namesakes.any(|it| it.life.as_ref().is_some_and(|life| life.member_id == member.id))
        });
        sites
    }

    /// Gives each of the file's sites that has no member yet an unclaimed one that fits.
    fn claim(&mut self, observed: &'a Observed, fits: impl Fn(&Site, &Member) -> bool) {
        let mut claimed: BTreeSet<_> = self.in_file().filter_map(|site| Some(site.member?.id)).collect();
        for site in self.0.iter_mut().filter(|site| site.in_file && site.member.is_none()) {
            site.member = observed.members.iter().find(|member| !claimed.contains(&member.id) && fits(site, member));
            claimed.extend(site.member.map(|member| member.id));
        }
    }

    /// The same sites, as if the file lacked those that can't be reached and have no member.
    pub(super) fn without_absent_newcomers(&self) -> Self {
        let is_absent = |site: &Site| site.host.is_err() && site.member.is_none();
        let mut sites = self.0.clone();
        sites.iter_mut().for_each(|site| site.in_file &= !is_absent(site));
        sites.sort_by_key(|site| !site.in_file);
        Self(sites)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Site<'a>> + Clone {
        self.0.iter()
    }

    pub fn in_file(&self) -> impl Iterator<Item = &Site<'a>> + Clone {
        self.iter().filter(|site| site.in_file)
    }

    pub fn reached(&self) -> impl Iterator<Item = (&Site<'a>, &'a Holdings)> + Clone {
        self.iter().filter_map(|site| Some((site, site.host.ok()?)))
    }

    /// The site of a listed member, the file's first.
    pub fn of(&self, id: MemberId) -> Option<&Site<'a>> {
        self.iter().find(|site| site.member.is_some_and(|member| member.id == id))
    }

    /// The voters' client URLs, in the file's order.
    pub fn endpoints(&self, observed: &Observed) -> Vec<String> {
        let mut voters: Vec<_> = observed.voters().collect();
        let place = |id| self.iter().position(|site| site.member.is_some_and(|member| member.id == id));
        voters.sort_by_key(|member| place(member.id).unwrap_or(usize::MAX));
        voters.iter().flat_map(|member| member.client_urls.clone()).collect()
    }

    /// What to call a listed member, started or not.
    pub fn name_of(&self, member: &Member) -> String {
        match self.of(member.id) {
            Some(site) => site.name().to_owned(),
            None if member.name.is_empty() => member.id.to_string(),
            None => member.name.clone(),
        }
    }
}
