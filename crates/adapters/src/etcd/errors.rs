//! The one place that reads etcd's error texts.

use quorate_core::model::{Code, Diagnostic};

use crate::net::TcpError;
use crate::util::chain;

/// How a membership call failed.
#[derive(Debug)]
pub enum CallError {
    /// etcd isn't ready for it, or it may have committed after all. Only another observation can tell.
    Unsettled(Diagnostic),
    Final(Diagnostic),
}

/// Refusals that are part of any change of members, each with what is being waited for.
const PAUSES: [(&str, &str); 2] = [
    ("unhealthy cluster", "etcd changes its members only once they have all been connected for 5s"),
    ("in sync with leader", "the learner is catching up"),
];

impl CallError {
    pub(super) fn of(diagnostic: Diagnostic) -> Self {
        let text = &diagnostic.message;
        let is_invalid = ["URLs are invalid", "downgrade target version"].iter().any(|sign| text.contains(sign));
        // An earlier call for the same user may have committed after all.
        let is_denied = says_denied(text) && !text.contains("name already exists");
        let is_final = is_invalid || is_denied || says_full(text);
        match PAUSES.iter().find(|(sign, _)| text.contains(sign)) {
            _ if is_final => Self::Final(diagnostic),
            Some((_, words)) => Self::Unsettled(Diagnostic::new(diagnostic.code, *words)),
            None => Self::Unsettled(diagnostic),
        }
    }

    /// For an add this text may mean that our own earlier call committed. For an update it can't.
    pub(super) fn final_if_url_is_taken(self) -> Self {
        match self {
            Self::Unsettled(diagnostic) if diagnostic.message.contains("Peer URLs already exists") => {
                Self::Final(diagnostic)
            }
            other => other,
        }
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is passed to map_err")]
pub fn explain(error: etcd_client::Error) -> Diagnostic {
    let etcd_client::Error::GRpcStatus(status) = &error else {
        return Diagnostic::new(Code::Etcd, error.to_string());
    };
    match chain(status).find_map(|cause| cause.downcast_ref::<TcpError>()) {
        Some(TcpError::Refused) => return Diagnostic::new(Code::Etcd, "etcd isn't listening on its client port"),
        Some(TcpError::Prohibited) => return forwarding_prohibited(),
        Some(TcpError::Failed(why)) => {
            return Diagnostic::new(Code::Unreachable, format!("can't connect to etcd: {why}"));
        }
        None => {}
    }
    // A TLS alert shows only in the innermost cause.
    let cause = chain(status).skip(1).last().map_or_else(|| status.message().to_owned(), ToString::to_string);
    if cause.contains("InternalError") {
        Diagnostic::new(Code::KeysUnreadable, "etcd can't read its certificate or key")
    } else if cause.contains("not valid yet") || cause.contains("xpired") {
        Diagnostic::new(Code::Etcd, format!("TLS failed: {cause}"))
            .hint("see `quorate cert check`, and check the clocks here and on the host")
    } else {
        Diagnostic::new(Code::Etcd, format!("etcd says: {}", cause.trim_start_matches("etcdserver: ")))
    }
}

/// Quorate reaches etcd only through sshd.
pub fn forwarding_prohibited() -> Diagnostic {
    Diagnostic::new(Code::Unreachable, TcpError::Prohibited.to_string())
        .hint("set `AllowTcpForwarding local` for this user in sshd_config, and reload sshd")
}

/// What a failed login says of etcd's authentication. It looks for the user only while that is on.
pub fn says_auth_is_on(diagnostic: &Diagnostic) -> Option<bool> {
    let words = [("authentication failed", true), ("no password user", true), ("authentication is not enabled", false)];
    words.into_iter().find(|(text, _)| diagnostic.message.contains(text)).map(|(_, is_on)| is_on)
}

/// Whether a reply of the v2 or v3 API asks for a login.
pub fn says_denied(text: &str) -> bool {
    ["user name", "permission denied", "401 Unauthorized"].iter().any(|sign| text.contains(sign))
}

/// Whether a call failed because its user or role doesn't exist.
pub fn says_no_such_name(text: &str) -> bool {
    text.contains("name not found")
}

pub fn says_full(text: &str) -> bool {
    text.contains("space exceeded")
}

/// Whether a call failed because its revision's history is gone already.
pub fn says_compacted(diagnostic: &Diagnostic) -> bool {
    diagnostic.message.contains("required revision has been compacted")
}

/// Whether a call failed because the member hasn't reached its revision.
pub fn says_future(diagnostic: &Diagnostic) -> bool {
    diagnostic.message.contains("required revision is a future revision")
}

/// Whether a transaction has more operations or bytes than the member takes.
pub fn says_too_large(diagnostic: &Diagnostic) -> bool {
    ["too many operations", "request is too large", "larger than max"].iter().any(|it| diagnostic.message.contains(it))
}

pub fn says_no_such_lease(diagnostic: &Diagnostic) -> bool {
    diagnostic.message.contains("lease not found")
}

/// The alarm in one of a status's errors, such as `memberID:1 alarm:NOSPACE`.
pub fn alarm(error: &str) -> Option<String> {
    error.split_once("alarm:")?.1.split_whitespace().next().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn called(message: &str) -> CallError {
        CallError::of(explain(etcd_client::Error::GRpcStatus(tonic::Status::unavailable(format!(
            "etcdserver: {message}"
        )))))
    }

    #[test]
    fn only_a_plain_refusal_is_final() {
        for message in ["unhealthy cluster", "request timed out", "Peer URLs already exists", "member not found"] {
            assert!(matches!(called(message), CallError::Unsettled(_)), "{message}");
        }
        assert!(matches!(called("permission denied"), CallError::Final(_)));
        assert!(matches!(called("Peer URLs already exists").final_if_url_is_taken(), CallError::Final(_)));
    }

    #[test]
    fn alarms_are_told_from_other_errors() {
        assert_eq!(alarm("memberID:13803658152347727308 alarm:NOSPACE ").as_deref(), Some("NOSPACE"));
        assert_eq!(alarm("etcdserver: no leader"), None);
    }
}
