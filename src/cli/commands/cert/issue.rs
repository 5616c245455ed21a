//! `quorate cert issue`. It makes no connection.

use std::path::PathBuf;

use quorate_adapters::pki::Subject;
use quorate_core::model::{Auth, CaPhase, Client, Code, Diagnostic, Lifetime};
use serde_json::{Value, json};

use crate::api::{Cluster, Error, Row};
use crate::cli::Invocation;
use crate::cli::render::printable;
use crate::state::{ClientFiles, Issued};

#[derive(clap::Args)]
pub struct Args {
    /// The client's name: its files' name and, with etcd's own authentication on, its user
    #[arg(value_parser = name)]
    name: String,
    /// The folder for the files
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Leave out the common name, which etcd's JSON gateway refuses when authentication is on
    #[arg(long)]
    no_common_name: bool,
    /// How long it lasts, such as 90d or 2y [default: the file's leaf lifetime]
    #[arg(long, value_name = "TIME")]
    lifetime: Option<Lifetime>,
}

pub fn name(text: &str) -> Result<String, &'static str> {
    Client::check_name(text).map(|()| text.to_owned())
}

/// Once a file has had `clients`, no certificate is issued that would pass as Quorate's or a member's.
pub fn check_name(cluster: &Cluster, name: &str) -> Result<(), Diagnostic> {
    let spec = &cluster.target.spec;
    let has_users = spec.clients.is_some() || cluster.own_state()?.auth == Auth::On;
    let refusal = |why| Diagnostic::new(Code::Usage, format!("{name} can't be a client's name")).hint(why);
    if has_users { spec.check_client_name(name).map_err(refusal) } else { Ok(()) }
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<u8, Error> {
    let (cluster, name) = (invocation.cluster(None)?, args.name.as_str());
    cluster.endpoints()?;
    check_name(&cluster, name)?;
    let wish = ClientFiles {
        subject: if args.no_common_name { Subject::Label(name) } else { Subject::User(name) },
        lifetime: args.lifetime.unwrap_or(cluster.target.spec.certificates.leaf_lifetime),
        endpoints: &cluster.own_state()?.client_endpoints(),
        keeps_certificate: false,
        more: &[],
    };
    let issued = cluster.target.folder.issue_client(&wish, &args.out)?;
    if cluster.target.spec.clients.as_ref().is_some_and(|all| all.iter().all(|client| client.name != name)) {
        invocation.warn(&format!("{} lists no client {name}, so etcd may refuse its calls", cluster.target.file));
    }
    let (report, text) = describe(&cluster, &wish, &issued, invocation)?;
    invocation.report(&report, |_| printable(&text));
    Ok(0)
}

/// What a client has been given, as JSON and as text.
pub fn describe(
    cluster: &Cluster,
    wish: &ClientFiles,
    Issued { paths, facts, is_new }: &Issued,
    invocation: &Invocation,
) -> Result<(Value, String), Diagnostic> {
    if cluster.target.folder.keys()?.phase() == Some(CaPhase::Trusting) {
        invocation.warn("it is from the old CA, since not every member trusts the new one yet; issue it again later");
    }
    let name = wish.subject.name();
    let expires = facts.clone().map(|facts| Row::new("client", name, facts).expires).unwrap_or_default();
    let [cert, key, ca, list] =
        [&paths.cert, &paths.key, &paths.ca, &paths.endpoints].map(|it| it.display().to_string());
    let report = json!({
        "name": name, "cert": cert, "key": key, "ca": ca, "endpoints_file": list, "endpoints": wish.endpoints,
        "expires": expires, "warnings": crate::session::Ui::warnings(&*invocation.terminal),
    });
    let done = if *is_new { "Issued a certificate to" } else { "Kept the certificate of" };
    let text = format!(
        "{done} {name}. It expires at {expires}.\n  certificate  {cert}\n  key          {key}\n  \
         CA           {ca}\n  endpoints    {list}\n"
    );
    Ok((report, text))
}
