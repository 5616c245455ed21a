//! Guesses what an unknown key was meant to be: another spelling, or the same key in another place.

use serde_json::Value;

use super::problem::Report;
use super::schema::{self, Kind};
use super::yaml::Item;

/// What other tools call our keys, without punctuation.
const SYNONYMS: &[(&str, &str)] = &[
    ("args", "extra_args"),
    ("bastion", "bastion_host"),
    ("binds", "extra_binds"),
    ("bucket", "bucket_name"),
    ("env", "extra_env"),
    ("host", "address"),
    ("hostname", "hostname_override"),
    ("hosts", "nodes"),
    ("ip", "address"),
    ("name", "cluster_name"),
    ("name", "hostname_override"),
    ("s3", "s3backupconfig"),
    ("sans", "extra_names"),
    ("sshport", "port"),
    ("sshuser", "user"),
    ("username", "user"),
    ("volumes", "extra_binds"),
];

/// Whether text looks enough like a key's name to be shown. Anything else may be a misplaced secret.
pub fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn letters(name: &str) -> String {
    name.chars().filter(|character| !"-_ ".contains(*character)).collect::<String>().to_ascii_lowercase()
}

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = letters(word);
    let allowed = if word.len() > 7 { 2 } else { 1 };
    candidates
        .into_iter()
        .map(|candidate| (letters(candidate), candidate))
        .filter(|(letters, _)| letters.len().abs_diff(word.len()) <= allowed)
        .map(|(letters, candidate)| (strsim::osa_distance(&word, &letters), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, candidate)| candidate)
}

/// The key of this section that `name` was probably meant to be.
pub fn spelling<'a>(name: &str, section: &'a Value) -> Option<&'a str> {
    let word = letters(name);
    let known = || schema::keys(section).map(|(key, _)| key);
    known().find(|key| SYNONYMS.contains(&(&word, key))).or_else(|| closest(name, known()))
}

/// Every path, anywhere in the file, of a key with these letters.
fn places(word: &str, layout: &Value, path: &str, found: &mut Vec<String>) {
    match Kind::of(layout) {
        Kind::List => places(word, &layout["items"], &format!("{path}[]"), found),
        Kind::Section => {
            for (key, inner) in schema::keys(layout) {
                let path = if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
                if letters(key) == word {
                    found.push(path.clone());
                }
                places(word, inner, &path, found);
            }
        }
        _ => {}
    }
}

/// The place for this key that is nearest to the section at `path`.
fn place(name: &str, path: &str) -> Option<String> {
    let mut found = Vec::new();
    places(&letters(name), schema::layout(), "", &mut found);
    found.into_iter().max_by_key(|place| {
        let shared = place.split('.').zip(path.split('.')).take_while(|(ours, theirs)| ours == theirs).count();
        (shared, !place.contains('.'), place.starts_with("nodes") || place.starts_with("services"))
    })
}

/// Warns of a key that the section at `path` lacks.
pub fn unknown_key(key: &Item, value: &Item, spelling: Option<&str>, path: &str, report: &mut Report) {
    let name = key.text().unwrap_or_default().trim();
    let place = place(name, path).filter(|_| spelling.is_none_or(|spelling| letters(spelling) != letters(name)));
    let advice = match (place, spelling) {
        (Some(place), _) => match place.rsplit_once('.') {
            Some((section, right)) if right == name => format!("; it belongs under `{section}`"),
            Some(_) => format!("; did you mean `{place}`?"),
            None if place == name => "; it belongs at the top level".to_owned(),
            None => format!("; did you mean `{place}` at the top level?"),
        },
        (None, Some(spelling)) => format!("; did you mean `{spelling}`?"),
        (None, None) => String::new(),
    };
    // A bare word may be the rest of a password that held a comma.
    let shown = !advice.is_empty() || is_name(name) && !value.is_blank();
    let what = if shown { format!("unknown key `{name}`") } else { "an unknown key".to_owned() };
    let within = if path.is_empty() { "at the top level".to_owned() } else { format!("in `{path}`") };
    let problem = report.warn(key.line, format!("{what} {within} is ignored{advice}"));
    if advice.is_empty() && path == "services.etcd" {
        problem.hint("etcd's own flags go under `extra_args`");
    }
}
