//! The scheduler's process: its start, its end, and what its loops share.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use jiff::Timestamp;
use quorate_adapters::etcd::Etcd;
use quorate_adapters::net::Direct;
use quorate_adapters::pki::Credentials;
use quorate_adapters::pki::Pair;
use quorate_adapters::snapshot::changes::{History, Journal};
use quorate_adapters::snapshot::{Description, Kind, LocalStore, Recipients, S3Store, Saved, Stored};
use quorate_adapters::util::lock;
use quorate_core::model::{Address, Bucket, Code, Diagnostic, KeyPaths, Secret};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, OnceCell};
use tokio::time::{sleep, timeout};

use super::reports::{Failure, Made};
use super::rules::Rules;
use super::{Progress, Settings};
use crate::paths;

/// Less than the operator's machine waits, so that the reason reaches it.
const CHECK_TIME: Duration = Duration::from_secs(60);
/// Less than Docker waits before it kills.
const CLEAN_UP_TIME: Duration = Duration::from_secs(3);
/// A sleep doesn't notice that the clock was set, or that the machine was suspended.
const LONGEST_SLEEP: i64 = 30;
/// The status always has this size, so that it can be written over when the disk is full.
const STATUS_SIZE: usize = 4096;

pub struct Agent<'a> {
    pub settings: Settings,
    pub rules: Rules,
    pub store: LocalStore,
    pub bucket: OnceCell<S3Store>,
    /// Tells the bucket's loop of a new snapshot.
    pub taken: Notify,
    /// The bucket's copy of the newest snapshot, if that is encrypted, until it is uploaded or known to be needless.
    pub compressed: Mutex<Option<Box<Saved>>>,
    /// Tells the folder's loop that the recorded changes need a snapshot.
    pub wake_folder: Notify,
    pub journal: Mutex<Option<Journal>>,
    /// The one that is being recorded.
    pub history: Mutex<Option<History>>,
    /// Whether the last comparison of the members' data gave no reason to suspect corruption.
    pub may_prune: AtomicBool,
    /// Whether it found an alarm or a difference, rather than fail to compare.
    pub is_suspect: AtomicBool,
    /// When this container first ran.
    pub started: i64,
    pub log: &'a (dyn Fn(&str) + Sync),
    progress: Mutex<Progress>,
}

/// A whole snapshot that this cluster's schedule made. No other kind is ever counted or deleted.
#[derive(Clone, PartialEq, Eq)]
pub struct Ours {
    pub stored: Stored,
    pub description: Description,
}

impl Ours {
    /// How the name begins of one that was taken out of turn, for the recorded changes to go on from.
    pub const EXTRA: &'static str = "extra";

    pub fn is_extra(&self) -> bool {
        self.description.name.as_str().starts_with(Self::EXTRA)
    }

    pub fn at(&self) -> i64 {
        self.description.taken.as_second()
    }

    pub fn made(&self) -> Made {
        Made { name: self.description.name.to_string(), at: self.at() }
    }
}

