//! Makes the static Pod, field for field as kubeadm does.

use std::net::{IpAddr, Ipv6Addr};

use k8s_openapi::api::core::v1::{
    Capabilities, Container, ContainerPort, HTTPGetAction, Pod, PodSecurityContext, PodSpec, Probe,
    ResourceRequirements, SeccompProfile, SecurityContext, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use quorate_core::model::{self, Address, Code, Diagnostic, EtcdVersion, Image};

use super::flags::{self, literal};
use super::objects::{host_folder, map, mount, quantities, read_only, unless_empty};
use super::patches::Patches;
use super::{Manifest, PodSettings, Run};

pub(super) const CLIENT_URLS: &str = "kubeadm.kubernetes.io/etcd.advertise-client-urls";
const METRICS_PORT: u16 = 2381;
const PROBE_PORT: &str = "probe-port";
/// What the priority class `system-node-critical` stands for.
const PRIORITY: i32 = 2_000_001_000;

/// How a member finds its cluster while it has no log.
#[derive(Clone, Copy)]
pub(super) enum Start<'a> {
    Alone,
    /// Each holds `NAME=URL` for every member, with commas between.
    Founding(&'a str),
    Joining(&'a str),
}

/// A node's Pod, but for how it starts.
pub struct Draft {
    pub(super) settings: PodSettings,
    image: Image,
    version: EtcdVersion,
    patches: Patches,
}

impl Draft {
    /// `current` is the manifest that the node has now.
    pub fn new(settings: PodSettings, current: Option<&Manifest>, run: &Run) -> Result<Self, Diagnostic> {
        if let Some((key, hint)) = settings.unsupported {
            return Err(Diagnostic::new(Code::Unsupported, format!("a Pod can't honour `{key}` in the cluster file"))
                .hint(hint));
        }
        if settings.needs_user && settings.run_as.is_none() {
            return Err(Diagnostic::new(
                Code::Usage,
                "the feature gate RootlessControlPlane is on, and Quorate makes no users",
            )
            .hint("name etcd's with `--run-as UID:GID`"));
        }
        let image = settings.image(current.and_then(Manifest::image).as_ref());
        let version = flags::version(&image, settings.version)?;
        if let Some(defect) = version.known_defect() {
            run.warn(&format!("avoid etcd {version}: {defect}"));
        }
        let patches = settings.patches.as_deref().map(|folder| Patches::read(folder, run)).transpose()?;
        Ok(Self { settings, image, version, patches: patches.unwrap_or_default() })
    }

    /// The version that a manifest of this draft runs. A patch may have changed its image.
    pub(super) fn version(&self, manifest: &Manifest) -> EtcdVersion {
        let patched = manifest.image().filter(|image| *image != self.image).and_then(|image| image.version());
        self.settings.version.or(patched).unwrap_or(self.version)
    }

    pub(super) fn manifest(&self, start: Start, run: &Run) -> Result<Manifest, Diagnostic> {
        let manifest = Manifest::new(self.patches.apply(self.pod(start)?, run)?)?;
        manifest.check(self.version(&manifest), run)?;
        manifest.guarded()
    }

    fn pod(&self, start: Start) -> Result<Pod, Diagnostic> {
        let PodSettings { node, etcd, run_as, .. } = &self.settings;
        let (mut volumes, mounts): (Vec<_>, Vec<_>) = self.volumes()?.into_iter().unzip();
        volumes.sort_by(|one, other| one.name.cmp(&other.name));
        let security = PodSecurityContext {
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".to_owned(), localhost_profile: None }),
            run_as_user: run_as.map(|owner| owner.uid.into()),
            run_as_group: run_as.map(|owner| owner.gid.into()),
            ..PodSecurityContext::default()
        };
        Ok(Pod {
            metadata: ObjectMeta {
                name: Some("etcd".to_owned()),
                namespace: Some("kube-system".to_owned()),
                labels: Some(map([("component", "etcd"), ("tier", "control-plane")])),
                annotations: Some(map([(CLIENT_URLS, &etcd.client_url(node))])),
                ..ObjectMeta::default()
            },
            spec: Some(PodSpec {
                containers: vec![Container { volume_mounts: Some(mounts), ..self.container(start)? }],
                host_network: Some(true),
                priority: Some(PRIORITY),
                priority_class_name: Some("system-node-critical".to_owned()),
                security_context: Some(security),
                volumes: Some(volumes),
                ..PodSpec::default()
            }),
            status: None,
        })
    }

    fn container(&self, start: Start) -> Result<Container, Diagnostic> {
        let command = self.command(start);
        let (port, listener) = self.metrics_listener(&command)?;
        let probe = |path: &str, delay, period, failures| Probe {
            http_get: Some(HTTPGetAction { path: Some(path.to_owned()), ..listener.clone() }),
            initial_delay_seconds: delay,
            period_seconds: Some(period),
            timeout_seconds: Some(15),
            failure_threshold: Some(failures),
            ..Probe::default()
        };
        let (live, ready) = probe_paths(self.version);
        let tries = i32::try_from(self.settings.start_time.as_secs().div_ceil(10)).unwrap_or(i32::MAX);
        Ok(Container {
            name: "etcd".to_owned(),
            image: Some(self.image.to_string()),
            image_pull_policy: Some("IfNotPresent".to_owned()),
            command: Some(command),
            env: unless_empty(self.settings.env.clone()),
            ports: Some(vec![ContainerPort {
                name: Some(PROBE_PORT.to_owned()),
                container_port: port.into(),
                protocol: Some("TCP".to_owned()),
                ..ContainerPort::default()
            }]),
            liveness_probe: Some(probe(live, Some(10), 10, 8)),
            readiness_probe: Some(probe(ready, None, 1, 3)),
            startup_probe: Some(probe(ready, Some(10), 10, tries.max(1))),
            resources: Some(self.resources()),
            security_context: self.settings.run_as.map(|_| SecurityContext {
                allow_privilege_escalation: Some(false),
                capabilities: Some(Capabilities { drop: Some(vec!["ALL".to_owned()]), add: None }),
                ..SecurityContext::default()
            }),
            ..Container::default()
        })
    }

    fn loopback(&self) -> Address {
        match self.settings.node.peer_address {
            Address::Ip(IpAddr::V6(_)) => Address::Ip(Ipv6Addr::LOCALHOST.into()),
            _ => Address::LOOPBACK,
        }
    }

    fn command(&self, start: Start) -> Vec<String> {
        let PodSettings { node, etcd, cert_dir, extra_args, .. } = &self.settings;
        let name = etcd.args.get("name").and_then(|values| values.last()).unwrap_or(&node.name);
        let members = match start {
            Start::Alone => format!("{name}={}", self.settings.peer_url()),
            Start::Founding(members) | Start::Joining(members) => literal(members),
        };
        let metrics = self.loopback().url(METRICS_PORT).replacen("https", "http", 1);
        let mut defaults = vec![
            ("data-dir", literal(&etcd.storage.data_root)),
            ("initial-cluster", members),
            ("listen-metrics-urls", etcd.metrics_urls.clone().unwrap_or(metrics)),
            ("snapshot-count", "10000".to_owned()),
        ];
        defaults.extend(matches!(start, Start::Joining(_)).then(|| ("initial-cluster-state", "existing".to_owned())));
        defaults.extend(etcd.storage.wal_root.as_ref().map(|root| ("wal-dir", literal(&format!("{root}/wal")))));
        // A name can't be bound, so such a member listens everywhere.
        if matches!(node.peer_address, Address::Ip(_)) {
            let mut urls = vec![self.loopback().url(etcd.client_port), etcd.client_url(node)];
            urls.dedup();
            defaults.extend([("listen-client-urls", urls.join(",")), ("listen-peer-urls", etcd.peer_url(node))]);
        }
        defaults.extend(flags::tls(&cert_dir.join("etcd")));
        defaults.extend(flags::checks(etcd, self.version));
        let mut command = vec!["etcd".to_owned()];
        command.extend(flags::flags(etcd, node, self.version, defaults));
        // The API server compacts for itself.
        if !etcd.args.keys().any(|name| name.starts_with("auto-compaction-")) {
            command.retain(|flag| !flag.starts_with("--auto-compaction-"));
        }
        // kubeadm sorts its own flags, and puts the user's after them as they were given.
        command.retain(|flag| !extra_args.iter().any(|(name, _)| flag.starts_with(&format!("--{name}="))));
        command.extend(extra_args.iter().map(|(name, value)| format!("--{name}={value}")));
        command
    }

    /// The port of the first metrics listener, and a request to it that lacks its path.
    fn metrics_listener(&self, command: &[String]) -> Result<(u16, HTTPGetAction), Diagnostic> {
        let variable = self.settings.env.iter().find(|it| it.name == model::variable("listen-metrics-urls"));
        let urls = flags::value(command, "listen-metrics-urls").or(variable.and_then(|it| it.value.as_deref()));
        let url = urls.and_then(|urls| urls.split(',').next()).unwrap_or_default();
        let (address, port) = Address::of_url(url.trim_end_matches('/')).ok_or_else(|| {
            Diagnostic::new(Code::BadFile, "`listen-metrics-urls` must begin with a URL that the kubelet can probe")
                .hint("write it as http://127.0.0.1:2381")
        })?;
        let request = HTTPGetAction {
            host: Some(address.to_string()),
            port: IntOrString::String(PROBE_PORT.to_owned()),
            scheme: Some(if url.starts_with("https") { "HTTPS" } else { "HTTP" }.to_owned()),
            ..HTTPGetAction::default()
        };
        Ok((port, request))
    }

    /// A request may not pass its limit.
    fn resources(&self) -> ResourceRequirements {
        let cpu = self.settings.etcd.nano_cpus.map(|nanos| (nanos / 1_000_000).max(1));
        let memory = self.settings.etcd.memory;
        let least_memory = memory.filter(|bytes| *bytes < 100 << 20).map_or("100Mi".to_owned(), |it| it.to_string());
        let requests = map([("cpu", &format!("{}m", cpu.unwrap_or(100).min(100))), ("memory", &least_memory)]);
        let limits = [
            cpu.map(|millis| ("cpu".to_owned(), format!("{millis}m"))),
            memory.map(|bytes| ("memory".to_owned(), bytes.to_string())),
        ];
        let limits = quantities(limits.into_iter().flatten());
        ResourceRequirements { requests: quantities(requests), limits, ..ResourceRequirements::default() }
    }

    fn volumes(&self) -> Result<Vec<(Volume, VolumeMount)>, Diagnostic> {
        let PodSettings { etcd, cert_dir, .. } = &self.settings;
        let same_path = |name, path: &str| (host_folder(name, path), mount(name, path));
        let mut volumes = vec![
            same_path("etcd-data", &etcd.storage.data_root),
            same_path("etcd-certs", &cert_dir.join("etcd").to_string_lossy()),
        ];
        volumes.extend(etcd.storage.wal_root.as_ref().map(|root| same_path("etcd-wal", root)));
        for (bind, number) in etcd.binds.iter().zip(1..) {
            let mut parts = bind.split(':');
            let (Some(source), Some(target)) = (parts.next().filter(|it| it.starts_with('/')), parts.next()) else {
                return Err(Diagnostic::new(
                    Code::Unsupported,
                    format!("a Pod can't mount the Docker volume in {bind:?}"),
                )
                .hint("give a host path in `extra_binds`"));
            };
            // Such a bind has moved the data, whose host folder is mounted already.
            if volumes.iter().any(|(_, mount)| mount.mount_path == target.trim_end_matches('/')) {
                continue;
            }
            let name = format!("bind-{number}");
            let mut volume = host_folder(&name, source);
            // It may be a file.
            volume.host_path.iter_mut().for_each(|path| path.type_ = None);
            let is_read_only = parts.any(|options| options.split(',').any(|option| option == "ro"));
            volumes.push((volume, if is_read_only { read_only(mount(&name, target)) } else { mount(&name, target) }));
        }
        Ok(volumes)
    }
}

/// For liveness and for readiness. A liveness check must not need a quorum, where the version allows it.
fn probe_paths(version: EtcdVersion) -> (&'static str, &'static str) {
    match version.minor() {
        (3, 4) if version.patch < 29 => ("/health?exclude=NOSPACE", "/health?exclude=NOSPACE"),
        (3, 5) if version.patch < 11 => ("/health?exclude=NOSPACE&serializable=true", "/health?exclude=NOSPACE"),
        _ => ("/livez", "/readyz"),
    }
}
