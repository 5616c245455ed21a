//! Reads what kubeadm's config, v1beta3 or v1beta4, says of a node's local etcd.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use k8s_openapi::api::core::v1::EnvVar;
use quorate_core::model::{Access, Address, Code, Diagnostic, Image, ImageChoice, Listen, Node, Secret, Settings};
use serde_json::Value;

use super::settings::{CERT_DIR, START_TIME, default_address, host_name};
use super::yaml::{self, Field};
use super::{Overrides, PodSettings};

const GROUP: &str = "kubeadm.k8s.io/";
const CLUSTER: &str = "ClusterConfiguration";
const INIT: &str = "InitConfiguration";
const JOIN: &str = "JoinConfiguration";
const LOCAL_KEYS: [&str; 7] =
    ["dataDir", "extraArgs", "extraEnvs", "imageRepository", "imageTag", "peerCertSANs", "serverCertSANs"];

/// The tags that kubeadm gives, each with the first minor version of Kubernetes that gets it.
const TAGS: &[(u32, &str)] = &[(0, "3.5.24-0"), (34, "3.6.5-0"), (35, "3.6.6-0"), (36, "3.6.8-0"), (37, "3.7.0-0")];

/// kubeadm's documents by their kind, each with the name of its file.
pub struct KubeadmConfig {
    file: String,
    documents: BTreeMap<String, (String, Value)>,
}

