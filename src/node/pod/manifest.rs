//! A static Pod's manifest, ours or kubeadm's: what it says of its member, and its file.

use std::fs::File;
use std::io::ErrorKind;
use std::net::{IpAddr, TcpListener};
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{Container, Pod};

use super::data::Data;
use super::{Endpoint, flags, yaml};
use crate::files;
use crate::model::{self, Address, Code, EtcdVersion, Image, Trouble};

/// Facts are read from the finished Pod, because extra arguments and patches may have changed any of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub pod: Pod,
    etcd: Container,
    words: Vec<String>,
}

impl Manifest {
    pub(super) fn new(mut pod: Pod) -> Result<Self, Trouble> {
        pod.status = None;
        let etcd = pod.spec.iter().flat_map(|spec| &spec.containers).find(|container| container.name == "etcd");
        let etcd = etcd.cloned().ok_or_else(|| {
            Trouble::new(Code::BadFile, "the Pod has no container called etcd")
                .hint("a merge patch replaces a whole list; a strategic one merges into it")
        })?;
        let words = etcd.command.iter().chain(&etcd.args).flatten().cloned().collect();
        Ok(Self { pod, etcd, words })
    }

    /// Fails if etcd would not start, or would lose its data with its container.
    pub(super) fn check(&self, version: EtcdVersion) -> Result<(), Trouble> {
        flags::check_known(flags::parse(&self.words).map(|(name, _)| name), version)?;
        for flag in ["initial-advertise-peer-urls", "advertise-client-urls"] {
            if self.urls(flag).is_empty() {
                return Err(Trouble::new(Code::BadFile, format!("the Pod's `--{flag}` names no address and port"))
                    .hint("check the extra arguments and patches; a merge patch replaces the whole container"));
            }
        }
        self.data().map(drop)
    }

    /// An option's value, from a flag or from its variable.
    pub(super) fn option(&self, flag: &str) -> Option<String> {
        let variable = self.etcd.env.iter().flatten().rfind(|variable| variable.name == model::variable(flag));
        let value = flags::value(&self.words, flag).or(variable.and_then(|variable| variable.value.as_deref()));
        value.map(|value| value.replace("$$", "$"))
    }

    pub(super) fn urls(&self, flag: &str) -> Vec<Endpoint> {
        let urls = self.option(flag).unwrap_or_default();
        let found = urls.split(',').filter_map(|url| Address::of_url(url.trim_end_matches('/')));
        found.map(|(address, port)| Endpoint { address, port }).collect()
    }

    pub fn name(&self) -> String {
        self.option("name").unwrap_or_else(|| "default".to_owned())
    }

    /// Several have commas between them.
    pub fn peer_url(&self) -> String {
        self.option("initial-advertise-peer-urls").unwrap_or_default()
    }

    pub fn endpoints(&self) -> Vec<Endpoint> {
        self.urls("advertise-client-urls")
    }

    pub(super) fn image(&self) -> Option<Image> {
        self.etcd.image.as_ref()?.parse().ok()
    }

    /// The host's folder that holds `etcd/ca.crt`.
    pub fn cert_dir(&self) -> Option<PathBuf> {
        let ca = self.host_path(Path::new(&self.option("trusted-ca-file")?))?;
        ca.ancestors().nth(2).filter(|_| ca.ends_with("etcd/ca.crt")).map(Path::to_owned)
    }

    pub(super) fn is_of_a_joiner(&self) -> bool {
        self.option("initial-cluster-state").is_some_and(|state| state == "existing")
    }

    /// Where the member's data is on the host.
    pub(super) fn data(&self) -> Result<Data, Trouble> {
        let on_host = |flag: &str| {
            self.option(flag).and_then(|path| self.host_path(Path::new(&path))).ok_or_else(|| {
                Trouble::new(
                    Code::BadFile,
                    format!("the Pod's `--{flag}` is on no host path, so the data would be lost"),
                )
                .hint("move the data with `etcd.local.dataDir`, or add a volume with a patch")
            })
        };
        Ok(Data::new(on_host("data-dir")?, self.option("wal-dir").map(|_| on_host("wal-dir")).transpose()?))
    }

