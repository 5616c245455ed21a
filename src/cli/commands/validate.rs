//! `quorate validate`: checks the file with no connection and no key files.

use quorate_core::model::{Code, Diagnostic};
use serde::Serialize;

use crate::api::Error;
use crate::cli::Invocation;
use crate::cli::render::{count, table};
use crate::state::SealedFile;

#[derive(Serialize)]
struct Report<'a> {
    name: &'a str,
    members: Vec<Member<'a>>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Member<'a> {
    name: &'a str,
    address: &'a str,
    peer_url: String,
    client_url: String,
    image: String,
}

pub fn run(is_strict: bool, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.checked_file(None)?;
    cluster.target.sealed_file().map(|path| SealedFile::read(&path)).transpose()?;
    let (spec, file) = (&cluster.target.spec, &cluster.target.file);
    let members = spec.nodes.iter().map(|node| Member {
        name: &node.name,
        address: &node.access.address,
        peer_url: spec.settings.peer_url(node),
        client_url: spec.settings.client_url(node),
        image: spec.image.resolve(None).to_string(),
    });
    let report = Report { name: &spec.name, members: members.collect(), warnings: cluster.warnings() };
    if is_strict && !report.warnings.is_empty() {
        let message = format!("{file} has {}, and --strict allows none", count(report.warnings.len(), "warning"));
        return Ok(invocation.fail(&Diagnostic::new(Code::BadFile, message).into(), serde_json::json!(report)));
    }
    invocation.report(&report, |report| {
        let row = |member: &Member| {
            vec![format!("  {}", member.name), member.address.to_owned(), member.peer_url.clone(), member.image.clone()]
        };
        let rows: Vec<_> = report.members.iter().map(row).collect();
        format!("{file} is valid: cluster {}, {}\n{}", report.name, count(rows.len(), "member"), table(&rows))
    });
    Ok(0)
}
