//! Where snapshots go, and the container that takes them on a schedule.

use serde::{Deserialize, Serialize};

use super::{BackupPolicy, ClusterId, Explicit, Image, SecretSource, digest};

/// What the file says of snapshots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backup {
    pub schedule: Option<Schedule>,
    /// Whether the file turns the schedule off, rather than say nothing of it.
    pub is_off: bool,
    /// Whether the schedule is there only because the file says nothing of snapshots.
    pub is_default: bool,
    pub explicit: Explicit,
    pub bucket: Option<Bucket>,
    /// `age` public keys. With any, every stored snapshot is encrypted.
    pub recipients: Vec<String>,
    /// The folder for snapshots on each host: absolute, normalised and free of `:` and `,`.
    pub host_folder: String,
    /// An image of Quorate, for hosts that none of this build's agents can run on.
    pub image: Option<Image>,
    /// How long a snapshot may go without progress.
    pub timeout_seconds: u64,
    /// Whether a schedule also records every change between its snapshots.
    pub is_continuous: bool,
    /// For how many days, and how many months, the last scheduled snapshot of each stays too.
    pub keep_daily: u32,
    pub keep_monthly: u32,
    /// Where on each host the scheduler writes metrics for `node_exporter`.
    pub metrics_folder: Option<String>,
}

impl Backup {
    /// The advice for a host that none of this build's agents can run on.
    pub const GET_AN_AGENT: &str = "use a release build or one from `make install`, which carry agents for x86-64 and Arm, \
                                    or name an image of Quorate for the host's CPU in backup_config.image";
}

/// With no schedule. It is a cluster file that has one by default.
impl Default for Backup {
    fn default() -> Self {
        Self {
            schedule: None,
            is_off: false,
            is_default: false,
            explicit: Explicit::default(),
            bucket: None,
            recipients: Vec::new(),
            host_folder: "/var/lib/quorate/snapshots".to_owned(),
            image: None,
            timeout_seconds: 300,
            is_continuous: true,
            keep_daily: 0,
            keep_monthly: 0,
            metrics_folder: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub every_seconds: u64,
    pub keep: Keep,
}

impl Schedule {
    /// RKE's defaults.
    pub const USUAL_INTERVAL: u64 = 12 * 3600;
    pub const USUAL_AGE: u64 = 72 * 3600;
    pub const USUAL_COUNT: u32 = 6;
    pub const DEFAULT: Self = Self { every_seconds: Self::USUAL_INTERVAL, keep: Keep::Newest(Self::USUAL_COUNT) };
}

/// Which scheduled snapshots stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keep {
    Newest(u32),
    YoungerThanSeconds(u64),
}

/// A folder in S3-compatible storage.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bucket {
    /// Host and optional port. It is reached over HTTPS.
    pub endpoint: String,
    pub name: String,
    pub region: Option<String>,
    /// With no slash at either end. Empty for the bucket's top.
    pub folder: String,
    /// The access key and the secret key. Without them, the usual AWS settings apply.
    pub keys: Option<(SecretSource, SecretSource)>,
    /// The endpoint's CA, as PEM.
    pub ca: Option<String>,
    /// The URL of a proxy, for a machine that can't reach the endpoint otherwise. It may hold a password.
    pub proxy: Option<SecretSource>,
}

/// Everything that a host's scheduler is made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchedulerSpec {
    pub cluster: ClusterId,
    pub cluster_name: String,
    pub member: String,
    pub keys_dir: String,
    pub trust: String,
    pub client_port: u16,
    pub backup: Backup,
}

impl SchedulerSpec {
    /// Names all that needs a new scheduler to change, secrets and Quorate's version apart.
    ///
    /// Hosts hold these, so a setting that is added later must add nothing here while it has its default.
    pub fn digest(&self) -> String {
        // What people call the cluster only labels snapshots, and is no reason to replace what works.
        let Self { cluster, cluster_name: _, member, keys_dir, trust, client_port, backup } = self;
        let Backup {
            schedule,
            is_off: _,
            is_default: _,
            explicit: _,
            bucket,
            recipients,
            host_folder,
            image,
            timeout_seconds,
            is_continuous,
            keep_daily,
            keep_monthly,
            metrics_folder,
        } = backup;
        let mut parts = vec![
            ("cluster", cluster.to_string()),
            ("member", member.clone()),
            ("keys-dir", keys_dir.clone()),
            ("trust", trust.clone()),
            ("client-port", client_port.to_string()),
            ("host-folder", host_folder.clone()),
            ("timeout", timeout_seconds.to_string()),
        ];
        if let Some(Schedule { every_seconds, keep }) = schedule {
            parts.push(("every", every_seconds.to_string()));
            parts.push(match keep {
                Keep::Newest(count) => ("keep-newest", count.to_string()),
                Keep::YoungerThanSeconds(age) => ("keep-younger", age.to_string()),
            });
        }
        if let Some(Bucket { endpoint, name, region, folder, keys, ca, proxy }) = bucket {
            parts.extend([("endpoint", endpoint.clone()), ("bucket", name.clone()), ("folder", folder.clone())]);
            parts.extend(region.clone().map(|region| ("region", region)));
            parts.extend(ca.clone().map(|ca| ("ca", ca)));
            parts.extend(keys.as_ref().map(|_| ("has-keys", String::new())));
            parts.extend(proxy.as_ref().map(|_| ("has-proxy", String::new())));
        }
        parts.extend(recipients.iter().map(|recipient| ("recipient", recipient.clone())));
        parts.extend(image.as_ref().map(|image| ("image", image.to_string())));
        parts.extend((!is_continuous).then(|| ("not-continuous", String::new())));
        let periods = [("keep-daily", keep_daily), ("keep-monthly", keep_monthly)];
        parts.extend(periods.iter().filter(|(_, count)| **count > 0).map(|(name, count)| (*name, count.to_string())));
        parts.extend(metrics_folder.clone().map(|folder| ("metrics-folder", folder)));
        let lines: Vec<_> = parts.iter().map(|(name, value)| format!("{name} {} {value}", value.len())).collect();
        digest(lines.join("\n").as_bytes())
    }
}

