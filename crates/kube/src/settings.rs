//! What one node's static Pod should be, from whichever file describes it.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::api::core::v1::EnvVar;
use quorate_core::model::{
    Address, Certificates, Code, Diagnostic, EtcdVersion, Image, ImageChoice, Node, Owner, Settings, Spec,
};

use super::flags::literal;
use super::objects::variable;

pub const CERT_DIR: &str = "/etc/kubernetes/pki";
pub(super) const START_TIME: Duration = Duration::from_secs(240);

#[derive(Clone)]
pub struct PodSettings {
    pub(super) node: Node,
    /// Its flags are as a Pod has them, with `$$` for `$`. The data is in its roots themselves.
    pub(super) etcd: Settings,
    /// The flags of kubeadm's `extraArgs`, in their order.
    pub(super) extra_args: Vec<(String, String)>,
    pub(super) env: Vec<EnvVar>,
    pub(super) image: ImageChoice,
    /// The image is only what a version of Kubernetes implies, so a member that runs a later one keeps it.
    pub(super) is_image_implied: bool,
    pub(super) version: Option<EtcdVersion>,
    pub cert_dir: PathBuf,
    pub(super) server_names: BTreeSet<Address>,
    pub(super) peer_names: BTreeSet<Address>,
    /// How long the kubelet gives etcd to become ready.
    pub(super) start_time: Duration,
    pub(super) patches: Option<PathBuf>,
    pub(super) run_as: Option<Owner>,
    /// The file asks for a user other than root, and names none.
    pub(super) needs_user: bool,
    /// A key of the file that no Pod can honour, and what to do about it.
    pub(super) unsupported: Option<(&'static str, &'static str)>,
}

/// Flags, which win over the file.
#[derive(Default)]
pub struct Overrides {
    /// Counts only with kubeadm's file. In `cluster.yml` it chooses the node.
    pub name: Option<String>,
    pub address: Option<IpAddr>,
    pub cert_dir: Option<PathBuf>,
    pub image: Option<Image>,
    pub version: Option<EtcdVersion>,
    pub patches: Option<PathBuf>,
    pub run_as: Option<Owner>,
}

impl PodSettings {
    pub fn of_node(spec: &Spec, node: &Node, overrides: &Overrides) -> Result<Self, Diagnostic> {
        let mut etcd = spec.settings.clone();
        etcd.args.values_mut().flatten().for_each(|value| *value = literal(value));
        let mut names = etcd.extra_names.clone();
        names.extend(
            [node.access.address.as_str(), node.name.trim_start_matches("etcd-")].iter().flat_map(|it| it.parse()),
        );
        Self {
            node: Node {
                peer_address: overrides.address.map_or(node.peer_address.clone(), Address::Ip),
                ..node.clone()
            },
            env: etcd.env.iter().map(|(name, value)| variable(name, &literal(value.expose()))).collect(),
            image: spec.image.clone(),
            is_image_implied: false,
            version: None,
            cert_dir: CERT_DIR.into(),
            server_names: names.clone(),
            peer_names: names,
            start_time: START_TIME,
            patches: None,
            run_as: Some(etcd.owner).filter(|owner| *owner != Owner::default()),
            needs_user: false,
            unsupported: unsupported(spec),
            extra_args: Vec::new(),
            etcd,
        }
        .overridden(overrides)
    }

    pub(super) fn overridden(mut self, overrides: &Overrides) -> Result<Self, Diagnostic> {
        if let Some(image) = &overrides.image {
            (self.image, self.is_image_implied) = (ImageChoice::Named(image.clone()), false);
        }
        let cert_dir = std::path::absolute(overrides.cert_dir.as_ref().unwrap_or(&self.cert_dir));
        let cert_dir = cert_dir.ok().filter(|path| path.to_str().is_some());
        let cert_dir = cert_dir.ok_or_else(|| Diagnostic::new(Code::Usage, "--cert-dir must be a path in UTF-8"))?;
        self.cert_dir = cert_dir.components().collect();
        self.version = overrides.version;
        self.patches = overrides.patches.clone().or(self.patches);
        self.run_as = overrides.run_as.or(self.run_as);
        Ok(self)
    }

    /// The image to run, given the one in the manifest now.
    pub(super) fn image(&self, running: Option<&Image>) -> Image {
        let wanted = self.image.resolve(running);
        if self.is_image_implied && running.is_some_and(|running| running.version() > wanted.version()) {
            ImageChoice::Repository(wanted).resolve(running)
        } else {
            wanted
        }
    }

    pub fn peer_url(&self) -> String {
        let given = self.etcd.args.get("initial-advertise-peer-urls").and_then(|values| values.last());
        given.cloned().unwrap_or_else(|| self.etcd.peer_url(&self.node))
    }
}

fn unsupported(spec: &Spec) -> Option<(&'static str, &'static str)> {
    let keys = [
        (
            !(spec.backup.schedule.is_none() || spec.backup.is_default)
                || spec.backup.bucket.is_some()
                || (spec.backup.explicit.recipients && !spec.backup.recipients.is_empty()),
            "backup_config",
            "remove the keys for snapshots, and back up with `etcdctl snapshot save`",
        ),
        (
            spec.certificates != Certificates::default(),
            "certificates",
            "remove it, and put your own CA or certificates into the folder that `--cert-dir` names",
        ),
        (spec.clients.is_some(), "clients", "remove it, and set users up with etcdctl"),
        (spec.image_archive.is_some(), "image_archive", "remove it, and load the image into the container runtime"),
        (
            spec.registries.iter().any(|registry| registry.password.is_some()),
            "private_registries",
            "remove the login, and give it to the container runtime",
        ),
    ];
    keys.into_iter().find(|(is_set, ..)| *is_set).map(|(_, key, hint)| (key, hint))
}

pub fn host_name() -> String {
    whoami::fallible::hostname().unwrap_or_default().to_lowercase()
}

/// This machine's address towards its default IPv4 gateway. No packet is sent.
pub(super) fn default_address() -> Option<IpAddr> {
    let routes = std::fs::read_to_string("/proc/net/route").ok()?;
    let default = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "00000000", gateway, _, _, _, metric, "00000000", ..] => {
            Some((metric.parse::<u32>().ok()?, u32::from_str_radix(gateway, 16).ok()?))
        }
        _ => None,
    };
    let (_, gateway) = routes.lines().filter_map(default).min()?;
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect((Ipv4Addr::from(gateway.to_ne_bytes()), 9)).ok()?;
    Some(socket.local_addr().ok()?.ip()).filter(|ip| !ip.is_loopback())
}
