//! `quorate leader`, `drain`, `resume` and `roll`: work on members that changes none of their settings.

use std::time::Duration;

use quorate_adapters::util::shell_word;
use quorate_core::model::{Code, Diagnostic, Secret};
use quorate_core::planner::{Action, Goal, HostCommand, Operation};

use crate::api::{Cluster, Error, find_node};
use crate::cli::Invocation;
use crate::cli::args::{Changing, duration};
use crate::cli::render::{count, headline};

#[derive(clap::Args)]
pub struct OneMember {
    /// A member's name or its host's address
    member: String,
    #[command(flatten)]
    changing: Changing,
}

#[derive(clap::Args)]
pub struct Members {
    /// Members' names or their hosts' addresses [default: all]
    #[arg(value_name = "MEMBER")]
    pub members: Vec<String>,
    #[command(flatten)]
    pub changing: Changing,
}

#[derive(clap::Args)]
pub struct RollArgs {
    /// The command reboots each host, perhaps after a delay: wait until it has
    #[arg(long)]
    reboot: bool,
    /// How long a host may take to come back
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "15m")]
    reboot_timeout: Duration,
    #[command(flatten)]
    members: Members,
    /// A program and its arguments, or in one word a line for the shell
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// The goal of an operation on these members. A name that is none is refused before any connection.
pub fn goal(cluster: &Cluster, operation: Operation, members: &[String]) -> Result<Goal, Error> {
    let nodes = cluster.nodes()?;
    let names = members.iter().map(|name| Ok(find_node(nodes.iter(), name)?.name.clone()));
    let members = names.collect::<Result<_, Diagnostic>>().map_err(|it| Error::from(it).unchanged())?;
    Ok(Goal { members, ..cluster.goal(operation) })
}

pub async fn on_one(operation: Operation, args: OneMember, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let goal = goal(&cluster, operation, &[args.member])?;
    let name: String = goal.members.iter().cloned().collect();
    let (applied, status) = invocation.run(&cluster, goal, args.changing.run_options()).await?;
    let outcome = match operation {
        Operation::MoveLeader => "is the leader".to_owned(),
        Operation::Drain => format!("is drained, and stays stopped until `quorate resume {name}`"),
        _ => "is serving".to_owned(),
    };
    invocation.report(&applied, |_| format!("{}\n{name} {}.\n", headline(&status), invocation.with_flags(&outcome)));
    Ok(0)
}

pub async fn roll(args: RollArgs, invocation: &Invocation) -> Result<u8, Error> {
    let line = shell_line(&args.command);
    if invocation.global.local || line.trim().is_empty() {
        let diagnostic = Diagnostic::new(Code::Usage, "`roll` needs a command, and hosts that are reached by SSH");
        return Err(Error::from(diagnostic.hint("write it as `quorate roll -- sudo reboot`")).unchanged());
    }
    let cluster = invocation.cluster(None)?;
    let command =
        HostCommand { line: Secret::new(line), must_reboot: args.reboot, reboot_timeout: args.reboot_timeout };
    let goal = Goal { command: Some(command), ..goal(&cluster, Operation::Roll, &args.members.members)? };
    let (applied, status) = invocation.run(&cluster, goal, args.members.changing.run_options()).await?;
    invocation.report(&applied, |applied| {
        let hosts = applied.steps.iter().filter(|step| step.action == Action::Run.word()).count();
        format!("{}\nThe command ran on {}.\n", headline(&status), count(hosts, "host"))
    });
    Ok(0)
}

/// Several words reach the program as they are. One is a line, in which the shell's own syntax works.
fn shell_line(words: &[String]) -> String {
    match words {
        [line] => line.clone(),
        _ => words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" "),
    }
}
