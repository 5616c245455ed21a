//! What each step does to a cluster when nothing goes wrong. `plan` uses it to look ahead.

use super::gate::quorum;
use super::{HostStep, MemberStep, Output, PkiStep, Step};
use crate::model::{
    Address, Age, Answer, Bootstrap, CaPhase, Code, Container, Data, Diagnostic, EtcdClusterId, EtcdVersion, HostId,
    HostStatus, Identity, Intent, Leaves, Limits, Member, MemberId, Observed, Phase, Pki, Position, Run, Scheduler,
    Slot, Source, Users, VersionInfo, digest,
};

/// Changes `observed` as the step would. A wait fails if its member isn't up by then. `peer_port` is the file's.
pub fn apply(observed: &mut Observed, step: &Step, peer_port: u16) -> Result<Output, Diagnostic> {
    match step {
        Step::MakePki => observed.trust = Some("new".to_owned()),
        Step::Pki(step) => on_pki(observed, *step),
        Step::SaveState(state) => {
            if state.epochs.current > observed.epoch() {
                observed.members.clear();
            }
            observed.state = Some((**state).clone());
        }
        Step::SaveInventory(inventory) => observed.pki.inventory.merge(inventory),
        Step::SaveSnapshot(..) | Step::OpenSnapshot(_) => {}
        Step::ForgetState => (observed.state, observed.trust, observed.pki) = (None, None, Pki::default()),
        Step::Host(id, HostStep::Await(wait)) => {
            if let Some(Ok(host)) = observed.hosts.get_mut(id) {
                host.keeps_restarting = false;
            }
            let is_up = observed.answers.get(&wait.member).is_some_and(|answer| answer.serves || answer.is_learner);
            if !is_up {
                return Err(Diagnostic::new(
                    Code::Timeout,
                    "it doesn't serve, and nothing in the plan would change that",
                ));
            }
        }
        Step::Host(_, HostStep::AwaitMinor(line)) => {
            for Answer { version_info, .. } in observed.answers.values_mut() {
                (version_info.cluster, version_info.storage) = (Some(*line), None);
            }
        }
        Step::Host(id, step) => {
            // A new founding owes nothing to the list of a cluster that never formed, or that has lost its data.
            if matches!(step, HostStep::Create(_, spec) if matches!(spec.bootstrap, Bootstrap::Found { .. })) {
                observed.members.clear();
            }
            if *step == HostStep::Start && observed.state.as_ref().is_some_and(|state| state.phase == Phase::Starting) {
                observed.users.get_or_insert(Ok(Users::default()));
            }
            on_host(observed, id, step, peer_port);
        }
        Step::Member(_, step) => on_members(observed, step, peer_port),
    }
    Ok(match step {
        Step::Host(_, HostStep::ReadLog(_)) => Output::LogEnd(Position::default()),
        Step::Host(_, HostStep::Salvage { label, .. }) => {
            Output::Snapshot(Box::new(Source { name: (*label).to_owned(), ..Source::default() }))
        }
        _ => Output::Nothing,
    })
}

/// No plan is shown of a step that begins a phase's work.
fn on_pki(observed: &mut Observed, step: PkiStep) {
    match step {
        PkiStep::RenewAdmin => observed.pki.admin = Age::Fresh,
        PkiStep::Import => (observed.pki.admin, observed.pki.has_news) = (Age::Fresh, false),
        PkiStep::Enter(phase) => observed.pki.phase = Some(phase),
        PkiStep::Abort(phase) => (observed.pki.phase, observed.pki.is_aborted) = (Some(phase), true),
        PkiStep::Finish => observed.pki.phase = None,
        PkiStep::ReplaceExpired => (observed.pki.has_expired, observed.pki.phase) = (false, Some(CaPhase::Dropping)),
    }
}

fn on_host(observed: &mut Observed, id: &HostId, step: &HostStep, peer_port: u16) {
    let usual = observed.answers.values().find_map(|answer| answer.version).unwrap_or(EtcdVersion::DEFAULT);
    let token_key = observed.token_key().cloned();
    let Some(Ok(host)) = observed.hosts.get_mut(id) else { return };
    if matches!(step, HostStep::WriteKeys { .. } | HostStep::WriteInventory(_)) {
        host.key_files.inventory.merge(&observed.pki.inventory);
        host.key_files.token_key = token_key;
    }
    let was_running =
        host.current().filter(|_| host.is_running()).map(|container| container.identity.instance.member_id);
    let was_hidden =
        was_running.is_some() && host.leaves.age == Age::Expired && matches!(step, HostStep::WriteKeys { .. });
    edit(host, step, usual);
    match (step, host.current().map(|container| container.identity.clone())) {
        (HostStep::Start | HostStep::Restart, Some(identity))
            if was_running.is_none() || *step == HostStep::Restart =>
        {
            host.data = Data::Present;
            host.reply = Some(Ok(identity.instance.member_id));
            come_up(observed, &identity, peer_port);
        }
        (_, Some(identity)) if was_hidden => {
            host.reply = Some(Ok(identity.instance.member_id));
            come_up(observed, &identity, peer_port);
        }
        _ if !host.is_running() => {
            host.reply = None;
            if was_running.and_then(|member| observed.answers.remove(&member)).is_some() {
                elect(observed);
            }
        }
        _ => {}
    }
}

