//! Revokes every certificate of a client. It needs no quorum, and stops no member.

use crate::model::{Code, Diagnostic, Identity, Inventory};
use crate::planner::rules::guards::{self, Overrides};
use crate::planner::rules::inventory::{self, Urgency};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, Purpose, stop};

pub fn plan(view: &View) -> Flow {
    guards::preamble(view, Overrides::UnknownRestore)?;
    let (client, mut all) = (view.goal.client.as_str(), inventory::merged(view));
    if !all.certificates.values().any(|certificate| certificate.is_of_client(client)) {
        let diagnostic = Diagnostic::new(Code::Usage, format!("no certificate of a client {client:?} is on record"));
        return stop(diagnostic.hint(if view.nodes.iter().any(|node| node.spec.is_called(client)) {
            format!("a member's certificates are revoked when `quorate up` drops it from {}", view.goal.file)
        } else {
            "`quorate cert check` lists the clients".to_owned()
        }));
    }
    all.revoke(|_, certificate| certificate.is_of_client(client));
    inventory::spread(view, all.clone(), Urgency::Everything, None)?;

    let may_be_member = |node: &&NodeView| match node.host {
        Ok(_) => node.instance.is_some_and(|instance| instance.epoch == view.epoch) && !view.is_stale(node),
        Err(_) => node.member.is_some() || (node.instance.is_some() && !view.observed.has_quorum()),
    };
    let unseen = view.observed.members.iter().filter(|member| view.nodes.of(member.id).is_none()).map(|member| {
        Diagnostic::new(Code::Unreachable, format!("it isn't in {}", view.goal.file)).at(view.nodes.name_of(member))
    });
    let open = view.nodes.iter().filter(may_be_member).filter_map(|node| why_still_open(view, node, &all));
    let open: Vec<_> = open.chain(unseen).collect();
    // A failure that a second run could fix counts for more than a member that can't revoke at all.
    let Some(worst) = open.iter().min_by_key(|error| error.code == Code::NotRevoked) else {
        return Flow::Continue(());
    };
    let message = format!("the revocation of {client} is saved, but some members may still accept its certificates");
    stop(Diagnostic::new(worst.code, message).because(open))
}

fn why_still_open(view: &View, node: &NodeView, all: &Inventory) -> Option<Diagnostic> {
    let again = "run the command again, or `quorate up`, once that is fixed";
    let Ok(host) = node.host else { return Some(view.fault(node).hint(again)) };
    let identity = node.current().map(|container| &container.identity);
    if identity.is_some_and(Identity::is_foreign) {
        let diagnostic = Diagnostic::new(Code::NotRevoked, "its adoption is unfinished");
        return Some(diagnostic.at(node.title()).hint("run `quorate adopt`"));
    }
    let definition = identity.map_or(view.definition, Identity::definition);
    let version = identity.map_or_else(|| view.release(node).version, |identity| identity.release.version);
    let unable = definition.why_no_crl(&view.settings, version).map(|why| {
        Diagnostic::new(Code::NotRevoked, why).hint(if definition.needs_crl() {
            "`quorate cert rotate --rotate-ca` shuts every old certificate out"
        } else {
            "`quorate up --upgrade-definition` puts the revocation in force"
        })
    });
    let behind = || {
        let failure = view.memory.on(&node.id).filter(|it| it.purpose == Purpose::Revoke).find_map(|it| it.failure());
        let damaged = || Diagnostic::new(Code::Unhealthy, "its keys are missing or damaged").hint("run `quorate up`");
        let is_behind = host.key_files.inventory.lacks_revocations_of(all);
        is_behind.then(|| failure.map_or_else(damaged, |failure| failure.clone().hint(again)))
    };
    Some(unable.or_else(behind)?.at(node.title()))
}
