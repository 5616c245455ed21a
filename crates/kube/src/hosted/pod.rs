//! Makes a self-hosted Pod.

use std::collections::BTreeMap;
use std::path::Path;

use k8s_openapi::api::core::v1::{
    Affinity, Container, EmptyDirVolumeSource, EnvVar, EnvVarSource, ObjectFieldSelector, Pod, PodAffinityTerm,
    PodAntiAffinity, PodSpec, ResourceRequirements, SecretVolumeSource, Toleration, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};
use quorate_core::model::PROGRAM;
use quorate_core::model::{Access, Address, Code, Diagnostic, EtcdVersion, Image, Listen, Node, Settings};

use super::{LOCK_FOLDER, POD_IP, TLS, TOOLS, install};
use crate::objects::{host_folder, map, mount, quantities, read_only, unless_empty};
use crate::{Endpoint, Run, flags};

const DATA: &str = "/var/etcd";
/// Flags that the init container and the lock rely on, or that would act again at each restart.
const RESERVED: [&str; 8] = [
    "name",
    "data-dir",
    "wal-dir",
    "initial-advertise-peer-urls",
    "advertise-client-urls",
    "config-file",
    "force-new-cluster",
    "discovery",
];

pub enum Beginning {
    Found { token: String },
    Join(Vec<Endpoint>),
}

/// Where the Pod may run, with what, and whose it is.
#[derive(Default)]
pub struct Placement {
    pub requests: Vec<(String, String)>,
    pub limits: Vec<(String, String)>,
    pub node_selector: Vec<(String, String)>,
    pub tolerations: Vec<Toleration>,
    pub owner: Option<OwnerReference>,
}

pub struct HostedPod {
    /// These three are DNS labels.
    pub name: String,
    pub cluster: String,
    pub namespace: String,
    pub beginning: Beginning,
    pub image: Image,
    pub version: Option<EtcdVersion>,
    pub quorate_image: Image,
    pub secret: String,
    pub args: Vec<(String, String)>,
    pub placement: Placement,
}

impl HostedPod {
    pub fn pod(&self, run: &Run) -> Result<Pod, Diagnostic> {
        let version = flags::version(&self.image, self.version)?;
        let etcd = self.etcd(version)?;
        flags::check(self.args.iter().map(|(name, value)| (&**name, &**value)), version, run)?;
        let Placement { node_selector, tolerations, owner, .. } = &self.placement;
        let mut init = vec![self.helper("install", &["install"], vec![mount("quorate", TOOLS)])];
        if let Some(endpoints) = self.endpoints() {
            let (name, data) = (format!("--name={}", self.name), format!("--data-dir={}", self.data_dir()));
            let words = ["add-member", &name, &data, &format!("--etcd-version={version}"), &endpoints];
            let mounts = vec![read_only(mount("etcd-data", DATA)), read_only(mount("etcd-tls", TLS))];
            init.push(Container { env: Some(vec![pod_ip()]), ..self.helper("add-member", &words, mounts) });
        }
        Ok(Pod {
            metadata: ObjectMeta {
                name: Some(self.name.clone()),
                namespace: Some(self.namespace.clone()),
                labels: Some(map([("app", "etcd"), ("etcd_node", &self.name), ("etcd_cluster", &self.cluster)])),
                annotations: Some(map([
                    ("checkpointer.alpha.coreos.com/checkpoint", "true"),
                    ("etcd.version", &version.to_string()),
                ])),
                owner_references: owner.clone().map(|owner| vec![owner]),
                ..ObjectMeta::default()
            },
            spec: Some(PodSpec {
                init_containers: Some(init),
                containers: vec![etcd],
                volumes: Some(self.volumes()),
                host_network: Some(true),
                restart_policy: Some("Always".to_owned()),
                automount_service_account_token: Some(false),
                // A Service called etcd would set ETCD_* variables.
                enable_service_links: Some(false),
                affinity: Some(apart_from_other_members()),
                node_selector: unless_empty(node_selector.iter().cloned().collect()),
                tolerations: unless_empty(tolerations.clone()),
                ..PodSpec::default()
            }),
            status: None,
        })
    }

    fn data_dir(&self) -> String {
        format!("{DATA}/{}/{}", self.namespace, self.name)
    }

    fn endpoints(&self) -> Option<String> {
        let Beginning::Join(endpoints) = &self.beginning else { return None };
        Some(format!("--endpoints={}", endpoints.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(",")))
    }

