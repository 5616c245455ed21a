//! `quorate export`: what other programs need to use the cluster.

mod kubeadm;
mod prometheus;

use crate::api::Error;
use crate::cli::Invocation;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write an API server's client certificate, and kubeadm's `etcd.external` block
    #[command(after_help = "Example:\n  quorate export kubeadm --dir pki >>kubeadm.yml")]
    Kubeadm(kubeadm::Args),
    /// Write a scrape config with its client certificate, and alert rules
    #[command(after_help = "Example:\n  quorate export prometheus --dir etcd-monitoring")]
    Prometheus(prometheus::Args),
}

pub fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    match args.command {
        Command::Kubeadm(args) => kubeadm::run(args, invocation),
        Command::Prometheus(args) => prometheus::run(args, invocation),
    }
}
