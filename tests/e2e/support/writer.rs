//! A client that writes all the time, and remembers each write that etcd acknowledged.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use etcd_client::Client;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::{Lab, Running, eventually};

/// How long one member gets for one write, before the client tries the next.
const ATTEMPT: Duration = Duration::from_secs(1);
/// A write that no member acknowledges within this time has failed.
const PATIENCE: Duration = Duration::from_secs(15);
const PACE: Duration = Duration::from_millis(50);

static WRITERS: AtomicUsize = AtomicUsize::new(0);

/// It knows every host of the lab, member or not, and begins once the state folder has its certificate.
pub struct Writer {
    prefix: String,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    is_paused: AtomicBool,
    /// Whether it has seen the pause, and so has no write under way.
    is_idle: AtomicBool,
    /// Each key is retried until it is acknowledged, so the keys below this number all were.
    acknowledged: AtomicUsize,
    failed: AtomicUsize,
}

impl Writer {
    pub fn start(lab: &Lab) -> Self {
        Self::with(lab, &["cluster.quorate"])
    }

    /// One that uses the first of these folders to have `ca.pem`, `admin.pem` and `admin-key.pem`.
    pub fn with(lab: &Lab, folders: &[&str]) -> Self {
        let mut inside = Running::start(lab.command("sh").args(["-c", "echo $$ >operator.pid; echo ready; read -r _"]));
        inside.expect("ready");
        let pid = std::fs::read_to_string(lab.path("operator.pid")).unwrap();
        let network = std::fs::File::open(format!("/proc/{}/ns/net", pid.trim())).unwrap();
        inside.send("\n");

        let prefix = format!("/writer/{}/", WRITERS.fetch_add(1, Ordering::Relaxed));
        let urls: Vec<_> = lab.hosts().map(|host| format!("https://{}:2379", lab.address(host))).collect();
        let (shared, folders) =
            (Arc::new(Shared::default()), folders.iter().map(|it| lab.path(it)).collect::<Vec<_>>());
        let (theirs, keys) = (Arc::clone(&shared), prefix.clone());
        let thread = std::thread::spawn(move || {
            // Only this thread enters the lab's network, so the runtime must have no other.
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(write(&urls, &folders, &keys, &theirs));
        });
        Self { prefix, shared, thread: Some(thread) }
    }

    pub fn acknowledged(&self) -> usize {
        self.shared.acknowledged.load(Ordering::SeqCst)
    }

    /// Returns once no write is under way.
    pub fn pause(&self) {
        self.shared.is_paused.store(true, Ordering::SeqCst);
        eventually("the writer pauses", || self.shared.is_idle.load(Ordering::SeqCst));
    }

    pub fn resume(&self) {
        self.shared.is_paused.store(false, Ordering::SeqCst);
        eventually("the writer goes on", || !self.shared.is_idle.load(Ordering::SeqCst));
    }

    /// The number of writes that went unacknowledged for too long, retries and all.
    pub fn failed(&self) -> usize {
        self.shared.failed.load(Ordering::SeqCst)
    }

    /// Waits for another write, then reads every acknowledged one back with the real etcdctl.
    #[track_caller]
    pub fn assert_none_lost(&self, lab: &Lab) {
        let before = self.acknowledged();
        eventually("a write is acknowledged", || self.acknowledged() > before);
        let acknowledged = self.acknowledged();
        let read = lab.etcdctl(&format!("get --prefix {}", self.prefix)).ok().stdout;
        let lines: Vec<_> = read.lines().collect();
        let stored: BTreeSet<_> = lines.chunks(2).map(|pair| pair.join("=")).collect();
        let lost: Vec<_> =
            (0..acknowledged).filter(|number| !stored.contains(&format!("{}{number}={number}", self.prefix))).collect();
        assert!(lost.is_empty(), "lost {} of {acknowledged} acknowledged writes: {lost:?}", lost.len());
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::SeqCst);
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || std::thread::panicking(), "the writer panicked");
    }
}

async fn connect(url: &str, folders: &[PathBuf]) -> Option<Client> {
    let folder = folders.iter().find(|folder| folder.join("admin-key.pem").exists())?;
    let read = |name| std::fs::read(folder.join(name)).ok();
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(read("ca.pem")?))
        .identity(Identity::from_pem(read("admin.pem")?, read("admin-key.pem")?));
    let channel = Endpoint::from_shared(url.to_owned()).unwrap().tls_config(tls).ok()?.connect().await.ok()?;
    Client::from_channel(etcd_client::Channel::Tonic(channel), None).await.ok()
}

async fn write(urls: &[String], folders: &[PathBuf], prefix: &str, shared: &Shared) {
    let (mut urls, mut client, mut since) = (urls.iter().cycle(), None, Instant::now());
    while !shared.stop.load(Ordering::SeqCst) {
        let is_paused = shared.is_paused.load(Ordering::SeqCst);
        shared.is_idle.store(is_paused, Ordering::SeqCst);
        if is_paused {
            (client, since) = (None, Instant::now());
            tokio::time::sleep(PACE).await;
            continue;
        }
        let number = shared.acknowledged.load(Ordering::SeqCst);
        // Moving on now and then spreads the acknowledgements over all members.
        let kept = client.take().filter(|_| !number.is_multiple_of(20));
        let attempt = async {
            let mut client = match kept {
                Some(client) => client,
                None => connect(urls.next().unwrap(), folders).await?,
            };
            client.put(format!("{prefix}{number}"), number.to_string(), None).await.ok().map(|_| client)
        };
        client = tokio::time::timeout(ATTEMPT, attempt).await.ok().flatten();
        if client.is_some() {
            shared.acknowledged.fetch_add(1, Ordering::SeqCst);
            since = Instant::now();
        } else if since.elapsed() > PATIENCE {
            shared.failed.fetch_add(1, Ordering::SeqCst);
            since = Instant::now();
        }
        tokio::time::sleep(PACE).await;
    }
}
