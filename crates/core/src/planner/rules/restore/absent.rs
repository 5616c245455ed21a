//! Old members that a restore can't stop. Two clusters under one CA would each take writes.

use super::Kind;
use crate::model::{Code, Diagnostic, MemberId};
use crate::planner::rules::guards;
use crate::planner::view::View;
use crate::planner::{Flow, gate, refuse_if_any};

struct Absentee {
    name: String,
    why: Diagnostic,
    /// Whether it may hold a member of the cluster's epoch.
    is_member: bool,
    id: Option<MemberId>,
    is_named_gone: bool,
    endpoint: String,
}

/// Each host that can't be reached, and each member on a host that nothing here names.
fn all(view: &View) -> Vec<Absentee> {
    let is_named = |is_called: &dyn Fn(&str) -> bool| view.goal.gone.iter().any(|name| is_called(name));
    let hosts = view.nodes.iter().filter(|node| node.host.is_err()).map(|node| {
        // With no member list, an old copy of the state folder is no proof that a host never joined.
        let is_known = view.observed.members.is_empty() || view.state().is_some_and(|state| state.knows(&node.id));
        let listed = node.member.and_then(|member| member.client_urls.first().cloned());
        Absentee {
            name: node.name().to_owned(),
            why: view.fault(node),
            is_member: node.member.is_some() || node.instance.map_or(is_known, |instance| instance.epoch >= view.epoch),
            id: node.member.map(|member| member.id),
            is_named_gone: is_named(&|name| node.spec.is_called(name)),
            endpoint: listed.unwrap_or_else(|| view.settings.client_url(node.spec)),
        }
    });
    let strays = view.observed.members.iter().filter(|it| !it.name.is_empty() && view.nodes.of(it.id).is_none());
    let strays = strays.map(|member| Absentee {
        name: member.name.clone(),
        why: Diagnostic::new(Code::NotGone, "it is a member on a host that Quorate doesn't know").at(&member.name),
        is_member: true,
        id: Some(member.id),
        is_named_gone: is_named(&|name| name == member.name || name == member.id.to_string()),
        endpoint: member.client_urls.join(", "),
    });
    hosts.chain(strays).collect()
}

/// Breaks with a refusal unless each of them is named with `--gone`, or can do no harm.
pub fn check(view: &View, kind: Kind) -> Flow {
    guards::gone_is_gone(view)?;
    let all = all(view);
    let alive =
        all.iter().filter(|it| it.is_named_gone && it.id.is_some_and(|id| view.observed.answers.contains_key(&id)));
    let alive = alive.map(|it| {
        Diagnostic::new(Code::NotGone, format!("{} still answers at {}", it.name, it.endpoint))
            .hint("fix SSH to its host, or stop its container or its host by hand")
    });
    refuse_if_any(Code::NotGone, "a member that is named with --gone isn't gone", alive)?;

    let (message, matters): (_, fn(&&Absentee) -> bool) = match kind {
        Kind::Restore => ("not every host can be reached, to be stopped or filled", |_| true),
        // With no list, one member may be all that is left of the cluster.
        _ if view.observed.members.is_empty()
            || gate::might_be_quorum(view, all.iter().filter(|it| it.is_member).count()) =>
        {
            ("the members that can't be reached could form a quorum of their own", |it| it.is_member)
        }
        _ => return Flow::Continue(()),
    };
    let mut names: Vec<_> = all.iter().filter(matters).map(|it| it.name.as_str()).collect();
    names.dedup();
    let hint =
        format!("bring them back; or make sure that they are off and stay off, and add `--gone {}`", names.join(","));
    let unnamed = all.iter().filter(matters).filter(|it| !it.is_named_gone);
    refuse_if_any(Code::NotGone, message, unnamed.map(|it| it.why.clone().hint(&hint)))
}

/// A line on each of them, for the operator.
pub fn lines(view: &View) -> Vec<String> {
    let line = |it: Absentee| {
        if it.is_member {
            format!(
                "{} isn't stopped. If it comes back it can't join, but it may serve its old data: take {} out of every \
                 client's endpoints",
                it.name, it.endpoint
            )
        } else {
            format!("{} is left out, since it can't be reached", it.name)
        }
    };
    all(view).into_iter().map(line).collect()
}
