//! The whole kill matrix, on several labs side by side.
//!
//! `QUORATE_CASES`, `QUORATE_SEED` and `QUORATE_LABS` set the number of cases, their seed and the number of labs.
//! `QUORATE_ONLY` picks operations, such as `Restore,Recover`.

use super::matrix::{self, Tally};

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} isn't a number")))
}

#[test]
fn runs_that_are_cut_short_anywhere_are_finished_by_the_next() {
    let (count, seed) = (setting("QUORATE_CASES", 280), setting("QUORATE_SEED", 1_u64));
    let labs = setting("QUORATE_LABS", 3_usize);
    let (began, mut points) = (std::time::Instant::now(), matrix::points());
    let only = setting("QUORATE_ONLY", String::new());
    points.retain(|point| only.split(',').any(|part| format!("{:?}", point.operation).contains(part)));
    let cases = matrix::deal(&points, count, seed);

    let tallies: Vec<_> = std::thread::scope(|scope| {
        let threads = (0..labs).map(|lab| {
            let share = cases.iter().skip(lab).step_by(labs).copied().collect();
            scope.spawn(move || matrix::play(share, seed.wrapping_mul(1000).wrapping_add(lab as u64)))
        });
        threads.collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let tally = tallies.into_iter().fold(Tally::default(), Tally::merge);

    println!("seed {seed}, {}s\n{tally}", began.elapsed().as_secs());
    tally.assert_passed(count);
    if count >= points.len() {
        let unhit: Vec<_> = points.iter().filter(|point| !tally.has_hit(point)).collect();
        assert!(unhit.is_empty(), "never cut short at {unhit:?}");
    }
}
