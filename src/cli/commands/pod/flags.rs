//! The flags that the commands on static Pods share.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use quorate_core::model::{Code, Diagnostic, EtcdVersion, Image, Owner};
use quorate_kube::certificates::{self, Certificates};
use quorate_kube::{
    CERT_DIR, Cluster, Discovery, Endpoint, KubeadmConfig, Manifest, Overrides, PodSettings, host_name,
};

use crate::api::{Error, find_node};
use crate::cli::Invocation;
use crate::cli::args::duration;

/// Where the node's files are.
#[derive(clap::Args)]
pub struct Folders {
    /// kubeadm's config, to read in place of a node of the cluster file
    #[arg(long, value_name = "FILE")]
    pub kubeadm_config: Option<PathBuf>,
    /// The folder that holds etcd/ca.crt [default: the config's, else /etc/kubernetes/pki]
    #[arg(long, value_name = "DIR")]
    cert_dir: Option<PathBuf>,
    /// The kubelet's folder of static Pods
    #[arg(long, value_name = "DIR", default_value = "/etc/kubernetes/manifests")]
    pub manifest_dir: PathBuf,
}

/// Which node this is.
#[derive(clap::Args)]
pub struct Identity {
    /// The node's name in kubeadm's config, or the node of the cluster file [default: by the host name]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The member's address, in place of the file's
    #[arg(long, value_name = "IP")]
    advertise_address: Option<IpAddr>,
}

/// What goes into the Pod.
#[derive(clap::Args, Default)]
pub struct Contents {
    /// A folder of kubeadm's patch files
    #[arg(long, value_name = "DIR")]
    patches: Option<PathBuf>,
    /// Run etcd as this user and group, and give them its data and keys
    #[arg(long, value_name = "UID:GID", value_parser = owner)]
    run_as: Option<Owner>,
    /// etcd's image, in place of the file's
    #[arg(long)]
    image: Option<Image>,
    /// etcd's version, if the image's tag doesn't say
    #[arg(long, value_name = "VERSION")]
    etcd_version: Option<EtcdVersion>,
}

/// Where the cluster is.
#[derive(clap::Args)]
pub struct Finding {
    /// Client URLs of members, with commas between
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    endpoints: Vec<Endpoint>,
    /// Find the members from the etcd Pods' annotations
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct RunFlags {
    /// Print the manifest, or what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// How long any wait may go without progress [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
}

fn owner(text: &str) -> Result<Owner, &'static str> {
    // Kubernetes takes no id above this.
    let id = |text: &str| text.parse::<u32>().ok().filter(|id| i32::try_from(*id).is_ok());
    let owner = text.split_once(':').and_then(|(uid, gid)| Some(Owner { uid: id(uid)?, gid: id(gid)? }));
    owner.ok_or("give two numbers, such as 1001:1001")
}

impl Finding {
    pub fn discovery(self) -> Discovery {
        Discovery { endpoints: self.endpoints, kubeconfig: self.kubeconfig }
    }
}

impl Folders {
    pub fn kubeadm(&self) -> Result<Option<KubeadmConfig>, Diagnostic> {
        self.kubeadm_config.as_deref().map(KubeadmConfig::read).transpose()
    }

    /// The cluster, as a client with this node's certificate.
    pub async fn cluster(
        &self,
        config: Option<&KubeadmConfig>,
        discovery: &Discovery,
        own: Option<&Manifest>,
    ) -> Result<Cluster, Diagnostic> {
        let configured = config.filter(|it| it.has_cluster_configuration()).map(KubeadmConfig::cert_dir).transpose()?;
        let folder = self.cert_dir.clone().or(configured).or_else(|| own?.cert_dir());
        let mut certificates = Certificates::open(&folder.unwrap_or(CERT_DIR.into()), certificates::Cluster::Existing)?;
        let credentials = certificates.credentials()?;
        Ok(Cluster::new(discovery.endpoints(own).await?, credentials))
    }
}

impl Identity {
    pub fn is_given(&self) -> bool {
        self.node.is_some() || self.advertise_address.is_some()
    }

    pub fn settings(
        self,
        config: Option<&KubeadmConfig>,
        (folders, contents): (&Folders, Contents),
        invocation: &Invocation,
    ) -> Result<PodSettings, Error> {
        let Contents { patches, run_as, image, etcd_version: version } = contents;
        let (name, address, cert_dir) = (self.node, self.advertise_address, folders.cert_dir.clone());
        let overrides = Overrides { name, address, cert_dir, image, version, patches, run_as };
        if let Some(config) = config {
            return Ok(config.settings(&overrides)?);
        }
        if invocation.global.local || (invocation.global.config.is_none() && !invocation.global.file().exists()) {
            let diagnostic = Diagnostic::new(Code::Usage, "no file describes this node");
            return Err(diagnostic.hint("give `--kubeadm-config FILE`, or a cluster file with `--config`").into());
        }
        let cluster = invocation.cluster(None)?;
        cluster.supported()?;
        let spec = &cluster.target.spec;
        let node = match (&overrides.name, &spec.nodes[..]) {
            (Some(name), nodes) => find_node(nodes.iter(), name)?,
            (None, [only]) => only,
            (None, nodes) => find_node(nodes.iter(), &host_name()).map_err(|it| it.hint("choose one with `--node`"))?,
        };
        Ok(PodSettings::of_node(spec, node, &overrides)?)
    }
}
