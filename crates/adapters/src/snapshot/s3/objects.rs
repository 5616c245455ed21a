//! Lists and reads objects by their exact keys.
//!
//! `object_store` can't name a key with an empty part, such as the `etcd//NAME.zip` that RKE writes for `folder: etcd/`, and
//! fails a whole listing that has one.

use object_store::RetryConfig;
use object_store::aws::AwsAuthorizer;
use object_store::client::{HttpRequestBody, HttpResponse, HttpService};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::client::Client;
use super::errors::Failure;

/// What a signature wants encoded in a query, and in a path.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
pub const RETRIES: usize = 2;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Object {
    pub key: String,
    pub size: u64,
    pub last_modified: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    /// The bucket's. A page of something else has none.
    #[serde(rename = "Name")]
    _name: String,
    #[serde(default)]
    contents: Vec<Object>,
    next_continuation_token: Option<String>,
}

impl Client {
    /// The objects whose keys begin so, and have no further slash.
    pub async fn list(&self, prefix: &str) -> Result<Vec<Object>, Failure> {
        let (mut all, mut after) = (Vec::new(), String::new());
        loop {
            let query = format!("?{after}delimiter=%2F&list-type=2&prefix={}", utf8_percent_encode(prefix, IN_QUERY));
            let xml = self.ask(&query).await?.into_body().bytes().await?;
            let page: Page = quick_xml::de::from_reader(&*xml).map_err(|_| Failure::NotS3)?;
            all.extend(page.contents);
            let Some(token) = page.next_continuation_token.filter(|token| !token.is_empty()) else { return Ok(all) };
            after = format!("continuation-token={}&", utf8_percent_encode(&token, IN_QUERY));
        }
    }

    pub async fn get(&self, key: &str) -> Result<HttpResponse, Failure> {
        self.ask(&format!("/{}", utf8_percent_encode(key, IN_PATH))).await
    }

    async fn ask(&self, rest: &str) -> Result<HttpResponse, Failure> {
        for _ in 0..RETRIES {
            match self.ask_once(rest).await {
                Err(failure) if failure.may_pass() => {
                    tokio::time::sleep(RetryConfig::default().backoff.init_backoff).await;
                }
                result => return result,
            }
        }
        self.ask_once(rest).await
    }

    async fn ask_once(&self, rest: &str) -> Result<HttpResponse, Failure> {
        let request = http::Request::get(format!("{}{rest}", self.url)).body(HttpRequestBody::empty());
        let (mut request, keys) =
            (request.map_err(|_| Failure::NotS3)?, self.store.credentials().get_credential().await?);
        AwsAuthorizer::new(&keys, "s3", &self.region).try_authorize(&mut request, None)?;
        let response = self.https.call(request).await?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => {
                Err(Failure::answer(status.as_u16(), &String::from_utf8_lossy(&response.into_body().bytes().await?)))
            }
        }
    }
}
