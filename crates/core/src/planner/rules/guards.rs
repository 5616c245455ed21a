//! Refusals that come before any operation: the wrong hosts, the wrong state folder, another run.

use crate::model::{Code, Data, Diagnostic, Intent, Maker, Phase, Record, State};
use crate::planner::view::View;
use crate::planner::{Flow, Operation, refuse_if_any, stop};

/// Which unfinished work an operation takes over, where any other is refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overrides {
    Nothing,
    /// A restore that another copy of the state folder began.
    UnknownRestore,
    /// That, and a removal.
    Everything,
}

/// Every operation begins here. Breaks with a refusal unless the file, the state folder and the hosts all mean the same
/// cluster, and nobody else is changing it.
pub fn preamble(view: &View, overrides: Overrides) -> Flow {
    host_keys(view)?;
    lock(view)?;
    other_cluster(view)?;
    unmanaged(view)?;
    other_file(view)?;
    other_name(view)?;
    retired_ca(view)?;
    mixed_up_members(view)?;
    if overrides != Overrides::Everything {
        not_removing(view)?;
    }
    if overrides == Overrides::Nothing {
        no_unknown_restore(view)?;
    }
    Flow::Continue(())
}

/// Breaks with a refusal while a removal is unfinished.
fn not_removing(view: &View) -> Flow {
    let in_state = view.state().is_some_and(|state| state.phase == Phase::Removing);
    let mut records = view.nodes.reached().filter_map(|(_, host)| host.record.as_ref());
    if in_state || records.any(|record| record.intent == Some(Intent::Remove)) {
        let diagnostic = Diagnostic::new(Code::Removing, format!("the removal of cluster {} is unfinished", view.name));
        return stop(
            diagnostic.hint("run `quorate remove` to finish it; `quorate up` then founds a new, empty cluster"),
        );
    }
    Flow::Continue(())
}

pub fn not_restoring(view: &View, state: &State) -> Flow {
    if view.epochs(state).cutover.is_some() {
        return stop(Diagnostic::new(Code::Restoring, "a restore is unfinished").hint("run `quorate up` to finish it"));
    }
    Flow::Continue(())
}

/// Breaks with a refusal if a host is in the middle of a restore that another copy of the state folder began.
fn no_unknown_restore(view: &View) -> Flow {
    let causes = view.nodes.reached().filter_map(|(node, host)| match host.record.as_ref()?.intent.as_ref()? {
        Intent::Restore { source, .. } if view.is_of_unknown_restore(node) => Some(
            Diagnostic::new(Code::Restoring, format!("{} is being restored from {source}", node.title()))
                .hint("run `quorate up` with the state folder that began it, or `quorate snapshot restore` afresh"),
        ),
        _ => None,
    });
    refuse_if_any(Code::Restoring, "a restore that the state folder doesn't know is unfinished", causes)
}

/// Breaks with a refusal if `--gone` names a host that answers.
pub fn gone_is_gone(view: &View) -> Flow {
    // A name may stand for both a host's new address and its dead old one.
    let mistaken =
        view.goal.gone.iter().filter(|name| !view.nodes.iter().any(|it| it.host.is_err() && it.spec.is_called(name)));
    match mistaken.flat_map(|name| view.nodes.iter().filter(|node| node.spec.is_called(name))).next() {
        Some(node) => stop(
            Diagnostic::new(Code::Usage, format!("{} is named with --gone, but it answers", node.title()))
                .hint("leave it out of --gone, and it will be cleared"),
        ),
        None => Flow::Continue(()),
    }
}

/// Breaks with a refusal if what may be the last of the data would be deleted with no snapshot of it.
pub fn all_can_be_saved(view: &View) -> Flow {
    let has_other_copy = view.observed.has_quorum() || view.nodes.iter().any(|node| view.has_data(node));
    let causes = view.nodes.reached().filter(|_| !view.goal.no_snapshot).filter_map(|(node, host)| {
        let is_last = !has_other_copy && node.instance.is_some_and(|instance| instance.epoch == view.epoch);
        let what = match host.remains.as_slice() {
            _ if view.is_of_unknown_restore(node) => {
                "the data of a restore that the state folder doesn't know".to_owned()
            }
            [_, ..] if is_last => format!("only part of its data, in {}", host.remains.join(" and ")),
            _ => return None,
        };
        let diagnostic = Diagnostic::new(Code::DataLost, format!("{} has {what}", node.title()));
        Some(diagnostic.hint("copy it away if you may need it, and add `--no-snapshot`"))
    });
    refuse_if_any(Code::DataLost, "data would be deleted that can't be saved as a snapshot", causes)
}

