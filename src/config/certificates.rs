//! Reads what the file says of certificates.

use schemars::JsonSchema;
use serde::Deserialize;

use super::file::Key;
use super::problem::{Report, quoted};
use crate::model::{Certificates, Lifetime};

#[derive(Deserialize, JsonSchema)]
pub struct CertificatesEntry {
    /// How long a new CA lasts, such as 20y. Default: 10y.
    pub ca_lifetime: Key<String>,
    /// How long a new certificate of a member or a client lasts, such as 90d. Default: 5y.
    pub leaf_lifetime: Key<String>,
}

pub fn read(entry: Option<&CertificatesEntry>, report: &mut Report) -> Certificates {
    let Some(entry) = entry else { return Certificates::default() };
    Certificates {
        ca_lifetime: lifetime("ca_lifetime", &entry.ca_lifetime, report).unwrap_or(Lifetime::CA),
        leaf_lifetime: lifetime("leaf_lifetime", &entry.leaf_lifetime, report).unwrap_or(Lifetime::LEAF),
    }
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
