//! The steps on a member that systemd still runs. They need root, so the operator may have to lend a hand.

use std::time::Duration;

use futures_util::FutureExt;
use quorate_adapters::util::shell_word;
use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic, Run, Slot};
use quorate_core::planner::{HostStep, Task};
use tokio::time::{sleep, timeout};

use super::Hosts;
use crate::docker::Service;
use crate::host::{Depth, Host};
use crate::session::unless_interrupted;

/// How long a person gets to run a command, unless `--timeout` is given.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
/// How long systemd may take to show what root has just asked of it.
const SETTLING: Duration = Duration::from_secs(3);
const ASK_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
enum Wanted {
    Retired,
    Running,
}

impl Hosts<'_> {
    /// Returns whether the step was for a service, and is done.
    pub(super) async fn on_service(&self, task: &Task, host: &Host, step: &HostStep) -> Result<bool, Diagnostic> {
        let Some(service) = host.docker.service_in(Slot::Current) else { return Ok(false) };
        let changes: &[_] = match step {
            HostStep::Start => &[Wanted::Running],
            HostStep::Stop | HostStep::Delete(Slot::Current) => &[Wanted::Retired],
            HostStep::Restart => &[Wanted::Retired, Wanted::Running],
            _ => return Ok(false),
        };
        host.docker.keep_service();
        for wanted in changes {
            self.change_service(task, &service, *wanted).await?;
        }
        Ok(!matches!(step, HostStep::Delete(_)))
    }

    async fn change_service(&self, task: &Task, service: &Service, wanted: Wanted) -> Result<(), Diagnostic> {
        let (verb, script) = match wanted {
            Wanted::Retired => ("stop", service.script_to_retire()),
            Wanted::Running => ("start", service.script_to_start()),
        };
        let patience = self.session.run_options.given_timeout.unwrap_or(PATIENCE);
        let _ = timeout(patience, service.try_as_root(&script)).await;
        if let Ok(result) = timeout(SETTLING, until(service, wanted)).await {
            return result;
        }
        let (unit, command) = (&service.unit, format!("sudo sh -c {}", shell_word(&script)));
        let host = task.host.as_ref().map(ToString::to_string).unwrap_or_default();
        let ui = &*self.session.ui;
        ui.tell(Event::Warning(&format!("Quorate may not {verb} {unit} on {host}. Run this there now: {command}")));
        ui.tell(Event::Waiting(task, &format!("{unit} is yours to {verb}")));
        let waiting = async {
            tokio::select! {
                result = until(service, wanted) => result,
                diagnostic = self.failure_of_another(task), if matches!(wanted, Wanted::Retired) => Err(diagnostic),
                () = sleep(patience) => Err(
                    Diagnostic::new(Code::Timeout, format!("nobody has run the command to {verb} {unit}"))
                        .hint("let the SSH user run sudo with no password, or be ready to run it by hand"),
                ),
            }
        };
        unless_interrupted(ui, Box::pin(waiting)).await.flatten().map_err(|diagnostic| match wanted {
            Wanted::Retired => diagnostic.hint(format!("don't stop {unit} now: nothing would take its place")),
            Wanted::Running => diagnostic,
        })
    }

    /// A person may take minutes, and by then the quorum may depend on the member that they were asked to stop.
    async fn failure_of_another(&self, task: &Task) -> Diagnostic {
        let mut most = 0;
        loop {
            if let Ok(observed) = self.session.observer().observe(Depth::Containers).boxed().await {
                let others = observed.voters().filter(|member| member.name != task.member);
                let serving = others.filter(|member| observed.serves(member.id)).count();
                if serving < most {
                    return Diagnostic::new(Code::Quorum, "another member has failed meanwhile");
                }
                most = serving;
            }
            sleep(SETTLING).await;
        }
    }
}

async fn until(service: &Service, wanted: Wanted) -> Result<(), Diagnostic> {
    loop {
        let state = service.state().await?;
        match wanted {
            Wanted::Retired if state.is_retired => return Ok(()),
            Wanted::Running if state.vitals.run != Run::Stopped => return Ok(()),
            _ => sleep(ASK_EVERY).await,
        }
    }
}
