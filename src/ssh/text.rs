//! Makes text from elsewhere safe for a shell or a terminal.

use quorate_adapters::text::escape;

/// Whether every shell reads the text as one plain word.
pub fn is_plain_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@+%".contains(c))
}

/// The last line that a program wrote, cut to fit in a message.
pub fn last_line(output: &str) -> Option<String> {
    let line = output.lines().map(str::trim).rfind(|line| !line.is_empty())?;
    Some(escape(line).chars().take(300).collect())
}

/// The last few, as one.
pub fn last_lines(output: &str) -> Option<String> {
    let lines: Vec<_> = output.lines().filter_map(last_line).collect();
    Some(lines[lines.len().saturating_sub(4)..].join(" / ")).filter(|text| !text.is_empty())
}

/// An I/O error as a phrase, without its number.
pub fn describe(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_cannot_write_escape_codes_to_the_terminal() {
        assert_eq!(last_line("first\nbad\x1b[2Jnews\n\n").unwrap(), r"bad\u{1b}[2Jnews");
    }
}
