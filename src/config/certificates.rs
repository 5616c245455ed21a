//! Reads what the file says of certificates.

use quorate_core::model::{Certificates, Lifetime, Origin};
use schemars::JsonSchema;
use serde::Deserialize;

use super::file::{Key, line};
use super::login::local_path;
use super::problem::{Report, quoted};
use super::schema::SecretValue;

#[derive(Deserialize, JsonSchema)]
pub struct CertificatesEntry {
    /// How long a new CA lasts, such as 20y. Default: 10y.
    pub ca_lifetime: Key<String>,
    /// How long a new certificate of a member or a client lasts, such as 90d. Default: 5y.
    pub leaf_lifetime: Key<String>,
    /// A file with your own CA or intermediate, and any certificates above it. Default: Quorate makes a CA.
    pub ca_file: Key<String>,
    /// That CA's private key, or where to find it.
    pub ca_key: Key<SecretValue>,
    /// A folder of finished certificates under RKE's names, for a CA whose key Quorate doesn't get.
    pub directory: Key<String>,
}

pub fn read(entry: Option<&CertificatesEntry>, report: &mut Report) -> Certificates {
    let Some(entry) = entry else { return Certificates::default() };
    Certificates {
        ca_lifetime: lifetime("ca_lifetime", &entry.ca_lifetime, report).unwrap_or(Lifetime::CA),
        leaf_lifetime: lifetime("leaf_lifetime", &entry.leaf_lifetime, report).unwrap_or(Lifetime::LEAF),
        origin: origin(entry, report),
    }
}

fn origin(entry: &CertificatesEntry, report: &mut Report) -> Origin {
    let cert = local_path("ca_file", entry.ca_file.as_ref(), report);
    let folder = local_path("directory", entry.directory.as_ref(), report);
    let last = line(&entry.ca_file).max(line(&entry.ca_key)).max(line(&entry.directory));
    match (cert, &entry.ca_key, folder) {
        (None, None, folder) => return folder.map_or(Origin::Made, Origin::Finished),
        (Some(cert), Some(key), None) => return Origin::OwnCa { cert, key: key.0.clone() },
        (.., Some(_)) => report.error(last, "`directory` has its own CA").hint("remove it, or `ca_file` and `ca_key`"),
        _ => report
            .error(last, "`ca_file` and `ca_key` go together")
            .hint("set both, or bring finished certificates in `directory`"),
    }
    Origin::Made
}

#[expect(clippy::ref_option, reason = "it takes a key as it sits in its struct")]
fn lifetime(key: &str, text: &Key<String>, report: &mut Report) -> Option<Lifetime> {
    let text = text.as_ref().filter(|text| text.value != "0")?;
    let lifetime = text.parse::<Lifetime>();
    match lifetime {
        Ok(Lifetime(..Lifetime::DAY)) => {
            report
                .warn(text.line, format!("`{key}` is less than a day, and only Quorate's commands renew certificates"))
                .hint("make it longer, unless this is a drill");
        }
        Ok(_) => {}
        Err(hint) => {
            report.error(text.line, format!("`{key}` is {}, which is not a lifetime", quoted(text))).hint(hint);
        }
    }
    lifetime.ok()
}