/// Takes snapshots until it is told to stop. It fails only where a new start, with new mounts, may help.
pub async fn run(log: &(dyn Fn(&str) + Sync)) -> Result<(), Diagnostic> {
    let listen = |kind| signal(kind).map_err(|error| failed(format!("can't listen for signals: {error}")));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let agent = Agent::start(read_settings()?, log)?;
    let result = tokio::select! {
        diagnostic = Box::pin(agent.keep_folder()) => Err(diagnostic),
        () = Box::pin(agent.keep_bucket()) => Ok(()),
        () = Box::pin(agent.keep_recording()) => Ok(()),
        () = Box::pin(agent.keep_mirror()) => Ok(()),
        () = Box::pin(agent.keep_metrics()) => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    if let Some(bucket) = agent.bucket.get() {
        let _ = timeout(CLEAN_UP_TIME, bucket.clean_up()).await;
    }
    result
}

/// Tries all that needs no member: the settings, the recipients, the folder if the host has it, and the bucket.
pub async fn check() -> Result<(), Diagnostic> {
    let settings = read_settings()?;
    Recipients::parse(&settings.recipients)?;
    if paths::here(paths::SNAPSHOTS).exists() {
        check_folder(&settings)?;
    }
    let Some(bucket) = settings.bucket() else { return Ok(()) };
    let trying = Box::pin(async {
        let store = S3Store::connect(&bucket, CHECK_TIME).await?;
        store.probe().await?;
        store.list().await.map(drop)
    });
    let silent = |_| Err(failed(format!("can't reach {}: it doesn't answer", bucket.endpoint)));
    timeout(CHECK_TIME, trying).await.unwrap_or_else(silent).map_err(|mut diagnostic| {
        diagnostic.causes.iter_mut().chain([&mut diagnostic.message]).for_each(|text| *text = settings.redact(text));
        // The store's advice is for the operator's machine, whose variables and profiles no host has.
        for hint in diagnostic.hints.iter_mut().filter(|hint| hint.contains("AWS_")) {
            *hint =
                "check access_key and secret_key in s3backupconfig; without them, each host needs an IAM role".into();
        }
        diagnostic
    })
}

/// The file has no name, so nothing is left behind.
fn check_folder(settings: &Settings) -> Result<(), Diagnostic> {
    tempfile::tempfile_in(paths::here(paths::SNAPSHOTS)).map(drop).map_err(|error| {
        failed(format!("{} can't be the folder for snapshots: {}", settings.host_folder, error.kind()))
            .hint("name another in backup_config.directory")
    })
}

fn read_settings() -> Result<Settings, Diagnostic> {
    let path = own_file(paths::SETTINGS_FILE);
    Settings::read(&fs::read(&path).map_err(|error| {
        failed(format!("can't read {}: {error}", path.display()))
            .hint("this command is for the container that `quorate up` makes when the file sets a schedule")
    })?)
}

fn own_file((folder, name): (&str, &str)) -> PathBuf {
    paths::here(folder).join(name)
}

pub fn failed(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::Schedule, message)
}

pub fn now() -> i64 {
    Timestamp::now().as_second()
}

/// Returns at that second, or earlier if it is far off.
pub async fn sleep_towards(time: i64) {
    let now = Timestamp::now();
    let seconds = time.saturating_sub(now.as_second()).clamp(0, LONGEST_SLEEP).unsigned_abs();
    sleep(
        Duration::from_secs(seconds)
            .saturating_sub(Duration::from_nanos(now.subsec_nanosecond().unsigned_abs().into())),
    )
    .await;
}

impl<'a> Agent<'a> {
    fn start(settings: Settings, log: &'a (dyn Fn(&str) + Sync)) -> Result<Self, Diagnostic> {
        let before = fs::read(own_file(paths::STATUS_FILE)).ok().and_then(|bytes| Progress::read(&bytes).ok());
        if before.is_none() {
            // Docker flushes neither the image nor the settings, and both must survive a power cut.
            #[cfg(target_os = "linux")]
            std::thread::spawn(|| File::open(paths::here("/")).map(rustix::fs::syncfs));
            check_folder(&settings)?;
        }
        let before = before.filter(|progress| progress.started <= now());
        let progress = before.unwrap_or_else(|| Progress { started: now(), ..Progress::default() });
        if let Err(error) = write_status(&progress) {
            log(&format!("can't write the status: {error}"));
        }
        log(&format!("snapshots of {} go to {}", settings.member, settings.host_folder));
        Ok(Self {
            rules: Rules::new(settings.schedule()),
            settings,
            store: LocalStore::new(paths::here(paths::SNAPSHOTS)),
            bucket: OnceCell::new(),
            taken: Notify::new(),
            compressed: Mutex::default(),
            wake_folder: Notify::new(),
            journal: Mutex::default(),
            history: Mutex::default(),
            may_prune: AtomicBool::new(false),
            is_suspect: AtomicBool::new(false),
            started: progress.started,
            log,
            progress: Mutex::new(progress),
        })
    }

    /// A mount keeps pointing at a folder that was deleted, even once another has its name.
    pub fn check_mounts() -> Result<(), Diagnostic> {
        let is_gone = |path: &str| fs::metadata(paths::here(path)).is_ok_and(|folder| folder.nlink() == 0);
        if [paths::KEYS, paths::SNAPSHOTS, paths::METRICS].into_iter().any(is_gone) {
            return Err(failed("a folder was deleted on the host, so Docker must mount it again"));
        }
        Ok(())
    }

