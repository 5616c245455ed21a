//! Finds the login for an image: in `private_registries`, else in the operator's Docker config.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use bollard::auth::DockerCredentials;
use quorate_adapters::secrets::{self, expand_home};
use quorate_core::model::{Code, Diagnostic, Image, Registry};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

const HUB: &str = "docker.io";
/// What Docker's own config calls the Hub.
const HUB_KEY: &str = "https://index.docker.io/v1/";
const HELPER_TIME: Duration = Duration::from_secs(30);

/// What to show a registry.
pub struct Login {
    pub credentials: Option<DockerCredentials>,
    /// What to do if the registry is not content with that.
    pub remedy: String,
}

pub async fn for_image(image: &Image, registries: &[Registry]) -> Result<Login, Diagnostic> {
    let repository = full_name(image.repository());
    let host = repository.split('/').next().unwrap_or(HUB);
    let (credentials, remedy) = if let Some(registry) = best_match(&repository, registries) {
        let password = registry.password.as_ref().map(secrets::read).transpose().map_err(|why| {
            Diagnostic::new(Code::Image, format!("no password for {}: {why}", registry.url))
                .hint("provide it, or change its `password` in private_registries")
        })?;
        let password = password.map(|password| password.expose().to_owned());
        let login = DockerCredentials { username: registry.user.clone(), password, ..Default::default() };
        (Some(login), "the registry refused the login in private_registries; check its user and password".into())
    } else {
        let give = format!("give the registry's login in private_registries, or run `docker login {host}` here");
        match from_docker_config(host).await {
            Ok(Some((login, source))) => (Some(login), format!("the registry refused the login from {source}; {give}")),
            Ok(None) => (None, give),
            Err(problem) => (None, format!("{problem}; fix that, or {give}")),
        }
    };
    let credentials = credentials.map(|login| DockerCredentials { serveraddress: Some(host.to_owned()), ..login });
    Ok(Login { credentials, remedy })
}

/// The repository with its registry in front, as Docker reads it.
fn full_name(repository: &str) -> String {
    match repository.split_once('/') {
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => format!("{}/{path}", host_name(host)),
        _ => format!("{HUB}/{repository}"),
    }
}

/// The host in a key of Docker's config, which may be a URL.
fn host_name(key: &str) -> String {
    let host = key.rsplit("://").next().and_then(|rest| rest.split('/').next()).unwrap_or(key).to_ascii_lowercase();
    if host == "index.docker.io" || host == "registry-1.docker.io" { HUB.to_owned() } else { host }
}

/// The longest entry that has a login and covers the repository, by whole path components.
fn best_match<'a>(repository: &str, registries: &'a [Registry]) -> Option<&'a Registry> {
    let covers = |registry: &&Registry| {
        let path = registry.url.find('/').map_or("", |slash| &registry.url[slash..]);
        format!("{repository}/").starts_with(&format!("{}{path}/", host_name(&registry.url)))
    };
    let with_login = registries.iter().filter(|registry| registry.user.is_some() || registry.password.is_some());
    with_login.filter(covers).max_by_key(|registry| registry.url.len())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, DockerCredentials>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

/// A login and where it is from. An error stops no pull, since the image may need no login.
async fn from_docker_config(host: &str) -> Result<Option<(DockerCredentials, String)>, String> {
    let folder = std::env::var_os("DOCKER_CONFIG").filter(|folder| !folder.is_empty());
    let path = expand_home(&PathBuf::from(folder.unwrap_or("~/.docker".into())).join("config.json"));
    let name = path.display().to_string();
    let text = match quorate_adapters::text::read(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(|error| format!("can't read {name}: {error}"))?,
    };
    // serde's own message may quote a secret.
    let config: DockerConfig =
        serde_json::from_str(&text).map_err(|error| format!("{name} is not valid at line {}", error.line()))?;
    let helper = config.cred_helpers.iter().find(|(key, _)| host_name(key) == host).map(|(_, helper)| helper);
    let asked = match helper.or(config.creds_store.as_ref()).filter(|helper| !helper.is_empty()) {
        Some(helper) => {
            let program = format!("docker-credential-{helper}");
            let late = |_| Err(format!("{program} gave no answer in {}s", HELPER_TIME.as_secs()));
            let answer = tokio::time::timeout(HELPER_TIME, ask_helper(&program, host)).await.unwrap_or_else(late);
            answer.map(|login| login.map(|login| (login, program)))
        }
        None => Ok(None),
    };
    match (asked, stored_login(config, host)) {
        (Ok(None) | Err(_), Some(stored)) => Ok(Some((stored, name))),
        (asked, _) => asked,
    }
}

fn stored_login(config: DockerConfig, host: &str) -> Option<DockerCredentials> {
    let (_, mut login) = config.auths.into_iter().find(|(key, _)| host_name(key) == host)?;
    if let Some(pair) = login.auth.take().filter(|pair| !pair.is_empty()) {
        let pair = String::from_utf8(base64::engine::general_purpose::STANDARD.decode(pair).ok()?).ok()?;
        let (user, password) = pair.split_once(':')?;
        (login.username, login.password) = (Some(user.to_owned()), Some(password.to_owned()));
    }
    (login.username.is_some() || login.identitytoken.is_some()).then_some(login)
}

async fn ask_helper(program: &str, host: &str) -> Result<Option<DockerCredentials>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Reply {
        username: String,
        secret: String,
    }
    let failed = |error: std::io::Error| format!("can't run {program}: {error}");
    let mut command = tokio::process::Command::new(program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn().map_err(failed)?;
    if let Some(mut input) = child.stdin.take() {
        let _ = input.write_all(if host == HUB { HUB_KEY } else { host }.as_bytes()).await;
    }
    let reply = serde_json::from_slice(&child.wait_with_output().await.map_err(failed)?.stdout).ok();
    Ok(reply.map(|Reply { username, secret }| match username.as_str() {
        "<token>" => DockerCredentials { identitytoken: Some(secret), ..Default::default() },
        _ => DockerCredentials { username: Some(username), password: Some(secret), ..Default::default() },
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry_and_path() {
        let urls =
            ["docker.io", "registry.test", "registry.test:5000", "registry.test/team", "registry.test/team/etcd"];
        let registries = urls.map(|url| Registry { url: url.into(), user: Some("user".into()), password: None });
        for (repository, expected) in [
            ("rancher/etcd", Some("docker.io")),
            ("index.docker.io/rancher/etcd", Some("docker.io")),
            ("registry.test/etcd", Some("registry.test")),
            ("registry.test:5000/team/etcd", Some("registry.test:5000")),
            ("registry.test/team/a/etcd", Some("registry.test/team")),
            ("registry.test/team/etcd", Some("registry.test/team/etcd")),
            ("registry.test/teammate/etcd", Some("registry.test")),
            ("registry.test.example/etcd", None),
            ("registry.test:5001/etcd", None),
        ] {
            assert_eq!(
                best_match(&full_name(repository), &registries).map(|it| it.url.as_str()),
                expected,
                "{repository}"
            );
        }
    }

    #[test]
    fn dockers_config_is_read_by_host() {
        let text = r#"{"auths": {"https://index.docker.io/v1/": {"auth": "YTpiOmM="}, "registry.test": {}}}"#;
        let login = |host| stored_login(serde_json::from_str(text).unwrap(), host).map(|it| (it.username, it.password));
        assert_eq!(login(HUB), Some((Some("a".into()), Some("b:c".into()))));
        assert_eq!(login("registry.test"), None);
    }
}
