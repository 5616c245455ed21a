//! The model's git repository and history. Commits lie on one line, and each is known by its number.

use super::world::World;
use crate::model::{Ancestry, Checkout, History, HistoryEntry, Observed};
use crate::planner::{Goal, HostStep, Stage, Step};

#[derive(Default)]
pub struct Team {
    /// The commit that runs are made from. Without one, the file lists no operators.
    pub head: Option<i64>,
    /// The last commit that was made.
    pub tip: i64,
    /// The CAs in the sealed file that is committed.
    committed: Option<String>,
    /// Only saved plans depend on the history, so only runs that could resume one are in it.
    history: History,
}

impl Team {
    pub fn checkout(&self) -> Option<Checkout> {
        self.head.map(|number| Checkout { commit: format!("c{number}"), time: number, ..Checkout::default() })
    }

    pub fn begin(&mut self, goal: &Goal, stage: &Stage) {
        let last = self.history.entries.last();
        let matters = goal.plan.is_some() || last.is_some();
        if matters && goal.enters_history_before(stage) && last.is_none_or(|last| last.id != goal.id()) {
            let plan = goal.plan.as_ref().map(|plan| plan.id.clone());
            self.history.entries = vec![HistoryEntry { id: goal.id(), plan, ..HistoryEntry::default() }];
        }
    }

    pub fn finish(&mut self, goal: &Goal) {
        if let Some(own) = self.history.entries.last_mut().filter(|last| last.id == goal.id()) {
            own.result = Some(HistoryEntry::DONE.to_owned());
        }
    }
}

impl World {
    /// Commits the cluster file and the sealed file, as they are.
    pub fn commit(&mut self) {
        self.team.tip += 1;
        (self.team.head, self.team.committed) = (Some(self.team.tip), self.trust.clone());
    }

    /// A fresh clone gets its state from the hosts, and with it no word of the changes that were seen.
    pub fn clone_at(&mut self, commit: i64) {
        self.team.head = Some(commit);
        self.state.iter_mut().for_each(|state| state.seen_changes.clear());
    }

    pub fn show_team(&self, observed: &mut Observed) {
        observed.history = self.team.history.clone();
        let Some(head) = self.team.head else { return };
        observed.pki.uncommitted = (self.trust != self.team.committed).then(|| "cluster.sealed.json".to_owned());
        observed.ancestry = match observed.trace().and_then(|trace| trace.checkout.as_ref()) {
            Some(last) if last.time <= head => Ancestry::Current,
            Some(_) => Ancestry::Behind,
            None => Ancestry::Unknown,
        };
    }
}

pub fn check_step(world: &World, step: &Step) -> Result<(), String> {
    let sends_cas = matches!(step, Step::Host(_, HostStep::WriteKeys { .. } | HostStep::WriteTrust(_)));
    let is_known =
        || world.machines.iter().filter_map(|it| it.record.as_ref()).any(|it| Some(&it.trust) == world.trust.as_ref());
    if sends_cas && world.team.head.is_some() && world.trust != world.team.committed && !is_known() {
        return Err("sends a host CAs that aren't committed".to_owned());
    }
    Ok(())
}
