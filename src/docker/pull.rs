//! Has a host pull an image, with no more of a login than the registry demands.

use std::collections::HashMap;
use std::time::Duration;

use bollard::auth::DockerCredentials;
use bollard::query_parameters::CreateImageOptions;
use futures_util::TryStreamExt;
use quorate_core::model::{Code, Diagnostic, Image, Registry};
use tokio::time::{Instant, timeout_at};

use super::images::OTHER_CPU;
use super::{Docker, credentials, diagnostic};

/// Why a pull failed, by its words. They differ between daemons, their image stores and registries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Failure {
    RateLimit,
    Denied,
    OtherCpu,
    NotFound,
    Untrusted,
    Other,
}

impl Failure {
    fn of(diagnostic: &Diagnostic) -> Self {
        let signs: [(_, &[_]); 5] = [
            (Self::RateLimit, &["toomanyrequests", "too many requests"]),
            (Self::Denied, &["unauthorized", "denied", "forbidden", "no basic auth", "authentication required"]),
            (Self::OtherCpu, &["no matching manifest", "no match for platform", "no image found in"]),
            (Self::NotFound, &["not found", "manifest unknown", "name unknown"]),
            (Self::Untrusted, &["x509:", "http response to https"]),
        ];
        let text = diagnostic.message.to_lowercase();
        let found = signs.into_iter().find(|(_, signs)| signs.iter().any(|sign| text.contains(sign)));
        found.map_or(Self::Other, |(failure, _)| failure)
    }

    fn may_need_login(self) -> bool {
        matches!(self, Self::RateLimit | Self::Denied)
    }

    /// `remedy` is what to do about the login.
    fn hint(self, remedy: &str) -> String {
        match self {
            Self::RateLimit => {
                return format!(
                    "the registry limits pulls, and allows more with a login: {remedy}; or wait, or use a mirror"
                );
            }
            Self::Denied => remedy,
            Self::OtherCpu => OTHER_CPU,
            Self::NotFound => {
                "check the image's name and version; a registry that hides private images needs private_registries"
            }
            Self::Untrusted => {
                "put the registry's CA in /etc/docker/certs.d on the host, or list it in dockerd's insecure-registries"
            }
            Self::Other => {
                "let the host reach the registry, or name a `docker save` file in services.etcd.image_archive"
            }
        }
        .to_owned()
    }
}

impl Docker {
    /// Whoever runs the host can read a login that goes with a pull, so the operator's own goes only after a refusal.
    pub(super) async fn pull(
        &self,
        image: &Image,
        registries: &[Registry],
        patience: Duration,
    ) -> Result<(), Diagnostic> {
        let listed = credentials::listed(image, registries)?;
        let Err(mut cause) = self.pull_as(image, listed.clone(), patience).await else { return Ok(()) };
        let mut remedy = "the registry refused the login in private_registries; check its user and password".to_owned();
        if listed.is_none() && Failure::of(&cause).may_need_login() {
            let own = credentials::operators(image).await;
            remedy = own.remedy;
            if own.credentials.is_some() {
                let Err(with_login) = self.pull_as(image, own.credentials, patience).await else { return Ok(()) };
                cause = with_login;
            }
        }
        if cause.code == Code::Unreachable {
            return Err(cause);
        }
        let hint = Failure::of(&cause).hint(&remedy);
        Err(Diagnostic::new(Code::Image, format!("can't pull {image}")).cause(cause.message).hint(hint))
    }

    /// The containerd image store repeats its last report while a pull is stalled, so only a new one is progress.
    async fn pull_as(
        &self,
        image: &Image,
        login: Option<DockerCredentials>,
        patience: Duration,
    ) -> Result<(), Diagnostic> {
        let options = CreateImageOptions { from_image: Some(image.to_string()), ..Default::default() };
        let mut reports = std::pin::pin!(self.api.create_image(Some(options), None, login));
        let (mut done, mut deadline) = (HashMap::new(), Instant::now() + patience);
        let stalled = |_| Diagnostic::new(Code::Timeout, format!("no progress for {}s", patience.as_secs()));
        while let Some(report) = timeout_at(deadline, reports.try_next()).await.map_err(stalled)?.map_err(diagnostic)? {
            let count = report.progress_detail.and_then(|detail| detail.current);
            if done.insert((report.id, report.status), count) != Some(count) {
                deadline = Instant::now() + patience;
            }
        }
        Ok(())
    }
}
