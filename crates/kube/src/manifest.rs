//! A static Pod's manifest, ours or kubeadm's: what it says of its member, and its file.

use std::fs::File;
use std::io::ErrorKind;
use std::net::{IpAddr, TcpListener};
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{Container, Pod};
use quorate_adapters::files;
use quorate_core::model::{self, Address, Code, Diagnostic, EtcdVersion, Image, options};

use super::data::Data;
use super::{Endpoint, Run, flags, guard, yaml};

/// Facts are read from the finished Pod, because extra arguments and patches may have changed any of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub pod: Pod,
    etcd: Container,
    words: Vec<String>,
}

impl Manifest {
    pub(super) fn new(mut pod: Pod) -> Result<Self, Diagnostic> {
        pod.status = None;
        let etcd = pod.spec.iter().flat_map(|spec| &spec.containers).find(|container| container.name == "etcd");
        let etcd = etcd.cloned().ok_or_else(|| {
            Diagnostic::new(Code::BadFile, "the Pod has no container called etcd")
                .hint("a merge patch replaces a whole list; a strategic one merges into it")
        })?;
        let words = etcd.command.iter().chain(&etcd.args).flatten().cloned().collect();
        Ok(Self { pod, etcd, words })
    }

    /// Fails if etcd would not start, or would lose its data with its container.
    pub(super) fn check(&self, version: EtcdVersion, run: &Run) -> Result<(), Diagnostic> {
        let variables = self.etcd.env.iter().flatten().filter_map(|it| Some((&*it.name, it.value.as_deref()?)));
        let variables = variables.filter(|(name, value)| model::flag_of(name).is_some() && !value.is_empty());
        flags::check(flags::parse(&self.words).chain(variables), version, run)?;
        for flag in ["initial-advertise-peer-urls", "advertise-client-urls"] {
            if self.urls(flag).is_empty() {
                return Err(Diagnostic::new(Code::BadFile, format!("the Pod's `--{flag}` names no address and port"))
                    .hint("check the extra arguments and patches; a merge patch replaces the whole container"));
            }
        }
        self.data().map(drop)
    }

    /// Fails if a database of this size would raise the quota's alarm, which stops the whole cluster's writes.
    pub(super) fn check_quota(&self, size: Option<u64>) -> Result<(), Diagnostic> {
        let given = self.option(options::QUOTA);
        let quota = options::quota(given.as_deref());
        match size.filter(|size| *size >= quota && !given.is_some_and(|it| it.contains("$("))) {
            Some(size) => Err(Diagnostic::new(
                Code::Quota,
                format!("the Pod's quota is {quota} bytes, and the database has {size}"),
            )
            .hint("set a higher `quota-backend-bytes`, or compact and defragment first")),
            None => Ok(()),
        }
    }

    fn edited(&self, edit: impl FnOnce(&mut Container)) -> Result<Self, Diagnostic> {
        let mut pod = self.pod.clone();
        let mut containers = pod.spec.iter_mut().flat_map(|spec| &mut spec.containers);
        if let Some(etcd) = containers.find(|it| it.name == self.etcd.name) {
            edit(etcd);
        }
        Self::new(pod)
    }

    /// The same Pod, which if it is a founder's can't start without its log's folder.
    pub(super) fn guarded(&self) -> Result<Self, Diagnostic> {
        let in_data = || Path::new(&self.option("data-dir").unwrap_or_default()).join("member/wal");
        let log: PathBuf = self.option("wal-dir").map_or_else(in_data, PathBuf::from).components().collect();
        self.edited(|etcd| {
            if !self.is_of_a_joiner() {
                guard::add(etcd.command.iter_mut().chain(&mut etcd.args).flatten(), &log);
            }
        })
    }

    /// The same Pod, with this value for a flag.
    pub(super) fn with_flag(&self, flag: &str, value: &str) -> Result<Self, Diagnostic> {
        self.edited(|etcd| {
            if self.option(flag).as_deref() != Some(value) {
                etcd.env.iter_mut().for_each(|all| all.retain(|it| it.name != model::variable(flag)));
                let words = if etcd.args.is_some() { &mut etcd.args } else { &mut etcd.command };
                words.get_or_insert_default().push(format!("--{flag}={value}"));
            }
        })
    }

