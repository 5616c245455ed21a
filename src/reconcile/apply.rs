//! Runs a stage's steps. It decides nothing: what a failure means is for the planner to say.

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::locks::signature;
use super::operator::unless_interrupted;
use super::{Event, Fleet};
use crate::docker::RKE_SCHEDULER;
use crate::etcd::CallError;
use crate::host::{Host, Issuing, time_for};
use crate::model::{Code, Life, MemberId, Observed, Trouble};
use crate::plan::{Action, HostStep, MemberStep, Ready, Stage, Step, Task};

/// How a step ended.
pub enum Outcome {
    Settled(Result<(), Trouble>),
    /// etcd wasn't ready, or its reply was lost.
    Unsettled(Trouble),
    Cancelled,
}

impl Fleet<'_> {
    /// The outcomes of each task's steps, as far as it got.
    pub(super) async fn apply(&self, stage: &Stage, observed: &Observed) -> Vec<Vec<Outcome>> {
        join_all(stage.tasks.iter().map(|task| self.apply_task(task, observed))).await
    }

    async fn apply_task(&self, task: &Task, observed: &Observed) -> Vec<Outcome> {
        self.operator.tell(Event::TaskBegan(task));
        let mut outcomes = Vec::new();
        for step in &task.steps {
            self.operator.tell(Event::StepBegan(task, step));
            let applying = Box::pin(self.apply_step(task, step, observed));
            let outcome = if task.action.must_finish() || !step.can_be_cut_short() {
                applying.await
            } else {
                unless_interrupted(&*self.operator, applying).await.unwrap_or(Outcome::Cancelled)
            };
            if let Outcome::Settled(result) = &outcome {
                self.operator.tell(Event::StepEnded(task, step, result));
            }
            outcomes.push(outcome);
            if !matches!(outcomes.last(), Some(Outcome::Settled(Ok(())))) {
                break;
            }
        }
        if let Some(Ok(host)) = task.host.as_ref().map(|id| self.host(id))
            && host.has_unsynced()
            && let Err(trouble) = sync(task, &host).await
            && let Some(Outcome::Settled(last @ Ok(()))) = outcomes.last_mut()
        {
            *last = Err(trouble);
        }
        match outcomes.last() {
            Some(Outcome::Settled(result)) => self.operator.tell(Event::TaskEnded(task, result.as_ref().err())),
            Some(Outcome::Unsettled(trouble)) => self.operator.tell(Event::Waiting(task, &trouble.message)),
            _ => {}
        }
        outcomes
    }

    async fn apply_step(&self, task: &Task, step: &Step, observed: &Observed) -> Outcome {
        match self.check_locks(|host| step.asks_for_lock(host)).await {
            Err(trouble) if step.writes() || trouble.code == Code::LockLost => return Outcome::Settled(Err(trouble)),
            _ => {}
        }
        let (folder, spec) = (&self.folder(), &self.target.spec);
        Outcome::Settled(match step {
            Step::MakePki => {
                // Keys that are on the hosts already are judged by this CA from now on.
                self.supplied.get().inspect(|_| self.forget_files());
                folder.make_pki(spec, self.supplied.get())
            }
            Step::Pki(step) => {
                // What a host's files amount to depends on the CAs.
                self.forget_files();
                self.check_clocks().and_then(|()| folder.change_pki(*step, spec, self.supplied.get()))
            }
            Step::SaveState(state) => folder.save_state(state),
            Step::SaveInventory(inventory) => {
                // A host's keys aren't sound once they are revoked.
                if folder.keys().is_ok_and(|keys| keys.inventory().lacks_revocations_of(inventory)) {
                    self.forget_files();
                }
                let key = observed.token_key().map(|key| folder.keep_token_key(Some(key)));
                key.transpose().and_then(|_| folder.add_to_inventory(inventory))
            }
            Step::ForgetState => {
                self.note_known_hosts();
                folder.forget()
            }
            Step::OpenSnapshot(source) => self.file_of(source).boxed().await.map(drop),
            Step::SaveSnapshot(member, label) => self.save_before(label, *member, observed).boxed().await,
            Step::Host(id, step) => match self.host(id) {
                // A wait uses no helper, and mustn't begin again.
                Ok(host) if matches!(step, HostStep::Await(_)) => self.on_host(task, &host, step, observed).await,
                Ok(host) => host.docker.with_helpers(|| self.on_host(task, &host, step, observed)).await,
                Err(trouble) => Err(trouble),
            },
            Step::Member(via, step) => match Box::pin(self.on_members(*via, step)).await {
                Ok(()) => Ok(()),
                Err(CallError::Final(trouble)) => Err(trouble),
                Err(CallError::Unsettled(trouble)) => return Outcome::Unsettled(trouble),
            },
        })
    }

    /// The large steps are boxed as trait objects, or a caller's compiler would overflow in proving a run to be `Send`.
    async fn on_host(&self, task: &Task, host: &Host, step: &HostStep, observed: &Observed) -> Result<(), Trouble> {
        let docker = &host.docker;
        if !matches!(
            step,
            HostStep::FetchImage(_) | HostStep::TryScheduler(_) | HostStep::ReadLog(_) | HostStep::AwaitLine(_)
        ) {
            host.forget_files();
        }
        // A container must never outlast, through a power cut, the files that it needs.
        if matches!(step, HostStep::Create(..) | HostStep::Start | HostStep::Restart) {
            sync(task, host).await?;
        }
        let result = match step {
            HostStep::FetchImage(image) => return self.fetch_image(host, image).await.map(drop),
            HostStep::Await(wait) => {
                Box::pin(self.wait(task, host, wait, observed)).await?;
                if wait.ready == Ready::Steady {
                    host.await_steady().await?;
                }
                let moved = task.host.as_ref().filter(|_| wait.ready == Ready::Dialled);
                return if let Some(id) = moved { self.check_move(id, observed).await } else { Ok(()) };
            }
            HostStep::AwaitLine(line) => return self.await_line(host, *line).boxed().await,
            HostStep::TryScheduler(spec) => {
                return host.try_scheduler(spec, self.image_sources(), self.manner.timeout).boxed().await;
            }
            HostStep::RunScheduler(spec) => {
                return host.run_scheduler(spec, self.image_sources(), self.manner.timeout).boxed().await;
            }
            HostStep::MoveSnapshots(folder) => self.move_snapshots(host, folder, observed).boxed().await,
            // A folder that can't be used never took a snapshot, and must not hold a removal up.
            HostStep::DeletePartialSnapshots(folder) => host.delete_snapshots(folder, &[]).boxed().await.or(Ok(())),
            HostStep::DeleteScheduler => host.delete_scheduler().await,
            HostStep::DeleteRkeScheduler => docker.delete_named(RKE_SCHEDULER).await,
            HostStep::Defragment { life, bytes } => self.defragment(host, life, *bytes).boxed().await,
            HostStep::Fill(filling) => return self.fill(task, host, filling).boxed().await,
            HostStep::ReadLog(life) => return self.read_log(task, host, life).boxed().await,
            HostStep::Salvage { life, release, label } => {
                return self.salvage(task, host, (life, release, label), observed).boxed().await;
            }
            HostStep::WriteRecord(record) => host.write_record(record, &signature()).await,
            HostStep::WriteKeys { member, address, life, names } => {
                let (folder, lifetime) = (&self.target.folder, self.target.spec.certificates.leaf_lifetime);
                let (keys, token_key) = (&folder.keys()?, &folder.keep_token_key(observed.token_key())?);
                host.write_keys(Issuing { folder, keys, lifetime, token_key }, (member, address), life, names).await
            }
            HostStep::WriteInventory(life) => host.write_inventory(&self.target.folder.keys()?, life).boxed().await,
            HostStep::WriteTrust(life) => host.write_trust(&self.target.folder.credentials()?, life).await,
            HostStep::MakeFolders(life) => host.make_folders(life).await,
            HostStep::EmptyFolder(path) => host.empty_folder(path).await,
            HostStep::Create(slot, spec) => docker.create(*slot, spec).await,
            HostStep::Rename { from, to } => docker.rename(*from, *to).await,
            HostStep::Start => docker.start().await,
            HostStep::Stop => docker.stop().await,
            HostStep::Restart => docker.restart().await,
            HostStep::Delete(slot) => docker.delete_slot(*slot).await,
        };
        result.map_err(|trouble| trouble.at(format!("can't {step}")))
    }

    /// etcd writes a second database beside the first, and exits if the disk fills meanwhile.
    async fn defragment(&self, host: &Host, life: &Life, bytes: u64) -> Result<(), Trouble> {
        host.check_room(&[(&life.data_dir, bytes)]).await?;
        let client = host.member(&host.identity().await?, &self.target.folder.credentials()?).await?;
        client.defragment(time_for(bytes, self.manner.timeout)).await
    }

    async fn on_members(&self, via: MemberId, step: &MemberStep) -> Result<(), CallError> {
        let lost = || CallError::Unsettled(Trouble::new(Code::Etcd, format!("member {via} no longer answers")));
        let client = self.client(via).ok_or_else(lost)?;
        match step {
            MemberStep::AddLearner { peer_url } => client.add_learner(peer_url).await,
            MemberStep::Promote(id) => client.promote(*id).await,
            MemberStep::Remove(id) => client.remove(*id).await,
            MemberStep::SetPeerUrl(id, url) => client.set_peer_url(*id, url).await,
            MemberStep::MoveLeader(id) => client.move_leader(*id).await,
            MemberStep::DisarmAlarms => client.disarm_alarms().await,
            MemberStep::Compact(revision) => client.compact(*revision).await,
            MemberStep::TryWrite => client.try_write().await,
            MemberStep::Downgrade(line) => client.downgrade(*line).await,
            MemberStep::CancelDowngrade => client.cancel_downgrade().await,
        }
    }
}

/// A rollback starts a member on files from before this run, so a failed flush mustn't keep it down.
async fn sync(task: &Task, host: &Host) -> Result<(), Trouble> {
    host.sync().await.or_else(|trouble| if task.action == Action::RollBack { Ok(()) } else { Err(trouble) })
}
