//! Gives the members' free pages back to the disk, and clears the quota's alarm.
//!
//! A member serves nobody while it is defragmented, so that passes the gate as a stop does.

use crate::model::{Answer, Code, Diagnostic, Member, MemberInstance, Observed, Slot};
use crate::planner::rules::guards::{self, Overrides};
use crate::planner::rules::tasks::wait;
use crate::planner::rules::{admit, alarms, room, running, verdict};
use crate::planner::view::{NodeView, View};
use crate::planner::{
    Defrag, Flow, HostStep, MemberStep, Patience, Purpose, Ready, Step, Task, gate, refuse_if_any, run, stop,
};

/// With less than this free, or less than a tenth, the pause isn't worth it.
const LEAST_GAIN: u64 = 1 << 20;

enum DefragPhase<'v> {
    /// These members are still to do, the next one first.
    Defragmenting(Vec<Due<'v>>),
    /// All are done, and the quota's alarm is still raised.
    Disarming,
    Done,
}

struct Due<'v> {
    node: &'v NodeView<'v>,
    member: &'v Member,
    instance: &'v MemberInstance,
    answer: &'v Answer,
}

impl<'v> DefragPhase<'v> {
    fn of(view: &'v View, wish: Defrag) -> Self {
        let is_full = alarms::is_full(view);
        let untried = view.nodes.reached().filter(|(node, _)| !view.memory.has_tried_on(&node.id, Purpose::Defrag));
        let due = untried.filter_map(|(node, _)| {
            let member = node.voter().filter(|_| node.holds_member())?;
            let answer = view.observed.answers.get(&member.id).filter(|answer| answer.serves)?;
            (wish.all || is_full || would_gain(answer)).then_some(Due {
                node,
                member,
                instance: node.instance?,
                answer,
            })
        });
        let mut due: Vec<_> = due.collect();
        due.sort_by_key(|due| view.is_leader(due.member));
        match (due.is_empty(), is_full) {
            (false, _) => Self::Defragmenting(due),
            (true, true) => Self::Disarming,
            (true, false) => Self::Done,
        }
    }
}

pub fn plan(view: &View, wish: Defrag) -> Flow {
    guards::preamble(view, Overrides::Nothing)?;
    running::cluster(view, "defragment")?;
    require_calm(view)?;
    let compacts = alarms::is_full(view) && !wish.no_compact;
    if compacts {
        view.ask_once(|| {
            let lines = [
                "The quota is used up, so etcd takes no writes. Compacting drops the history of every key:",
                "present values stay, and a client that watches from an earlier revision must start over",
                "`--no-compact` defragments without it",
            ];
            lines.map(str::to_owned).into()
        })?;
    }
    match DefragPhase::of(view, wish) {
        DefragPhase::Defragmenting(due) => {
            room::for_defrag(due.iter().map(|due| (due.node, in_use(due.answer))))?;
            let Due { node, member, instance, answer } = due[0];
            if let Err(why) = gate::may_stop(view, node) {
                return stop(why.explain(view, "defragment", node.name()));
            }
            view.hand_over(member, |heir| due.iter().any(|due| due.node.id == heir.id))?;
            let defect =
                answer.version.and_then(|version| Some(format!("etcd {version}: {}", version.known_defect()?)));
            let mut task = Task { warning: defect, ..Task::on(node, Purpose::Defrag, sizes(answer)) };
            // Each member compacts in its own time, and asking it is the way to wait for that.
            task.steps.extend(compacts.then_some(Step::Member(member.id, MemberStep::Compact(answer.revision))));
            let step = HostStep::Defragment { instance: instance.clone(), bytes: in_use(answer) };
            run([task.doing([step, wait(member.id, Ready::Serving, Patience::Full)])])
        }
        DefragPhase::Disarming => {
            disarm(view)?;
            judge(view)
        }
        DefragPhase::Done => judge(view),
    }
}

fn disarm(view: &View) -> Flow {
    let (size, quota) = (alarms::largest(view), admit::quota_in_force(view));
    if size >= quota {
        let message = format!("the database still has {size} bytes, and the quota is {quota}");
        return stop(Diagnostic::new(Code::Quota, message).because(view.ailing_voters()).hint(format!(
            "delete keys and run the command again, or raise `quota-backend-bytes` in {} and run `quorate up`",
            view.goal.file
        )));
    }
    alarms::disarm(view)
}

/// A database that is still close to its quota is no success.
fn judge(view: &View) -> Flow {
    if !alarms::has_room(view) {
        let (size, quota) = (alarms::largest(view), admit::quota_in_force(view));
        let message = format!(
            "the database still takes {}% of its quota, {size} of {quota} bytes, so writes may soon fail",
            size.saturating_mul(100) / quota.max(1)
        );
        let raise = format!(
            "set `quota-backend-bytes: {}` under services.etcd.extra_args in {}, and run `quorate up`",
            quota.saturating_mul(2),
            view.goal.file
        );
        let shrink = "or delete keys, run `quorate etcdctl compact REVISION`, and run the command again";
        return stop(Diagnostic::new(Code::Unhealthy, message).hint(raise).hint(shrink));
    }
    verdict::of_voters(view)
}

fn in_use(answer: &Answer) -> u64 {
    answer.db_in_use.unwrap_or(answer.db_size)
}

fn would_gain(answer: &Answer) -> bool {
    answer.db_in_use.is_none_or(|used| answer.db_size.saturating_sub(used) >= LEAST_GAIN.max(answer.db_size / 10))
}

fn sizes(answer: &Answer) -> String {
    let mib = |bytes: u64| bytes.div_ceil(1 << 20);
    let used = answer.db_in_use.map(|used| format!(", with {} in use", mib(used))).unwrap_or_default();
    format!("its database has {} MiB{used}", mib(answer.db_size))
}

/// A member that receives a snapshot while it is defragmented can be corrupted, and a damaged one is best left as it is.
fn require_calm(view: &View) -> Flow {
    let unsettled =
        |name: String, why: &str| Diagnostic::new(Code::Unsettled, why).at(name).hint("run `quorate up` first");
    let learners = view.observed.members.iter().filter(|member| member.is_learner);
    let learners = learners.map(|member| unsettled(view.nodes.name_of(member), "it is still joining"));
    let changing = view.nodes.reached().filter(|(_, host)| host.containers.keys().any(|slot| *slot != Slot::Current));
    let changing = changing.map(|(node, _)| unsettled(node.title(), "a change of its container is unfinished"));
    let alarms = view.observed.alarms().into_iter().filter(|alarm| alarm != Observed::QUOTA_ALARM).map(|alarm| {
        Diagnostic::new(Code::Unsettled, format!("etcd's alarm {alarm} is raised")).hint("see `quorate doctor`")
    });
    refuse_if_any(Code::Unsettled, "the cluster can't be defragmented now", learners.chain(changing).chain(alarms))
}
