//! The keys of `s3backupconfig`.

use quorate_core::model::{Address, Bucket};
use schemars::JsonSchema;
use serde::Deserialize;
use x509_parser::pem::Pem;

use super::file::{At, Key};
use super::problem::{Report, quoted};
use super::schema::SecretValue;

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
pub struct S3 {
    /// Host and optional port. It is reached over HTTPS.
    pub endpoint: Key<String>,
    /// A bucket that exists already.
    pub bucket_name: Key<String>,
    /// The bucket's region.
    pub region: Key<String>,
    /// A prefix for the objects' names.
    pub folder: Key<String>,
    /// The access key, or where to find it.
    pub access_key: Key<SecretValue>,
    /// The secret key, or where to find it.
    pub secret_key: Key<SecretValue>,
    /// The endpoint's CA certificate, or its own if that is self-signed, as PEM text.
    pub custom_ca: Key<String>,
    /// The URL of a proxy, or where to find it. It is used by each machine that can't reach the endpoint otherwise.
    pub proxy: Key<SecretValue>,
}

pub fn read(s3: &At<S3>, report: &mut Report) -> Option<Bucket> {
    if s3.value == S3::default() {
        return None;
    }
    for (key, _) in [("endpoint", &s3.endpoint), ("bucket_name", &s3.bucket_name)].iter().filter(|it| it.1.is_none()) {
        report.error(s3.line, format!("`s3backupconfig` has no `{key}`"));
    }
    if s3.access_key.is_some() != s3.secret_key.is_some() {
        report.error(s3.line, "`s3backupconfig` has only one of `access_key` and `secret_key`").hint("set both");
    }
    let keys = s3.access_key.as_ref().zip(s3.secret_key.as_ref());
    Some(Bucket {
        endpoint: s3.endpoint.as_ref().map(|text| endpoint(text, report)).unwrap_or_default(),
        name: s3.bucket_name.as_ref().map(|text| word("bucket_name", text, report)).unwrap_or_default(),
        region: s3.region.as_ref().map(|text| word("region", text, report)),
        folder: s3.folder.as_ref().map(|text| folder(text, report)).unwrap_or_default(),
        keys: keys.map(|(access, secret)| (access.0.clone(), secret.0.clone())),
        ca: s3.custom_ca.as_ref().map(|text| certificates(text, report)),
        proxy: s3.proxy.as_ref().map(|proxy| proxy.0.clone()),
    })
}

fn endpoint(text: &At<String>, report: &mut Report) -> String {
    let lower = text.to_ascii_lowercase();
    let place = lower.strip_prefix("https://").unwrap_or(&lower).trim_end_matches('/');
    let is_place = |url: String| matches!(Address::of_url(&url), Some((_, 1..)));
    if lower.starts_with("http://") {
        report
            .error(text.line, "`endpoint` asks for HTTP, and buckets are reached only over HTTPS")
            .hint("give the server a certificate, and put its CA in `custom_ca`");
    } else if place.parse::<std::net::Ipv6Addr>().is_ok() {
        return format!("[{place}]");
    } else if place.contains(['/', '@'])
        || !is_place(format!("https://{place}")) && !is_place(format!("https://{place}:443"))
    {
        report
            .error(text.line, format!("`endpoint` is {}, not a host with an optional port", quoted(text)))
            .hint("write it like s3.amazonaws.com or minio.example.com:9000");
    }
    place.to_owned()
}

/// A name that goes into URLs and signatures as it stands.
fn word(key: &str, text: &At<String>, report: &mut Report) -> String {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if !is_plain || text.len() > 255 || !text.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        report
            .error(text.line, format!("`{key}` is {}, which is not a name", quoted(text)))
            .hint("use letters, digits, `.`, `_` and `-`; a path within the bucket goes in `folder`");
    }
    text.value.clone()
}

fn folder(text: &At<String>, report: &mut Report) -> String {
    let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if parts.contains(&"..") || text.contains(char::is_control) || text.len() > 768 {
        report.error(text.line, "`folder` must be one line of at most 768 bytes, with no `..`");
    }
    parts.join("/")
}

fn certificates(text: &At<String>, report: &mut Report) -> String {
    let blocks: Result<Vec<_>, _> = Pem::iter_from_buffer(text.as_bytes()).collect();
    if !blocks.is_ok_and(|blocks| !blocks.is_empty() && blocks.iter().all(|block| block.parse_x509().is_ok())) {
        report
            .error(text.line, "`custom_ca` must hold certificates in PEM, and nothing else")
            .hint("write `custom_ca: |` and indent the certificate's lines beneath it; a file's name won't do");
    }
    format!("{}\n", text.value)
}
