//! `quorate scheduler`: what the scheduler's container runs.

use quorate_agent as scheduler;

use crate::api::Error;
use crate::cli::Invocation;
use crate::cli::stdout::print;

#[derive(clap::Args)]
pub struct Args {
    /// Try the settings and the bucket, print the verdict, and take no snapshot
    #[arg(long, hide = true)]
    check: bool,
    /// Get a snapshot for a restore, and print what it is
    #[arg(long, hide = true)]
    fetch: bool,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    if args.fetch {
        print(&scheduler::fetch().await);
        return Ok(0);
    }
    if args.check {
        let result = scheduler::check().await;
        let code = u8::from(result.is_err());
        print(&scheduler::write_verdict(result));
        return Ok(code);
    }
    Box::pin(scheduler::run(&|line| invocation.terminal.line(line))).await?;
    Ok(0)
}
