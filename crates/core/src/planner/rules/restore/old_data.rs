//! Saves the data that a restore has replaced. It waits on the hosts until the restored members serve, so that the
//! time without service doesn't grow with it.

use std::collections::BTreeSet;

use super::cutover;
use crate::model::{Code, Cutover, Data, Diagnostic, Intent, MemberId, MemberInstance, State};
use crate::planner::rules::salvage::{self, Holder};
use crate::planner::rules::tasks::{self, stop_for_good};
use crate::planner::view::{NodeView, View};
use crate::planner::{Decision, Flow, HostStep, Purpose, Stage, Step, run};

pub const LABEL: &str = "before-restore";

/// The members whose data a restore that is committed now leaves to be saved.
pub fn members(view: &View) -> BTreeSet<MemberId> {
    let nodes = view.nodes_with_data().filter(|_| !view.goal.no_snapshot);
    nodes.filter_map(|node| Some(node.instance?.member_id)).collect()
}

/// A host that has been wiped since has nothing left to save, and neither has one that is named as gone.
fn holders<'v>(view: &'v View, cutover: &'v Cutover) -> Vec<Holder<'v>> {
    let old_instance = |node: &'v NodeView<'v>| {
        let is_unsaved = |instance: &&MemberInstance| cutover.unsaved.contains(&instance.member_id);
        let known = cutover.before.hosts.iter().find(|known| known.node.access.id() == node.id);
        let known = known.and_then(|known| known.instance.as_ref()).filter(is_unsaved);
        let Ok(host) = node.host else {
            return known.filter(|_| !view.goal.gone.iter().any(|name| node.spec.is_called(name)));
        };
        match (node.instance?, host.record.as_ref().and_then(|record| record.intent.as_ref())) {
            (own, _) if is_unsaved(&own) => Some(own).filter(|_| host.data == Data::Present),
            (_, Some(Intent::Restore { before: Some(before), .. })) => Some(&before.instance).filter(is_unsaved),
            _ => known,
        }
    };
    view.nodes.iter().filter_map(|node| Some((node, old_instance(node)?))).collect()
}

/// Breaks until a snapshot holds the old data, and the state folder says so.
pub fn save(view: &View, state: &State) -> Flow {
    let Some(cutover) = cutover::pending(view, state).filter(|it| !it.unsaved.is_empty()) else {
        return Flow::Continue(());
    };
    view.end_if_halted()?;
    let mut holders = holders(view, cutover);
    let is_gone = |error: &Diagnostic| error.code == Code::DataLost;
    holders.retain(|(node, old)| !view.memory.log_end(&node.id, old).is_some_and(|end| end.is_err_and(is_gone)));
    let unswitched =
        holders.iter().filter(|(node, old)| node.current().is_some_and(|it| it.identity.instance == **old));
    stop_for_good(unswitched.map(|(node, _)| *node), Purpose::Stop, "a restore has replaced its cluster")?;

    let instances = cutover.before.hosts.iter().filter_map(|known| known.instance.as_ref());
    let members = instances.filter(|instance| instance.epoch == cutover.before.epochs.current).count();
    salvage::save_from(view, &holders, members, LABEL).map_break(|decision| {
        let Decision::Stop(diagnostic) = decision else { return decision };
        let message = format!("{} is restored, but the data that it replaced isn't saved yet", cutover.source);
        Decision::Stop(
            Diagnostic { message, hints: Vec::new(), ..diagnostic }
                .hint("it stays on the hosts; fix the cause and run `quorate up`, which saves it")
                .hint("to give it up, run `quorate up --no-snapshot`"),
        )
    })?;
    let mut state = state.clone();
    state.epochs.cutover = Some(Box::new(Cutover { unsaved: BTreeSet::new(), ..cutover.clone() }));
    run([tasks::save(state)])
}

/// Every stage passes here, so that none ends the restore or erases the old data before that is saved.
pub fn check(view: &View, stage: &Stage) -> Flow {
    let Some((state, cutover)) = view.state().and_then(|it| Some((it, cutover::pending(view, it)?))) else {
        return Flow::Continue(());
    };
    let is_at_risk = stage.steps().any(|step| match step {
        // An earlier epoch is the restore's undoing, which makes the old data the cluster's again.
        Step::SaveState(next) => next.epochs.cutover.is_none() && next.epochs.current >= state.epochs.current,
        Step::ForgetState => true,
        Step::Host(_, HostStep::EmptyFolder(path)) => {
            holders(view, cutover).iter().any(|(_, old)| old.data_folders().contains(path))
        }
        _ => false,
    });
    if is_at_risk { save(view, state) } else { Flow::Continue(()) }
}
