//! What each step does to the model.

use super::faults::Mishap;
use super::file::machine_of;
use super::machine::{Condition, Made};
use super::run::Run;
use super::tls;
use crate::model::{Code, Diagnostic, HostId};
use crate::planner::{HostStep, Output, Ready, Step, Wait};

impl Run<'_> {
    pub fn perform(&mut self, step: &Step) -> Result<Output, Diagnostic> {
        let (mishap, mut output) = (self.mishap, Output::Nothing);
        let code = match step {
            Step::Host(..) => Code::Docker,
            Step::Member(..) => Code::Etcd,
            _ => Code::State,
        };
        let failure = Err(Diagnostic::new(code, "input/output error"));
        let is_halved = matches!(mishap, Some(Mishap::FailHalfway | Mishap::KillDuring));
        // An archive that is cut short may have brought its first file whole.
        if let Step::Host(host, HostStep::WriteKeys { record: Some(record), .. }) = step
            && mishap != Some(Mishap::Fail)
            && (!is_halved || self.rng.bool())
        {
            self.on_host(host, &HostStep::WriteRecord(record.clone()))?;
        }
        match step {
            _ if mishap == Some(Mishap::Fail) => return failure,
            Step::Host(host, step) if is_halved => {
                let machine = self.links.reach(self.world, host)?;
                self.world.machines[machine].apply_half(step);
                self.world.tick();
                return failure;
            }
            Step::Host(host, step) => output = self.on_host(host, step)?,
            Step::Member(via, step) => {
                let process = self.world.runner(*via).and_then(|index| self.world.machines[index].process.as_ref());
                let raft = process.map(|process| process.raft).filter(|raft| self.world.rafts[*raft].serves(*via));
                let timeout = Diagnostic::new(Code::Timeout, "request timed out");
                let Some(raft) = raft else { return Err(timeout) };
                if is_halved || mishap == Some(Mishap::CommitLate) {
                    self.world.land();
                    self.world.in_flight = Some((raft, step.clone()));
                    return Err(timeout);
                }
                self.world.call(raft, step).map_err(|refusal| Diagnostic::new(Code::Timeout, refusal))?;
            }
            _ if is_halved => return failure,
            Step::SaveSnapshot(member, label) => {
                self.world
                    .snapshot_of(*member, label)
                    .ok_or_else(|| Diagnostic::new(Code::Snapshot, "it has stopped"))?;
            }
            Step::OpenSnapshot(source) => output = Output::Snapshot(source.clone()),
            Step::MakePki if self.goal.adopted.is_some() => self.world.trust = self.world.members_trust(),
            Step::MakePki => {
                self.world.trust = Some(format!("ca{}", self.world.serial()));
                self.world.authority = tls::Authority::default();
            }
            Step::Pki(step) => self.world.change_pki(*step),
            Step::SaveState(state) => self.world.state = Some((**state).clone()),
            Step::SaveInventory(inventory) => self.world.authority.inventory.merge(inventory),
            Step::ForgetState => (self.world.state, self.world.trust) = (None, None),
        }
        if mishap == Some(Mishap::LoseReply) { failure } else { Ok(output) }
    }

    fn on_host(&mut self, host: &HostId, step: &HostStep) -> Result<Output, Diagnostic> {
        let machine = self.links.reach(self.world, host)?;
        let outcome = self.world.machines[machine].apply(step);
        self.world.write_certs(machine, step);
        self.world.write_lists(machine, step);
        match step {
            HostStep::FetchImage(image) if outcome.is_ok() => drop(self.links.fetched.insert((machine, image.clone()))),
            HostStep::Fill(filling) => self.world.fill(machine, filling),
            HostStep::ReadLog(instance) => {
                let (_, end) = self.world.machines[machine].log(instance)?.end();
                self.links.log_ends.insert((machine, instance.member_id), end);
                return Ok(Output::LogEnd(end));
            }
            HostStep::Salvage { instance, label, .. } if outcome.is_ok() => {
                let end = self.world.machines[machine].log(instance)?.end();
                return Ok(Output::Snapshot(Box::new(self.world.save_snapshot(label, Some(end)))));
            }
            HostStep::Await(wait) => self.wait(host, wait)?,
            HostStep::AwaitMinor(minor) => {
                (0..3).for_each(|_| self.world.tick());
                let raft = self.world.machines[machine].process.as_ref().map(|it| &self.world.rafts[it.raft]);
                if raft.is_none_or(|raft| raft.minor != *minor) {
                    return Err(Diagnostic::new(Code::Timeout, "the cluster's version is another"));
                }
            }
            _ => self.world.tick(),
        }
        outcome.map(|()| Output::Nothing)
    }

    fn wait(&mut self, host: &HostId, wait: &Wait) -> Result<(), Diagnostic> {
        self.world.tick();
        let machine = &self.world.machines[machine_of(host)];
        let Some(process) = &machine.process else {
            let exited = Diagnostic::new(Code::Exited, "etcd exited");
            let has_bad_flag = machine.current().is_some_and(Made::has_bad_flag);
            return Err(if has_bad_flag {
                exited.cause("flag provided but not defined: -no-such-flag")
            } else if machine.is_outgrown() {
                Diagnostic { code: Code::Outgrown, ..exited }.cause("its version is lower than the cluster's")
            } else {
                exited
            });
        };
        if wait.ready == Ready::Steady && machine.is(Condition::KeepsRestarting) {
            return Err(Diagnostic::new(Code::Exited, "etcd keeps exiting"));
        }
        let raft = &self.world.rafts[process.raft];
        let has_caught_up = raft.leader.is_some() && raft.connected.contains(&wait.member);
        let is_ready = raft.serves(wait.member) || (wait.ready == Ready::CaughtUp && has_caught_up);
        if is_ready && process.sees_keys && process.member == wait.member && self.world.admits_admin(machine) {
            Ok(())
        } else {
            Err(Diagnostic::new(Code::Timeout, "it answered no linearizable read in time"))
        }
    }
}
