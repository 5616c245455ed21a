//! `quorate up`, its dry run `quorate plan`, and `quorate restart`.

use std::path::PathBuf;

use clap::ValueEnum;
use console::style;
use quorate_core::model::{Class, Image, Origin};
use quorate_core::planner::{Goal, Operation};
use serde::{Deserialize, Serialize};

use super::maintenance::{self, Members};
use super::saved_plan::PlanFile;
use crate::api::{Applied, Cluster, Difference, Error, Plan, PlannedStep, Status, UpOptions};
use crate::cli::args::Changing;
use crate::cli::render::{count, headline, printable, table};
use crate::cli::team::keep_the_keys;
use crate::cli::{Invocation, rke};
use crate::session::{PortChecks, RunOptions, Ui};

#[derive(clap::Args)]
pub struct Args {
    /// Show what would be done, as `plan` does
    #[arg(long)]
    dry_run: bool,
    /// Do only what a saved plan lists, if nothing has changed since
    #[arg(long, value_name = "FILE", conflicts_with_all = ["dry_run", "Flags"])]
    plan: Option<PathBuf>,
    #[command(flatten)]
    wish: Wish,
    #[command(flatten)]
    changing: Changing,
    #[command(flatten)]
    rke: rke::Refused,
}

#[derive(clap::Args)]
pub struct PlanArgs {
    /// Exit with 4 if there is anything to do
    #[arg(long)]
    exit_code: bool,
    /// Save the plan, for `up --plan`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    wish: Wish,
}

/// The flags that bear on what `up` does.
#[derive(clap::Args)]
struct Wish {
    #[command(flatten)]
    flags: Flags,
    /// Don't check that ports are free and that hosts reach one another
    #[arg(long)]
    disable_port_check: bool,
    /// With --local, the etcd image to run
    #[arg(long)]
    image: Option<Image>,
    #[command(flatten)]
    certs: rke::CustomCerts,
}

/// Those of them that a saved plan keeps.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub struct Flags {
    /// Allow a change that an edit could make by accident
    #[arg(long, value_enum, value_delimiter = ',', value_name = "CHANGE")]
    allow: Vec<Allow>,
    /// Move the members to this release's defaults, restarting one at a time
    #[arg(long)]
    upgrade_definition: bool,
    /// Rebuild a member from the others
    #[arg(long, value_name = "MEMBER")]
    replace: Vec<String>,
    /// Stop looking for a host that a restore or recovery gave up, once it is destroyed
    #[arg(long, value_name = "MEMBER", value_delimiter = ',')]
    gone: Vec<String>,
    /// Found an empty cluster where one existed and all of its data is gone
    #[arg(long)]
    new_cluster: bool,
    /// Save no snapshot before each minor version, or of a second cluster
    #[arg(long)]
    no_snapshot: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Allow {
    /// Remove more than half of the voters
    DropMajority,
    /// Go back one minor version of etcd
    Downgrade,
    /// Undo a change that this state folder hasn't seen
    Revert,
    /// Turn authentication off, because the file has lost its `clients`
    AuthOff,
    /// Take a CA from the sealed file that the present CA hasn't signed
    NewCa,
}

impl Wish {
    fn prepare(self, changing: &Changing, invocation: &Invocation) -> Result<(Cluster, Goal, RunOptions), Error> {
        let mut cluster = invocation.cluster(self.image)?;
        self.certs.apply(&mut cluster);
        let flags = self.flags;
        cluster.target.team.allow_new_ca = flags.allow.contains(&Allow::NewCa);
        let options = UpOptions {
            allow_drop_majority: flags.allow.contains(&Allow::DropMajority),
            allow_downgrade: flags.allow.contains(&Allow::Downgrade),
            allow_revert: flags.allow.contains(&Allow::Revert),
            allow_auth_off: flags.allow.contains(&Allow::AuthOff),
            gone: flags.gone,
            no_snapshot: flags.no_snapshot,
            new_cluster: flags.new_cluster,
            upgrade_definition: flags.upgrade_definition,
            replace: flags.replace,
            lock_timeout: changing.lock_timeout,
            break_lock: changing.break_lock,
            timeout: changing.timeout,
        };
        let port_checks = if self.disable_port_check { PortChecks::Skip } else { PortChecks::Run };
        let goal = cluster.up_goal(&options)?;
        Ok((cluster, goal, RunOptions { port_checks, ..options.run_options() }))
    }
}

pub async fn run(mut args: Args, invocation: &Invocation) -> Result<u8, Error> {
    args.rke.check()?;
    if args.dry_run {
        return plan(PlanArgs { exit_code: false, out: None, wish: args.wish }, invocation).await;
    }
    let saved = args.plan.as_deref().map(PlanFile::read).transpose().map_err(|it| Error::from(it).unchanged())?;
    if let Some(saved) = &saved {
        args.wish.flags = saved.flags.clone();
    }
    let (cluster, mut goal, run_options) = args.wish.prepare(&args.changing, invocation).map_err(Error::unchanged)?;
    goal.plan = saved.map(|saved| saved.for_cluster(&cluster)).transpose().map_err(|it| Error::from(it).unchanged())?;
    apply(&cluster, goal, run_options, invocation).await
}

pub async fn restart(Members { members, changing }: Members, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let goal = maintenance::goal(&cluster, Operation::Restart, &members)?;
    apply(&cluster, goal, changing.run_options(), invocation).await
}

