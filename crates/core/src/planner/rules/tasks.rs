//! Runs of steps that several rules need.

use crate::model::{Bootstrap, Code, Eras, EtcdVersion, Founder, Holdings, Intent, KnownHost, Life, Member, MemberId, MountPoints, Record, Run, Slot, State, Trace, Trouble};
use crate::planner::{Flow, HostStep, MemberStep, Patience, Purpose, Ready, Step, Task, Wait, run, stop};
use crate::planner::view::{Site, View};
use super::{mounts};

impl Task {
    pub fn on(site: &Site, purpose: Purpose, reason: impl Into<String>) -> Self {
        Self { member: site.name().to_owned(), host: Some(site.id.clone()), ..Self::local(purpose, reason) }
    }
}

pub fn save(state: State) -> Task {
    Task::local(Purpose::Save, "update the state folder").then(Step::SaveState(Box::new(state)))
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
pub fn clear(view: &View, site: &Site, host: &Holdings, purpose: Purpose, reason: &str) -> Task {
    let former = host.record.iter().flat_map(Record::other_folders);
    let folders = former.chain(host.life.iter().flat_map(Life::data_folders)).chain(host.keys_dir.clone());
    Task { warning: mounts::left_behind(view, site, host), ..Task::on(site, purpose, reason) }
        .doing(host.scheduler.as_ref().map(|_| HostStep::DeleteScheduler))
        .doing(host.has_rke_scheduler.then_some(HostStep::DeleteRkeScheduler))
        .doing(delete_containers(host))
        .doing(folders.map(HostStep::EmptyFolder))
}

/// Stops each of these sites' members that runs, or would after a reboot.
pub fn stop_for_good<'s>(sites: impl Iterator<Item = &'s Site<'s>>, purpose: Purpose, reason: &str) -> Flow {
    let live = sites.filter(|site| site.current().is_some_and(|it| it.run != Run::Stopped || it.restarts_itself));
    run(live.map(|site| Task::on(site, purpose, reason).doing([HostStep::Stop])))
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
            cluster_name: self.name.to_owned(),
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
    pub fn remove_member(&self, member: &Member, purpose: Purpose, reason: &str) -> Option<Task> {
        let task = match self.sites.of(member.id) {
            Some(site) => Task::on(site, purpose, reason),
            None => Task { member: self.sites.name_of(member), ..Task::local(purpose, reason) },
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
            Task::on(site, Purpose::MoveLeader, format!("takes over from {}", self.sites.name_of(member)))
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
                    let task = Task::on(site, Purpose::Pull, self.image.to_string());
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
}
