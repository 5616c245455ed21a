//! Chooses the etcd image, and reads the logins for registries.

use quorate_core::model::{DEFAULT_REPOSITORY, EtcdVersion, Image, ImageChoice, Registry, Settings, options};

use super::file::{At, ClusterFile, Etcd, RegistryEntry, items, line_if_true};
use super::kubernetes::{self, Implied};
use super::problem::{Report, quoted};

pub fn choose(file: &ClusterFile, etcd: &Etcd, settings: &Settings, report: &mut Report) -> ImageChoice {
    let system = file.system_images.as_ref().and_then(|images| images.etcd.as_ref());
    let mut whole = [("system_images.etcd", system), ("services.etcd.image", etcd.image.as_ref())]
        .into_iter()
        .filter_map(|(key, text)| Some((key, reference(key, text?, report)?)))
        .collect::<Vec<_>>()
        .into_iter();
    let tag = etcd.version.as_ref().and_then(|version| tag(version, report));
    let repository = etcd.image_repository.as_ref().filter(|repository| is_repository(repository, report));

    if let Some((winner, image)) = whole.next() {
        let other_version = |tag: &&At<String>| EtcdVersion::parse(tag) != image.version();
        let overridden = [
            whole.next().filter(|(_, other)| other.value != image.value).map(|(key, other)| (key, other.line)),
            tag.as_ref().filter(other_version).map(|tag| ("version", tag.line)),
            repository.filter(|name| name.value != image.repository()).map(|name| ("image_repository", name.line)),
        ];
        for (key, line) in overridden.into_iter().flatten() {
            report
                .warn(line, format!("`{key}` has no effect: `{winner}` on line {} wins", image.line))
                .hint("keep one");
        }
        check_release(&image, report);
        return ImageChoice::Named(image.value);
    }

    let default_registry =
        items(&file.private_registries).iter().find(|entry| line_if_true(&entry.is_default).is_some());
    let is_open = system.is_none() && etcd.image.is_none() && etcd.version.is_none();
    let implied = file.kubernetes_version.as_ref().filter(|_| is_open).and_then(|version| implied(version, report));
    let default = options::default_version(&settings.option_values());
    let (choice, line, text): (fn(Image) -> ImageChoice, _, _) = match (&tag, repository, &implied) {
        (Some(tag), ..) => {
            let repository = repository.map_or(DEFAULT_REPOSITORY, |repository| repository);
            (ImageChoice::Named, tag.line, format!("{repository}:{}", tag.value))
        }
        (None, Some(repository), _) => {
            let (line, version) = implied.as_ref().map_or((repository.line, default), |it| (it.line, it.version));
            (ImageChoice::Repository, line, format!("{}:v{version}", repository.value))
        }
        (None, None, Some(implied)) => {
            let prefix = default_registry.map(|entry| url(entry) + "/").unwrap_or_default();
            (ImageChoice::Default, implied.line, format!("{prefix}{}:{}", implied.repository, implied.tag))
        }
        (None, None, None) => (ImageChoice::Default, 0, Image::official().of_version(default).to_string()),
    };
    if let (Some(entry), None, None) = (default_registry, repository, implied) {
        report
            .warn(line_if_true(&entry.is_default), format!("`is_default` has no effect on {DEFAULT_REPOSITORY}"))
            .hint("to pull from this registry, set `services.etcd.image_repository`");
    }
    // The text can be wrong only if the registry's URL is, and `registries` reports that.
    let image = At { line, value: text.parse().unwrap_or_else(|_| Image::official()) };
    check_release(&image, report);
    choice(image.value)
}

/// `upgrade_images`. A bare version is a release in the repository of the cluster's own image.
pub fn steps(etcd: &Etcd, choice: &ImageChoice, report: &mut Report) -> Vec<Image> {
    let step = |entry: &At<String>| {
        let is_bare = entry.trim_start_matches('v').bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let bare = EtcdVersion::parse(entry).filter(|_| is_bare).map(|it| choice.resolve(None).of_version(it));
        let Some(image) = bare.or_else(|| entry.parse().ok()).filter(|image| image.version().is_some()) else {
            report
                .error(entry.line, format!("{} in `upgrade_images` names no full etcd version", quoted(entry)))
                .hint("write it like 3.4.45 or registry.example/etcd:v3.4.45");
            return None;
        };
        let image = At { line: entry.line, value: image };
        check_release(&image, report);
        Some(image.value)
    };
    items(&etcd.upgrade_images).iter().filter_map(step).collect()
}

