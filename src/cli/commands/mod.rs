//! One file for each command. Each returns its exit code.

pub mod config;
mod doctor;
mod env;
pub mod etcdctl;
pub mod logs;
mod manual;
pub mod remove;
mod status;
pub mod up;
mod validate;

use super::Session;
use super::args::Command;
use super::render::print;
use crate::api::Error;
use crate::reconcile::{Fleet, Manner};

pub async fn run(command: Command, session: &Session) -> Result<u8, Error> {
    match command {
        Command::Config(args) => config::run(args, session),
        Command::Validate { strict } => validate::run(strict, session),
        Command::Plan(args) => up::plan(args, session).await,
        Command::Up(args) => up::run(args, session).await,
        Command::Restart(args) => up::restart(args, session).await,
        Command::Status => status::run(session).await,
        Command::Remove(args) => remove::run(args, session).await,
        Command::Env => env::run(session),
        Command::Etcdctl(args) => etcdctl::run(args, session).await,
        Command::Logs(args) => logs::run(args, session).await,
        Command::Doctor => doctor::run(session).await,
        Command::TrustHost { host, fingerprint } => trust_host(&host, &fingerprint, session).await,
        Command::Schema => Ok(emit(&format!("{:#}\n", crate::config::schema()))),
        Command::Completions { shell } => Ok(emit(&manual::completions(shell))),
        Command::Man => Ok(emit(&manual::man_page())),
    }
}

fn emit(text: &str) -> u8 {
    print(text);
    0
}

async fn trust_host(host: &str, fingerprint: &str, session: &Session) -> Result<u8, Error> {
    let cluster = session.cluster(None)?;
    Fleet::new(&cluster.target, Manner::default(), session.terminal.clone())?.trust(host, fingerprint).await?;
    let report = serde_json::json!({ "host": host, "fingerprint": fingerprint });
    session.report(&report, |_| format!("Pinned the key {fingerprint} for {host}.\n"));
    Ok(0)
}
