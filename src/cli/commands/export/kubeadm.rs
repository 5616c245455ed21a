//! `quorate export kubeadm`: lets kubeadm's API servers use the cluster as their external etcd.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use quorate_adapters::{files, pki};
use quorate_core::engine::Event;
use quorate_core::model::{Age, Code, Diagnostic};
use quorate_kube::certificates::{self, API_SERVER, API_SERVER_USER, CA, cert_path, key_path};
use quorate_kube::{CERT_DIR, yaml};
use serde_json::json;

use crate::api::Error;
use crate::cli::Invocation;
use crate::session::Ui;

const BLOCK: &str = "etcd-external.yaml";

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the files [default: kubeadm in the state folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Where the control plane nodes will have them
    #[arg(long, value_name = "DIR", default_value = CERT_DIR, value_parser = absolute)]
    cert_dir: PathBuf,
}

fn absolute(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text)).filter(|path| path.is_absolute()).ok_or("give an absolute path")
}

pub fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let endpoints = cluster.endpoints()?;
    let (state, dir) = (&cluster.target.folder, args.dir.unwrap_or_else(|| cluster.state_dir().join("kubeadm")));
    let keys = state.keys()?;
    if key_path(&dir, CA).exists() || files::read(&cert_path(&dir, CA))?.is_some_and(|text| !keys.is_own_ca(&text)) {
        let message = format!("{} belongs to another etcd, whose CA would be replaced", cert_path(&dir, CA).display());
        return Err(Diagnostic::new(Code::Usage, message).hint("name another folder with `--dir`").into());
    }
    let (ca, trusted) = (keys.client_issuer()?, keys.cas_for_clients());
    let lifetime = cluster.target.spec.certificates.leaf_lifetime;
    let kept = certificates::read_pair(&dir, API_SERVER)?.filter(|pair| {
        certificates::check(pair, &ca.cert, &BTreeSet::new()).is_ok()
            && keys.age(&pair.cert, lifetime) == Age::Fresh
            && !keys.is_revoked(&pair.cert)
    });
    let fresh =
        kept.is_none().then(|| pki::issue_client(&ca, pki::Subject::User(API_SERVER_USER), lifetime)).transpose()?;
    let paths = |dir: &Path| [cert_path(dir, CA), cert_path(dir, API_SERVER), key_path(dir, API_SERVER)];
    let [ca_file, cert_file, key_file] = paths(&args.cert_dir);
    let external = json!({ "endpoints": endpoints, "caFile": ca_file, "certFile": cert_file, "keyFile": key_file });
    let block = yaml::write(&json!({ "etcd": { "external": external } }))?;

    files::make_key_folder(&dir, &[&format!("{API_SERVER}.key")]).map_err(files::cant("make", &dir))?;
    fresh.iter().try_for_each(|pair| state.record_client(API_SERVER_USER, &pair.cert))?;
    files::write(&cert_path(&dir, CA), trusted, files::PUBLIC)?;
    fresh.iter().try_for_each(|pair| certificates::write_pair(&dir, API_SERVER, pair))?;
    files::write(&dir.join(BLOCK), &block, files::PUBLIC)?;
    let (from, to) = (dir.display(), args.cert_dir.display());
    invocation.terminal.tell(Event::Note(&format!("Copy what is in {from} to {to} on each control plane node.")));

    let written: Vec<_> = paths(&dir).iter().chain([&dir.join(BLOCK)]).map(|it| it.display().to_string()).collect();
    let warnings = invocation.terminal.warnings();
    let report = json!({ "external": external, "files": written, "issued": fresh.is_some(), "warnings": warnings });
    invocation.report(&report, |_| block);
    Ok(0)
}
