//! Reads secrets and key files from the operator's machine, and keeps them out of logs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use quorate_core::model::{Secret, SecretSource};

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
        SecretSource::File(path) => crate::text::read(expand_home(path))
            .map(|text| Secret::new(text.trim_end_matches(['\r', '\n'])))
            .map_err(|error| format!("can't read {}: {error}", path.display())),
    }
}

/// etcd logs each `ETCD_*` variable with its value, and a value may be a secret.
pub fn redact(line: String, env: &BTreeMap<String, Secret>) -> String {
    env.iter().fold(line, |line, (name, value)| {
        if !line.contains(name) || value.expose().is_empty() {
            return line;
        }
        let quoted = serde_json::Value::from(value.expose()).to_string();
        line.replace(&quoted[1..quoted.len() - 1], "<hidden>").replace(value.expose(), "<hidden>")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variables_value_is_hidden_in_plain_and_json_lines() {
        let env = BTreeMap::from([("ETCD_TOKEN".to_owned(), Secret::new("a\"b"))]);
        assert_eq!(redact("ETCD_TOKEN=a\"b".into(), &env), "ETCD_TOKEN=<hidden>");
        assert_eq!(
            redact(r#"{"name":"ETCD_TOKEN","value":"a\"b"}"#.into(), &env),
            r#"{"name":"ETCD_TOKEN","value":"<hidden>"}"#
        );
    }
}
