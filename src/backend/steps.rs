//! Carries out one step.

use futures_util::FutureExt;
use futures_util::future::join_all;
use quorate_adapters::etcd::CallError;
use quorate_core::engine::StepError;
use quorate_core::model::{Code, Diagnostic, MemberId, MemberInstance, Observed};
use quorate_core::planner::{HostStep, MemberStep, Output, Ready, Step, Task};

use super::{Hosts, flush};
use crate::docker::RKE_SCHEDULER;
use crate::host::{Host, Issuing, time_for};
use crate::session::{Cleanup, signature};
use crate::state::Scope;

/// Whether a step stops a member that works, by choice.
fn costs_a_vote(task: &Task, step: &HostStep, observed: &Observed) -> bool {
    let serves = || {
        let host = observed.hosts.get(task.host.as_ref()?)?.as_ref().ok()?;
        Some(observed.serves(host.instance.as_ref()?.member_id))
    };
    match step {
        HostStep::Drain => true,
        HostStep::Stop | HostStep::Restart => task.takes_a_member_down() && serves() == Some(true),
        _ => false,
    }
}

impl Hosts<'_> {
    pub(super) async fn apply_step(&self, task: &Task, step: &Step, observed: &Observed) -> Result<Output, StepError> {
        let (folder, spec) = (self.session.store.folder(), &self.session.target.spec);
        let (target, ui) = (self.session.target, &*self.session.ui);
        let done = match step {
            Step::MakePki => {
                // Keys that are on the hosts already are judged by this CA from now on.
                self.session.store.supplied.get().inspect(|_| self.session.hosts.forget_files());
                folder.make_pki(spec, self.session.store.supplied.get())
            }
            Step::Pki(step) => {
                // What a host's files amount to depends on the CAs.
                self.session.hosts.forget_files();
                self.session
                    .preflight()
                    .check_clocks()
                    .and_then(|()| folder.change_pki(*step, spec, self.session.store.supplied.get()))
                    .and_then(|()| target.write_sealed(Scope::Keys, ui))
            }
            Step::SaveState(state) => {
                self.history.save_state(state, observed).boxed().await?;
                // The keys of a cluster that is new to the folder are sealed for everybody.
                if task.steps.contains(&Step::MakePki) { target.write_sealed(Scope::Operators, ui) } else { Ok(()) }
            }
            Step::SaveInventory(inventory) => {
                // A host's keys aren't sound once they are revoked.
                if folder.keys().is_ok_and(|keys| keys.inventory().lacks_revocations_of(inventory)) {
                    self.session.hosts.forget_files();
                }
                let key = observed.token_key().map(|key| folder.keep_token_key(Some(key)));
                key.transpose().and_then(|_| folder.add_to_inventory(inventory))
            }
            Step::ForgetState => {
                Cleanup(self.session).note_known_hosts();
                target.delete_sealed(ui).and_then(|()| folder.forget())
            }
            Step::OpenSnapshot(source) => {
                return Ok(Output::Snapshot(Box::new(self.backups.check_source(source).boxed().await?)));
            }
            Step::SaveSnapshot(member, label) => self.backups.save_before(label, *member, observed).boxed().await,
            Step::Host(id, HostStep::RunCommand) => self.run_command(task, id).boxed().await,
            Step::Host(id, step) => {
                let host = self.session.hosts.get(id)?;
                let apply = || self.on_host(task, &host, step, observed);
                // A wait uses no helper, and mustn't begin again.
                let is_wait = matches!(step, HostStep::Await(_));
                return Ok(if is_wait { apply().await } else { host.docker.with_helpers(apply).await }?);
            }
            Step::Member(via, step) => match Box::pin(self.on_members(*via, step, observed)).await {
                Ok(()) => Ok(()),
                Err(CallError::Final(diagnostic)) => Err(diagnostic),
                Err(CallError::Unsettled(diagnostic)) => return Err(StepError::Unsettled(diagnostic)),
            },
        };
        Ok(done.map(|()| Output::Nothing)?)
    }

    /// The large steps are boxed as trait objects, or a caller's compiler would overflow in proving a run to be `Send`.
    async fn on_host(
        &self,
        task: &Task,
        host: &Host,
        step: &HostStep,
        observed: &Observed,
    ) -> Result<Output, Diagnostic> {
        if !matches!(
            step,
            HostStep::FetchImage(_) | HostStep::TryScheduler(_) | HostStep::ReadLog(_) | HostStep::AwaitMinor(_)
        ) {
            host.forget_files();
        }
        if matches!(step, HostStep::Start | HostStep::Restart) {
            host.enable_start_at_boot().await?;
        }
        // A container must never outlast, through a power cut, the files that it needs.
        if matches!(step, HostStep::Create(..) | HostStep::Start | HostStep::Restart) {
            flush(task, host).await?;
        }
        match step {
            HostStep::ReadLog(instance) => {
                self.backups.read_log(task, host, instance).boxed().await.map(Output::LogEnd)
            }
            HostStep::Salvage { instance, release, label } => {
                let source = self.backups.salvage(task, host, (instance, release, label), observed).boxed().await?;
                Ok(Output::Snapshot(Box::new(source)))
            }
            _ => self.change_host(task, host, step, observed).await.map(|()| Output::Nothing),
        }
    }

    async fn change_host(
        &self,
        task: &Task,
        host: &Host,
        step: &HostStep,
        observed: &Observed,
    ) -> Result<(), Diagnostic> {
        let docker = &host.docker;
        if costs_a_vote(task, step, observed) {
            self.check_none_is_going_down(task).boxed().await.map_err(|it| it.at(format!("can't {step}")))?;
        }
        if self.on_service(task, host, step).boxed().await? {
            return Ok(());
        }
        let result = match step {
            HostStep::FetchImage(image) => return self.session.preflight().fetch_image(host, image).await.map(drop),
            HostStep::Await(wait) => {
                Box::pin(self.wait(task, host, wait, observed)).await?;
                if wait.ready == Ready::Steady {
                    host.await_steady().await?;
                }
                let moved = task.host.as_ref().filter(|_| wait.ready == Ready::Dialled);
                return if let Some(id) = moved {
                    self.session.preflight().check_move(id, observed).await
                } else {
                    Ok(())
                };
            }
            HostStep::AwaitMinor(line) => return self.await_line(host, *line).boxed().await,
            HostStep::TryScheduler(spec) => {
                return host
                    .try_scheduler(spec, self.session.preflight().image_sources(), self.session.run_options.timeout())
                    .boxed()
                    .await;
            }
            HostStep::RunScheduler(spec) => {
                return host
                    .run_scheduler(spec, self.session.preflight().image_sources(), self.session.run_options.timeout())
                    .boxed()
                    .await;
            }
            HostStep::MoveSnapshots(folder) => self.backups.move_snapshots(host, folder, observed).boxed().await,
            // A folder that can't be used never took a snapshot, and must not hold a removal up.
            HostStep::DeletePartialSnapshots(folder) => host.delete_snapshots(folder, &[]).boxed().await.or(Ok(())),
            HostStep::DeleteScheduler => host.delete_scheduler().await,
            HostStep::DeleteRkeScheduler => docker.delete_named(RKE_SCHEDULER).await,
            HostStep::Defragment { instance, bytes } => self.defragment(host, instance, *bytes).boxed().await,
            HostStep::Fill(filling) => return self.backups.fill(task, host, filling).boxed().await,
            HostStep::ReadLog(_) | HostStep::Salvage { .. } | HostStep::RunCommand => Ok(()),
            HostStep::WriteRecord(record) => host.write_record(record, &signature()).await,
            HostStep::WriteKeys { member, address, instance, names, record } => {
                let (folder, lifetime) =
                    (&self.session.target.folder, self.session.target.spec.certificates.leaf_lifetime);
                let (keys, token_key) = (&folder.keys()?, &folder.keep_token_key(observed.token_key())?);
                let (issuing, signature) = (Issuing { folder, keys, lifetime, token_key }, signature());
                let record = record.as_deref().map(|record| (record, signature.as_str()));
                host.write_keys(issuing, (member, address), instance, names, record).await
            }
            HostStep::WriteInventory(instance) => {
                host.write_inventory(&self.session.target.folder.keys()?, instance).boxed().await
            }
            HostStep::WriteTrust(instance) => {
                host.write_trust(&self.session.target.folder.credentials()?, instance).await
            }
            HostStep::MakeFolders(instance) => host.make_folders(instance).await,
            HostStep::EmptyFolder(path) => host.empty_folder(path).await,
            HostStep::Create(slot, spec) => docker.create(*slot, spec).await,
            HostStep::Rename { from, to } => docker.rename(*from, *to).await,
            HostStep::Start => self.start_in_turn(task, host, observed).boxed().await,
            HostStep::Stop if task.policy.kills => docker.kill().await,
            HostStep::Stop => docker.stop().await,
            HostStep::Drain => docker.drain().await,
            HostStep::Restart => docker.restart().await,
            HostStep::Delete(slot) => docker.delete_slot(*slot).await,
        };
        result.map_err(|diagnostic| diagnostic.at(format!("can't {step}")))
    }

    /// etcd writes a second database beside the first, and exits if the disk fills meanwhile.
    async fn defragment(&self, host: &Host, instance: &MemberInstance, bytes: u64) -> Result<(), Diagnostic> {
        host.check_room(&[(&instance.data_dir, bytes)]).await?;
        let client = host.member(&host.docker.identity()?, &self.session.target.folder.credentials()?).await?;
        client.defragment(time_for(bytes, self.session.run_options.timeout())).await
    }

    async fn on_members(&self, via: MemberId, step: &MemberStep, observed: &Observed) -> Result<(), CallError> {
        let lost = || CallError::Unsettled(Diagnostic::new(Code::Etcd, format!("member {via} no longer answers")));
        let client = self.session.observer().client(via).ok_or_else(lost)?;
        match step {
            MemberStep::AddLearner { peer_url } => client.add_learner(peer_url).await,
            MemberStep::Promote(id) => client.promote(*id).await,
            MemberStep::Remove(id) => client.remove(*id).await,
            MemberStep::SetPeerUrl(id, url) => client.set_peer_url(*id, url).await,
            MemberStep::MoveLeader(id) => client.move_leader(*id).await,
            MemberStep::DisarmAlarms => client.disarm_alarms().await,
            MemberStep::Compact(revision) => {
                // A busy member's recorder is a moment behind, and would be left with a gap.
                let members = observed.answers.keys().filter_map(|id| self.session.observer().client(*id));
                join_all(members.map(async |member| member.await_watches(*revision).await)).boxed().await;
                client.compact(*revision).await
            }
            MemberStep::TryWrite => client.try_write().await,
            MemberStep::Downgrade(line) => client.downgrade(*line).await,
            MemberStep::CancelDowngrade => client.cancel_downgrade().await,
            MemberStep::Auth(step) => client.edit_users(step).boxed().await,
        }
    }
}
