//! `quorate status`: a table of the members.

use console::style;
use indicatif::HumanBytes;
use quorate_core::model::{Code, Diagnostic};

use super::cert::rotate::phase_line;
use crate::api::{Error, MemberStatus, ScheduleStatus, ScheduledSnapshot, Status};
use crate::cli::Invocation;
use crate::cli::render::{headed_table, headline, printable};
use crate::session::Ui;

pub async fn run(invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let (observed, mut status) = invocation.read(&cluster, async |session| cluster.status_in(session).await).await?;
    status.warnings.iter().for_each(|warning| invocation.warn(warning));
    status.warnings = invocation.terminal.warnings();

    let in_file =
        cluster.target.spec.nodes.iter().filter_map(|node| observed.hosts.get(&node.access.id())?.as_ref().err());
    let untrusted = in_file.filter(|error| error.code == Code::HostKey).cloned();
    let refusal = Diagnostic::new(Code::HostKey, "a host's SSH key can't be trusted").because(untrusted);
    if refusal.causes.is_empty() || !invocation.is_json() {
        invocation.report(&status, |status| {
            render(status, invocation) + &invocation.with_flags(&phase_line(status.ca_rotation))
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
    let row = |member: &MemberStatus| {
        vec![
            printable(&member.name),
            printable(&member.address),
            member.role.to_string(),
            if member.healthy { style("healthy").green() } else { style("unhealthy").red() }.to_string(),
            or_dash(member.version.clone()),
            or_dash(member.db_size.map(|size| HumanBytes(size).to_string())),
            or_dash(member.lag.map(|lag| lag.to_string())),
            or_dash(Some(member.alarms.join(","))),
        ]
    };
    let heading = ["MEMBER", "ADDRESS", "ROLE", "HEALTH", "VERSION", "DB SIZE", "LAG", "ALARMS"];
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
