//! `quorate snapshot restore`, RKE's `etcd snapshot-restore`, and `quorate recover`.

use std::path::PathBuf;

use futures_util::future::OptionFuture;
use quorate_adapters::snapshot::Name;
use quorate_adapters::snapshot::changes::Point;
use quorate_core::model::{Code, Diagnostic};
use quorate_core::planner::{Goal, Operation};
use serde_json::json;

use super::flags;
use crate::api::{Applied, Cluster, Error};
use crate::backup::Backups;
use crate::cli::args::Changing;
use crate::cli::render::{headline, printable, table};
use crate::cli::{Invocation, rke};
use crate::session::{Session, Ui, check_file_or_name, unless_interrupted};

#[derive(clap::Args)]
pub struct Args {
    /// A name that `snapshot list` shows, `latest`, an s3:// location, or a file of Quorate's, etcdctl's or RKE's
    #[arg(value_name = "NAME|FILE", required_unless_present_any = ["undo", "point"], conflicts_with = "point")]
    snapshot: Option<PathBuf>,
    /// Put the old data back, after a restore that didn't finish
    #[arg(long, conflicts_with_all = ["snapshot", "point"])]
    undo: bool,
    #[command(flatten)]
    when: flags::When,
    /// Check the snapshot and show the steps, and change nothing
    #[arg(long, conflicts_with = "undo")]
    dry_run: bool,
    #[command(flatten)]
    shared: Shared,
}

#[derive(clap::Args)]
pub struct RkeArgs {
    /// The snapshot's name
    #[arg(long)]
    name: PathBuf,
    /// Changes nothing: the state in RKE's archive is never used
    #[arg(long)]
    use_local_state: bool,
    #[command(flatten)]
    shared: Shared,
    #[command(flatten)]
    rke: rke::Refused,
    #[command(flatten)]
    s3: flags::S3,
}

#[derive(clap::Args)]
pub struct RecoverArgs {
    /// Use this member's data, or this snapshot, though another copy may be more advanced
    #[arg(long, value_name = "MEMBER|SNAPSHOT")]
    from: Option<String>,
    #[command(flatten)]
    shared: Shared,
}

