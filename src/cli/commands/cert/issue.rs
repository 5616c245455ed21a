//! `quorate cert issue`. It makes no connection.

use std::path::PathBuf;

use quorate_adapters::pki::Subject;
use quorate_core::model::{CaPhase, Lifetime};
use serde_json::json;

use crate::api::{Error, Row};
use crate::cli::Invocation;
use crate::cli::render::printable;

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

fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|it| it.is_alphanumeric() || "._-@:".contains(it));
    if !is_plain || text.len() > 64 || !text.starts_with(char::is_alphanumeric) {
        Err("use up to 64 letters, digits and `._-@:`, and begin with a letter or digit")
    } else if text.eq_ignore_ascii_case("ca") || text.to_lowercase().ends_with("-key") {
        Err("its file would be taken for the CA or for a key")
    } else {
        Ok(text.to_owned())
    }
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let endpoints = cluster.endpoints()?;
    let folder = &cluster.target.folder;
    let subject = if args.no_common_name { Subject::Label(&args.name) } else { Subject::User(&args.name) };
    let lifetime = args.lifetime.unwrap_or(cluster.target.spec.certificates.leaf_lifetime);
    let issued = folder.issue_client(subject, lifetime, &endpoints, &args.out)?;
    if folder.keys()?.phase() == Some(CaPhase::Trusting) {
        invocation.warn("it is from the old CA, since not every member trusts the new one yet; issue it again later");
    }
    let expires = issued.facts.map(|facts| Row::new("client", &args.name, facts).expires).unwrap_or_default();
    let [cert, key, ca, list] =
        [issued.cert, issued.key, issued.ca, issued.endpoints].map(|it| it.display().to_string());
    let report = json!({
        "name": args.name, "cert": cert, "key": key, "ca": ca, "endpoints_file": list, "endpoints": endpoints,
        "expires": expires, "warnings": crate::session::Ui::warnings(&*invocation.terminal),
    });
    invocation.report(&report, |_| {
        printable(&format!(
            "Issued a certificate to {}. It expires at {expires}.\n  certificate  {cert}\n  key          {key}\n  \
             CA           {ca}\n  endpoints    {list}\n",
            args.name
        ))
    });
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_in_its_folder_and_off_other_files() {
        for text in ["patroni", "system:node", "kim@example.test", "größe"] {
            assert_eq!(name(text).as_deref(), Ok(text));
        }
        for text in [
            "",
            "../a",
            "a/b",
            ".a",
            "-a",
            "a b",
            "a\n",
            "CA",
            "app-key",
            "$(id)",
            quorate_core::model::PEER_NAME,
            &"a".repeat(65),
        ] {
            assert!(name(text).is_err(), "{text}");
        }
    }
}
