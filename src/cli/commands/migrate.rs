//! `quorate migrate`, with the flags and variables of Kubernetes' tool of that name.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic, EtcdVersion};
use quorate_migrate::{ExtraArgs, Migration, Progress, Settings, Stamp, Storage, become_tethered};
use serde::Serialize;

use crate::api::Error;
use crate::cli::Invocation;
use crate::cli::render::{printable, table};
use crate::session::Ui;

#[derive(clap::Args)]
#[expect(clippy::doc_markdown, reason = "the comments are the help")]
pub struct Args {
    /// The data folder [env: DATA_DIRECTORY]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<OsString>,
    /// The version to go to, such as 3.5.21 [env: TARGET_VERSION]
    #[arg(long, value_name = "X.Y.Z")]
    target_version: Option<String>,
    /// The storage to go to: etcd2 or etcd3 [env: TARGET_STORAGE]
    #[arg(long, value_name = "STORAGE")]
    target_storage: Option<String>,
    /// The folder of etcd-X.Y.Z and etcdctl-X.Y.Z
    #[arg(long, value_name = "DIR", default_value = "/usr/local/bin")]
    bin_dir: PathBuf,
    /// The versions to use, with commas between [default: all in the folder]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    bundled_versions: Vec<EtcdVersion>,
    /// Show the steps, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go on though keys that can't be carried over are left behind
    #[arg(long, value_name = "WHAT", value_parser = ["key-loss"])]
    allow: Option<String>,
    /// The member's name [env: ETCD_NAME] [default: etcd-HOSTNAME]
    #[arg(long)]
    name: Option<String>,
    /// The servers' client port, on loopback [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// More loopback URLs for clients [env: LISTEN_CLIENT_URLS]
    #[arg(long, value_name = "URLS")]
    listen_client_urls: Option<String>,
    /// The port in the default peer URL [default: 2380, or 2381 if the folder's path holds "event"]
    #[arg(long, value_name = "PORT")]
    peer_port: Option<u16>,
    /// Where the servers listen for peers [env: LISTEN_PEER_URLS]
    #[arg(long, value_name = "URLS")]
    listen_peer_urls: Option<String>,
    /// The member's peer URLs [env: INITIAL_ADVERTISE_PEER_URLS]
    #[arg(long, value_name = "URLS")]
    initial_advertise_peer_urls: Option<String>,
    /// Every member, as NAME=URL with commas between [env: INITIAL_CLUSTER]
    #[arg(long, value_name = "LIST")]
    initial_cluster: Option<String>,
    /// The prefix of all keys [env: ETCD_DATA_PREFIX] [default: /registry]
    #[arg(long, value_name = "PREFIX")]
    etcd_data_prefix: Option<String>,
    /// Keys under this get a one-hour lease on the way to etcd3 [default: PREFIX/events]
    #[arg(long, value_name = "PREFIX")]
    ttl_keys_directory: Option<String>,
    /// More flags for the servers, such as those for peer TLS [env: ETCD_CREDS]
    #[arg(long = "etcd-server-extra-args", value_name = "FLAGS", allow_hyphen_values = true)]
    extra_flags: Option<String>,
    /// How long a server may take to start or to stop
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = crate::cli::args::duration)]
    timeout: Duration,
    /// How a migration starts its programs: become `program`, and die with this process.
    #[arg(long, hide = true, requires = "program")]
    tethered_to: Option<i32>,
    #[arg(last = true, hide = true, requires = "tethered_to")]
    program: Vec<OsString>,
}

#[derive(Serialize)]
struct Report {
    data_dir: String,
    from: Option<Stamp>,
    to: Stamp,
    dry_run: bool,
    steps: Vec<Row>,
    backup: Option<String>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    action: &'static str,
    version: EtcdVersion,
    reason: String,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    if let (Some(parent), [program, rest @ ..]) = (args.tethered_to, &args.program[..]) {
        return Err(become_tethered(parent, program.as_ref(), rest).into());
    }
    let (terminal, dry_run) = (&invocation.terminal, args.dry_run);
    let unchanged = |diagnostic| Error::from(diagnostic).unchanged();
    let settings = args.settings(invocation).map_err(unchanged)?;
    let (data_dir, to) = (settings.data_dir.display().to_string(), settings.target);
    let mut migration = Migration::plan(settings).await.map_err(unchanged)?;
    migration.warnings.iter().for_each(|warning| invocation.warn(warning));
    if !dry_run {
        terminal.catch_signals();
        let tell = |progress: Progress| match progress {
            Progress::Step(step) => terminal.tell(Event::Note(&format!("{}: {step}", step.word()))),
            Progress::Detail(text) if invocation.global.verbose > 0 => terminal.line(&format!("begin: {text}")),
            Progress::Detail(_) => {}
            Progress::Warning(text) => invocation.warn(text),
        };
        let result = migration.run(&tell, terminal.interruption()).await;
        result.map_err(|diagnostic| Error { changed: Some(migration.has_changed()), ..diagnostic.into() })?;
    }
    let (steps, backup) = (rows(&migration, to), migration.backup().map(|path| path.display().to_string()));
    let report = Report { data_dir, from: migration.from, to, dry_run, steps, backup, warnings: terminal.warnings() };
    invocation.report(&report, |report| printable(&report.text()));
    Ok(0)
}

