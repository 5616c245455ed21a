//! `quorate logs`: etcd's log, from one member or all.

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use quorate_core::model::{Code, Diagnostic, Node, Slot};

use crate::api::{Error, find_node};
use crate::cli::Invocation;
use crate::cli::render::printable;
use crate::cli::stdout::print;
use crate::session::{RunOptions, Session, check_file};

#[derive(clap::Args)]
pub struct Args {
    /// A member's name or its host's address [default: all, each line after its member's name]
    member: Option<String>,
    /// Keep printing new lines
    #[arg(short, long)]
    follow: bool,
    /// Start with the last N lines [default: all]
    #[arg(short = 'n', long, value_name = "N")]
    tail: Option<usize>,
    /// Leave out lines from before a time, such as 10m or 2026-01-02T03:04:05Z
    #[arg(long, value_name = "TIME", value_parser = since)]
    since: Option<Since>,
}

#[derive(Clone, Copy)]
enum Since {
    Time(Timestamp),
    /// By each host's own clock.
    Ago(SignedDuration),
}

fn since(text: &str) -> Result<Since, &'static str> {
    let ago = || text.parse::<Span>().ok()?.abs().to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    let stated = text.parse().ok().map(Since::Time);
    stated.or_else(|| ago().map(Since::Ago)).ok_or("write it like 10m, 2d, or 2026-01-02T03:04:05Z with Z or an offset")
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let nodes = cluster.nodes()?;
    let chosen = match &args.member {
        Some(name) => vec![find_node(nodes.iter(), name)?],
        None => nodes.iter().collect(),
    };
    let reading = async |session: &Session| {
        check_file(session).await?;
        let showing =
            async |node: &Node| show(session, node, &args).await.map_err(|diagnostic| diagnostic.at(&node.name));
        Ok::<_, Diagnostic>(if args.follow {
            let warn_at_once =
                async |node: &Node| showing(node).await.inspect_err(|diagnostic| invocation.warn(&diagnostic.message));
            join_all(chosen.iter().map(|node| warn_at_once(node))).await
        } else {
            // Connect side by side, but keep each member's lines together.
            join_all(chosen.iter().map(|node| session.hosts.connect(&node.access))).await;
            let mut results = Vec::new();
            for node in chosen {
                results.push(showing(node).await);
            }
            results
        })
    };
    let results = invocation.session(&cluster, RunOptions::default(), reading).await?;
    let diagnostics: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    match diagnostics.first() {
        Some(first) => Err(Diagnostic::new(first.code, "not every log could be read").because(diagnostics).into()),
        None => Ok(0),
    }
}

async fn show(session: &Session<'_>, node: &Node, args: &Args) -> Result<(), Diagnostic> {
    let host = session.hosts.connect(&node.access).await?;
    let (listing, own) = (host.docker.list().await?, session.store.state()?.map(|state| state.cluster));
    let theirs = listing.members.get(&Slot::Current).map(|it| it.identity.cluster);
    if !listing.installed.contains_key(&Slot::Current) || own.zip(theirs).is_some_and(|(own, theirs)| own != theirs) {
        return Err(Diagnostic::new(Code::NoCluster, "its host has no container for it").hint("run `quorate up`"));
    }
    let prefix = if args.member.is_some() { String::new() } else { format!("{} | ", node.name) };
    let since = args.since.and_then(|since| match since {
        Since::Time(time) => Some(time),
        Since::Ago(ago) => Timestamp::now().checked_sub(ago - SignedDuration::from_secs(host.docker.clock_ahead)).ok(),
    });
    let mut lines = host.docker.log_since(since, args.tail, args.follow);
    while let Some(line) = lines.try_next().await? {
        if !print(&format!("{prefix}{}\n", printable(&line))) {
            break;
        }
    }
    Ok(())
}
