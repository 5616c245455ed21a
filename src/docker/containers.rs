//! Members' containers: what a host has, and the calls that change them.

use std::collections::BTreeMap;
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, ContainerStateStatusEnum, ContainerSummary,
    ContainerSummaryStateEnum, ContainerUpdateBody, HostConfig, RestartPolicy, RestartPolicyNameEnum,
};
use bollard::query_parameters::{
    CreateContainerOptions, RemoveContainerOptions, RenameContainerOptions, RestartContainerOptions,
    StopContainerOptions,
};
use futures_util::future::try_join_all;
use quorate_adapters::util::{Unreadable, from_versioned, to_versioned};
use quorate_core::model::{Code, Container, ContainerSpec, DEFINITION, Diagnostic, Identity, Installed, Run, Slot};
use tokio::time::{Instant, sleep};

use super::names::{self, Neighbour, is_called};
use super::{Docker, SchedulerContainer, diagnostic, found, helpers, images, installed, lock, status};

const FORMAT: u32 = 1;
pub(super) const IDENTITY: &str = "quorate.identity";
/// etcd drains its clients for 5 s plus two election timeouts, and then hands over for as long again.
const STOP_SECONDS: i32 = 30;
const INSIST_TIME: Duration = Duration::from_secs(10);
const INSIST_EVERY: Duration = Duration::from_millis(50);

/// The containers on a host that concern Quorate.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// Those of any Quorate cluster that have this one's names, and those that this one has adopted.
    pub members: BTreeMap<Slot, Container>,
    pub neighbours: Vec<Neighbour>,
    /// Every container that has a member's name.
    pub installed: BTreeMap<Slot, Installed>,
    /// The command of RKE's scheduler, if that is here.
    pub rke_scheduler: Option<String>,
    /// The current container's id and start time. It changes whenever the container is made or started anew.
    pub incarnation: String,
    pub vitals: Option<Vitals>,
    /// The id of an image that one of them uses, and which therefore can't vanish.
    pub image_id: Option<String>,
    /// The schedulers of any Quorate cluster but a neighbour. There is more than one only while one replaces another.
    pub schedulers: Vec<SchedulerContainer>,
    /// Whether a container has the scheduler's name and isn't ours.
    pub has_foreign_scheduler: bool,
    /// Who holds the lock, if it is another run.
    pub locked_by: Option<String>,
    /// The ids of helpers and unheld locks that other runs left behind.
    pub orphans: Vec<String>,
}

/// The containers that the last listing showed, as this run's own calls have changed them since.
///
/// Calls name a container by its id, so that a late one can't strike another that has taken its name.
#[derive(Default)]
pub struct Seen {
    /// Each one's id, and its label if it is ours.
    pub(super) containers: BTreeMap<Slot, (String, Option<Identity>)>,
    /// The current one's name.
    pub(super) name: Option<String>,
    /// Where this run has put an adopted service, once it has stopped that.
    pub(super) service: Option<Slot>,
    pub(super) other_lock: Option<ContainerSummary>,
}

/// How the current container is doing.
#[derive(Clone, Copy, Debug)]
pub struct Vitals {
    pub run: Run,
    pub restarts: i64,
    pub exit_code: i64,
    pub is_out_of_memory: bool,
    pub is_paused: bool,
    /// By the host's clock.
    pub started: Option<jiff::Timestamp>,
}

impl Vitals {
    fn of(container: &ContainerInspectResponse) -> Self {
        let state = container.state.clone().unwrap_or_default();
        let is_paused = state.paused == Some(true);
        let run = match (state.restarting, state.running) {
            (Some(true), _) => Run::Crashing,
            (_, Some(true)) if !is_paused => Run::Running,
            _ => Run::Stopped,
        };
        let (restarts, exit_code) = (container.restart_count.unwrap_or_default(), state.exit_code.unwrap_or_default());
        let started = state.started_at.and_then(|time| time.parse().ok());
        Self { run, restarts, exit_code, is_out_of_memory: state.oom_killed == Some(true), is_paused, started }
    }
}

