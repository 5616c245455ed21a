//! Cuts runs short at chosen steps, under a client that writes, and checks that the next run finishes the job.

mod cases;
mod rig;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use cases::{Case, Point};
pub use cases::{deal, points};
use rig::Rig;

/// An election can spare a run a step, and a run can end before its signal. Such a case is played again.
const MOST_TRIES: usize = 6;
/// How much of the sample `make test` plays.
const QUICK_CASES: usize = 3;

#[derive(Default)]
pub struct Tally {
    passed: Vec<Case>,
    failed: Vec<Case>,
    /// Tries that weren't cut short at their point. They count for nothing.
    missed: usize,
}

impl Tally {
    pub fn merge(mut self, other: Self) -> Self {
        self.passed.extend(other.passed);
        self.failed.extend(other.failed);
        Self { missed: self.missed + other.missed, ..self }
    }

    pub fn has_hit(&self, point: &Point) -> bool {
        self.passed.iter().any(|case| case.point == *point && case.fault.kills())
    }

    #[track_caller]
    pub fn assert_passed(&self, count: usize) {
        assert!(self.failed.is_empty(), "these cases failed: {:#?}", self.failed);
        assert_eq!(self.passed.len(), count, "some points never came");
    }

    fn count_by<K: Ord>(&self, key: impl Fn(&Case) -> K) -> BTreeMap<K, usize> {
        let mut counts = BTreeMap::new();
        self.passed.iter().for_each(|case| *counts.entry(key(case)).or_default() += 1);
        counts
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (passed, failed, missed) = (self.passed.len(), self.failed.len(), self.missed);
        writeln!(f, "{passed} cases passed and {failed} failed; {missed} more tries missed their point")?;
        writeln!(f, "by operation: {:?}", self.count_by(|case| case.point.operation))?;
        writeln!(f, "by fault: {:?}", self.count_by(|case| case.fault))?;
        write!(f, "by step: {:?}", self.count_by(|case| case.point.step))
    }
}

/// Plays the cases on one lab, each time the first that fits the cluster. After a failure it goes on in a new lab.
pub fn play(cases: Vec<Case>, seed: u64) -> Tally {
    let mut waiting: Vec<_> = cases.into_iter().map(|case| (case, 1)).collect();
    let (mut tally, mut kept) = (Tally::default(), None);
    while !waiting.is_empty() {
        let rig = kept.get_or_insert_with(|| Rig::new(seed.wrapping_add(tally.failed.len() as u64 * 100)));
        let fitting = waiting.iter().position(|(case, _)| rig.needs(case.point.operation).is_none());
        let ((case, tries), began) = (waiting.remove(fitting.unwrap_or(0)), Instant::now());
        let result = catch_unwind(AssertUnwindSafe(|| {
            while let Some(operation) = rig.needs(case.point.operation) {
                rig.prepare(operation);
            }
            rig.play(case)
        }));
        let Point { operation, edge, step } = case.point;
        let title = format!("{operation:?}, {:?} at `{edge}: {step}`, {}s", case.fault, began.elapsed().as_secs());
        match result {
            Ok(true) => {
                println!("passed: {title}");
                tally.passed.push(case);
            }
            Ok(false) => {
                println!("missed: {title}");
                tally.missed += 1;
                waiting.extend((tries < MOST_TRIES).then_some((case, tries + 1)));
            }
            Err(_) => {
                println!("FAILED: {title}\n{}", rig.story);
                tally.failed.push(case);
                kept = None;
            }
        }
    }
    tally
}

#[test]
fn a_sample_of_runs_that_are_cut_short_is_finished_by_the_next() {
    play(cases::sample(1)[..QUICK_CASES].to_vec(), 1).assert_passed(QUICK_CASES);
}

mod full {
    #[test]
    fn so_is_the_rest_of_the_sample() {
        let cases = super::cases::sample(1).split_off(super::QUICK_CASES);
        let count = cases.len();
        super::play(cases, 1).assert_passed(count);
    }

    #[test]
    fn a_move_to_the_newest_definition_that_is_cut_short_is_finished_by_the_next_run() {
        let cases = super::cases::definitions();
        let count = cases.len();
        super::play(cases, 1).assert_passed(count);
    }

    #[test]
    fn no_kill_while_authentication_is_turned_on_or_off_locks_anybody_out() {
        let cases = super::cases::authentication();
        let count = cases.len();
        super::play(cases, 1).assert_passed(count);
    }

    #[test]
    fn rotations_and_adoptions_that_are_cut_short_are_finished_by_the_next_run() {
        let cases = super::cases::rotations();
        let count = cases.len();
        super::play(cases, 1).assert_passed(count);
    }
}
