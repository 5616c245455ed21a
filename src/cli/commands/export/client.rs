//! `quorate export client` and `quorate export patroni`: all that an application needs to log in.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use quorate_adapters::pki::Subject;
use quorate_adapters::util::shell_word;
use quorate_adapters::{files, secrets};
use quorate_core::model::{Client, Code, Diagnostic, Secret};
use serde_json::json;

use crate::api::{Cluster, Error};
use crate::cli::Invocation;
use crate::cli::commands::cert::issue;
use crate::cli::render::printable;
use crate::export::{Exports, env_file, patroni_file};
use crate::state::{ClientFiles, ClientPaths, ExportKind};

/// Tells an export's own files from others of the same name.
const HEADING: &str = "# Written by `quorate export`.";

#[derive(clap::Args)]
pub struct Args {
    /// The client's name in the cluster file
    #[arg(value_parser = issue::name)]
    name: String,
    /// Where to write the files [default: clients/NAME in the state folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Where the client will have them [default: where they are written]
    #[arg(long, value_name = "DIR", value_parser = super::absolute)]
    cert_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Any,
    Patroni,
}

pub fn run(Args { name, dir, cert_dir }: Args, program: Program, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    cluster.endpoints()?;
    let (state, dir) = (cluster.own_state()?, dir.unwrap_or_else(|| cluster.state_dir().join("clients").join(&name)));
    let password = password(&cluster, &name, program)?;
    let cert_dir = cert_dir.map_or_else(|| std::path::absolute(&dir), Ok).map_err(files::cant("find", &dir))?;
    let (paths, login) = (ClientPaths::new(&cert_dir, &name), password.as_ref().map(|it| (name.as_str(), it.expose())));

    let (exports, client) = (Exports { target: &cluster.target, state: &state }, name.clone());
    let kind = if program == Program::Patroni { ExportKind::Patroni { client } } else { ExportKind::Client { client } };
    let export = exports.wanted(kind, &dir)?;
    let (env, block) = (env_file(&name), patroni_file(&name));
    let mut more = vec![(env.clone(), variables(&export.lines[&env], &paths, login))];
    more.extend(export.lines.get(&block).map(|hosts| (block.clone(), etcd3(hosts, &paths, login))));
    more.iter().try_for_each(|(file, _)| check_is_own(&dir.join(file)))?;

    // The JSON gateway refuses a certificate that has a common name.
    let uses_gateway = password.is_some() || program == Program::Patroni;
    let wish = ClientFiles {
        subject: if uses_gateway { Subject::Label(&name) } else { Subject::User(&name) },
        lifetime: cluster.target.spec.certificates.leaf_lifetime,
        endpoints: &state.client_endpoints(),
        keeps_certificate: true,
        more: &more,
    };
    let issued = cluster.target.folder.issue_client(&wish, &dir)?;
    exports.record(&export, &*invocation.terminal);

    let (mut report, mut text) = issue::describe(&cluster, &wish, &issued, invocation)?;
    report["issued"] = json!(issued.is_new);
    for ((file, _), label) in more.iter().zip(["env", "etcd3"]) {
        let path = dir.join(file).display().to_string();
        let _ = writeln!(text, "  {label:<12} {path}");
        report[format!("{label}_file")] = json!(path);
    }
    invocation.report(&report, |_| printable(&text));
    Ok(0)
}

/// The client's password, if it has one. In a file with no `clients`, any name will do.
fn password(cluster: &Cluster, name: &str, program: Program) -> Result<Option<Secret>, Diagnostic> {
    let (spec, file) = (&cluster.target.spec, &cluster.target.file);
    let usage = |message: String| Diagnostic::new(Code::Usage, message);
    issue::check_name(cluster, name)?;
    match spec.listed_clients().iter().find(|client| client.name == name) {
        Some(Client { password: Some(source), .. }) => secrets::password(name, source).map(Some),
        Some(_) if program == Program::Patroni => {
            Err(usage(format!("Patroni uses etcd's JSON gateway, where {name} can log in only with a password"))
                .hint(format!("give it `password: {{env: NAME}}` in {file}, and run `quorate up`")))
        }
        None if spec.clients.is_some() => {
            Err(usage(format!("{file} lists no client {name}")).hint("add it under `clients`, and run `quorate up`"))
        }
        _ => Ok(None),
    }
}

fn check_is_own(path: &Path) -> Result<(), Diagnostic> {
    if files::read(path)?.is_some_and(|text| !text.lines().any(|line| line == HEADING)) {
        let message = format!("{} isn't from an export, and would be replaced", path.display());
        return Err(Diagnostic::new(Code::Usage, message).hint("name another folder with `--dir`"));
    }
    Ok(())
}

/// etcdctl's variables, quoted for a shell.
fn variables(endpoints: &str, ClientPaths { ca, cert, key, .. }: &ClientPaths, login: Option<(&str, &str)>) -> String {
    let paths = [("CACERT", ca), ("CERT", cert), ("KEY", key)].map(|(name, path)| (name, path.to_string_lossy()));
    let login = login.into_iter().flat_map(|(user, password)| [("USER", user.into()), ("PASSWORD", password.into())]);
    paths.into_iter().chain(login).fold(format!("{HEADING}\n{endpoints}"), |mut text, (name, value)| {
        let _ = writeln!(text, "ETCDCTL_{name}={}", shell_word(&value));
        text
    })
}

/// Without `use_proxies`, Patroni asks for the members before it logs in, which recent releases of etcd refuse.
fn etcd3(hosts: &str, ClientPaths { ca, cert, key, .. }: &ClientPaths, login: Option<(&str, &str)>) -> String {
    let mut values = vec![("protocol", json!("https"))];
    values.extend([("cacert", ca), ("cert", cert), ("key", key)].map(|(name, it)| (name, json!(it.to_string_lossy()))));
    values.extend(
        login.into_iter().flat_map(|(user, password)| [("username", json!(user)), ("password", json!(password))]),
    );
    values.push(("use_proxies", json!(true)));
    values.into_iter().fold(format!("{HEADING}\netcd3:\n{hosts}"), |mut text, (name, value)| {
        let _ = writeln!(text, "  {name}: {value}");
        text
    })
}
