//! OpenSSH's wildcard patterns.

use wildmatch::WildMatch;

/// Matches `*` and `?`, ignoring case.
pub fn matches(pattern: &str, text: &str) -> bool {
    WildMatch::new_case_insensitive(pattern).matches(text)
}

/// A list matches when one of its patterns does, and none of those negated with `!`.
pub fn list_matches<'a>(patterns: impl IntoIterator<Item = &'a str>, text: &str) -> bool {
    let mut matched = false;
    for pattern in patterns {
        match pattern.strip_prefix('!') {
            Some(negated) if matches(negated, text) => return false,
            Some(_) => {}
            None => matched = matched || matches(pattern, text),
        }
    }
    matched
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_definition(pattern: &[u8], text: &[u8]) -> bool {
        match pattern.split_first() {
            None => text.is_empty(),
            Some((b'*', rest)) => (0..=text.len()).any(|skip| by_definition(rest, &text[skip..])),
            Some((first, rest)) => {
                text.first().is_some_and(|byte| *first == b'?' || first == byte) && by_definition(rest, &text[1..])
            }
        }
    }

    #[test]
    fn agrees_with_the_recursive_definition() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut word = |letters: &str| -> String {
            (0..rng.usize(..7)).map(|_| char::from(rng.choice(letters.bytes()).unwrap())).collect()
        };
        for _ in 0..5000 {
            let (pattern, text) = (word("ab*?"), word("ab"));
            assert_eq!(
                matches(&pattern, &text),
                by_definition(pattern.as_bytes(), text.as_bytes()),
                "{pattern} {text}"
            );
        }
    }

    #[test]
    fn many_stars_take_no_exponential_time() {
        assert!(!matches(&format!("{}b", "*a".repeat(100)), &"a".repeat(250)));
    }

    #[test]
    fn negation_wins_but_matches_nothing_by_itself() {
        assert!(list_matches(["*.example", "!b.*"], "A.example"));
        assert!(!list_matches(["*.example", "!b.*"], "b.example"));
        assert!(!list_matches(["!b.*"], "a.example"));
    }
}
