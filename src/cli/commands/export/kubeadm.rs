//! `quorate export kubeadm`: lets kubeadm's API servers use the cluster as their external etcd.

use std::path::PathBuf;

use quorate_adapters::{files, pki};
use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic};
use quorate_kube::CERT_DIR;
use quorate_kube::certificates::{self, API_SERVER, API_SERVER_USER, CA, cert_path, key_path};
use serde_json::json;

use crate::api::{Cluster, Error};
use crate::cli::Invocation;
use crate::export::{Exports, KUBEADM_BLOCK, kubeadm_external, kubeadm_paths};
use crate::session::Ui;
use crate::state::ExportKind;

/// What the API servers may be called under `clients`.
const NAMES: [&str; 2] = [API_SERVER_USER, "kube-apiserver"];

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the files [default: kubeadm in the state folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Where the control plane nodes will have them
    #[arg(long, value_name = "DIR", default_value = CERT_DIR, value_parser = super::absolute)]
    cert_dir: PathBuf,
}

pub fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    cluster.endpoints()?;
    let (state, client) = (cluster.own_state()?, api_server(&cluster)?);
    let (folder, dir) = (&cluster.target.folder, args.dir.unwrap_or_else(|| cluster.state_dir().join("kubeadm")));
    let keys = folder.keys()?;
    if key_path(&dir, CA).exists() || files::read(&cert_path(&dir, CA))?.is_some_and(|text| !keys.is_own_ca(&text)) {
        let message = format!("{} belongs to another etcd, whose CA would be replaced", cert_path(&dir, CA).display());
        return Err(Diagnostic::new(Code::Usage, message).hint("name another folder with `--dir`").into());
    }
    let (ca, trusted) = (keys.client_issuer()?, keys.cas_for_clients());
    let lifetime = cluster.target.spec.certificates.leaf_lifetime;
    let subject = pki::Subject::User(client);
    let kept = certificates::read_pair(&dir, API_SERVER)?.filter(|pair| keys.is_still_good(pair, subject, lifetime));
    let fresh = kept.is_none().then(|| pki::issue_client(&ca, subject, lifetime)).transpose()?;
    let exports = Exports { target: &cluster.target, state: &state };
    let export =
        exports.wanted(ExportKind::Kubeadm { client: client.to_owned(), cert_dir: args.cert_dir.clone() }, &dir)?;
    let (external, block) = (kubeadm_external(&state.client_endpoints(), &args.cert_dir), &export.lines[KUBEADM_BLOCK]);

    files::make_key_folder(&dir, &[&format!("{API_SERVER}.key")]).map_err(files::cant("make", &dir))?;
    fresh.iter().try_for_each(|pair| folder.record_client(client, &pair.cert))?;
    files::write(&cert_path(&dir, CA), trusted, files::PUBLIC)?;
    fresh.iter().try_for_each(|pair| certificates::write_pair(&dir, API_SERVER, pair))?;
    files::write(&dir.join(KUBEADM_BLOCK), block, files::PUBLIC)?;
    exports.record(&export, &*invocation.terminal);
    let (from, to) = (dir.display(), args.cert_dir.display());
    invocation.terminal.tell(Event::Note(&format!("Copy what is in {from} to {to} on each control plane node.")));

    let written: Vec<_> =
        kubeadm_paths(&dir).iter().chain([&dir.join(KUBEADM_BLOCK)]).map(|it| it.display().to_string()).collect();
    let warnings = invocation.terminal.warnings();
    let report = json!({ "external": external, "files": written, "issued": fresh.is_some(), "warnings": warnings });
    invocation.report(&report, |_| block.clone());
    Ok(0)
}

/// The user that the API servers are. They compact, and can log in only by certificate.
fn api_server(cluster: &Cluster) -> Result<&str, Diagnostic> {
    let Some(clients) = &cluster.target.spec.clients else { return Ok(API_SERVER_USER) };
    let is_admin = |name: &&str| clients.iter().any(|client| client.name == *name && client.is_admin);
    NAMES.into_iter().find(is_admin).ok_or_else(|| {
        Diagnostic::new(Code::Usage, format!("{} lists no client for the API servers", cluster.target.file))
            .hint(format!("add `{{name: {API_SERVER_USER}, admin: true}}` under `clients`, and run `quorate up`"))
    })
}