fn rows(migration: &Migration, to: Stamp) -> Vec<Row> {
    let steps = migration.steps.iter().map(|step| (step.word(), step.version(), step.to_string()));
    let record = (migration.from != Some(to)).then(|| ("record", to.version, format!("write {to} to version.txt")));
    let copy = |(from, name): &(PathBuf, PathBuf)| {
        ("install", to.version, format!("copy {} to {}", from.display(), name.display()))
    };
    let all = steps.chain(record).chain(migration.installs.iter().map(copy));
    all.map(|(action, version, reason)| Row { action, version, reason }).collect()
}

impl Report {
    fn text(&self) -> String {
        let Self { data_dir, to, .. } = self;
        let from = self.from.map_or("empty".to_owned(), |from| from.to_string());
        let backup = |verb| self.backup.as_ref().map(|path| format!("The original {verb} in {path}.\n"));
        if self.steps.is_empty() {
            format!("{data_dir} is {to} already.\n")
        } else if self.dry_run {
            let row = |(row, number): (&Row, usize)| vec![format!("{number:3}"), row.action.into(), row.reason.clone()];
            let rows = table(&self.steps.iter().zip(1..).map(row).collect::<Vec<_>>());
            format!(
                "{data_dir} is {from}\n\n{rows}{}",
                backup("will be").map(|it| format!("\n{it}")).unwrap_or_default()
            )
        } else {
            format!("{data_dir} was {from}, and is {to}.\n{}", backup("is").unwrap_or_default())
        }
    }
}

impl Args {
    fn settings(self, invocation: &Invocation) -> Result<Settings, Diagnostic> {
        let missing = |flag: &str, variable: &str| {
            Diagnostic::new(Code::Usage, format!("--{flag} is missing")).hint(format!("give it, or set {variable}"))
        };
        let bad = |text: &str, why: &str| Diagnostic::new(Code::Usage, format!("can't migrate to {text:?}: {why}"));
        let data_dir =
            [self.data_dir, std::env::var_os("DATA_DIRECTORY")].into_iter().flatten().find(|it| !it.is_empty());
        let data_dir = PathBuf::from(data_dir.ok_or_else(|| missing("data-dir", "DATA_DIRECTORY"))?);
        let version = or_env(self.target_version, "TARGET_VERSION");
        let version = version.ok_or_else(|| missing("target-version", "TARGET_VERSION"))?;
        let storage = or_env(self.target_storage, "TARGET_STORAGE");
        let storage = storage.ok_or_else(|| missing("target-storage", "TARGET_STORAGE"))?;
        let kind: Storage = storage.parse().map_err(|why| bad(&storage, why))?;
        let target = version.trim().parse().and_then(|it| Stamp::new(it, kind)).map_err(|why| bad(&version, why))?;

        let host = or_env(None, "ETCD_HOSTNAME").or(or_env(None, "HOSTNAME")).or(whoami::fallible::hostname().ok());
        let urls = or_env(self.listen_client_urls, "LISTEN_CLIENT_URLS").unwrap_or_default();
        let (listen_client_urls, public): (Vec<_>, _) =
            urls.split(',').filter(|url| !url.is_empty()).map(str::to_owned).partition(|url| is_loopback(url));
        for url in public {
            invocation.warn(&format!("no server will listen on {url}: clients must stay away during a migration"));
        }
        // As in Kubernetes' tool, 0 is no choice.
        let [port, peer_port] = [self.port, self.peer_port].map(|port| port.filter(|port| *port != 0));
        let usual_peer_port = if data_dir.to_string_lossy().contains("event") { 2381 } else { 2380 };
        let listen_peer_urls = or_env(self.listen_peer_urls, "LISTEN_PEER_URLS");
        let prefix = or_env(self.etcd_data_prefix, "ETCD_DATA_PREFIX").unwrap_or_else(|| "/registry".into());
        let ttl_directory = self.ttl_keys_directory.filter(|directory| !directory.is_empty());
        Ok(Settings {
            data_dir,
            target,
            bin_dir: self.bin_dir,
            bundled: self.bundled_versions,
            installs: or_env(None, "DO_NOT_MOVE_BINARIES").as_deref() != Some("true"),
            name: or_env(self.name, "ETCD_NAME").unwrap_or_else(|| format!("etcd-{}", host.unwrap_or_default())),
            port,
            listen_client_urls,
            peer_port: peer_port.unwrap_or(usual_peer_port),
            listen_peer_urls,
            advertise_peer_urls: or_env(self.initial_advertise_peer_urls, "INITIAL_ADVERTISE_PEER_URLS"),
            initial_cluster: or_env(self.initial_cluster, "INITIAL_CLUSTER"),
            ttl_directory: ttl_directory.unwrap_or_else(|| format!("{}/events", prefix.trim_end_matches('/'))),
            extra_args: ExtraArgs::parse(&or_env(self.extra_flags, "ETCD_CREDS").unwrap_or_default())?,
            allows_key_loss: self.allow.is_some(),
            timeout: self.timeout,
        })
    }
}

/// Manifests are made from templates, so an empty flag or variable counts as none. clap would take it as given.
fn or_env(flag: Option<String>, variable: &str) -> Option<String> {
    [flag, std::env::var(variable).ok()].into_iter().flatten().find(|value| !value.is_empty())
}

fn is_loopback(url: &str) -> bool {
    url.parse::<http::Uri>().ok().as_ref().and_then(http::Uri::host).is_some_and(|host| {
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
