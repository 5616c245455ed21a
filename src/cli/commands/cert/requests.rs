//! `quorate cert generate-csr`. It makes no connection, and never replaces a key.

use std::collections::BTreeSet;
use std::path::PathBuf;

use quorate_adapters::files;
use quorate_adapters::pki::{self, RKE_CA, RKE_CLIENT};
use quorate_adapters::secrets::expand_home;
use quorate_adapters::util::shell_word;
use quorate_core::model::{Diagnostic, KeyKind, PEER_NAME};
use serde_json::json;

use crate::api::Error;
use crate::cli::render::printable;
use crate::cli::{Invocation, rke};

#[derive(clap::Args)]
pub struct Args {
    /// The folder for the files [default: the file's, else `NAME_certs` beside NAME.yml]
    #[arg(long, value_name = "DIR")]
    cert_dir: Option<PathBuf>,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let (folder, state) =
        (expand_home(&rke::cert_dir(args.cert_dir.as_deref(), &cluster)), cluster.target.folder.state()?);
    let spec = cluster.target.spec.with_inherited(state.as_ref());
    let members = spec.nodes.iter().map(|node| (pki::rke_name(node), PEER_NAME, spec.settings.names(node).collect()));
    let wanted = members.chain([(RKE_CLIENT.to_owned(), "root", BTreeSet::new())]);

    // Nothing is written until every key that is there has been read.
    let made = wanted.map(|(file, common_name, names)| {
        let path = folder.join(format!("{file}-key.pem"));
        let kept = path.exists().then(|| pki::read_key(&path)).transpose()?;
        let key = kept.clone().map_or_else(|| pki::new_key(KeyKind::for_settings(&spec.settings)), Ok)?;
        let request = (folder.join(format!("{file}-csr.pem")), pki::request(common_name, &names, &key)?);
        Ok((kept.is_none().then_some((path, key)), request))
    });
    let made = made.collect::<Result<Vec<_>, Diagnostic>>()?;
    files::make_key_folder(&folder, &["*-key.pem"]).map_err(files::cant("make", &folder))?;
    for (key, (path, request)) in &made {
        key.iter().try_for_each(|(path, key)| files::write(path, key.expose(), 0o600))?;
        files::write(path, request, files::PUBLIC)?;
    }

    let requests: Vec<_> = made.iter().map(|(_, (path, _))| path.display().to_string()).collect();
    invocation.report(&json!({ "requests": requests }), |_| {
        printable(&invocation.with_flags(&format!(
            "Have your CA sign these, with the names and usages that they ask for:\n  {}\n\
             Save each NAME-csr.pem's certificate as NAME.pem beside it, and the CA's as {RKE_CA}.pem.\n\
             Then run `quorate up --custom-certs --cert-dir {}`.\n",
            requests.join("\n  "),
            shell_word(&folder.to_string_lossy())
        )))
    });
    Ok(0)
}
