//! Reads the applications that the file lists, and the address at which they find the cluster.

use quorate_core::model::{Address, Client, Grants, KeyRange, Permission, SecretSource, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::file::{At, ClusterFile, Key, List, items, line_if_true};
use super::problem::{Report, quoted};
use super::schema::SecretValue;

/// Each look at the cluster asks etcd about every client at once, and tries each password.
const MOST_CLIENTS: usize = 100;

/// An application.
#[derive(Deserialize, JsonSchema)]
pub struct ClientEntry {
    /// Its user in etcd, and the name of its certificates.
    pub name: Key<String>,
    /// Key prefixes that it may read and watch.
    pub read: List<String>,
    /// Key prefixes that it may write as well.
    pub write: List<String>,
    /// Lets it do anything, as kube-apiserver must to compact.
    pub admin: Key<bool>,
    /// Where to find its password, for a client of the JSON gateway. Default: it logs in by certificate.
    pub password: Key<SecretValue>,
}

/// `spec` has all the rest of the file.
pub fn read(file: &ClusterFile, spec: &Spec, report: &mut Report) -> Option<Vec<Client>> {
    let list = file.clients.as_ref()?;
    if list.len() > MOST_CLIENTS {
        report.error(list.line, format!("`clients` has more than {MOST_CLIENTS} entries"));
        return None;
    }
    if let Some(version) = spec.image.resolve(None).version().filter(|version| !version.has_expiring_tokens()) {
        report.error(list.line, format!("`clients` needs etcd 3.4 or later, not {version}")).hint("upgrade etcd first");
    }
    if spec.settings.value("auth-token").is_some_and(|kind| kind.starts_with("simple")) {
        report
            .warn(list.line, "with `auth-token: simple`, each restart of a member logs its clients out")
            .hint("remove that flag");
    }
    let mut clients: Vec<Client> = Vec::new();
    for entry in list.iter() {
        let Some(name) = name(entry, spec, report) else { continue };
        // Their files would be one on some file systems.
        if clients.iter().any(|client| client.name.eq_ignore_ascii_case(name)) {
            report.error(name.line, format!("the client {} is listed twice", quoted(name))).hint("join the entries");
        }
        let (grants, admin) = (grants(entry, report), line_if_true(&entry.admin));
        match (admin, grants.is_empty()) {
            (None, true) => report
                .error(entry.line, format!("the client {} may do nothing", quoted(name)))
                .hint("give it a prefix under `read` or `write`, or `admin: true`"),
            (Some(line), false) => report
                .error(line, "an admin can read and write every key, whatever its prefixes")
                .hint("remove `admin`, or `read` and `write`"),
            _ => {}
        }
        if let Some(At { line, value: SecretValue(SecretSource::Inline(_)) }) = entry.password {
            report
                .error(line, "a client's password can't be in the file")
                .hint("write `{env: NAME}` or `{file: PATH}`");
        }
        let password = entry.password.as_ref().map(|password| password.0.clone());
        clients.push(Client { name: name.value.clone(), grants, is_admin: admin.is_some(), password });
    }
    Some(clients)
}

fn name<'a>(entry: &'a At<ClientEntry>, spec: &Spec, report: &mut Report) -> Option<&'a At<String>> {
    let Some(name) = &entry.name else {
        report.error(entry.line, "this client has no `name`");
        return None;
    };
    if let Err(why) = spec.check_client_name(name) {
        report.error(name.line, format!("{} can't be a client's name", quoted(name))).hint(why);
    }
    Some(name)
}

fn grants(entry: &ClientEntry, report: &mut Report) -> Grants {
    let mut grants = Grants::new();
    for (key, list, permission) in
        [("read", &entry.read, Permission::Read), ("write", &entry.write, Permission::ReadWrite)]
    {
        for prefix in items(list) {
            if ["true", "false", "yes", "no"].contains(&prefix.to_ascii_lowercase().as_str()) {
                report.error(prefix.line, format!("`{key}` is no switch")).hint("list key prefixes, such as `[/app/]`");
            } else if prefix.contains(char::is_control) {
                report.error(prefix.line, format!("a prefix under `{key}` must be on one line"));
            } else if prefix.ends_with('*') {
                report
                    .warn(prefix.line, format!("{} is a prefix, so its `*` matches only a `*`", quoted(prefix)))
                    .hint("remove the `*`");
            }
            grants.insert(KeyRange::prefix(prefix), permission);
        }
    }
    grants
}

/// Reads `HOST`, `HOST:PORT` or an HTTPS URL.
pub fn stable_address(text: &At<String>, client_port: u16, report: &mut Report) -> Option<(Address, u16)> {
    let bare = text.strip_prefix("https://").unwrap_or(text).trim_end_matches('/');
    let whole = bare.parse().ok().map(|address| (address, client_port));
    let address = whole.or_else(|| Address::of_url(&format!("https://{bare}"))).filter(|(_, port)| *port > 0);
    if address.is_none() {
        report
            .error(text.line, format!("`stable_address` is {}, not one address", quoted(text)))
            .hint("write it like etcd.example.com or etcd.example.com:2379");
    }
    address
}
