//! `quorate cert check`: a table of the certificates in use.

use console::style;

use super::rotate::phase_line;
use crate::api::{Error, Row, Survey};
use crate::cli::Invocation;
use crate::cli::render::{headed_table, printable};
use crate::session::Ui;

pub async fn run(invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let mut survey = invocation.read(&cluster, async |session| cluster.survey(session).await).await?;
    survey.warnings.iter().for_each(|warning| invocation.warn(warning));
    survey.warnings = invocation.terminal.warnings();
    invocation.report(&survey, |survey| {
        render(survey) + &invocation.with_flags(&phase_line(survey.ca_rotation, survey.is_aborted))
    });
    Ok(u8::from(!survey.healthy))
}

fn render(survey: &Survey) -> String {
    let row = |row: &Row| {
        let state = match row.state {
            "ok" => style(row.state).green(),
            "expiring" => style(row.state).yellow(),
            _ => style(row.state).red(),
        };
        vec![
            row.kind.to_owned(),
            printable(&row.name),
            row.expires.split('T').next().unwrap_or_default().to_owned(),
            row.days_left.to_string(),
            format!("{state}{}", if row.served == Some(false) { ", not served" } else { "" }),
            printable(&if row.names.is_empty() { row.subject.clone() } else { row.names.join(" ") }),
        ]
    };
    let revoked = survey.revoked.iter().map(|row| {
        let expires = row.expires.split('T').next().unwrap_or_default();
        vec![row.kind.to_owned(), printable(&row.name), expires.to_owned(), printable(&row.serial)]
    });
    let mut text =
        headed_table(&["KIND", "OF", "EXPIRES", "DAYS", "STATE", "NAMES"], survey.certificates.iter().map(row));
    if !survey.revoked.is_empty() {
        text = format!("{text}\n{}", headed_table(&["REVOKED", "OF", "EXPIRES", "SERIAL"], revoked));
    }
    text
}
