//! What a scheduler says of itself. Its image may be of another release than the Quorate that reads this.

use quorate_adapters::util::{Unreadable, from_versioned, to_versioned};
use quorate_core::model::{Code, Diagnostic};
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
