//! Works out a cluster's state from its hosts: for an adoption, and for an observation with the state folder gone.
//!
//! It only reads. What it finds is saved by the planner's first stage, once the operator has agreed.

mod keys;
mod summary;
mod unmanaged;

use std::collections::BTreeSet;

use futures_util::future::join_all;
use quorate_core::planner::adoption::{self, FoundContainer, refusal};

use crate::session::Session;

pub use keys::KeySources;

use quorate_adapters::pki::Facts;
use quorate_adapters::util::random;
use quorate_core::model::{
    Adoption, ClusterId, Code, ContainerSpec, Diagnostic, HostId, Identity, Inherited, Listeners, Maker, Node, Spec,
    State,
};
use quorate_core::planner::Adopted;

use crate::host::Found;
use crate::state::Keys;

/// A node whose host has a member's container.
struct Holder<'a> {
    node: &'a Node,
    found: Found,
}

impl Holder<'_> {
    fn id(&self) -> HostId {
        self.node.access.id()
    }

    fn title(&self) -> String {
        format!("{} ({})", self.node.name, self.id())
    }

    fn holding(&self) -> FoundContainer<'_> {
        let Found { label, records, unmanaged, uploads, .. } = &self.found;
        FoundContainer {
            node: self.node,
            label: label.as_ref(),
            records,
            has_unmanaged: !unmanaged.is_empty(),
            uploads: *uploads,
        }
    }
}

pub struct Adopter<'a> {
    pub session: &'a Session<'a>,
    /// The unit of systemd's that runs etcd on a host which has no container.
    pub unit: &'a str,
}

impl<'a> Adopter<'a> {
    pub const USUAL_UNIT: &'static str = "etcd.service";

    /// What the state folder must learn. `None` if it knows every container already.
    pub async fn find_adoptable(&self, sources: &KeySources) -> Result<Option<Adopted>, Diagnostic> {
        let (spec, known) = (&self.session.target.spec, self.session.target.folder.state()?);
        let (holders, absent) = self.holders(known.as_ref(), |_| true).await?;
        let has_unmanaged = holders.iter().any(|holder| !holder.found.unmanaged.is_empty());
        if let Some(state) = known.clone() {
            let keys = self.session.target.folder.keys()?;
            let signing = keys::signing(&keys.credentials.ca_cert, &holders, sources, spec)?;
            let lines = summary::again(spec, &holders, signing.is_some() && keys.finished().is_some());
            self.session.store.supply(signing.map(|(authority, _)| authority));
            let state = if has_unmanaged { self.identify(state, &holders, &keys.credentials).await?.0 } else { state };
            return Ok((!lines.is_empty()).then_some(Adopted { state, lines }));
        }
        if holders.is_empty() {
            return Err(self.nothing_found(
                absent,
                &format!("there is no container named etcd to adopt, and no {} runs", self.unit),
            ));
        }
        adoption::check(spec, &host_status(&holders), &absent)?;

        let (authority, key_source) = keys::authority(&holders, sources, spec)?;
        let credentials = Keys::in_memory(&self.session.target.folder, &authority, &spec.certificates)?.credentials;
        let (mut state, identities) = self.identify(own_state(spec, &holders)?, &holders, &credentials).await?;
        let inherited = inherited(spec, &holders, &identities)?;
        let adoption = Adoption { inherited, ..state.adoption.take().map(|it| *it).unwrap_or_default() };
        state.adoption = (adoption != Adoption::default()).then(|| Box::new(adoption));
        self.session.store.supply(Some(authority));
        Ok(Some(Adopted { lines: summary::first(spec, &holders, &absent, &state, key_source.as_deref()), state }))
    }

    /// Has this run look at the cluster with what its hosts hold, and a member's certificate. Nothing is written.
    pub async fn borrow_state(&self) -> Result<(), Diagnostic> {
        let spec = &self.session.target.spec;
        let (holders, absent) = self.holders(None, |makers| makers.iter().all(|it| *it == Maker::Quorate)).await?;
        if holders.is_empty() {
            let message = format!("{} names no cluster", self.session.target.folder.path().display());
            return Err(self.nothing_found(absent, &message));
        }
        let (authority, _) = keys::authority(&holders, &KeySources::default(), spec)?;
        let (state, keys) =
            (own_state(spec, &holders)?, Keys::in_memory(&self.session.target.folder, &authority, &spec.certificates)?);
        self.session.store.borrowed.get_or_init(|| (state, keys));
        Ok(())
    }

