//! The commands and the flags that they share.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Parser, Subcommand, ValueEnum};

use super::commands::{
    adopt, cert, config, defrag, etcdctl, export, keys, logs, maintenance, migrate, pod, remove, scheduler, snapshot,
    status, up,
};
use crate::session::RunOptions;

/// Runs etcd on plain Linux hosts, over SSH and Docker, from one file.
#[derive(Parser)]
#[command(
    name = "quorate",
    version,
    max_term_width = 100,
    after_help = "\
Example:
  quorate config 192.0.2.11 192.0.2.12 192.0.2.13
  quorate up
  quorate status

Exit codes: 0 done, 1 failed or unhealthy, 2 bad usage or file, 3 refused, 4 `plan --exit-code` found changes"
)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options for every command")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Global {
    /// The cluster file [default: cluster.yml]
    #[arg(short, long, global = true, env = "QUORATE_CONFIG", hide_env_values = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The state folder [default: NAME.quorate beside NAME.yml]
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// The local folder for snapshots [default: snapshots in the state folder]
    #[arg(long, global = true, value_name = "DIR")]
    pub snapshot_dir: Option<PathBuf>,
    /// Use one member on this machine's Docker, with no SSH and no file
    #[arg(long, global = true)]
    pub local: bool,
    /// How to print results
    #[arg(short, long, global = true, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    pub output: Format,
    /// Answer every question with yes
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// Show every step
    #[arg(short, long, global = true, action = ArgAction::Count, short_alias = 'd', aliases = ["debug", "trace"])]
    pub verbose: u8,
    /// Show no progress, only results, warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Show at the end where the time went
    #[arg(long, global = true)]
    pub timings: bool,
    /// Your private key of age or SSH, to open the sealed file and encrypted snapshots
    #[arg(long, global = true, env = "QUORATE_AGE_IDENTITY", hide_env_values = true, value_name = "FILE")]
    identity: Vec<std::ffi::OsString>,
    /// Log in with the SSH agent's keys alone
    #[arg(long, global = true)]
    pub ssh_agent_auth: bool,
    /// RKE's flag. Quorate keeps no list of Docker versions, so it has nothing to ignore.
    #[arg(long, global = true, hide = true)]
    ignore_docker_version: bool,
}

impl Global {
    pub fn identities(&self) -> Vec<PathBuf> {
        self.identity.iter().map(PathBuf::from).collect()
    }

