//! SSH logins: those of the nodes and the bastion, and the settings that they share.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use quorate_core::model::{Access, Address, HostKeyChecking, Node, SecretSource, SshSettings};

use super::file::{At, ClusterFile, Login, line, line_if_true};
use super::problem::{Report, quoted};

/// Takes the inline keys out of `nodes`.
pub fn settings(file: &ClusterFile, nodes: &mut [Node], report: &mut Report) -> SshSettings {
    let host_key_checking = match &file.ssh_host_key_checking {
        Some(mode) if mode.eq_ignore_ascii_case("strict") => HostKeyChecking::Strict,
        Some(mode) if !mode.eq_ignore_ascii_case("accept-new") => {
            report
                .error(mode.line, format!("`ssh_host_key_checking` is {}, not `accept-new` or `strict`", quoted(mode)))
                .hint("host keys are always checked; `accept-new` learns a new host's key without asking");
            HostKeyChecking::Strict
        }
        _ => HostKeyChecking::AcceptNew,
    };
    let bastion = file.bastion_host.as_ref().and_then(|bastion| {
        let Login { address, user, ssh_key, host_key, .. } = &bastion.login;
        if address.is_none() && line(user).or(line(ssh_key)).or(line(host_key)).is_some() {
            report.warn(bastion.line, "`bastion_host` has no `address`, so the nodes are reached directly");
        }
        access(&bastion.login, file, report)
    });
    let bastion = bastion.map(|(access, _)| access);
    let inline_keys =
        nodes.iter_mut().filter_map(|node| Some((node.access.id(), node.access.take_inline_key()?))).collect();
    SshSettings { bastion, inline_keys, agent_only: line_if_true(&file.ssh_agent_auth).is_some(), host_key_checking }
}

/// One login and its parsed address. `None` when it has no address, or a bad one.
pub fn access(login: &Login, file: &ClusterFile, report: &mut Report) -> Option<(Access, Address)> {
    let written = login.address.as_ref()?;
    if let (Some(line), None) = (line_if_true(&login.ssh_agent_auth), line_if_true(&file.ssh_agent_auth)) {
        report.warn(line, "`ssh_agent_auth` has no effect on a single host").hint("set it at the top level");
    }
    if let Some(key) = &login.ssh_key
        && let SecretSource::Inline(text) = &key.0
        && !text.expose().contains("PRIVATE KEY")
    {
        report.warn(key.line, "`ssh_key` doesn't look like a private key").hint("a file's name goes in `ssh_key_path`");
    }
    let mut path = |name, own, shared| local_path(name, own, report).or_else(|| local_path(name, shared, report));
    let access = Access {
        address: written.trim_matches(['[', ']']).to_owned(),
        port: login.port.as_deref().copied(),
        key: login.ssh_key.as_ref().map(|key| key.0.clone()),
        key_path: path("ssh_key_path", login.ssh_key_path.as_ref(), file.ssh_key_path.as_ref()),
        cert: login.ssh_cert.as_deref().cloned(),
        cert_path: path("ssh_cert_path", login.ssh_cert_path.as_ref(), file.ssh_cert_path.as_ref()),
        user: login.user.as_ref().map(|name| user(name, report)),
        host_key: login.host_key.as_ref().and_then(|key| host_key(key, report)),
        docker_socket: None,
    };
    Some((access, address("address", written, report)?))
}

pub fn address(key: &str, text: &At<String>, report: &mut Report) -> Option<Address> {
    let Ok(address) = text.parse() else {
        let problem = report.error(text.line, format!("`{key}` is {}, not an IP address or a DNS name", quoted(text)));
        if key == "address" && text.contains(['@', ':']) {
            problem.hint("give only the host here; the login name goes in `user` and the SSH port in `port`");
        }
        return None;
    };
    Some(address)
}

/// A file on the operator's machine, as written.
pub fn local_path(key: &str, path: Option<&At<String>>, report: &mut Report) -> Option<PathBuf> {
    let path = path?;
    if path.contains(char::is_control) || path.contains("PRIVATE KEY") {
        report.error(path.line, format!("`{key}` must be a file's name, on one line"));
    }
    Some(PathBuf::from(&path.value))
}

/// The name may be put into a `ProxyCommand`, so it holds nothing that a shell would act on.
/// `@` and `\` are for directory accounts.
fn user(name: &At<String>, report: &mut Report) -> String {
    let safe = |character: char| character.is_alphanumeric() || "._-@+\\".contains(character);
    if name.len() > 256 || name.starts_with('-') || name.ends_with('\\') || !name.chars().all(safe) {
        report
            .error(name.line, format!("`user` is {}, which is not a login name", quoted(name)))
            .hint("use letters, digits and `.`, `_`, `-` or `@`, and don't begin with `-`");
    }
    name.value.clone()
}

/// A fingerprint, or the type and key out of a line from a `.pub` file or from `ssh-keyscan`.
fn host_key(text: &At<String>, report: &mut Report) -> Option<String> {
    let decode = |text: &str| STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok();
    let key = if let Some(digest) = text.strip_prefix("SHA256:") {
        decode(digest).filter(|digest| digest.len() == 32).map(|_| text.trim_end_matches('=').to_owned())
    } else {
        let words: Vec<&str> = text.split_whitespace().collect();
        // A key's bytes begin with a length and its type.
        let is_key = |pair: &&[&str]| {
            decode(pair[1]).is_some_and(|key| key.get(4..).is_some_and(|rest| rest.starts_with(pair[0].as_bytes())))
        };
        words.windows(2).take(2).find(is_key).map(|pair| pair.join(" ")).filter(|_| !text.contains('\n'))
    };
    if key.is_none() {
        report
            .error(text.line, "`host_key` must be one public key or its `SHA256:` fingerprint")
            .hint("copy the line in the host's /etc/ssh/ssh_host_ed25519_key.pub");
    }
    key
}
