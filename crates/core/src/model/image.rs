//! Container images, and the registries they come from.

use std::fmt;
use std::str::FromStr;

use super::{EtcdVersion, SecretSource};

/// Where the etcd project publishes its images.
pub const DEFAULT_REPOSITORY: &str = "gcr.io/etcd-development/etcd";

/// Where an image of Quorate has its executable.
pub const PROGRAM: &str = "/usr/local/bin/quorate";

/// An image reference, always with a tag or a digest: Docker pulls every tag of a bare name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Image {
    repository: String,
    tag: Option<String>,
    digest: Option<String>,
}

impl Image {
    /// The official image of the default version.
    pub fn official() -> Self {
        Self {
            repository: DEFAULT_REPOSITORY.to_owned(),
            tag: Some(format!("v{}", EtcdVersion::DEFAULT)),
            digest: None,
        }
    }

    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// The version that the tag claims. Only the binary knows for sure.
    pub fn version(&self) -> Option<EtcdVersion> {
        EtcdVersion::parse(self.tag.as_deref()?)
    }

    /// Another release in the same repository, with a tag of the same form: `v3.5.33`, `3.5.33` or `3.5.33-0`.
    pub fn of_version(&self, version: EtcdVersion) -> Self {
        let tag = self.tag.as_deref().filter(|_| self.version().is_some()).unwrap_or("v");
        let prefix = if tag.starts_with('v') { "v" } else { "" };
        let is_numbered = tag.split_once('-').is_some_and(|(_, build)| build.parse::<u32>().is_ok());
        let tag = format!("{prefix}{version}{}", if is_numbered { "-0" } else { "" });
        Self { repository: self.repository.clone(), tag: Some(tag), digest: None }
    }
}

impl FromStr for Image {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let made_of = |text: &str, others: &[u8]| {
            text.bytes().next().is_some_and(|byte| !b"-./:".contains(&byte))
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || others.contains(&byte))
        };
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (repository, tag) = match name.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => (repository, Some(tag)),
            _ => (name, digest.is_none().then_some("latest")),
        };
        let valid = repository.split('/').enumerate().all(|(index, part)| {
            let is_registry = index == 0 && repository.contains('/');
            if is_registry {
                made_of(part, b"._-:[]")
            } else {
                made_of(part, b"._-") && !part.bytes().any(|byte| byte.is_ascii_uppercase())
            }
        });
        if valid && tag.is_none_or(|tag| made_of(tag, b"._-")) && digest.is_none_or(|digest| made_of(digest, b":")) {
            Ok(Self {
                repository: repository.to_owned(),
                tag: tag.map(str::to_owned),
                digest: digest.map(str::to_owned),
            })
        } else {
            Err("not an image reference such as registry.example/etcd:v3.5.33")
        }
    }
}

super::stored_as_text!(Image);

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.repository)?;
        if let Some(tag) = &self.tag {
            write!(f, ":{tag}")?;
        }
        self.digest.as_ref().map_or(Ok(()), |digest| write!(f, "@{digest}"))
    }
}

/// How far the file fixes the image. Each variant holds what a new cluster would run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ImageChoice {
    /// The file names the image or its version.
    Named(Image),
    /// The file names only the repository, so a running cluster keeps its tag.
    Repository(Image),
    /// The file names neither, so a running cluster keeps its image.
    Default(Image),
}

impl ImageChoice {
    /// The image to run, given the one that the cluster runs now.
    pub fn resolve(&self, running: Option<&Image>) -> Image {
        match (self, running) {
            (Self::Default(_), Some(running)) => running.clone(),
            (Self::Repository(image), Some(running)) => {
                Image { repository: image.repository.clone(), ..running.clone() }
            }
            (Self::Named(image) | Self::Repository(image) | Self::Default(image), _) => image.clone(),
        }
    }
}

/// A login for a registry, or for one path in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registry {
    /// Host, optional port and optional path, with no scheme and no trailing slash.
    pub url: String,
    pub user: Option<String>,
    pub password: Option<SecretSource>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(text: &str) -> Image {
        text.parse().unwrap()
    }

    #[test]
    fn references_keep_their_text() {
        for text in ["etcd:v3.5.1", "registry.test:5000/a/etcd:3.5.21-0", "etcd@sha256:ab12", "a/etcd:v1@sha256:ab12"] {
            assert_eq!(image(text).to_string(), text);
        }
        assert_eq!(image("registry.test:5000/etcd").to_string(), "registry.test:5000/etcd:latest");
        for text in ["", "a b", "../etcd", "https://registry.test/etcd", "a/Etcd", "etcd:", "etcd:$(id)"] {
            assert!(text.parse::<Image>().is_err(), "{text}");
        }
    }

    #[test]
    fn another_release_gets_a_tag_of_the_same_form() {
        for (given, other) in [
            ("a/etcd:v3.5.33", "a/etcd:v3.4.45"),
            ("a/etcd:3.5.21-1", "a/etcd:3.4.45-0"),
            ("a/etcd:v3.5.4-rancher1@sha256:ab12", "a/etcd:v3.4.45"),
            ("a/etcd:stable-1", "a/etcd:v3.4.45"),
        ] {
            assert_eq!(image(given).of_version(EtcdVersion::new(3, 4, 45)), image(other));
        }
    }

    #[test]
    fn whatever_is_accepted_reads_back_the_same() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces =
            ["etcd", "a.test", "/", "/", ":", "5000", "v3.5.1", "@", "sha256", "[::1]", "A", "-", ".", " ", "é"];
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..7)).map(|_| rng.choice(pieces).unwrap()).collect();
            let Ok(parsed) = text.parse::<Image>() else { continue };
            assert!(!text.contains([' ', 'é']) && parsed.to_string().starts_with(&text), "{text}");
            assert_eq!(image(&parsed.to_string()), parsed);
        }
    }

    #[test]
    fn a_running_cluster_keeps_what_the_file_leaves_open() {
        let (new, running) = (image("new/etcd:v3.5.33"), image("old/etcd:v3.5.16"));
        assert_eq!(ImageChoice::Named(new.clone()).resolve(Some(&running)), new);
        assert_eq!(ImageChoice::Repository(new.clone()).resolve(Some(&running)), image("new/etcd:v3.5.16"));
        assert_eq!(ImageChoice::Default(new.clone()).resolve(Some(&running)), running);
        assert_eq!(ImageChoice::Default(new.clone()).resolve(None), new);
    }
}
