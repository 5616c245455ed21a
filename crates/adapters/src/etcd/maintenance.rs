//! The calls that keep a member's database in order.

use std::time::Duration;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, CompactionOptions, PutOptions, ResponseHeader};
use futures_util::future::OptionFuture;
use quorate_core::model::Diagnostic;

use super::{CALL_TIME, CallError, Etcd, call, errors, within};

/// It has a lease, so it goes even if the run is killed.
const TRIAL_KEY: &str = "quorate/write-check";
const TRIAL_SECONDS: i64 = 30;
/// etcd reads the whole database for these. A compaction that takes longer goes on, and is asked for again.
const SCAN_TIME: Duration = Duration::from_secs(600);

/// The revisions that a hash covers. Only hashes of the same ones can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standpoint {
    pub compacted: i64,
    pub revision: i64,
}

impl Etcd {
    /// An alarm is disarmed only under the id of the member that raised it, which may be one of an earlier cluster.
    pub async fn disarm_alarms(&self) -> Result<(), CallError> {
        let mut client = self.led.clone();
        let list =
            within(CALL_TIME, client.alarm(AlarmAction::Get, AlarmType::None, None)).await.map_err(CallError::of)?;
        for alarm in list.alarms() {
            let mut options = AlarmOptions::new();
            options.with_member(alarm.member_id());
            call(client.alarm(AlarmAction::Deactivate, alarm.alarm(), Some(options))).await?;
        }
        Ok(())
    }

    /// Drops the history before a revision, and waits until this member's pages are free.
    pub async fn compact(&self, revision: u64) -> Result<(), CallError> {
        let (mut client, options) = (self.led.clone(), CompactionOptions::new().with_physical());
        match within(SCAN_TIME, client.compact(revision.try_into().unwrap_or(i64::MAX), Some(options))).await {
            Err(diagnostic) if !errors::says_compacted(&diagnostic) => Err(CallError::of(diagnostic)),
            _ => Ok(()),
        }
    }

    /// The member answers nothing meanwhile.
    pub async fn defragment(&self, limit: Duration) -> Result<(), Diagnostic> {
        within(limit, self.client.clone().defragment()).await.map(drop)
    }

    /// Writes a key, and deletes it.
    pub async fn try_write(&self) -> Result<(), CallError> {
        let mut client = self.led.clone();
        let lease = within(CALL_TIME, client.lease_grant(TRIAL_SECONDS, None)).await.map_err(CallError::of)?.id();
        call(client.put(TRIAL_KEY, "", Some(PutOptions::new().with_lease(lease)))).await?;
        call(client.lease_revoke(lease)).await
    }

    /// The hash of this member's keys, up to a revision or else its newest. `None` if it lacks that revision, though
    /// it has applied all that was committed.
    pub async fn hash(&self, revision: Option<u64>) -> Result<Option<(Standpoint, u32)>, Diagnostic> {
        let (mut client, asked) = (self.led.clone(), revision.and_then(|revision| i64::try_from(revision).ok()));
        let mut hash = OptionFuture::from(asked.map(|revision| within(SCAN_TIME, client.hash_kv(revision)))).await;
        // A member that lacks the revision may only be behind, which a linearizable read ends.
        hash.take_if(|hash| hash.as_ref().is_err_and(errors::says_future));
        let hash = if let Some(hash) = hash {
            hash
        } else {
            within(CALL_TIME, client.get("health", None)).await?;
            within(SCAN_TIME, client.hash_kv(asked.unwrap_or(0))).await
        };
        match hash {
            Ok(reply) => {
                let revision = asked.or(reply.header().map(ResponseHeader::revision)).unwrap_or_default();
                Ok(Some((Standpoint { compacted: reply.compact_version(), revision }, reply.hash())))
            }
            Err(diagnostic) if errors::says_future(&diagnostic) => Ok(None),
            Err(diagnostic) => Err(diagnostic),
        }
    }
}
