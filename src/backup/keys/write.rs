//! Carries a plan out, under the cluster's lock.

use std::time::{Duration, Instant};

use quorate_adapters::etcd::{CallError, Write, Written};
use quorate_core::model::{Code, Diagnostic};

use super::cluster::Running;
use super::past::Values;
use super::{Edit, LABEL, Plan, Wishes, show};
use crate::backup::Backups;
use crate::session::transfer;

/// Within etcd's default limits on a transaction, which are 128 operations and 1.5 MiB.
const MOST_WRITES: usize = 100;
const MOST_BYTES: usize = 1 << 20;
const RETRY_AFTER: Duration = Duration::from_millis(250);
const MOST_NAMED: usize = 10;

impl Edit {
    /// About what it takes in a transaction, which names the key three times.
    fn size(&self) -> usize {
        3 * self.key.len() + self.wanted.map_or(0, |value| value.length)
    }

    fn to_write(&self, values: &Values) -> Result<Write<'_>, Diagnostic> {
        let value = self.wanted.map(|value| values.get(value).map(|bytes| (bytes, value.lease))).transpose()?;
        Ok(Write { key: &self.key, expected: self.seen, value })
    }
}

impl Backups<'_> {
    /// Notes in the plan what became of each key, also when it fails.
    pub async fn restore_keys(&self, plan: &mut Plan, wishes: &Wishes) -> Result<(), Diagnostic> {
        let running = self.or_interrupted(self.lock(&plan.running)).await?;
        // No key is replaced that has changed since it was read, so this has each one that is.
        if plan.replaces_data() && !wishes.no_snapshot {
            let name = self.fresh_snapshot_name(LABEL);
            let saving = async {
                self.check_encryption(&running.observed)?;
                Box::pin(self.save_as(&name, running.members[0].0, &running.observed)).await
            };
            saving.await.map_err(|it| it.hint("`--no-snapshot` goes on with no copy of the keys that are replaced"))?;
            plan.saved = Some(name);
        }
        let writing = self.or_interrupted(self.write_all(&running, plan)).await;
        let flag = plan.past.flag(&wishes.from).map(|flag| format!(", with `{flag}`")).unwrap_or_default();
        writing.map_err(|diagnostic| diagnostic.hint(format!("to finish, run the command again{flag}")))?;
        check_outcomes(plan, &flag)
    }

    async fn write_all(&self, running: &Running, plan: &mut Plan) -> Result<(), Diagnostic> {
        let mut edits: Vec<_> = plan.edits.iter_mut().filter(|edit| edit.outcome.is_none()).collect();
        let (total, mut done) = (edits.iter().map(|edit| edit.size() as u64).sum(), 0);
        let (progress, mut rest) = (transfer(self.ui, "writing the keys".to_owned()), &mut edits[..]);
        let mut turn = 0;
        while !rest.is_empty() {
            progress(done, total);
            let (batch, later) = rest.split_at_mut(batch_length(rest.iter().map(|edit| edit.size())));
            let writes = batch.iter().map(|edit| edit.to_write(&plan.past.values)).collect::<Result<Vec<_>, _>>()?;
            let began = Instant::now();
            let outcomes = loop {
                self.check_lock().await?;
                plan.has_begun = true;
                match running.members[turn % running.members.len()].1.write_unless_changed(&writes).await {
                    Ok(outcomes) => break outcomes,
                    Err(CallError::Unsettled(_)) if began.elapsed() < self.session.run_options.timeout() => turn += 1,
                    Err(CallError::Unsettled(diagnostic) | CallError::Final(diagnostic)) => return Err(diagnostic),
                }
                tokio::time::sleep(RETRY_AFTER).await;
            };
            for (edit, outcome) in batch.iter_mut().zip(outcomes) {
                (edit.outcome, done) = (Some(outcome), done + edit.size() as u64);
            }
            rest = later;
        }
        Ok(())
    }
}

/// How many writes of these sizes share the next transaction. The first goes whatever its size.
fn batch_length(sizes: impl Iterator<Item = usize>) -> usize {
    let sums = sizes.take(MOST_WRITES).scan(0, |sum, size| {
        *sum += size;
        Some(*sum)
    });
    sums.take_while(|sum| *sum <= MOST_BYTES).count().max(1)
}

fn check_outcomes(plan: &Plan, flag: &str) -> Result<(), Diagnostic> {
    let mut diagnostic = Diagnostic::new(Code::Etcd, "not every key was put back");
    for (outcome, why, hint) in [
        (
            Written::Conflict,
            "changed meanwhile, and stays as it is",
            format!("to replace it too, run the command again{flag}"),
        ),
        (Written::TooLarge, "is too large for a transaction", "raise `max-request-bytes` in `extra_args`".to_owned()),
    ] {
        let edits = plan.with_outcome(Some(outcome));
        let more = edits.clone().count().saturating_sub(MOST_NAMED);
        diagnostic.hints.extend(edits.clone().next().map(|_| hint));
        diagnostic.causes.extend(edits.take(MOST_NAMED).map(|edit| format!("{} {why}", show(&edit.key))));
        diagnostic.causes.extend((more > 0).then(|| format!("the same goes for {more} more")));
    }
    if diagnostic.causes.is_empty() { Ok(()) } else { Err(diagnostic) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_keeps_to_both_limits_and_is_never_empty() {
        assert_eq!(batch_length(std::iter::repeat(1)), MOST_WRITES);
        assert_eq!(batch_length(std::iter::repeat(MOST_BYTES / 3)), 3);
        assert_eq!(batch_length([2 * MOST_BYTES, 1].into_iter()), 1);
    }
}
