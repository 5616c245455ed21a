//! The keys for scheduled snapshots. They are checked, and a file that asks for a schedule is marked unsupported.

use schemars::JsonSchema;
use serde::Deserialize;

use super::file::{Etcd, Key, line, line_if_true};
use super::problem::{Report, quoted};
use super::schema::SecretValue;

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
pub struct BackupConfig {
    /// Whether this schedule applies. Default: true.
    pub enabled: Key<bool>,
    /// Hours between snapshots. Default: 12.
    pub interval_hours: Key<u32>,
    /// How many snapshots to keep. Default: 6.
    pub retention: Key<u32>,
    /// Seconds to wait for a snapshot. Default: 300.
    pub timeout: Key<u32>,
    /// No effect.
    pub safe_timestamp: Key<bool>,
    /// A bucket that gets a copy of each snapshot.
    pub s3backupconfig: Key<S3>,
}

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
pub struct S3 {
    /// Host and optional port.
    pub endpoint: Key<String>,
    /// A bucket that exists already.
    pub bucket_name: Key<String>,
    /// The bucket's region.
    pub region: Key<String>,
    /// A prefix for the objects' names.
    pub folder: Key<String>,
    /// The access key, or where to find it.
    pub access_key: Key<SecretValue>,
    /// The secret key, or where to find it.
    pub secret_key: Key<SecretValue>,
    /// The endpoint's CA certificate, as PEM text.
    pub custom_ca: Key<String>,
}

pub fn check(etcd: &Etcd, report: &mut Report) {
    for (key, text) in [("creation", &etcd.creation), ("retention", &etcd.retention)] {
        if let Some(text) = text.as_ref().filter(|text| !is_duration(text)) {
            report
                .error(text.line, format!("`{key}` is {}, which is not a duration", quoted(text)))
                .hint("write it like 12h or 1h30m; hours are the largest unit");
        }
    }
    let config = etcd.backup_config.as_ref().filter(|config| config.value != BackupConfig::default());
    let s3 = config.and_then(|config| config.s3backupconfig.as_ref()).filter(|s3| s3.value != S3::default());
    if let Some(s3) = s3 {
        for (key, _) in
            [("endpoint", &s3.endpoint), ("bucket_name", &s3.bucket_name)].iter().filter(|it| it.1.is_none())
        {
            report.error(s3.line, format!("`s3backupconfig` has no `{key}`"));
        }
        if s3.access_key.is_some() != s3.secret_key.is_some() {
            report.warn(s3.line, "`s3backupconfig` has only one of `access_key` and `secret_key`").hint("set both");
        }
    }
    if let Some(line) = config.and_then(|config| line_if_true(&config.safe_timestamp)) {
        report.warn(line, "`safe_timestamp` has no effect");
    }

    let is_off = |switch: &Key<bool>| switch.as_ref().is_some_and(|switch| !switch.value);
    let schedule = match config {
        Some(config) if is_off(&config.enabled) => None,
        Some(config) => Some(config.line),
        None => line(&etcd.creation).or(line(&etcd.retention)),
    };
    match line_if_true(&etcd.snapshot).or(schedule) {
        Some(line) if is_off(&etcd.snapshot) => {
            report.warn(line, "this schedule has no effect while `snapshot` is false");
        }
        Some(line) => {
            let fix = "set `services.etcd.snapshot: false` to run without them";
            report.unsupported(line, "scheduled snapshots are not supported", fix);
        }
        None => {}
    }
}

/// Go's form of a duration, such as `1h30m`.
fn is_duration(text: &str) -> bool {
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut numbers = text.split(|character| !is_numeric(character)).filter(|number| !number.is_empty());
    let mut units = text.split(is_numeric).filter(|unit| !unit.is_empty());
    text == "0"
        || text.starts_with(is_numeric)
            && !text.ends_with(is_numeric)
            && numbers.all(|number| number.parse::<f64>().is_ok())
            && units.all(|unit| ["ns", "us", "µs", "ms", "s", "m", "h"].contains(&unit))
}