    pub fn file(&self) -> PathBuf {
        let rkes = || std::env::var_os("RKE_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        self.config.clone().or_else(rkes).unwrap_or_else(|| "cluster.yml".into())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// The flags of commands that change a cluster.
#[derive(clap::Args, Default)]
pub struct Changing {
    /// How long any wait may go without progress, such as 90s or 5m [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// Take the lock from a run that has gone silent
    #[arg(long)]
    pub break_lock: bool,
    /// How long to wait for another run to end, such as 10m [default: don't wait]
    #[arg(long, value_name = "TIME", value_parser = duration, conflicts_with = "break_lock")]
    pub lock_timeout: Option<Duration>,
}

impl Changing {
    pub fn run_options(&self) -> RunOptions {
        RunOptions { lock_timeout: self.lock_timeout, ..RunOptions::new(self.timeout, self.break_lock) }
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a cluster file
    #[command(after_help = "Example:\n  quorate config ops@a.example ops@b.example ops@192.0.2.13:2222")]
    Config(config::Args),
    /// Check the cluster file, with no connection
    #[command(after_help = "Example:\n  quorate validate --strict")]
    Validate {
        /// Fail on warnings too
        #[arg(long)]
        strict: bool,
    },
    /// Show what `up` would do, and change nothing
    #[command(after_help = "Example:\n  quorate plan --exit-code")]
    Plan(up::PlanArgs),
    /// Make the cluster match the file
    #[command(after_help = "Example:\n  quorate up --config prod.yml")]
    Up(up::Args),
    /// Show each member's health
    #[command(after_help = "Example:\n  quorate status --output json")]
    Status(status::Args),
    /// Show who has changed the cluster, when, and from which commit
    #[command(after_help = "Example:\n  quorate history --output json")]
    History,
    /// Seal the cluster's keys for the operators that the file lists
    #[command(after_help = "Example:\n  quorate seal")]
    Seal,
    /// Destroy the cluster and its data
    #[command(after_help = "Example:\n  quorate remove --gone etcd-c")]
    Remove(remove::Args),
    /// Print the variables that point etcdctl at the cluster
    #[command(after_help = "Example:\n  eval \"$(quorate env)\"")]
    Env,
    /// Run etcdctl in a healthy member
    #[command(after_help = "Example:\n  quorate etcdctl put greeting hello")]
    Etcdctl(etcdctl::Args),
    /// Show etcd's log
    #[command(after_help = "Example:\n  quorate logs etcd-a --follow")]
    Logs(logs::Args),
    /// Restart members, one at a time
    #[command(after_help = "Example:\n  quorate restart etcd-a etcd-b")]
    Restart(maintenance::Members),
    /// Make a member the leader
    #[command(after_help = "Example:\n  quorate leader etcd-b")]
    Leader(maintenance::OneMember),
    /// Run a command on one host after another, and wait out reboots
    #[command(after_help = "Example:\n  quorate roll -- sudo reboot")]
    Roll(maintenance::RollArgs),
    /// Stop a member for work on its host, until it is resumed
    #[command(after_help = "Example:\n  quorate drain etcd-a")]
    Drain(maintenance::OneMember),
    /// Start a drained member again
    #[command(after_help = "Example:\n  quorate resume etcd-a")]
    Resume(maintenance::OneMember),
    /// Give free space back to the disks, and clear a used-up quota
    #[command(after_help = "Example:\n  quorate defrag")]
    Defrag(defrag::Args),
    /// Take over a cluster from RKE or systemd, or rebuild a lost state folder
    #[command(after_help = "Example:\n  quorate adopt --dry-run")]
    Adopt(adopt::Args),
    /// Check each host, and a running cluster's data, disks and network
    #[command(after_help = "Example:\n  quorate doctor")]
    Doctor,
    /// Check, issue and replace certificates
    #[command(after_help = "Example:\n  quorate cert check")]
    Cert(cert::Args),
    /// Save, list, check and restore snapshots
    #[command(after_help = "Example:\n  quorate snapshot save --name before-upgrade")]
    Snapshot(snapshot::Args),
    /// List the changes to a prefix, or put it back while the cluster runs
    #[command(after_help = "Example:\n  quorate keys restore --prefix /app/ --at \"10m ago\"")]
    Keys(keys::Args),
    /// Rebuild a cluster that has lost its quorum for good
    #[command(after_help = "Example:\n  quorate recover --gone etcd-b,etcd-c")]
    Recover(snapshot::restore::RecoverArgs),
    /// Save and restore snapshots with RKE's commands
    #[command(after_help = "Example:\n  quorate etcd snapshot-save --name before-upgrade")]
    Etcd(snapshot::RkeArgs),
    /// Take a stopped data folder on this machine to another version of etcd
    #[command(
        after_help = "Example:\n  quorate migrate --data-dir /var/etcd --target-version 3.5.21 --target-storage etcd3"
    )]
    Migrate(migrate::Args),
    /// Run etcd in Kubernetes Pods, static or self-hosted
    #[command(after_help = "Example:\n  quorate pod init --kubeadm-config kubeadm.yml")]
    Pod(Box<pod::Args>),
    /// Write what another program needs to use the cluster
    #[command(after_help = "Example:\n  quorate export kubeadm --dir pki")]
    Export(export::Args),
    /// What the scheduler's container runs.
    #[command(hide = true)]
    Scheduler(scheduler::Args),
    /// Accept a host's new SSH key
    #[command(after_help = "Example:\n  quorate trust-host 192.0.2.11 SHA256:<fingerprint>")]
    TrustHost {
        /// The host, as the refusal named it
        host: String,
        /// The key's fingerprint, checked on the host itself
        fingerprint: String,
    },
    /// Print the cluster file's JSON Schema
    #[command(after_help = "Example:\n  quorate schema > cluster.schema.json")]
    Schema,
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(quorate completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the man page
    #[command(after_help = "Example:\n  quorate man | man -l -")]
    Man,
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok());
    let allowed = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
    parsed.filter(|time| allowed.contains(time)).ok_or("give a time from 1s to 24h, such as 90s or 5m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_seconds_or_has_units() {
        for (text, seconds) in [("90", 90), ("90s", 90), ("5m", 300), ("1h30m", 5400)] {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)));
        }
        for text in ["0", "-5s", "soon", "", "25h", "18446744073709551615"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
