//! Keeps a set of CAs off the hosts until git has it. A pipeline throws its checkout away, and the CA's key with it.

use crate::model::{Code, Diagnostic};
use crate::planner::view::View;
use crate::planner::{Flow, HostStep, Stage, Step, stop};

/// Every stage passes here. CAs that the members have already, as after an adoption, hold nothing up.
pub fn check(view: &View, stage: &Stage) -> Flow {
    let Some(file) = &view.observed.pki.uncommitted else { return Flow::Continue(()) };
    let sends_them = |step: &Step| {
        matches!(step, Step::Host(_, HostStep::WriteKeys { .. } | HostStep::WriteTrust(_) | HostStep::Create(..)))
    };
    let trusts = view.nodes.reached().filter_map(|(_, host)| {
        host.record.as_ref().map(|record| &record.trust).or(host.current().map(|it| &it.identity.trust))
    });
    let is_on_hosts = trusts.clone().next().is_some() && trusts.clone().all(|trust| trust == view.trust());
    if is_on_hosts || !stage.steps().any(sends_them) {
        return Flow::Continue(());
    }
    stop(
        Diagnostic::new(Code::Uncommitted, format!("{file} must be committed before the hosts get its CAs"))
            .cause("without that commit, no other clone could run the cluster")
            .hint(format!("commit and push {file}, and run the command again")),
    )
}
