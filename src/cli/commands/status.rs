//! `quorate status`: a table of the members.

use std::time::Duration;

use console::style;
use indicatif::HumanBytes;
use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic, Observed};
use tokio::time::{Instant, sleep};

use super::cert::rotate::phase_line;
use crate::api::{Cluster, Error, MemberStatus, ScheduleStatus, ScheduledSnapshot, Status};
use crate::cli::Invocation;
use crate::cli::args::duration;
use crate::cli::render::{headed_table, headline, printable};
use crate::session::{RunOptions, Session, Ui, unless_interrupted};

const ASK_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// End only once the cluster is healthy
    #[arg(long)]
    wait: bool,
    /// How long to wait for that
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "10m", requires = "wait")]
    timeout: Duration,
}

/// Each look has a session of its own, since a session gives up on a host that has failed once.
async fn look(args: &Args, cluster: &Cluster, invocation: &Invocation) -> Result<(Observed, Status), Error> {
    let (deadline, terminal, mut told) = (Instant::now() + args.timeout, &*invocation.terminal, String::new());
    invocation.begin();
    loop {
        let looking = async |session: &Session| unless_interrupted(terminal, cluster.status_in(session)).await?;
        let (observed, status) = invocation.session(cluster, RunOptions::default(), looking).await?;
        // No wait makes a host's key trusted.
        let is_hopeless = observed.hosts.values().any(|host| host.as_ref().is_err_and(|it| it.code == Code::HostKey));
        let failure = status.problems.iter().find(|problem| problem.fails);
        let Some(failure) = failure.filter(|_| args.wait && !is_hopeless && Instant::now() < deadline) else {
            return Ok((observed, status));
        };
        let line = format!("waiting for {}: {}", failure.member.as_ref().unwrap_or(&status.name), failure.message());
        if line != told {
            terminal.tell(Event::Note(&line));
        }
        told = line;
        unless_interrupted(terminal, sleep(ASK_EVERY)).await?;
    }
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let (observed, mut status) = Box::pin(look(&args, &cluster, invocation)).await?;
    status.warnings.iter().for_each(|warning| invocation.warn(warning));
    status.warnings = invocation.terminal.warnings();

    let in_file =
        cluster.target.spec.nodes.iter().filter_map(|node| observed.hosts.get(&node.access.id())?.as_ref().err());
    let untrusted = in_file.filter(|error| error.code == Code::HostKey).cloned();
    let refusal = Diagnostic::new(Code::HostKey, "a host's SSH key can't be trusted").because(untrusted);
    if refusal.causes.is_empty() || !invocation.is_json() {
        invocation.report(&status, |status| {
            render(status, invocation)
                + &invocation.with_flags(&phase_line(observed.pki.phase, observed.pki.is_aborted))
        });
    }
    Ok(if refusal.causes.is_empty() {
        u8::from(!status.healthy)
    } else {
        invocation.fail(&refusal.into(), serde_json::json!(status))
    })
}

fn render(status: &Status, invocation: &Invocation) -> String {
    let or_dash = |text: Option<String>| {
        text.filter(|text| !text.is_empty()).map_or_else(|| "-".to_owned(), |text| printable(&text))
    };
    let bytes = |size: Option<u64>| or_dash(size.map(|size| HumanBytes(size).to_string()));
    let row = |member: &MemberStatus| {
        vec![
            printable(&member.name),
            printable(&member.address),
            member.role.to_string(),
            match (member.healthy, member.drained) {
                (true, _) => style("healthy").green(),
                (false, true) => style("drained").yellow(),
                (false, false) => style("unhealthy").red(),
            }
            .to_string(),
            or_dash(member.version.clone()),
            bytes(member.db_size),
            or_dash(
                member.db_size.zip(member.quota).map(|(size, quota)| format!("{}%", size.saturating_mul(100) / quota)),
            ),
            bytes(member.reclaimable),
            bytes(member.disk_free),
            or_dash(member.lag.map(|lag| lag.to_string())),
            or_dash(Some(member.alarms.join(","))),
        ]
    };
    let heading = [
        "MEMBER",
        "ADDRESS",
        "ROLE",
        "HEALTH",
        "VERSION",
        "DB SIZE",
        "QUOTA",
        "RECLAIMABLE",
        "DISK FREE",
        "LAG",
        "ALARMS",
    ];
    let table = headed_table(&heading, status.members.iter().map(row));
    let failures = status.problems.iter().filter(|problem| problem.fails).map(|problem| {
        let member = problem.member.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        let hints = problem.hints().iter().map(|hint| format!("\n  hint: {}", invocation.with_flags(hint)));
        printable(&format!("\n{member}{}{}\n", problem.diagnostic, hints.collect::<String>()))
    });
    format!("{}\n\n{table}{}{}", headline(status), failures.collect::<String>(), printable(&schedule(&status.schedule)))
}

/// Nothing for a cluster that has no schedule.
fn schedule(status: &ScheduleStatus) -> String {
    if status.interval_seconds.is_none() && status.running_on.is_empty() {
        return String::new();
    }
    let shown = |snapshot: &ScheduledSnapshot| format!("{} ago, {}", span(snapshot.age_seconds), snapshot.name);
    let last = status.last_snapshot.as_ref().map_or_else(|| "none known".to_owned(), shown);
    let mut lines = vec![format!("Last scheduled snapshot: {last}")];
    lines.extend(status.last_upload.as_ref().map(|upload| format!("Last in the bucket: {}", shown(upload))));
    lines.extend(status.recording.lines(span));
    lines.extend(status.errors.iter().map(|error| {
        format!("{}: the last {} failed {} ago: {}", error.member, error.during, span(error.age_seconds), error.message)
    }));
    format!("\n{}\n", lines.join("\n"))
}

/// A time in its two largest units.
fn span(seconds: u64) -> String {
    match (seconds / 86400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60) {
        (0, 0, 0, seconds) => format!("{seconds}s"),
        (0, 0, minutes, seconds) => format!("{minutes}m {seconds}s"),
        (0, hours, minutes, _) => format!("{hours}h {minutes}m"),
        (days, hours, ..) => format!("{days}d {hours}h"),
    }
}