/// Reads a container's label. It fails only for a label from a newer Quorate.
pub fn read_identity(label: &str) -> Result<Option<Identity>, Diagnostic> {
    match from_versioned::<Identity>(FORMAT, label.as_bytes()) {
        Ok(identity) if identity.definition <= DEFINITION => Ok(Some(identity)),
        Err(Unreadable::Damaged(_)) => Ok(None),
        _ => {
            Err(Diagnostic::new(Code::NewerFormat, "its container was made by a newer Quorate").hint("upgrade Quorate"))
        }
    }
}

impl Docker {
    pub async fn list(&self) -> Result<Listing, Diagnostic> {
        // Hosts that also run Kubernetes have hundreds of containers.
        let expected: Vec<_> = {
            let seen = &quorate_adapters::util::lock(&self.seen).containers;
            Slot::ALL.into_iter().filter(|slot| *slot == Slot::Current || seen.contains_key(slot)).collect()
        };
        let inspecting = try_join_all(expected.iter().map(|slot| self.inspect(*slot)));
        let (all, inspected) = tokio::join!(self.api.containers("name", &["etcd", "quorate-"]), inspecting);
        let all = all.map_err(diagnostic)?;

        let mut inspected: BTreeMap<_, _> = expected.into_iter().zip(inspected?).collect();
        let tenant = quorate_adapters::util::lock(&self.tenant).clone();
        let (name, neighbours) = tenant.as_ref().map(|tenant| tenant.sort_out(&all)).unzip();
        if name.as_ref().is_some_and(|name| *name != self.name(Slot::Current)) {
            quorate_adapters::util::lock(&self.seen).name = name;
            inspected.clear();
        }
        for slot in Slot::ALL {
            if !inspected.contains_key(&slot) && all.iter().any(|summary| is_called(summary, &self.name(slot))) {
                inspected.insert(slot, self.inspect(slot).await?);
            }
        }
        let mut listing = Listing { neighbours: neighbours.unwrap_or_default(), ..Listing::default() };
        let adopted = quorate_adapters::util::lock(&self.adopted).clone();
        for (slot, container) in inspected {
            container.map_or(Ok(()), |container| listing.add(slot, &container, &adopted))?;
        }
        Box::pin(self.list_service(&mut listing)).await?;
        let (mut other_lock, scheduler_name) = (None, self.scheduler_name());
        for summary in &all {
            if is_called(summary, installed::RKE_SCHEDULER) {
                listing.rke_scheduler = Some(summary.command.clone().unwrap_or_default());
            }
            let own = tenant.as_ref().and_then(|tenant| tenant.cluster);
            match SchedulerContainer::of(summary, &scheduler_name) {
                Some(it) if it.is_named || Some(it.labels.cluster) == own => listing.schedulers.push(it),
                Some(_) => {}
                None => listing.has_foreign_scheduler |= is_called(summary, &scheduler_name),
            }
            let label = |name: &str| summary.labels.as_ref().and_then(|labels| labels.get(name));
            if label(helpers::RUN).is_none_or(|run| *run == self.run_id) {
                continue;
            }
            if is_called(summary, lock::NAME) && summary.state == Some(ContainerSummaryStateEnum::RUNNING) {
                listing.locked_by = Some(label(lock::HOLDER).cloned().unwrap_or_default());
                other_lock = Some(summary.clone());
            } else {
                listing.orphans.extend(summary.id.clone());
            }
        }
        let label = |slot| listing.members.get(slot).map(|container| container.identity.clone());
        let containers = listing.installed.iter().map(|(slot, it)| (*slot, (it.id.clone(), label(slot)))).collect();
        let seen = &mut quorate_adapters::util::lock(&self.seen);
        (seen.containers, seen.other_lock) = (containers, other_lock);
        Ok(listing)
    }

