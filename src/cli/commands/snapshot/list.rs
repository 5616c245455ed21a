//! `quorate snapshot list`: the snapshots in every place, and the spans of time that can be restored.

use indicatif::HumanBytes;
use jiff::Timestamp;
use quorate_adapters::snapshot::{Kind, Name};
use quorate_core::model::{ClusterId, Code, Diagnostic, EtcdVersion};
use serde::Serialize;

use crate::api::{Error, RestorableSpan};
use crate::backup::Backups;
use crate::backup::Found;
use crate::cli::Invocation;
use crate::cli::render::{headed_table, printable};
use crate::session::{Session, check_file_or_name};
use crate::session::{Target, Ui};

#[derive(Serialize)]
struct Report {
    snapshots: Vec<Row>,
    spans: Vec<SpanRow>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct SpanRow {
    #[serde(flatten)]
    span: RestorableSpan,
    /// Those that have a part of it.
    places: Vec<String>,
}

/// One copy. What only a description knows is `None` without one.
#[derive(Serialize)]
struct Row {
    name: Name,
    place: String,
    location: String,
    taken: Option<String>,
    age_seconds: Option<i64>,
    size: u64,
    revision: Option<u64>,
    sha256: Option<String>,
    kind: Option<Kind>,
    encrypted: Option<bool>,
    cluster: Option<ClusterId>,
    cluster_name: Option<String>,
    member: Option<String>,
    etcd_version: Option<EtcdVersion>,
}

pub async fn run(invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let listing = async |session: &Session| {
        check_file_or_name(session).await?;
        Ok(Box::pin(Backups::new(session).holdings()).await)
    };
    let holdings = invocation.read(&cluster, listing).await?;
    let spans = holdings.spans().into_iter().map(|(span, places)| SpanRow { span: RestorableSpan::of(&span), places });
    let (spans, unread, found) = (spans.collect(), holdings.diagnostics(), holdings.snapshots);
    for copy in found.iter().filter(|copy| copy.stored.description.is_some() && copy.stored.whole().is_none()) {
        let location = cluster.target.location(&copy.place, &copy.stored.file);
        invocation.warn(&format!("{location} no longer has the size that it was saved with"));
    }
    let snapshots = found.iter().map(|copy| Row::of(copy, &cluster.target)).collect();
    let report = Report { snapshots, spans, warnings: invocation.terminal.warnings() };
    if unread.is_empty() || !invocation.is_json() {
        invocation.report(&report, render);
    }
    if unread.is_empty() {
        return Ok(0);
    }
    let diagnostic = Diagnostic::new(Code::Snapshot, "snapshots may be missing, since not every place can be read");
    Ok(invocation.fail(&diagnostic.because(unread).into(), serde_json::json!(report)))
}

impl Row {
    fn of(Found { place, stored }: &Found, target: &Target) -> Self {
        let description = stored.description.as_ref();
        Self {
            name: stored.name.clone(),
            place: place.to_string(),
            location: target.location(place, &stored.file),
            taken: stored.time().map(|time| format!("{time:.0}")),
            age_seconds: stored.time().map(|time| Timestamp::now().duration_since(time).as_secs().max(0)),
            size: description.map_or(stored.file_size, |it| it.size),
            revision: description.map(|it| it.revision),
            sha256: description.map(|it| it.sha256.clone()),
            kind: description.map(|it| it.kind),
            encrypted: description.map(|it| it.encrypted),
            cluster: description.map(|it| it.cluster),
            cluster_name: description.map(|it| it.cluster_name.clone()),
            member: description.map(|it| it.member.clone()),
            etcd_version: description.and_then(|it| it.etcd_version),
        }
    }
}

/// The copies of one snapshot share a line.
fn render(report: &Report) -> String {
    if report.snapshots.is_empty() {
        return "No snapshots were found.\n".to_owned();
    }
    let is_same = |one: &Row, other: &Row| one.name == other.name && one.sha256.is_some() && one.sha256 == other.sha256;
    let lines = report.snapshots.chunk_by(is_same).map(|copies| {
        let (row, places) = (&copies[0], copies.iter().map(|copy| copy.place.as_str()).collect::<Vec<_>>());
        vec![
            printable(row.name.as_str()),
            row.age_seconds.map_or_else(|| "-".to_owned(), age),
            HumanBytes(row.size).to_string(),
            row.revision.map_or_else(|| "-".to_owned(), |revision| revision.to_string()),
            printable(&places.join(", ")),
        ]
    });
    let snapshots = headed_table(&["NAME", "AGE", "SIZE", "REVISION", "PLACE"], lines);
    if report.spans.is_empty() {
        return snapshots;
    }
    let spans = report.spans.iter().map(|SpanRow { span, places }| {
        let revisions = format!("{} to {}", span.first_revision, span.last_revision);
        vec![span.from.clone(), span.until.clone(), revisions, printable(&places.join(", "))]
    });
    format!("{snapshots}\n{}", headed_table(&["RESTORABLE FROM", "UNTIL", "REVISIONS", "PLACE"], spans))
}

fn age(seconds: i64) -> String {
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
