//! The checks that come before founding, and before a run's first change of membership.

use crate::model::{Code, Diagnostic, options};
use crate::planner::view::{NodeView, View};
use crate::planner::{Decision, Flow, Purpose, Question, Step, gate, refuse_if_any, stop};

/// Breaks with every problem of every host that is about to get a new member.
pub fn hosts<'s>(view: &View, nodes: impl Iterator<Item = &'s NodeView<'s>>) -> Flow {
    let problems = nodes.flat_map(|node| {
        let mut diagnostics = match node.host {
            Ok(host) => host.obstacles.clone(),
            Err(diagnostic) => vec![diagnostic.clone()],
        };
        if node.host.is_ok() && view.serves(node) && !node.holds_member() {
            diagnostics.push(
                Diagnostic::new(
                    Code::HostsNotReady,
                    format!("a member answers at {}, but not from this host", view.peer_url(node)),
                )
                .hint(format!("check that each address and internal_address in {} are of one machine", view.goal.file)),
            );
        }
        diagnostics.into_iter().map(|diagnostic| diagnostic.at(node.title()))
    });
    refuse_if_any(Code::HostsNotReady, "not every host is ready for its member", problems)
}

/// Breaks with a refusal if a member must join a version on which that could cost the quorum.
pub fn learners<'s>(view: &View, newcomers: impl Iterator<Item = &'s NodeView<'s>>) -> Flow {
    let answered = view.observed.answers.values().filter_map(|answer| answer.version);
    let Some(version) = answered.chain(view.upgrade_path.oldest.map(|it| it.version)).find(|it| !it.has_learners())
    else {
        return Flow::Continue(());
    };
    let (names, file) = (newcomers.map(NodeView::name).collect::<Vec<_>>().join(", "), &view.goal.file);
    stop(
        Diagnostic::new(Code::Version, format!("etcd {version} has no learners, so {names} can't join it safely"))
            .hint(format!(
                "list only the members that can stay as they are in {file}, upgrade to 3.4, and then add the rest"
            )),
    )
}

/// Breaks with a refusal if this version's restore tool can't lay the data out as the file asks.
pub fn restore_tool(view: &View) -> Flow {
    match view.version.filter(|it| !it.restore_takes_wal_dir() && view.settings.storage.wal_root.is_some()) {
        Some(version) => stop(
            Diagnostic::new(Code::Version, format!("etcd {version} can't restore into a `wal-dir` of its own"))
                .hint(format!("name 3.3 or later in {}, or leave `wal-dir` out", view.goal.file)),
        ),
        None => Flow::Continue(()),
    }
}

/// The quota that members have, once they are as the file asks.
pub fn quota_in_force(view: &View) -> u64 {
    options::quota(view.settings.value(options::QUOTA))
}

/// Breaks with a refusal if these members would restart with a quota that their data exceeds. The alarm that this
/// raises stops all writes, and no rollback clears it.
pub fn quota<'s>(view: &View, mut outdated: impl Iterator<Item = &'s NodeView<'s>>) -> Flow {
    let size = view.observed.answers.values().map(|answer| answer.db_size).max().unwrap_or_default();
    let quota = quota_in_force(view);
    if size < quota || outdated.next().is_none() {
        return Flow::Continue(());
    }
    let source = if view.settings.is_set(options::QUOTA) { "" } else { " by default" };
    stop(
        Diagnostic::new(
            Code::Quota,
            format!("quota-backend-bytes is {quota}{source}, but the database has {size} bytes"),
        )
        .hint("raise the quota, or compact and run `quorate defrag` first"),
    )
}

/// Breaks until the operator has allowed the removals that the file implies.
pub fn removals(view: &View) -> Flow {
    // What was allowed at the start stays allowed, though the shares shift as members come and go.
    let is_under_way = view.memory.events().iter().any(|event| {
        matches!(event.step, Step::Member(..)) && matches!(event.purpose, Purpose::Join | Purpose::Remove)
    });
    let names: Vec<_> =
        view.leavers().filter(|member| !member.is_learner).map(|member| view.nodes.name_of(member)).collect();
    let voters = view.observed.voters().count();
    if gate::drops_majority(names.len(), voters) && !view.goal.allow_drop_majority && !is_under_way {
        let message = format!("{} drops {} of {voters} voters: {}", view.goal.file, names.len(), names.join(", "));
        let hint = "if the file is right, run `quorate up --allow drop-majority`";
        return stop(Diagnostic::new(Code::DropMajority, message).hint(hint));
    }
    let is_agreed = |id| {
        let mut agreed = view.memory.agreed.iter();
        agreed.any(|question| matches!(question, Question::Drop(members) if members.iter().any(|(it, _)| *it == id)))
    };
    if view.leavers().all(|member| is_agreed(member.id)) {
        return Flow::Continue(());
    }
    let lines = view
        .leavers()
        .map(|member| (member.id, format!("{} at {}", view.nodes.name_of(member), member.peer_urls.join(", "))));
    Flow::Break(Decision::Ask(Question::Drop(lines.collect())))
}
