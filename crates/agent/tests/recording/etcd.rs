//! Real etcd programs on loopback, and what a snapshot turns out to hold when one is started from it.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use etcd_client::{Client, ConnectOptions, GetOptions};

pub const PASSWORD: &str = "a password";
const DEADLINE: Duration = Duration::from_secs(240);

/// A key, its value, its create and mod revisions, its version and its lease.
pub type Key = (String, Vec<u8>, [i64; 4]);

#[derive(Clone)]
pub struct Release {
    pub version: String,
    pub etcd: PathBuf,
    tool: PathBuf,
}

/// Dropping it kills it.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Release {
    /// The newest of each line that Debian or `LAB_ETCD_DIR` has, oldest first. `QUORATE_ETCD` picks some, as in `3.5,3.7`.
    pub fn all(repository: &Path) -> Vec<Self> {
        let printed = Command::new(repository.join("tests/lab/lab")).arg("bin-dir").output().unwrap();
        assert!(printed.status.success(), "{}", String::from_utf8_lossy(&printed.stderr));
        let debian = PathBuf::from(String::from_utf8(printed.stdout).unwrap().trim());
        let names = |folder: &Path| folder.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
        let release = |version: &str, path: &dyn Fn(&str) -> PathBuf| {
            let tool = Some(path("etcdutl")).filter(|it| it.exists()).unwrap_or_else(|| path("etcdctl"));
            Self { version: version.to_owned(), etcd: path("etcd"), tool }
        };
        let versions = names(&debian).filter_map(|name| Some(name.strip_prefix("etcd-")?.to_owned()));
        let mut all: Vec<_> = versions.map(|it| release(&it, &|name| debian.join(format!("{name}-{it}")))).collect();
        if let Some(more) = std::env::var_os("LAB_ETCD_DIR").map(PathBuf::from) {
            all.extend(names(&more).map(|version| release(&version, &|name| more.join(&version).join(name))));
        }
        let numbers = |it: &Self| it.version.split('.').map(|part| part.parse::<u32>().unwrap()).collect::<Vec<_>>();
        all.sort_by_key(|it| std::cmp::Reverse(numbers(it)));
        all.dedup_by_key(|it| numbers(it)[1]);
        all.reverse();
        let wanted = std::env::var("QUORATE_ETCD").unwrap_or_default();
        all.retain(|it| wanted.split(',').any(|line| it.version.starts_with(line)));
        assert!(!all.is_empty(), "there is no etcd {wanted}");
        all
    }

    /// One member over plain HTTP, with the data that the folder has, if any.
    pub async fn start_alone(&self, data: &Path, has_auth: bool) -> (Process, Client) {
        let [client, peer] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let mut command = Command::new(&self.etcd);
        command.arg("--data-dir").arg(data).args(["--heartbeat-interval=20", "--election-timeout=100"]);
        command.args([
            "--listen-client-urls",
            &client,
            "--advertise-client-urls",
            &client,
            "--listen-peer-urls",
            &peer,
        ]);
        let process = Process(command.stderr(Stdio::null()).spawn().unwrap());
        let options = has_auth.then(|| ConnectOptions::new().with_user("root", PASSWORD));
        let connect = async || {
            let mut client = Client::connect([&client], options.clone()).await.ok()?;
            client.get("any", None).await.ok().map(|_| client)
        };
        (process, eventually("etcd serves", connect).await)
    }

    /// Has this release check a snapshot's pages, restore it and serve it.
    pub async fn start_from(&self, snapshot: &Path, has_auth: bool) -> (Process, Client, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let data = folder.path().join("data");
        for (verb, more) in [("status", None), ("restore", Some(format!("--data-dir={}", data.display())))] {
            let ran = Command::new(&self.tool).args(["snapshot", verb]).arg(snapshot).args(more).output().unwrap();
            assert!(ran.status.success(), "{verb}: {}", String::from_utf8_lossy(&ran.stderr));
        }
        let (process, client) = self.start_alone(&data, has_auth).await;
        (process, client, folder)
    }
}

pub fn free_port() -> u16 {
    // Below the range that the kernel gives to outgoing connections, so that it is still free after a restart.
    std::iter::repeat_with(|| fastrand::u16(10_000..32_000))
        .find(|it| TcpListener::bind(("127.0.0.1", *it)).is_ok())
        .unwrap()
}

pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Ok(Some(done)) = tokio::time::timeout(DEADLINE / 8, attempt()).await {
            return done;
        }
        assert!(began.elapsed() < DEADLINE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

pub async fn keys_at(client: &Client, revision: u64) -> Vec<Key> {
    let options = GetOptions::new().with_all_keys().with_revision(revision.cast_signed());
    let read =
        async || client.kv_client().max_decoding_message_size(usize::MAX).get("", Some(options.clone())).await.ok();
    let reply = eventually("the keys are read", read).await;
    let key = |it: &etcd_client::KeyValue| {
        let numbers = [it.create_revision(), it.mod_revision(), it.version(), it.lease()];
        (it.key_str().unwrap().to_owned(), it.value().to_vec(), numbers)
    };
    reply.kvs().iter().map(key).collect()
}

pub async fn revision(client: &Client) -> u64 {
    let read = async || Some(client.clone().get("any", None).await.ok()?.header()?.revision().unsigned_abs());
    eventually("the revision is read", read).await
}

/// The user `root` is the common name of the client's certificate.
pub async fn turn_auth_on(client: &mut Client) {
    client.user_add("root", PASSWORD, None).await.unwrap();
    client.role_add("root").await.unwrap();
    client.user_grant_role("root", "root").await.unwrap();
    client.auth_enable().await.unwrap();
}
