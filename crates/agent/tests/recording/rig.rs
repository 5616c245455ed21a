//! A cluster on loopback, with the real agent beside each member.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use age::secrecy::ExposeSecret;
use async_trait::async_trait;
use etcd_client::Client;
use quorate_adapters::etcd::Etcd;
use quorate_adapters::net::Direct;
use quorate_adapters::pki::{self, Credentials, Pair, Subject};
use quorate_adapters::snapshot::changes::{
    Archive, FileName, INDEX_FILE, Located, OPEN_FILE, Places, Point, read_index,
};
use quorate_adapters::snapshot::{Checked, Description, Identities, LocalStore, check_path};
use quorate_agent::{Progress, paths};
use quorate_core::model::{Address, ClusterId, Code, Diagnostic, Lifetime};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::etcd::{Process, Release, eventually, free_port, revision};

const CLUSTER: ClusterId = ClusterId(7);
const WRITERS: usize = 64;
pub const KEYS: u64 = 50_000;
const VALUE: usize = 256;

pub struct Rig {
    pub members: Vec<Option<Process>>,
    pub agents: Vec<Option<Process>>,
    pub clients: Vec<Client>,
    pub release: Release,
    /// Laid over the settings of each agent that is started.
    pub settings: Value,
    /// Each member's, for clients and for peers.
    ports: Vec<[u16; 2]>,
    credentials: Credentials,
    identities: Identities,
    pub recipient: String,
    folder: tempfile::TempDir,
}

