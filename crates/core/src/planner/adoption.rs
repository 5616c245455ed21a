//! Says whether a running cluster can be taken over, and what its state is. `ops::adopt` goes on from there.

use std::collections::BTreeSet;

use crate::model::{
    ClusterId, Code, DEFINITION, Diagnostic, Epochs, Identity, Inherited, Intent, KnownHost, MemberInstance, Node,
    Phase, Record, Spec, State,
};

/// What a host that has a member's container shows.
pub struct FoundContainer<'a> {
    pub node: &'a Node,
    /// The label of a container of Quorate's, if there is one.
    pub label: Option<&'a Identity>,
    pub records: &'a [Record],
    /// Whether it has containers that are neither Quorate's nor adopted yet.
    pub has_unmanaged: bool,
    /// Whether RKE's scheduler there sends its snapshots to a bucket.
    pub uploads: bool,
}

impl FoundContainer<'_> {
    fn title(&self) -> String {
        format!("{} ({})", self.node.name, self.node.access.id())
    }

    /// The instance that Quorate has given it, if any. A restore changes the record before the container.
    fn instance(&self) -> Option<&MemberInstance> {
        let label = self.label?;
        let record = self.records.iter().find(|record| record.cluster == label.cluster);
        Some(record.map_or(&label.instance, |record| &record.instance))
    }
}

pub fn refusal(causes: impl IntoIterator<Item = Diagnostic>) -> Result<(), Diagnostic> {
    let diagnostic = Diagnostic::new(Code::CantAdopt, "the cluster can't be adopted as it is").because(causes);
    if diagnostic.causes.is_empty() { Ok(()) } else { Err(diagnostic) }
}

/// Fails if an adoption would leave a member behind, or end the snapshots' way to a bucket.
///
/// `absent` says why each of the file's other hosts shows no member.
pub fn check(spec: &Spec, holders: &[FoundContainer], absent: &[Diagnostic]) -> Result<(), Diagnostic> {
    // Of a cluster that Quorate didn't make, a host that is away can't be known at all.
    refusal(absent.iter().filter(|_| holders.iter().any(|holder| holder.has_unmanaged)).cloned())?;
    let lacks_bucket = spec.backup.bucket.is_none() && !spec.backup.is_off;
    refusal(holders.iter().filter(|holder| holder.uploads && lacks_bucket).map(|holder| {
        Diagnostic::new(Code::CantAdopt, "RKE's scheduler uploads to a bucket, and the file names none")
            .at(holder.title())
            .hint("set `s3backupconfig` in services.etcd.backup_config, or `enabled: false` to end the schedule")
    }))
}

/// The state as Quorate's own labels and records give it. A host that has neither gets its instance later.
pub fn state(spec: &Spec, holders: &[FoundContainer], new_id: ClusterId) -> Result<State, Diagnostic> {
    let labels = || holders.iter().filter_map(|holder| holder.label);
    let records = || holders.iter().flat_map(|holder| holder.records);
    let clusters: BTreeSet<_> = labels().map(|label| label.cluster).chain(records().map(|it| it.cluster)).collect();
    if clusters.len() > 1 {
        let names: Vec<_> = clusters.iter().map(ToString::to_string).collect();
        let diagnostic =
            Diagnostic::new(Code::OtherCluster, format!("the hosts belong to several clusters: {}", names.join(", ")));
        return Err(diagnostic.hint("check the addresses in the file"));
    }
    is_the_files_cluster(spec, holders)?;
    // An unfinished restore is of no epoch until a member of it has been healthy.
    let settled = records().filter(|record| !matches!(record.intent, Some(Intent::Restore { .. })));
    let epoch = settled
        .map(|record| record.instance.epoch)
        .max()
        .or(labels().map(|it| it.instance.epoch).min())
        .unwrap_or_default();
    let is_founding = records().next().is_some() && records().all(|it| matches!(it.intent, Some(Intent::Found { .. })));
    let host = |node: &Node| {
        let holder = holders.iter().find(|holder| holder.node == node);
        let peer_url = holder.and_then(|holder| Some(holder.label?.peer_url.clone()));
        KnownHost { node: node.clone(), instance: holder.and_then(FoundContainer::instance).cloned(), peer_url }
    };
    // A member that demanded the peers' name would refuse those that are yet to be adopted.
    let definition = labels().map(Identity::definition).max();
    Ok(State {
        definition: definition.map_or(DEFINITION, |it| it.number),
        has_peer_name: definition.is_some_and(|it| it.has_peer_name),
        phase: if is_founding { Phase::Starting } else { Phase::Running },
        release: labels()
            .filter(|it| it.instance.epoch == epoch)
            .map(|it| it.release.clone())
            .max_by_key(|it| it.version),
        endpoints: holders.iter().map(|holder| spec.settings.client_url(holder.node)).collect(),
        hosts: spec.nodes.iter().map(host).collect(),
        epochs: Epochs { current: epoch, last: epoch, ..Epochs::default() },
        ..State::new(clusters.first().copied().unwrap_or(new_id))
    })
}

/// With no state folder, only the file says which cluster is meant. Taking another over would rebuild it as this one.
fn is_the_files_cluster(spec: &Spec, holders: &[FoundContainer]) -> Result<(), Diagnostic> {
    let causes = holders.iter().filter_map(|holder| {
        let name = holder.records.first().map(|record| &record.cluster_name);
        let why = match holder.label {
            _ if name.is_some_and(|name| *name != spec.name) => "",
            Some(label) if !label.is_placed_as(&spec.settings) => ", which has another `prefix_path` or `client_port`",
            _ => return None,
        };
        let name = name.cloned().or_else(|| Some(holder.label?.cluster.to_string()))?;
        Some(Diagnostic::new(Code::OtherCluster, format!("{} belongs to cluster {name}{why}", holder.title())))
    });
    let diagnostic =
        Diagnostic::new(Code::OtherCluster, format!("the hosts hold another cluster than the file's {}", spec.name));
    let diagnostic = diagnostic.because(causes).hint("use that cluster's own file");
    if diagnostic.causes.is_empty() { Ok(()) } else { Err(diagnostic) }
}

/// The settings that every member has beyond the file. There is one file for all, so they must agree.
pub fn agreed(each: &[Inherited]) -> Result<Inherited, Diagnostic> {
    let kept = each.first().cloned().unwrap_or_default();
    let mut differing = BTreeSet::new();
    for other in each {
        let flags =
            other.args.keys().chain(kept.args.keys()).filter(|name| other.args.get(*name) != kept.args.get(*name));
        let env = other.env.keys().chain(kept.env.keys()).filter(|name| other.env.get(*name) != kept.env.get(*name));
        differing.extend(flags.chain(env).cloned());
        differing.extend((other.binds != kept.binds).then(|| "extra_binds".to_owned()));
        differing.extend((other.nano_cpus != kept.nano_cpus).then(|| "cpus".to_owned()));
        differing.extend((other.memory != kept.memory).then(|| "memory".to_owned()));
    }
    refusal(differing.iter().map(|name| {
        Diagnostic::new(Code::CantAdopt, format!("the members differ in `{name}`"))
            .hint("set each in the file; a flag with no value in `extra_args` is dropped")
    }))?;
    Ok(kept)
}