    /// An init container with less than etcd's resources would lower the Pod's class of service.
    fn container(&self, name: &str, image: &Image, command: Vec<String>, mounts: Vec<VolumeMount>) -> Container {
        let (requests, limits) =
            (quantities(self.placement.requests.clone()), quantities(self.placement.limits.clone()));
        Container {
            name: name.to_owned(),
            image: Some(image.to_string()),
            // A node must be able to start its member while no registry answers.
            image_pull_policy: Some("IfNotPresent".to_owned()),
            command: Some(command),
            volume_mounts: Some(mounts),
            resources: unless_empty(ResourceRequirements { requests, limits, ..ResourceRequirements::default() }),
            ..Container::default()
        }
    }

    fn helper(&self, name: &str, words: &[&str], mounts: Vec<VolumeMount>) -> Container {
        let command = [PROGRAM, "pod"].iter().chain(words).map(|word| (*word).to_owned()).collect();
        self.container(name, &self.quorate_image, command, mounts)
    }

    /// It declares no ports, or the scheduler would fail a second copy instead of letting it wait.
    fn etcd(&self, version: EtcdVersion) -> Result<Container, Diagnostic> {
        let mut command = install::command();
        command.extend(["pod", "supervise"].map(str::to_owned));
        command.extend(self.endpoints());
        command.extend(["--", "/usr/local/bin/etcd"].map(str::to_owned));
        command.extend(self.flags(version)?);
        let mounts = vec![
            mount("etcd-data", DATA),
            mount("var-lock", LOCK_FOLDER),
            read_only(mount("etcd-tls", TLS)),
            read_only(mount("quorate", TOOLS)),
        ];
        Ok(Container { env: Some(vec![pod_ip()]), ..self.container("etcd", &self.image, command, mounts) })
    }

    fn flags(&self, version: EtcdVersion) -> Result<Vec<String>, Diagnostic> {
        let mut args = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in &self.args {
            if !flags::is_name(name) || RESERVED.contains(&name.as_str()) || name.starts_with("initial-cluster") {
                return Err(Diagnostic::new(Code::Usage, format!("{name:?} is no flag that --extra-arg can set"))
                    .hint("give a flag's name without dashes; the member's name, folders and URLs are Quorate's"));
            }
            args.entry(name.clone()).or_default().push(flags::literal(value));
        }
        let settings = Settings { args, ..Settings::default() };
        let peer_address = Address::Name(format!("$({POD_IP})"));
        let node =
            Node { name: self.name.clone(), access: Access::default(), peer_address, listen: Listen::PeerAddress };
        let mut defaults = vec![
            ("data-dir", self.data_dir()),
            ("listen-client-urls", format!("{},{}", settings.client_url(&node), Address::LOOPBACK.url(2379))),
            ("listen-peer-urls", settings.peer_url(&node)),
            ("initial-cluster", format!("{}={}", self.name, settings.peer_url(&node))),
            ("metrics", "extensive".to_owned()),
        ];
        defaults.extend(match &self.beginning {
            Beginning::Found { token } => {
                vec![("initial-cluster-state", "new".to_owned()), ("initial-cluster-token", flags::literal(token))]
            }
            Beginning::Join(_) => vec![("initial-cluster-state", "existing".to_owned())],
        });
        defaults.extend(flags::tls(Path::new(TLS)));
        defaults.extend(flags::checks(&settings, version));
        Ok(flags::flags(&settings, &node, version, defaults))
    }

    fn volumes(&self) -> Vec<Volume> {
        let named = |name: &str| Volume { name: name.to_owned(), ..Volume::default() };
        let secret = SecretVolumeSource { secret_name: Some(self.secret.clone()), ..SecretVolumeSource::default() };
        vec![
            host_folder("etcd-data", DATA),
            host_folder("var-lock", LOCK_FOLDER),
            Volume { secret: Some(secret), ..named("etcd-tls") },
            Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..named("quorate") },
        ]
    }
}

fn pod_ip() -> EnvVar {
    let field = ObjectFieldSelector { api_version: Some("v1".to_owned()), field_path: "status.podIP".to_owned() };
    let source = EnvVarSource { field_ref: Some(field), ..EnvVarSource::default() };
    EnvVar { name: POD_IP.to_owned(), value_from: Some(source), ..EnvVar::default() }
}

/// Of any cluster and in any namespace, since they would all want the host's ports.
fn apart_from_other_members() -> Affinity {
    let term = PodAffinityTerm {
        label_selector: Some(LabelSelector { match_labels: Some(map([("app", "etcd")])), ..LabelSelector::default() }),
        namespace_selector: Some(LabelSelector::default()),
        topology_key: "kubernetes.io/hostname".to_owned(),
        ..PodAffinityTerm::default()
    };
    let apart = PodAntiAffinity {
        required_during_scheduling_ignored_during_execution: Some(vec![term]),
        ..PodAntiAffinity::default()
    };
    Affinity { pod_anti_affinity: Some(apart), ..Affinity::default() }
}
