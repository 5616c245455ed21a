//! Plays many random histories on all cores, and counts what happened in them.
//!
//! `QUORATE_HISTORIES` sets how many there are. `QUORATE_SEED` sets the first one's seed, and alone runs just that one.

use std::time::Instant;

use strum::VariantArray;

use super::faults::{Fault, Mishap};
use super::trial::{self, Counts};

/// The system's allocator would take two fifths of a history's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const HISTORIES: u64 = 10_000;
const ACTIONS: &str = "found join lead remove clear reload restart repair readdress snapshot fill stop restore schedule \
                       roll-back pull check read wait tidy save";

type Play = fn(u64, &mut Counts) -> Result<(), (String, String)>;

/// Plays histories until there are no more or a few have failed.
fn play_all(seeds: impl Iterator<Item = u64>, play: Play) -> (Counts, Vec<(u64, String, String)>) {
    let (mut counts, mut failures) = (Counts::new(), Vec::new());
    for seed in seeds {
        failures.extend(play(seed, &mut counts).err().map(|(why, trace)| (seed, why, trace)));
        if failures.len() == 20 {
            break;
        }
    }
    (counts, failures)
}

fn usual_kinds() -> Vec<(&'static str, &'static str)> {
    (ACTIONS.split(' ').map(|word| ("actions", word)))
        .chain(Fault::VARIANTS.iter().map(|fault| ("faults", <&str>::from(fault))))
        .chain(Mishap::VARIANTS.iter().map(|mishap| ("mishaps", <&str>::from(mishap))))
        .collect()
}

#[test]
fn random_histories_keep_the_promise() {
    simulate(1, &usual_kinds(), |seed, counts| trial::play(seed, false, counts));
}

#[test]
fn so_do_histories_that_change_the_version() {
    let kinds = [usual_kinds(), vec![("actions", "downgrade")]].concat();
    simulate(10, &kinds, |seed, counts| trial::play(seed, true, counts));
}

/// Plays one history for every `share` that are asked for. In a run of the usual length, each of `kinds` must occur.
pub fn simulate(share: u64, kinds: &[(&'static str, &'static str)], play: Play) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let first = number("QUORATE_SEED");
    let asked = number("QUORATE_HISTORIES").unwrap_or(if first.is_some() { 1 } else { HISTORIES });
    let histories = asked.div_ceil(share);
    let (first, began) = (first.unwrap_or(0), Instant::now());
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let (mut counts, mut failures) = (Counts::new(), Vec::new());
    std::thread::scope(|scope| {
        let share =
            |thread| scope.spawn(move || play_all((first..first + histories).skip(thread).step_by(threads), play));
        for worker in (0..threads).map(share).collect::<Vec<_>>() {
            let (more, failed) = worker.join().unwrap();
            for (key, count) in more {
                *counts.entry(key).or_default() += count;
            }
            failures.extend(failed);
        }
    });
    for group in ["totals", "endings", "actions", "faults", "mishaps"] {
        let kinds =
            counts.iter().filter(|((it, _), _)| *it == group).map(|((_, word), count)| format!("{word} {count}"));
        println!("{group}: {}", kinds.collect::<Vec<_>>().join(", "));
    }
    println!("{:.1?} on {threads} threads", began.elapsed());

    failures.sort_by_key(|(_, _, trace)| trace.len());
    if let Some((seed, _, trace)) = failures.first() {
        let all: Vec<_> =
            failures.iter().map(|(seed, why, _)| format!("QUORATE_SEED={seed}: the planner {why}")).collect();
        panic!("the promise is broken\n{}\n\nThe history of seed {seed}:\n{trace}", all.join("\n"));
    }
    for kind in kinds.iter().filter(|_| asked >= HISTORIES) {
        assert!(counts.contains_key(kind), "{kind:?} never occurred");
    }
}
