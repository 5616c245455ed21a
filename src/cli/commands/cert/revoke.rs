//! `quorate cert revoke`, and `quorate cert forget`, which does the same but accepts a cluster that can't revoke.

use quorate_core::model::Code;
use quorate_core::planner::{Goal, Operation};
use serde_json::json;

use crate::api::Error;
use crate::cli::Invocation;
use crate::cli::args::Changing;
use crate::cli::render::{count, printable};
use crate::session::Ui;

#[derive(clap::Args)]
pub struct Args {
    /// The name that the client's certificates were issued under
    name: String,
    #[command(flatten)]
    changing: Changing,
}

/// What to make of members that read no revocation list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfUnable {
    Fail,
    Warn,
}

pub async fn run(Args { name, changing }: Args, if_unable: IfUnable, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    cluster.own_state()?;
    let goal = Goal { client: name.clone(), ..cluster.goal(Operation::Revoke) };
    let is_in_force = match invocation.run(&cluster, goal, changing.run_options()).await {
        Ok(_) => true,
        Err(error) if error.diagnostic.code == Code::NotRevoked && if_unable == IfUnable::Warn => {
            let diagnostic = error.diagnostic;
            invocation.warn(&[vec![diagnostic.message], diagnostic.causes, diagnostic.hints].concat().join("; "));
            false
        }
        Err(error) => return Err(error),
    };
    let keys = cluster.target.folder.keys()?;
    let revoked = keys.inventory().revoked().filter(|(_, certificate)| certificate.is_of_client(&name));
    let serials: Vec<_> = revoked.map(|(serial, _)| serial).collect();
    let warnings = invocation.terminal.warnings();
    invocation.report(
        &json!({ "name": name, "serials": serials, "in_force": is_in_force, "warnings": warnings }),
        |_| {
            printable(&invocation.with_flags(&if is_in_force {
                format!(
                    "Revoked {} of {name}. Every member refuses new connections from it.\n\
                 Connections that are open stay so until they end; `quorate restart` ends them all.\n",
                    count(serials.len(), "certificate")
                )
            } else {
                format!("Forgot {name}.\n")
            }))
        },
    );
    Ok(0)
}
