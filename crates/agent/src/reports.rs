//! What a scheduler says of itself. Its image may be of another release than the Quorate that reads this.

use quorate_adapters::snapshot::changes::{History, Span};
use quorate_adapters::util::{Unreadable, from_versioned, to_versioned};
use quorate_core::model::{ClusterId, Code, Diagnostic, EtcdClusterId};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

/// How a scheduler is doing. Times are seconds since 1970, by its host's clock. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub started: i64,
    /// The newest good snapshot on the host.
    pub last_snapshot: Option<Made>,
    /// The cluster's newest scheduled snapshot in the bucket, whichever member sent it.
    pub last_upload: Option<Made>,
    /// Why the last try on the host failed. A success clears it.
    pub snapshot_error: Option<Failure>,
    /// The same for the bucket.
    pub upload_error: Option<Failure>,
    /// The newest spans that the host can restore.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spans: Vec<Recorded>,
    /// The newest changes that it has sent to the bucket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uploaded: Option<Uploaded>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_gap: Option<Gap>,
    /// Why changes aren't being recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recording_error: Option<Failure>,
    /// Why they don't reach the bucket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror_error: Option<Failure>,
}

/// A [`Span`]. Unlike the other times, its own are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recorded {
    cluster: ClusterId,
    etcd_cluster_id: EtcdClusterId,
    first: u64,
    last: u64,
    from_ms: i64,
    until_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Uploaded {
    pub revision: u64,
    pub until: i64,
}

/// Revisions that were compacted before they could be recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub first: u64,
    pub last: u64,
    pub at: i64,
}

impl Recorded {
    pub fn of(&Span { history, first, last, from, until }: &Span) -> Self {
        Self { cluster: history.cluster, etcd_cluster_id: history.etcd, first, last, from_ms: from, until_ms: until }
    }

    pub fn span(self) -> Span {
        let Self { cluster, etcd_cluster_id: etcd, first, last, from_ms: from, until_ms: until } = self;
        Span { history: History { cluster, etcd }, first, last, from, until }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Made {
    pub name: String,
    pub at: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    pub at: i64,
}

impl Progress {
    pub fn read(bytes: &[u8]) -> Result<Self, Unreadable> {
        from_versioned(FORMAT, bytes)
    }

    pub fn to_json(&self) -> String {
        to_versioned(FORMAT, self)
    }
}

/// What `quorate scheduler --check` prints. With no message, all is well.
#[derive(Default, Serialize, Deserialize)]
struct Verdict {
    message: Option<String>,
    causes: Vec<String>,
    hints: Vec<String>,
}

pub fn write_verdict(result: Result<(), Diagnostic>) -> String {
    let verdict = result.err().map(|it| Verdict { message: Some(it.message), causes: it.causes, hints: it.hints });
    to_versioned(FORMAT, &verdict.unwrap_or_default())
}

/// `None` if the text is no verdict.
pub fn read_verdict(text: &str) -> Option<Result<(), Diagnostic>> {
    let Verdict { message, causes, hints } = from_versioned(FORMAT, text.as_bytes()).ok()?;
    Some(message.map_or(Ok(()), |message| Err(Diagnostic { code: Code::Schedule, message, causes, hints })))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_status_reads_and_writes_back_alike() {
        let fixture = include_str!("../../../tests/fixtures/scheduler/status-1.json");
        assert_eq!(Progress::read(fixture.as_bytes()).unwrap().to_json(), fixture);
        assert_eq!(Progress::read(br#"{"format": 2}"#), Err(Unreadable::Newer(2)));
    }

    #[test]
    fn only_a_whole_verdict_passes() {
        let fixture = include_str!("../../../tests/fixtures/scheduler/verdict-1.json");
        assert_eq!(write_verdict(read_verdict(fixture).unwrap()), fixture);
        assert_eq!(read_verdict(&write_verdict(Ok(()))), Some(Ok(())));
        for text in ["", "ok", "{}", r#"{"format": 1}"#] {
            assert_eq!(read_verdict(text), None);
        }
    }
}
