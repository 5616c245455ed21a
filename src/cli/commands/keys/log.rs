//! `quorate keys log`: the changes to some prefixes, one revision to a line.

use std::ffi::OsString;
use std::num::NonZeroUsize;

use jiff::Timestamp;
use quorate_core::engine::Event;
use serde_json::json;

use super::{flags, prefixes, time};
use crate::api::Error;
use crate::backup::Backups;
use crate::backup::keys::Filter;
use crate::cli::Invocation;
use crate::cli::render::headed_table;
use crate::session::{Session, Ui};

#[derive(clap::Args)]
pub struct Args {
    /// Only the keys that begin with this. May be repeated [default: every key]
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: Vec<OsString>,
    /// Only changes from this time on, such as 2026-01-02T03:04:05Z or "10m ago"
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only changes up to this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only the revisions that delete a key
    #[arg(long)]
    deletions: bool,
    /// How many of the newest revisions to show
    #[arg(short = 'n', long, value_name = "N", default_value = "50")]
    limit: NonZeroUsize,
    #[command(flatten)]
    keys: flags::Keys,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let Args { prefix, since, until, deletions, limit, keys } = args;
    let filter = Filter { prefixes: prefixes(prefix), since, until, only_deletions: deletions, limit: limit.get() };
    let (identities, cluster) = (keys.read()?, invocation.cluster(None)?);
    let reading = async |session: &Session| Box::pin(Backups::new(session).log_keys(&filter, &identities)).await;
    let (changes, has_more) = invocation.read(&cluster, reading).await?;
    if has_more {
        invocation.terminal.tell(Event::Note("there are earlier changes; raise `--limit`, or give `--until`"));
    }
    let report = json!({"changes": changes, "has_more": has_more, "warnings": invocation.terminal.warnings()});
    invocation.report(&report, |_| {
        if changes.is_empty() {
            return "No such change is known.\n".to_owned();
        }
        let rows = changes.iter().map(|change| {
            let more = Some(change.put + change.deleted - 1).filter(|more| *more > 0);
            let keys = change.keys[0].clone() + &more.map(|more| format!(" and {more} more")).unwrap_or_default();
            let time = change.time.as_deref().unwrap_or("-").to_owned();
            vec![time, change.revision.to_string(), change.put.to_string(), change.deleted.to_string(), keys]
        });
        headed_table(&["TIME", "REVISION", "PUT", "DELETED", "KEYS"], rows)
    });
    Ok(0)
}