/// What a step does to the files and containers of its host.
fn edit(host: &mut HostStatus, step: &HostStep, usual: EtcdVersion) {
    if matches!(step, HostStep::Create(Slot::Current, _) | HostStep::Rename { to: Slot::Current, .. }) {
        host.limits = Limits::default();
    }
    match step {
        HostStep::FetchImage(image) => drop(host.images.insert(image.clone(), image.version().unwrap_or(usual))),
        HostStep::WriteRecord(record) => {
            if host.instance.as_ref() != Some(&record.instance) {
                let is_filled = matches!(record.intent, Some(Intent::Restore { .. }))
                    || host.record.as_ref().is_some_and(|old| old.instance.epoch > record.instance.epoch);
                host.data = if is_filled { Data::Present } else { Data::Missing };
            }
            host.instance = Some(record.instance.clone());
            host.keys_dir = Some(record.instance.keys_dir.clone());
            host.record = Some((**record).clone());
        }
        HostStep::WriteKeys { instance, names, record, .. } => {
            if let Some(record) = record {
                edit(host, &HostStep::WriteRecord(record.clone()), usual);
            }
            (host.keys, host.keys_dir) = (Some(names.clone()), Some(instance.keys_dir.clone()));
            host.leaves = Leaves::default();
        }
        HostStep::WriteTrust(_) => host.leaves.lack_bundle = false,
        HostStep::MakeFolders(_) => host.data = Data::Blank,
        HostStep::EmptyFolder(path) => {
            if host.instance.as_ref().is_some_and(|instance| instance.data_folders().contains(path)) {
                host.data = Data::Missing;
            }
            if host.keys_dir.as_ref() == Some(path) {
                (host.keys, host.keys_dir, host.record) = (None, None, None);
            }
        }
        HostStep::Create(slot, spec) => {
            host.options = spec.options();
            let identity = spec.identity.clone();
            host.containers
                .insert(*slot, Container { identity, run: Run::Stopped, restarts_itself: true, is_drained: false });
        }
        HostStep::Rename { from, to } => {
            if let Some(container) = host.containers.remove(from) {
                host.containers.insert(*to, container);
            }
        }
        HostStep::Start | HostStep::Restart | HostStep::Stop | HostStep::Drain => {
            if let Some(container) = host.containers.get_mut(&Slot::Current) {
                container.is_drained = *step == HostStep::Drain;
                container.restarts_itself = matches!(step, HostStep::Start | HostStep::Restart);
                container.run = if container.restarts_itself { Run::Running } else { Run::Stopped };
            }
        }
        HostStep::Delete(slot) => drop(host.containers.remove(slot)),
        HostStep::RunScheduler(spec) => host.scheduler = Some(Scheduler::running(spec)),
        HostStep::DeleteScheduler => host.scheduler = None,
        HostStep::DeleteRkeScheduler => host.has_rke_scheduler = false,
        HostStep::Await(_)
        | HostStep::ReadLog(_)
        | HostStep::Salvage { .. }
        | HostStep::WriteInventory(_)
        | HostStep::AwaitMinor(_)
        | HostStep::TryScheduler(_)
        | HostStep::MoveSnapshots(_)
        | HostStep::DeletePartialSnapshots(_)
        | HostStep::Fill(_)
        | HostStep::RunCommand
        | HostStep::Defragment { .. } => {}
    }
    if host.record.is_none() && host.containers.is_empty() && host.data == Data::Missing {
        host.instance = None;
    }
}

fn come_up(observed: &mut Observed, identity: &Identity, peer_port: u16) {
    if observed.members.is_empty() {
        observed.members = presumed_members(observed, identity.instance.member_id, peer_port);
    }
    let id = identity.instance.member_id;
    let Some(member) = observed.members.iter_mut().find(|member| member.id == id) else { return };
    member.name.clone_from(&identity.member);
    member.client_urls =
        Address::of_url(&identity.peer_url).map(|(at, _)| at.url(identity.client_port)).into_iter().collect();
    let known = observed.state.as_ref().and_then(|state| state.etcd_cluster_id);
    let answer = Answer {
        cluster_id: known.unwrap_or(EtcdClusterId(0)),
        version: Some(identity.release.version),
        serves: false,
        is_learner: member.is_learner,
        leader: None,
        term: 0,
        commit_index: 0,
        applied_index: 0,
        revision: 0,
        db_size: 0,
        db_in_use: None,
        alarms: Vec::new(),
        version_info: VersionInfo::default(),
    };
    let had_quorum = observed.has_quorum();
    if !had_quorum {
        // Members that were started without a quorum are silent, but they vote as soon as they can.
        let running = observed.hosts.values().flatten().filter(|host| host.is_running());
        for instance in running.filter_map(|host| host.instance.as_ref()) {
            if observed.members.iter().any(|member| member.id == instance.member_id) {
                observed.answers.entry(instance.member_id).or_insert_with(|| answer.clone());
            }
        }
    }
    let peer = observed.answers.values().find(|answer| answer.serves);
    let (cluster_id, version_info) =
        peer.map_or((answer.cluster_id, answer.version_info), |it| (it.cluster_id, it.version_info));
    let answer = Answer { cluster_id, version_info, serves: had_quorum, ..answer };
    observed.answers.insert(id, answer);
    elect(observed);
}

