//! `quorate cert`: checks, issues and replaces certificates.

mod check;
mod issue;
mod requests;
pub mod rotate;

use clap::Subcommand;

use crate::api::Error;
use crate::cli::Invocation;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the certificates in use, and fail if one expires within 30 days
    #[command(after_help = "Example:\n  quorate cert check --output json")]
    Check,
    /// Write a client certificate for an application, with the CA and the endpoints
    #[command(after_help = "Example:\n  quorate cert issue patroni --out patroni-tls --no-common-name")]
    Issue(issue::Args),
    /// Stop checking a client's certificate. It stays valid
    #[command(after_help = "Example:\n  quorate cert forget patroni")]
    Forget {
        /// The name that it was issued under
        name: String,
    },
    /// Write keys and signing requests, for a CA whose key Quorate can't have
    #[command(after_help = "Example:\n  quorate cert generate-csr --cert-dir certs")]
    GenerateCsr(requests::Args),
    /// Replace the members' certificates and keys, or the CA
    #[command(after_help = "Example:\n  quorate cert rotate --rotate-ca")]
    Rotate(rotate::Args),
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    match args.command {
        Command::Check => check::run(invocation).await,
        Command::Issue(args) => issue::run(&args, invocation),
        Command::Forget { name } => issue::forget(&name, invocation),
        Command::GenerateCsr(args) => requests::run(&args, invocation),
        Command::Rotate(args) => rotate::run(args, invocation).await,
    }
}
