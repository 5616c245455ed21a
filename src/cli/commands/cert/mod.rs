//! `quorate cert`: checks, issues and replaces certificates.

mod check;
pub mod issue;
mod requests;
mod revoke;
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
    /// List the certificates in use and those revoked, and fail if one expires within 30 days
    #[command(after_help = "Example:\n  quorate cert check --output json")]
    Check,
    /// Write a client certificate for an application, with the CA and the endpoints
    #[command(after_help = "Example:\n  quorate cert issue patroni --out patroni-tls --no-common-name")]
    Issue(issue::Args),
    /// Have the members refuse every certificate of a client, with no restart
    #[command(after_help = "Example:\n  quorate cert revoke patroni")]
    Revoke(revoke::Args),
    /// Revoke a client that is out of use, and only warn if the members can't enforce that
    #[command(after_help = "Example:\n  quorate cert forget patroni")]
    Forget(revoke::Args),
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
        Command::Issue(args) => invocation.on_state_folder(|| issue::run(&args, invocation)).await,
        Command::Revoke(args) => revoke::run(args, revoke::IfUnable::Fail, invocation).await,
        Command::Forget(args) => revoke::run(args, revoke::IfUnable::Warn, invocation).await,
        Command::GenerateCsr(args) => requests::run(&args, invocation),
        Command::Rotate(args) => rotate::run(args, invocation).await,
    }
}
