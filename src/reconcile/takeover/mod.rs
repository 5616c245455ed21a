//! Works out a cluster's state from its hosts: for an adoption, and for a look with the state folder gone.
//!
//! It only reads. What it finds is saved by the planner's first stage, once the operator has agreed.

mod keys;
mod lines;
mod strangers;

use std::collections::BTreeSet;

use futures_util::future::join_all;

pub use keys::KeySources;

use super::Fleet;
use crate::host::Found;
use crate::model::{
    Adoption, ClusterId, Code, ContainerSpec, Eras, HostId, Identity, Intent, Kept, KnownHost, Life, Listeners, Maker,
    Node, Phase, Spec, State, Trouble,
};
use crate::pki::Facts;
use crate::plan::Takeover;
use crate::state::Keys;
use crate::util::random;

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

    /// The life that Quorate has given it, if any. A restore changes the record before the container.
    fn life(&self) -> Option<&Life> {
        let label = self.found.label.as_ref()?;
        let record = self.found.records.iter().find(|record| record.cluster == label.cluster);
        Some(record.map_or(&label.life, |record| &record.life))
    }
}

fn refusal(causes: impl IntoIterator<Item = Trouble>) -> Result<(), Trouble> {
    let trouble = Trouble::new(Code::CantAdopt, "the cluster can't be adopted as it is").because(causes);
    if trouble.causes.is_empty() { Ok(()) } else { Err(trouble) }
}

impl<'a> Fleet<'a> {
    /// What the state folder must learn. `None` if it knows every container already.
    pub async fn find_takeover(&self, sources: &KeySources) -> Result<Option<Takeover>, Trouble> {
        let (spec, known) = (&self.target.spec, self.target.folder.state()?);
        let (holders, absent) = self.holders(known.as_ref(), |_| true).await?;
        let has_strangers = holders.iter().any(|holder| !holder.found.strangers.is_empty());
        if let Some(state) = known.clone() {
            let keys = self.target.folder.keys()?;
            let signing = keys::signing(&keys.credentials.ca_cert, &holders, sources, spec)?;
            let lines = lines::again(spec, &holders, signing.is_some() && keys.finished().is_some());
            self.supply(signing.map(|(authority, _)| authority));
            let state = if has_strangers { self.identify(state, &holders, &keys.credentials).await?.0 } else { state };
            return Ok((!lines.is_empty()).then_some(Takeover { state, lines }));
        }
        if holders.is_empty() {
            return Err(self.nothing_found(absent, "there is no container named etcd to adopt"));
        }
        // Of a cluster that Quorate didn't make, a host that is away can't be known at all.
        refusal(absent.iter().filter(|_| has_strangers).cloned())?;
        let lacks_bucket = spec.backup.bucket.is_none() && !spec.backup.is_off;
        refusal(holders.iter().filter(|holder| holder.found.uploads && lacks_bucket).map(|holder| {
            Trouble::new(Code::CantAdopt, "RKE's scheduler uploads to a bucket, and the file names none")
                .at(holder.title())
                .hint("set `s3backupconfig` in services.etcd.backup_config, or `enabled: false` to end the schedule")
        }))?;

        let (authority, key_source) = keys::authority(&holders, sources, spec)?;
        let credentials = Keys::in_memory(&self.target.folder, &authority, &spec.certificates)?.credentials;
        let (mut state, identities) = self.identify(own_state(spec, &holders)?, &holders, &credentials).await?;
        let kept = kept(spec, &holders, &identities)?;
        let adoption = Adoption { kept, ..state.adoption.take().map(|it| *it).unwrap_or_default() };
        state.adoption = (adoption != Adoption::default()).then(|| Box::new(adoption));
        self.supply(Some(authority));
        Ok(Some(Takeover { lines: lines::first(spec, &holders, &absent, &state, key_source.as_deref()), state }))
    }

