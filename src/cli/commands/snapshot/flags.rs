//! Flags that several of the snapshot commands share.

use std::path::PathBuf;

use jiff::{SpanRelativeTo, Timestamp};
use quorate_adapters::snapshot::Identities;
use quorate_adapters::snapshot::changes::Point;
use quorate_core::model::{Bucket, Code, Diagnostic, Secret, SecretSource};

use crate::api::Cluster;
use crate::cli::Invocation;

#[derive(clap::Args)]
pub struct Keys {
    /// A file of age secret keys, for an encrypted snapshot
    #[arg(short, long, value_name = "FILE", env = "QUORATE_AGE_IDENTITY", hide_env_values = true)]
    identity: Vec<std::ffi::OsString>,
}

impl Keys {
    pub fn read(&self) -> Result<Identities, Diagnostic> {
        Identities::read(&self.identity.iter().map(PathBuf::from).collect::<Vec<_>>())
    }
}

/// A point in the recorded changes.
#[derive(clap::Args)]
#[group(id = "point", multiple = false)]
pub struct When {
    /// The data as it was at a time, such as 2026-01-02T03:04:05Z or "10m ago", or the `latest` that is recorded
    #[arg(long, value_name = "TIME", value_parser = time)]
    at: Option<Point>,
    /// The data as it was at a revision
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    revision: Option<u64>,
}

impl When {
    pub fn point(&self) -> Option<Point> {
        self.at.or(self.revision.map(Point::Revision))
    }
}

/// A time with no offset is refused, since a wrong guess at its zone would restore other data.
pub fn time(text: &str) -> Result<Point, &'static str> {
    let text = text.trim();
    let ago = || {
        let span = text.parse::<jiff::Span>().ok().filter(|_| text.ends_with(" ago"))?;
        Timestamp::now().checked_add(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?).ok()
    };
    let stated = || text.strip_suffix(" UTC").map_or_else(|| text.parse(), |rest| format!("{rest}Z").parse()).ok();
    match stated().or_else(ago) {
        Some(time) => Ok(Point::Time(time)),
        None if text == "latest" => Ok(Point::Latest),
        None if text.parse::<u64>().is_ok() => Err("for a revision, use `--revision`"),
        None if text.parse::<jiff::civil::DateTime>().is_ok() => {
            Err("end the time with Z for UTC, or its offset, such as +02:00")
        }
        None => Err("write it like 2026-01-02T03:04:05Z, \"10m ago\" or latest"),
    }
}

/// RKE's way to name a bucket. Its scripts pass empty values for what is unset.
#[derive(clap::Args)]
#[command(next_help_heading = "RKE's options for S3")]
pub struct S3 {
    /// Use the bucket that these flags name, in place of the file's
    #[arg(long = "s3")]
    is_used: bool,
    /// Its host and optional port [default: s3.amazonaws.com]
    #[arg(long = "s3-endpoint", value_name = "HOST")]
    endpoint: Option<String>,
    /// The endpoint's CA, as PEM
    #[arg(long = "s3-endpoint-ca", value_name = "FILE")]
    ca: Option<String>,
    /// The access key [default: the usual AWS settings]
    #[arg(long, value_name = "KEY")]
    access_key: Option<String>,
    /// The secret key. Other users of this machine can see a flag, so prefer the usual AWS settings
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    secret_key: Option<String>,
    /// The bucket
    #[arg(long, value_name = "NAME")]
    bucket_name: Option<String>,
    /// The bucket's region
    #[arg(long)]
    region: Option<String>,
    /// A folder in the bucket
    #[arg(long)]
    folder: Option<String>,
}

impl S3 {
    /// The bucket that the flags name, if they name one.
    pub fn bucket(&self, invocation: &Invocation) -> Result<Option<Bucket>, Diagnostic> {
        let usage = |message: &str| Diagnostic::new(Code::Usage, message);
        let Self { endpoint, ca, access_key, secret_key, bucket_name, region, folder, .. } = self;
        let flags = [endpoint, ca, access_key, secret_key, bucket_name, region, folder];
        let flags = flags.map(|flag| flag.clone().filter(|text| !text.is_empty()));
        if !self.is_used {
            if flags.iter().any(Option::is_some) {
                invocation.warn("without --s3, the other flags for S3 do nothing");
            }
            return Ok(None);
        }
        let [endpoint, ca, access_key, secret_key, name, region, folder] = flags;
        if access_key.is_some() != secret_key.is_some() {
            return Err(usage("--access-key and --secret-key go together"));
        }
        let endpoint = endpoint.as_deref().unwrap_or("s3.amazonaws.com");
        if endpoint.starts_with("http://") {
            return Err(usage("S3 is reached only over HTTPS").hint("give --s3-endpoint a host and an optional port"));
        }
        let read = |path: String| {
            quorate_adapters::text::read(&path).map_err(|error| usage(&format!("can't read {path}: {error}")))
        };
        let inline = |text| SecretSource::Inline(Secret::new(text));
        Ok(Some(Bucket {
            endpoint: endpoint.trim_start_matches("https://").trim_end_matches('/').to_owned(),
            name: name.ok_or_else(|| usage("--s3 needs --bucket-name"))?,
            region,
            folder: folder.unwrap_or_default().trim_matches('/').to_owned(),
            keys: access_key.map(inline).zip(secret_key.map(inline)),
            ca: ca.map(read).transpose()?,
            proxy: None,
        }))
    }

    /// Puts that bucket in place of the file's, for snapshots that this command saves or reads.
    pub fn apply(&self, cluster: &mut Cluster, invocation: &Invocation) -> Result<(), Diagnostic> {
        cluster.target.other_bucket = self.bucket(invocation)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_a_zone_or_counts_back_from_now() {
        let expected = Ok(Point::Time("2026-01-02T03:04:05Z".parse().unwrap()));
        for text in ["2026-01-02T03:04:05Z", " 2026-01-02 05:04:05+02:00", "2026-01-02 03:04:05 UTC"] {
            assert_eq!(time(text), expected, "{text}");
        }
        let Ok(Point::Time(then)) = time("1d 2h ago") else { panic!() };
        assert_eq!(Timestamp::now().duration_since(then).as_hours(), 26);
        assert_eq!(time("latest"), Ok(Point::Latest));
        for (text, advice) in [("2026-01-02 03:04:05", "offset"), ("1234", "--revision"), ("10m", "ago"), ("", "ago")] {
            assert!(time(text).unwrap_err().contains(advice), "{text}");
        }
    }
}