/// A host that left the file may have a new owner, so there a new key only makes it unreachable.
fn host_keys(view: &View) -> Flow {
    for (code, message) in [
        (Code::HostKey, "a host's SSH key can't be trusted"),
        (Code::NewerFormat, "a newer Quorate has changed this cluster"),
    ] {
        let diagnostics = view.nodes.in_file().filter_map(|node| {
            node.host.err().filter(|error| error.code == code).map(|diagnostic| diagnostic.clone().at(node.name()))
        });
        refuse_if_any(code, message, diagnostics)?;
    }
    Flow::Continue(())
}

pub fn lock(view: &View) -> Flow {
    let holder = view.nodes.reached().find_map(|(_, host)| host.locked_by.as_ref());
    holder.map_or(Flow::Continue(()), |holder| stop(Diagnostic::locked(holder)))
}

fn other_cluster(view: &View) -> Flow {
    let message = if view.state().is_some() {
        "the file names hosts of another cluster"
    } else {
        "the hosts hold a cluster that the state folder doesn't know"
    };
    let causes = view.nodes.reached().filter(|(node, _)| node.in_file).filter_map(|(node, host)| {
        let other = host.other_cluster.as_ref()?;
        let may_be_own = view.state().is_none() && other.starts_with(&format!("{} (", view.name));
        Some(Diagnostic::new(Code::OtherCluster, format!("{} belongs to cluster {other}", node.title())).hint(if may_be_own {
            "put its state folder back beside the file, or name it with `--state-dir`; if it is lost, run `quorate adopt`"
        } else {
            "check the addresses in the file, and `--config` and `--state-dir`; to share a host, a cluster needs its own \
             `cluster_name`, `prefix_path`, `client_port` and `peer_port`"
        }))
    });
    refuse_if_any(Code::OtherCluster, message, causes)
}

/// Somebody else's container may be running on a member's data, or have replaced it.
fn unmanaged(view: &View) -> Flow {
    let causes = view.nodes.reached().filter(|(node, _)| node.instance.is_some()).filter_map(|(node, host)| {
        let maker = if host.unmanaged? == Maker::Rke { "RKE made" } else { "Quorate didn't make" };
        let name = node.container_name();
        Some(
            Diagnostic::new(Code::OtherCluster, format!("{} has a container {name} that {maker}", node.title()))
                .hint("if it runs this cluster's member, `quorate adopt` takes it over")
                .hint(format!("if it doesn't, run `docker rm -f {name}` on that host, and then `quorate up`")),
        )
    });
    refuse_if_any(Code::OtherCluster, "something else has replaced a member's container", causes)
}

/// The state folder alone leads to a cluster's hosts, so with another cluster's file it could reach the wrong ones.
///
/// Only a run with `--allow drop-majority`, under the cluster's own name, may mean to replace every host.
fn other_file(view: &View) -> Flow {
    let Some(state) = view.state().filter(|state| state.phase != Phase::Removing) else { return Flow::Continue(()) };
    if view.nodes.in_file().any(|node| node.member.is_some() || node.instance.is_some() || state.knows(&node.id)) {
        return Flow::Continue(());
    }
    let holders = view.nodes.reached().filter(|(_, host)| host.data == Data::Present);
    let mut records = holders.filter_map(|(_, host)| host.record.as_ref());
    let (operation, is_allowed) = (view.goal.operation, view.goal.allow_drop_majority);
    let is_mistaken = |record: &&Record| match operation {
        _ if record.cluster_name != view.name => true,
        // An unfinished founding or restore may be given up for other hosts.
        Operation::Converge => !is_allowed && record.intent.is_none(),
        Operation::Remove => record.intent.is_none(),
        Operation::Restore | Operation::Recover => !is_allowed,
        _ => true,
    };
    let Some(Record { cluster_name, .. }) = records.find(is_mistaken) else { return Flow::Continue(()) };
    let diagnostic = Diagnostic::other_file(Some(cluster_name), &view.goal.file);
    let code = if operation == Operation::Converge { Code::DropMajority } else { diagnostic.code };
    if cluster_name != view.name || !matches!(operation, Operation::Converge | Operation::Restore | Operation::Recover)
    {
        return stop(diagnostic);
    }
    stop(Diagnostic { code, ..diagnostic }.hint(format!(
        "only to move {cluster_name} itself to the file's hosts, and erase its present ones, add `--allow drop-majority`"
    )))
}

