//! What a scheduler is told. It holds the bucket's keys, so it lives only in the container's own file system.

use std::num::NonZeroU32;

use aws_lc_rs::pbkdf2;
use quorate_adapters::secrets;
use quorate_adapters::util::{Unreadable, from_versioned, to_versioned};
use quorate_core::model::{
    Backup, BackupPolicy, Bucket, ClusterId, Code, Diagnostic, Keep, Schedule, SchedulerSpec, Secret, SecretSource,
    digest,
};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const MARK_ROUNDS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub cluster: ClusterId,
    pub cluster_name: String,
    pub member: String,
    /// The name of the member's key folder, within the folder that is mounted.
    pub key_folder: String,
    pub trust: String,
    pub client_port: u16,
    /// Only for messages: the container sees the folder at a path of its own.
    pub host_folder: String,
    every_seconds: u64,
    keep: Keep,
    pub timeout_seconds: u64,
    pub recipients: Vec<String>,
    bucket: Option<StoredBucket>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    only_snapshots: bool,
    /// For days, and for months.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    keep_periods: Option<[u32; 2]>,
    /// On the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metrics_folder: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct StoredBucket {
    endpoint: String,
    name: String,
    region: Option<String>,
    folder: String,
    keys: Option<[Secret; 2]>,
    ca: Option<String>,
    /// The file's proxy, and the one that the host's Docker pulls through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    proxy: Option<Secret>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    host_proxy: Option<Secret>,
}

impl Settings {
    /// Reads the bucket's keys from where the file says they are.
    pub fn of(spec: &SchedulerSpec, host_proxy: Option<Secret>) -> Result<Self, Diagnostic> {
        let backup = &spec.backup;
        let schedule =
            backup.schedule.ok_or_else(|| Diagnostic::new(Code::Internal, "a scheduler needs a schedule"))?;
        let (keys, proxy) = read_secrets(backup)?;
        let bucket = backup.bucket.clone().map(|Bucket { endpoint, name, region, folder, ca, keys: _, proxy: _ }| {
            StoredBucket { endpoint, name, region, folder, keys, ca, proxy, host_proxy }
        });
        Ok(Self {
            cluster: spec.cluster,
            cluster_name: spec.cluster_name.clone(),
            member: spec.member.clone(),
            key_folder: spec.keys_dir.rsplit('/').next().unwrap_or_default().to_owned(),
            trust: spec.trust.clone(),
            client_port: spec.client_port,
            host_folder: backup.host_folder.clone(),
            every_seconds: schedule.every_seconds,
            keep: schedule.keep,
            timeout_seconds: backup.timeout_seconds,
            recipients: backup.recipients.clone(),
            bucket,
            only_snapshots: !backup.is_continuous,
            keep_periods: Some([backup.keep_daily, backup.keep_monthly]).filter(|counts| *counts != [0; 2]),
            metrics_folder: backup.metrics_folder.clone(),
        })
    }

    pub fn read(bytes: &[u8]) -> Result<Self, Diagnostic> {
        from_versioned(FORMAT, bytes).map_err(|why| match why {
            Unreadable::Newer(format) => Diagnostic::new(
                Code::NewerFormat,
                format!("the settings have format {format}, which is too new for it"),
            )
            .hint("name a newer image in backup_config.image"),
            Unreadable::Damaged(line) => {
                Diagnostic::new(Code::Schedule, format!("the settings are damaged at line {line}"))
                    .hint("run `quorate up`")
            }
        })
    }

    pub fn to_secret(&self) -> Secret {
        Secret::new(to_versioned(FORMAT, self))
    }

    pub fn schedule(&self) -> Schedule {
        Schedule { every_seconds: self.every_seconds.max(1), keep: self.keep }
    }

    pub fn is_continuous(&self) -> bool {
        !self.only_snapshots
    }

    /// Tells one set of recipients from the next, in the names of files. 0 if there are none.
    pub fn recipients_mark(&self) -> u64 {
        let mark = || u64::from_str_radix(&digest(self.recipients.join("\n").as_bytes())[..8], 16).unwrap_or(0).max(1);
        if self.recipients.is_empty() { 0 } else { mark() }
    }

    pub fn policy(&self) -> BackupPolicy {
        let [keep_daily, keep_monthly] = self.keep_periods.unwrap_or_default();
        BackupPolicy {
            schedule: Some(self.schedule()),
            is_encrypted: !self.recipients.is_empty(),
            keep_daily,
            keep_monthly,
        }
    }

