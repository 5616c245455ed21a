//! bollard's client, with its own reading of the two answers that hold containers' states.
//!
//! bollard refuses a whole answer for one state that Docker doesn't have, and Podman has several.

use std::ops::Deref;
use std::sync::Arc;

use bollard::BollardRequest;
use bollard::errors::Error;
use bollard::models::{ContainerInspectResponse, ContainerSummary};
use futures_util::future::BoxFuture;
use http::response::Parts;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Podman gives its version in this header of every answer.
pub const PODMAN_HEADER: &str = "libpod-api-version";

type Transport = dyn Fn(BollardRequest) -> BoxFuture<'static, Result<http::Response<Incoming>, Error>> + Send + Sync;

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
        let filters: String = form_urlencoded::byte_serialize(json!({filter: values}).to_string().as_bytes()).collect();
        self.get(&format!("json?all=true&filters={filters}")).await
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        let request: BollardRequest = http::Request::get(format!("http://docker/containers/{path}"))
            .body(bollard::body_full(Vec::new().into()))?;
        let asking = async {
            let (head, body) = (self.transport)(request).await?.into_parts();
            Ok::<_, Error>((head, body.collect().await?.to_bytes()))
        };
        let (Parts { status, headers, .. }, body) =
            tokio::time::timeout(self.timeout(), asking).await.or(Err(Error::RequestTimeoutError))??;
        let answer = serde_json::from_slice::<Value>(&body);
        if !status.is_success() {
            let message = answer.ok().and_then(|it| Some(it["message"].as_str()?.to_owned())).unwrap_or_default();
            return Err(Error::DockerResponseServerError { status_code: status.as_u16(), message });
        }
        let mut answer = answer?;
        if headers.contains_key(PODMAN_HEADER) {
            super::podman::as_docker_would(&mut answer);
        }
        Ok(serde_json::from_value(answer)?)
    }
}