    fn id_of(&self, slot: Slot) -> Result<String, Diagnostic> {
        let id = quorate_adapters::util::lock(&self.seen).containers.get(&slot).map(|(id, _)| id.clone());
        id.ok_or_else(|| Diagnostic::new(Code::Docker, format!("there is no container {}", self.name(slot))))
    }

    /// The label of the container that has the member's name. It asks nothing.
    pub fn identity(&self) -> Result<Identity, Diagnostic> {
        let current = quorate_adapters::util::lock(&self.seen).containers.get(&Slot::Current).cloned();
        current.and_then(|(_, identity)| identity).ok_or_else(|| Diagnostic::new(Code::Exited, "its container is gone"))
    }

    async fn inspect(&self, slot: Slot) -> Result<Option<ContainerInspectResponse>, Diagnostic> {
        found(self.api.container(&self.name(slot)).await)
    }

    /// Whether a container is there, and isn't on its way out.
    pub async fn is_usable(&self, name_or_id: &str) -> Result<bool, Diagnostic> {
        let status = found(self.api.container(name_or_id).await)?.and_then(|it| it.state?.status);
        Ok(status.is_some_and(|it| !matches!(it, ContainerStateStatusEnum::REMOVING | ContainerStateStatusEnum::DEAD)))
    }

    pub async fn vitals(&self) -> Result<Option<Vitals>, Diagnostic> {
        match self.service_in(Slot::Current) {
            Some(service) => Ok(Some(Box::pin(service.state()).await?.vitals)),
            None => Ok(self.inspect(Slot::Current).await?.as_ref().map(Vitals::of)),
        }
    }

    pub async fn create(&self, slot: Slot, spec: &ContainerSpec) -> Result<(), Diagnostic> {
        let identity = &spec.identity;
        let labels = [
            ("quorate.cluster", identity.cluster.to_string()),
            ("quorate.member", identity.member.clone()),
            ("quorate.settings", identity.settings.clone()),
            (IDENTITY, to_versioned(FORMAT, identity).lines().map(str::trim).collect()),
        ];
        let name = Some((names::NAME, self.name(Slot::Current))).filter(|(_, name)| name != Slot::USUAL_NAME);
        let image = identity.release.image.to_string();
        let (log_config, ulimits) = tokio::try_join!(self.log_config("20m", 5), self.open_file_limit(&image))?;
        let owner = identity.instance.owner;
        let body = ContainerCreateBody {
            image: Some(image),
            // An empty word clears the image's own entry point.
            entrypoint: Some(vec![String::new()]),
            cmd: Some(spec.command()),
            env: Some(spec.env.iter().map(|(name, value)| format!("{name}={}", value.expose())).collect()),
            user: Some(format!("{}:{}", owner.uid, owner.gid)),
            labels: Some(labels.into_iter().chain(name).map(|(name, value)| (name.to_owned(), value)).collect()),
            stop_timeout: Some(STOP_SECONDS.into()),
            host_config: Some(HostConfig {
                network_mode: Some("host".to_owned()),
                restart_policy: Some(self.policy_before_a_start()),
                binds: Some(spec.binds.clone()),
                mounts: Some(
                    spec.guards.iter().map(|(source, target)| helpers::strict_mount(source, target, true)).collect(),
                ),
                log_config,
                ulimits,
                nano_cpus: spec.nano_cpus,
                memory: spec.memory,
                ..Default::default()
            }),
            ..Default::default()
        };
        let id = self.create_named(&self.name(slot), body).await.map_err(diagnostic)?;
        quorate_adapters::util::lock(&self.unstarted).insert(id.clone());
        quorate_adapters::util::lock(&self.seen).containers.insert(slot, (id, Some(identity.clone())));
        Ok(())
    }

    pub(super) async fn create_named(&self, name: &str, body: ContainerCreateBody) -> Result<String, Error> {
        self.check_mounts(body.host_config.as_ref()).await?;
        let options = CreateContainerOptions { name: Some(name.to_owned()), ..Default::default() };
        let create = |image| {
            Box::pin(self.api.create_container(Some(options.clone()), ContainerCreateBody { image, ..body.clone() }))
        };
        let created = match (create(body.image.clone()).await, body.image.as_deref().and_then(images::alias)) {
            (Err(error), Some(alias)) if status(&error) == Some(404) => create(Some(alias)).await,
            (created, _) => created,
        };
        Ok(created?.id)
    }

