//! Chooses the members that a snapshot may come from.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use quorate_adapters::etcd::{Agreement, Comparison};
use quorate_core::engine::Event;
use quorate_core::model::{Answer, Code, Diagnostic, MemberId, Observed};
use quorate_core::planner::NodeViews;

use super::Backups;

impl Backups<'_> {
    /// The members that have every acknowledged write and the majority's data, followers first. None without a quorum.
    ///
    /// Fails if the data may be corrupt, and nothing tells which copy is right. Without `answers`, the members are asked
    /// for their revisions anew.
    pub(super) async fn sound_members(
        &self,
        observed: &Observed,
        answers: Option<&BTreeMap<MemberId, Answer>>,
    ) -> Result<Vec<MemberId>, Diagnostic> {
        if observed.answers.values().any(Answer::is_corrupt) {
            return Err(suspect(Code::Alarm, "etcd has a CORRUPT alarm"));
        }
        let (ids, comparison) = self.compare_serving(observed, answers).await;
        if comparison.has_difference() && !comparison.has_majority() {
            return Err(suspect(Code::Unhealthy, "the members' data differs, and no majority agrees"));
        }
        let nodes = NodeViews::new(&self.target.spec, observed);
        for (id, agreement) in ids.iter().zip(&comparison.members) {
            let name = observed.member(*id).map_or_else(|| id.to_string(), |member| nodes.name_of(member));
            let warning = match agreement {
                Agreement::Differs => format!("{name}'s data differs from the majority's; see `quorate doctor`"),
                Agreement::Unknown(why) if ids.len() > 1 => format!("{name}'s data can't be compared: {why}"),
                _ => continue,
            };
            self.ui.tell(Event::Warning(&warning));
        }
        Ok(ids.into_iter().enumerate().filter(|(index, _)| comparison.is_trusted(*index)).map(|(_, id)| id).collect())
    }

    /// Whether nothing suggests corruption.
    pub(super) async fn is_data_sound(&self, observed: &Observed) -> bool {
        !observed.answers.values().any(Answer::is_corrupt)
            && !self.compare_serving(observed, None).await.1.has_difference()
    }

    async fn compare_serving(
        &self,
        observed: &Observed,
        answers: Option<&BTreeMap<MemberId, Answer>>,
    ) -> (Vec<MemberId>, Comparison) {
        let (ids, clients): (Vec<_>, Vec<_>) =
            serving(observed).into_iter().filter_map(|id| Some((id, self.session.observer().client(id)?))).unzip();
        let clients: Vec<_> = clients.iter().collect();
        let answers = answers.and_then(|all| ids.iter().map(|id| all.get(id).cloned()).collect());
        (ids, Box::pin(Comparison::after(&clients, answers)).await)
    }
}

fn suspect(code: Code, why: &str) -> Diagnostic {
    Diagnostic::new(code, format!("{why}, so a snapshot might hold wrong data"))
        .hint("`quorate doctor` names the members that differ; `etcdctl snapshot save` copies one member as it is")
}

/// The voters that answer a linearizable read, followers first.
pub(super) fn serving(observed: &Observed) -> Vec<MemberId> {
    // Members from before a recovery may have come back, and have a quorum of their own.
    let ours = observed.state.as_ref().and_then(|state| state.etcd_cluster_id);
    let is_any_ours = observed.answers.values().any(|answer| Some(answer.cluster_id) == ours);
    let serving = observed.answers.iter().filter(|(_, answer)| answer.serves && !answer.is_learner);
    let mut senders: Vec<_> = serving.filter(|(_, answer)| !is_any_ours || Some(answer.cluster_id) == ours).collect();
    senders.sort_by_key(|(id, answer)| (answer.leader == Some(**id), Reverse(answer.applied_index)));
    senders.into_iter().map(|(id, _)| *id).collect()
}

/// Why no member serves.
pub(super) fn none_serves(observed: &Observed) -> Diagnostic {
    let diagnostic = if observed.answers.is_empty() {
        Diagnostic::new(Code::Unhealthy, "no member answers, so there is none to take a snapshot from")
    } else {
        Diagnostic::new(Code::NoQuorum, "no member has quorum, so a snapshot might lack acknowledged writes")
    };
    let unreached = observed.hosts.iter().filter_map(|(id, host)| Some(host.as_ref().err()?.clone().at(id)));
    diagnostic
        .because(unreached)
        .hint("`quorate status` shows each member; if quorum is lost for good, run `quorate recover`")
}
