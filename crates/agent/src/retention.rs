//! Which of a place's scheduled snapshots go, and which keep the changes that follow them.

use quorate_adapters::snapshot::changes::Base;

use super::agent::{Agent, Ours, now};

impl Agent<'_> {
    /// Extra snapshots are counted apart, so that a run of gaps can't push out the regular ones.
    pub fn expired(&self, all: &[Ours]) -> Vec<Ours> {
        let (extra, regular): (Vec<_>, Vec<_>) = all.iter().cloned().partition(Ours::is_extra);
        let mut expired = self.rules.expired(&regular, Ours::at, now());
        let newest_expired = expired.iter().map(|it| it.at()).max();
        let too_many = self.rules.expired(&extra, Ours::at, now());
        expired.extend(extra.iter().filter(|it| too_many.contains(it) || Some(it.at()) < newest_expired));
        expired.into_iter().cloned().collect()
    }

    /// Those whose changes stay.
    pub fn bases(&self, all: &[Ours]) -> Vec<Base> {
        let expired = self.expired(all);
        all.iter().filter(|it| !expired.contains(it)).filter_map(|it| Base::of(&it.description)).collect()
    }
}