    pub fn bucket(&self) -> Option<Bucket> {
        let StoredBucket { endpoint, name, region, folder, keys, ca, proxy, host_proxy } = self.bucket.clone()?;
        let keys = keys.map(|[access, secret]| (SecretSource::Inline(access), SecretSource::Inline(secret)));
        Some(Bucket { endpoint, name, region, folder, keys, ca, proxy: proxy.or(host_proxy).map(SecretSource::Inline) })
    }

    fn keys(&self) -> Option<&[Secret; 2]> {
        self.bucket.as_ref()?.keys.as_ref()
    }

    /// A server's error may repeat the key that it was given.
    pub fn redact(&self, text: &str) -> String {
        let keys = self.keys().into_iter().flatten().map(Secret::expose).filter(|key| !key.is_empty());
        let mut keys: Vec<_> = keys.collect();
        keys.sort_by_key(|key| std::cmp::Reverse(key.len()));
        keys.iter().fold(text.to_owned(), |text, key| text.replace(key, "<hidden>"))
    }

    /// The [`key_mark`] of these settings.
    pub fn key_mark(&self) -> String {
        mark(self.cluster, self.keys(), self.bucket.as_ref().and_then(|bucket| bucket.proxy.as_ref()))
    }
}

/// Tells one pair of keys, and one proxy, from the next, for a label. It is salted, slow, and too short to confirm a guess.
pub fn key_mark(cluster: ClusterId, backup: &Backup) -> Result<String, Diagnostic> {
    read_secrets(backup).map(|(keys, proxy)| mark(cluster, keys.as_ref(), proxy.as_ref()))
}

fn mark(cluster: ClusterId, keys: Option<&[Secret; 2]>, proxy: Option<&Secret>) -> String {
    let secrets: Vec<_> = keys.into_iter().flatten().chain(proxy).map(Secret::expose).collect();
    if secrets.is_empty() {
        return "none".to_owned();
    }
    let (all, mut mark) = (secrets.join("\n"), [0; 4]);
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, MARK_ROUNDS, cluster.to_string().as_bytes(), all.as_bytes(), &mut mark);
    hex::encode(mark)
}

/// The bucket's keys and its proxy.
fn read_secrets(backup: &Backup) -> Result<(Option<[Secret; 2]>, Option<Secret>), Diagnostic> {
    let Some(Bucket { keys, proxy, .. }) = &backup.bucket else { return Ok((None, None)) };
    let read = |key: &str, source| {
        secrets::read(source)
            .map_err(|why| Diagnostic::new(Code::Schedule, format!("can't read the bucket's {key}: {why}")))
    };
    let keys = keys
        .as_ref()
        .map(|(access, secret)| Ok::<_, Diagnostic>([read("access_key", access)?, read("secret_key", secret)?]));
    Ok((keys.transpose()?, proxy.as_ref().map(|proxy| read("proxy", proxy)).transpose()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &str = include_str!("../../../tests/fixtures/scheduler/settings-1.json");

    #[test]
    fn released_settings_read_and_write_back_alike() {
        let settings = Settings::read(FIXTURE.as_bytes()).unwrap();
        assert_eq!(settings.to_secret().expose(), FIXTURE);
        assert_eq!(settings.schedule(), Schedule { every_seconds: 3600, keep: Keep::Newest(6) });
        assert_eq!(Settings::read(br#"{"format": 2}"#).unwrap_err().code, Code::NewerFormat);
        assert_eq!(Settings::read(&FIXTURE.as_bytes()[..90]).unwrap_err().code, Code::Schedule);
    }

    #[test]
    fn keys_are_hidden_and_their_mark_stays() {
        let settings = Settings::read(FIXTURE.as_bytes()).unwrap();
        assert!(!format!("{settings:?}").contains("example-"));
        assert_eq!(settings.redact("<Key>example-access</Key> example-secret"), "<Key><hidden></Key> <hidden>");
        assert_eq!(settings.key_mark(), "0fccd71b");
        let backup = Backup { bucket: settings.bucket(), ..Backup::default() };
        assert_eq!(key_mark(settings.cluster, &backup), Ok(settings.key_mark()));
        assert_ne!(key_mark(ClusterId(2), &backup), Ok(settings.key_mark()));
    }
}
