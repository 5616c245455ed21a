//! A signed URL, with which a host downloads one object for a while and needs no key.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::client::{HttpRequestBody, HttpService};
use object_store::signer::Signer;
use quorate_core::model::{Code, Diagnostic, Secret};
use serde::{Deserialize, Serialize};

use super::S3Store;
use super::errors::Failure;
use super::https::Https;
use crate::snapshot::{LocalStore, Stored, unwritable};

/// A download must begin within this time, and may then take longer.
const VALID_FOR: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedUrl {
    url: Secret,
    endpoint: String,
    pub ca: Option<String>,
    /// For when the endpoint can't be reached directly.
    pub proxy: Option<Secret>,
}

impl S3Store {
    pub async fn signed_url(&self, stored: &Stored) -> Result<SignedUrl, Diagnostic> {
        let url =
            self.call(self.client.store.signed_url(http::Method::GET, &self.key(&stored.file)?, VALID_FOR)).await?;
        Ok(SignedUrl { url: Secret::new(url.as_str()), endpoint: self.endpoint.clone(), ca: None, proxy: None })
    }
}

impl SignedUrl {
    /// Downloads the object to a nameless file in `scratch`.
    pub async fn get(&self, scratch: &LocalStore, stall: Duration) -> Result<File, Diagnostic> {
        let signature = self.url.expose().rsplit('?').next().unwrap_or_default();
        let explain = |failure: Failure| {
            let Diagnostic { code, message, .. } = failure.explain(&self.endpoint);
            Diagnostic::new(code, message.replace(signature, "<hidden>"))
        };
        let ask = async |proxy| {
            let request = http::Request::get(self.url.expose()).body(HttpRequestBody::empty());
            let request = request.map_err(|_| Diagnostic::new(Code::Internal, "the signed URL is none"))?;
            Ok::<_, Diagnostic>(Https::new(self.ca.as_deref(), proxy, stall)?.call(request).await)
        };
        let response = match ask(None).await? {
            Err(_) if self.proxy.is_some() => ask(self.proxy.as_ref()).await?,
            direct => direct,
        };
        let response = response.map_err(|error| explain(error.into()))?;
        if !response.status().is_success() {
            return Err(explain(Failure::answer(response.status().as_u16(), "")));
        }
        let (mut chunks, mut file) = (response.into_body().bytes_stream(), scratch.scratch()?);
        while let Some(chunk) = chunks.try_next().await.map_err(|error| explain(error.into()))? {
            file.write_all(&chunk).map_err(|error| unwritable(scratch.path(), &error))?;
        }
        Ok(file)
    }
}
