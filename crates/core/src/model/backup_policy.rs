//! Keeps an edit of the file from pruning more snapshots, or ending their encryption, unless the file says so.

use serde::{Deserialize, Serialize};

use super::{Backup, Code, Diagnostic, Keep, Observed, Schedule};

/// How long a cluster's snapshots are kept, and whether they are encrypted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupPolicy {
    /// The last that was in force. It outlasts being turned off, as its snapshots do.
    pub schedule: Option<Schedule>,
    pub is_encrypted: bool,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub keep_daily: u32,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub keep_monthly: u32,
}

/// A stretch of the calendar, in UTC, whose last snapshot can be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Day,
    Month,
}

impl Period {
    /// The first day of the one that a time is in.
    pub fn of(self, time: jiff::Timestamp) -> jiff::civil::Date {
        let date = jiff::tz::Offset::UTC.to_datetime(time).date();
        if self == Self::Day { date } else { date.first_of_month() }
    }

    fn key(self) -> &'static str {
        if self == Self::Day { "keep_daily" } else { "keep_monthly" }
    }
}

impl BackupPolicy {
    /// How many of each are kept.
    pub fn periods(self) -> [(Period, u32); 2] {
        [(Period::Day, self.keep_daily), (Period::Month, self.keep_monthly)]
    }
}

/// Which settings the file spells out, rather than leave to a default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Explicit {
    pub interval: bool,
    pub retention: bool,
    pub recipients: bool,
}

impl Schedule {
    /// How far back its snapshots go, in seconds.
    fn reach(self) -> u64 {
        match self.keep {
            Keep::Newest(count) => self.every_seconds.saturating_mul(count.into()),
            Keep::YoungerThanSeconds(age) => age,
        }
    }

    fn describe(self) -> String {
        let every = duration(self.every_seconds);
        match self.keep {
            Keep::Newest(count) => format!("the newest {count}, one every {every}"),
            Keep::YoungerThanSeconds(age) => format!("those younger than {}, one every {every}", duration(age)),
        }
    }
}

/// As the file takes it.
fn duration(seconds: u64) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(seconds.try_into().unwrap_or(i64::MAX))).replace(' ', "")
}

impl Backup {
    pub fn policy(&self) -> BackupPolicy {
        let Self { schedule, keep_daily, keep_monthly, .. } = *self;
        BackupPolicy { schedule, is_encrypted: !self.recipients.is_empty(), keep_daily, keep_monthly }
    }

    /// Fails if the file would delete snapshots that an earlier schedule keeps, through a setting that it leaves out.
    pub fn check_retention(&self, before: BackupPolicy, file: &str) -> Result<(), Diagnostic> {
        let refusal =
            Diagnostic::new(Code::Retention, format!("{file} would prune more snapshots, and doesn't say so"));
        let mut periods = before.periods().into_iter().zip(self.policy().periods());
        let dropped = periods.find(|((_, before), (_, now))| *before > 1 && *now == 0).map(|(before, _)| before);
        let Some((before, now)) = before.schedule.zip(self.schedule) else { return Ok(()) };
        if let Some((key, count)) = dropped.map(|(period, count)| (period.key(), count)) {
            return Err(refusal
                .hint(format!("to keep them, set `{key}: {count}` in services.etcd.backup_config"))
                .hint(format!("to let them go, set `{key}: 1` there")));
        }
        let is_shorter = now.reach() < before.reach();
        let keeps_less = match (before.keep, now.keep) {
            (Keep::Newest(before), Keep::Newest(now)) => now < before,
            _ => is_shorter,
        };
        let is_more_often = matches!(now.keep, Keep::Newest(_)) && now.every_seconds < before.every_seconds;
        let (old, new) = if keeps_less && !self.explicit.retention {
            let key = |keep| match keep {
                Keep::Newest(count) => format!("`retention: {count}` in services.etcd.backup_config"),
                Keep::YoungerThanSeconds(age) => format!("`retention: {}` in services.etcd", duration(age)),
            };
            (key(before.keep), key(now.keep))
        } else if is_more_often && is_shorter && !self.explicit.interval {
            let key = |every| format!("`interval: {}` in services.etcd.backup_config", duration(every));
            (key(before.every_seconds), key(now.every_seconds))
        } else {
            return Ok(());
        };
        Err(refusal
            .cause(format!("kept so far: {}", before.describe()))
            .cause(format!("kept from now on: {}", now.describe()))
            .hint(format!("to keep them, set {old}"))
            .hint(format!("to let them go, set {new}")))
    }

    /// Fails if snapshots were encrypted so far, and the file has no word on that.
    pub fn check_encryption(&self, was_encrypted: bool, file: &str) -> Result<(), Diagnostic> {
        if !was_encrypted || !self.recipients.is_empty() || self.explicit.recipients {
            return Ok(());
        }
        Err(Diagnostic::new(
            Code::Encryption,
            format!("snapshots were encrypted so far, and {file} names no recipients"),
        )
        .hint("put `age_recipients` back in services.etcd.backup_config")
        .hint("to store them unencrypted from now on, set `age_recipients: []` there"))
    }
}

impl Observed {
    /// What the hosts' schedulers go by or, if there are none, what the state folder remembers.
    pub fn backup_policies(&self) -> Vec<BackupPolicy> {
        let running: Vec<_> =
            self.hosts.values().flatten().filter_map(|host| host.scheduler.as_ref()?.policy).collect();
        if running.is_empty() { self.state.iter().map(|state| state.backups).collect() } else { running }
    }
}
