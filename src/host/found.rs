//! Reads a member from its container or its service, with no state folder to say what to expect.

use quorate_adapters::pki::{self, MemberLeaves, Pair};
use quorate_core::model::{
    Code, Diagnostic, Identity, Installed, Keep, KeyPaths, Maker, Record, Schedule, Secret, Slot,
};

use super::key_folder::{KeyFolder, SIZE_LIMIT};
use super::{Host, observe};
use crate::config::{Setup, parse_flags};
use crate::docker::{Docker, Folder};

/// What a host's container shows.
pub struct Found {
    /// Of the container that has the member's name, else of one that is set aside.
    pub setup: Setup,
    /// The label of a container of Quorate's, if there is one.
    pub label: Option<Identity>,
    /// The containers that are neither Quorate's nor adopted yet.
    pub unmanaged: Vec<Installed>,
    pub records: Vec<Record>,
    /// The bundle that the container names, and then any later one that it is about to.
    pub bundles: Vec<String>,
    pub leaves: MemberLeaves,
    /// A client certificate that lies beside them.
    pub client: Option<Pair>,
    pub ca_key: Option<Secret>,
    /// What RKE's scheduler does, if it is here.
    pub schedule: Option<Schedule>,
    /// Whether that sends its snapshots to a bucket.
    pub uploads: bool,
    pub has_own_scheduler: bool,
}

