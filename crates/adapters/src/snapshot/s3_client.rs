//! Makes the client for a bucket: its address, region, trust and patience.

use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, resolve_bucket_region};
use object_store::{Certificate, ClientOptions, RetryConfig};
use quorate_core::model::{Address, Bucket, Code, Diagnostic};

use super::aws::{KEYS_HINT, Login, variable};
use crate::util::chain;

/// AWS's address for every region.
const AWS: &str = "s3.amazonaws.com";
/// For a request that moves no snapshot, with its retries.
pub const CALL_TIME: Duration = Duration::from_secs(40);

pub async fn connect(bucket: &Bucket, stall: Duration) -> Result<AmazonS3, Diagnostic> {
    let is_word = |text: &str| {
        text.starts_with(|it: char| it.is_ascii_alphanumeric())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:".contains(&byte))
    };
    if !is_word(&bucket.name) {
        return Err(usage("that isn't a bucket's name"));
    }
    if !is_host(&bucket.endpoint) {
        return Err(usage("the endpoint must be a host and an optional port"));
    }
    let (login, options) = (Login::find(bucket, &variable)?, options(bucket, stall)?);
    let region = region(bucket, &options).await;
    if !is_word(&region) {
        return Err(usage(format!("{region:?} isn't a region")));
    }
    let retry = RetryConfig { max_retries: 2, retry_timeout: stall, ..RetryConfig::default() };
    let builder = AmazonS3Builder::new().with_client_options(options).with_retry(retry).with_disable_bulk_delete(true);
    let builder = builder.with_bucket_name(&bucket.name).with_region(region);
    let builder = if bucket.endpoint == AWS {
        // AWS's certificate covers one label, so a name with dots goes in the path.
        builder.with_virtual_hosted_style_request(!bucket.name.contains('.'))
    } else {
        builder.with_endpoint(format!("https://{}", bucket.endpoint))
    };
    let client = login.apply(builder).build().map_err(|error| {
        let cause = chain(&error).last().map(ToString::to_string).unwrap_or_default();
        Diagnostic::new(Code::Snapshot, format!("can't set up HTTPS: {cause}"))
            .hint("install the system's CA certificates, or give the endpoint's CA as custom_ca")
    })?;
    // Asked for now, a role that can't be had isn't mistaken for a bucket that can't be reached.
    match tokio::time::timeout(CALL_TIME, client.credentials().get_credential()).await {
        Ok(Ok(_)) => Ok(client),
        _ => Err(Diagnostic::new(Code::Snapshot, "there are no keys for it, and this machine got no AWS role")
            .hint(KEYS_HINT)),
    }
}

fn is_host(endpoint: &str) -> bool {
    let is_sound = |host: &str| match host.parse() {
        Ok(Address::Ip(ip)) => ip.is_ipv6() == host.starts_with('['),
        other => other.is_ok(),
    };
    match endpoint.rsplit_once(':').filter(|_| !endpoint.ends_with(']')) {
        Some((host, port)) => is_sound(host) && !port.starts_with('+') && port.parse::<u16>().is_ok(),
        None => is_sound(endpoint),
    }
}

fn options(bucket: &Bucket, stall: Duration) -> Result<ClientOptions, Diagnostic> {
    // A download may take any time while it moves.
    let options = ClientOptions::new().with_timeout_disabled().with_read_timeout(stall);
    let Some(pem) = &bucket.ca else { return Ok(options) };
    let certificates = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|all| !all.is_empty());
    let certificates = certificates.ok_or_else(|| usage("the custom CA isn't a certificate in PEM"))?;
    Ok(certificates.into_iter().fold(options, ClientOptions::with_root_certificate))
}

async fn region(bucket: &Bucket, options: &ClientOptions) -> String {
    let mut region = bucket.region.clone().or_else(|| region_in(&bucket.endpoint));
    // RKE's files often name none, because RKE asks AWS.
    if region.is_none() && bucket.endpoint == AWS {
        let asking = tokio::time::timeout(CALL_TIME, resolve_bucket_region(&bucket.name, options));
        region = asking.await.ok().and_then(Result::ok);
    }
    let usual = || variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"));
    region.or_else(usual).unwrap_or_else(|| "us-east-1".to_owned())
}

/// The region in one of AWS's own addresses, such as `s3.eu-west-1.amazonaws.com` or `s3-eu-west-1.amazonaws.com`.
pub fn region_in(endpoint: &str) -> Option<String> {
    let labels = endpoint.split_once(".amazonaws.com")?.0.rsplit('.');
    let mut labels = labels.map(|label| label.trim_start_matches("s3-").trim_start_matches("fips-"));
    let is_region = |label: &&str| label.matches('-').count() >= 2 && label.ends_with(|it: char| it.is_ascii_digit());
    labels.find(is_region).map(str::to_owned)
}

fn usage(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::Usage, message)
}
