//! Lays a cluster out as RKE1 does, with OpenSSL and the Docker CLI.

use std::fmt::Write;

use crate::support::{Lab, Output, eventually};

pub const CIPHERS: &str = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384";
pub const TIMEOUTS: &str = "--election-timeout=5000 --heartbeat-interval=500";
const SSL: &str = "/etc/kubernetes/ssl";

impl Lab {
    fn rke_name(&self, host: usize) -> String {
        format!("kube-etcd-{}", self.address(host).replace('.', "-"))
    }

    /// Makes `rke/` and `cluster.rkestate`. The folder also has `kube-node` under the names that a writer reads.
    fn make_rke_pki(&self) {
        let own =
            self.hosts().map(|host| format!("IP:{},DNS:h{host}", self.address(host))).collect::<Vec<_>>().join(",");
        let names = format!("{own},DNS:localhost,IP:127.0.0.1,IP:10.43.0.1,DNS:kubernetes,DNS:kubernetes.default.svc");
        let members: Vec<_> = self.hosts().map(|host| self.rke_name(host)).collect();
        self.shell(&format!(
            "mkdir rke; cd rke
             key() {{ openssl genrsa -traditional -out $1-key.pem 2048; }}
             sign() {{
               key $1
               openssl req -x509 -key $1-key.pem -CA kube-ca.pem -CAkey kube-ca-key.pem -days 3650 -out $1.pem -subj $2 \
                 -addext basicConstraints=CA:FALSE -addext keyUsage=critical,digitalSignature,keyEncipherment \"${{@:3}}\"
             }}
             key kube-ca
             openssl req -x509 -key kube-ca-key.pem -set_serial 0 -subj /CN=kube-ca -days 3650 -out kube-ca.pem \
               -addext keyUsage=critical,digitalSignature,keyEncipherment,keyCertSign
             sign kube-node /O=system:nodes/CN=system:node -addext extendedKeyUsage=clientAuth
             for name in {}; do
               sign $name /CN=kube-etcd -addext extendedKeyUsage=serverAuth,clientAuth -addext subjectAltName={names}
             done
             cp kube-ca.pem ca.pem; cp kube-node.pem admin.pem; cp kube-node-key.pem admin-key.pem",
            members.join(" ")
        ))
        .ok();
        let ca = serde_json::json!({ "certificatePEM": self.read("rke/kube-ca.pem"), "keyPEM": self.read("rke/kube-ca-key.pem") });
        let part = serde_json::json!({ "certificatesBundle": { "kube-ca": ca } });
        let state = serde_json::json!({ "desiredState": part, "currentState": part });
        std::fs::write(self.path("cluster.rkestate"), format!("{state:#}")).unwrap();
    }

    /// Founds the cluster, on the release in this fact.
    pub fn found_as_rke(&self, hosts: &[usize], release: &str, flags: &str) {
        if !self.path("rke").exists() {
            self.make_rke_pki();
        }
        let pairs = hosts.iter().map(|host| self.rke_name(*host)).chain(["kube-node".to_owned()]);
        let files = pairs.flat_map(|name| [format!("{name}.pem"), format!("{name}-key.pem")]);
        let mut script = format!("mkdir -p {SSL} /var/lib/etcd; chmod 700 /var/lib/etcd; umask 077\n");
        for file in files.chain(["kube-ca.pem".to_owned()]) {
            writeln!(script, "cat >{SSL}/{file} <<END\n{}END", self.read(&format!("rke/{file}"))).unwrap();
        }
        let runs = hosts
            .iter()
            .map(|host| self.start_on(*host, &(script.clone() + &self.rke_run(*host, hosts, release, flags))));
        runs.collect::<Vec<_>>().into_iter().for_each(|run| drop(run.finish().ok()));
        eventually("RKE's cluster is healthy", || self.as_kube_node(hosts, "endpoint health").code == Some(0));
    }

    /// The command that starts a host's container.
    pub fn rke_run(&self, host: usize, hosts: &[usize], release: &str, flags: &str) -> String {
        let (address, cert) = (self.address(host), format!("{SSL}/{}", self.rke_name(host)));
        let all: Vec<_> =
            hosts.iter().map(|host| format!("etcd-h{host}=https://{}:2380", self.address(*host))).collect();
        let tls = |side| {
            format!(
                "--{side}trusted-ca-file={SSL}/kube-ca.pem --{side}cert-file={cert}.pem --{side}key-file={cert}-key.pem \
                 --{side}client-cert-auth=true"
            )
        };
        format!(
            "docker run -d --name etcd --network host --restart always --label io.rancher.rke.container.name=etcd \
             -v /var/lib/etcd:/var/lib/rancher/etcd/:z -v /etc/kubernetes:/etc/kubernetes:z \
             -e ETCDCTL_API=3 -e ETCDCTL_CACERT={SSL}/kube-ca.pem -e ETCDCTL_CERT={cert}.pem -e ETCDCTL_KEY={cert}-key.pem \
             -e ETCDCTL_ENDPOINTS=https://127.0.0.1:2379 -e ETCD_UNSUPPORTED_ARCH=x86_64 {}:v{} /usr/local/bin/etcd \
             --name=etcd-h{host} --data-dir=/var/lib/rancher/etcd/ --listen-client-urls=https://0.0.0.0:2379 \
             --listen-peer-urls=https://0.0.0.0:2380 --advertise-client-urls=https://{address}:2379 \
             --initial-advertise-peer-urls=https://{address}:2380 --initial-cluster={} \
             --initial-cluster-token=etcd-cluster-1 --initial-cluster-state=new --cipher-suites={CIPHERS} {} {} {flags}",
            self.fact("REPOSITORY"),
            self.fact(release),
            all.join(","),
            tls(""),
            tls("peer-"),
        )
    }

    /// A container with the name and the arguments of RKE's scheduler. It takes no snapshots.
    pub fn stand_in_for_rkes_scheduler(&self, host: usize) {
        let image = self.on(host, "docker inspect etcd --format '{{.Config.Image}}'");
        self.on(
            host,
            &format!(
                "docker run -d --name etcd-rolling-snapshots --network host --restart always -v /etc/kubernetes:/etc/kubernetes \
                 {image} /usr/local/bin/etcdctl --endpoints https://127.0.0.1:2379 --cacert {SSL}/kube-ca.pem \
                 --cert {SSL}/kube-node.pem --key {SSL}/kube-node-key.pem watch never -- \
                 /opt/rke-tools/rke-etcd-backup etcd-backup save --retention=72h0m0s --creation=6h0m0s"
            ),
        );
    }

    /// Runs the real etcdctl as an API server would connect.
    #[track_caller]
    pub fn as_kube_node(&self, hosts: &[usize], args: &str) -> Output {
        let urls: Vec<_> = hosts.iter().map(|host| format!("https://{}:2379", self.address(*host))).collect();
        let keys = "--cacert rke/kube-ca.pem --cert rke/kube-node.pem --key rke/kube-node-key.pem";
        self.shell(&format!(
            "etcdctl --endpoints {} {keys} --dial-timeout 10s --command-timeout 10s {args}",
            urls.join(",")
        ))
    }
}