#[derive(clap::Args)]
struct Shared {
    /// Allow what a wrong file, folder or snapshot could do by accident
    #[arg(long, value_enum, value_delimiter = ',', value_name = "CHANGE")]
    allow: Vec<Allow>,
    /// A member whose host can't be reached, and which you have made sure is off
    #[arg(long, value_name = "MEMBER", value_delimiter = ',')]
    gone: Vec<String>,
    /// Don't save a snapshot of the present data first
    #[arg(long)]
    no_snapshot: bool,
    #[command(flatten)]
    keys: flags::Keys,
    #[command(flatten)]
    certs: rke::CustomCerts,
    #[command(flatten)]
    changing: Changing,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Allow {
    /// Replace the cluster's data with another cluster's snapshot
    OtherCluster,
    /// Erase more than half of the members' hosts, which the file drops
    DropMajority,
    /// Undo a change that this state folder hasn't seen
    Revert,
}

/// Where the data comes from.
enum From {
    Snapshot(PathBuf),
    Point(Point),
    BestCopy(Option<String>),
    BeforeTheRestore,
}

impl From {
    /// Makes sense of an `s3://` location.
    fn locate(self, cluster: &mut Cluster) -> Result<Self, Diagnostic> {
        Ok(match self {
            Self::Snapshot(wanted) => Self::Snapshot(cluster.target.locate(&wanted)?),
            Self::BestCopy(Some(from)) => {
                let file = cluster.target.use_bucket_of(&from)?;
                let name = file.map(|file| Name::of_file(&file).map_or(file, |name| name.to_string()));
                Self::BestCopy(name.or(Some(from)))
            }
            other => other,
        })
    }
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let from =
        args.snapshot.map(From::Snapshot).or(args.when.point().map(From::Point)).unwrap_or(From::BeforeTheRestore);
    if args.dry_run {
        return dry_run(invocation.cluster(None)?, from, &args.shared, invocation).await.map_err(Error::unchanged);
    }
    rewind(invocation.cluster(None)?, from, args.shared, invocation).await
}

/// It takes no lock, and exits as a refusal of the restore would.
async fn dry_run(mut cluster: Cluster, from: From, shared: &Shared, invocation: &Invocation) -> Result<u8, Error> {
    shared.certs.apply(&mut cluster);
    let (from, cluster) = (from.locate(&mut cluster)?, &cluster);
    invocation.begin();
    let planning = async |session: &Session| {
        let backups = Backups::new(session);
        let goal = unless_interrupted(&*invocation.terminal, goal(cluster, &backups, from, shared)).await??;
        cluster.plan_in(session, &goal).await.map(|(plan, _)| (goal.source.unwrap_or_default(), plan))
    };
    let (source, mut plan) = invocation.session(cluster, shared.changing.run_options(), planning).await?;
    plan.warnings.iter().for_each(|warning| invocation.warn(warning));
    let report = json!({
        "name": source.name,
        "taken": source.taken,
        "revision": source.revision,
        "steps": plan.steps,
        "warnings": invocation.terminal.warnings(),
    });
    if let Some(error) = plan.unfinished.take() {
        return Ok(invocation.fail(&error.unchanged(), report));
    }
    invocation.report(&report, |_| {
        let what = source.title();
        let steps = plan.steps.iter().zip(1..).map(|(step, number)| {
            vec![format!("{number:>3}"), step.action.to_owned(), printable(&step.member), printable(&step.reason)]
        });
        let heading = printable(&format!("This would replace all data of cluster {} with {what}:", cluster.name()));
        format!("{heading}\n\n{}\nNothing was changed.\n", table(&steps.collect::<Vec<_>>()))
    });
    Ok(0)
}

pub async fn run_as_rke(args: RkeArgs, invocation: &Invocation) -> Result<u8, Error> {
    args.rke.check()?;
    let mut cluster = invocation.cluster(None)?;
    args.s3.apply(&mut cluster, invocation)?;
    rewind(cluster, From::Snapshot(args.name), args.shared, invocation).await
}

pub async fn recover(args: RecoverArgs, invocation: &Invocation) -> Result<u8, Error> {
    rewind(invocation.cluster(None)?, From::BestCopy(args.from), args.shared, invocation).await
}

async fn rewind(mut cluster: Cluster, from: From, shared: Shared, invocation: &Invocation) -> Result<u8, Error> {
    shared.certs.apply(&mut cluster);
    let from = from.locate(&mut cluster).map_err(|diagnostic| Error::from(diagnostic).unchanged())?;
    let cluster = &cluster;
    invocation.begin();
    let restoring = async |session: &Session| {
        let backups = Backups::new(session);
        let goal = unless_interrupted(&*invocation.terminal, goal(cluster, &backups, from, &shared)).await.flatten();
        let goal = goal.map_err(|diagnostic| Error::from(diagnostic).unchanged())?;
        cluster.run_in(&backups, &goal).await.map(|done| (goal.operation, done))
    };
    let result = invocation.session(cluster, shared.changing.run_options(), restoring).await;
    let (operation, (applied, status)) =
        result.inspect_err(|error| invocation.report_news(error, |it| news(it, cluster)))?;
    invocation.report(&applied, |applied| {
        let done = match operation {
            Operation::UndoRestore => "The restore is undone.",
            _ if !applied.steps.iter().any(|step| step.action == "fill") => {
                "An earlier run had restored the data, and its work is finished now. No write since then was dropped."
            }
            Operation::Restore => "The snapshot is restored.",
            _ => "The cluster is recovered.",
        };
        format!("{}\n{done}\n{}", headline(&status), news(applied, cluster))
    });
    Ok(0)
}

/// What the operator must hear even from a run that then failed, since no later run says it.
fn news(applied: &Applied, cluster: &Cluster) -> String {
    let (endpoints, folder) = (printable(&applied.endpoints.join(",")), cluster.state_dir().display());
    match (applied.founded, applied.endpoints_changed) {
        _ if endpoints.is_empty() => String::new(),
        (true, _) => {
            format!("Endpoints: {endpoints}\nThe CA is new: give clients new certificates, and back up {folder}.\n")
        }
        (false, true) => format!("The endpoints changed. Give clients only these: {endpoints}\n"),
        (false, false) => format!("Endpoints: {endpoints}\n"),
    }
}

async fn goal(cluster: &Cluster, backups: &Backups<'_>, from: From, shared: &Shared) -> Result<Goal, Diagnostic> {
    cluster.supported()?;
    let identities = shared.keys.read()?;
    let goal = |operation| Goal {
        gone: shared.gone.clone(),
        no_snapshot: shared.no_snapshot,
        allow_other_cluster: shared.allow.contains(&Allow::OtherCluster),
        allow_drop_majority: shared.allow.contains(&Allow::DropMajority),
        allow_revert: shared.allow.contains(&Allow::Revert),
        ..cluster.goal(operation)
    };
    Ok(match from {
        From::Snapshot(wanted) => {
            let source = backups.source_to_restore(&wanted, identities).await?;
            Goal { source: Some(source), ..goal(Operation::Restore) }
        }
        From::Point(point) => {
            check_file_or_name(backups.session).await?;
            let source = backups.keep_open(Box::pin(backups.replay(point, &identities)).await?.checked).await;
            Goal { source: Some(source), ..goal(Operation::Restore) }
        }
        From::BestCopy(from) => {
            let state = cluster.founded().map_err(|diagnostic| {
                Diagnostic::new(Code::NoCluster, diagnostic.message).hint(
                    "name its state folder with `--state-dir`, or run `quorate snapshot restore NAME` on empty hosts",
                )
            })?;
            backups.keep_identities(identities).await;
            let from = OptionFuture::from(from.map(|from| Box::pin(backups.resolve_latest(from)))).await.transpose()?;
            let source = backups.snapshot_to_recover(&state, from.as_deref()).await?;
            Goal { source, from, ..goal(Operation::Recover) }
        }
        From::BeforeTheRestore => goal(Operation::UndoRestore),
    })
}
