//! `quorate export prometheus`: a scrape config and alert rules.
//!
//! It hands out no certificate. etcd takes any that its metrics accept on the client port too, where it could write keys.

use std::path::{Path, PathBuf};

use quorate_adapters::files;
use quorate_core::model::Diagnostic;
use serde_json::json;

use crate::api::Error;
use crate::cli::Invocation;
use crate::cli::render::printable;
use crate::export::{Exports, SCRAPE_CONFIG, metrics_port};
use crate::session::Ui;
use crate::state::{CA, ExportKind, Keys};

const CLIENT: &str = "prometheus";

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the files [default: prometheus in the state folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

pub fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    cluster.endpoints()?;
    let (state, dir) = (cluster.own_state()?, args.dir.unwrap_or_else(|| cluster.state_dir().join(CLIENT)));
    let (exports, keys) = (Exports { target: &cluster.target, state: &state }, cluster.target.folder.keys()?);
    let port = metrics_port(&cluster.target.spec.with_inherited(Some(&state)).settings, &state)?;
    let export = exports.wanted(ExportKind::Prometheus, &dir)?;
    let (scrape, alerts) = (dir.join(SCRAPE_CONFIG), dir.join("alerts.yml"));
    files::write(&scrape, &export.lines[SCRAPE_CONFIG], files::PUBLIC)?;
    files::write(&alerts, include_str!("alerts.yml"), files::PUBLIC)?;
    delete_earlier_key(&dir, &keys)?;
    exports.record(&export, &*invocation.terminal);
    if keys.clients().any(|(name, _)| name == CLIENT) {
        invocation.warn(
            "the certificate of an earlier export can still write keys; once Prometheus has the new files, run \
             `quorate cert revoke prometheus`",
        );
    }

    let written = [&scrape, &alerts].map(|path| path.display().to_string());
    invocation.report(&json!({ "files": written, "warnings": invocation.terminal.warnings() }), |_| {
        printable(&format!(
            "Copy {} to Prometheus, let it reach the hosts' port {port}, and add to its config:\n  \
             scrape_config_files: [FOLDER/scrape.yml]\n  rule_files: [FOLDER/alerts.yml]\n",
            dir.display()
        ))
    });
    Ok(0)
}

/// The folder is to be copied, so it must not keep the key that an older release wrote there.
fn delete_earlier_key(dir: &Path, keys: &Keys) -> Result<(), Diagnostic> {
    if files::read(&dir.join(CA))?.is_some_and(|text| keys.is_own_ca(&text)) {
        files::delete(&dir.join(format!("{CLIENT}-key.pem")))?;
        files::delete(&dir.join(format!("{CLIENT}.pem")))?;
    }
    Ok(())
}
