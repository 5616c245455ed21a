//! `quorate pod init`, `join` and `leave`: the commands that change this node's member.

use quorate_core::model::{Address, Diagnostic};
use quorate_kube::{self as pod, Done, Draft, KubeadmConfig, Leaver, Manifest, ManifestFile, Outcome, Run};
use serde_json::json;

use super::flags::{Contents, Finding, Folders, Identity, RunFlags};
use super::print_object;
use crate::api::Error;
use crate::cli::Invocation;
use crate::cli::render::printable;
use crate::session::Ui;

#[derive(clap::Args)]
pub struct InitArgs {
    #[command(flatten)]
    folders: Folders,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    contents: Contents,
    #[command(flatten)]
    pub run_flags: RunFlags,
}

#[derive(clap::Args)]
pub struct JoinArgs {
    #[command(flatten)]
    folders: Folders,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    finding: Finding,
    #[command(flatten)]
    contents: Contents,
    #[command(flatten)]
    pub run_flags: RunFlags,
}

#[derive(clap::Args)]
pub struct LeaveArgs {
    #[command(flatten)]
    folders: Folders,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    finding: Finding,
    /// Remove the member at this URL instead, and touch no file here
    #[arg(long, value_name = "URL", value_parser = peer_url, conflicts_with_all = ["node", "advertise_address"])]
    peer_url: Option<String>,
    #[command(flatten)]
    pub run_flags: RunFlags,
}

fn peer_url(text: &str) -> Result<String, &'static str> {
    let first = text.split(',').next().and_then(Address::of_url);
    first.map(|_| text.to_owned()).ok_or("give a URL such as https://192.0.2.11:2380")
}

fn open(folders: &Folders, run: &Run) -> Result<ManifestFile, Diagnostic> {
    if run.is_dry { ManifestFile::read(&folders.manifest_dir) } else { ManifestFile::lock(&folders.manifest_dir) }
}

pub async fn init(args: InitArgs, invocation: &Invocation, run: &Run<'_>) -> Result<(), Error> {
    let config = args.folders.kubeadm()?;
    if config.as_ref().is_some_and(|config| !config.has_cluster_configuration()) {
        run.warn("the file has no ClusterConfiguration, so kubeadm's defaults hold");
    }
    let settings = args.identity.settings(config.as_ref(), (&args.folders, args.contents), invocation)?;
    let mut file = open(&args.folders, run)?;
    let draft = Draft::new(settings, file.current.as_ref(), run)?;
    Ok(report(&Box::pin(pod::init(&draft, &mut file, run)).await?, Some(&file), invocation, run)?)
}

pub async fn join(args: JoinArgs, invocation: &Invocation, run: &Run<'_>) -> Result<(), Error> {
    let (mut config, discovery) = (args.folders.kubeadm()?.map(KubeadmConfig::for_joining), args.finding.discovery());
    if let Some(config) = &mut config {
        discovery.complete(config, run).await?;
    }
    let settings = args.identity.settings(config.as_ref(), (&args.folders, args.contents), invocation)?;
    let mut file = open(&args.folders, run)?;
    let draft = Draft::new(settings, file.current.as_ref(), run)?;
    let endpoints = if run.is_dry && !discovery.is_given() { Vec::new() } else { discovery.endpoints(None).await? };
    Ok(report(&Box::pin(pod::join(&draft, &mut file, endpoints, run)).await?, Some(&file), invocation, run)?)
}

pub async fn leave(args: LeaveArgs, invocation: &Invocation, run: &Run<'_>) -> Result<(), Error> {
    let (config, discovery) = (args.folders.kubeadm()?.map(KubeadmConfig::for_joining), args.finding.discovery());
    let file = match args.peer_url {
        Some(_) => ManifestFile::read(&args.folders.manifest_dir).ok(),
        None => Some(open(&args.folders, run)?),
    };
    let own = file.as_ref().and_then(|file| file.current.clone());
    let is_described = config.is_some() || args.identity.is_given() || invocation.global.config.is_some();
    let leaver = match (args.peer_url, own.as_ref().filter(|_| !is_described).map(Manifest::peer_url)) {
        (Some(peer_url), _) => Leaver { peer_url, file: None },
        (None, Some(peer_url)) => Leaver { peer_url, file },
        (None, None) => {
            let described = (&args.folders, Contents::default());
            Leaver { peer_url: args.identity.settings(config.as_ref(), described, invocation)?.peer_url(), file }
        }
    };
    let mut cluster = args.folders.cluster(config.as_ref(), &discovery, own.as_ref()).await?;
    Ok(report(&Box::pin(pod::leave(&leaver, &mut cluster, run)).await?, leaver.file.as_ref(), invocation, run)?)
}

fn report(done: &Done, file: Option<&ManifestFile>, invocation: &Invocation, run: &Run) -> Result<(), Diagnostic> {
    if let Some(manifest) = done.manifest.as_ref().filter(|_| run.is_dry) {
        return print_object(&manifest.pod, invocation);
    }
    let path = file.map(|file| file.path().display().to_string());
    let report = json!({
        "outcome": done.outcome,
        "member": done.name,
        "id": done.id,
        "peer_url": done.peer_url,
        "manifest": path,
        "dry_run": run.is_dry,
        "warnings": invocation.terminal.warnings(),
    });
    let (name, path) = (done.name.as_ref().unwrap_or(&done.peer_url), path.unwrap_or_default());
    let text = match done.outcome {
        Outcome::Written => format!("Wrote {path} for {name}."),
        Outcome::Unchanged if done.id.is_some() => format!("{name} is a voter already."),
        Outcome::Unchanged => format!("{path} is up to date."),
        Outcome::Joined => format!("{name} has joined, and is a voter."),
        Outcome::Removed if run.is_dry => format!("{name} would be removed."),
        Outcome::Removed => format!("{name} has left the cluster."),
        Outcome::Absent => format!("The cluster lists no member at {name}."),
        Outcome::LastMember => format!("{name} is the last member, so it stays."),
    };
    invocation.report(&report, |_| printable(&text) + "\n");
    Ok(())
}
