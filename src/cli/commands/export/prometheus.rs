//! `quorate export prometheus`: a scrape config with its client certificate, and alert rules.

use std::path::PathBuf;

use serde_json::json;

use crate::api::Error;
use crate::cli::Invocation;
use crate::cli::render::printable;
use crate::files;
use crate::node::pod::yaml;
use crate::pki::Subject;
use crate::reconcile::Operator;
use crate::state::CA;

const CLIENT: &str = "prometheus";

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the files [default: prometheus in the state folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

pub fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let (endpoints, dir) = (cluster.endpoints()?, args.dir.unwrap_or_else(|| cluster.state_dir().join(CLIENT)));
    // With no common name it is no user, so etcd's own authentication keeps it from the keys.
    let lifetime = cluster.target.spec.certificates.leaf_lifetime;
    let issued = cluster.target.folder.issue_client(Subject::Label(CLIENT), lifetime, &endpoints, &dir);
    let issued = issued.map_err(|mut trouble| {
        trouble.hints.iter_mut().for_each(|hint| *hint = hint.replace("`--out`", "`--dir`"));
        trouble
    })?;

    let targets: Vec<_> = endpoints.iter().filter_map(|url| url.strip_prefix("https://")).collect();
    // Prometheus reads a relative path from the folder of the file that has it.
    let job = json!({
        "job_name": format!("etcd-{}", cluster.name()),
        "scheme": "https",
        "tls_config": { "ca_file": CA, "cert_file": format!("{CLIENT}.pem"), "key_file": format!("{CLIENT}-key.pem") },
        "static_configs": [{ "targets": targets, "labels": { "quorate_cluster": cluster.name() } }],
    });
    let (scrape, alerts) = (dir.join("scrape.yml"), dir.join("alerts.yml"));
    files::write(&scrape, yaml::write(&json!({ "scrape_configs": [job] }))?, files::PUBLIC)?;
    files::write(&alerts, include_str!("alerts.yml"), files::PUBLIC)?;

    let written = [&scrape, &alerts, &issued.ca, &issued.cert, &issued.key].map(|path| path.display().to_string());
    invocation.report(&json!({ "files": written, "warnings": invocation.terminal.warnings() }), |_| {
        printable(&format!(
            "Copy {} to Prometheus, for its user alone to read, and add to its config:\n  \
             scrape_config_files: [FOLDER/scrape.yml]\n  rule_files: [FOLDER/alerts.yml]\n",
            dir.display()
        ))
    });
    Ok(0)
}
