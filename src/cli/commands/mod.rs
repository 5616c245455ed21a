//! One file for each command. Each returns its exit code.

pub mod adopt;
pub mod cert;
pub mod config;
pub mod defrag;
mod doctor;
mod env;
pub mod etcdctl;
pub mod export;
mod history;
pub mod keys;
pub mod logs;
pub mod maintenance;
mod manual;
pub mod migrate;
pub mod pod;
pub mod remove;
mod saved_plan;
pub mod scheduler;
mod seal;
pub mod snapshot;
pub mod status;
pub mod up;
mod validate;

use quorate_core::planner::Operation;

use super::Invocation;
use super::args::Command;
use super::stdout::print;
use crate::api::Error;
use crate::session::{RunOptions, Session};

pub async fn run(command: Command, invocation: &Invocation) -> Result<u8, Error> {
    match command {
        Command::Config(args) => Box::pin(config::run(args, invocation)).await,
        Command::Validate { strict } => validate::run(strict, invocation),
        Command::Plan(args) => up::plan(args, invocation).await,
        Command::Up(args) => up::run(args, invocation).await,
        Command::Restart(args) => up::restart(args, invocation).await,
        Command::Leader(args) => Box::pin(maintenance::on_one(Operation::MoveLeader, args, invocation)).await,
        Command::Drain(args) => Box::pin(maintenance::on_one(Operation::Drain, args, invocation)).await,
        Command::Resume(args) => Box::pin(maintenance::on_one(Operation::Resume, args, invocation)).await,
        Command::Roll(args) => Box::pin(maintenance::roll(args, invocation)).await,
        Command::Defrag(args) => Box::pin(defrag::run(args, invocation)).await,
        Command::Adopt(args) => Box::pin(adopt::run(args, invocation)).await,
        Command::Status(args) => status::run(args, invocation).await,
        Command::History => Box::pin(history::run(invocation)).await,
        Command::Seal => Box::pin(seal::run(invocation)).await,
        Command::Remove(args) => remove::run(args, invocation).await,
        Command::Env => Box::pin(invocation.on_state_folder(|| env::run(invocation))).await,
        Command::Etcdctl(args) => etcdctl::run(args, invocation).await,
        Command::Logs(args) => logs::run(args, invocation).await,
        Command::Recover(args) => Box::pin(snapshot::restore::recover(args, invocation)).await,
        Command::Keys(args) => Box::pin(keys::run(args, invocation)).await,
        Command::Cert(args) => Box::pin(cert::run(args, invocation)).await,
        Command::Doctor => doctor::run(invocation).await,
        Command::Migrate(args) => migrate::run(args, invocation).await,
        Command::Pod(args) => Box::pin(pod::run(*args, invocation)).await,
        Command::Export(args) => Box::pin(invocation.on_state_folder(|| export::run(args, invocation))).await,
        Command::Scheduler(args) => scheduler::run(args, invocation).await,
        Command::Snapshot(args) => snapshot::run(args, invocation).await,
        Command::Etcd(args) => snapshot::run_as_rke(args, invocation).await,
        Command::TrustHost { host, fingerprint } => Box::pin(trust_host(&host, &fingerprint, invocation)).await,
        Command::Schema => Ok(emit(&format!("{:#}\n", crate::config::schema()))),
        Command::Completions { shell } => Ok(emit(&manual::completions(shell))),
        Command::Man => Ok(emit(&manual::man_page())),
    }
}

fn emit(text: &str) -> u8 {
    print(text);
    0
}

async fn trust_host(host: &str, fingerprint: &str, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let trusting =
        async |session: &Session| session.trust(host, fingerprint).await.map(|()| cluster.share_pins(session));
    invocation.session(&cluster, RunOptions::default(), trusting).await?;
    let report = serde_json::json!({ "host": host, "fingerprint": fingerprint });
    invocation.report(&report, |_| format!("Pinned the key {fingerprint} for {host}.\n"));
    Ok(0)
}
