//! Tells the operator what an adoption comes to, before anything is changed.

use std::collections::BTreeSet;

use quorate_adapters::pki::Facts;
use quorate_core::model::{Address, Diagnostic, Ending, Inherited, Keep, Listen, Maker, Schedule, Spec, State};

use super::Holder;

const RESTARTS: &str = "a snapshot is saved, and then each member restarts once, in turn, in a container of Quorate's";

fn unmanaged<'h, 'a>(holders: &'h [Holder<'a>]) -> impl Iterator<Item = &'h Holder<'a>> + Clone {
    holders.iter().filter(|holder| !holder.found.unmanaged.is_empty())
}

fn rke_warning(holders: &[Holder]) -> Option<String> {
    let is_rkes = unmanaged(holders).flat_map(|it| &it.found.unmanaged).any(|it| it.maker == Maker::Rke);
    is_rkes.then(|| "from now on, `rke up` or `rke remove` on these hosts can destroy the cluster".to_owned())
}

/// For a cluster that the state folder knows: containers that have come back, and a CA's key that has turned up.
pub(super) fn again(spec: &Spec, holders: &[Holder], gets_key: bool) -> Vec<String> {
    let hosts =
        unmanaged(holders).map(|it| format!("{} is taken back, and restarts once on the same data", it.title()));
    let reissued = holders.iter().filter(|_| gets_key);
    let names = reissued.flat_map(|it| lost_names(it).map(|line| format!("{}: {line}", it.node.name)));
    let lines: Vec<_> = hosts.chain(names).chain(rke_warning(holders)).collect();
    let heading = (!lines.is_empty()).then(|| format!("This adopts cluster {} again:", spec.name));
    heading.into_iter().chain(lines).collect()
}

/// What a certificate from Quorate won't have.
fn lost_names(holder: &Holder) -> impl Iterator<Item = String> + use<> {
    let wildcards = Facts::of(&holder.found.leaves.server.cert).into_iter().flat_map(|facts| facts.wildcards);
    wildcards.map(|name| format!("its certificate loses {name}; list what clients dial in `extra_names`"))
}

pub(super) fn first(
    spec: &Spec,
    holders: &[Holder],
    absent: &[Diagnostic],
    state: &State,
    key: Option<&str>,
) -> Vec<String> {
    let (name, is_foreign) = (&spec.name, unmanaged(holders).next().is_some());
    let mut lines = vec![if is_foreign {
        format!("This takes over cluster {name}, and keeps its id, its members' ids and its data:")
    } else {
        format!("This rebuilds the state of cluster {name} from its hosts, and changes nothing on them:")
    }];
    for (holder, instance) in holders.iter().filter_map(|holder| {
        Some((holder, state.hosts.iter().find(|known| known.node == *holder.node)?.instance.as_ref()?))
    }) {
        let image = &holder.found.setup.container.image;
        lines.push(format!(
            "{}: member {}, on {image}, with its data in {}",
            holder.title(),
            instance.member_id,
            instance.data_dir
        ));
    }
    lines.extend(absent.iter().map(|diagnostic| format!("{}; `quorate up` sees to it later", diagnostic.message)));
    lines.push(match key {
        Some(source) => format!("the CA stays, and its key is copied from {source}"),
        None => {
            "the CA stays, but its key wasn't found, so members keep their certificates and no other can be issued; \
                 `quorate cert rotate --rotate-ca` moves to a new CA, with pauses for the clients"
                .to_owned()
        }
    });
    if let Some(adoption) = &state.adoption {
        lines.extend(inherited(&adoption.inherited));
    }
    if is_foreign {
        lines.push(format!("{RESTARTS}{}", if holders.len() <= 2 { ", and clients pause meanwhile" } else { "" }));
    }
    for holder in unmanaged(holders) {
        lines.extend(
            changes(spec, holder, key.is_some()).into_iter().map(|line| format!("{}: {line}", holder.node.name)),
        );
    }
    let service = unmanaged(holders).map(|it| &it.found.setup.container).find(|it| it.maker == Maker::Systemd);
    lines.extend(service.zip(state.release.as_ref()).map(|(service, release)| {
        format!(
            "{} is stopped for good on each host, which needs root, and {} takes its place",
            service.image, release.image
        )
    }));
    if holders.iter().any(|holder| holder.found.schedule.is_some()) {
        lines.push(if spec.backup.is_off {
            "RKE's scheduled snapshots end, as the file asks".to_owned()
        } else {
            "Quorate's scheduler starts before RKE's is deleted, and RKE's snapshots stay".to_owned()
        });
    }
    if holders.iter().any(|holder| holder.found.has_own_scheduler)
        && spec.with_inherited(Some(state)).backup.schedule.is_none()
    {
        lines.push("the file turns snapshots off, so `quorate up` would end the schedule that runs".to_owned());
    }
    lines.extend(rke_warning(holders));
    lines
}

