//! `quorate export prometheus`: a scrape config and alert rules.
//!
//! It hands out no certificate. etcd takes any that its metrics accept on the client port too, where it could write keys.

use std::path::{Path, PathBuf};

use quorate_adapters::files;
use quorate_core::model::{Address, Code, Diagnostic, Settings, State};
use quorate_kube::yaml;
use serde_json::json;

use crate::api::Error;
use crate::cli::Invocation;
use crate::cli::render::printable;
use crate::session::Ui;
use crate::state::{CA, Keys};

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
    let (state, keys) = (cluster.own_state()?, cluster.target.folder.keys()?);
    let port = metrics_port(&cluster.target.spec.with_inherited(Some(&state)).settings, &state)?;
    let urls = endpoints.iter().filter_map(|url| Some(Address::of_url(url)?.0.url(port)));
    let targets: Vec<_> = urls.map(|url| url.trim_start_matches("https://").to_owned()).collect();
    let job = json!({
        "job_name": format!("etcd-{}", cluster.name()),
        "static_configs": [{ "targets": targets, "labels": { "quorate_cluster": cluster.name() } }],
    });
    let (scrape, alerts) = (dir.join("scrape.yml"), dir.join("alerts.yml"));
    files::write(&scrape, yaml::write(&json!({ "scrape_configs": [job] }))?, files::PUBLIC)?;
    files::write(&alerts, include_str!("alerts.yml"), files::PUBLIC)?;
    delete_earlier_key(&dir, &keys)?;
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

/// The port on which other machines can read metrics with no certificate.
fn metrics_port(settings: &Settings, state: &State) -> Result<u16, Diagnostic> {
    let diagnostic =
        Diagnostic::new(Code::Unsupported, "the members serve no metrics that Prometheus could read without a key");
    let set_one = "add `http://0.0.0.0:2381` to services.etcd.metrics_urls, and run `quorate up`";
    match settings.metrics_urls.as_deref().or(settings.value("listen-metrics-urls")) {
        Some(urls) => {
            let is_local = |address: &Address| match address {
                Address::Ip(ip) => ip.is_loopback(),
                Address::Name(_) => true,
            };
            let plain = urls.split(',').filter(|url| url.starts_with("http://")).filter_map(Address::of_url);
            plain.filter(|(address, _)| !is_local(address)).map(|(_, port)| port).next().ok_or(diagnostic.hint(set_one))
        }
        None if state.definition >= 2 => Ok(settings.default_metrics_port()),
        None => Err(diagnostic.hint("run `quorate up --upgrade-definition`").hint(format!("or {set_one}"))),
    }
}

/// The folder is to be copied, so it must not keep the key that an older release wrote there.
fn delete_earlier_key(dir: &Path, keys: &Keys) -> Result<(), Diagnostic> {
    if files::read(&dir.join(CA))?.is_some_and(|text| keys.is_own_ca(&text)) {
        files::delete(&dir.join(format!("{CLIENT}-key.pem")))?;
        files::delete(&dir.join(format!("{CLIENT}.pem")))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use quorate_core::model::ClusterId;

    use super::*;

    #[test]
    fn only_a_plain_port_that_others_can_reach_will_do() {
        let port = |definition, urls: Option<&str>| {
            let settings = Settings { metrics_urls: urls.map(str::to_owned), ..Settings::default() };
            metrics_port(&settings, &State { definition, ..State::new(ClusterId(1)) }).ok()
        };
        assert_eq!([port(2, None), port(1, None)], [Some(2381), None]);
        assert_eq!(port(1, Some("http://127.0.0.1:1,https://0.0.0.0:2,http://0.0.0.0:3")), Some(3));
        assert_eq!(port(2, Some("http://127.0.0.1:1,https://0.0.0.0:2")), None);
    }
}
