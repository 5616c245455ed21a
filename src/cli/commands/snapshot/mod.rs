//! `quorate snapshot`, and RKE's `quorate etcd`.

mod delete;
pub mod flags;
mod get;
mod list;
pub mod restore;
mod save;
mod verify;

use crate::api::Error;
use crate::cli::Invocation;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Take a snapshot from a healthy member
    #[command(after_help = "Example:\n  quorate snapshot save --name before-upgrade --to local,hosts")]
    Save(save::Args),
    /// Show the snapshots in every place
    #[command(after_help = "Example:\n  quorate snapshot list --output json")]
    List,
    /// Write a plain, checked copy of a snapshot to a file
    #[command(after_help = "Example:\n  quorate snapshot get latest --out backup.db")]
    Get(get::Args),
    /// Delete a snapshot from every place, or from one
    #[command(after_help = "Example:\n  quorate snapshot delete s3/before-upgrade")]
    Delete(delete::Args),
    /// Check that a snapshot is whole, and change nothing
    #[command(after_help = "Example:\n  quorate snapshot verify before-upgrade --identity key.txt")]
    Verify(verify::Args),
    /// Replace the cluster's data with a snapshot's or an earlier time's, on the hosts that the file lists
    #[command(
        after_help = "Example:\n  quorate snapshot restore before-upgrade\n  quorate snapshot restore --at 2026-01-02T03:04:05Z"
    )]
    Restore(restore::Args),
}

#[derive(clap::Args)]
pub struct RkeArgs {
    #[command(subcommand)]
    command: RkeCommand,
}

#[derive(clap::Subcommand)]
enum RkeCommand {
    /// `snapshot save` to every place, with RKE's flags
    #[command(after_help = "Example:\n  quorate etcd snapshot-save --name before-upgrade")]
    SnapshotSave(save::RkeArgs),
    /// `snapshot restore`, with RKE's flags
    #[command(after_help = "Example:\n  quorate etcd snapshot-restore --name before-upgrade")]
    SnapshotRestore(Box<restore::RkeArgs>),
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    match args.command {
        Command::Save(args) => Box::pin(save::run(args, invocation)).await,
        Command::Restore(args) => Box::pin(restore::run(args, invocation)).await,
        Command::List => Box::pin(list::run(invocation)).await,
        Command::Get(args) => Box::pin(get::run(args, invocation)).await,
        Command::Delete(args) => Box::pin(delete::run(args, invocation)).await,
        Command::Verify(args) => Box::pin(verify::run(args, invocation)).await,
    }
}

pub async fn run_as_rke(args: RkeArgs, invocation: &Invocation) -> Result<u8, Error> {
    match args.command {
        RkeCommand::SnapshotRestore(args) => Box::pin(restore::run_as_rke(*args, invocation)).await,
        RkeCommand::SnapshotSave(args) => Box::pin(save::run_as_rke(args, invocation)).await,
    }
}