    /// A client of the host's member, with the leaves that the member has now.
    pub async fn member(&self) -> Result<Etcd, Diagnostic> {
        let (link, port) = (Direct, self.settings.client_port);
        Etcd::new(&link, &Address::LOOPBACK, port, &self.credentials()?).await
    }

    pub async fn connect(&self, bucket: &Bucket) -> Result<&S3Store, Diagnostic> {
        let stall = Duration::from_secs(self.settings.timeout_seconds);
        self.bucket.get_or_try_init(|| S3Store::connect(bucket, stall)).await
    }

    /// The file of the CAs that the member trusts, and the link to its leaves.
    pub fn key_paths(&self) -> (PathBuf, PathBuf) {
        let folder = paths::here(paths::KEYS).join(&self.settings.key_folder);
        (folder.join(KeyPaths::trust_name(&self.settings.trust)), folder.join(KeyPaths::LINK))
    }

    pub fn credentials(&self) -> Result<Credentials, Diagnostic> {
        let (trust, link) = self.key_paths();
        let unreadable = |error| failed(format!("can't read the member's keys: {error}"));
        let read = |path: PathBuf| fs::read_to_string(path).map_err(unreadable);
        // The link is followed once, so that the certificate and the key are of one set.
        let leaves = fs::canonicalize(link).map_err(unreadable)?;
        let leaf = KeyPaths::CLIENT;
        Ok(Credentials {
            ca_cert: read(trust)?,
            trust: self.settings.trust.clone(),
            admin: Pair {
                cert: read(leaves.join(format!("{leaf}.pem")))?,
                key: Secret::new(read(leaves.join(format!("{leaf}-key.pem")))?),
            },
        })
    }

    pub fn ours(&self, all: Vec<Stored>) -> Vec<Ours> {
        let is_ours = |it: &&Description| it.kind == Kind::Scheduled && it.cluster == self.settings.cluster;
        let ours = |stored: Stored| Some(Ours { description: stored.whole().filter(is_ours)?.clone(), stored });
        all.into_iter().filter_map(ours).collect()
    }

    /// The newest that these settings would have made. An earlier scheduler may have had other recipients, or none.
    pub fn newest<'b>(&self, all: &'b [Ours]) -> Option<&'b Ours> {
        let (now, encrypts) = (now(), !self.settings.recipients.is_empty());
        let fits = |it: &&Ours| it.description.encrypted == encrypts && (!encrypts || it.at() >= self.started);
        all.iter().filter(fits).filter(|it| !self.rules.is_ahead(it.at(), now)).max_by_key(|it| it.description.taken)
    }

    /// Logs a failure, and returns it as the status shows it.
    pub fn failure(&self, diagnostic: &Diagnostic) -> Failure {
        let text = diagnostic.to_string().lines().map(str::trim).collect::<Vec<_>>().join(": ");
        let text = self.settings.redact(&text.replace(paths::SNAPSHOTS, &self.settings.host_folder));
        (self.log)(&format!("error: {text}"));
        Failure { message: text.chars().take(400).collect(), at: now() }
    }

    /// The same for what is tried again all the time. It is logged once a minute.
    pub fn lasting_failure(&self, before: Option<Failure>, diagnostic: &Diagnostic) -> Failure {
        before.filter(|before| (0..60).contains(&(now() - before.at))).unwrap_or_else(|| self.failure(diagnostic))
    }

    pub fn progress(&self) -> Progress {
        lock(&self.progress).clone()
    }

    pub fn report(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = lock(&self.progress);
        let before = progress.clone();
        change(&mut progress);
        if *progress != before
            && let Err(error) = write_status(&progress)
        {
            (self.log)(&format!("can't write the status: {error}"));
        }
    }
}

fn write_status(progress: &Progress) -> std::io::Result<()> {
    let (path, text) = (own_file(paths::STATUS_FILE), format!("{:STATUS_SIZE$}", progress.to_json()));
    let draft = path.with_extension("new");
    fs::create_dir_all(paths::here(paths::STATUS_FILE.0))
        .and_then(|()| fs::write(&draft, &text))
        .and_then(|()| fs::rename(&draft, &path))
        .or_else(|_| File::options().write(true).open(&path)?.write_all(text.as_bytes()))
}