    fn host_path(&self, path: &Path) -> Option<PathBuf> {
        let mounts = self.etcd.volume_mounts.iter().flatten();
        let covering = mounts.filter_map(|mount| Some((mount, path.strip_prefix(&mount.mount_path).ok()?)));
        let (mount, rest) = covering.min_by_key(|(_, rest)| rest.components().count())?;
        let volume = self.pod.spec.as_ref()?.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
        let root = Path::new(&volume.host_path.as_ref()?.path).join(mount.sub_path.as_deref().unwrap_or_default());
        Some(root.join(rest).components().collect())
    }

    /// A port of the member's that something listens on.
    pub(super) fn port_in_use(&self) -> Option<Endpoint> {
        let is_in_use =
            |ip: IpAddr, port| TcpListener::bind((ip, port)).is_err_and(|it| it.kind() == ErrorKind::AddrInUse);
        let listeners = ["listen-peer-urls", "listen-client-urls", "listen-metrics-urls"].map(|flag| self.urls(flag));
        listeners.into_iter().flatten().find(|it| matches!(it.address, Address::Ip(ip) if is_in_use(ip, it.port)))
    }

    pub(super) fn check_ports(&self) -> Result<(), Trouble> {
        self.port_in_use().map_or(Ok(()), |Endpoint { address, port }| {
            Err(Trouble::new(Code::HostsNotReady, format!("port {port} of {address} is in use"))
                .hint("stop what listens there; it may be another etcd"))
        })
    }

    /// Fails if this manifest would leave the data of `current` behind.
    pub(super) fn check_follows(&self, current: &Self) -> Result<(), Trouble> {
        let (old, new) = (current.data()?, self.data()?);
        // A copy of a running member's data lacks what has been written since.
        let is_stale_copy =
            old.log.canonicalize().ok() != new.log.canonicalize().ok() && current.port_in_use().is_some();
        if old.has_log()? && (is_stale_copy || !new.has_log()?) {
            let message =
                format!("the member's log is in {}, and would be in {}", old.log.display(), new.log.display());
            return Err(Trouble::new(Code::DataLost, message)
                .hint("keep the folder, or stop the Pod and move the data there first"));
        }
        Ok(())
    }
}

/// `etcd.yaml` in the kubelet's folder, which no other run changes while this lives.
pub struct ManifestFile {
    folder: PathBuf,
    lock: Option<File>,
    /// What it held at first.
    pub current: Option<Manifest>,
    text: Option<String>,
}

impl ManifestFile {
    pub fn lock(folder: &Path) -> Result<Self, Trouble> {
        let lock = files::lock(folder)?;
        Ok(Self { lock, ..Self::read(folder)? })
    }

    /// For a run that changes nothing.
    pub fn read(folder: &Path) -> Result<Self, Trouble> {
        let mut file = Self { folder: folder.to_owned(), lock: None, current: None, text: None };
        let name = file.path().display().to_string();
        file.text = files::read(&file.path())?;
        let parse = |text: &String| {
            let document = yaml::parse(text.as_bytes(), &name)?.into_iter().next().unwrap_or_default();
            let pod = serde_json::from_value(document).map_err(|_| Trouble::new(Code::BadFile, "it is no Pod"));
            pod.and_then(Manifest::new).map_err(|trouble| Trouble::new(Code::BadFile, trouble.message).at(&name))
        };
        let current = file.text.as_ref().map(parse).transpose();
        file.current = current.map_err(|trouble| trouble.hint("mend the file, or move it out of the folder"))?;
        Ok(file)
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join("etcd.yaml")
    }

    /// Makes the folder, so that a run fails early if it can't.
    pub(super) fn prepare(&mut self) -> Result<(), Trouble> {
        if self.lock.is_none() {
            files::make_folder(&self.folder, 0o700)?;
            self.lock = files::lock(&self.folder)?;
        }
        Ok(())
    }

    pub(super) fn write(&self, manifest: &Manifest) -> Result<(), Trouble> {
        files::write(&self.path(), yaml::write(&manifest.pod)?, files::PRIVATE)
    }

    pub(super) fn put_back(&self) -> Result<(), Trouble> {
        self.text.as_ref().map_or_else(|| self.delete(), |text| files::write(&self.path(), text, files::PRIVATE))
    }

    pub(super) fn delete(&self) -> Result<(), Trouble> {
        files::delete(&self.path())
    }
}
