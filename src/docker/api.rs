//! bollard's client, and the few calls that go around it.
//!
//! bollard refuses a whole answer for one container state that Docker doesn't have, and Podman has several. Nor does it
//! take compressed answers.

use std::ops::Deref;
use std::sync::Arc;

use bollard::BollardRequest;
use bollard::errors::Error;
use bollard::models::{ContainerInspectResponse, ContainerSummary};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, TryStreamExt};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_http::decompression::{Decompression, DecompressionBody};

/// Podman gives its version in this header of every answer.
pub const PODMAN_HEADER: &str = "libpod-api-version";

type Transport = dyn Fn(BollardRequest) -> BoxFuture<'static, Result<http::Response<Incoming>, Error>> + Send + Sync;

/// How Docker is asked to send an archive. Its gzip is slower than a local network, so it isn't for a database.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coding {
    Plain,
    Gzip,
}

#[derive(Clone)]
pub struct Api {
    pub(super) client: bollard::Docker,
    pub(super) transport: Arc<Transport>,
}

impl Deref for Api {
    type Target = bollard::Docker;

    fn deref(&self) -> &Self::Target {
        &self.client
    }
}

impl Api {
    pub async fn container(&self, name_or_id: &str) -> Result<ContainerInspectResponse, Error> {
        self.get(&format!("{name_or_id}/json")).await
    }

    /// Those that have any of these values for a filter, whether they run or not.
    pub async fn containers(&self, filter: &str, values: &[&str]) -> Result<Vec<ContainerSummary>, Error> {
        let filters = encoded(&json!({filter: values}).to_string());
        self.get(&format!("json?all=true&filters={filters}")).await
    }

    /// The archive of a container's path. The caller sets the deadlines.
    pub async fn archive(
        &self,
        container: &str,
        path: &str,
        coding: Coding,
    ) -> Result<impl Stream<Item = Result<Bytes, Error>> + use<>, Error> {
        let answer = self.ask(&format!("{container}/archive?path={}", encoded(path)), coding).await?;
        Ok(answer.into_body().into_data_stream().map_err(broken))
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        let asking = async {
            let (head, body) = self.ask(path, Coding::Plain).await?.into_parts();
            Ok::<_, Error>((head.headers, body.collect().await.map_err(broken)?.to_bytes()))
        };
        let (headers, body) =
            tokio::time::timeout(self.timeout(), asking).await.or(Err(Error::RequestTimeoutError))??;
        let mut answer = serde_json::from_slice(&body)?;
        if headers.contains_key(PODMAN_HEADER) {
            super::podman::as_docker_would(&mut answer);
        }
        Ok(serde_json::from_value(answer)?)
    }

    async fn ask(&self, path: &str, coding: Coding) -> Result<http::Response<DecompressionBody<Incoming>>, Error> {
        let request: BollardRequest = http::Request::get(format!("http://docker/containers/{path}"))
            .body(bollard::body_full(Vec::new().into()))?;
        let transport = Decompression::new(tower::service_fn(&*self.transport)).gzip(coding == Coding::Gzip);
        let answer = transport.oneshot(request).boxed().await?;
        if answer.status().is_success() {
            return Ok(answer);
        }
        let (status_code, body) = (answer.status().as_u16(), answer.collect().await.map_err(broken)?.to_bytes());
        let message =
            serde_json::from_slice::<Value>(&body).ok().and_then(|it| Some(it["message"].as_str()?.to_owned()));
        Err(Error::DockerResponseServerError { status_code, message: message.unwrap_or_default() })
    }
}

fn encoded(value: &str) -> String {
    form_urlencoded::byte_serialize(value.as_bytes()).collect()
}

fn broken(error: tower::BoxError) -> Error {
    std::io::Error::other(error).into()
}
