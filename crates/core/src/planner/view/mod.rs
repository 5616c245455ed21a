//! What the rules are given: an observation, matched with the parts of the file that bear on etcd.

pub mod definition;
pub mod raft_snapshot;
mod sites;
mod upgrade_path;

pub use sites::{Site, Sites};

use std::collections::{BTreeMap, BTreeSet};
use std::borrow::{Cow};
use std::cell::{RefCell};

use upgrade_path::{Course};

use crate::model::{Address, Backup, Code, ContainerSpec, Data, Definition, EtcdVersion, Holdings, HostId, Image, ImageChoice, Intent, Life, Member, MemberId, Observed, Release, Settings, Spec, State, Trouble};
use super::{Decision, Flow, Goal, Question, RunMemory};

/// All that the planner knows, with the questions that its rules share.
#[derive(Clone)]
pub struct View<'a> {
    pub goal: &'a Goal,
    /// The cluster's name.
    pub name: &'a str,
    pub settings: Cow<'a, Settings>,
    pub backup: &'a Backup,
    pub observed: &'a Observed,
    pub memory: &'a RunMemory,
    pub sites: Sites<'a>,
    pub era: u32,
    pub course: Course<'a>,
    /// What members must run for now, which during a change of version isn't yet the file's image.
    pub image: Image,
    pub version: Option<EtcdVersion>,
    /// What members must run for now.
    pub definition: Definition,
    /// Many rules ask, and each answer costs a digest.
    up_to_date: RefCell<BTreeMap<HostId, bool>>,
}

impl<'a> View<'a> {
    pub fn new(goal: &'a Goal, spec: &'a Spec, observed: &'a Observed, memory: &'a RunMemory) -> Self {
        let (sites, era) = (Sites::new(spec, observed), observed.era());
        let course = Course::new(&spec.image, &spec.upgrade_images, observed, &sites);
        let (image, version) = course.present(&sites, memory);
        Self {
            goal,
            name: &spec.name,
            settings: Cow::Borrowed(&spec.settings),
            backup: &spec.backup,
            observed,
            memory,
            definition: definition::wanted(goal, observed, &sites),
            sites,
            era,
            course,
            image,
            version,
            up_to_date: RefCell::default(),
        }
    }

    fn with_image(&self, image: Image, version: Option<EtcdVersion>) -> Self {
        Self { image, version, up_to_date: RefCell::default(), ..self.clone() }
    }

    /// The same view for an operation that leaves the file's change of version to `up`.
    pub fn staying_on(&self, release: &Release) -> Self {
        let course = Course::new(&ImageChoice::Named(release.image.clone()), &[], self.observed, &self.sites);
        let (image, version) = course.present(&self.sites, self.memory);
        let settings = Cow::Owned(self.settings.fitted_to(release.version));
        Self { settings, course, ..self.with_image(image, version) }
    }

    /// The same view for an operation that leaves it to `up` to add the hosts that can't be reached.
    pub fn without_absent_newcomers(&self) -> Self {
        Self { sites: self.sites.without_absent_newcomers(), ..self.clone() }
    }

    /// The same look, with members due to run this release.
    pub fn on(&self, release: &Release) -> Self {
        let mut view = self.with_image(release.image.clone(), Some(release.version));
        view.course.follows_newer |= release.follows_newer;
        view
    }

    /// The same look, with members due to run the file's image at once.
    pub fn on_target(&self) -> Self {
        self.with_image(self.course.wanted.clone(), self.course.target)
    }

