//! `quorate pod`: etcd in Kubernetes Pods.

mod check;
mod flags;
mod hosted;
mod member;

use std::path::PathBuf;
use std::time::Duration;

use quorate_core::engine::Event;
use quorate_core::model::{Diagnostic, EtcdVersion};
use quorate_kube::{self as pod, Endpoint, Run, Tell, yaml};
use serde::Serialize;

use crate::api::Error;
use crate::cli::Invocation;
use crate::session::Ui;

/// Enough for a kubelet to pull an image.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write this node's static Pod, for a first member or an upgrade
    #[command(after_help = "Example:\n  quorate pod init --kubeadm-config kubeadm.yml")]
    Init(Box<member::InitArgs>),
    /// Add this node to a cluster, as a static Pod
    #[command(
        after_help = "Example:\n  quorate pod join --kubeadm-config kubeadm.yml --endpoints https://192.0.2.11:2379"
    )]
    Join(Box<member::JoinArgs>),
    /// Take this node's member out of its cluster
    #[command(after_help = "Example:\n  quorate pod leave --kubeconfig /etc/kubernetes/admin.conf")]
    Leave(Box<member::LeaveArgs>),
    /// Show the health of a cluster of Pods
    #[command(after_help = "Example:\n  quorate pod check --output json")]
    Check(check::Args),
    /// Print a Pod that an API server schedules, or its Secret
    #[command(after_help = "\
Example:
  quorate pod self-hosted --cluster kube --new-cluster --print-secret --cert-dir pki --address 192.0.2.11
  quorate pod self-hosted --cluster kube --new-cluster --name kube-0 --quorate-image registry.example/quorate:0.1.0")]
    SelfHosted(Box<hosted::Args>),
    /// What a self-hosted Pod's first init container runs.
    #[command(hide = true)]
    Install,
    /// What a self-hosted joiner's second init container runs.
    #[command(hide = true)]
    AddMember {
        #[arg(long)]
        name: String,
        #[arg(long)]
        data_dir: PathBuf,
        #[arg(long)]
        etcd_version: EtcdVersion,
        #[arg(long, value_delimiter = ',', required = true)]
        endpoints: Vec<Endpoint>,
    },
    /// What a self-hosted Pod's etcd container runs.
    #[command(hide = true)]
    Supervise {
        #[arg(long, value_delimiter = ',')]
        endpoints: Vec<Endpoint>,
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let tell = |tell: Tell| match tell {
        Tell::Note(text) => invocation.terminal.tell(Event::Note(text)),
        Tell::Warning(text) => invocation.warn(text),
    };
    let run_flags = match &args.command {
        Command::Init(args) => Some(&args.run_flags),
        Command::Join(args) => Some(&args.run_flags),
        Command::Leave(args) => Some(&args.run_flags),
        _ => None,
    };
    let (timeout, is_dry) = (run_flags.and_then(|it| it.timeout), run_flags.is_some_and(|it| it.dry_run));
    let run = Run::new(&tell, invocation.terminal.interruption(), timeout.unwrap_or(DEFAULT_TIMEOUT), is_dry);
    let changes = run_flags.is_some() && !is_dry;
    if changes {
        invocation.terminal.catch_signals();
    }
    let result = Box::pin(dispatch(args.command, invocation, &run)).await;
    result.map_err(|error| Error { changed: changes.then(|| run.has_changed()), ..error })
}

async fn dispatch(command: Command, invocation: &Invocation, run: &Run<'_>) -> Result<u8, Error> {
    match command {
        Command::Init(args) => Box::pin(member::init(*args, invocation, run)).await?,
        Command::Join(args) => Box::pin(member::join(*args, invocation, run)).await?,
        Command::Leave(args) => Box::pin(member::leave(*args, invocation, run)).await?,
        Command::Check(args) => return check::run(args, invocation).await,
        Command::SelfHosted(args) => hosted::run(*args, invocation, run)?,
        Command::Install => pod::hosted::install()?,
        Command::AddMember { name, data_dir, etcd_version, endpoints } => {
            invocation.terminal.catch_signals();
            pod::hosted::add_member(&name, &data_dir, etcd_version, endpoints, run).await?;
        }
        Command::Supervise { endpoints, command } => return Ok(pod::hosted::supervise(endpoints, &command, run).await?),
    }
    Ok(0)
}

/// Prints a Kubernetes object as YAML, or as JSON.
fn print_object(object: &impl Serialize, invocation: &Invocation) -> Result<(), Diagnostic> {
    let text = yaml::write(object)?;
    invocation.report(object, |_| text);
    Ok(())
}
