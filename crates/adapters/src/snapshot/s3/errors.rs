//! The one place that reads S3's errors. An answer may quote keys and tokens, so only its code is ever shown.

use object_store::client::{HttpError, HttpErrorKind};
use quorate_core::model::{Code, Diagnostic};

use super::login::KEYS_HINT;
use crate::util::chain;

#[derive(Debug)]
pub enum Failure {
    /// With the service's own code, if it gave one.
    Answer(u16, Option<String>),
    /// With the innermost cause.
    Unreached(String),
    Silent,
    NotS3,
}

impl From<HttpError> for Failure {
    fn from(error: HttpError) -> Self {
        Self::unreached(&error)
    }
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        if let Some(http) = chain(&error).find_map(|cause| cause.downcast_ref::<HttpError>()) {
            return Self::unreached(http);
        }
        // A failure that comes late, as in completing an upload, has the status 200.
        let text = error.to_string();
        match text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3)?.parse().ok()) {
            Some(status) => Self::answer(status, &text),
            None if text.contains("<Code>") => Self::answer(200, &text),
            None => Self::NotS3,
        }
    }
}

impl Failure {
    pub fn answer(status: u16, body: &str) -> Self {
        let code = body.split_once("<Code>").and_then(|(_, rest)| Some(rest.split_once("</Code>")?.0));
        let is_code =
            |code: &&str| code.len() <= 64 && code.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
        Self::Answer(status, code.filter(is_code).map(str::to_owned))
    }

    fn unreached(error: &HttpError) -> Self {
        let cause = chain(error).last().map(ToString::to_string).unwrap_or_default();
        if error.kind() == HttpErrorKind::Timeout { Self::Silent } else { Self::Unreached(cause) }
    }

    fn has_code(&self, wanted: &str) -> bool {
        matches!(self, Self::Answer(_, Some(code)) if code == wanted)
    }

    /// Whether the bucket is there and the object isn't.
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Answer(404, _)) && !self.has_code("NoSuchBucket")
    }

    /// Whether a lifecycle rule has moved the object to where it can't be read.
    pub fn is_archived(&self) -> bool {
        self.has_code("InvalidObjectState")
    }

    pub fn is_denied(&self) -> bool {
        self.has_code("AccessDenied")
    }

    /// A server whose certificate was refused has been reached.
    pub fn is_unreached(&self) -> bool {
        matches!(self, Self::Unreached(cause) if !cause.contains("certificate")) || matches!(self, Self::Silent)
    }

    /// Whether the same request is worth sending again at once.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Answer(429 | 500.., _) | Self::Unreached(_))
    }

    pub fn explain(&self, endpoint: &str) -> Diagnostic {
        match self {
            Self::Answer(status, code) => answered(*status, code.as_deref()),
            Self::Unreached(cause) => unreached(cause, endpoint),
            Self::Silent => failed(format!("can't reach {endpoint}: it doesn't answer")).hint(PROXY_HINT),
            Self::NotS3 => failed("the answer isn't one of S3's".into()).hint("check the endpoint and its port"),
        }
    }
}

const PROXY_HINT: &str = "if it can be reached only through a proxy, name that as `proxy` in s3backupconfig";

fn failed(message: String) -> Diagnostic {
    Diagnostic::new(Code::Snapshot, message)
}

fn answered(status: u16, code: Option<&str>) -> Diagnostic {
    let (what, hint) = match (code.unwrap_or_default(), status) {
        ("NoSuchBucket", _) => ("there is no such bucket", "create it, or correct bucket_name"),
        ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken", _) => {
            ("the keys were refused", KEYS_HINT)
        }
        ("RequestTimeTooSkewed", _) => ("the server's clock and this machine's are too far apart", "check the clocks"),
        ("InvalidObjectState", _) => {
            ("it is archived", "bring it back with `aws s3api restore-object`, and try again once that has ended")
        }
        ("AuthorizationHeaderMalformed" | "InvalidRegion", _) | (_, 301 | 307) => {
            ("the bucket is in another region", "set its region in s3backupconfig")
        }
        (code, _) if code.starts_with("KMS.") => {
            ("the bucket's encryption key can't be used", "check that key's state and policy")
        }
        (_, 401 | 403) => (
            "access was denied",
            "check the keys, and that they may list the bucket, get, put and delete its objects, and use its KMS key",
        ),
        ("", _) => return failed(format!("the server answered with status {status}")),
        (code, _) => return failed(format!("the server answered {code}")),
    };
    failed(code.map_or_else(|| format!("{what} (status {status})"), |code| format!("{what} ({code})"))).hint(hint)
}

fn unreached(cause: &str, endpoint: &str) -> Diagnostic {
    if ["UnknownIssuer", "BadSignature", "CaUsedAsEndEntity"].iter().any(|text| cause.contains(text)) {
        failed(format!("the certificate of {endpoint} is from a CA that isn't trusted"))
            .hint("give that CA, or the certificate itself if it is self-signed, as custom_ca in s3backupconfig")
    } else if cause.contains("certificate") {
        failed(format!("the certificate of {endpoint} was refused: {cause}"))
    } else if cause.contains("corrupt message") {
        failed(format!("{endpoint} doesn't speak HTTPS")).hint("check the endpoint's port; plain HTTP isn't supported")
    } else {
        failed(format!("can't reach {endpoint}: {cause}")).hint(PROXY_HINT)
    }
}
