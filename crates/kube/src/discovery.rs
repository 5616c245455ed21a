//! Finds a cluster's endpoints, and the settings that kubeadm keeps in Kubernetes.

use std::path::{Path, PathBuf};

use k8s_openapi::List;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use quorate_core::model::{Code, Diagnostic};

use super::draft::CLIENT_URLS;
use super::kubeconfig::ApiServer;
use super::{Endpoint, KubeadmConfig, Manifest, Run, yaml};

const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";
const PODS: &str = "/api/v1/namespaces/kube-system/pods?labelSelector=component%3Detcd%2Ctier%3Dcontrol-plane";
const KUBEADM_CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";

/// What the operator has said of where the cluster is.
pub struct Discovery {
    pub endpoints: Vec<Endpoint>,
    pub kubeconfig: Option<PathBuf>,
}

impl Discovery {
    pub fn is_given(&self) -> bool {
        !self.endpoints.is_empty() || self.kubeconfig.is_some()
    }

    /// `own` is this node's member, if it can speak for the cluster.
    pub async fn endpoints(&self, own: Option<&Manifest>) -> Result<Vec<Endpoint>, Diagnostic> {
        match (&self.kubeconfig, own) {
            _ if !self.endpoints.is_empty() => Ok(self.endpoints.clone()),
            (Some(path), _) => annotated(path).await,
            (None, Some(own)) => Ok(own.endpoints()),
            (None, None) if Path::new(ADMIN_CONF).exists() => annotated(Path::new(ADMIN_CONF)).await,
            (None, None) => Err(Diagnostic::new(Code::Usage, "nothing says where the cluster is")
                .hint("give `--endpoints https://HOST:2379`, or `--kubeconfig FILE`")),
        }
    }

    /// Gives a file that describes only its node the cluster's own `ClusterConfiguration`.
    pub async fn complete(&self, config: &mut KubeadmConfig, run: &Run<'_>) -> Result<(), Diagnostic> {
        if config.has_cluster_configuration() {
            return Ok(());
        }
        let usual = Some(Path::new(ADMIN_CONF)).filter(|path| !self.is_given() && !run.is_dry && path.exists());
        if let Some(path) = self.kubeconfig.as_deref().or(usual)
            && let Some(map) = ApiServer::of(path)?.get::<ConfigMap>(KUBEADM_CONFIG).await?
            && let Some(text) = map.data.unwrap_or_default().get("ClusterConfiguration")
        {
            let name = "the ConfigMap kube-system/kubeadm-config";
            config.add(name, yaml::parse(text.as_bytes(), name)?)?;
        }
        if !config.has_cluster_configuration() {
            run.warn(
                "no ClusterConfiguration is in the file or comes through --kubeconfig, so kubeadm's defaults hold",
            );
        }
        Ok(())
    }
}

async fn annotated(kubeconfig: &Path) -> Result<Vec<Endpoint>, Diagnostic> {
    let pods = ApiServer::of(kubeconfig)?.get::<List<Pod>>(PODS).await?.map(|list| list.items).unwrap_or_default();
    let annotations = pods.iter().filter_map(|pod| pod.metadata.annotations.as_ref()?.get(CLIENT_URLS));
    let endpoints: Vec<_> = annotations.flat_map(|urls| urls.split(',')).filter_map(|url| url.parse().ok()).collect();
    if endpoints.is_empty() {
        return Err(Diagnostic::new(
            Code::NoCluster,
            format!("no etcd Pod in kube-system has the annotation {CLIENT_URLS}"),
        )
        .hint("name a member with `--endpoints https://HOST:2379`"));
    }
    Ok(endpoints)
}
