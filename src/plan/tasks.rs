//! Runs of steps that several rules need.

use std::collections::BTreeSet;

use super::history::Event;
use super::view::{Site, View};
use super::{Action, Flow, HostStep, MemberStep, Patience, Ready, Step, Task, Wait, Work, mounts, run, stop};
use crate::model::{
    Bootstrap, Code, Eras, EtcdVersion, Founder, Holdings, Image, Intent, KnownHost, Life, Member, MemberId,
    MountPoints, Phase, Record, Run, Slot, State, Trace, Trouble,
};

impl Task {
    pub(super) fn on(site: &Site, action: Action, reason: impl Into<String>) -> Self {
        Self { member: site.name().to_owned(), host: Some(site.id.clone()), ..Self::local(action, reason) }
    }

    pub(super) fn local(action: Action, reason: impl Into<String>) -> Self {
        Self { action, member: String::new(), host: None, reason: reason.into(), warning: None, steps: Vec::new() }
    }

    pub(super) fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Adds steps on the task's own host.
    pub(super) fn doing(mut self, steps: impl IntoIterator<Item = HostStep>) -> Self {
        if let Some(host) = &self.host {
            self.steps.extend(steps.into_iter().map(|step| Step::Host(host.clone(), step)));
        }
        self
    }
}

pub fn save(state: State) -> Task {
    Task::local(Action::Save, "update the state folder").then(Step::SaveState(Box::new(state)))
}

pub fn known_hosts<'s>(sites: impl Iterator<Item = &'s Site<'s>>) -> Vec<KnownHost> {
    let peer_url = |site: &Site| site.member?.peer_urls.first().cloned();
    sites
        .map(|site| KnownHost { node: site.node.clone(), life: site.life.cloned(), peer_url: peer_url(site) })
        .collect()
}

pub fn wait(member: MemberId, ready: Ready, patience: Patience) -> HostStep {
    HostStep::Await(Wait { member, ready, patience, known_alarms: None })
}

/// Whether the host's founding was given up. It must never start again, since the state folder says that it never served.
pub fn is_abandoned(state: &State, host: &Holdings) -> bool {
    founding_token(host).is_some_and(|token| state.abandoned.contains(token))
}

pub fn founding_token(host: &Holdings) -> Option<&String> {
    match host.record.as_ref()?.intent.as_ref()? {
        Intent::Found { token, .. } => Some(token),
        Intent::Remove | Intent::Restore { .. } => None,
    }
}

/// Deletes the host's containers, the one that may be running first.
pub fn delete_containers(host: &Holdings) -> impl Iterator<Item = HostStep> {
    host.containers.keys().map(|slot| HostStep::Delete(*slot))
}

/// Takes all that is ours off a host. The record goes last, so that a second try still finds the rest.
pub fn clear(view: &View, site: &Site, host: &Holdings, reason: &str) -> Task {
    let former = host.record.iter().flat_map(Record::other_folders);
    let folders = former.chain(host.life.iter().flat_map(Life::data_folders)).chain(host.keys_dir.clone());
    Task { warning: mounts::left_behind(view, site, host), ..Task::on(site, Action::Clear, reason) }
        .doing(host.scheduler.as_ref().map(|_| HostStep::DeleteScheduler))
        .doing(host.has_rke_scheduler.then_some(HostStep::DeleteRkeScheduler))
        .doing(delete_containers(host))
        .doing(folders.map(HostStep::EmptyFolder))
}

/// Stops each of these sites' members that runs, or would after a reboot.
pub fn stop_for_good<'s>(sites: impl Iterator<Item = &'s Site<'s>>, action: Action, reason: &str) -> Flow {
    let live = sites.filter(|site| site.current().is_some_and(|it| it.run != Run::Stopped || it.restarts_itself));
    run(live.map(|site| Task::on(site, action, reason).doing([HostStep::Stop])))
}

/// The folders that stay on a host until its next life, `life`, is healthy.
pub fn former_folders(host: &Holdings, life: &Life) -> Vec<String> {
    let recorded = host.record.iter().flat_map(Record::other_folders);
    let all = recorded.chain(host.life.iter().flat_map(Life::data_folders)).chain(host.keys_dir.clone());
    all.filter(|dir| *dir != life.keys_dir && !life.data_folders().contains(dir)).collect()
}

