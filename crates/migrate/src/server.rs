//! Starts one release of etcd on a data folder, away from clients, and stops it.

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::time::Duration;

use quorate_core::model::{Code, Diagnostic, EtcdVersion};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::client::Client;
use super::extra_args::RESERVED;
use super::process::{POLL, Process, variables};
use super::{Run, files};

/// A call that is made before there is a leader may never be answered.
const TRY_TIME: Duration = Duration::from_secs(5);
/// The default quota. A server gets this much room beyond its data, or its first write could raise a lasting alarm.
const ROOM: u64 = 2 << 30;

/// Who a member is in its cluster. etcd reads the last two only when it founds one.
#[derive(Clone)]
pub struct Identity {
    pub name: String,
    pub peer_urls: String,
    pub cluster: String,
}

pub struct Launch<'a> {
    pub version: EtcdVersion,
    pub data: &'a Path,
    pub identity: Identity,
    pub serves_v2: bool,
    /// Whether it takes a Raft snapshot as often as it can.
    pub is_snapshotting: bool,
}

impl Launch<'_> {
    pub fn snapshotting(self) -> Self {
        Self { is_snapshotting: true, ..self }
    }
}

pub struct Server {
    process: Process,
    pub client: Client,
    version: EtcdVersion,
    patience: Duration,
}

impl Server {
    /// Returns once the port is known to be this server's.
    pub async fn start(run: &Run<'_>, launch: Launch<'_>) -> Result<Self, Diagnostic> {
        let data = launch.data;
        let mut server = Self::spawn(run, launch).await?;
        server.recognise(data).await.map(|()| server)
    }

    /// Doesn't wait for an answer, which a member gives only once it has a quorum.
    pub async fn spawn(run: &Run<'_>, launch: Launch<'_>) -> Result<Self, Diagnostic> {
        let (settings, version) = (run.settings, launch.version);
        run.begin(&format!("start etcd {version}"))?;
        let (client_port, peer_port) = (reserve(settings.port)?, reserve(None)?);
        let url = |(port, _): &(u16, TcpListener)| format!("http://127.0.0.1:{port}");
        let (client_url, spare_url) = (url(&client_port), url(&peer_port));
        let mut listen = settings.listen_client_urls.clone();
        listen.retain(|url| !url.ends_with(&format!(":{}", client_port.0)));
        listen.insert(0, client_url.clone());
        let peer_listen = settings.listen_peer_urls.clone().or(run.has_peers.get().then(|| settings.local_peer_url()));

        let mut flags: Vec<(&str, OsString)> = vec![
            ("data-dir", launch.data.into()),
            ("name", launch.identity.name.into()),
            ("initial-advertise-peer-urls", launch.identity.peer_urls.into()),
            ("initial-cluster", launch.identity.cluster.into()),
            ("initial-cluster-state", "new".into()),
            ("listen-client-urls", listen.join(",").into()),
            ("advertise-client-urls", client_url.clone().into()),
            ("listen-peer-urls", peer_listen.unwrap_or(spare_url).into()),
        ];
        if launch.serves_v2 && version.minor() >= (3, 2) {
            flags.push(("enable-v2", "true".into()));
        }
        flags.extend(launch.is_snapshotting.then(|| ("snapshot-count", "1".into())));
        let mut extra = settings.extra_args.of(version);
        extra.retain(|(name, _)| flags.iter().all(|(ours, _)| ours != name));
        let quota = "quota-backend-bytes";
        if version.major >= 3 && extra.iter().all(|(name, _)| *name != quota) {
            let size =
                files::metadata_if_any(&launch.data.join("member/snap/db"))?.map_or(0, |database| database.len());
            flags.push((quota, (size * 2 + ROOM).to_string().into()));
        }

        let mut command = Process::command(&run.programs.path("etcd", version)?)?;
        for (name, value) in &flags {
            command.arg([format!("--{name}=").into(), value.clone()].into_iter().collect::<OsString>());
        }
        command
            .args(extra.iter().map(|(name, value)| value.map_or(format!("--{name}"), |it| format!("--{name}={it}"))));
        // etcd refuses an option that is given both ways.
        for (variable, _) in variables("ETCD_") {
            let name = variable["ETCD_".len()..].to_ascii_lowercase().replace('_', "-");
            let given = flags.iter().map(|flag| flag.0).chain(extra.iter().map(|flag| flag.0));
            if given.chain(RESERVED).any(|flag| flag == name) || name.starts_with("discovery") {
                command.env_remove(variable);
            }
        }

        drop((client_port, peer_port));
        let process = Process::start(command, format!("etcd {version}"), run.log(), run.lock)?;
        let client = Client::new(client_url, version).await?;
        Ok(Self { process, client, version, patience: settings.timeout })
    }

