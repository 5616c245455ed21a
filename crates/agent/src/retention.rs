//! Which of a place's scheduled snapshots go, and which keep the changes that follow them.

use jiff::Timestamp;
use quorate_adapters::snapshot::changes::Base;
use quorate_core::model::Period;

use super::agent::{Agent, Ours, now};

impl Agent<'_> {
    /// Those that `retention` no longer keeps. Extra snapshots are counted apart, so that a run of gaps can't push out
    /// the regular ones.
    fn outdated(&self, all: &[Ours]) -> Vec<Ours> {
        let (extra, regular): (Vec<_>, Vec<_>) = all.iter().cloned().partition(Ours::is_extra);
        let mut outdated = self.rules.expired(&regular, Ours::at, now());
        let newest_outdated = outdated.iter().map(|it| it.at()).max();
        let too_many = self.rules.expired(&extra, Ours::at, now());
        outdated.extend(extra.iter().filter(|it| too_many.contains(it) || Some(it.at()) < newest_outdated));
        outdated.into_iter().cloned().collect()
    }

    /// Those to delete.
    pub fn expired(&self, all: &[Ours]) -> Vec<Ours> {
        let dated = all.iter().filter(|it| !self.rules.is_ahead(it.at(), now()));
        let (times, policy): (Vec<_>, _) = (dated.map(|it| it.description.taken).collect(), self.settings.policy());
        let kept = policy.periods().map(|(period, count)| last_of_each(&times, period, count)).concat();
        self.outdated(all).into_iter().filter(|it| !kept.contains(&it.description.taken)).collect()
    }

    /// Those whose changes stay. A daily or monthly snapshot keeps none.
    pub fn bases(&self, all: &[Ours]) -> Vec<Base> {
        let outdated = self.outdated(all);
        all.iter().filter(|it| !outdated.contains(it)).filter_map(|it| Base::of(&it.description)).collect()
    }
}

/// The last time in each of the newest days or months that have any.
fn last_of_each(times: &[Timestamp], period: Period, count: u32) -> Vec<Timestamp> {
    let mut times = times.to_vec();
    times.sort_by_key(|time| std::cmp::Reverse(*time));
    times.dedup_by_key(|time| period.of(*time));
    times.truncate(count.try_into().unwrap_or(usize::MAX));
    times
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_of_each_day_or_month_stays_and_empty_ones_dont_count() {
        let texts =
            ["2025-01-31T10", "2026-01-30T23", "2026-01-31T00", "2026-01-31T23", "2026-03-05T01", "2026-03-05T02"];
        let times = texts.map(|text| format!("{text}:00Z").parse().unwrap());
        assert_eq!(last_of_each(&times, Period::Day, 3), [times[5], times[3], times[1]]);
        assert_eq!(last_of_each(&times, Period::Month, 9), [times[5], times[3], times[0]]);
        assert!(last_of_each(&times, Period::Day, 0).is_empty());
    }
}
