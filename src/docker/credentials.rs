//! Finds the login for an image: in `private_registries`, else in the operator's Docker config.

use std::path::PathBuf;
use std::time::Duration;

use bollard::auth::DockerCredentials;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use quorate_adapters::secrets::{self, expand_home};
use quorate_core::model::{Code, Diagnostic, Image, Registry};
use serde_json::{Map, Value};

const HUB: &str = "docker.io";
/// What Docker's own config calls the Hub.
const HUB_KEY: &str = "https://index.docker.io/v1/";
const HELPER_TIME: Duration = Duration::from_secs(30);

/// What the operator has to show a registry.
pub struct Login {
    pub credentials: Option<DockerCredentials>,
    /// What to do if the registry is not content with that.
    pub remedy: String,
}

/// The login that `private_registries` gives an image.
pub fn listed(image: &Image, registries: &[Registry]) -> Result<Option<DockerCredentials>, Diagnostic> {
    let repository = full_name(image.repository());
    let Some(registry) = best_match(&repository, registries) else { return Ok(None) };
    let password = registry.password.as_ref().map(secrets::read).transpose().map_err(|why| {
        Diagnostic::new(Code::Image, format!("no password for {}: {why}", registry.url))
            .hint("provide it, or change its `password` in private_registries")
    })?;
    let password = password.map(|password| password.expose().to_owned());
    Ok(Some(DockerCredentials { username: registry.user.clone(), password, ..for_host(&host_name(&repository)) }))
}

/// The login that `docker pull` would use on this machine.
pub async fn operators(image: &Image) -> Login {
    let host = host_name(&full_name(image.repository()));
    let folder = std::env::var_os("DOCKER_CONFIG").filter(|folder| !folder.is_empty());
    let path = expand_home(&PathBuf::from(folder.unwrap_or("~/.docker".into())).join("config.json"));
    let name = path.display();
    let found = match quorate_adapters::text::read(&path) {
        Ok(config) => look_up(config, host.clone()).await,
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(format!("can't be read: {error}")),
    };
    let give = format!("give the registry's login in private_registries, or run `docker login {host}` here");
    let remedy = match &found {
        Ok(Some(_)) => format!("the registry refused the login from {name}; {give}"),
        Ok(None) => give,
        Err(problem) => format!("{name} {problem}; fix that, or {give}"),
    };
    Login { credentials: found.ok().flatten(), remedy }
}

fn for_host(host: &str) -> DockerCredentials {
    DockerCredentials { serveraddress: Some(host.to_owned()), ..Default::default() }
}

/// The error follows the name of the config's file. A helper's own words may hold a secret, so they are left out.
async fn look_up(config: String, host: String) -> Result<Option<DockerCredentials>, String> {
    let (login, (sender, answer)) = (for_host(&host), tokio::sync::oneshot::channel());
    // A thread of the runtime's would hold up the program's end for as long as a helper hangs.
    std::thread::spawn(move || {
        let key = if host == HUB { HUB_KEY } else { &host };
        let ask = |config: &str| docker_credential::get_credential_from_reader(config.as_bytes(), key);
        // The crate would take a login in the file before a helper's, where Docker does the reverse.
        let helpers =
            serde_json::from_str::<Map<_, _>>(&config).map(|mut all| all.remove("auths").map(|_| Value::from(all)));
        let from_helper = helpers.ok().flatten().and_then(|helpers| ask(&helpers.to_string()).ok());
        sender.send(from_helper.map_or_else(|| ask(&config), Ok))
    });
    match tokio::time::timeout(HELPER_TIME, answer).await.ok().and_then(Result::ok) {
        Some(Ok(DockerCredential::IdentityToken(token))) => {
            Ok(Some(DockerCredentials { identitytoken: Some(token), ..login }))
        }
        Some(Ok(DockerCredential::UsernamePassword(user, password))) => {
            Ok(Some(DockerCredentials { username: Some(user), password: Some(password), ..login }))
        }
        // A helper also fails when it has no login for the registry.
        Some(Err(
            CredentialRetrievalError::NoCredentialConfigured | CredentialRetrievalError::HelperFailure { .. },
        )) => Ok(None),
        Some(Err(
            CredentialRetrievalError::HelperCommunicationError | CredentialRetrievalError::MalformedHelperResponse,
        )) => Err("names a docker-credential helper that can't be run".to_owned()),
        Some(Err(_)) => Err("is not valid".to_owned()),
        None => Err(format!("names a docker-credential helper that gave no answer in {}s", HELPER_TIME.as_secs())),
    }
}

/// The repository with its registry in front, as Docker reads it.
fn full_name(repository: &str) -> String {
    match repository.split_once('/') {
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => format!("{}/{path}", host_name(host)),
        _ => format!("{HUB}/{repository}"),
    }
}

/// The registry's host in a repository's full name or in a URL.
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

    #[tokio::test]
    async fn dockers_config_is_read_by_host() {
        let text = r#"{"auths": {"https://index.docker.io/v1/": {"auth": "YTpiOmM="}, "registry.test": {}}}"#;
        let login =
            async |host: &str| look_up(text.into(), host.into()).await.unwrap().map(|it| (it.username, it.password));
        assert_eq!(login(HUB).await, Some((Some("a".into()), Some("b:c".into()))));
        assert_eq!(login("registry.test").await, None);
    }
}
