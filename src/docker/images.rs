//! Gets an image onto a host, and finds out which etcd it holds.

use std::path::Path;
use std::time::Duration;

use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::models::HostConfig;
use bollard::query_parameters::{AttachContainerOptions, ImportImageOptions, TagImageOptions};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use quorate_adapters::secrets::expand_home;
use quorate_core::model::{Code, Diagnostic, EtcdVersion, Image, Registry};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::{Docker, Folder, Output, diagnostic, found};

/// How long a host may take to receive a whole archive. A link that dies is noticed much sooner.
const LOAD_TIME: Duration = Duration::from_secs(3600);
const VERSION_COMMAND: [&str; 2] = ["/usr/local/bin/etcd", "--version"];
pub const OTHER_CPU: &str = "the image is for another CPU architecture; name one that suits the host";

/// Where a missing image comes from.
#[derive(Clone, Copy)]
pub struct ImageSources<'a> {
    pub archive: Option<&'a Path>,
    pub registries: &'a [Registry],
}

impl Docker {
    /// Gets the image if it is missing, and runs its etcd. A transfer fails once it is silent for `patience`.
    pub async fn fetch_image(
        &self,
        image: &Image,
        sources: ImageSources<'_>,
        patience: Duration,
    ) -> Result<EtcdVersion, Diagnostic> {
        let name = image.to_string();
        if !self.has_image(&name).await? {
            match sources.archive {
                Some(path) => self.load_for_etcd(&name, path).await?,
                None => self.pull(image, sources.registries, patience).await?,
            }
        }
        self.try_image(&name).await
    }

    /// Runs the etcd of an image that the host has.
    async fn try_image(&self, name: &str) -> Result<EtcdVersion, Diagnostic> {
        let late = || Err(Diagnostic::new(Code::Timeout, "it printed no version in time"));
        let said = timeout(2 * self.call_time(), self.probe(name)).await.unwrap_or_else(|_| late());
        let said = match said {
            Err(diagnostic) if matches!(diagnostic.code, Code::Unreachable | Code::LockLost) => return Err(diagnostic),
            said => said.unwrap_or_else(|diagnostic| diagnostic.message),
        };
        version_in(&said).ok_or_else(|| {
            let hint = if said.contains("exec format error") {
                OTHER_CPU
            } else {
                "name an image that has etcd and etcdctl in /usr/local/bin"
            };
            Diagnostic::new(Code::Image, format!("etcd in {name} doesn't run")).cause(said.trim()).hint(hint)
        })
    }

    /// The same in a container that runs already, which takes a fraction of the time. It doesn't say why it failed.
    pub(super) async fn try_image_in(&self, container: &str) -> Option<EtcdVersion> {
        let trying = async {
            let exec = self.exec_in(container, VERSION_COMMAND.map(str::to_owned).into(), Vec::new(), false).await?;
            until_version(exec.output.map_ok(|(Output::Stdout(bytes) | Output::Stderr(bytes))| bytes)).await
        };
        version_in(&timeout(self.call_time(), trying).await.ok()?.ok()?)
    }