/// A file with another name and with folders or ports of its own is meant for a second cluster on the same hosts.
fn other_name(view: &View) -> Flow {
    let (settings, file) = (&view.settings, &view.goal.file);
    let causes = view.nodes.reached().filter(|(node, _)| node.in_file).filter_map(|(node, host)| {
        let Record { cluster_name, .. } = host.record.as_ref().filter(|it| it.cluster_name != view.name)?;
        (!host.current()?.identity.is_placed_as(settings)).then(|| {
            Diagnostic::new(Code::OtherCluster, format!("{} belongs to cluster {cluster_name}", node.title()))
                .hint("a new cluster needs a state folder of its own")
                .hint(format!("to change {cluster_name} itself, change its name in one run and the rest in another"))
        })
    });
    refuse_if_any(Code::OtherCluster, &format!("{file} has another name, and other folders or ports"), causes)
}

fn retired_ca(view: &View) -> Flow {
    let causes = view.nodes.reached().filter_map(|(node, host)| {
        let recorded = host.record.as_ref().map(|record| &record.trust);
        let trust = recorded.or(host.current().map(|container| &container.identity.trust))?;
        // A host that is behind proves nothing. One that is ahead has met a later copy of the state folder.
        let is_past = view.observed.pki.earlier.contains(trust) || view.observed.pki.retired.contains(trust);
        (trust != view.trust() && !is_past).then(|| {
            Diagnostic::new(Code::RetiredCa, format!("{} trusts another CA", node.title()))
                .hint("use the current copy of the state folder")
        })
    });
    refuse_if_any(Code::RetiredCa, "the state folder's CA isn't the cluster's", causes)
}

/// Every later rule trusts that a host's instance is the member that runs there, and runs nowhere else.
fn mixed_up_members(view: &View) -> Flow {
    let mut causes = Vec::new();
    let mut note = |message: String| causes.push(Diagnostic::new(Code::OtherCluster, message));
    for (index, (node, host)) in view.nodes.reached().enumerate() {
        let Some(instance) = node.instance else { continue };
        if let Some(Ok(id)) = host.reply
            && id != instance.member_id
            // A container that never joined takes any new learner's id. That learner is simply started over.
            && !view.observed.answers.get(&id).is_some_and(|answer| answer.is_learner)
        {
            note(format!("{} runs member {id}, but its record names {}", node.title(), instance.member_id));
        }
        if let Some((twin, _)) = view.nodes.reached().take(index).find(|(other, _)| other.instance == node.instance) {
            note(format!("{} and {} are one machine, or one is a copy of the other", twin.title(), node.title()));
        }
    }
    let known = view.state().filter(|state| state.epochs.current == view.epoch).and_then(|state| state.etcd_cluster_id);
    let mut serving = view.observed.answers.iter().filter(|(_, answer)| answer.serves).peekable();
    if let Some(expected) = known.or(serving.peek().map(|(_, answer)| answer.cluster_id)) {
        for (id, answer) in serving.filter(|(_, answer)| answer.cluster_id != expected) {
            note(format!("member {id} is in etcd cluster {}, not {expected}", answer.cluster_id));
        }
    }
    refuse_if_any(Code::OtherCluster, "the members aren't the ones that this cluster knows", causes)
}
