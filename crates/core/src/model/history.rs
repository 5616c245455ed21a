//! Who has changed a cluster. Each host keeps a copy, and any copies merge.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Checkout;

/// Every look at a host downloads its copy.
const MOST_ENTRIES: usize = 100;
const MOST_BYTES: usize = 48 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// Oldest first.
    pub entries: Vec<HistoryEntry>,
}

/// One run that changed the cluster. It holds names and digests, and no value or message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryEntry {
    /// One more than the highest that the run saw.
    pub number: u64,
    pub id: String,
    /// When it began, in RFC 3339.
    pub time: String,
    /// The entry of the file's `operators` whose key the run had.
    pub operator: Option<String>,
    /// `user@machine`.
    pub user: String,
    pub command: String,
    pub checkout: Option<Checkout>,
    /// The cluster file's digest.
    pub file: String,
    /// The id of the saved plan that it applied.
    pub plan: Option<String>,
    /// The file's settings that it gave another value.
    pub settings: Vec<String>,
    /// Each action, with the members that it was for.
    pub steps: Vec<String>,
    /// [`DONE`](Self::DONE), or an error's code. A run that was killed, or still runs, has none.
    pub result: Option<String>,
}

impl HistoryEntry {
    pub const DONE: &str = "done";
}

impl History {
    /// The newest entries of all these copies, each as far as any copy has it.
    pub fn merge<'a>(entries: impl IntoIterator<Item = &'a HistoryEntry>) -> Self {
        let progress = |entry: &HistoryEntry| (entry.result.is_some(), entry.settings.len());
        let mut all = BTreeMap::new();
        for entry in entries {
            let known = all.entry((entry.number, &entry.time, &entry.id)).or_insert(entry);
            if progress(entry) > progress(known) {
                *known = entry;
            }
        }
        let mut bytes = 0;
        let fits = |entry: &&HistoryEntry| {
            bytes += serde_json::to_vec(entry).map_or(0, |json| json.len());
            bytes <= MOST_BYTES
        };
        let mut entries: Vec<_> = all.into_values().rev().take(MOST_ENTRIES).take_while(fits).cloned().collect();
        entries.reverse();
        Self { entries }
    }

    pub fn next_number(&self) -> u64 {
        self.entries.last().map_or(1, |last| last.number.saturating_add(1))
    }

    /// The saved plan that the last run began and didn't finish.
    pub fn unfinished_plan(&self) -> Option<&str> {
        self.entries.last().filter(|last| last.result.as_deref() != Some(HistoryEntry::DONE))?.plan.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(number: u64, id: &str, result: Option<&str>) -> HistoryEntry {
        HistoryEntry { number, id: id.into(), result: result.map(Into::into), ..HistoryEntry::default() }
    }

    #[test]
    fn copies_merge_alike_in_either_order_and_keep_each_ending() {
        let away = [entry(1, "a", Some("done")), entry(2, "b", None), entry(3, "unseen", None)];
        let other = [entry(2, "b", Some("timeout")), entry(3, "c", Some("done"))];
        let merged = History::merge(away.iter().chain(&other));
        assert_eq!(merged, History::merge(other.iter().chain(&away)));
        assert_eq!(merged.entries, [away[0].clone(), other[0].clone(), other[1].clone(), away[2].clone()]);
        assert_eq!(merged.next_number(), 4);
    }

    #[test]
    fn the_oldest_entries_go_when_there_are_too_many_or_they_are_too_large() {
        let small: Vec<_> = (1..=300).map(|number| entry(number, "a", None)).collect();
        assert_eq!(History::merge(&small).entries, small[200..]);
        let large: Vec<_> = small.into_iter().map(|it| HistoryEntry { steps: vec!["x".repeat(5000)], ..it }).collect();
        assert_eq!(History::merge(&large).entries, large[291..]);
    }
}
