//! Counts what costs round trips on real hosts: observations, and steps on hosts that follow one another.
//!
//! A lab test counts the round trips themselves. This count depends on no timing, so it can be exact.

use fastrand::Rng;

use super::file::File;
use super::run::{self, Entry};
use super::world::World;
use crate::planner::{Goal, Step};

fn count(world: &mut World, file: &File) -> (usize, usize) {
    let (_, log) = run::run(world, file, Goal::default(), &mut Rng::with_seed(1), &mut |_, _| None);
    let is_remote = |step: &&Step| matches!(step, Step::Host(..) | Step::Member(..));
    let (mut observations, mut steps, mut longest) = (0, 0, 0);
    for entry in log {
        match entry {
            Entry::Observation => (observations, steps, longest) = (observations + 1, steps + longest, 0),
            Entry::Task(task) => longest = longest.max(task.steps.iter().filter(is_remote).count()),
            Entry::Question(_) | Entry::Note(_) => {}
        }
    }
    (observations, steps)
}

#[test]
fn a_founding_a_growth_and_no_change_take_no_more_than_they_did() {
    let (mut world, mut file) = (World::new(), File::new());
    file.list(vec![0, 1, 2]);
    let (founding, no_change) = (count(&mut world, &file), count(&mut world, &file));
    file.list(vec![0, 1, 2, 3, 4]);
    assert_eq!([founding, no_change, count(&mut world, &file)], [(6, 7), (1, 0), (9, 16)]);
}
