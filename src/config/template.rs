//! Writes the file that `quorate config` starts a cluster with.

use quorate_core::model::{Access, EtcdVersion, Operator};

/// The answers to `quorate config`.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub name: Option<String>,
    pub nodes: Vec<DraftNode>,
    pub key_path: Option<String>,
    pub version: Option<String>,
    pub operator: Option<Operator>,
}

#[derive(Clone, Debug, Default)]
pub struct DraftNode {
    pub access: Access,
    /// Its host's name, if that is known.
    pub hostname: Option<String>,
}

/// A short, valid cluster file, or what is wrong with the answers, one fault a line.
pub fn template(draft: &Draft) -> Result<String, String> {
    if draft.nodes.is_empty() {
        return Err("a cluster needs the address of at least one host".to_owned());
    }
    let answer = |text: &Option<String>| text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(scalar);
    let mut lines =
        vec!["# An etcd cluster. After an edit, `quorate plan` shows what `quorate up` would do.".to_owned()];
    lines.extend(answer(&draft.name).map(|name| format!("cluster_name: {name}")));
    lines.extend(answer(&draft.key_path).map(|path| format!("ssh_key_path: {path}")));
    lines.push("\n# One member runs on each host. Each needs sshd, Docker and a user who may use Docker.".to_owned());
    lines.push("nodes:".to_owned());
    for DraftNode { access, hostname } in &draft.nodes {
        lines.push(format!("  - address: {}", scalar(access.address.trim())));
        lines.extend(answer(hostname).map(|name| format!("    hostname_override: {name}")));
        lines.extend(answer(&access.user).map(|user| format!("    user: {user}")));
        lines.extend(access.port.map(|port| format!("    port: {port}")));
    }
    if let Some(Operator { name, key }) = &draft.operator {
        lines.push(
            "\n# The cluster's keys are sealed for these people and pipelines, in a file that goes into git."
                .to_owned(),
        );
        lines.push(format!("operators:\n  - name: {}\n    key: {key}", scalar(name)));
    }
    let version = answer(&draft.version).unwrap_or_else(|| EtcdVersion::DEFAULT.to_string());
    lines.push(format!("\nservices:\n  etcd:\n    version: {version}"));
    lines.push("    # Each host snapshots its member every 12 hours and keeps six, unless you change that:".to_owned());
    lines.push("    # backup_config:\n    #   interval_hours: 6\n    #   retention: 8".to_owned());
    lines.push("    # extra_args:\n    #   quota-backend-bytes: 8589934592\n".to_owned());

    let text = lines.join("\n");
    match super::parse(text.as_bytes(), "cluster.yml") {
        Ok(_) => Ok(text),
        Err(invalid) => Err(invalid.errors.into_iter().map(|error| error.message).collect::<Vec<_>>().join("\n")),
    }
}

/// Text as a YAML scalar: bare where any reader would take it for the same text, else in quotes.
fn scalar(text: &str) -> String {
    let is_word = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"].contains(&text.to_lowercase().as_str());
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        || text.starts_with("~/")
        || text.starts_with(|first: char| first.is_ascii_digit()) && text.matches('.').count() > 1;
    if is_plain && !is_word && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/~".contains(&byte)) {
        return text.to_owned();
    }
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if character == ' ' || character.is_ascii_graphic() || character.is_alphanumeric() => character.to_string(),
        _ => format!("\\U{:08x}", u32::from(character)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
