//! `quorate remove`: destroys the cluster.

use quorate_core::model::{Code, Diagnostic};

use crate::api::{Error, RemoveOptions};
use crate::cli::args::Changing;
use crate::cli::{Invocation, rke};

#[derive(clap::Args)]
pub struct Args {
    /// Give up on a member whose host can't be reached and won't come back
    #[arg(long, value_name = "MEMBER", value_delimiter = ',')]
    gone: Vec<String>,
    /// Don't save a last snapshot first
    #[arg(long)]
    no_snapshot: bool,
    /// The same as --yes
    #[arg(long)]
    force: bool,
    /// Never removed: naming one gets an explanation.
    #[arg(hide = true)]
    members: Vec<String>,
    #[command(flatten)]
    changing: Changing,
    #[command(flatten)]
    rke: rke::Refused,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    args.rke.check()?;
    if let Some(member) = args.members.first() {
        let hint = format!(
            "to drop one member, delete its node from {} and run `quorate up`",
            invocation.global.file().display()
        );
        let diagnostic = Diagnostic::new(
            Code::Usage,
            format!("`remove` destroys the whole cluster, so it takes no member such as {member:?}"),
        );
        return Err(Error::from(diagnostic.hint(hint)).unchanged());
    }
    let cluster = invocation.cluster(None)?;
    let options = RemoveOptions {
        gone: args.gone,
        no_snapshot: args.no_snapshot,
        break_lock: args.changing.break_lock,
        lock_timeout: args.changing.lock_timeout,
        timeout: args.changing.timeout,
    };
    invocation.terminal.expect_name(if args.force { "" } else { cluster.name() });
    let existed = cluster.target.folder.state()?.is_some();
    let (applied, _) = invocation.run(&cluster, cluster.remove_goal(&options)?, options.run_options()).await?;
    invocation.report(&applied, |_| {
        if existed { format!("Cluster {} is removed.\n", cluster.name()) } else { "Nothing to remove.\n".to_owned() }
    });
    Ok(0)
}
