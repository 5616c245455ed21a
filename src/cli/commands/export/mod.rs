//! `quorate export`: what other programs need to use the cluster.

mod client;
mod kubeadm;
mod prometheus;

use std::path::PathBuf;

use client::Program;

use crate::api::Error;
use crate::cli::Invocation;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write a client's certificate, the CA, the endpoints and an env file
    #[command(after_help = "Example:\n  quorate export client billing --dir billing-etcd")]
    Client(client::Args),
    /// Write the same, and Patroni's `etcd3` block
    #[command(after_help = "Example:\n  quorate export patroni shop-db --dir out --cert-dir /etc/patroni")]
    Patroni(client::Args),
    /// Write an API server's client certificate, and kubeadm's `etcd.external` block
    #[command(after_help = "Example:\n  quorate export kubeadm --dir pki >>kubeadm.yml")]
    Kubeadm(kubeadm::Args),
    /// Write a scrape config with its client certificate, and alert rules
    #[command(after_help = "Example:\n  quorate export prometheus --dir etcd-monitoring")]
    Prometheus(prometheus::Args),
}

pub fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    match args.command {
        Command::Client(args) => client::run(args, Program::Any, invocation),
        Command::Patroni(args) => client::run(args, Program::Patroni, invocation),
        Command::Kubeadm(args) => kubeadm::run(args, invocation),
        Command::Prometheus(args) => prometheus::run(args, invocation),
    }
}

fn absolute(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text)).filter(|path| path.is_absolute()).ok_or("give an absolute path")
}
