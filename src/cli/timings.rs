//! Where a run's time went, for `--timings`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::render::{printable, table};

/// Shares each moment among the steps that are under way in it, so that the parts add up to the whole.
pub struct Timings {
    last: Instant,
    /// Each member's step.
    running: BTreeMap<String, String>,
    spent: BTreeMap<String, Duration>,
    has_stepped: bool,
}

impl Timings {
    pub fn new(now: Instant) -> Self {
        Self { last: now, running: BTreeMap::new(), spent: BTreeMap::new(), has_stepped: false }
    }

    /// A member has begun a step, or with `None` ended it.
    pub fn mark(&mut self, now: Instant, member: &str, step: Option<String>) {
        let passed = now - std::mem::replace(&mut self.last, now);
        let between = if self.has_stepped { "look again, lock and clean up" } else { "connect and look" };
        let steps: Vec<_> = self.running.values().map(String::as_str).collect();
        let steps = if steps.is_empty() { vec![between] } else { steps };
        for step in &steps {
            *self.spent.entry((*step).to_owned()).or_default() += passed / u32::try_from(steps.len()).unwrap_or(1);
        }
        self.has_stepped |= step.is_some();
        match step {
            Some(step) => self.running.insert(member.to_owned(), step),
            None => self.running.remove(member),
        };
    }

    /// A transfer is under way. It is a part of its own only outside any step, and `mark` ends it.
    pub fn transfer(&mut self, now: Instant, what: &str) {
        if self.running.is_empty() {
            self.mark(now, what, Some(what.to_owned()));
        }
    }

    /// A table, the longest part first.
    pub fn render(&mut self, now: Instant) -> String {
        self.mark(now, "", None);
        let mut parts: Vec<_> = self.spent.iter().map(|(step, time)| (step.as_str(), *time)).collect();
        parts.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
        parts.push(("in all", self.spent.values().sum()));
        let row = |(step, time): (&str, Duration)| vec![format!("{:8.3} s", time.as_secs_f64()), printable(step)];
        table(&parts.into_iter().map(row).collect::<Vec<_>>()).trim_end().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transfer_counts_once() {
        let start = Instant::now();
        let (at, mut timings) = (|seconds| start + Duration::from_secs(seconds), Timings::new(start));
        timings.transfer(at(0), "checking");
        timings.transfer(at(1), "checking");
        timings.mark(at(2), "checking", None);
        timings.mark(at(2), "a", Some("fill".into()));
        timings.transfer(at(3), "sending");
        let text = timings.render(at(5));
        assert!(text.contains("3.000 s  fill") && text.contains("2.000 s  checking"), "{text}");
    }

    #[test]
    fn steps_side_by_side_share_their_time() {
        let start = Instant::now();
        let (at, mut timings) = (|seconds| start + Duration::from_secs(seconds), Timings::new(start));
        timings.mark(at(1), "a", Some("pull".into()));
        timings.mark(at(1), "b", Some("wait".into()));
        timings.mark(at(7), "b", None);
        timings.mark(at(8), "a", None);
        let text = timings.render(at(10));
        let lines: Vec<_> =
            text.lines().map(|line| line.split_whitespace().take(3).collect::<Vec<_>>().join(" ")).collect();
        assert_eq!(lines, ["4.000 s pull", "3.000 s wait", "2.000 s look", "1.000 s connect", "10.000 s in"]);
    }
}