impl View<'_> {
    pub fn record(&self, state: &State, life: &Life) -> Record {
        Record {
            cluster: state.cluster,
            cluster_name: self.spec.name.clone(),
            trust: self.trust().to_owned(),
            life: life.clone(),
            former: Vec::new(),
            staged: Vec::new(),
            intent: None,
            trace: Trace::default(),
            mount_points: MountPoints::default(),
        }
    }

    /// The site's member in a cluster that is founded under this token.
    pub fn founder(&self, site: &Site, token: &str) -> Founder {
        let peer_url = self.peer_url(site);
        Founder { name: site.name().to_owned(), member_id: MemberId::of_founder(&peer_url, token), peer_url }
    }

    pub fn write_keys(&self, site: &Site, life: &Life) -> HostStep {
        let (member, address) = (site.name().to_owned(), site.node.peer_address.clone());
        HostStep::WriteKeys { member, address, life: life.clone(), names: self.names(site) }
    }

    /// Gives a host a new life, up to a container that is ready to start. Earlier data stays where it is.
    pub fn prepare(
        &self,
        state: &State,
        site: &Site,
        id: MemberId,
        bootstrap: Bootstrap,
        intent: Option<Intent>,
    ) -> Vec<HostStep> {
        let life = self.life(state, id);
        let former = site.host.map(|host| former_folders(host, &life)).unwrap_or_default();
        let mut container = self.container(state, site, &life);
        container.bootstrap = bootstrap;
        vec![
            HostStep::WriteRecord(Box::new(Record { former, intent, ..self.record(state, &life) })),
            self.write_keys(site, &life),
            HostStep::MakeFolders(life),
            HostStep::Create(Slot::Current, Box::new(container)),
        ]
    }

    /// A membership call about `subject`, through the leader or else another voter that serves.
    pub fn call(&self, subject: Option<MemberId>, step: MemberStep) -> Option<Step> {
        let serving = self.observed.voters().map(|member| member.id).filter(|id| self.observed.serves(*id));
        let via = serving.min_by_key(|id| (Some(*id) == subject, Some(*id) != self.observed.leader()))?;
        Some(Step::Member(via, step))
    }

    /// Takes a member out of etcd's list. Its host is cleared only once a later look shows it gone.
    pub fn remove_member(&self, member: &Member, action: Action, reason: &str) -> Option<Task> {
        let task = match self.sites.of(member.id) {
            Some(site) => Task::on(site, action, reason),
            None => Task { member: self.sites.name_of(member), ..Task::local(action, reason) },
        };
        Some(task.then(self.call(Some(member.id), MemberStep::Remove(member.id))?))
    }

    /// Breaks with a hand-over if this member leads. Of the voters that serve, the lowest rank takes over.
    pub fn hand_over<R: Ord>(&self, member: &Member, rank: impl Fn(&Site) -> R) -> Flow {
        // A leader that can't be asked to hand over does so by itself when it is stopped.
        let version = self.observed.answers.get(&member.id).and_then(|answer| answer.version);
        if self.observed.leader() != Some(member.id) || !version.is_none_or(EtcdVersion::can_move_leader) {
            return Flow::Continue(());
        }
        let heirs = self.sites.iter().filter(|site| self.serves(site)).filter_map(|site| Some((site, site.voter()?)));
        let heir = heirs.filter(|(_, heir)| heir.id != member.id).min_by_key(|(site, _)| (!site.in_file, rank(site)));
        run(heir.map(|(site, heir)| {
            Task::on(site, Action::Lead, format!("takes over from {}", self.sites.name_of(member)))
                .then(Step::Member(member.id, MemberStep::MoveLeader(heir.id)))
        }))
    }

    /// Breaks until each of these hosts has the image, and with a refusal if it isn't of the expected minor version.
    pub fn fetch_image<'s>(&self, sites: impl Iterator<Item = &'s Site<'s>>) -> Flow {
        let (mut versions, mut fetches) = (Vec::new(), Vec::new());
        for site in sites {
            match site.host.map(|host| host.images.get(&self.image)) {
                Ok(Some(version)) => versions.push(*version),
                Ok(None) => {
                    let task = Task::on(site, Action::Pull, self.image.to_string());
                    fetches.push(task.doing([HostStep::FetchImage(self.image.clone())]));
                }
                Err(_) => {}
            }
        }
        run(fetches)?;
        let Some((found, expected)) = self
            .version
            .and_then(|expected| Some((versions.into_iter().find(|found| found.line() != expected.line())?, expected)))
        else {
            return Flow::Continue(());
        };
        let message = format!("{} is etcd {found} on some host, where {expected} was expected", self.image);
        let hint = format!("name an image in {} whose tag stays with one release", self.goal.file);
        stop(Trouble::new(Code::Version, message).hint(hint))
    }

    /// The state's eras, brought up to date if it is a copy from before a restore.
    pub fn eras(&self, state: &State) -> Eras {
        if state.eras.current == self.era {
            return state.eras.clone();
        }
        Eras {
            current: self.era,
            last: state.eras.last.max(self.era),
            revision: state.eras.revision,
            ..Eras::default()
        }
    }

    /// Breaks with a save if the state folder is behind what a quorum shows.
    pub fn sync_state(&self, state: &State) -> Flow {
        if !self.observed.has_quorum() || self.history.has_failed(None, Action::Save) {
            return Flow::Continue(());
        }
        let is_known = |site: &Site| state.knows(&site.id);
        let (kept, dropped): (Vec<_>, Vec<_>) = self.sites.iter().partition(|site| {
            // A host that was lost only in this run isn't given up yet: the next run tries it once more.
            let awaits_clearing = self.observed.lost.contains(&site.id)
                || super::schedule::unmoved(self, site).is_some()
                || (self.is_stale(site) && !self.history.has_failed(Some(&site.id), Action::Clear));
            site.member.is_some() || if site.in_file { is_known(site) || site.life.is_some() } else { awaits_clearing }
        });
        let serving = self.observed.answers.values().find(|answer| answer.serves);
        let definition = super::definition::settled(self, state);
        let wanted = State {
            definition: definition.number,
            has_peer_name: definition.has_peer_name,
            phase: Phase::Running,
            etcd_cluster_id: serving.map(|answer| answer.cluster_id),
            release: self.course.held.cloned(),
            endpoints: self.sites.endpoints(self.observed),
            mount_points: mounts::for_state(state, &kept),
            hosts: known_hosts(kept.into_iter()),
            eras: self.eras(state),
            abandoned: BTreeSet::new(),
            given_up: self.given_up(state, &dropped),
            ..state.clone()
        };
        let left_behind = dropped
            .into_iter()
            .filter(|site| is_known(site) && !site.in_file && (site.host.is_err() || self.is_stale(site)));
        run((wanted != *state).then(|| Task { warning: self.what_is_left(state, left_behind), ..save(wanted) }))
    }

    /// The hosts to watch for a second cluster, once the state's list of hosts has lost these sites.
    fn given_up(&self, state: &State, dropped: &[&Site]) -> Vec<KnownHost> {
        let is_reached = |known: &KnownHost| self.sites.reached().any(|(site, _)| site.id == known.node.access.id());
        let is_replaced = |known: &&KnownHost| {
            let is_dropped = dropped.iter().any(|site| site.id == known.node.access.id());
            is_dropped && known.life.as_ref().is_some_and(|life| life.era != self.era)
        };
        let is_forgotten = |known: &KnownHost| self.goal.gone.iter().any(|name| known.node.is_called(name));
        let all = state.given_up.iter().chain(state.hosts.iter().filter(is_replaced));
        all.filter(|it| !(is_reached(it) || (self.goal.work == Work::Converge && is_forgotten(it)))).cloned().collect()
    }

    /// A warning that says what stays on hosts that can't be cleared, if there are any.
    pub fn what_is_left<'s>(&self, state: &State, sites: impl Iterator<Item = &'s Site<'s>>) -> Option<String> {
        let containers = match self.spec.backup.schedule {
            Some(_) => format!("containers etcd and quorate-snapshots, {}", self.spec.backup.host_folder),
            None => "container etcd".to_owned(),
        };
        let line = |site: &Site| {
            let life = site.life.cloned().unwrap_or_else(|| Life {
                data_dir: format!("our folder in {}", self.spec.settings.storage.data_root),
                ..self.life(state, MemberId(0))
            });
            format!(
                "{} wasn't cleared. It can't rejoin, but if it returns, delete its {containers}, {} and {}",
                site.title(),
                site.life.map_or_else(|| life.data_dir.clone(), |life| life.data_folders().join(", ")),
                life.keys_dir
            )
        };
        sites.map(line).reduce(|all, line| format!("{all}\n{line}"))
    }

    /// Breaks with the failures that ended the run, if any did.
    pub fn end_if_halted(&self) -> Flow {
        let mut failures = self.history.halting().filter_map(|event| Some((event, event.failure()?)));
        let Some((first, trouble)) = failures.next() else { return Flow::Continue(()) };
        // A step on the state folder fails like this only when no host can say that its lock still holds.
        if !first.step.changes_cluster()
            && first.step.writes()
            && !self.observed.lost.is_empty()
            && trouble.code != Code::State
        {
            let lost = self.sites.iter().filter(|site| self.observed.lost.contains(&site.id));
            let whole = Trouble::new(Code::Unreachable, "the hosts were lost during the run");
            let whole = whole.because(lost.map(|site| self.ailment(site)));
            return stop(whole.hint("once they are back, run the command again; it picks up from here"));
        }
        let describe = |event: &Event, trouble: &Trouble| match event.action {
            _ if event.member.is_empty() => trouble.clone(),
            Action::RollBack => trouble.clone().at(format!("rolling {} back", event.member)),
            _ => trouble.clone().at(&event.member),
        };
        let image = if let Step::Host(_, HostStep::FetchImage(image)) = &first.step { image } else { &self.image };
        let headline = match first.action {
            _ if matches!(first.step, Step::SaveState(_)) && first.member.is_empty() => {
                "can't write the state folder".to_owned()
            }
            Action::Found => "can't found the cluster".to_owned(),
            Action::Pull => format!("can't get the image {image}"),
            Action::Downgrade => format!("can't {}", first.step),
            Action::Check if matches!(first.step, Step::Host(_, HostStep::AwaitLine(_))) => {
                "the cluster's version doesn't follow its members'".to_owned()
            }
            Action::Check if first.member.is_empty() => "can't use the snapshot".to_owned(),
            Action::Check => "can't install the snapshot schedule".to_owned(),
            Action::Save => "can't write the state folder".to_owned(),
            Action::Fill => format!("can't fill a new data folder for {}", first.member),
            Action::Trust => "can't change the CAs that the members trust".to_owned(),
            Action::Disarm => "etcd still takes no writes".to_owned(),
            Action::Lead => format!("can't make {} the leader", first.member),
            Action::RollBack => format!("can't roll {} back", first.member),
            action => format!("can't {} {}", action.word(), first.member),
        };
        let mut whole = Trouble::new(trouble.code, headline)
            .because([describe(first, trouble)])
            .because(failures.map(|(event, trouble)| describe(event, trouble)));
        let is_own = |it: &Image| *it == self.course.wanted || self.course.running.is_some_and(|own| own.image == *it);
        if first.action == Action::Pull && !is_own(image) {
            let file = &self.goal.file;
            whole = whole.hint(format!("it is a step on the way; `upgrade_images` in {file} can name another"));
        }
        let undone = |event: &&Event| event.action == Action::RollBack && event.host == first.host;
        let since = self.history.events().iter().skip_while(|event| !std::ptr::eq(*event, first));
        let mut undoing = since.filter(undone).peekable();
        if first.action != Action::Fill && undoing.peek().is_some() && undoing.all(|event| event.outcome.is_ok()) {
            let was_removed =
                self.history.events().iter().any(|event| event.action == Action::Remove && event.host == first.host);
            whole = whole.cause(match first.action {
                Action::Join if was_removed => {
                    format!("{} is out of the cluster until it can join; any data that it had is kept", first.member)
                }
                Action::Found => "the founding was rolled back".to_owned(),
                _ => format!("the change to {} was rolled back, and went no further", first.member),
            });
        }
        stop(self.with_alarms(whole).hint("mend the cause and run the command again; it picks up from here"))
    }
}