impl KubeadmConfig {
    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        Self::of(&path.display().to_string(), yaml::read(path)?)
    }

    pub(super) fn of(file: &str, documents: Vec<Value>) -> Result<Self, Diagnostic> {
        let mut config = Self { file: file.to_owned(), documents: BTreeMap::new() };
        config.add(file, documents)?;
        if config.documents.is_empty() {
            return Err(Diagnostic::new(
                Code::BadFile,
                format!("{file} has no {CLUSTER}, {INIT} or {JOIN} of kubeadm's"),
            )
            .hint("name the file that `kubeadm --config` takes; a cluster.yml goes with `--config`"));
        }
        config.cluster()?;
        Ok(config)
    }

    pub(super) fn add(&mut self, file: &str, documents: Vec<Value>) -> Result<(), Diagnostic> {
        for document in documents {
            let root = Field::root(file, &document);
            let version = root.text_at("apiVersion")?.and_then(|text| text.strip_prefix(GROUP));
            let kind = root.text_at("kind")?.filter(|kind| [CLUSTER, INIT, JOIN].contains(kind));
            let Some(kind) = kind.map(str::to_owned) else { continue };
            if !matches!(version, Some("v1beta3" | "v1beta4")) {
                let fault = format!("of the {kind} must be {GROUP}v1beta3 or v1beta4");
                return Err(root.at("apiVersion")?.wrong(&fault).hint("`kubeadm config migrate` converts older ones"));
            }
            if self.documents.insert(kind.clone(), (file.to_owned(), document)).is_some() {
                return Err(Diagnostic::new(Code::BadFile, format!("{file} has more than one {kind}")).hint("keep one"));
            }
        }
        Ok(())
    }

    /// A joining node's file seldom has one: kubeadm keeps it in the cluster.
    pub fn has_cluster_configuration(&self) -> bool {
        self.documents.contains_key(CLUSTER)
    }

    /// Leaves out the founder's document if there is a joiner's.
    pub fn for_joining(mut self) -> Self {
        if self.documents.contains_key(JOIN) {
            self.documents.remove(INIT);
        }
        self
    }

    fn document(&self, kind: &str) -> Field<'_> {
        let found = self.documents.get(kind).map(|(file, value)| Field::root(file, value));
        found.unwrap_or_else(|| Field::root(&self.file, &Value::Null))
    }

    /// The `ClusterConfiguration`, unless it is for an external etcd.
    fn cluster(&self) -> Result<Field<'_>, Diagnostic> {
        let external = self.document(CLUSTER).at("etcd.external")?;
        if external.is_set() {
            return Err(external
                .wrong("is set, so this node runs no etcd of its own")
                .hint("use `etcd.local` for a static Pod; `quorate up` runs an external cluster"));
        }
        Ok(self.document(CLUSTER))
    }

    pub fn cert_dir(&self) -> Result<PathBuf, Diagnostic> {
        Ok(folder(&self.document(CLUSTER).at("certificatesDir")?, CERT_DIR)?.into())
    }

    pub fn settings(&self, overrides: &Overrides) -> Result<PodSettings, Diagnostic> {
        let cluster = self.cluster()?;
        let local = cluster.at("etcd.local")?;
        let strange = local.entries()?.into_iter().filter(|(key, _)| !LOCAL_KEYS.contains(key));
        let beside = cluster.at("etcd")?.entries()?.into_iter().filter(|(key, _)| !["local", "external"].contains(key));
        if let Some((_, field)) = strange.chain(beside).next() {
            return Err(field
                .wrong("is no key of kubeadm's")
                .hint(format!("`etcd.local` takes {}", LOCAL_KEYS.join(", "))));
        }

        let (own, endpoint) = if self.documents.contains_key(INIT) {
            (self.document(INIT), "localAPIEndpoint.advertiseAddress")
        } else {
            (self.document(JOIN), "controlPlane.localAPIEndpoint.advertiseAddress")
        };
        let name = node_name(&own.at("nodeRegistration.name")?, overrides)?;
        let address = overrides.address.map_or_else(|| address(&own.at(endpoint)?), Ok)?;
        let env = variables(&local.at("extraEnvs")?)?;
        let (extra_args, mut etcd) = (arguments(&local.at("extraArgs")?)?, Settings::default());
        for (name, value) in extra_args.iter().cloned() {
            etcd.args.entry(name).or_default().push(value);
        }
        // Only the names count here: they keep our flags from clashing with them.
        etcd.env = env.iter().map(|variable| (variable.name.clone(), Secret::new(""))).collect();
        etcd.storage.data_root = folder(&local.at("dataDir")?, &etcd.storage.data_root)?;
        let (image, is_image_implied) = image(&cluster, &local)?;
        let time =
            [own.at("timeouts.controlPlaneComponentHealthCheck")?, cluster.at("apiServer.timeoutForControlPlane")?];
        PodSettings {
            server_names: names(&local.at("serverCertSANs")?, &name)?,
            peer_names: names(&local.at("peerCertSANs")?, &name)?,
            node: Node {
                name,
                access: Access::default(),
                peer_address: Address::Ip(address),
                listen: Listen::PeerAddress,
            },
            etcd,
            extra_args,
            unsupported: None,
            env,
            image,
            is_image_implied,
            version: None,
            cert_dir: self.cert_dir()?,
            start_time: time.iter().find(|field| field.is_set()).map_or(Ok(START_TIME), duration)?,
            patches: own.text_at("patches.directory")?.map(PathBuf::from),
            run_as: None,
            needs_user: *cluster.at("featureGates.RootlessControlPlane")?.value == true,
        }
        .overridden(overrides)
    }
}

fn node_name(field: &Field, overrides: &Overrides) -> Result<String, Diagnostic> {
    let name = overrides.name.as_deref().or(field.text()?).map_or_else(host_name, |name| name.trim().to_lowercase());
    if name.parse::<Address>().is_ok() {
        return Ok(name);
    }
    Err(Diagnostic::new(Code::Usage, format!("{name:?} can't be a node's name"))
        .hint("give a host name in `nodeRegistration.name`, or with `--node`"))
}

fn address(field: &Field) -> Result<IpAddr, Diagnostic> {
    let given =
        field.text()?.map(str::parse::<IpAddr>).transpose().map_err(|_| field.wrong("must be an IP address"))?;
    given.filter(|ip| !ip.is_unspecified()).or_else(default_address).ok_or_else(|| {
        field
            .wrong("isn't set, and this machine has no default IPv4 route")
            .hint("set it, or give `--advertise-address`")
    })
}

