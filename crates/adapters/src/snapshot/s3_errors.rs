//! The one place that reads S3's errors. An answer may quote keys and tokens, so only its code is ever shown.

use object_store::Error;
use object_store::client::{HttpError, HttpErrorKind};
use quorate_core::model::{Code, Diagnostic};

use super::aws::KEYS_HINT;
use crate::util::chain;

/// Whether the bucket is there and the object isn't.
pub fn is_missing(error: &Error) -> bool {
    matches!(error, Error::NotFound { .. }) && code(&error.to_string()) != Some("NoSuchBucket")
}

fn code(text: &str) -> Option<&str> {
    let code = text.split_once("<Code>")?.1.split_once("</Code>")?.0;
    (code.len() <= 64 && code.bytes().all(|byte| byte.is_ascii_alphanumeric())).then_some(code)
}

pub fn explain(error: &Error, endpoint: &str) -> Diagnostic {
    let failed = |message: String| Diagnostic::new(Code::Snapshot, message);
    let text = error.to_string();
    if let Some(http) = chain(error).find_map(|cause| cause.downcast_ref::<HttpError>()) {
        let cause = chain(http).last().map(ToString::to_string).unwrap_or_default();
        return unreached(http.kind(), &cause, endpoint);
    }
    let status = text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3)?.parse::<u16>().ok());
    match (code(&text), status) {
        (Some("NoSuchBucket"), _) => failed("there is no such bucket".into()).hint("create it, or correct bucket_name"),
        (Some(code @ ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken")), _) => {
            failed(format!("the keys were refused ({code})")).hint(KEYS_HINT)
        }
        (Some("RequestTimeTooSkewed"), _) => {
            failed("the server's clock and this machine's are too far apart".into()).hint("check the clocks")
        }
        (Some("AuthorizationHeaderMalformed" | "PermanentRedirect" | "InvalidRegion"), _) => wrong_region(),
        (_, Some(401 | 403)) => failed("access was denied".into())
            .hint("check the keys, and that they may list the bucket and get, put and delete its objects"),
        (Some(code), _) => failed(format!("the server answered {code}")),
        (None, Some(status)) => failed(format!("the server answered with status {status}")),
        (None, None) if text.contains("redirect") => wrong_region(),
        (None, None) => failed("the answer isn't one of S3's".into()).hint("check the endpoint and its port"),
    }
}

fn wrong_region() -> Diagnostic {
    Diagnostic::new(Code::Snapshot, "the bucket is in another region").hint("set its region in s3backupconfig")
}

fn unreached(kind: HttpErrorKind, cause: &str, endpoint: &str) -> Diagnostic {
    let failed = |message: String| Diagnostic::new(Code::Snapshot, message);
    if ["UnknownIssuer", "BadSignature", "not trusted"].iter().any(|text| cause.contains(text)) {
        failed(format!("the certificate of {endpoint} is from a CA that isn't trusted"))
            .hint("give that CA as custom_ca in s3backupconfig")
    } else if cause.contains("certificate") {
        failed(format!("the certificate of {endpoint} was refused: {cause}"))
    } else if cause.contains("corrupt message") {
        failed(format!("{endpoint} doesn't speak HTTPS")).hint("check the endpoint's port; plain HTTP isn't supported")
    } else if kind == HttpErrorKind::Timeout {
        silent(endpoint)
    } else {
        failed(format!("can't reach {endpoint}: {cause}"))
    }
}

pub fn silent(endpoint: &str) -> Diagnostic {
    Diagnostic::new(Code::Snapshot, format!("can't reach {endpoint}: it doesn't answer"))
}
