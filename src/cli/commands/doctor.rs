//! `quorate doctor`: the checks that `up` makes first, each with its fix.

use console::style;
use futures_util::future::join_all;
use serde::Serialize;

use crate::api::Error;
use crate::cli::Invocation;
use crate::cli::render::{count, printable, table};
use crate::host::{Depth, Finding};
use crate::model::{Code, Observed, Trouble};
use crate::plan::Sites;
use crate::reconcile::{Event, Fleet, Manner, Operator, unless_interrupted};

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
    code: Option<Code>,
    detail: String,
    fix: Option<String>,
}

pub async fn run(invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let fleet = Fleet::new(&cluster.target, Manner::default(), invocation.terminal.clone())?;
    invocation.terminal.tell(Event::Looking);
    invocation.terminal.catch_signals();
    let examining = async { Ok::<_, Error>(examine(&fleet, &fleet.observe(Depth::Files).await?, invocation).await) };
    let checks = unless_interrupted(&*invocation.terminal, examining).await;
    fleet.close().await;
    let checks = checks.ok_or_else(|| Trouble::new(Code::Interrupted, "interrupted"))??;
    let report = Report { healthy: checks.iter().all(|row| row.ok), checks };
    invocation.report(&report, render);
    let distrusts_a_host = report.checks.iter().any(|row| row.code == Some(Code::HostKey));
    Ok(if distrusts_a_host { 3 } else { u8::from(!report.healthy) })
}

async fn examine(fleet: &Fleet<'_>, observed: &Observed, invocation: &Invocation) -> Vec<Row> {
    let spec = &fleet.target.spec;
    let sites = Sites::new(spec, observed);
    let image = spec.image.resolve(observed.state.as_ref().and_then(|state| Some(&state.release.as_ref()?.image)));
    let findings = join_all(sites.in_file().map(|site| fleet.examine(site, &sites, observed, &image))).await;
    let row = |member: &str, (check, result): Finding| Row {
        member: member.to_owned(),
        check: check.word(),
        ok: result.is_ok(),
        code: result.as_ref().err().map(|trouble| trouble.code),
        fix: result
            .as_ref()
            .err()
            .filter(|it| !it.hints.is_empty())
            .map(|it| invocation.with_flags(&it.hints.join("; "))),
        detail: result.unwrap_or_else(|trouble| [vec![trouble.message], trouble.causes].concat().join(": ")),
    };
    sites
        .in_file()
        .zip(findings)
        .flat_map(|(site, findings)| findings.into_iter().map(|finding| row(site.name(), finding)))
        .collect()
}

fn render(report: &Report) -> String {
    let rows = report.checks.iter().flat_map(|row| {
        let mark = if row.ok { style("ok").green() } else { style("FAIL").red() };
        let fix = row.fix.as_ref().map(|fix| vec![String::new(), String::new(), "fix".to_owned(), printable(fix)]);
        std::iter::once(vec![row.member.clone(), row.check.to_owned(), mark.to_string(), printable(&row.detail)])
            .chain(fix)
    });
    let failed = report.checks.iter().filter(|row| !row.ok).count();
    let verdict =
        if failed == 0 { "Every check passed".to_owned() } else { format!("{} failed", count(failed, "check")) };
    format!("{}\n{verdict}.\n", table(&rows.collect::<Vec<_>>()))
}