/// A variable's value may be a secret.
fn inherited(Inherited { args, env, binds, names, nano_cpus, memory, schedule, listeners }: &Inherited) -> Vec<String> {
    let flags = args.iter().map(|(name, values)| format!("{name}={}", values.join(",")));
    let limits = [("cpus", nano_cpus), ("memory", memory)].into_iter().filter(|(_, limit)| limit.is_some());
    let settings = flags.chain(env.keys().cloned()).chain(binds.clone()).chain(limits.map(|(name, _)| name.to_owned()));
    let time = |seconds: u64| format!("{:#}", jiff::SignedDuration::from_secs(seconds.try_into().unwrap_or(i64::MAX)));
    let schedule = schedule.map(|Schedule { every_seconds, keep }| match keep {
        Keep::Newest(count) => format!("a snapshot every {}, of which {count} stay", time(every_seconds)),
        Keep::YoungerThanSeconds(age) => format!("a snapshot every {}, kept for {}", time(every_seconds), time(age)),
    });
    let names = names.iter().map(Address::to_string);
    let listened: BTreeSet<_> = listeners.values().flat_map(|it| it.client.iter().chain(&it.peer)).collect();
    let all = [
        ("settings", settings.collect::<Vec<_>>()),
        ("names", names.collect()),
        ("listen addresses", listened.iter().map(ToString::to_string).collect()),
        ("schedule", schedule.into_iter().collect()),
    ];
    let given = all.into_iter().filter(|(_, list)| !list.is_empty());
    given.map(|(what, list)| format!("kept {what}, beyond the file's: {}", list.join(" "))).collect()
}

/// What won't be as it was on one host.
fn changes(spec: &Spec, holder @ Holder { node, found }: &Holder, reissues: bool) -> Vec<String> {
    let (setup, settings, mut lines) = (&found.setup, &spec.settings, Vec::new());
    if let Some(name) = setup.value("name").filter(|name| *name != node.name) {
        lines.push(format!("it is renamed from {name}"));
    }
    let differing = settings.args.keys().filter(|flag| setup.value(flag) != settings.value(flag));
    lines.extend(
        differing
            .map(|flag| format!("`{flag}` becomes {}, as the file asks", settings.value(flag).unwrap_or_default())),
    );
    let kept = node.narrower(setup.urls("listen-client-urls"));
    let is_everywhere = node.listen == Listen::Everywhere || matches!(node.peer_address, Address::Name(_));
    let stays = |url: &&str| {
        Address::of_url(url).is_some_and(|(address, port)| {
            let is_covered =
                is_everywhere || !kept.is_empty() || [&node.peer_address, &Address::LOOPBACK].contains(&&address);
            url.starts_with("https://") && port == settings.client_port && is_covered
        })
    };
    lines.extend(
        setup.urls("listen-client-urls").filter(|url| !stays(url)).map(|url| format!("it no longer listens on {url}")),
    );
    let client_url = settings.client_url(node);
    if !setup.urls("advertise-client-urls").any(|url| url == client_url) {
        lines.push(format!("it tells clients to use {client_url}"));
    }
    lines.extend(lost_names(holder).filter(|_| reissues));
    if let Ok((_, Some(log))) = setup.folders() {
        lines.push(format!("its log stays in {log}, which Quorate never empties"));
    }
    if setup.container.ending != Ending::AlwaysRestarts {
        lines.push("if systemd or Compose starts its container, turn that off first".to_owned());
    }
    lines
}
