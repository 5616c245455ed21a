//! The keys for snapshots: their schedule, their places and their encryption.

use quorate_core::model::{Backup, Explicit, Keep, Schedule, Storage, go};
use schemars::JsonSchema;
use serde::Deserialize;

use super::bucket::{self, S3};
use super::file::{At, Etcd, Key, List, items, line, line_if_true};
use super::problem::{Report, quoted};
use super::{image, storage};

const HOUR: u64 = 3600;
const INTERVAL: u64 = Schedule::USUAL_INTERVAL;
const AGE: u64 = Schedule::USUAL_AGE;
const COUNT: u32 = Schedule::USUAL_COUNT;

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
pub struct BackupConfig {
    /// Whether this schedule applies. The other keys serve manual snapshots either way. Default: true.
    pub enabled: Key<bool>,
    /// Hours between snapshots. Default: 12.
    pub interval_hours: Key<u32>,
    /// The time between snapshots, such as 30m, in place of the hours.
    pub interval: Key<String>,
    /// How many scheduled snapshots to keep in each place. Default: 6.
    #[schemars(range(min = 1))]
    pub retention: Key<u32>,
    /// For how many days the last scheduled snapshot of each is kept too.
    pub keep_daily: Key<u32>,
    /// For how many months the last scheduled snapshot of each is kept too.
    pub keep_monthly: Key<u32>,
    /// The folder on each host that the textfile collector of node exporter reads. The scheduler writes quorate.prom there.
    pub metrics_directory: Key<String>,
    /// Whether the schedule also records every change, so that any second can be restored. Default: true.
    pub continuous: Key<bool>,
    /// Seconds that a snapshot may go without progress. Default: 300.
    pub timeout: Key<u32>,
    /// The folder for snapshots on each host. Default: /var/lib/quorate/snapshots, under the prefix path.
    pub directory: Key<String>,
    /// Public keys, each age1..., to which snapshots are encrypted. An empty list ends that. Default: the operators' keys.
    pub age_recipients: List<String>,
    /// An image of Quorate for the scheduler. Default: one made from the running executable.
    pub image: Key<String>,
    /// No effect.
    pub safe_timestamp: Key<bool>,
    /// A bucket that gets a copy of each snapshot.
    pub s3backupconfig: Key<S3>,
}

pub fn read(etcd: &Etcd, storage: &Storage, report: &mut Report) -> Backup {
    let unset = BackupConfig::default();
    let given = etcd.backup_config.as_deref().filter(|config| **config != unset);
    let config = given.unwrap_or(&unset);
    if let Some(line) = line_if_true(&config.safe_timestamp) {
        report.warn(line, "`safe_timestamp` has no effect");
    }
    let image = config.image.as_ref().and_then(|text| image::reference("backup_config.image", text, report));
    let asked = schedule(etcd, given, report);
    let is_default = asked.is_none() && given.is_none() && etcd.snapshot.is_none();
    // RKE's older keys apply in place of a `backup_config` that isn't enabled.
    let is_enabled = !is_off(&config.enabled);
    let has_interval = config.interval.is_some() || config.interval_hours.is_some();
    Backup {
        schedule: asked.or(is_default.then_some(Schedule::DEFAULT)),
        is_off: asked.is_none() && !is_default,
        is_default,
        explicit: Explicit {
            interval: is_enabled && has_interval || etcd.creation.as_ref().is_some_and(|text| text.value != "0"),
            retention: is_enabled && config.retention.is_some() || etcd.retention.is_some(),
            recipients: config.age_recipients.is_some(),
        },
        bucket: config.s3backupconfig.as_ref().and_then(|s3| bucket::read(s3, report)),
        recipients: recipients(items(&config.age_recipients), report),
        host_folder: storage::snapshot_folder(config.directory.as_ref(), storage, report),
        image: image.map(|image| image.value),
        timeout_seconds: config.timeout.as_ref().map_or(Backup::default().timeout_seconds, |it| it.value.into()),
        is_continuous: !is_off(&config.continuous),
        keep_daily: config.keep_daily.as_ref().map_or(0, |count| count.value),
        keep_monthly: config.keep_monthly.as_ref().map_or(0, |count| count.value),
        metrics_folder: config.metrics_directory.as_ref().and_then(|path| metrics_folder(path, storage, report)),
    }
}

/// The scheduler gets to write in it, so it can't hold keys or data.
fn metrics_folder(path: &At<String>, storage: &Storage, report: &mut Report) -> Option<String> {
    let roots = || storage.wal_root.iter().chain([&storage.data_root, &storage.keys_root]);
    let overlaps = |it: &str| roots().any(|root| storage::beneath(it, root).or(storage::beneath(root, it)).is_some());
    match if path.contains([':', ',']) { Err("holds `:` or `,`") } else { storage::normalise(path) } {
        Ok(folder) if !storage::is_system(&folder) && !overlaps(&folder) => return Some(folder),
        Ok(_) => report.error(path.line, format!("`metrics_directory` is {}, which has other uses", quoted(path))),
        Err(why) => report.error(path.line, format!("`metrics_directory` is {}, which {why}", quoted(path))),
    }
    .hint("name the collector's own folder, such as /var/lib/prometheus/node-exporter");
    None
}

#[expect(clippy::ref_option, reason = "it takes a key as it sits in its struct")]
fn is_off(switch: &Key<bool>) -> bool {
    switch.as_ref().is_some_and(|switch| !switch.value)
}