    pub fn state(&self) -> Option<&'a State> {
        self.observed.state.as_ref()
    }

    /// Breaks with a question, unless the operator has answered this run's.
    pub fn ask_once(&self, lines: impl FnOnce() -> Vec<String>) -> Flow {
        if self.memory.agreed.iter().any(|question| matches!(question, Question::Proceed(_))) {
            return Flow::Continue(());
        }
        Flow::Break(Decision::Ask(Question::Proceed(lines())))
    }

    pub fn trust(&self) -> &'a str {
        self.observed.trust.as_deref().unwrap_or_default()
    }

    pub fn peer_url(&self, site: &Site) -> String {
        self.settings.peer_url(site.node)
    }

    pub fn serves(&self, site: &Site) -> bool {
        site.member.is_some_and(|member| self.observed.serves(member.id))
    }

    /// Whether a member serves, and not just between two exits.
    pub fn works(&self, id: MemberId) -> bool {
        let keeps_restarting = |site: &Site| site.host.is_ok_and(|host| host.keeps_restarting);
        self.observed.serves(id) && !self.sites.of(id).is_some_and(keeps_restarting)
    }

    pub fn is_leader(&self, member: &Member) -> bool {
        self.observed.leader() == Some(member.id)
    }

    /// Listed members that the file doesn't name.
    pub fn leavers(&self) -> impl Iterator<Item = &'a Member> + Clone {
        self.observed.members.iter().filter(|member| !self.sites.of(member.id).is_some_and(|site| site.in_file))
    }

    /// Whether the host holds something that a quorum has confirmed to be no member.
    pub fn is_stale(&self, site: &Site) -> bool {
        let is_listed = site.life.is_some_and(|life| self.observed.member(life.member_id).is_some());
        self.observed.has_quorum() && !is_listed && site.host.is_ok_and(Holdings::is_occupied)
    }

    /// Whether the site's life is of the cluster's era, and has its data.
    pub fn has_data(&self, site: &Site) -> bool {
        site.host.is_ok_and(|host| host.data == Data::Present) && site.life.is_some_and(|life| life.era == self.era)
    }

    pub fn sites_with_data(&self) -> impl Iterator<Item = &Site<'a>> + Clone {
        self.sites.iter().filter(|site| self.has_data(site))
    }

    /// Whether the site's life is of a later era, which this state folder has neither left uncommitted nor undone.
    pub fn is_of_unknown_restore(&self, site: &Site) -> bool {
        let (Some(life), Ok(host)) = (site.life.filter(|life| life.era > self.era), site.host) else { return false };
        let intent = host.record.as_ref().and_then(|record| record.intent.as_ref());
        let is_switched = matches!(intent, Some(Intent::Restore { before: Some(_), .. }))
            || host.current().is_some_and(|container| container.identity.life == *life);
        self.state().is_none_or(|state| {
            life.era > state.eras.last || (is_switched && !state.eras.undone.contains(&life.member_id))
        })
    }

    /// Whether a voter's host lacks the voter's data. Such a member must never start under its id again.
    pub fn has_lost_data(&self, site: &Site) -> bool {
        let Ok(host) = site.host else { return false };
        let is_down = !host.is_running() || self.memory.gave_up(&site.id).is_some();
        let is_unusable = host.data == Data::Missing || (host.data == Data::Blank && is_down && !self.serves(site));
        self.observed.has_quorum() && site.voter().is_some() && (!site.holds_member() || is_unusable)
    }

    /// The life that the file would give a member.
    pub fn life(&self, state: &State, member: MemberId) -> Life {
        Life { era: self.era, ..Life::new(state.cluster, member, &self.settings) }
    }

    /// Whether the site's life has the folders and the owner that the file asks for. An adopted one keeps its own.
    pub fn has_right_life(&self, state: &State, site: &Site, member: MemberId) -> bool {
        site.life.is_some_and(|life| (life.is_adopted && life.member_id == member) || *life == self.life(state, member))
    }

    /// The container that the file asks for. Flags differ only between minor versions, so the expected
    /// version stands in until the host has the image.
    pub fn container(&self, state: &State, site: &Site, life: &Life) -> ContainerSpec {
        self.container_with(&self.settings, state, site, life)
    }

    pub fn release(&self, site: &Site) -> Release {
        let on_host = site.host.ok().and_then(|host| host.images.get(&self.image).copied());
        let version = on_host.or(self.version).unwrap_or(EtcdVersion::DEFAULT);
        let follows_newer = self.course.follows_newer && version.can_follow_newer();
        Release { follows_newer, ..Release::new(self.image.clone(), version) }
    }

    /// The release and the settings that a life must run now. The file's settings were written for the file's image.
    fn due<'s>(&self, settings: &'s Settings, site: &Site, life: &Life) -> (Release, Cow<'s, Settings>) {
        let release = self.release(site);
        let release = raft_snapshot::release(self, site, life, &release).unwrap_or(release);
        if release.image == self.course.wanted {
            return (release, Cow::Borrowed(settings));
        }
        let settings = raft_snapshot::settings(self, settings, &release);
        (release, Cow::Owned(settings))
    }

    pub fn container_with(&self, settings: &Settings, state: &State, site: &Site, life: &Life) -> ContainerSpec {
        let (release, settings) = self.due(settings, site, life);
        let settings = &*settings;
        ContainerSpec::new((state.cluster, self.definition), self.trust(), settings, site.node, life.clone(), release)
    }

    /// Whether the host's current container is the one that the file asks for.
    pub fn is_up_to_date(&self, state: &State, site: &Site) -> bool {
        site.current().zip(site.life).is_some_and(|(container, life)| {
            let digest = || self.container(state, site, life).identity.settings;
            let compare = || container.identity.settings == digest() && !self.has_other_limits(site);
            *self.up_to_date.borrow_mut().entry(site.id.clone()).or_insert_with(compare)
        })
    }

    /// Whether the current container's CPU or memory limit isn't the file's.
    pub fn has_other_limits(&self, site: &Site) -> bool {
        site.host.is_ok_and(|host| host.limits.differ_from(&self.settings))
    }

    /// The names that a member's certificates need. While it moves, peers may know it by either address.
    pub fn names(&self, site: &Site) -> BTreeSet<Address> {
        let listed = site.member.filter(|_| site.holds_member()).into_iter().flat_map(|member| &member.peer_urls);
        let in_use = site.host.into_iter().flat_map(|host| host.containers.values()).map(|it| &it.identity.peer_url);
        // With no member list and no container, only the state folder knows where its peers look for it.
        let known = self.state().into_iter().flat_map(|state| &state.hosts).filter(|known| {
            site.member.is_none()
                && !self.observed.has_quorum()
                && site.life.is_some()
                && known.life.as_ref() == site.life
        });
        (self.settings.names(site.node))
            .chain(listed.chain(in_use).filter_map(|url| Some(Address::of_url(url)?.0)))
            .chain(known.clone().map(|known| known.node.peer_address.clone()))
            .chain(known.filter_map(|known| Some(Address::of_url(known.peer_url.as_ref()?)?.0)))
            .collect()
    }

    /// Why a site's member isn't serving.
    pub fn ailment(&self, site: &Site) -> Trouble {
        let failure = self.memory.on(&site.id).rev().find_map(|event| event.failure());
        let host = site.host.ok().filter(|host| host.data != Data::Missing);
        if let Some(mut diagnosed) = host.and_then(|host| host.diagnosis.failure.clone()) {
            // What a step has met may add to it, such as why a peer turns the member away.
            if let Some(Trouble { message, causes, hints, .. }) = failure.cloned() {
                let said = failure.is_some_and(|it| !it.is_exit()).then_some(message).into_iter().chain(causes);
                let news: Vec<_> = said.filter(|cause| !diagnosed.causes.contains(cause)).collect();
                diagnosed.causes.extend(news);
                diagnosed = hints.into_iter().fold(diagnosed, Trouble::hint);
            }
            return diagnosed.at(site.title());
        }
        let trouble = match (site.host, failure) {
            (Err(trouble), _) | (_, Some(trouble)) => trouble.clone(),
            (Ok(host), None) => match &host.reply {
                _ if site.member.is_none() && self.observed.has_quorum() => {
                    Trouble::new(Code::Unhealthy, "it isn't a member")
                }
                _ if site.life.is_some_and(|life| life.era != self.era) => {
                    Trouble::new(Code::Unhealthy, "it holds a member that a restore has replaced")
                }
                _ if host.data == Data::Missing => Trouble::new(Code::Unhealthy, "its data is gone"),
                _ if host.keeps_restarting => Trouble::keeps_exiting(site.name()),
                Some(Err(trouble)) => trouble.clone(),
                Some(Ok(_)) => Trouble::new(Code::Unhealthy, "it runs, but answers no linearizable read"),
                None if host.current().is_none() => Trouble::new(Code::Unhealthy, "it has no container"),
                None => Trouble::new(Code::Unhealthy, "its container isn't running"),
            },
        };
        trouble.at(site.title())
    }

    /// Adds the alarms that are raised. They outlast their cause, and block writes until they are disarmed.
    pub fn with_alarms(&self, trouble: Trouble) -> Trouble {
        self.observed.alarms().iter().fold(trouble, |trouble, alarm| {
            trouble.cause(format!("etcd's alarm {alarm} is raised")).hint(if alarm == Observed::QUOTA_ALARM {
                format!(
                    "run `quorate defrag`, or raise `quota-backend-bytes` in {} and run `quorate up`",
                    self.goal.file
                )
            } else {
                "once its cause is mended, run `quorate etcdctl alarm disarm`".to_owned()
            })
        })
    }

    /// The ailment of each voter that isn't serving.
    pub fn ailing_voters(&self) -> Vec<Trouble> {
        let ailing = self.observed.voters().filter(|member| !self.works(member.id));
        ailing
            .map(|member| match self.sites.of(member.id) {
                Some(site) => self.ailment(site),
                None => Trouble::new(Code::Unhealthy, "it doesn't answer").at(self.sites.name_of(member)),
            })
            .collect()
    }
}
