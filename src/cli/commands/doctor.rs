//! `quorate doctor`: the checks that `up` makes first, and those of a running cluster, each with its fix.

use console::style;
use futures_util::future::join_all;
use serde::Serialize;

use crate::api::{Error, Verdict, checkup};
use crate::cli::Invocation;
use crate::cli::render::{count, printable, table};
use crate::host::Depth;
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
    warning: bool,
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
    let checks = checks??;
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
    let of_hosts = sites.in_file().zip(findings).flat_map(|(site, findings)| {
        let checked = findings.into_iter();
        checked.map(|(check, result)| {
            (site.name().to_owned(), check.word(), result.map_or_else(Verdict::Failure, Verdict::Sound))
        })
    });
    let mut all: Vec<_> = of_hosts.chain(Box::pin(checkup(fleet, observed)).await).collect();
    all.sort_by_key(|(member, ..)| sites.iter().position(|site| site.name() == member).unwrap_or(usize::MAX));
    let row = |(member, check, verdict)| {
        let (ok, warning) = (!matches!(verdict, Verdict::Failure(_)), matches!(verdict, Verdict::Warning(_)));
        match verdict {
            Verdict::Sound(detail) => Row { member, check, ok, warning, code: None, detail, fix: None },
            Verdict::Warning(Trouble { code, message, causes, hints, .. })
            | Verdict::Failure(Trouble { code, message, causes, hints, .. }) => {
                let fix = (!hints.is_empty()).then(|| invocation.with_flags(&hints.join("; ")));
                Row {
                    member,
                    check,
                    ok,
                    warning,
                    code: (!ok).then_some(code),
                    detail: [vec![message], causes].concat().join(": "),
                    fix,
                }
            }
        }
    };
    all.into_iter().map(row).collect()
}

fn render(report: &Report) -> String {
    let rows = report.checks.iter().flat_map(|row| {
        let mark = match (row.ok, row.warning) {
            (true, false) => style("ok").green(),
            (true, true) => style("warn").yellow(),
            (false, _) => style("FAIL").red(),
        };
        let fix = row.fix.as_ref().map(|fix| vec![String::new(), String::new(), "fix".to_owned(), printable(fix)]);
        std::iter::once(vec![row.member.clone(), row.check.to_owned(), mark.to_string(), printable(&row.detail)])
            .chain(fix)
    });
    let failed = report.checks.iter().filter(|row| !row.ok).count();
    let verdict =
        if failed == 0 { "Every check passed".to_owned() } else { format!("{} failed", count(failed, "check")) };
    let warned = report.checks.iter().filter(|row| row.warning).count();
    let warnings = if warned == 0 { String::new() } else { format!(", with {}", count(warned, "warning")) };
    format!("{}\n{verdict}{warnings}.\n", table(&rows.collect::<Vec<_>>()))
}