/// `None` if the file turns it off, or has no key for snapshots.
fn schedule(etcd: &Etcd, config: Option<&BackupConfig>, report: &mut Report) -> Option<Schedule> {
    let creation = duration("creation", etcd.creation.as_ref(), report);
    let retention = duration("retention", etcd.retention.as_ref(), report);
    if let Some(zero) = etcd.retention.as_ref().filter(|text| text.value == "0") {
        report.error(zero.line, "`retention` is 0, which could mean none or all").hint("give an age, such as 720h");
    }
    let older = Older { creation: creation.as_deref().copied(), retention: retention.as_deref().copied() };
    let configured = config.map(|config| configured(config, older, report));
    let enabled = config.filter(|config| !is_off(&config.enabled));

    if is_off(&etcd.snapshot) {
        // A bucket or a folder alone is for manual snapshots.
        let asked = match (config, enabled) {
            (None, _) => line(&creation).or(line(&retention)),
            (_, Some(it)) => {
                line(&it.enabled).or(line(&it.interval_hours)).or(line(&it.interval)).or(line(&it.retention))
            }
            _ => None,
        };
        if let Some(line) = asked {
            report.warn(line, "this schedule has no effect while `snapshot` is false");
        }
        return None;
    }
    if let Some(config) = enabled {
        let has_interval = config.interval.is_some() || config.interval_hours.is_some();
        for (key, value, default, loses) in
            [("creation", creation, INTERVAL, has_interval), ("retention", retention, AGE, config.retention.is_some())]
        {
            // RKE writes its defaults into files, so those say nothing of what the user wants.
            if let Some(value) = value.filter(|it| loses && it.value != default) {
                report.warn(value.line, format!("`{key}` has no effect: `backup_config` wins")).hint("keep one");
            }
        }
        return configured;
    }
    let is_asked = etcd.snapshot.is_some() || config.is_none() && (creation.is_some() || retention.is_some());
    is_asked.then(|| Schedule {
        every_seconds: creation.map_or(INTERVAL, |it| it.value),
        keep: Keep::YoungerThanSeconds(retention.map_or(AGE, |it| it.value)),
    })
}

/// RKE's older keys, in seconds.
#[derive(Clone, Copy)]
struct Older {
    creation: Option<u64>,
    retention: Option<u64>,
}

/// An older key holds until `backup_config` has one in its place, so that adding a bucket prunes nothing.
fn configured(config: &BackupConfig, older: Older, report: &mut Report) -> Schedule {
    let interval = duration("interval", config.interval.as_ref(), report);
    if let (Some(interval), Some(hours)) = (&interval, &config.interval_hours) {
        report.error(interval.line.max(hours.line), "`interval` and `interval_hours` are both set").hint("keep one");
    }
    let hours = config.interval_hours.as_ref().map(|hours| u64::from(hours.value) * HOUR);
    let every_seconds = interval.map(|it| it.value).or(hours).or(older.creation).unwrap_or(INTERVAL);
    let keep = match (&config.retention, older.retention.or(older.creation.map(|_| AGE))) {
        (Some(count), _) => Keep::Newest(count.value),
        (None, Some(age)) if age > every_seconds * u64::from(COUNT) => Keep::YoungerThanSeconds(age),
        (None, _) => Keep::Newest(COUNT),
    };
    Schedule { every_seconds, keep }
}

#[expect(deprecated, reason = "most age keys in use are classic ones")]
fn recipients(keys: &[At<String>], report: &mut Report) -> Vec<String> {
    let mut recipients = Vec::new();
    for key in keys {
        // The entry is never shown, since a private key is the likeliest thing to be pasted here by mistake.
        let (classic, quantum) = (key.parse::<age::x25519::Recipient>(), key.parse::<age::pq::Recipient>());
        let fault = match classic.map(|it| it.to_string()).or(quantum.map(|it| it.to_string())) {
            Ok(recipient) => {
                recipients.push(recipient);
                continue;
            }
            Err(_) if key.to_ascii_uppercase().contains("AGE-SECRET-KEY") => "is a private key, which must stay out",
            Err(_) => "is not an age public key",
        };
        report
            .error(key.line, format!("this entry of `age_recipients` {fault}"))
            .hint("give the line that `age-keygen -y KEYFILE` prints; it begins with age1");
    }
    let classic = recipients.iter().filter(|key| key.parse::<age::x25519::Recipient>().is_ok()).count();
    if (1..recipients.len()).contains(&classic) {
        report
            .error(keys.first().map(|key| key.line), "`age_recipients` has both post-quantum and classic keys")
            .hint("use one kind: age doesn't encrypt to both");
    }
    recipients.sort();
    recipients.dedup();
    recipients
}

/// Whole seconds. Like any other 0, a bare one means unset.
fn duration(key: &str, text: Option<&At<String>>, report: &mut Report) -> Key<u64> {
    let text = text.filter(|text| text.value != "0")?;
    let fault = match go::nanoseconds(text).map(|nanos| u32::try_from(nanos / 1_000_000_000)) {
        Some(Ok(seconds @ 1..)) => return Some(At { line: text.line, value: seconds.into() }),
        Some(Ok(0)) => "is less than a second",
        Some(Err(_)) => "is too long",
        None => "is not a duration",
    };
    report
        .error(text.line, format!("`{key}` is {}, which {fault}", quoted(text)))
        .hint("write it like 12h or 1h30m; hours are the largest unit");
    None
}