    /// Has this run look at the cluster with what its hosts hold, and a member's certificate. Nothing is written.
    pub async fn borrow_state(&self) -> Result<(), Trouble> {
        let spec = &self.target.spec;
        let (holders, absent) = self.holders(None, |makers| makers.iter().all(|it| *it == Maker::Quorate)).await?;
        if holders.is_empty() {
            let message = format!("{} names no cluster", self.target.folder.path().display());
            return Err(self.nothing_found(absent, &message));
        }
        let (authority, _) = keys::authority(&holders, &KeySources::default(), spec)?;
        let (state, keys) =
            (own_state(spec, &holders)?, Keys::in_memory(&self.target.folder, &authority, &spec.certificates)?);
        self.borrowed.get_or_init(|| (state, keys));
        Ok(())
    }

    fn nothing_found(&self, absent: Vec<Trouble>, message: &str) -> Trouble {
        let unseen = absent.into_iter().filter(|trouble| trouble.code != Code::NoCluster);
        Trouble::new(Code::NoCluster, message).because(unseen).hint(format!(
            "check the addresses in {}, and `--state-dir`; `quorate up` founds a cluster",
            self.target.file
        ))
    }

    /// The nodes that have a container which is wanted, and why each other one doesn't count.
    async fn holders(
        &self,
        state: Option<&State>,
        is_wanted: fn(&[Maker]) -> bool,
    ) -> Result<(Vec<Holder<'a>>, Vec<Trouble>), Trouble> {
        let spec = &self.target.spec;
        let finding = join_all(spec.nodes.iter().map(|node| async move {
            let host = self.connect(&node.access).await?;
            host.docker.recognise(state);
            if !is_wanted(&host.makers().await?) {
                let trouble = Trouble::new(Code::OtherCluster, "it has a container etcd that Quorate didn't make");
                return Err(trouble.hint("`quorate adopt` takes a running cluster over"));
            }
            let empty = Trouble::new(Code::NoCluster, "it has no container named etcd").hint(format!(
                "list just the cluster's members in {}; `quorate up` can add others later",
                self.target.file
            ));
            Box::pin(host.find(&spec.settings.storage.keys_root)).await?.ok_or(empty)
        }));
        let (mut holders, mut absent) = (Vec::new(), Vec::new());
        for (node, found) in spec.nodes.iter().zip(finding.await) {
            match found.map_err(|trouble| trouble.at(format!("{} ({})", node.name, node.access.id()))) {
                Ok(found) => holders.push(Holder { node, found }),
                Err(trouble) if matches!(trouble.code, Code::HostKey | Code::NewerFormat) => return Err(trouble),
                Err(trouble) => absent.push(trouble),
            }
        }
        // With no other member to go by, what can't be read is the whole answer.
        refusal(absent.iter().filter(|trouble| holders.is_empty() && trouble.code == Code::CantAdopt).cloned())?;
        Ok((holders, absent))
    }
}

/// The state as Quorate's own labels and records give it. A host that has neither gets its life later.
fn own_state(spec: &Spec, holders: &[Holder]) -> Result<State, Trouble> {
    let labels = || holders.iter().filter_map(|holder| holder.found.label.as_ref());
    let records = || holders.iter().flat_map(|holder| &holder.found.records);
    let clusters: BTreeSet<_> = labels().map(|label| label.cluster).chain(records().map(|it| it.cluster)).collect();
    if clusters.len() > 1 {
        let names: Vec<_> = clusters.iter().map(ToString::to_string).collect();
        let trouble =
            Trouble::new(Code::OtherCluster, format!("the hosts belong to several clusters: {}", names.join(", ")));
        return Err(trouble.hint("check the addresses in the file"));
    }
    is_the_files_cluster(spec, holders)?;
    // An unfinished restore is of no era until a member of it has been healthy.
    let settled = records().filter(|record| !matches!(record.intent, Some(Intent::Restore { .. })));
    let era = settled.map(|record| record.life.era).max().or(labels().map(|it| it.life.era).min()).unwrap_or_default();
    let is_founding = records().next().is_some() && records().all(|it| matches!(it.intent, Some(Intent::Found { .. })));
    let host = |node: &Node| {
        let holder = holders.iter().find(|holder| holder.node == node);
        let peer_url = holder.and_then(|holder| Some(holder.found.label.as_ref()?.peer_url.clone()));
        KnownHost { node: node.clone(), life: holder.and_then(Holder::life).cloned(), peer_url }
    };
    // A member that demanded the peers' name would refuse those that are yet to be adopted.
    let definition = labels().map(Identity::definition).max();
    Ok(State {
        definition: definition.map_or(crate::model::DEFINITION, |it| it.number),
        has_peer_name: definition.is_some_and(|it| it.has_peer_name),
        phase: if is_founding { Phase::Starting } else { Phase::Running },
        release: labels().filter(|it| it.life.era == era).map(|it| it.release.clone()).max_by_key(|it| it.version),
        endpoints: holders.iter().map(|holder| spec.settings.client_url(holder.node)).collect(),
        hosts: spec.nodes.iter().map(host).collect(),
        eras: Eras { current: era, last: era, ..Eras::default() },
        ..State::new(clusters.first().copied().unwrap_or(ClusterId((random() >> 64) as u64)))
    })
}