/// The files that a member sees.
enum Files<'a> {
    Container(Folder<'a>),
    Host(&'a Docker),
}

impl Files<'_> {
    async fn text(&self, path: &str) -> Result<Option<String>, Diagnostic> {
        let files = match self {
            Self::Container(files) => files,
            Self::Host(docker) => return Box::pin(docker.host_file(path)).await,
        };
        let bytes = files.read_file(&files.resolve(path).await?, pki::LARGEST_FILE).await?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    async fn key(&self, path: &str) -> Result<Option<Secret>, Diagnostic> {
        Ok(self.text(path).await?.and_then(|key| pki::private_key(&key).ok()))
    }

    async fn pair(&self, cert: &str, key: &str) -> Result<Option<Pair>, Diagnostic> {
        let (cert, key) = (self.text(cert).await?, self.key(key).await?);
        Ok(cert.zip(key).map(|(cert, key)| Pair { cert: pki::bundle([cert.as_str()]), key }))
    }

    /// RKE and Kubespray keep it beside the CA's certificate as `NAME-key.pem`, and etcdadm as `NAME.key`.
    async fn ca_key(&self, ca: &str) -> Result<Option<Secret>, Diagnostic> {
        match ca.rsplit_once('.') {
            Some((stem, "pem")) => self.key(&format!("{stem}-key.pem")).await,
            Some((stem, _)) => self.key(&format!("{stem}.key")).await,
            None => Ok(None),
        }
    }
}

fn unreadable(what: &str) -> Diagnostic {
    Diagnostic::new(Code::CantAdopt, format!("{what} can't be read"))
}

impl Host {
    /// Who made each container that has a member's name.
    pub async fn makers(&self) -> Result<Vec<Maker>, Diagnostic> {
        Ok(self.docker.list().await?.installed.values().map(|container| container.maker).collect())
    }

    /// `None` if no container has a member's name, and systemd doesn't run this unit.
    pub async fn find(&self, keys_root: &str, unit: &str) -> Result<Option<Found>, Diagnostic> {
        let listing = self.docker.list().await?;
        let mut unmanaged: Vec<_> = listing.unmanaged().map(|(_, container)| container.clone()).collect();
        let mut slots = [Slot::Current, Slot::Previous].into_iter();
        let (container, files) = match slots.find_map(|slot| listing.installed.get(&slot)) {
            Some(it) if it.maker != Maker::Systemd => (it.clone(), Files::Container(self.docker.files_of(&it.id))),
            adopted => {
                let unit = adopted.map_or(unit, |service| &service.image);
                let Some(service) = Box::pin(self.docker.find_service(unit)).await? else { return Ok(None) };
                unmanaged.extend(adopted.is_none().then(|| service.clone()));
                (service, Files::Host(&self.docker))
            }
        };
        let setup = Setup::of(&container)?;

        let mut leaves = Vec::new();
        let mut bundles = Vec::new();
        for side in ["", "peer-"] {
            let [cert, key, ca] = ["cert-file", "key-file", "trusted-ca-file"].map(|flag| format!("{side}{flag}"));
            let (cert, key, ca) = (setup.tls_file(&cert)?, setup.tls_file(&key)?, setup.tls_file(&ca)?);
            leaves.push(files.pair(cert, key).await?.ok_or_else(|| unreadable(&format!("{cert} or its key")))?);
            let bundle = files.text(ca).await?.map(|text| pki::bundle([text.as_str()]));
            bundles.push(bundle.filter(|it| pki::fingerprint(it).is_some()).ok_or_else(|| unreadable(ca))?);
        }
        bundles.dedup_by_key(|bundle| pki::fingerprint(bundle));
        let ([server, peer], 1) = (&leaves[..], bundles.len()) else {
            let hint = "have both ports trust one file with both CAs first, one member at a time";
            return Err(Diagnostic::new(Code::CantAdopt, "its peers and its clients have different CAs").hint(hint));
        };
        let leaves = MemberLeaves { server: server.clone(), peer: peer.clone() };

        let label = listing.members.values().map(|it| &it.identity).find(|identity| !identity.is_foreign()).cloned();
        let beside = |name: &str| format!("{}/{name}", super::split(setup.value("cert-file").unwrap_or_default()).0);
        let client = if container.maker == Maker::Quorate { KeyPaths::CLIENT } else { pki::RKE_CLIENT };
        let client = files.pair(&beside(&format!("{client}.pem")), &beside(&format!("{client}-key.pem"))).await?;
        let (mut records, mut ca_key) = (Vec::new(), None);
        if let Some(Identity { instance, .. }) = label.as_ref().filter(|_| container.maker == Maker::Quorate) {
            let folder = KeyFolder(
                self.docker.files_of(&container.id).read(&instance.keys_dir, SIZE_LIMIT).await?.unwrap_or_default(),
            );
            records.extend(folder.record()?);
            let next = records.iter().filter_map(|record| folder.text(&KeyPaths::trust_name(&record.trust)));
            bundles.extend(next.map(|bundle| pki::bundle([bundle])));
        } else {
            ca_key = files.ca_key(setup.tls_file("trusted-ca-file")?).await?;
            if container.maker != Maker::Systemd {
                self.docker.suggest_image(&container.image);
            }
            if let Some(folder) = self.docker.open_folder(keys_root).await? {
                for folder in observe::by_cluster(folder.read("", SIZE_LIMIT).await?.unwrap_or_default()).values() {
                    records.extend(folder.record()?);
                }
            }
        }
        let schedule = listing.rke_scheduler.as_deref().map(rke_schedule);
        let uploads = listing.rke_scheduler.as_deref().is_some_and(rke_uploads);
        let has_own_scheduler = !listing.schedulers.is_empty();
        Ok(Some(Found {
            setup,
            label,
            unmanaged,
            records,
            bundles,
            leaves,
            client,
            ca_key,
            schedule,
            uploads,
            has_own_scheduler,
        }))
    }
}

/// Reads the command of RKE's scheduler.
fn rke_schedule(command: &str) -> Schedule {
    let flags = parse_flags(command.split_whitespace());
    let seconds = |name: &str| {
        let time: jiff::SignedDuration = flags.get(name)?.last()?.parse().ok()?;
        u64::try_from(time.as_secs()).ok().filter(|seconds| *seconds > 0)
    };
    Schedule {
        every_seconds: seconds("creation").unwrap_or(Schedule::USUAL_INTERVAL),
        keep: Keep::YoungerThanSeconds(seconds("retention").unwrap_or(Schedule::USUAL_AGE)),
    }
}

fn rke_uploads(command: &str) -> bool {
    command.split_whitespace().any(|word| ["--s3-backup", "--s3-backup=true"].contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rkes_schedule_is_read_from_its_command() {
        let read = rke_schedule("/opt/rke-tools/rke-etcd-backup etcd-backup save --retention=24h0m0s --creation=1h30m");
        assert_eq!(read, Schedule { every_seconds: 5400, keep: Keep::YoungerThanSeconds(86_400) });
        assert_eq!(rke_schedule("other --creation=0s").every_seconds, 43_200);
        assert_eq!(["--s3-backup=true", "--s3-backup=false"].map(rke_uploads), [true, false]);
    }
}
