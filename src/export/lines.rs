//! The lines of each export that have the endpoints.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use quorate_adapters::util::shell_word;
use quorate_core::model::{Address, Code, Diagnostic, Settings, Spec, State};
use quorate_kube::certificates::{API_SERVER, CA, cert_path, key_path};
use quorate_kube::yaml;
use serde_json::{Value, json};

use crate::state::{ENDPOINTS, ExportKind};

pub const KUBEADM_BLOCK: &str = "etcd-external.yaml";
pub const SCRAPE_CONFIG: &str = "scrape.yml";

pub fn env_file(client: &str) -> String {
    format!("{client}.env")
}

pub fn patroni_file(client: &str) -> String {
    format!("{client}-etcd3.yml")
}

/// An export's endpoints, and its lines by file.
pub fn of(
    kind: &ExportKind,
    spec: &Spec,
    state: &State,
) -> Result<(Vec<String>, BTreeMap<String, String>), Diagnostic> {
    let mut endpoints = state.client_endpoints();
    let list = endpoints.join(",");
    let of_client = |client| {
        let variable = format!("ETCDCTL_ENDPOINTS={}\n", shell_word(&list));
        vec![(ENDPOINTS.to_owned(), format!("{list}\n")), (env_file(client), variable)]
    };
    let lines = match kind {
        ExportKind::Client { client } => of_client(client),
        ExportKind::Patroni { client } => {
            let hosts = format!("  hosts: {}\n", json!(list.replace("https://", "")));
            [of_client(client), vec![(patroni_file(client), hosts)]].concat()
        }
        ExportKind::Kubeadm { cert_dir, .. } => {
            let block = json!({ "etcd": { "external": kubeadm_external(&endpoints, cert_dir) } });
            vec![(KUBEADM_BLOCK.to_owned(), yaml::write(&block)?)]
        }
        // Each member's metrics are its own, so a stable address is of no use here.
        ExportKind::Prometheus => {
            let port = metrics_port(&spec.with_inherited(Some(state)).settings, state)?;
            let urls = state.endpoints.iter().filter_map(|url| Some(Address::of_url(url)?.0.url(port)));
            endpoints = urls.map(|url| url.trim_start_matches("https://").to_owned()).collect();
            let job = json!({
                "job_name": format!("etcd-{}", spec.name),
                "static_configs": [{ "targets": endpoints, "labels": { "quorate_cluster": spec.name } }],
            });
            vec![(SCRAPE_CONFIG.to_owned(), yaml::write(&json!({ "scrape_configs": [job] }))?)]
        }
    };
    Ok((endpoints, lines.into_iter().collect()))
}

/// The CA, the certificate and its key.
pub fn kubeadm_paths(dir: &Path) -> [PathBuf; 3] {
    [cert_path(dir, CA), cert_path(dir, API_SERVER), key_path(dir, API_SERVER)]
}

pub fn kubeadm_external(endpoints: &[String], cert_dir: &Path) -> Value {
    let [ca_file, cert_file, key_file] = kubeadm_paths(cert_dir);
    json!({ "endpoints": endpoints, "caFile": ca_file, "certFile": cert_file, "keyFile": key_file })
}

/// The port on which other machines can read metrics with no certificate.
pub fn metrics_port(settings: &Settings, state: &State) -> Result<u16, Diagnostic> {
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
