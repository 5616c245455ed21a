//! Clusters that real systemd runs, laid out as Kubespray does it.

use std::fmt::Write;

use super::super::HOSTS;
use crate::support::{Lab, Writer, eventually};

const SSL: &str = "/etc/ssl/etcd/ssl";
const UNIT: &str = "[Service]\nType=notify\nNotifyAccess=all\nUser=root\nEnvironmentFile=/etc/etcd.env\n\
    ExecStart=/usr/local/bin/etcd\nRestart=always\nRestartSec=10s\n[Install]\nWantedBy=multi-user.target\n";

impl Lab {
    /// Makes `ssl/`, with a CA, a certificate for each member, and an admin's.
    fn make_kubesprays_pki(&self) {
        let names = HOSTS.map(|host| format!("IP:{},DNS:h{host}", self.address(host))).join(",");
        self.shell(&format!(
            "mkdir ssl; cd ssl
             openssl req -x509 -newkey rsa:2048 -noenc -keyout ca-key.pem -out ca.pem -subj /CN=etcd-ca -days 3650
             for name in admin member-h1 member-h2 member-h3; do
               openssl req -x509 -newkey rsa:2048 -noenc -keyout $name-key.pem -out $name.pem -subj /CN=etcd-$name \
                 -CA ca.pem -CAkey ca-key.pem -days 3650 -addext basicConstraints=CA:FALSE \
                 -addext extendedKeyUsage=clientAuth,serverAuth -addext subjectAltName={names},DNS:localhost,IP:127.0.0.1
             done"
        ))
        .ok();
    }

    fn kubesprays_variables(&self, host: usize, scheme: &str) -> String {
        let url = |host: usize, port: u16| format!("{scheme}://{}:{port}", self.address(host));
        let (client, peer) = (url(host, 2379), url(host, 2380));
        let all = HOSTS.map(|host| format!("etcd{host}={}", url(host, 2380))).join(",");
        let mut settings = format!(
            "NAME=etcd{host} DATA_DIR=/var/lib/etcd ADVERTISE_CLIENT_URLS={client} INITIAL_ADVERTISE_PEER_URLS={peer} \
             LISTEN_CLIENT_URLS={client},{scheme}://127.0.0.1:2379 LISTEN_PEER_URLS={peer} INITIAL_CLUSTER={all} \
             INITIAL_CLUSTER_STATE=new INITIAL_CLUSTER_TOKEN=k8s_etcd METRICS=basic PROXY=off ELECTION_TIMEOUT=5000 \
             HEARTBEAT_INTERVAL=250 AUTO_COMPACTION_RETENTION=8 QUOTA_BACKEND_BYTES=2147483648 ENABLE_V2=false"
        );
        for side in ["", "PEER_"].iter().filter(|_| scheme == "https") {
            let member = format!("{SSL}/member-h{host}");
            write!(settings, " {side}TRUSTED_CA_FILE={SSL}/ca.pem {side}CLIENT_CERT_AUTH=True").unwrap();
            write!(settings, " {side}CERT_FILE={member}.pem {side}KEY_FILE={member}-key.pem").unwrap();
        }
        settings.split(' ').fold("# Written by Ansible\n".to_owned(), |text, setting| text + "ETCD_" + setting + "\n")
    }

