//! Reads secrets and key files from the operator's machine.

use std::path::{Path, PathBuf};

use crate::model::{Secret, SecretSource};

/// Expands a leading `~/`, as RKE does, and nothing else.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// Fetches a secret. The error names its source, never its text.
pub fn read(source: &SecretSource) -> Result<Secret, String> {
    match source {
        SecretSource::Inline(secret) => Ok(secret.clone()),
        SecretSource::Env(name) => match std::env::var(name) {
            Ok(text) if !text.is_empty() => Ok(Secret::new(text)),
            _ => Err(format!("the environment variable {name} is not set")),
        },
        SecretSource::File(path) => std::fs::read_to_string(expand_home(path))
            .map(|text| Secret::new(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n'])))
            .map_err(|error| format!("can't read {}: {error}", path.display())),
    }
}