    /// Whether the two differ in nothing but the order of flags with different names.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let sorted = |manifest: &Self| {
            manifest.edited(|etcd| {
                let flags = etcd.command.as_mut().and_then(|command| command.get_mut(1..)).unwrap_or_default();
                if flags.iter().all(|flag| flag.contains('=')) {
                    flags.sort_by(|one, other| one.split('=').next().cmp(&other.split('=').next()));
                }
            })
        };
        sorted(self) == sorted(other)
    }

    /// The names of its flags and variables, less those that a later etcd has renamed.
    pub(super) fn options(&self) -> impl Iterator<Item = &str> {
        let names = flags::parse(&self.words).map(|(name, _)| name).filter(|name| !name.starts_with("experimental-"));
        names.chain(self.etcd.env.iter().flatten().map(|variable| variable.name.as_str()))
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
    pub(super) fn data(&self) -> Result<Data, Diagnostic> {
        let on_host = |flag: &str| {
            self.option(flag).and_then(|path| self.host_path(Path::new(&path))).ok_or_else(|| {
                Diagnostic::new(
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

    pub(super) fn check_ports(&self) -> Result<(), Diagnostic> {
        self.port_in_use().map_or(Ok(()), |Endpoint { address, port }| {
            Err(Diagnostic::new(Code::HostsNotReady, format!("port {port} of {address} is in use"))
                .hint("stop what listens there; it may be another etcd"))
        })
    }

    /// Fails if this manifest would leave the data of `current` behind.
    pub(super) fn check_follows(&self, current: &Self) -> Result<(), Diagnostic> {
        let (old, new) = (current.data()?, self.data()?);
        // A copy of a running member's data lacks what has been written since.
        let is_stale_copy =
            old.log.canonicalize().ok() != new.log.canonicalize().ok() && current.port_in_use().is_some();
        if old.has_log()? && (is_stale_copy || !new.has_log()?) {
            let message =
                format!("the member's log is in {}, and would be in {}", old.log.display(), new.log.display());
            return Err(Diagnostic::new(Code::DataLost, message)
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
    pub fn lock(folder: &Path) -> Result<Self, Diagnostic> {
        let lock = files::lock(folder)?;
        Ok(Self { lock, ..Self::read(folder)? })
    }

    /// For a run that changes nothing.
    pub fn read(folder: &Path) -> Result<Self, Diagnostic> {
        let mut file = Self { folder: folder.to_owned(), lock: None, current: None, text: None };
        let name = file.path().display().to_string();
        file.text = files::read(&file.path())?;
        let parse = |text: &String| {
            let document = yaml::parse(text.as_bytes(), &name)?.into_iter().next().unwrap_or_default();
            let pod = serde_json::from_value(document).map_err(|_| Diagnostic::new(Code::BadFile, "it is no Pod"));
            pod.and_then(Manifest::new)
                .map_err(|diagnostic| Diagnostic::new(Code::BadFile, diagnostic.message).at(&name))
        };
        let current = file.text.as_ref().map(parse).transpose();
        file.current = current.map_err(|diagnostic| diagnostic.hint("fix the file, or move it out of the folder"))?;
        Ok(file)
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join("etcd.yaml")
    }

    /// Makes the folder, so that a run fails early if it can't.
    pub(super) fn prepare(&mut self) -> Result<(), Diagnostic> {
        if self.lock.is_none() {
            files::make_folder(&self.folder, 0o700)?;
            self.lock = files::lock(&self.folder)?;
        }
        Ok(())
    }

    pub(super) fn write(&self, manifest: &Manifest) -> Result<(), Diagnostic> {
        files::write(&self.path(), yaml::write(&manifest.pod)?, files::PRIVATE)
    }

    pub(super) fn put_back(&self) -> Result<(), Diagnostic> {
        self.text.as_ref().map_or_else(|| self.delete(), |text| files::write(&self.path(), text, files::PRIVATE))
    }

    pub(super) fn delete(&self) -> Result<(), Diagnostic> {
        files::delete(&self.path())
    }
}