    /// Leaves the current container running and set to start at boot, whatever state it is in.
    pub async fn start(&self) -> Result<(), Diagnostic> {
        let id = &self.id_of(Slot::Current)?;
        self.await_listener_end().await;
        if quorate_adapters::util::lock(&self.unstarted).remove(id) && !self.is_podman {
            return self.api.start_container(id, None).await.map_err(wont_start);
        }
        let container = self.api.container(id).await.map_err(diagnostic)?;
        let vitals = Vitals::of(&container);
        if vitals.is_paused {
            self.api.unpause_container(id).await.map_err(diagnostic)?;
        }
        // The policy goes first: a run killed between the two then leaves a member that a reboot brings back.
        if !restarts_itself(&container) {
            self.set_policy(id, RestartPolicyNameEnum::ALWAYS).await?;
        }
        match vitals.run {
            // Docker would otherwise sit out a pause that grows to a minute.
            Run::Crashing => self.restart().await,
            // Podman would keep its refusal as the container's last error.
            Run::Running => Ok(()),
            Run::Stopped if vitals.is_paused => Ok(()),
            Run::Stopped => self.api.start_container(id, None).await.map_err(wont_start),
        }
    }

    pub async fn stop(&self) -> Result<(), Diagnostic> {
        self.stop_within(STOP_SECONDS, RestartPolicyNameEnum::NO).await
    }

    /// The same under a policy that nothing else sets, so that the container itself says that it is drained.
    pub async fn drain(&self) -> Result<(), Diagnostic> {
        self.stop_within(STOP_SECONDS, RestartPolicyNameEnum::UNLESS_STOPPED).await
    }

    /// A stop with no time for etcd to end by itself.
    pub async fn kill(&self) -> Result<(), Diagnostic> {
        self.stop_within(0, RestartPolicyNameEnum::NO).await
    }

    async fn stop_within(&self, seconds: i32, policy: RestartPolicyNameEnum) -> Result<(), Diagnostic> {
        let (id, api) = (&self.id_of(Slot::Current)?, self.for_stopping());
        quorate_adapters::util::lock(&self.unstarted).remove(id);
        self.set_policy(id, policy).await?;
        let options = StopContainerOptions { t: Some(seconds), signal: None };
        insist(|| api.stop_container(id, Some(options.clone()))).await.map_err(diagnostic)
    }

    pub async fn restart(&self) -> Result<(), Diagnostic> {
        let options = RestartContainerOptions { t: Some(STOP_SECONDS), signal: None };
        self.for_stopping().restart_container(&self.id_of(Slot::Current)?, Some(options)).await.map_err(wont_start)
    }

    /// Docker answers a stop only once the container has ended.
    fn for_stopping(&self) -> bollard::Docker {
        self.api.client.clone().with_timeout(self.call_time() + Duration::from_secs(STOP_SECONDS.unsigned_abs().into()))
    }

    pub async fn rename(&self, from: Slot, to: Slot) -> Result<(), Diagnostic> {
        let id = self.id_of(from)?;
        let is_service = self.service_in(from).is_some();
        if !is_service {
            self.api.rename_container(&id, RenameContainerOptions { name: self.name(to) }).await.map_err(diagnostic)?;
        }
        let seen = &mut quorate_adapters::util::lock(&self.seen);
        let renamed = seen.containers.remove(&from);
        seen.containers.extend(renamed.map(|container| (to, container)));
        seen.service = if is_service { Some(to) } else { seen.service };
        Ok(())
    }

    pub async fn delete_slot(&self, slot: Slot) -> Result<(), Diagnostic> {
        let Ok(id) = self.id_of(slot) else { return Ok(()) };
        if self.service_in(slot).is_some() {
            let seen = &mut quorate_adapters::util::lock(&self.seen);
            seen.service = None;
            seen.containers.remove(&slot);
            return Ok(());
        }
        self.delete(&id).await
    }