/// With no member to ask, the founders' records or else the state folder say who the members are.
fn presumed_members(observed: &Observed, first: MemberId, peer_port: u16) -> Vec<Member> {
    let member = |id, name: &str, url: &str| Member {
        id,
        name: name.to_owned(),
        peer_urls: vec![url.to_owned()],
        client_urls: Vec::new(),
        is_learner: false,
    };
    for record in observed.hosts.values().flatten().filter_map(|host| host.record.as_ref()) {
        if let Some(Intent::Found { founders, .. }) = &record.intent
            && founders.iter().any(|founder| founder.member_id == first)
        {
            return founders
                .iter()
                .map(|founder| member(founder.member_id, &founder.name, &founder.peer_url))
                .collect();
        }
    }
    let known = observed.state.iter().flat_map(|state| &state.hosts);
    known
        .filter_map(|known| {
            let host = observed.hosts.get(&known.node.access.id()).and_then(|host| host.as_ref().ok());
            let url = host.and_then(HostStatus::current).map(|container| container.identity.peer_url.clone());
            let url = url.or(known.peer_url.clone()).unwrap_or_else(|| known.node.peer_address.url(peer_port));
            let instance = known.instance.as_ref().filter(|instance| instance.epoch == observed.epoch())?;
            Some(member(instance.member_id, &known.node.name, &url))
        })
        .collect()
}

fn on_members(observed: &mut Observed, step: &MemberStep, peer_port: u16) {
    let members = &mut observed.members;
    match step {
        MemberStep::AddLearner { peer_url } => {
            let salt = digest(format!("{members:?}{:?}", observed.hosts).as_bytes());
            let id = MemberId::of_founder(peer_url, &salt);
            members.push(Member {
                id,
                name: String::new(),
                peer_urls: vec![peer_url.clone()],
                client_urls: Vec::new(),
                is_learner: true,
            });
        }
        MemberStep::Promote(id) => {
            members.iter_mut().filter(|member| member.id == *id).for_each(|member| member.is_learner = false);
            observed.answers.entry(*id).and_modify(|answer| (answer.is_learner, answer.serves) = (false, true));
        }
        MemberStep::Remove(id) => {
            members.retain(|member| member.id != *id);
            observed.answers.remove(id);
        }
        MemberStep::SetPeerUrl(id, url) => {
            members
                .iter_mut()
                .filter(|member| member.id == *id)
                .for_each(|member| member.peer_urls = vec![url.clone()]);
            // A member that was cut off by its old URL is found again.
            let running = observed.hosts.values().flatten().filter(|host| host.is_running());
            let mut identities = running.filter_map(HostStatus::current).map(|container| &container.identity);
            if let Some(identity) = identities.find(|identity| identity.instance.member_id == *id).cloned() {
                come_up(observed, &identity, peer_port);
            }
        }
        MemberStep::DisarmAlarms => observed.answers.values_mut().for_each(|answer| answer.alarms.clear()),
        MemberStep::Auth(step) => observed.users.iter_mut().flatten().for_each(|users| step.predict(users)),
        MemberStep::Compact(_) | MemberStep::TryWrite => {}
        MemberStep::Downgrade(line) => {
            observed.answers.values_mut().for_each(|it| it.version_info.downgrade = Some(*line));
        }
        MemberStep::CancelDowngrade => observed.answers.values_mut().for_each(|it| it.version_info.downgrade = None),
        MemberStep::MoveLeader(id) => observed.answers.values_mut().for_each(|answer| answer.leader = Some(*id)),
    }
    elect(observed);
}

/// Works out who serves and who leads. A member that answered without serving, beside a quorum, stays cut off.
fn elect(observed: &mut Observed) {
    let was_serving = observed.has_quorum();
    let takes_part =
        |member: &&Member| observed.answers.get(&member.id).is_some_and(|answer| answer.serves || !was_serving);
    let voting: Vec<_> = observed.voters().filter(takes_part).map(|member| member.id).collect();
    let has_quorum = voting.len() >= quorum(observed.voters().count());
    let incumbent = observed.answers.values().filter_map(|answer| answer.leader).find(|id| voting.contains(id));
    let leader = observed.leader().or(incumbent).or(voting.first().copied()).filter(|_| has_quorum);
    for (id, answer) in &mut observed.answers {
        answer.serves = has_quorum && voting.contains(id);
        answer.leader = leader;
    }
}
