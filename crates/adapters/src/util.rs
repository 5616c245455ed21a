//! Small things that several layers need.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The date in UTC.
pub fn today() -> jiff::civil::Date {
    jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date()
}

/// Locks a mutex whose data stays valid even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An error and all that led to it, outermost first.
pub fn chain<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

/// Quotes text so that a shell reads it as one word.
pub fn shell_word(text: &str) -> String {
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./:,=@".contains(&byte)) {
        text.to_owned()
    } else {
        // Backslashes go outside the quotes, since fish reads them inside too.
        let escape = |it: char| if "'\\!".contains(it) { format!("'\\{it}'") } else { it.to_string() };
        format!("'{}'", text.chars().map(escape).collect::<String>())
    }
}

/// A random number from the system's generator.
pub fn random() -> u128 {
    let mut bytes = [0; 16];
    // aws-lc ends the process rather than return without randomness.
    let _ = aws_lc_rs::rand::fill(&mut bytes);
    u128::from_le_bytes(bytes)
}

/// Why stored JSON can't be used.
#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// Holds the format that it says it has.
    Newer(u32),
    /// Holds the line, and never the text, which may be a secret.
    Damaged(usize),
}

/// JSON that opens with its format's number.
pub fn to_versioned<T: Serialize>(format: u32, body: &T) -> String {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        format: u32,
        #[serde(flatten)]
        body: &'a T,
    }
    serde_json::to_string_pretty(&Versioned { format, body }).unwrap_or_default() + "\n"
}

/// Reads what [`to_versioned`] wrote, in this format or an older one.
pub fn from_versioned<T: DeserializeOwned>(newest: u32, bytes: &[u8]) -> Result<T, Unreadable> {
    #[derive(serde::Deserialize)]
    struct Header {
        format: u32,
    }
    let text = crate::text::decode(bytes);
    let damaged = |error: serde_json::Error| Unreadable::Damaged(error.line());
    match serde_json::from_str(&text).map_err(damaged)? {
        Header { format } if format > newest => Err(Unreadable::Newer(format)),
        _ => serde_json::from_str(&text).map_err(damaged),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_any_text_back_as_one_word() {
        for text in ["plain", "", "a b", "it's", "$(id)", "`id`", "a\nb", "*", "~", "a;b", "a\\'b!", "[::1]:22", "\\"] {
            let script = format!("printf '[%s]' {}", shell_word(text));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("[{text}]"));
        }
    }
}
