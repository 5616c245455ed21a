//! The one error type.

use std::fmt;

use quorate_core::model::{Class, Code, Diagnostic};
use serde::Serialize;

use super::Applied;
use crate::config::{Invalid, Problem};

/// A failure or a refusal: what happened and where, and what to do.
#[derive(Clone, Debug, Serialize)]
pub struct Error {
    #[serde(flatten)]
    pub(crate) diagnostic: Diagnostic,
    /// Unknown to commands that never change anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) changed: Option<bool>,
    #[serde(skip)]
    pub(crate) applied: Option<Box<Applied>>,
}

impl Error {
    /// A stable word for the kind of error, such as `no-quorum`. Later releases may add more.
    pub fn code(&self) -> &'static str {
        self.diagnostic.code.word()
    }

    /// What to do about it.
    pub fn hints(&self) -> &[String] {
        &self.diagnostic.hints
    }

    /// Whether the cluster may have been changed before the error.
    pub fn changed(&self) -> bool {
        self.changed == Some(true)
    }

    /// What a run did before it failed. The endpoints may have changed even so.
    pub fn applied(&self) -> Option<&Applied> {
        self.applied.as_deref()
    }

    /// What the command line exits with: 1 for a failure, 2 for bad input, 3 for a refusal.
    pub fn exit_code(&self) -> u8 {
        match self.diagnostic.code.class() {
            Class::Usage if !self.changed() => 2,
            Class::Refused if !self.changed() => 3,
            _ => 1,
        }
    }

    /// Says that the cluster is as it was.
    pub(crate) fn unchanged(self) -> Self {
        Self { changed: Some(false), ..self }
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { diagnostic, changed: None, applied: None }
    }
}

/// A problem on one line, with its hint.
pub fn describe(problem: &Problem) -> String {
    problem.hint.as_ref().map_or_else(|| problem.to_string(), |hint| format!("{problem}; {hint}"))
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        let mut diagnostic = match invalid.errors.as_slice() {
            [only] => only.hint.iter().fold(Diagnostic::new(Code::BadFile, only.to_string()), Diagnostic::hint),
            all => {
                let file = all.first().map_or("the file", |problem| &problem.file);
                all.iter()
                    .map(describe)
                    .fold(Diagnostic::new(Code::BadFile, format!("{file} has {} errors", all.len())), Diagnostic::cause)
            }
        };
        // A warning often explains an error: a misspelt key is also a missing one.
        diagnostic.causes.extend(invalid.warnings.iter().map(|warning| format!("warning: {}", describe(warning))));
        diagnostic.into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.diagnostic.fmt(f)
    }
}

impl std::error::Error for Error {}