/// With no state folder, only the file says which cluster is meant. Taking another over would rebuild it as this one.
fn is_the_files_cluster(spec: &Spec, holders: &[Holder]) -> Result<(), Trouble> {
    let causes = holders.iter().filter_map(|holder| {
        let name = holder.found.records.first().map(|record| &record.cluster_name);
        let why = match &holder.found.label {
            _ if name.is_some_and(|name| *name != spec.name) => "",
            Some(label) if !label.is_placed_as(&spec.settings) => ", which has another `prefix_path` or `client_port`",
            _ => return None,
        };
        let name = name.cloned().or_else(|| Some(holder.found.label.as_ref()?.cluster.to_string()))?;
        Some(Trouble::new(Code::OtherCluster, format!("{} belongs to cluster {name}{why}", holder.title())))
    });
    let trouble =
        Trouble::new(Code::OtherCluster, format!("the hosts hold another cluster than the file's {}", spec.name));
    let trouble = trouble.because(causes).hint("use that cluster's own file; two clusters can't share a host");
    if trouble.causes.is_empty() { Ok(()) } else { Err(trouble) }
}

/// What the members run with beyond the file. There is one file for all, so they must agree.
fn kept(spec: &Spec, holders: &[Holder], identities: &[Identity]) -> Result<Kept, Trouble> {
    let settings = &spec.settings;
    let each = holders.iter().zip(identities).map(|(holder, identity)| {
        let Identity { cluster, trust, life, release, .. } = identity.clone();
        let ours = ContainerSpec::new((cluster, identity.definition()), &trust, settings, holder.node, life, release);
        let is_as_asked = ours.identity.settings == identity.settings;
        if is_as_asked { Kept::default() } else { holder.found.setup.kept(settings, &ours.command()) }
    });
    let each: Vec<_> = each.collect();
    let mut kept = each.first().cloned().unwrap_or_default();
    let mut differing = BTreeSet::new();
    for other in &each {
        let flags =
            other.args.keys().chain(kept.args.keys()).filter(|name| other.args.get(*name) != kept.args.get(*name));
        let env = other.env.keys().chain(kept.env.keys()).filter(|name| other.env.get(*name) != kept.env.get(*name));
        differing.extend(flags.chain(env).cloned());
        differing.extend((other.binds != kept.binds).then(|| "extra_binds".to_owned()));
        differing.extend((other.nano_cpus != kept.nano_cpus).then(|| "cpus".to_owned()));
        differing.extend((other.memory != kept.memory).then(|| "memory".to_owned()));
    }
    refusal(differing.iter().map(|name| {
        Trouble::new(Code::CantAdopt, format!("the members differ in `{name}`"))
            .hint("set each in the file; a flag with no value in `extra_args` is dropped")
    }))?;

    for Holder { node, found } in holders {
        let [client, peer] =
            ["listen-client-urls", "listen-peer-urls"].map(|flag| node.narrower(found.setup.urls(flag)));
        let listeners = Some(Listeners { client, peer }).filter(|it| *it != Listeners::default());
        kept.listeners.extend(listeners.map(|it| (node.peer_address.clone(), it)));
        let usual: BTreeSet<_> = settings.names(node).collect();
        kept.names.extend(Facts::of(&found.leaves.server.cert).iter().flat_map(|facts| &facts.names - &usual));
    }
    let is_open = spec.backup.is_default;
    kept.schedule = holders.iter().find_map(|holder| holder.found.schedule).filter(|_| is_open);
    Ok(kept)
}
