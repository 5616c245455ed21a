//! Finds a bucket's credentials, in the order that AWS's own tools use.

use std::path::PathBuf;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use quorate_core::model::{Bucket, Code, Diagnostic, Secret};

use super::profile;
use crate::secrets;

pub const KEYS_HINT: &str =
    "set access_key and secret_key in s3backupconfig, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE";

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
        for (setting, usual) in [("AWS_SHARED_CREDENTIALS_FILE", "credentials"), ("AWS_CONFIG_FILE", "config")] {
            let usual = || Some(PathBuf::from(variable("HOME")?).join(".aws").join(usual));
            let path = variable(setting).map(|path| secrets::expand_home(path.as_ref())).or_else(usual);
            let bytes = path.and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
            let mut settings = profile::settings(&crate::text::decode(&bytes), name);
            let token = settings.remove("aws_session_token");
            if let Some((access, secret)) = settings.get("aws_access_key_id").zip(settings.get("aws_secret_access_key"))
            {
                return Self::keys(access, secret, token).map(Some);
            }
        }
        // A profile that was asked for by name must not quietly become some other identity.
        named.map_or(Ok(None), |name| {
            Err(failed(format!("the AWS profile {name:?} has no keys"))
                .hint("for single sign-on or a role, run `eval \"$(aws configure export-credentials --format env)\"`"))
        })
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

    pub fn apply(self, builder: AmazonS3Builder) -> AmazonS3Builder {
        match self {
            Self::Keys(Keys { access_key, secret_key, token }) => {
                let builder = builder.with_access_key_id(access_key.expose());
                let builder = builder.with_secret_access_key(secret_key.expose());
                token.iter().fold(builder, |builder, token| builder.with_token(token.expose()))
            }
            Self::Role(settings) => settings.into_iter().fold(builder, |all, (key, value)| all.with_config(key, value)),
        }
    }
}

fn failed(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::Snapshot, message)
}