async fn apply(cluster: &Cluster, goal: Goal, run_options: RunOptions, invocation: &Invocation) -> Result<u8, Error> {
    let result = invocation.run(cluster, goal, run_options).await;
    let (applied, status) = result.inspect_err(|error| invocation.report_news(error, |it| news(it, cluster)))?;
    invocation.report(&applied, |applied| {
        let nothing = if applied.steps.is_empty() { "Nothing to change.\n" } else { "" };
        let next = invocation.with_flags(if applied.founded {
            "`quorate etcdctl put greeting hello`"
        } else {
            "`quorate status`"
        });
        format!("{}\n{nothing}{}Next, try {next}.\n", headline(&status), news(applied, cluster))
    });
    Ok(0)
}

/// What the operator must hear even from a run that then failed, since no later run says it.
fn news(applied: &Applied, cluster: &Cluster) -> String {
    let (endpoints, keep) = (printable(&applied.endpoints.join(",")), keep_the_keys(cluster));
    match (applied.founded, applied.endpoints_changed) {
        (true, _) if cluster.target.sealed_file().is_some() => format!("Endpoints: {endpoints}\n{keep}.\n"),
        (true, _) => format!(
            "Endpoints: {endpoints}\n{keep}: it has the only copy of {}.\n",
            if cluster.target.spec.certificates.origin == Origin::Made {
                "the CA's key"
            } else {
                "the cluster's state"
            }
        ),
        (false, true) if cluster.target.spec.settings.stable_address.is_some() => {
            format!("The endpoints changed. Point the stable address at: {endpoints}\n")
        }
        (false, true) => format!("The endpoints changed. Give clients: {endpoints}\n"),
        (false, false) => format!("Endpoints: {endpoints}\n"),
    }
}

pub async fn plan(args: PlanArgs, invocation: &Invocation) -> Result<u8, Error> {
    let flags = args.wish.flags.clone();
    let (cluster, goal, run_options) = args.wish.prepare(&Changing::default(), invocation)?;
    invocation.begin();
    let (mut plan, status) =
        invocation.session(&cluster, run_options, async |it| cluster.plan_in(it, &goal).await).await?;
    plan.warnings.iter().for_each(|warning| invocation.warn(warning));
    plan.warnings = invocation.terminal.warnings();

    if let Some(refusal) = plan.unfinished.take_if(|error| error.diagnostic.code.class() != Class::Failed) {
        if !plan.steps.is_empty() && !invocation.is_json() {
            invocation.report(&plan, |plan| render(plan, &status));
        }
        return Ok(invocation.fail(&refusal.unchanged(), serde_json::json!(plan)));
    }
    let mut last_line = String::new();
    if let Some(path) = &args.out {
        PlanFile::new(&cluster, flags, &plan).write(path)?;
        let path = quorate_adapters::util::shell_word(&path.to_string_lossy());
        last_line = invocation.with_flags(&format!("\nThe plan is saved. `quorate up --plan {path}` applies it.\n"));
    }
    invocation.report(&plan, |plan| render(plan, &status) + &last_line);
    if let Some(error) = &plan.unfinished {
        invocation.warn(&format!(
            "`up` would end with: {}",
            error.to_string().lines().map(str::trim).collect::<Vec<_>>().join("; ")
        ));
    }
    Ok(match (args.exit_code, plan.steps.is_empty()) {
        (true, false) => 4,
        (true, true) => u8::from(plan.unfinished.is_some()),
        (false, _) => 0,
    })
}

fn render(plan: &Plan, status: &Status) -> String {
    let first =
        if status.members.is_empty() { format!("Cluster {} doesn't exist yet", status.name) } else { headline(status) };
    let row = |(index, step): (usize, &PlannedStep)| {
        let action = match step.action {
            "found" | "join" | "grant" => style(format!("+ {}", step.action)).green(),
            "remove" | "clear" | "revoke" => style(format!("- {}", step.action)).red(),
            "reload" => style("~ restart".to_owned()).yellow(),
            other => style(format!("~ {other}")).yellow(),
        };
        let margin = match (step.action, step.voters) {
            ("reload" | "restart" | "readdress", 1 | 2) => {
                format!("{}, so clients pause meanwhile", count(step.voters, "voter"))
            }
            ("stop" | "fill" | "restore" | "grant" | "revoke" | "enable" | "disable", _) | (_, 0) => String::new(),
            (_, voters) => format!("{}, can lose {}", count(voters, "voter"), step.can_lose),
        };
        vec![format!("{:>3}", index + 1), action.to_string(), printable(&step.member), printable(&step.reason), margin]
    };
    let rows: Vec<_> = plan.steps.iter().enumerate().map(row).collect();
    if rows.is_empty() {
        format!("{first}\nNothing to change.\n")
    } else {
        format!("{first}\n\n{}{}", table(&rows), changes(plan))
    }
}

/// A table for each set of members that change alike.
fn changes(plan: &Plan) -> String {
    let row = |Difference { kind, name, old, new, .. }: &Difference| {
        let (sign, values) = match (old, new) {
            (Some(old), Some(new)) => (style("~").yellow(), format!("{old} -> {new}")),
            (Some(old), None) => (style("-").red(), old.clone()),
            (None, new) => (style("+").green(), new.clone().unwrap_or_default()),
        };
        vec![format!("  {sign} {kind}"), printable(name), printable(&values)]
    };
    let tables = plan.changes.chunk_by(|one, other| one.members == other.members).map(|alike| {
        let rows: Vec<_> = alike.iter().map(row).collect();
        ["\n", &printable(&alike[0].members.join(", ")), ":\n", &table(&rows)].concat()
    });
    tables.collect()
}