    fn nothing_found(&self, absent: Vec<Diagnostic>, message: &str) -> Diagnostic {
        let unseen = absent.into_iter().filter(|error| error.code != Code::NoCluster);
        Diagnostic::new(Code::NoCluster, message).because(unseen).hint(format!(
            "check the addresses in {}, and `--state-dir`; `quorate up` founds a cluster",
            self.session.target.file
        ))
    }

    /// The nodes that have a container which is wanted, and why each other one doesn't count.
    async fn holders(
        &self,
        state: Option<&State>,
        is_wanted: fn(&[Maker]) -> bool,
    ) -> Result<(Vec<Holder<'a>>, Vec<Diagnostic>), Diagnostic> {
        let spec = &self.session.target.spec;
        let finding = join_all(spec.nodes.iter().map(|node| async move {
            let host = self.session.hosts.connect(&node.access).await?;
            host.docker.recognise(state);
            let unwanted = Diagnostic::new(Code::OtherCluster, "it runs an etcd that Quorate didn't start")
                .hint("`quorate adopt` takes a running cluster over");
            if !is_wanted(&host.makers().await?) {
                return Err(unwanted);
            }
            let empty =
                Diagnostic::new(Code::NoCluster, format!("it has no container named etcd, and no {} runs", self.unit))
                    .hint(format!(
                        "list just the cluster's members in {}; `quorate up` can add others later",
                        self.session.target.file
                    ));
            let found = Box::pin(host.find(&spec.settings.storage.keys_root, self.unit)).await?.ok_or(empty)?;
            if is_wanted(&[found.setup.container.maker]) { Ok(found) } else { Err(unwanted) }
        }));
        let (mut holders, mut absent) = (Vec::new(), Vec::new());
        for (node, found) in spec.nodes.iter().zip(finding.await) {
            match found.map_err(|diagnostic| diagnostic.at(format!("{} ({})", node.name, node.access.id()))) {
                Ok(found) => holders.push(Holder { node, found }),
                Err(diagnostic) if matches!(diagnostic.code, Code::HostKey | Code::NewerFormat) => {
                    return Err(diagnostic);
                }
                Err(diagnostic) => absent.push(diagnostic),
            }
        }
        // With no other member to go by, what can't be read is the whole answer.
        refusal(absent.iter().filter(|diagnostic| holders.is_empty() && diagnostic.code == Code::CantAdopt).cloned())?;
        Ok((holders, absent))
    }
}

fn host_status<'h>(holders: &'h [Holder]) -> Vec<FoundContainer<'h>> {
    holders.iter().map(Holder::holding).collect()
}

fn own_state(spec: &Spec, holders: &[Holder]) -> Result<State, Diagnostic> {
    adoption::state(spec, &host_status(holders), ClusterId((random() >> 64) as u64))
}

/// What the members run with beyond the file. There is one file for all, so they must agree.
fn inherited(spec: &Spec, holders: &[Holder], identities: &[Identity]) -> Result<Inherited, Diagnostic> {
    let settings = &spec.settings;
    let each = holders.iter().zip(identities).map(|(holder, identity)| {
        let Identity { cluster, trust, instance, release, .. } = identity.clone();
        let ours =
            ContainerSpec::new((cluster, identity.definition()), &trust, settings, holder.node, instance, release);
        let is_as_asked = ours.identity.settings == identity.settings;
        if is_as_asked { Inherited::default() } else { holder.found.setup.inherited(settings, &ours.command()) }
    });
    let mut inherited = adoption::agreed(&each.collect::<Vec<_>>())?;
    for Holder { node, found } in holders {
        let [client, peer] =
            ["listen-client-urls", "listen-peer-urls"].map(|flag| node.narrower(found.setup.urls(flag)));
        let listeners = Some(Listeners { client, peer }).filter(|it| *it != Listeners::default());
        inherited.listeners.extend(listeners.map(|it| (node.peer_address.clone(), it)));
        let usual: BTreeSet<_> = settings.names(node).collect();
        inherited.names.extend(Facts::of(&found.leaves.server.cert).iter().flat_map(|facts| &facts.names - &usual));
    }
    let is_open = spec.backup.is_default;
    inherited.schedule = holders.iter().find_map(|holder| holder.found.schedule).filter(|_| is_open);
    Ok(inherited)
}
