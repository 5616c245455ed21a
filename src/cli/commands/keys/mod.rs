//! `quorate keys`.

mod log;
mod restore;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use jiff::Timestamp;
use quorate_adapters::snapshot::changes::Point;

use super::snapshot::flags;
use crate::api::Error;
use crate::backup::keys::Prefixes;
use crate::cli::Invocation;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the newest changes by time and revision
    #[command(after_help = "Example:\n  quorate keys log --prefix /app/ --deletions")]
    Log(log::Args),
    /// Put prefixes back as they were, with no restart
    #[command(after_help = "Example:\n  quorate keys restore --prefix /app/ --revision 190411")]
    Restore(restore::Args),
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    match args.command {
        Command::Log(args) => Box::pin(log::run(args, invocation)).await,
        Command::Restore(args) => Box::pin(restore::run(args, invocation)).await,
    }
}

fn prefixes(given: Vec<OsString>) -> Prefixes {
    Prefixes::new(given.into_iter().map(OsString::into_vec).collect())
}

/// `latest` is the present, which these commands have no use for.
fn time(text: &str) -> Result<Timestamp, &'static str> {
    match flags::time(text)? {
        Point::Time(time) => Ok(time),
        _ => Err("write it like 2026-01-02T03:04:05Z or \"10m ago\""),
    }
}
