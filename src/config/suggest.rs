//! Guesses what an unknown key was meant to be: another spelling, or the same key in another place.

use std::cmp::Reverse;

use serde_json::Value;

use super::problem::Report;
use super::schema::{self, Kind};
use super::yaml::Item;

/// A name of this many letters is close to too many others to allow for much.
const SHORT: usize = 7;

/// What other tools call our keys, without punctuation.
const SYNONYMS: &[(&str, &str)] = &[
    ("args", "extra_args"),
    ("bastion", "bastion_host"),
    ("binds", "extra_binds"),
    ("bucket", "bucket_name"),
    ("env", "extra_env"),
    ("host", "address"),
    ("hostkeychecking", "ssh_host_key_checking"),
    ("hostname", "hostname_override"),
    ("hosts", "nodes"),
    ("ip", "address"),
    ("name", "cluster_name"),
    ("name", "hostname_override"),
    ("s3", "s3backupconfig"),
    ("sans", "extra_names"),
    ("sshport", "port"),
    ("sshuser", "user"),
    ("stricthostkeychecking", "ssh_host_key_checking"),
    ("users", "clients"),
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
    let near = candidates.into_iter().filter_map(|candidate| Some((distance(&word, &letters(candidate))?, candidate)));
    near.min().map(|(_, candidate)| candidate)
}

/// How many slips turn one name into the other, if few enough do. A long name may also be cut short.
fn distance(word: &str, name: &str) -> Option<usize> {
    let is_long = word.len() > SHORT;
    let (allowed, gap) = (if is_long { 2 } else { 1 }, name.len().abs_diff(word.len()));
    let slips = (gap <= allowed).then(|| strsim::osa_distance(word, name)).filter(|slips| *slips <= allowed);
    slips.or((is_long && name.starts_with(word)).then_some(gap))
}

/// The key of this section that `name` was probably meant to be.
pub fn spelling<'a>(name: &str, section: &'a Value) -> Option<&'a str> {
    let word = letters(name);
    let known = || schema::keys(section).map(|(key, _)| key);
    known().find(|key| SYNONYMS.contains(&(&word, key))).or_else(|| closest(name, known()))
}

/// A key somewhere in the file.
struct Place {
    distance: usize,
    path: String,
    kind: Kind,
}

/// Every key, anywhere in the file, with these letters or nearly so.
fn places(word: &str, layout: &Value, path: &str, found: &mut Vec<Place>) {
    match Kind::of(layout) {
        Kind::List => places(word, &layout["items"], &format!("{path}[]"), found),
        Kind::Section => {
            for (key, inner) in schema::keys(layout) {
                let path = if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
                let distance = distance(word, &letters(key)).filter(|slips| *slips == 0 || word.len() > SHORT);
                found.extend(distance.map(|distance| Place { distance, path: path.clone(), kind: Kind::of(inner) }));
                places(word, inner, &path, found);
            }
        }
        _ => {}
    }
}

/// The place for this key that is nearest to the section at `path`.
fn place(name: &str, path: &str) -> Option<Place> {
    let mut found = Vec::new();
    places(&letters(name), schema::layout(), "", &mut found);
    found.into_iter().max_by_key(|Place { distance, path: place, .. }| {
        let shared = place.split('.').zip(path.split('.')).take_while(|(ours, theirs)| ours == theirs).count();
        (Reverse(*distance), shared, !place.contains('.'), place.starts_with("nodes") || place.starts_with("services"))
    })
}

/// Reports a key that the section at `path` lacks. It is an error wherever it could have been meant for Quorate.
pub fn unknown_key(key: &Item, value: &Item, section: &Value, path: &str, report: &mut Report) {
    let name = key.text().unwrap_or_default().trim();
    let spelling = spelling(name, section);
    let is_better = |place: &Place| spelling.is_none_or(|it| place.distance == 0 && letters(it) != letters(name));
    let (advice, meant) = match (place(name, path).filter(is_better), spelling) {
        (Some(Place { path: place, kind, .. }), _) => {
            let advice = match place.rsplit_once('.') {
                Some((section, right)) if right == name => format!("; it belongs under `{section}`"),
                Some(_) => format!("; did you mean `{place}`?"),
                None if place == name => "; it belongs at the top level".to_owned(),
                None => format!("; did you mean `{place}` at the top level?"),
            };
            (advice, Some(kind))
        }
        (None, Some(it)) => (format!("; did you mean `{it}`?"), Some(Kind::of(&section["properties"][it]))),
        (None, None) => (String::new(), None),
    };
    // A bare word may be the rest of a password that held a comma.
    let shown = is_name(name) && (!advice.is_empty() || !value.is_blank());
    let what = if shown { format!("unknown key `{name}`") } else { "an unknown key".to_owned() };
    let within = if path.is_empty() { "at the top level".to_owned() } else { format!("in `{path}`") };
    if name.starts_with("x-") || meant.map_or(path.is_empty(), |kind| kind == Kind::Ignored) {
        report.warn(key.line, format!("{what} {within} is ignored{advice}"));
        return;
    }
    let problem = report.error(key.line, format!("{what} {within}{advice}"));
    if advice.is_empty() {
        problem.hint(if path == "services.etcd" { "etcd's own flags go under `extra_args`" } else { "remove it" });
    }
}