    /// Deletes the container that has a name now, and none that gets it later.
    pub async fn delete_named(&self, name: &str) -> Result<(), Diagnostic> {
        let Some(id) = found(self.api.container(name).await)?.and_then(|it| it.id) else { return Ok(()) };
        self.delete(&id).await
    }

    /// Kills and deletes a container, if it is there, and returns once it is gone.
    pub async fn delete(&self, name_or_id: &str) -> Result<(), Diagnostic> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        found(insist(|| self.api.remove_container(name_or_id, Some(options.clone()))).await).map(drop)
    }

    pub(super) async fn set_policy(&self, id: &str, name: RestartPolicyNameEnum) -> Result<(), Diagnostic> {
        let body = ContainerUpdateBody { restart_policy: Some(policy(name)), ..Default::default() };
        insist(|| self.api.update_container(id, body.clone())).await.map_err(diagnostic)
    }
}

impl Listing {
    /// The containers that have one of our names, and are neither ours nor adopted.
    pub fn unmanaged(&self) -> impl Iterator<Item = (Slot, &Installed)> {
        self.installed.iter().map(|(slot, it)| (*slot, it)).filter(|(slot, _)| !self.members.contains_key(slot))
    }

    fn add(
        &mut self,
        slot: Slot,
        container: &ContainerInspectResponse,
        adopted: &BTreeMap<String, Identity>,
    ) -> Result<(), Diagnostic> {
        let label = container.config.as_ref().and_then(|config| config.labels.as_ref()?.get(IDENTITY));
        let (own, run) = (label.map(|label| read_identity(label)).transpose()?.flatten(), Vitals::of(container).run);
        self.installed.insert(slot, installed::describe(container, run, own.is_some()));
        let Some(identity) = own.or_else(|| adopted.get(container.id.as_ref()?).cloned()) else { return Ok(()) };
        if slot == Slot::Current {
            self.vitals = Some(Vitals::of(container));
            self.incarnation =
                format!("{:?} {:?}", container.id, container.state.as_ref().map(|state| &state.started_at));
        }
        // A kept container comes last, and its image is the one that is known to work.
        self.image_id.clone_from(&container.image);
        let is_drained = run == Run::Stopped
            && !identity.is_foreign()
            && policy_of(container) == Some(RestartPolicyNameEnum::UNLESS_STOPPED);
        self.members.insert(slot, Container { identity, run, restarts_itself: restarts_itself(container), is_drained });
        Ok(())
    }
}

/// Repeats a call that is safe to repeat, for as long as Docker refuses it.
///
/// Docker refuses one that meets a container just as it exits, or while an earlier call is still deleting it. Its words
/// for that differ between releases, so only the status is looked at.
async fn insist<T, F: Future<Output = Result<T, Error>>>(call: impl Fn() -> F) -> Result<T, Error> {
    let began = Instant::now();
    loop {
        match call().await {
            Err(error) if matches!(status(&error), Some(409 | 500)) && began.elapsed() < INSIST_TIME => {
                sleep(INSIST_EVERY).await;
            }
            result => return result,
        }
    }
}

pub(super) fn policy(name: RestartPolicyNameEnum) -> RestartPolicy {
    RestartPolicy { name: Some(name), maximum_retry_count: None }
}

pub(super) fn restarts_itself(container: &ContainerInspectResponse) -> bool {
    policy_of(container) == Some(RestartPolicyNameEnum::ALWAYS)
}

fn policy_of(container: &ContainerInspectResponse) -> Option<RestartPolicyNameEnum> {
    container.host_config.as_ref()?.restart_policy.as_ref()?.name
}

fn wont_start(error: Error) -> Diagnostic {
    let diagnostic = diagnostic(error);
    if diagnostic.code == Code::Docker { Diagnostic { code: Code::Exited, ..diagnostic } } else { diagnostic }
}