pub fn reference(key: &str, text: &At<String>, report: &mut Report) -> Option<At<Image>> {
    let image = text.parse().map_err(|cause| report.error(text.line, format!("`{key}` is {}, {cause}", quoted(text))));
    Some(At { line: text.line, value: image.ok()? })
}

/// The image tag for `version`.
fn tag(version: &At<String>, report: &mut Report) -> Option<At<String>> {
    let tag = format!("v{}", version.strip_prefix(['v', 'V']).unwrap_or(version));
    if format!("etcd:{tag}").parse::<Image>().is_ok_and(|image| image.version().is_some()) && !tag.contains('@') {
        return Some(At { line: version.line, value: tag });
    }
    report
        .error(version.line, format!("`version` is {}, which is not a full etcd version", quoted(version)))
        .hint(format!("give all three numbers, such as {}", EtcdVersion::DEFAULT));
    None
}

fn is_repository(name: &At<String>, report: &mut Report) -> bool {
    let valid = format!("{}:v1", name.value).parse::<Image>().is_ok_and(|image| image.repository() == name.value);
    if !valid {
        report
            .error(name.line, format!("`image_repository` is {}, not a repository's name", quoted(name)))
            .hint("write it like registry.example/etcd, with no scheme or tag; the tag comes from `version`");
    }
    valid
}

fn implied(version: &At<String>, report: &mut Report) -> Option<At<Implied>> {
    let fix = format!("name the etcd release in `services.etcd.version`, such as {}", EtcdVersion::DEFAULT);
    let unknown = format!("the etcd image for `kubernetes_version` {} is not known", quoted(version));
    let Some(implied) = kubernetes::implied_image(version) else {
        report.error(version.line, unknown).hint(fix);
        return None;
    };
    if !implied.certain {
        let message = format!("{unknown}; a new cluster gets etcd {}, as with earlier patches", implied.version);
        report.warn(version.line, message).hint(fix);
    }
    Some(At { line: version.line, value: implied })
}

fn check_release(image: &At<Image>, report: &mut Report) {
    let name = image.to_string();
    match image.version() {
        None if !name.contains('@') => report
            .warn(image.line, format!("the tag of {} names no etcd version, so hosts may differ", quoted(&name)))
            .hint(format!("use a tag such as v{}", EtcdVersion::DEFAULT)),
        Some(version) => {
            if let Some((defect, recommended)) = version.known_defect().zip(version.recommended()) {
                report
                    .warn(image.line, format!("this chooses etcd {version}: {defect}"))
                    .hint(format!("use a later release, such as {recommended}"));
            }
        }
        None => {}
    }
}

fn url(entry: &RegistryEntry) -> String {
    let url = entry.url.as_ref().map_or("docker.io", |url| url);
    url.trim_start_matches("https://").trim_start_matches("http://").trim_end_matches('/').to_owned()
}

pub fn registries(file: &ClusterFile, report: &mut Report) -> Vec<Registry> {
    let mut registries = Vec::new();
    for entry in items(&file.private_registries) {
        let url = url(entry);
        let name = format!("{url}/etcd");
        if !name.parse::<Image>().is_ok_and(|image| image.repository() == name) {
            report
                .error(
                    super::file::line(&entry.url),
                    "a registry's `url` must be a host, with an optional port and path",
                )
                .hint("write it like registry.example:5000/team; the login goes in `user` and `password`");
        }
        match (&entry.user, &entry.password) {
            (Some(user), None) => _ = report.warn(user.line, "this registry has a `user` but no `password`"),
            (None, Some(password)) => _ = report.warn(password.line, "this registry has a `password` but no `user`"),
            _ => {}
        }
        if let Some(plugin) = &entry.ecr_credential_plugin {
            report.unsupported(
                plugin.line,
                "`ecr_credential_plugin` is not supported",
                "use `user: AWS` and `password: {env: NAME}`, with the output of `aws ecr get-login-password`",
            );
        }
        let password = entry.password.as_ref().map(|password| password.0.clone());
        registries.push(Registry { url, user: entry.user.as_deref().cloned(), password });
    }
    registries
}
