//! Gets a snapshot onto the agent's host for a restore and checks it, so that it needn't pass through the operator's
//! machine.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use quorate_adapters::snapshot::{Identities, LocalStore, SignedUrl, check, unwritable};
use quorate_adapters::util::{from_versioned, to_versioned};
use quorate_core::model::{Code, Diagnostic, Secret, Source};
use serde::{Deserialize, Serialize};

use crate::paths::{FETCHED_FILE, SETTINGS_FILE, SNAPSHOTS};

const FORMAT: u32 = 1;

/// What to fetch. It takes the place of a scheduler's settings.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fetch {
    pub from: Origin,
    pub timeout_seconds: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A file in the host's folder for snapshots.
    File(String),
    Bucket(SignedUrl),
}

/// What `quorate scheduler --fetch` prints.
#[derive(Serialize, Deserialize)]
struct Report {
    fetched: Result<Source, String>,
}

impl Fetch {
    pub fn to_secret(&self) -> Secret {
        Secret::new(to_versioned(FORMAT, self))
    }

    /// The snapshot that the agent has fetched and found whole, or why there is none. `None` if the text is no report.
    pub fn read_report(text: &str) -> Option<Result<Source, String>> {
        from_versioned::<Report>(FORMAT, text.as_bytes()).ok().map(|report| report.fetched)
    }

    async fn run() -> Result<Source, Diagnostic> {
        let settings = std::fs::read(Path::new(SETTINGS_FILE.0).join(SETTINGS_FILE.1)).unwrap_or_default();
        let Self { from, timeout_seconds } = from_versioned(FORMAT, &settings)
            .map_err(|_| Diagnostic::new(Code::NewerFormat, "the agent can't read what it is to fetch"))?;
        let folder = LocalStore::new(FETCHED_FILE.0);
        let file = match from {
            Origin::File(name) => File::open(Path::new(SNAPSHOTS).join(name))
                .map_err(|error| Diagnostic::new(Code::Snapshot, format!("can't open it: {error}")))?,
            Origin::Bucket(url) => url.get(&folder, Duration::from_secs(timeout_seconds)).await?,
        };
        let mut checked = check(file, "", &Identities::default(), &folder, &|_, _| {}).await?;
        let copy = File::create(folder.path().join(FETCHED_FILE.1));
        copy.and_then(|mut copy| std::io::copy(&mut checked.file, &mut copy))
            .map_err(|error| unwritable(folder.path(), &error))?;
        Ok(checked.source)
    }
}

/// Does what the settings ask, and returns the report to print.
pub async fn fetch() -> String {
    to_versioned(FORMAT, &Report { fetched: Box::pin(Fetch::run()).await.map_err(|diagnostic| diagnostic.message) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_formats_read_and_write_back_alike() {
        let request = include_str!("../../../tests/fixtures/scheduler/fetch-1.json");
        assert_eq!(from_versioned::<Fetch>(FORMAT, request.as_bytes()).unwrap().to_secret().expose(), request);
        let report = include_str!("../../../tests/fixtures/scheduler/fetched-1.json");
        assert_eq!(to_versioned(FORMAT, &Report { fetched: Fetch::read_report(report).unwrap() }), report);
        assert_eq!(Fetch::read_report("usage: quorate-agent scheduler [--check]"), None);
    }
}