/// A scheduler of this cluster on a host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Scheduler {
    /// The [`SchedulerSpec::digest`] that it was made from.
    pub settings: String,
    /// Whether it runs, and would after a reboot.
    pub is_running: bool,
    /// Whether the bucket's keys can be read here, and differ from the ones that it was given.
    pub has_old_keys: bool,
    /// Whether a change of scheduler was cut short, so that more than one container, or a misnamed one, is here.
    pub is_unsettled: bool,
    /// Whether an older Quorate made it.
    pub is_outdated: bool,
    /// `None` if its settings can't be read.
    pub policy: Option<BackupPolicy>,
}

impl Scheduler {
    /// One that has just been started from this spec.
    pub fn running(spec: &SchedulerSpec) -> Self {
        Self {
            settings: spec.digest(),
            is_running: true,
            has_old_keys: false,
            is_unsettled: false,
            is_outdated: false,
            policy: Some(spec.backup.policy()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::Secret;

    fn spec() -> SchedulerSpec {
        let key = |text: &str| SecretSource::Inline(Secret::new(text));
        let bucket = Bucket {
            endpoint: "s3.example.test:9000".into(),
            name: "backups".into(),
            region: Some("eu".into()),
            folder: "etcd/prod".into(),
            keys: Some((key("access"), key("secret"))),
            ca: Some("pem".into()),
            proxy: None,
        };
        SchedulerSpec {
            cluster: ClusterId(1),
            cluster_name: "prod".into(),
            member: "etcd-a".into(),
            keys_dir: "/etc/quorate/0000000000000001".into(),
            trust: "abc".into(),
            client_port: 2379,
            backup: Backup {
                schedule: Some(Schedule { every_seconds: 3600, keep: Keep::Newest(6) }),
                bucket: Some(bucket),
                recipients: vec!["age1a".into()],
                image: "registry.example.test/quorate:1".parse().ok(),
                ..Backup::default()
            },
        }
    }

    fn changed(change: fn(&mut SchedulerSpec)) -> String {
        let mut spec = spec();
        change(&mut spec);
        spec.digest()
    }

    fn bucket(spec: &mut SchedulerSpec) -> &mut Bucket {
        spec.backup.bucket.as_mut().unwrap()
    }

    #[test]
    fn released_digests_stay_and_each_setting_gives_another() {
        let digests = [
            changed(|_| {}),
            changed(|it| it.cluster.0 = 2),
            changed(|it| it.member.push('b')),
            changed(|it| it.keys_dir.push('b')),
            changed(|it| it.trust.push('b')),
            changed(|it| it.client_port = 1),
            changed(|it| it.backup.schedule = Some(Schedule { every_seconds: 60, keep: Keep::Newest(6) })),
            changed(|it| it.backup.schedule = Some(Schedule { every_seconds: 60, keep: Keep::YoungerThanSeconds(6) })),
            changed(|it| it.backup.recipients.clear()),
            changed(|it| it.backup.host_folder.push('b')),
            changed(|it| it.backup.image = None),
            changed(|it| it.backup.timeout_seconds = 1),
            changed(|it| it.backup.bucket = None),
            changed(|it| bucket(it).endpoint.push('0')),
            changed(|it| bucket(it).name.push('b')),
            changed(|it| bucket(it).folder.clear()),
            changed(|it| bucket(it).region = None),
            changed(|it| bucket(it).keys = None),
            changed(|it| bucket(it).ca = None),
        ];
        assert_eq!(digests.iter().collect::<BTreeSet<_>>().len(), digests.len());
        assert_eq!(
            format!("{}\n", digests.join("\n")),
            include_str!("../../../../tests/fixtures/scheduler/digests-1.txt")
        );
    }

    #[test]
    fn each_later_setting_gives_another_digest() {
        let digests = [
            changed(|_| {}),
            changed(|it| it.backup.is_continuous = false),
            changed(|it| it.backup.keep_daily = 7),
            changed(|it| it.backup.keep_monthly = 7),
            changed(|it| it.backup.metrics_folder = Some("/a".into())),
        ];
        assert_eq!(digests.iter().collect::<BTreeSet<_>>().len(), digests.len());
    }

    #[test]
    fn secrets_and_the_clusters_name_are_no_part_of_the_digest() {
        let other_keys = |it: &mut SchedulerSpec| {
            bucket(it).keys = Some((SecretSource::Env("A".into()), SecretSource::Inline(Secret::new("other"))));
        };
        assert_eq!(changed(other_keys), spec().digest());
        assert_eq!(changed(|it| it.cluster_name.clear()), spec().digest());
    }
}
