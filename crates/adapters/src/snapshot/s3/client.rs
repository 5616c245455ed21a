//! Finds the way to a bucket: its proxy, its region and the form of its address.

use std::time::Duration;

use object_store::RetryConfig;
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsCredentialProvider};
use quorate_core::model::{Address, Bucket, Code, Diagnostic};

use super::errors::Failure;
use super::https::Https;
use super::login::{Login, variable};
use super::objects::RETRIES;
use crate::secrets;

/// AWS's address for every region.
const AWS: &str = "s3.amazonaws.com";
/// For a request that moves no snapshot, with its retries.
pub const CALL_TIME: Duration = Duration::from_secs(40);

pub struct Client {
    pub store: AmazonS3,
    pub https: Https,
    /// The bucket's own, with no slash at its end.
    pub url: String,
    pub region: String,
}

/// One way to address a bucket.
#[derive(Clone)]
struct Route {
    https: Https,
    endpoint: String,
    region: String,
    is_virtual_hosted: bool,
}

/// Tries the way that the settings give, and then what its failure suggests.
pub async fn connect(bucket: &Bucket, stall: Duration) -> Result<Client, Diagnostic> {
    let usual = || variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"));
    let region = bucket.region.clone().or_else(|| region_in(&bucket.endpoint)).or_else(usual);
    let region = region.unwrap_or_else(|| "us-east-1".to_owned());
    if !is_word(&bucket.name) {
        return Err(usage("that isn't a bucket's name"));
    }
    if !is_host(&bucket.endpoint) {
        return Err(usage("the endpoint must be a host and an optional port"));
    }
    if !is_word(&region) {
        return Err(usage(format!("{region:?} isn't a region")));
    }
    let https = Https::new(bucket.ca.as_deref(), None, stall)?;
    let keys = Login::find(bucket, &variable)?.provider(&region).await?;
    let attempt = async |route: &Route| {
        let client = route.client(&bucket.name, &keys, stall)?;
        let prefix = format!("{}/.quorate-probe", bucket.folder);
        let listing = tokio::time::timeout(CALL_TIME, client.list(prefix.trim_start_matches('/'))).await;
        Ok::<_, Diagnostic>((client, listing.unwrap_or(Err(Failure::Silent)).err()))
    };

    // AWS's certificate covers one label, so a name with dots goes in the path.
    let is_virtual_hosted = bucket.endpoint == AWS && !bucket.name.contains('.');
    let mut route = Route { https, endpoint: bucket.endpoint.clone(), region, is_virtual_hosted };
    let (mut client, mut failure) = attempt(&route).await?;
    if let Some(proxy) = bucket.proxy.as_ref().filter(|_| failure.as_ref().is_some_and(Failure::is_unreached)) {
        let url = secrets::read(proxy).map_err(|why| usage(format!("can't get the proxy: {why}")))?;
        route.https = Https::new(bucket.ca.as_deref(), Some(&url), stall)?;
        (client, failure) = attempt(&route).await?;
        if let Some(Failure::Unreached(cause)) = &mut failure {
            *cause = format!("neither directly nor through the proxy: {cause}");
        }
    }
    if let Some(region) = route.https.region().filter(|it| failure.is_some() && *it != route.region && is_word(it)) {
        if let Some(named) = region_in(&route.endpoint) {
            route.endpoint = route.endpoint.replace(&named, &region);
        }
        route.region = region;
        (client, failure) = attempt(&route).await?;
    }
    let Some(failure) = failure else { return Ok(client) };
    let has_name = !bucket.endpoint.starts_with('[') && bucket.endpoint.contains(char::is_alphabetic);
    if has_name
        && !route.is_virtual_hosted
        && !matches!(failure, Failure::Silent)
        && let (client, None) = attempt(&Route { is_virtual_hosted: true, ..route }).await?
    {
        return Ok(client);
    }
    // Keys that may not list can still do the rest.
    if failure.is_denied() { Ok(client) } else { Err(failure.explain(&bucket.endpoint)) }
}

impl Route {
    fn client(&self, name: &str, keys: &AwsCredentialProvider, stall: Duration) -> Result<Client, Diagnostic> {
        let Self { https, endpoint, region, is_virtual_hosted } = self.clone();
        let host = if endpoint == AWS { format!("s3.{region}.amazonaws.com") } else { endpoint };
        let url = if is_virtual_hosted { format!("https://{name}.{host}") } else { format!("https://{host}/{name}") };
        let retry = RetryConfig { max_retries: RETRIES, retry_timeout: stall, ..RetryConfig::default() };
        let builder = AmazonS3Builder::new().with_http_connector(https.clone()).with_credentials(keys.clone());
        let builder =
            builder.with_retry(retry).with_disable_bulk_delete(true).with_bucket_name(name).with_region(&region);
        // This has the builder take the address as it is, whichever form it has.
        let store = builder.with_virtual_hosted_style_request(true).with_endpoint(&url).build();
        Ok(Client { store: store.map_err(|_| usage(format!("{url} isn't a bucket's address")))?, https, url, region })
    }
}

fn is_word(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:".contains(&byte))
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
