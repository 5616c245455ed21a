//! Gets an image onto a host, and finds out which etcd it holds.

use std::path::Path;
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::HostConfig;
use bollard::query_parameters::{AttachContainerOptions, CreateImageOptions, ImportImageOptions};
use futures_util::{Stream, StreamExt, TryStreamExt};
use quorate_adapters::secrets::expand_home;
use quorate_core::model::{Code, Diagnostic, EtcdVersion, Image, Registry};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::credentials::Login;
use super::{Docker, Folder, credentials, diagnostic, found};

/// How long a host may take to receive a whole archive. A link that dies is noticed much sooner.
const LOAD_TIME: Duration = Duration::from_secs(3600);
const OTHER_CPU: &str = "the image is for another CPU architecture; name one that suits the host";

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
        if found(self.api.inspect_image(&name).await)?.is_none() {
            match sources.archive {
                Some(path) => self.load(&name, path).await?,
                None => self.pull(image, sources.registries, patience).await?,
            }
        }
        let late = || Err(Diagnostic::new(Code::Timeout, "it printed no version in time"));
        let said = timeout(2 * self.call_time(), self.probe(&name)).await.unwrap_or_else(|_| late());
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

    pub(super) async fn pull(
        &self,
        image: &Image,
        registries: &[Registry],
        patience: Duration,
    ) -> Result<(), Diagnostic> {
        let Login { credentials, remedy } = credentials::for_image(image, registries).await?;
        let options = CreateImageOptions { from_image: Some(image.to_string()), ..Default::default() };
        drain(self.api.create_image(Some(options), None, credentials), patience).await.map_err(|cause| {
            if cause.code == Code::Unreachable {
                return cause;
            }
            let text = cause.message.to_lowercase();
            let has = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
            let hint = if has(&["unauthorized", "access denied", "denied:", "forbidden", "no basic auth"]) {
                &remedy
            } else if has(&["no matching manifest", "no match for platform"]) {
                OTHER_CPU
            } else if has(&["not found", "manifest unknown"]) {
                "check the image's name and version"
            } else if has(&["x509:", "http response to https"]) {
                "put the registry's CA in /etc/docker/certs.d on the host, or list it in dockerd's insecure-registries"
            } else {
                "let the host reach the registry, or name a `docker save` file in services.etcd.image_archive"
            };
            Diagnostic::new(Code::Image, format!("can't pull {image}")).cause(cause.message).hint(hint)
        })
    }

    pub(super) async fn load(&self, name: &str, path: &Path) -> Result<(), Diagnostic> {
        let failed = |why: String| {
            Diagnostic::new(Code::Image, format!("can't load {}: {why}", path.display()))
                .hint(format!("make services.etcd.image_archive with `docker save {name}`"))
        };
        let file = tokio::fs::File::open(expand_home(path)).await.map_err(|error| failed(error.to_string()))?;
        let chunks = futures_util::stream::try_unfold(file, |mut file| async move {
            let mut chunk = bytes::BytesMut::with_capacity(256 << 10);
            Ok((file.read_buf(&mut chunk).await? > 0).then(|| (chunk.freeze(), file)))
        });
        let api = self.api.clone().with_timeout(LOAD_TIME);
        let loading = api.import_image(ImportImageOptions::default(), bollard::body_try_stream(chunks), None);
        drain(loading, LOAD_TIME).await.map_err(|cause| failed(cause.message))?;
        found(self.api.inspect_image(name).await)?.map(drop).ok_or_else(|| failed(format!("it doesn't hold {name}")))
    }

    /// What `etcd --version` prints. The lock needs etcdctl, so that must be there too.
    async fn probe(&self, image: &str) -> Result<String, Diagnostic> {
        let config = HostConfig { auto_remove: Some(true), ..Default::default() };
        let body = self.offline_body(image, &["/usr/local/bin/etcd", "--version"], config);
        let id = self.helper(body).await.map_err(diagnostic)?;
        let options = AttachContainerOptions { stream: true, stdout: true, stderr: true, ..Default::default() };
        let files = Folder::new(self, id.clone(), "");
        let (has_etcdctl, attached) =
            tokio::join!(files.has("usr/local/bin/etcdctl"), self.api.attach_container(&id, Some(options)));
        if !has_etcdctl? {
            return Err(Diagnostic::new(Code::Image, "it has no /usr/local/bin/etcdctl"));
        }
        let mut output = files.explain(attached).await?.output.take(100);
        files.explain(self.start_attached(&id).await).await?;
        // The output ends only once Docker has taken the container down, which nothing need wait for.
        let mut said = String::new();
        while !(said.ends_with('\n') && version_in(&said).is_some())
            && let Some(chunk) = output.try_next().await.map_err(diagnostic)?
        {
            said.push_str(&chunk.to_string());
        }
        if said.is_empty() {
            files.check_container().await?;
        }
        Ok(said)
    }
}

fn version_in(said: &str) -> Option<EtcdVersion> {
    said.lines().find_map(|line| EtcdVersion::parse(line.strip_prefix("etcd Version:")?.trim()))
}

/// Docker reports some failures only in the middle of a stream.
async fn drain<T>(stream: impl Stream<Item = Result<T, Error>>, patience: Duration) -> Result<(), Diagnostic> {
    let mut stream = std::pin::pin!(stream);
    let stalled = |_| Diagnostic::new(Code::Timeout, format!("no progress for {}s", patience.as_secs()));
    while timeout(patience, stream.try_next()).await.map_err(stalled)?.map_err(diagnostic)?.is_some() {}
    Ok(())
}
