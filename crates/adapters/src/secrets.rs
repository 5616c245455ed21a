//! Reads secrets and key files from the operator's machine, and keeps them out of logs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use quorate_core::model::{Code, Diagnostic, Secret, SecretSource};

/// All that bcrypt takes.
const LONGEST_PASSWORD: usize = 72;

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

/// Fetches a client's password, and refuses one that etcd or an env file can't take.
pub fn password(client: &str, source: &SecretSource) -> Result<Secret, Diagnostic> {
    let checked = read(source).and_then(|password| match password.expose() {
        "" => Err("it is empty".to_owned()),
        text if text.contains(char::is_control) => Err("it must be one line of text".to_owned()),
        text if text.len() > LONGEST_PASSWORD => Err(format!("it is longer than etcd's {LONGEST_PASSWORD} bytes")),
        _ => Ok(password),
    });
    checked.map_err(|why| {
        Diagnostic::new(Code::BadFile, format!("can't use the password of the client {client}: {why}"))
            .hint("put the password where the client's `password` says")
    })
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
    fn a_password_that_cant_work_is_refused_and_not_shown() {
        let check = |text: &str| password("app", &SecretSource::Inline(Secret::new(text))).map_err(|it| it.message);
        assert!(check(&"x".repeat(72)).is_ok());
        for text in ["", "Zq9\nXv7", &"Zq9".repeat(25)] {
            assert!(check(text).is_err_and(|message| !message.contains("Zq9")), "{text}");
        }
    }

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
