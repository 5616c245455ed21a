//! `quorate history`: the runs that have changed the cluster, as its hosts remember them.

use quorate_adapters::text::escape;
use quorate_core::model::HistoryEntry;
use serde_json::json;

use crate::api::Error;
use crate::cli::Invocation;
use crate::cli::render::headed_table;
use crate::session::Ui;

pub async fn run(invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let history = invocation.read(&cluster, async |session| cluster.history_in(session).await).await?;
    let report = json!({ "entries": history.entries, "warnings": invocation.terminal.warnings() });
    invocation.report(&report, |_| {
        if history.entries.is_empty() {
            return "The hosts have no history yet.\n".to_owned();
        }
        headed_table(&["#", "TIME", "WHO", "COMMIT", "COMMAND", "RESULT", "CHANGES"], history.entries.iter().map(row))
    });
    Ok(0)
}

fn row(entry: &HistoryEntry) -> Vec<String> {
    let commit =
        entry.checkout.as_ref().map(|it| format!("{:.10}{}", it.commit, if it.is_dirty { "+edits" } else { "" }));
    let result = match entry.result.as_deref() {
        None => "unfinished".to_owned(),
        Some(HistoryEntry::DONE) => HistoryEntry::DONE.to_owned(),
        Some(code) => format!("failed: {code}"),
    };
    // A hand-over changes nothing, and the steps name the members that came and went.
    let steps = entry.steps.iter().filter(|step| !step.starts_with("lead "));
    let steps = steps.map(|step| step.replacen("reload ", "restart ", 1));
    let settings = entry.settings.iter().filter(|name| entry.steps.is_empty() || !name.starts_with("the member "));
    let changes: Vec<_> = settings.map(|name| name.trim_start_matches("the ").to_owned()).chain(steps).collect();
    let cells = [
        entry.number.to_string(),
        entry.time.clone(),
        entry.operator.clone().unwrap_or_else(|| entry.user.clone()),
        commit.unwrap_or_else(|| "-".to_owned()),
        entry.command.clone(),
        result,
        changes.join("; "),
    ];
    cells.iter().map(|cell| escape(cell)).collect()
}
