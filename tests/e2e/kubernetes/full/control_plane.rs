//! A real API server on the operator's address, set up by the real kubeadm from what `export kubeadm` writes.

use super::{KUBERNETES, parse, program};
use crate::support::{Lab, Output, Running, eventually};

/// Its files are in the operator's folder `kube`. Dropping it kills it.
pub struct ControlPlane<'a> {
    lab: &'a Lab,
    /// Beyond those that kubeadm gives it.
    flags: &'a [&'a str],
    server: Option<Running>,
}

impl<'a> ControlPlane<'a> {
    pub const KUBECONFIG: &'static str = "kube/super-admin.conf";

    /// The lab's cluster must be up.
    pub fn start(lab: &'a Lab, flags: &'a [&'a str]) -> Self {
        let mut plane = Self { lab, flags, server: None };
        plane.restart();
        // No controller runs that would make it.
        plane.kubectl("create serviceaccount default").ok();
        plane
    }

    /// Exports again, and starts the server with the command that kubeadm then gives it.
    pub fn restart(&mut self) {
        self.server = None;
        let (lab, pki) = (self.lab, self.lab.path("kube/pki").display().to_string());
        let block = lab.quorate(&["export", "kubeadm", "--dir", "kube/pki", "--cert-dir", &pki]).ok().stdout;
        let config = format!(
            "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n\
             localAPIEndpoint: {{advertiseAddress: {}}}\nnodeRegistration: {{name: operator, criSocket: 'unix:///none'}}\n\
             ---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v{KUBERNETES}\n\
             encryptionAlgorithm: ECDSA-P256\ncertificatesDir: {pki}\n{block}",
            lab.fact("OPERATOR_ADDRESS")
        );
        std::fs::write(lab.path("kube/kubeadm.yml"), config).unwrap();
        lab.shell(&format!(
            "phase() {{ {} init phase \"$@\" --config kube/kubeadm.yml; }}
             phase certs all; phase kubeconfig super-admin --kubeconfig-dir kube
             mkdir -p kube/dry; KUBEADM_INIT_DRYRUN_DIR=$PWD/kube/dry phase control-plane apiserver --dry-run",
            program("kubeadm")
        ))
        .ok();
        let pod = parse(&std::fs::read_to_string(lab.path("kube/dry/kube-apiserver.yaml")).unwrap());
        let flags =
            pod["spec"]["containers"][0]["command"].as_array().unwrap()[1..].iter().map(|it| it.as_str().unwrap());
        let server = Running::start(lab.command(&program("kube-apiserver")).args(flags).args(self.flags));
        server.expect("Serving securely");
        self.server = Some(server);
        eventually("the API server is ready", || self.kubectl("get --raw /readyz").code == Some(0));
    }

    /// Starts the controller that empties a deleted namespace.
    pub fn start_namespace_controller(&self) -> Running {
        let flags = ["--controllers=namespace-controller", "--leader-elect=false", "--secure-port=0", "--kubeconfig"];
        Running::start(self.lab.command(&program("kube-controller-manager")).args(flags).arg(Self::KUBECONFIG))
    }

    /// `args` are read by a shell.
    #[track_caller]
    pub fn kubectl(&self, args: &str) -> Output {
        let flags = format!("--kubeconfig {} --namespace kube-system --request-timeout 30s", Self::KUBECONFIG);
        self.lab.shell(&format!("{} {flags} {args}", program("kubectl")))
    }

    /// The server refuses any field that it doesn't know.
    #[track_caller]
    pub fn create(&self, object: &str) -> Output {
        std::fs::write(self.lab.path("kube/object.yml"), object).unwrap();
        self.kubectl("create --validate=strict --filename kube/object.yml")
    }
}
