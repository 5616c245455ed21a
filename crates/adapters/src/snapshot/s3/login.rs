//! Finds a bucket's credentials, in the order that AWS's own tools use.

use std::path::PathBuf;
use std::sync::Arc;

use object_store::StaticCredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential, AwsCredentialProvider};
use quorate_core::model::{Bucket, Code, Diagnostic, Secret};

use super::client::CALL_TIME;
use super::profile;
use crate::secrets;

pub const KEYS_HINT: &str =
    "set access_key and secret_key in s3backupconfig, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE";

/// The settings of a profile whose keys only AWS's own tools can get, and what it then uses.
const NEEDS_AWS_TOOLS: [(&str, &str); 5] = [
    ("sso_session", "single sign-on (SSO)"),
    ("sso_start_url", "single sign-on (SSO)"),
    ("login_session", "`aws login`"),
    ("role_arn", "a role"),
    ("credential_process", "a credential_process"),
];

/// Gives a variable's value, unless it is unset or empty.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keys {
    pub access_key: Secret,
    pub secret_key: Secret,
    /// Only keys that expire have one.
    pub token: Option<Secret>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Login {
    Keys(Keys),
    /// A role that the platform hands out, with the settings that say how. With none, the instance's.
    Role(Vec<(AmazonS3ConfigKey, String)>),
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Login {
    pub fn find(bucket: &Bucket, variable: Environment) -> Result<Self, Diagnostic> {
        if let Some((access_key, secret_key)) = &bucket.keys {
            let read = |source| secrets::read(source).map_err(|why| failed(format!("can't get the keys: {why}")));
            return Self::keys(read(access_key)?.expose(), read(secret_key)?.expose(), None);
        }
        match (variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY")) {
            (Some(access), Some(secret)) => return Self::keys(&access, &secret, variable("AWS_SESSION_TOKEN")),
            (None, None) => {}
            _ => return Err(failed("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set")),
        }
        Self::from_profile(variable)?.map_or_else(|| Self::role(variable), Ok)
    }

    fn keys(access_key: &str, secret_key: &str, token: Option<String>) -> Result<Self, Diagnostic> {
        let (access_key, secret_key) = (access_key.trim(), secret_key.trim());
        let token = token.map(|token| Secret::new(token.trim()));
        // They go into a header.
        let is_sound = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        if !is_sound(access_key) || token.as_ref().is_some_and(|token| !is_sound(token.expose())) {
            return Err(failed("the access key or its token is empty, or has a character that none can have"));
        }
        Ok(Self::Keys(Keys { access_key: Secret::new(access_key), secret_key: Secret::new(secret_key), token }))
    }

    fn from_profile(variable: Environment) -> Result<Option<Self>, Diagnostic> {
        let named = variable("AWS_PROFILE");
        let name = named.as_deref().unwrap_or("default");
        let files =
            [("AWS_SHARED_CREDENTIALS_FILE", "credentials"), ("AWS_CONFIG_FILE", "config")].map(|(setting, usual)| {
                let usual = || Some(PathBuf::from(variable("HOME")?).join(".aws").join(usual));
                let path = variable(setting).map(|path| secrets::expand_home(path.as_ref())).or_else(usual);
                let bytes = path.and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
                profile::settings(&crate::text::decode(&bytes), name)
            });
        for settings in &files {
            if let Some((access, secret)) = settings.get("aws_access_key_id").zip(settings.get("aws_secret_access_key"))
            {
                return Self::keys(access, secret, settings.get("aws_session_token").cloned()).map(Some);
            }
        }
        // A profile that was asked for, or that gets its keys in another way, must not quietly become some other identity.
        let why = match NEEDS_AWS_TOOLS.iter().find(|(key, _)| files.iter().any(|settings| settings.contains_key(*key)))
        {
            Some((_, way)) => format!("uses {way}, which Quorate can't follow"),
            None if named.is_some() => "has no keys".to_owned(),
            None => return Ok(None),
        };
        let export =
            format!("aws configure export-credentials --profile {} --format env", crate::util::shell_word(name));
        Err(failed(format!("the AWS profile {name:?} {why}"))
            .hint(format!("export its keys first: `eval \"$({export})\"`")))
    }

    fn role(variable: Environment) -> Result<Self, Diagnostic> {
        let settings = |names: &[&str]| -> Option<Vec<_>> {
            names.iter().map(|name| Some((name.to_lowercase().parse().ok()?, variable(name)?))).collect()
        };
        let ways: [&[&str]; 3] = [
            &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
            &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
            &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
        ];
        match ways.into_iter().find_map(settings) {
            Some(settings) => Ok(Self::Role(settings)),
            None if variable("AWS_EC2_METADATA_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true")) => {
                Err(failed("there are no keys for it").hint(KEYS_HINT))
            }
            None => Ok(Self::Role(Vec::new())),
        }
    }

    /// A role is asked for now, so that one which can't be had isn't mistaken for a bucket that can't be reached.
    pub async fn provider(self, region: &str) -> Result<AwsCredentialProvider, Diagnostic> {
        let settings = match self {
            Self::Role(settings) => settings,
            Self::Keys(Keys { access_key, secret_key, token }) => {
                let text = |secret: Secret| secret.expose().to_owned();
                let keys =
                    AwsCredential { key_id: text(access_key), secret_key: text(secret_key), token: token.map(text) };
                return Ok(Arc::new(StaticCredentialProvider::new(keys)));
            }
        };
        // Only a store can make a role's provider. It has its own HTTP client, so no bucket's proxy sees the role's keys.
        let builder = AmazonS3Builder::new().with_bucket_name("none").with_region(region);
        if let Ok(store) = settings.into_iter().fold(builder, |all, (key, value)| all.with_config(key, value)).build()
            && let Ok(Ok(_)) = tokio::time::timeout(CALL_TIME, store.credentials().get_credential()).await
        {
            return Ok(Arc::clone(store.credentials()));
        }
        Err(failed("there are no keys for it, and this machine got no AWS role").hint(KEYS_HINT))
    }
}

fn failed(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::Snapshot, message)
}