fn folder(field: &Field, default: &str) -> Result<String, Diagnostic> {
    let path = Path::new(field.text()?.unwrap_or(default));
    if !path.is_absolute() || path.parent().is_none() || path.components().any(|part| part == Component::ParentDir) {
        return Err(field.wrong("must be an absolute path below the root, with no `..`"));
    }
    Ok(path.components().collect::<PathBuf>().display().to_string())
}

/// A map in v1beta3, which has no order but its names', and a list that may repeat a name in v1beta4.
fn arguments(field: &Field) -> Result<Vec<(String, String)>, Diagnostic> {
    let pairs = if field.value.is_array() {
        let items = field.items()?.into_iter();
        items.map(|item| Ok((item.text_at("name")?.unwrap_or_default(), item.at("value")?))).collect()
    } else {
        field.entries()
    };
    let mut args = Vec::new();
    for (name, value) in pairs? {
        if !super::flags::is_name(name) {
            return Err(value
                .wrong("belongs to no flag's name")
                .hint("use letters, digits and `-`, with no dash first"));
        }
        args.push((name.to_owned(), value.text()?.unwrap_or_default().to_owned()));
    }
    if !field.value.is_array() {
        args.sort();
    }
    Ok(args)
}

/// By name, and the last of each name, as kubeadm has them.
fn variables(field: &Field) -> Result<Vec<EnvVar>, Diagnostic> {
    let mut variables = BTreeMap::new();
    for item in field.items()? {
        item.text_at("value")?;
        let variable = serde_json::from_value::<EnvVar>(item.value.clone()).ok().filter(|it| !it.name.is_empty());
        let mut variable = variable.ok_or_else(|| item.wrong("must have `name`, and `value` or `valueFrom`"))?;
        if let Some(field) = variable.value_from.as_mut().and_then(|source| source.field_ref.as_mut()) {
            field.api_version.get_or_insert_with(|| "v1".to_owned());
        }
        variables.insert(variable.name.clone(), variable);
    }
    Ok(variables.into_values().collect())
}

fn names(field: &Field, node: &str) -> Result<BTreeSet<Address>, Diagnostic> {
    let name = |item: &Field| {
        let text = item.text()?.unwrap_or_default();
        match (text.strip_prefix("*.").map(str::parse), text.parse()) {
            (Some(Ok(Address::Name(domain))), _) => Ok(Address::Name(format!("*.{domain}"))),
            (_, address) => address.map_err(|why| item.wrong(&format!("is {why}"))),
        }
    };
    field.items()?.iter().map(name).chain(node.parse().map(Ok)).collect()
}

/// The image, and whether its tag is only implied by the version of Kubernetes.
fn image(cluster: &Field, local: &Field) -> Result<(ImageChoice, bool), Diagnostic> {
    let repository = local.text_at("imageRepository")?.or(cluster.text_at("imageRepository")?);
    let repository = repository.unwrap_or("registry.k8s.io");
    // Such as v1.34.3 or stable-1.34. Plain `stable` names none.
    let minor = cluster
        .text_at("kubernetesVersion")?
        .and_then(|text| text.split_once("1.")?.1.split(|it: char| !it.is_ascii_digit()).next()?.parse::<u32>().ok());
    let implied = TAGS.iter().rfind(|(since, _)| minor.is_none_or(|minor| *since <= minor)).map(|(_, tag)| *tag);
    let tag = local.text_at("imageTag")?;
    let text = format!("{repository}/etcd:{}", tag.or(implied).unwrap_or_default());
    let image: Image = text.parse().map_err(|why| local.wrong(&format!("gives the image {text:?}, which is {why}")))?;
    Ok(match (tag, minor) {
        (None, None) => (ImageChoice::Repository(image), false),
        _ => (ImageChoice::Named(image), tag.is_none()),
    })
}

fn duration(field: &Field) -> Result<Duration, Diagnostic> {
    let time = field.text()?.and_then(|text| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok());
    time.ok_or_else(|| field.wrong("must be a time such as 4m0s"))
}
