//! When to take a snapshot, who uploads it, and which to delete. Times are seconds since 1970.

use quorate_core::model::{Disk, Keep, Schedule};

const LONGEST_RETRY: i64 = 300;

/// A member's place in the line of those that may upload. The leader has 0.
pub type Turn = u32;

#[derive(Clone, Copy)]
pub struct Rules {
    every: i64,
    keep: Keep,
}

impl Rules {
    pub fn new(schedule: Schedule) -> Self {
        Self { every: schedule.every_seconds.clamp(1, u32::MAX.into()).cast_signed(), keep: schedule.keep }
    }

    /// Whether a snapshot was dated by a wrong clock. It would otherwise hold up new ones, and outlive them.
    pub fn is_ahead(self, taken: i64, now: i64) -> bool {
        taken > now + self.every
    }

    /// It depends on no memory, so a restart neither skips a snapshot nor adds one.
    pub fn snapshot_due(self, newest: Option<i64>, now: i64) -> i64 {
        newest.map_or(now, |newest| newest + self.every)
    }

    /// The pause after this many failures in a row.
    pub fn retry_after(self, failures: u32) -> i64 {
        (1_i64 << failures.saturating_sub(1).min(16)).min(self.every / 2).clamp(1, LONGEST_RETRY)
    }

    /// When to upload the host's newest snapshot, if nobody else has by then. `None` if the bucket doesn't need it.
    ///
    /// The leader uploads at once. The others each wait a little longer after the bucket's next is due.
    pub fn upload_due(self, local: i64, in_bucket: Option<i64>, turn: Turn, started: i64) -> Option<i64> {
        if in_bucket.is_some_and(|newest| 2 * (local - newest) < self.every) {
            return None;
        }
        let expected = in_bucket.map_or(started, |newest| started.max(newest + self.every));
        Some(if turn == 0 { i64::MIN } else { expected + i64::from(turn) * (self.every / 8).clamp(2, 300) })
    }

    /// Which of a place's scheduled snapshots have had their time. The newest never has.
    pub fn expired<T>(self, all: &[T], taken: impl Fn(&T) -> i64, now: i64) -> Vec<&T> {
        let mut dated: Vec<_> = all.iter().filter(|it| !self.is_ahead(taken(it), now)).collect();
        // The sort is stable, so members that prune one bucket at once agree on which is the newest.
        dated.sort_by_key(|it| taken(it));
        let is_expired = |(it, newer): &(&T, u32)| match self.keep {
            Keep::Newest(count) => *newer >= count,
            Keep::YoungerThanSeconds(age) => u64::try_from(now - taken(it)).is_ok_and(|it| it > age),
        };
        dated.into_iter().rev().zip(0..).skip(1).filter(is_expired).map(|(it, _)| it).collect()
    }
}

/// The free space that a snapshot may start with. Encryption needs two copies for a moment.
///
/// What is left is for etcd, which may share the disk: a second database while it defragments, and its log.
pub fn space_needed(database: u64, is_encrypted: bool) -> u64 {
    database.saturating_mul(2 + u64::from(is_encrypted)).saturating_add(Disk::RESERVE)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3600;

    fn rules(every: i64, keep: Keep) -> Rules {
        Rules::new(Schedule { every_seconds: every.unsigned_abs(), keep })
    }

    fn expired(keep: Keep, taken: &[i64], now: i64) -> Vec<i64> {
        rules(10, keep).expired(taken, |it| *it, now).into_iter().copied().collect()
    }

    #[test]
    fn retention_keeps_a_count_or_an_age() {
        assert_eq!(expired(Keep::Newest(2), &[30, 10, 40, 20], 40), [20, 10]);
        assert_eq!(expired(Keep::Newest(5), &[10, 20], 9000), [0; 0]);
        assert_eq!(expired(Keep::YoungerThanSeconds(20), &[10, 20, 30, 40], 40), [10]);
    }

    #[test]
    fn the_newest_stays_whatever_the_rule_and_the_clock() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let keep = if rng.bool() { Keep::Newest(rng.u32(..4)) } else { Keep::YoungerThanSeconds(rng.u64(..50)) };
            let (taken, now): (Vec<_>, _) = ((0..rng.usize(..8)).map(|_| rng.i64(0..100)).collect(), rng.i64(0..200));
            let indices: Vec<_> = (0..taken.len()).collect();
            let gone = rules(10, keep).expired(&indices, |index| taken[*index], now);
            let left: Vec<_> =
                indices.iter().filter(|index| !gone.contains(index)).map(|index| taken[*index]).collect();
            let newest = |all: &[i64], until| all.iter().copied().filter(|it| *it <= until).max();
            assert_eq!(newest(&left, i64::MAX), newest(&taken, i64::MAX), "seed {seed}");
            assert_eq!(newest(&left, now + 10), newest(&taken, now + 10), "seed {seed}");
        }
    }

    #[test]
    fn snapshots_from_a_clock_that_was_ahead_push_out_no_new_one() {
        assert_eq!(expired(Keep::Newest(2), &[9000, 9010, 10, 20, 30], 30), [10]);
    }

    #[test]
    fn a_snapshot_is_due_an_interval_after_the_last() {
        let rules = rules(HOUR, Keep::Newest(1));
        assert_eq!(rules.snapshot_due(None, 50), 50);
        assert_eq!([50, 9000].map(|now| rules.snapshot_due(Some(40), now)), [40 + HOUR; 2]);
    }

    #[test]
    fn retries_slow_down_and_still_come_before_the_interval() {
        let pauses =
            |every| [1, 2, 5, 20, u32::MAX].map(|failures| rules(every, Keep::Newest(1)).retry_after(failures));
        assert_eq!(pauses(12 * HOUR), [1, 2, 16, 300, 300]);
        assert_eq!(pauses(10), [1, 2, 5, 5, 5]);
        assert_eq!(pauses(1), [1; 5]);
    }

    /// When the snapshots that three members put in a bucket in a day were taken. Member `n` has turn `n`.
    fn a_day_of_uploads(phases: [i64; 3], can_upload: [bool; 3]) -> Vec<i64> {
        let (rules, mut bucket) = (rules(HOUR, Keep::Newest(1)), Vec::new());
        for now in (0..24 * HOUR).step_by(60) {
            for ((phase, can_upload), turn) in phases.into_iter().zip(can_upload).zip(0..) {
                let local = now - (now - phase).rem_euclid(HOUR);
                let due = rules.upload_due(local, bucket.last().copied(), turn, 0);
                if can_upload && local >= 0 && due.is_some_and(|due| due <= now) {
                    bucket.push(local);
                }
            }
        }
        bucket
    }

    #[test]
    fn the_bucket_gets_one_an_interval_while_any_member_can_upload() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let phases = [(); 3].map(|()| rng.i64(0..60) * 60);
            for can_upload in [[true; 3], [false, true, true], [false, false, true]] {
                let taken = a_day_of_uploads(phases, can_upload);
                assert!((23..=25).contains(&taken.len()), "seed {seed}: {taken:?}");
                assert!(taken.windows(2).all(|pair| pair[1] - pair[0] <= HOUR * 3 / 2), "seed {seed}: {taken:?}");
            }
        }
    }

    #[test]
    fn etcd_keeps_room_for_a_second_database() {
        assert_eq!(space_needed(1 << 30, false), (2 << 30) + (256 << 20));
        assert_eq!(space_needed(1 << 30, true), (3 << 30) + (256 << 20));
    }
}
