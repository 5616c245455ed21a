//! `quorate seal`: the one command that seals the keys for a new operator.

use quorate_core::model::{Code, Diagnostic};
use serde_json::json;

use crate::api::Error;
use crate::cli::Invocation;
use crate::cli::render::printable;
use crate::session::Ui;

pub async fn run(invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let Some(path) = cluster.target.sealed_file() else {
        return Err(Diagnostic::new(Code::Usage, format!("{} lists no operators", cluster.target.file))
            .hint("add `operators`, each with a `name` and a public `key` such as the line in ~/.ssh/id_ed25519.pub")
            .into());
    };
    invocation.read(&cluster, async |session| cluster.seal_in(session)).await?;
    cluster.team_warnings().iter().for_each(|warning| invocation.warn(warning));
    let names: Vec<_> = cluster.target.spec.operators.iter().map(|operator| operator.name.as_str()).collect();
    let report =
        json!({ "file": path.to_string_lossy(), "operators": names, "warnings": invocation.terminal.warnings() });
    invocation.report(&report, |_| printable(&format!("{} is sealed for {}.\n", path.display(), names.join(", "))));
    Ok(0)
}