    /// Three hosts with systemd, and a cluster on them. On those in `sudoers`, the SSH user may become root.
    pub fn with_kubesprays_cluster(scheme: &str, sudoers: &[usize]) -> Self {
        let lab = Self::up_with(3, &[("LAB_INIT", "systemd"), ("LAB_SUITE", "bookworm")]);
        lab.make_kubesprays_pki();
        let image = format!("{}:v{}", lab.fact("REPOSITORY"), lab.fact("ETCD_OLDER_PATCH"));
        for host in HOSTS {
            let mut script = format!("umask 077; mkdir -p {SSL} /var/lib/etcd\n");
            let keys = ["ca", "ca-key", &format!("member-h{host}"), &format!("member-h{host}-key")]
                .map(|name| (format!("{SSL}/{name}.pem"), lab.read(&format!("ssl/{name}.pem"))));
            let sudo = if sudoers.contains(&host) { "lab ALL=(ALL) NOPASSWD: ALL\n" } else { "" };
            let others = [
                ("/etc/etcd.env", lab.kubesprays_variables(host, scheme)),
                ("/etc/systemd/system/etcd.service", UNIT.to_owned()),
                ("/etc/sudoers.d/lab", sudo.to_owned()),
            ];
            for (path, text) in keys.into_iter().chain(others.map(|(path, text)| (path.to_owned(), text))) {
                writeln!(script, "cat >{path} <<END\n{text}END").unwrap();
            }
            script = format!(
                "{script}id=$(docker create {image} none); docker cp $id:/usr/local/bin/etcd /usr/local/bin; docker rm $id
                 systemctl daemon-reload; systemctl enable etcd; systemctl start --no-block etcd"
            );
            lab.on(host, &script);
        }
        eventually("the services are ready", || HOSTS.iter().all(|host| lab.service(*host).starts_with("active")));
        lab
    }

    fn service(&self, host: usize) -> String {
        self.on(host, "echo $(systemctl is-active etcd) $(systemctl is-enabled etcd)")
    }
}

#[test]
fn kubesprays_cluster_is_adopted_under_a_writer_and_survives_reboots() {
    let lab = Lab::with_kubesprays_cluster("https", &[1, 2]);
    let writer = Writer::with(&lab, &["ssl"]);
    eventually("a write is acknowledged", || writer.acknowledged() > 0);
    let ids = || {
        let keys = "--cacert ssl/ca.pem --cert ssl/admin.pem --key ssl/admin-key.pem";
        lab.shell(&format!("etcdctl --endpoints https://{}:2379 {keys} member list | cut -d, -f1", lab.address(1)))
            .ok()
            .stdout
    };
    let before = ids();
    lab.cli("up --yes").exits(3).says("quorate adopt");
    lab.cli("adopt --unit other").exits(1).says("no other.service runs");
    lab.cli("adopt --dry-run").ok().says("etcd.service is stopped for good").says("its key is copied");

    // A container that doesn't start gives way to the service again.
    lab.on(3, "echo 'lab ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/lab");
    lab.list(&HOSTS, "extra_args: {log-outputs: /no/such/log}");
    lab.cli("adopt --yes").exits(1).says("rolled back");
    eventually("the services run", || HOSTS.iter().all(|host| lab.service(*host) == "active enabled"));

    lab.on(3, "rm /etc/sudoers.d/lab");
    lab.list(&HOSTS, "");
    let adopt = lab.start(&["adopt", "--yes"]);
    adopt.expect("is yours to stop");
    let printed = std::cell::RefCell::new(String::new());
    adopt.until(|output| printed.replace(output.stderr.clone()).is_empty());
    assert_eq!(lab.service(3), "active enabled");
    lab.on(3, printed.borrow().split("Run this there now: ").nth(1).unwrap().lines().next().unwrap());
    adopt.finish().ok();
    assert_eq!(ids(), before);
    assert!(lab.on(2, "docker inspect etcd --format '{{.Config.Env}}'").contains("ETCD_ELECTION_TIMEOUT=5000"));

    // Kubespray, run again, would write the unit anew and start it.
    for host in HOSTS {
        lab.on(host, "echo 'lab ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/lab; systemctl enable --now etcd");
    }
    lab.cli("leader h1").ok();
    let roll = lab.start(&["roll", "--", "sudo", "systemctl", "reboot"]);
    for host in [2, 3, 1] {
        roll.expect(&format!("running the command on etcd-h{host}"));
        eventually("the host is down", || lab.is_off(host));
        lab.host("boot", host);
    }
    roll.finish().ok();
    assert_eq!(HOSTS.map(|host| lab.service(host)), ["inactive enabled"; 3]);
    lab.cli("status").ok();
    writer.assert_none_lost(&lab);
    assert_eq!(writer.failed(), 0);
}
