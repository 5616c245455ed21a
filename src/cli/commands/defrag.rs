//! `quorate defrag`.

use std::fmt::Write;

use quorate_core::planner::{Action, Defrag, Operation};

use crate::api::Error;
use crate::cli::Invocation;
use crate::cli::args::Changing;
use crate::cli::render::{count, headline};

#[derive(clap::Args)]
pub struct Args {
    /// Don't skip members with little to gain
    #[arg(long)]
    all: bool,
    /// Keep the history of keys, even if the quota is used up
    #[arg(long)]
    no_compact: bool,
    #[command(flatten)]
    changing: Changing,
}

pub async fn run(Args { all, no_compact, changing }: Args, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let goal = cluster.goal(Operation::Defrag(Defrag { all, no_compact }));
    let (applied, status) = invocation.run(&cluster, goal, changing.run_options()).await?;
    invocation.report(&applied, |applied| {
        let times = |action: Action| applied.steps.iter().filter(|step| step.action == action.word()).count();
        let mut text = headline(&status);
        let _ = match times(Action::Defrag) {
            0 => writeln!(text, "\nNo member has much to gain; `--all` defragments them anyway."),
            members => writeln!(text, "\nDefragmented {}.", count(members, "member")),
        };
        text.extend((times(Action::Disarm) > 0).then_some("The quota's alarm is cleared, and a write worked.\n"));
        text
    });
    Ok(0)
}
