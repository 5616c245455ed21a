//! The one way to stdout. A command whose output was lost has failed, whatever else it did.

use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use quorate_core::model::{Code, Diagnostic};

static FAILURE: OnceLock<String> = OnceLock::new();

/// Returns whether it is worth writing more.
pub fn print(bytes: &(impl AsRef<[u8]> + ?Sized)) -> bool {
    check(io::stdout().write_all(bytes.as_ref()))
}

/// Flushes what was written, and remembers a failure. A reader that has gone, such as `head`, is none.
pub fn check(written: io::Result<()>) -> bool {
    let Err(error) = written.and_then(|()| io::stdout().flush()) else { return true };
    if error.kind() != ErrorKind::BrokenPipe {
        FAILURE.get_or_init(|| error.to_string());
    }
    false
}

pub fn failure() -> Option<Diagnostic> {
    let diagnostic = Diagnostic::new(Code::State, format!("can't write to stdout: {}", FAILURE.get()?));
    Some(diagnostic.hint("the output is missing or cut short; anything else that the command did is done"))
}