pub fn releases() -> Vec<Release> {
    Release::all(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."))
}

fn write_file(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// Puts this many keys from many writers, and returns the seconds that it took.
pub async fn write(clients: &[Client], count: u64) -> f64 {
    let (next, began, mut writers) = (Arc::new(AtomicU64::new(0)), Instant::now(), JoinSet::new());
    for (mut client, next) in clients.iter().cycle().take(WRITERS).map(|it| (it.clone(), Arc::clone(&next))) {
        writers.spawn(async move {
            while next.fetch_add(1, Ordering::Relaxed) < count {
                let value: String = std::iter::repeat_with(fastrand::alphanumeric).take(VALUE).collect();
                client.put(format!("/key/{}", fastrand::u64(..KEYS)), value, None).await.unwrap();
            }
        });
    }
    writers.join_all().await;
    began.elapsed().as_secs_f64()
}

impl Rig {
    /// The members serve, and no agent runs yet.
    pub async fn start(release: &Release, size: usize) -> Self {
        let (folder, ca, key) =
            (tempfile::tempdir().unwrap(), pki::new_ca("ca").unwrap(), age::pq::Identity::generate());
        let server = pki::issue(&ca, "server", &[Address::LOOPBACK].into()).unwrap();
        let root = pki::issue_client(&ca, Subject::User("root"), Lifetime::LEAF).unwrap();
        let keys = folder.path().join("keys/of");
        write_file(&keys.join("trust-t.pem"), &ca.cert);
        for (name, Pair { cert, key }) in [("server", &server), ("client", &root)] {
            write_file(&keys.join(format!("keys/{name}.pem")), cert);
            write_file(&keys.join(format!("keys/{name}-key.pem")), key.expose());
        }
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&ca.cert));
        let tls = tls.identity(Identity::from_pem(&root.cert, root.key.expose()));
        let mut rig = Self {
            members: (0..size).map(|_| None).collect(),
            agents: (0..size).map(|_| None).collect(),
            clients: Vec::new(),
            release: release.clone(),
            settings: json!({}),
            ports: (0..size).map(|_| [free_port(), free_port()]).collect(),
            credentials: Credentials { ca_cert: ca.cert, trust: "t".to_owned(), admin: root },
            identities: Identities::read(&[key.to_string().expose_secret().into()]).unwrap(),
            recipient: key.to_public().to_string(),
            folder,
        };
        for member in 0..size {
            fs::create_dir_all(rig.path(member, paths::SNAPSHOTS)).unwrap();
            std::os::unix::fs::symlink(keys.parent().unwrap(), rig.path(member, paths::KEYS)).unwrap();
            rig.start_member(member, "first");
            let endpoint = Endpoint::from_shared(Address::LOOPBACK.url(rig.ports[member][0])).unwrap();
            let channel = etcd_client::Channel::Tonic(endpoint.tls_config(tls.clone()).unwrap().connect_lazy());
            rig.clients.push(Client::from_channel(channel, None).await.unwrap());
        }
        revision(&rig.clients[0]).await;
        rig
    }

    /// A path as a member's agent sees it.
    pub fn path(&self, member: usize, path: &str) -> PathBuf {
        self.folder.path().join(format!("{member}/{path}"))
    }

    /// Quorate's own client of a member.
    pub async fn member(&self, member: usize) -> Etcd {
        Etcd::new(&Direct, &Address::LOOPBACK, self.ports[member][0], &self.credentials).await.unwrap()
    }

    pub fn changes(&self, member: usize) -> PathBuf {
        self.path(member, paths::SNAPSHOTS).join(FileName::folder(CLUSTER))
    }

    fn log(&self, member: usize, name: &str) -> File {
        File::options().create(true).append(true).open(self.path(member, name)).unwrap()
    }

    /// The token counts only if it has no data.
    pub fn start_member(&mut self, member: usize, token: &str) {
        let peer = |member: usize| Address::LOOPBACK.url(self.ports[member][1]);
        let all: Vec<_> = (0..self.ports.len()).map(|member| format!("m{member}={}", peer(member))).collect();
        let (url, keys) = (Address::LOOPBACK.url(self.ports[member][0]), self.folder.path().join("keys/of"));
        let mut command = Command::new(&self.release.etcd);
        command.current_dir(keys).arg("--data-dir").arg(self.path(member, "data")).arg(format!("--name=m{member}"));
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        command.args(["--listen-peer-urls", &peer(member), "--initial-advertise-peer-urls", &peer(member)]);
        command.args(["--initial-cluster", &all.join(","), "--initial-cluster-token", token]);
        let tls = ["trusted-ca-file=trust-t.pem", "cert-file=keys/server.pem", "key-file=keys/server-key.pem"];
        for flag in tls.into_iter().chain(["client-cert-auth"]) {
            command.args([format!("--{flag}"), format!("--peer-{flag}")]);
        }
        self.members[member] = Some(Process(command.stderr(self.log(member, "etcd.log")).spawn().unwrap()));
    }

    pub fn start_agent(&mut self, member: usize) {
        let mut settings = json!({
            "format": 1, "cluster": CLUSTER, "cluster_name": "test", "member": format!("m{member}"), "key_folder": "of",
            "trust": "t", "client_port": self.ports[member][0], "host_folder": "/snapshots", "every_seconds": 3600,
            "keep": {"newest": 6}, "timeout_seconds": 60, "recipients": [], "bucket": null,
        });
        settings.as_object_mut().unwrap().extend(self.settings.as_object().unwrap().clone());
        write_file(&self.path(member, paths::SETTINGS_FILE.0).join(paths::SETTINGS_FILE.1), &settings.to_string());
        let mut command = Command::new(env!("CARGO_BIN_EXE_quorate-agent"));
        command.arg("scheduler").env("QUORATE_AGENT_ROOT", self.path(member, "")).stderr(self.log(member, "agent.log"));
        self.agents[member] = Some(Process(command.spawn().unwrap()));
    }

    pub fn progress(&self, member: usize) -> Progress {
        let bytes = fs::read(self.path(member, paths::STATUS_FILE.0).join(paths::STATUS_FILE.1));
        bytes.map(|bytes| Progress::read(&bytes).unwrap()).unwrap_or_default()
    }

    /// What these members' folders hold. The open files are copied, as Docker would.
    pub fn archive(&self, members: &[usize]) -> Archive<'_> {
        let (mut snapshots, mut files) = (Vec::new(), Vec::new());
        for &member in members {
            let store = LocalStore::new(self.path(member, paths::SNAPSHOTS));
            snapshots.extend(store.list().unwrap().into_iter().filter_map(|it| it.description));
            let (folder, copy) = (self.changes(member), self.path(member, "copy"));
            let open = fs::read(folder.join(OPEN_FILE)).unwrap_or_default();
            let (name, length, _) = FileName::scan(&open);
            fs::write(&copy, &open[..length]).unwrap();
            let closed = fs::read_to_string(folder.join(INDEX_FILE)).map(|text| read_index(CLUSTER, &text).unwrap());
            let closed = closed.unwrap_or_default().into_iter().map(|name| (name, folder.join(name.to_string())));
            let all = closed.chain(name.map(|name| (name, copy)));
            files.extend(all.map(|(name, it)| Located {
                name,
                place: member.to_string(),
                location: it.display().to_string(),
            }));
        }
        Archive { snapshots, files, places: self, identities: &self.identities }
    }

    /// Waits until a member's folder can restore the cluster's present revision, and returns that.
    pub async fn await_recorded(&self, member: usize) -> u64 {
        let revision = revision(&self.clients[member]).await;
        let is_recorded = |it: &quorate_adapters::snapshot::changes::Span| it.last >= revision && it.from < it.until;
        eventually("all is recorded", async || {
            self.archive(&[member]).spans().last().filter(|it| is_recorded(it)).map(drop)
        })
        .await;
        revision
    }

    /// The revision of a point, and the path of its snapshot.
    pub async fn replay(&self, members: &[usize], point: Point) -> Result<(u64, PathBuf), Diagnostic> {
        let (archive, path) = (self.archive(members), self.folder.path().join("replayed.db"));
        let moment = archive.find(point, None).await?;
        let mut checked = archive.replay(moment, &LocalStore::new(self.folder.path()), &|_, _| {}).await?;
        std::io::copy(&mut checked.file, &mut File::create(&path).unwrap()).unwrap();
        Ok((moment.revision, path))
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for member in (0..self.agents.len()).filter(|_| std::thread::panicking()) {
            eprintln!("agent {member}:\n{}", fs::read_to_string(self.path(member, "agent.log")).unwrap_or_default());
        }
    }
}

#[async_trait]
impl Places for Rig {
    async fn changes(&self, file: &Located) -> Result<Vec<u8>, Diagnostic> {
        fs::read(&file.location).map_err(|error| Diagnostic::new(Code::Snapshot, error.to_string()))
    }

    async fn snapshot(&self, description: &Description, identities: &Identities) -> Result<Checked, Diagnostic> {
        let path = self.path(description.member[1..].parse().unwrap(), paths::SNAPSHOTS).join(description.file());
        check_path(&path, identities, &LocalStore::new(self.folder.path()), &|_, _| {}).await
    }

    fn warn(&self, _: &str) {}
}
