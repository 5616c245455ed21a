//! Revokes every certificate of a client. It needs no quorum, and stops no member.

use crate::model::{Code, Identity, Inventory, Trouble};
use crate::planner::{Flow, Purpose, stop};
use crate::planner::view::{Site, View};
use crate::planner::rules::guards::{Overrides, self};
use crate::planner::rules::inventory::{Urgency, self};

pub fn plan(view: &View) -> Flow {
    guards::preamble(view, Overrides::UnknownRestore)?;
    let (client, mut all) = (view.goal.client.as_str(), inventory::merged(view));
    if !all.certificates.values().any(|certificate| certificate.is_of_client(client)) {
        let trouble = Trouble::new(Code::Usage, format!("no certificate of a client {client:?} is on record"));
        return stop(trouble.hint(if view.sites.iter().any(|site| site.node.is_called(client)) {
            format!("a member's certificates are revoked when `quorate up` drops it from {}", view.goal.file)
        } else {
            "`quorate cert check` lists the clients".to_owned()
        }));
    }
    all.revoke(|_, certificate| certificate.is_of_client(client));
    inventory::spread(view, all.clone(), Urgency::Everything, None)?;

    let may_be_member = |site: &&Site| match site.host {
        Ok(_) => site.life.is_some_and(|life| life.era == view.era) && !view.is_stale(site),
        Err(_) => site.member.is_some() || (site.life.is_some() && !view.observed.has_quorum()),
    };
    let unseen = view.observed.members.iter().filter(|member| view.sites.of(member.id).is_none()).map(|member| {
        Trouble::new(Code::Unreachable, format!("it isn't in {}", view.goal.file)).at(view.sites.name_of(member))
    });
    let open = view.sites.iter().filter(may_be_member).filter_map(|site| why_still_open(view, site, &all));
    let open: Vec<_> = open.chain(unseen).collect();
    // A failure that a second run could mend counts for more than a member that can't revoke at all.
    let Some(worst) = open.iter().min_by_key(|trouble| trouble.code == Code::NotRevoked) else {
        return Flow::Continue(());
    };
    let message = format!("the revocation of {client} is saved, but some members may still accept its certificates");
    stop(Trouble::new(worst.code, message).because(open))
}

fn why_still_open(view: &View, site: &Site, all: &Inventory) -> Option<Trouble> {
    let again = "run the command again, or `quorate up`, once that is mended";
    let Ok(host) = site.host else { return Some(view.ailment(site).hint(again)) };
    let identity = site.current().map(|container| &container.identity);
    if identity.is_some_and(Identity::is_foreign) {
        let trouble = Trouble::new(Code::NotRevoked, "its adoption is unfinished");
        return Some(trouble.at(site.title()).hint("run `quorate adopt`"));
    }
    let definition = identity.map_or(view.definition, Identity::definition);
    let version = identity.map_or_else(|| view.release(site).version, |identity| identity.release.version);
    let unable = definition.why_no_crl(&view.settings, version).map(|why| {
        Trouble::new(Code::NotRevoked, why).hint(if definition.needs_crl() {
            "`quorate cert rotate --rotate-ca` shuts every old certificate out"
        } else {
            "`quorate up --upgrade-definition` puts the revocation in force"
        })
    });
    let behind = || {
        let failure = view.memory.on(&site.id).filter(|it| it.purpose == Purpose::Revoke).find_map(|it| it.failure());
        let damaged = || Trouble::new(Code::Unhealthy, "its keys are missing or damaged").hint("run `quorate up`");
        let is_behind = host.key_files.inventory.lacks_revocations_of(all);
        is_behind.then(|| failure.map_or_else(damaged, |failure| failure.clone().hint(again)))
    };
    Some(unable.or_else(behind)?.at(site.title()))
}
