//! Errors and warnings about a file, and the rules for showing its text in them.

use std::fmt;

use quorate_adapters::text::escape;

/// One thing that is wrong with a file. It never holds a secret or a control character.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub file: String,
    /// Counted from 1.
    pub line: Option<usize>,
    pub message: String,
    /// What to do about it. `Display` leaves this out.
    pub hint: Option<String>,
}

impl Problem {
    pub(super) fn hint(&mut self, hint: impl AsRef<str>) {
        self.hint = Some(escape(hint.as_ref()));
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

/// Why a file can't be used. Both lists are in the file's order, and `errors` is never empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Invalid {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

/// Collects a file's problems.
pub struct Report {
    file: String,
    found: Invalid,
    unsupported: Vec<String>,
}

impl Report {
    pub fn new(file: &str) -> Self {
        Self { file: escape(file), found: Invalid::default(), unsupported: Vec::new() }
    }

    pub fn error(&mut self, line: impl Into<Option<usize>>, message: impl AsRef<str>) -> &mut Problem {
        add(&mut self.found.errors, &self.file, line.into(), message.as_ref())
    }

    pub fn warn(&mut self, line: impl Into<Option<usize>>, message: impl AsRef<str>) -> &mut Problem {
        add(&mut self.found.warnings, &self.file, line.into(), message.as_ref())
    }

    /// Notes a valid request that Quorate can't meet: `validate` warns of it and `up` refuses it.
    pub fn unsupported(&mut self, line: usize, what: &str, fix: &str) {
        self.unsupported.push(format!("{}:{line}: {what}; {fix}", self.file));
        self.warn(line, format!("{what}, so `quorate up` will refuse this file")).hint(fix);
    }

    pub fn take_unsupported(&mut self) -> Vec<String> {
        std::mem::take(&mut self.unsupported)
    }

    pub fn into_invalid(mut self) -> Invalid {
        for problems in [&mut self.found.errors, &mut self.found.warnings] {
            // An anchor's problems are found once for each alias.
            problems.sort();
            problems.dedup();
        }
        self.found
    }
}

fn add<'a>(problems: &'a mut Vec<Problem>, file: &str, line: Option<usize>, message: &str) -> &'a mut Problem {
    let index = problems.len();
    problems.push(Problem { file: file.to_owned(), line, message: escape(message), hint: None });
    &mut problems[index]
}

/// A value for a message, in backticks.
///
/// A slip can fold the next lines into a value or put an `extra_env` entry in another list, and either may
/// hold a secret. So this stops at the first space or `=`, and leaves out a URL's `user:password@`.
pub fn quoted(text: &str) -> String {
    let is_last = |character: char| character.is_whitespace() || character == '=';
    let end = text.char_indices().find(|(index, character)| *index >= 100 || is_last(*character));
    let (word, more) = match end {
        Some((index, character)) => (&text[..index + character.len_utf8()], "…"),
        None => (text, ""),
    };
    match word.rsplit_once('@') {
        Some((login, rest)) if login.contains(':') => format!("`…@{rest}{more}`"),
        _ => format!("`{word}{more}`"),
    }
}