    pub async fn has_image(&self, name: &str) -> Result<bool, Diagnostic> {
        for name in [name.to_owned()].into_iter().chain(alias(name)) {
            if found(self.api.inspect_image(&name).await)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Loads an archive, and returns the name or id of each image in it.
    pub(super) async fn load(&self, path: &Path) -> Result<Vec<String>, String> {
        let file = tokio::fs::File::open(expand_home(path)).await.map_err(|error| error.to_string())?;
        let chunks = futures_util::stream::try_unfold(file, |mut file| async move {
            let mut chunk = bytes::BytesMut::with_capacity(256 << 10);
            Ok((file.read_buf(&mut chunk).await? > 0).then(|| (chunk.freeze(), file)))
        });
        let api = self.api.client.clone().with_timeout(LOAD_TIME);
        let loading = api.import_image(ImportImageOptions::default(), bollard::body_try_stream(chunks), None);
        let said = timeout(LOAD_TIME, loading.try_collect::<Vec<_>>()).await.unwrap_or(Err(Error::RequestTimeoutError));
        let said: String =
            said.map_err(|error| diagnostic(error).message)?.into_iter().filter_map(|it| it.stream).collect();
        let lists = said.lines().filter_map(|line| Some(line.strip_prefix("Loaded image")?.split_once(": ")?.1));
        Ok(lists.flat_map(|list| list.split(',')).map(str::to_owned).collect())
    }

    async fn load_for_etcd(&self, name: &str, path: &Path) -> Result<(), Diagnostic> {
        let failed = |why: String| {
            Diagnostic::new(Code::Image, format!("can't load {}: {why}", path.display()))
                .hint(format!("make services.etcd.image_archive with `docker save {name}`"))
        };
        let (loaded, alias) = (self.load(path).await.map_err(failed)?, alias(name).unwrap_or_default());
        if self.has_image(name).await? {
            return Ok(());
        }
        let lacking = || failed(format!("it doesn't hold {name}"));
        let ((repository, tag), image) = alias.rsplit_once(':').zip(stand_in(name, &loaded)).ok_or_else(lacking)?;
        // It has stood in for another digest, so the archive is from before the file's change.
        let tags = self.api.inspect_image(image).await.map_err(diagnostic)?.repo_tags.unwrap_or_default();
        if tags.iter().any(|tag| tag.contains(":sha256-")) {
            return Err(lacking());
        }
        let options = TagImageOptions { repo: Some(repository.to_owned()), tag: Some(tag.to_owned()) };
        self.api.tag_image(image, Some(options)).await.map_err(diagnostic)
    }

    /// What `etcd --version` prints. The lock needs etcdctl, so that must be there too.
    pub(super) async fn probe(&self, image: &str) -> Result<String, Diagnostic> {
        self.with_most_open_files(|config| self.probe_with(image, HostConfig { auto_remove: Some(true), ..config }))
            .await
    }

    async fn probe_with(&self, image: &str, config: HostConfig) -> Result<String, Diagnostic> {
        let body = self.offline_body(image, &VERSION_COMMAND, config);
        let id = self.helper(body).await.map_err(diagnostic)?;
        let options = AttachContainerOptions { stream: true, stdout: true, stderr: true, ..Default::default() };
        let files = Folder::new(self, id.clone(), "");
        let (has_etcdctl, attached) =
            tokio::join!(files.has("usr/local/bin/etcdctl"), self.api.attach_container(&id, Some(options)));
        if !has_etcdctl? {
            return Err(Diagnostic::new(Code::Image, "it has no /usr/local/bin/etcdctl"));
        }
        let output = files.explain(attached).await?.output;
        files.explain(self.api.start_container(&id, None).await).await?;
        let said = until_version(output.map_ok(LogOutput::into_bytes).map_err(diagnostic)).await?;
        if said.is_empty() {
            files.check_container().await?;
        }
        Ok(said)
    }
}

/// The output ends only once Docker has taken the program down, which nothing need wait for.
async fn until_version(output: impl Stream<Item = Result<Bytes, Diagnostic>> + Unpin) -> Result<String, Diagnostic> {
    let (mut output, mut said) = (output.take(100), String::new());
    while !(said.ends_with('\n') && version_in(&said).is_some())
        && let Some(chunk) = output.try_next().await?
    {
        said.push_str(&String::from_utf8_lossy(&chunk));
    }
    Ok(said)
}

fn version_in(said: &str) -> Option<EtcdVersion> {
    said.lines().find_map(|line| EtcdVersion::parse(line.strip_prefix("etcd Version:")?.trim()))
}

/// The tag under which a host keeps an image that is named by digest and came from an archive. Most archives have lost
/// the digest.
pub fn alias(name: &str) -> Option<String> {
    let (image, (_, digest)) = (name.parse::<Image>().ok()?, name.split_once('@')?);
    Some(format!("{}:{}", image.repository(), digest.replace(':', "-")))
}

/// Of the images that a load has reported, the one that was saved under this name with a digest: it has the name's tag,
/// or it is alone and has no name.
fn stand_in<'a>(name: &str, loaded: &'a [String]) -> Option<&'a String> {
    let (tagged, _) = name.split_once('@')?;
    match loaded {
        [id] if id.starts_with("sha256:") => Some(id),
        _ => {
            loaded.iter().find(|it| it.strip_suffix(tagged).is_some_and(|rest| rest.is_empty() || rest.ends_with('/')))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_image_that_was_saved_stands_in_for_a_digest() {
        let name = format!("a.test:1/etcd:v3@sha256:{}", "0".repeat(64));
        assert_eq!(alias(&name).unwrap(), format!("a.test:1/etcd:sha256-{}", "0".repeat(64)));
        let chosen = |loaded: &str| stand_in(&name, &loaded.split(' ').map(str::to_owned).collect::<Vec<_>>()).cloned();
        assert_eq!(chosen("sha256:ab").unwrap(), "sha256:ab");
        assert_eq!(chosen("x:1 a.test:1/etcd:v3").unwrap(), "a.test:1/etcd:v3");
        assert_eq!([chosen("a.test:1/etcd:v2"), chosen("sha256:ab sha256:cd")], [None, None]);
    }
}
