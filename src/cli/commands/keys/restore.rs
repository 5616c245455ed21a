//! `quorate keys restore`: puts prefixes back into the running cluster.

use std::ffi::OsString;
use std::path::PathBuf;

use jiff::Timestamp;
use quorate_adapters::etcd::Written;
use quorate_adapters::snapshot::changes::Point;
use quorate_core::model::{Code, Diagnostic};
use quorate_core::planner::Question;
use serde_json::{Value, json};

use super::{flags, prefixes, time};
use crate::api::{Cluster, Error};
use crate::backup::Backups;
use crate::backup::keys::{Action, Edit, From, Plan, Wishes, show};
use crate::cli::Invocation;
use crate::cli::args::Changing;
use crate::cli::render::{count, printable};
use crate::session::{Session, Ui, unless_interrupted};

/// How many keys of each kind the question names.
const MOST_NAMED: usize = 5;
const ACTIONS: [Action; 3] = [Action::Add, Action::Change, Action::Delete];

#[derive(clap::Args)]
pub struct Args {
    /// The keys that begin with this. May be repeated
    #[arg(long, required = true)]
    prefix: Vec<OsString>,
    #[command(flatten)]
    source: Source,
    /// Keep the keys that were made since
    #[arg(long)]
    no_delete: bool,
    /// List every key that would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Allow what a wrong point or snapshot could do by accident
    #[arg(long, value_enum, value_delimiter = ',', value_name = "CHANGE")]
    allow: Vec<Allow>,
    /// Don't save a snapshot of the present data first
    #[arg(long)]
    no_snapshot: bool,
    #[command(flatten)]
    keys: flags::Keys,
    #[command(flatten)]
    changing: Changing,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Source {
    /// As they were at a time, such as 2026-01-02T03:04:05Z or "10m ago"
    #[arg(long, value_name = "TIME", value_parser = time)]
    at: Option<Timestamp>,
    /// As they were at a revision. It needs no backup while etcd has that
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    revision: Option<u64>,
    /// As they are in a snapshot: a name, `latest`, an s3:// location or a file
    #[arg(long, value_name = "SNAPSHOT")]
    from: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Allow {
    /// Delete every key of a prefix that had none then
    Empty,
    /// Take the keys from another cluster's snapshot
    OtherCluster,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let (is_dry_run, options, mut cluster) = (args.dry_run, args.changing.run_options(), invocation.cluster(None)?);
    let wishes = &wishes(args, &mut cluster).map_err(|diagnostic| Error::from(diagnostic).unchanged())?;
    invocation.begin();
    let restoring = async |session: &Session| {
        cluster.founded().map_err(|diagnostic| Error::from(diagnostic).unchanged())?;
        let backups = Backups::new(session);
        let planning = unless_interrupted(&*invocation.terminal, Box::pin(backups.plan_keys(wishes))).await.flatten();
        let mut plan = planning.map_err(|diagnostic| Error::from(diagnostic).unchanged())?;
        warn_of_leases(&plan, invocation);
        let mut result = Ok(());
        if !is_dry_run && plan.with_outcome(None).next().is_some() {
            result = invocation.terminal.confirm(&question(&plan, wishes, &cluster));
            if result.is_ok() {
                result = Box::pin(backups.restore_keys(&mut plan, wishes)).await;
            }
        }
        Ok::<_, Error>((plan, result))
    };
    let (plan, result) = invocation.session(&cluster, options, restoring).await?;
    // More may have ended since.
    warn_of_leases(&plan, invocation);
    let report = if invocation.is_json() { to_json(&plan, invocation) } else { Value::Null };
    if result.is_ok() || (plan.has_begun && !invocation.is_json()) {
        invocation.report(&report, |_| printable(&to_text(&plan, wishes)));
    }
    let failure = result.err().map(|diagnostic| Error { changed: Some(plan.has_begun), ..diagnostic.into() });
    Ok(failure.map_or(0, |error| invocation.fail(&error, report)))
}

fn wishes(args: Args, cluster: &mut Cluster) -> Result<Wishes, Diagnostic> {
    // A script's variable that isn't set would otherwise mean every key.
    if args.prefix.iter().any(|prefix| prefix.is_empty()) {
        return Err(Diagnostic::new(Code::Usage, "--prefix is empty")
            .hint("name a prefix; `quorate snapshot restore` puts every key back"));
    }
    let Source { at, revision, from } = args.source;
    let from = match at.map(Point::Time).or(revision.map(Point::Revision)) {
        Some(point) => From::Point(point),
        None => From::Snapshot(cluster.target.locate(&from.unwrap_or_default())?),
    };
    Ok(Wishes {
        prefixes: prefixes(args.prefix),
        from,
        identities: args.keys.read()?,
        no_delete: args.no_delete,
        no_snapshot: args.no_snapshot,
        allow_other_cluster: args.allow.contains(&Allow::OtherCluster),
        allow_empty: args.allow.contains(&Allow::Empty),
    })
}

fn warn_of_leases(plan: &Plan, invocation: &Invocation) {
    let edits = plan.with_outcome(Some(Written::LeaseEnded));
    if let Some(first) = edits.clone().next() {
        let keys = count(edits.count(), "key");
        invocation.warn(&format!("left out {keys} whose lease has ended, such as {}", show(&first.key)));
    }
}

fn question(plan: &Plan, wishes: &Wishes, cluster: &Cluster) -> Question {
    let (prefixes, source) = (&wishes.prefixes, plan.source());
    let mut lines = vec![format!("This puts {prefixes} of cluster {} back, from {source}:", cluster.name())];
    for action in ACTIONS {
        let edits = plan.with_outcome(None).filter(|edit| edit.action() == action);
        let more = edits.clone().count().saturating_sub(MOST_NAMED);
        lines.extend(edits.take(MOST_NAMED).map(line));
        lines.extend((more > 0).then(|| format!("{action:6}  {more} more, which `--dry-run` lists")));
    }
    if plan.replaces_data() {
        let fate = if wishes.no_snapshot { "won't be saved" } else { "is saved as a snapshot first" };
        lines.push(format!("the present data {fate}"));
    }
    lines.push("it isn't atomic: clients may see some keys back before the others".to_owned());
    Question::Proceed(lines)
}

fn line(edit: &Edit) -> String {
    format!("{:6}  {}", edit.action(), show(&edit.key))
}

fn counts(plan: &Plan, outcome: Option<Written>) -> [usize; 3] {
    ACTIONS.map(|action| plan.with_outcome(outcome).filter(|edit| edit.action() == action).count())
}

fn to_text(plan: &Plan, Wishes { prefixes, .. }: &Wishes) -> String {
    let (source, waiting) = (plan.source(), plan.with_outcome(None));
    if plan.has_begun {
        let [added, changed, deleted] = counts(plan, Some(Written::Done));
        let saved = plan.saved.as_ref().map(|name| format!("To undo that, restore the same keys `--from {name}`.\n"));
        format!(
            "Added {}, changed {changed} and deleted {deleted}.\n{}",
            count(added, "key"),
            saved.unwrap_or_default()
        )
    } else if waiting.clone().next().is_none() {
        format!("Nothing to put back in {prefixes} from {source}.\n")
    } else {
        let [added, changed, deleted] = counts(plan, None);
        let lines = waiting.fold(String::new(), |all, edit| all + &line(edit) + "\n");
        let sum = format!("add {}, change {changed} and delete {deleted}", count(added, "key"));
        format!("{lines}\nThis would {sum}, from {source}.\nNothing was changed.\n")
    }
}

fn to_json(plan: &Plan, invocation: &Invocation) -> Value {
    let [added, changed, deleted] = counts(plan, Some(Written::Done));
    let keys = plan.edits.iter().map(|it| json!({"key": show(&it.key), "action": it.action(), "outcome": it.outcome}));
    json!({
        "revision": plan.revision(),
        "added": added,
        "changed": changed,
        "deleted": deleted,
        "saved": plan.saved,
        "keys": keys.collect::<Vec<_>>(),
        "warnings": invocation.terminal.warnings(),
    })
}
