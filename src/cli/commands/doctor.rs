//! `quorate doctor`: the checks that `up` makes first, and those of a running cluster, each with its fix.

use std::collections::BTreeSet;

use console::style;
use futures_util::future::join_all;
use quorate_core::model::{Code, Diagnostic, Observed};
use quorate_core::planner::NodeViews;
use serde::Serialize;
use strum::VariantArray;

use crate::api::{Error, Verdict, checkup};
use crate::cli::Invocation;
use crate::cli::render::{count, printable, table};
use crate::host::{Check, Depth};
use crate::session::{Session, check_file};

#[derive(Serialize)]
struct Report {
    healthy: bool,
    checks: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    member: String,
    check: &'static str,
    ok: bool,
    warning: bool,
    /// It couldn't be made. That counts as a warning.
    skipped: bool,
    code: Option<Code>,
    detail: String,
    fix: Option<String>,
}

pub async fn run(invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let examining = async |session: &Session| {
        check_file(session).await?;
        examine(session, &session.observer().observe(Depth::Files).await?, invocation).await
    };
    let checks = invocation.read(&cluster, examining).await?;
    let report = Report { healthy: checks.iter().all(|row| row.ok), checks };
    invocation.report(&report, |report| render(report, invocation.global.verbose > 0));
    let distrusts_a_host = report.checks.iter().any(|row| row.code == Some(Code::HostKey));
    Ok(if distrusts_a_host { 3 } else { u8::from(!report.healthy) })
}

async fn examine(session: &Session<'_>, observed: &Observed, invocation: &Invocation) -> Result<Vec<Row>, Diagnostic> {
    let spec = &session.target.spec;
    let nodes = NodeViews::new(spec, observed);
    let image = spec.image.resolve(observed.state.as_ref().and_then(|state| Some(&state.release.as_ref()?.image)));
    let preflight = session.preflight();
    let findings = join_all(nodes.in_file().map(|node| preflight.examine(node, &nodes, observed, &image))).await;
    let of_hosts = nodes.in_file().zip(findings).flat_map(|(node, findings)| {
        let unmade: Vec<_> =
            Check::VARIANTS.iter().copied().filter(|it| findings.iter().all(|(check, _)| check != it)).collect();
        let failed = findings.iter().find(|(_, result)| result.is_err()).map_or("", |(check, _)| check.word());
        let unmade =
            unmade.into_iter().map(move |check| (check, Verdict::Skipped(format!("`{failed}` must pass first"))));
        let made =
            findings.into_iter().map(|(check, result)| (check, result.map_or_else(Verdict::Failure, Verdict::Sound)));
        made.chain(unmade).map(|(check, verdict)| (node.name().to_owned(), check.word(), verdict))
    });
    let mut all: Vec<_> = of_hosts.chain(Box::pin(checkup(session, observed)).await?).collect();
    all.sort_by_key(|(member, ..)| nodes.iter().position(|node| node.name() == member).unwrap_or(usize::MAX));
    let row = |(member, check, verdict)| {
        let (ok, skipped) = (!matches!(verdict, Verdict::Failure(_)), matches!(verdict, Verdict::Skipped(_)));
        let warning = skipped || matches!(verdict, Verdict::Warning(_));
        let (code, detail, fix) = match verdict {
            Verdict::Sound(detail) | Verdict::Skipped(detail) => (None, detail, None),
            Verdict::Warning(diagnostic) | Verdict::Failure(diagnostic) => {
                let Diagnostic { code, message, causes, hints } = diagnostic;
                let fix = (!hints.is_empty()).then(|| invocation.with_flags(&hints.join("; ")));
                ((!ok).then_some(code), [vec![message], causes].concat().join(": "), fix)
            }
        };
        Row { member, check, ok, warning, skipped, code, detail, fix }
    };
    Ok(all.into_iter().map(row).collect())
}

fn render(report: &Report, lists_all: bool) -> String {
    let is_wrong = |row: &Row| !row.ok || (row.warning && !row.skipped);
    let rows = report.checks.iter().filter(|row| lists_all || is_wrong(row)).flat_map(|row| {
        let mark = match (row.ok, row.warning) {
            (true, false) => style("ok").green(),
            (true, true) if row.skipped => style("skip").yellow(),
            (true, true) => style("warn").yellow(),
            (false, _) => style("FAIL").red(),
        };
        let fix = row.fix.as_ref().map(|fix| vec![String::new(), String::new(), "fix".to_owned(), printable(fix)]);
        std::iter::once(vec![row.member.clone(), row.check.to_owned(), mark.to_string(), printable(&row.detail)])
            .chain(fix)
    });
    let table = table(&rows.collect::<Vec<_>>());
    let members: BTreeSet<_> =
        report.checks.iter().filter(|row| row.check == Check::Login.word()).map(|row| &row.member).collect();
    let extent = format!("{} on {}", count(report.checks.len(), "check"), count(members.len(), "host"));
    let (gap, more) = (if table.is_empty() { "" } else { "\n" }, if lists_all { "" } else { "; `-v` lists them" });
    format!("{table}{gap}{}.\nThere were {extent}{more}.\n", summary(&report.checks))
}

fn summary(checks: &[Row]) -> String {
    let number = |pick: fn(&&Row) -> bool| checks.iter().filter(pick).count();
    let (failed, warned, skipped) =
        (number(|row| !row.ok), number(|row| row.warning && !row.skipped), number(|row| row.skipped));
    let verdict = match (failed, warned + skipped) {
        (0, 0) => "Every check passed".to_owned(),
        (0, _) => "No check failed".to_owned(),
        _ => format!("{} failed", count(failed, "check")),
    };
    let warnings = if warned > 0 { format!(", with {}", count(warned, "warning")) } else { String::new() };
    let unmade = if skipped > 0 { format!("; {skipped} couldn't be made") } else { String::new() };
    format!("{verdict}{warnings}{unmade}")
}