    /// Another etcd may have taken the port since it was free, and a program may not be what its name says.
    pub async fn recognise(&mut self, data: &Path) -> Result<(), Diagnostic> {
        let (argument, version) = (format!("--data-dir={}", data.display()), self.version);
        self.until("start", async |client| {
            if client.has_argument(&argument).await? == Some(false) {
                return Err(not_yet("another server has its port"));
            }
            match client.versions().await?.server.filter(|real| real.minor() != version.minor()) {
                Some(real) => Err(Diagnostic::new(Code::Version, format!("the program etcd-{version} is etcd {real}"))),
                None => Ok(()),
            }
        })
        .await
    }

    /// Tries until `attempt` succeeds, or fails for good.
    pub async fn until<T>(
        &mut self,
        what: &str,
        attempt: impl AsyncFn(&Client) -> Result<T, Diagnostic>,
    ) -> Result<T, Diagnostic> {
        let (mut last, patience) = (not_yet("it doesn't answer"), self.patience);
        let trying = self.watch(async |client| {
            loop {
                match timeout(TRY_TIME, attempt(client)).await {
                    Ok(Err(diagnostic)) if diagnostic.code == Code::Etcd => last = diagnostic,
                    Ok(result) => return result,
                    Err(_) => last = not_yet("it doesn't answer"),
                }
                sleep(POLL * 2).await;
            }
        });
        timeout(patience, trying).await.unwrap_or_else(|_| {
            let message = format!("etcd {} didn't {what} in {}s: {last}", self.version, patience.as_secs());
            Err(self.process.with_log(Diagnostic::new(Code::Timeout, message)))
        })
    }

    /// Does `work`, unless the server exits first.
    pub async fn watch<T>(
        &mut self,
        work: impl AsyncFnOnce(&Client) -> Result<T, Diagnostic>,
    ) -> Result<T, Diagnostic> {
        let status = tokio::select! {
            biased;
            status = self.process.ended() => status?,
            result = work(&self.client) => match result {
                // A call fails a moment before its server is seen to have exited.
                Err(diagnostic) => timeout(POLL * 8, self.process.ended()).await.map_err(|_| diagnostic)??,
                done => return done,
            },
        };
        Err(self.process.ended_badly("exited early", status))
    }

    pub async fn stop(mut self, run: &Run<'_>) -> Result<(), Diagnostic> {
        run.begin(&format!("stop etcd {}", self.version))?;
        // etcd waits for its clients, and our connections close once this has gone.
        drop(self.client);
        self.process.signal(Signal::INT);
        if timeout(self.patience, self.process.ended()).await.is_err() {
            // All that it acknowledged is in its WAL.
            run.warn(&format!("etcd {} didn't stop in {}s, and was killed", self.version, self.patience.as_secs()));
        }
        Ok(())
    }
}

/// A failure that `Server::until` tries again after.
pub fn not_yet(why: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::Etcd, why)
}

/// That loopback port, or any, held until the listener is dropped.
fn reserve(port: Option<u16>) -> Result<(u16, TcpListener), Diagnostic> {
    let port = port.unwrap_or(0);
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).and_then(|it| Ok((it.local_addr()?.port(), it)));
    bound.map_err(|error| {
        Diagnostic::new(Code::Usage, format!("can't listen on 127.0.0.1:{port}: {error}"))
            .hint("leave out --port, and a free one is chosen")
    })
}
