//! Turns results into text.

use console::style;

pub use quorate_adapters::text::printable;

use crate::api::{ClusterState, Error, Role, Status};

pub fn error(error: &Error) -> String {
    let mut lines =
        vec![format!("{} {}", style("error:").for_stderr().red().bold(), printable(&error.diagnostic.to_string()))];
    lines.extend(
        error.hints().iter().map(|hint| format!("{} {}", style("hint:").for_stderr().cyan().bold(), printable(hint))),
    );
    lines.extend((error.changed == Some(false)).then(|| "Nothing was changed.".to_owned()));
    lines.join("\n")
}

/// Lines up cells, which may be styled, in columns.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| console::measure_text_width(cell)).max()
    };
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .enumerate()
            .map(|(column, cell)| console::pad_str(cell, width(column).unwrap_or(0), console::Alignment::Left, None));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn headed_table(heading: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let heading: Vec<_> = heading.iter().map(|word| style(word).bold().to_string()).collect();
    table(&std::iter::once(heading).chain(rows).collect::<Vec<_>>())
}

/// The cluster in a line.
pub fn headline(status: &Status) -> String {
    let voters = status.members.iter().filter(|member| member.role != Role::Learner).count();
    let mut versions: Vec<_> = status.members.iter().filter_map(|member| member.version.as_deref()).collect();
    versions.sort_unstable();
    versions.dedup();
    let version = if versions.is_empty() { String::new() } else { format!("etcd {}, ", versions.join(" and ")) };
    let state = match status.state {
        ClusterState::Healthy => format!("{}, can lose {}", style("healthy").green(), status.can_lose),
        ClusterState::Degraded => format!("{}, can lose {}", style("degraded").yellow(), status.can_lose),
        ClusterState::NoQuorum => style("no quorum").red().to_string(),
        _ => style("state unknown").red().to_string(),
    };
    format!("Cluster {}: {}, {version}{state}", status.name, count(voters, "voter"))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
