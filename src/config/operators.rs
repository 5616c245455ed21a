//! Reads the people and pipelines for whom the cluster's keys are sealed.

#![expect(deprecated, reason = "X25519 and SSH keys are what operators have")]

use quorate_core::model::Operator;
use schemars::JsonSchema;
use serde::Deserialize;

use super::file::{At, ClusterFile, Key, items, line};
use super::problem::{Report, quoted};

/// A person or a pipeline.
#[derive(Deserialize, JsonSchema)]
pub struct OperatorEntry {
    /// What messages and the history call them.
    pub name: Key<String>,
    /// Their public key: age1... or ssh-ed25519 ...
    pub key: Key<String>,
}

pub fn read(file: &ClusterFile, report: &mut Report) -> Vec<Operator> {
    let mut operators: Vec<Operator> = Vec::new();
    for entry in items(&file.operators) {
        let (Some(name), Some(text)) = (&entry.name, &entry.key) else {
            report.error(entry.line, "an operator needs a `name` and a `key`");
            continue;
        };
        if name.chars().count() > 64 || quorate_adapters::text::escape(name) != name.value {
            report.error(name.line, "an operator's name must be one line of at most 64 printable characters");
        }
        let Some(key) = public_key(text, report) else { continue };
        if let Some(twin) = operators.iter().find(|it| it.name == name.value || it.key == key) {
            report
                .error(entry.line, format!("this operator has the name or the key of {}", quoted(&twin.name)))
                .hint("give each entry a name and a key of its own");
        }
        operators.push(Operator { name: name.value.clone(), key });
    }
    let quantum = operators.iter().filter(|it| it.key.parse::<age::pq::Recipient>().is_ok()).count();
    if (1..operators.len()).contains(&quantum) {
        report
            .error(line(&file.operators), "`operators` has both post-quantum and classic keys")
            .hint("use one kind: age doesn't encrypt to both");
    }
    operators
}

/// The key in its usual spelling. It is never shown, since a private key is the likeliest thing to be pasted by mistake.
fn public_key(text: &At<String>, report: &mut Report) -> Option<String> {
    let words = text.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
    let is_private = ["AGE-SECRET-KEY", "PRIVATE KEY"].iter().any(|mark| text.to_ascii_uppercase().contains(mark));
    let fault = match (words.parse::<age::x25519::Recipient>(), words.parse::<age::pq::Recipient>(), words.parse()) {
        _ if is_private => "is a private key, which must stay out",
        (Ok(key), ..) => return Some(key.to_string()),
        (_, Ok(key), _) => return Some(key.to_string()),
        (.., Ok(key @ age::ssh::Recipient::SshEd25519(..))) => return Some(key.to_string()),
        _ => "is not a public key of age or SSH ed25519",
    };
    report
        .error(text.line, format!("this operator's `key` {fault}"))
        .hint("give the line in ~/.ssh/id_ed25519.pub, or the one that `age-keygen -y KEYFILE` prints");
    None
}
