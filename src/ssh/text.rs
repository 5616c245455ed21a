//! Makes text from elsewhere safe for a shell or a terminal.

/// Whether every shell reads the text as one plain word.
pub fn is_plain_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@+%".contains(c))
}

/// Quotes one word for a shell. Backslashes go outside the quotes, since fish reads them inside too.
pub fn quote(text: &str) -> String {
    if is_plain_word(text) {
        return text.to_owned();
    }
    let mut quoted = String::from('\'');
    for c in text.chars() {
        match c {
            '\'' | '\\' | '!' => quoted.extend(['\'', '\\', c, '\'']),
            _ => quoted.push(c),
        }
    }
    quoted + "'"
}

/// Replaces control characters with spaces.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The last line that a program wrote, cut to fit in a message.
pub fn last_line(output: &str) -> Option<String> {
    let line = output.lines().map(str::trim).rfind(|line| !line.is_empty())?;
    Some(printable(line).chars().take(300).collect())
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
    fn a_shell_gives_back_quoted_text_unchanged() {
        for text in ["/run/docker.sock", "", "a b", "it's", "$(echo x)`echo y`", "a\\'b!", "[::1]:22", "*", "a\nb"] {
            let script = format!("printf %s {}", quote(text));
            let output = std::process::Command::new("/bin/sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), text);
        }
    }

    #[test]
    fn a_host_cannot_write_escape_codes_to_the_terminal() {
        assert_eq!(last_line("first\nbad\x1b[2Jnews\n\n").unwrap(), "bad [2Jnews");
    }
}
