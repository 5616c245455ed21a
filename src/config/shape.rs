//! Fits the YAML tree to the file's layout: merges, repeated keys, unknown keys and the types of values.
//!
//! What doesn't fit is reported and left out, so serde can't fail on the rest. No value is ever shown here.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use super::file::ClusterFile;
use super::problem::Report;
use super::schema::{self, Kind};
use super::suggest;
use super::yaml::{Item, Value};

/// The file's keys, and the names of the Kubernetes keys in it that hold something.
pub fn fit(root: &Item, report: &mut Report) -> Option<(ClusterFile, BTreeSet<String>)> {
    if !matches!(root.value, Value::Map(_)) {
        report.error(root.line, "the file must be a map of keys, such as `nodes:`").hint("`quorate config` writes one");
        return None;
    }
    let mut fitter = Fitter { report, ignored: BTreeSet::new() };
    let json = fitter.section(&[root], schema::layout(), "");
    let file = serde_json::from_value(json).map_err(|_| fitter.report.error(None, "the file can't be read")).ok()?;
    Some((file, fitter.ignored))
}

/// Each time that one key is given: the key and its value.
type Given<'a> = Vec<(&'a Item, &'a Item)>;

struct Fitter<'a> {
    report: &'a mut Report,
    ignored: BTreeSet<String>,
}

impl Fitter<'_> {
    /// One value, in the form of [`At`](super::file::At). As in RKE, a repeated key's last value wins,
    /// except that maps add up.
    fn value(&mut self, given: &[(&Item, &Item)], layout: &Json, path: &str) -> Option<Json> {
        let &(key, item) = given.last()?;
        let kind = Kind::of(layout);
        if item.tagged {
            self.report
                .error(key.line, format!("`{path}` has a YAML tag, which Quorate can't read"))
                .hint("quote a value that begins with `!`");
            return None;
        }
        let maps = || {
            let start = given.iter().rposition(|(_, item)| !matches!(item.value, Value::Map(_)));
            given[start.map_or(0, |index| index + 1)..].iter().map(|(_, item)| *item).collect::<Vec<_>>()
        };
        let value = match (kind, &item.value) {
            _ if item.is_blank() => return None,
            (Kind::Section, Value::Map(_)) => Some(self.section(&maps(), layout, path)),
            (Kind::Map, Value::Map(_)) => Some(self.map(&maps(), layout, path)),
            (Kind::SecretValue, Value::Map(_)) if !item.is_empty() => secret_source(item),
            (Kind::List, Value::List(items)) => Some(self.list(items.iter().map(|item| &**item), layout, path)),
            (Kind::List, Value::Text(_)) if Kind::of(&layout["items"]) != Kind::Section => {
                Some(self.list([item].into_iter(), layout, path))
            }
            (_, Value::List(items) | Value::Map(items)) if items.is_empty() => return None,
            (Kind::Integer, Value::Text(text)) if text.trim() == "0" && layout["minimum"] != 1 => return None,
            (_, Value::Text(text)) => scalar(text, layout),
            _ => None,
        };
        if value.is_none() {
            let (expected, hint) = expectation(layout, item);
            let problem = self.report.error(key.line, format!("`{path}` must be {expected}"));
            problem.hint = hint.map(str::to_owned);
        }
        value.map(|value| at(key.line, value))
    }

    fn list<'a>(&mut self, items: impl Iterator<Item = &'a Item>, layout: &Json, path: &str) -> Json {
        let (layout, path) = (&layout["items"], format!("{path}[]"));
        let fitted = items.filter_map(|item| match &item.value {
            // An empty node is kept, to be refused for its lack of an address.
            _ if path == "nodes[]" && item.is_empty() && !matches!(item.value, Value::Map(_)) => {
                Some(at(item.line, json!({})))
            }
            _ => self.value(&[(item, item)], layout, &path),
        });
        fitted.collect()
    }

    fn map(&mut self, maps: &[&Item], layout: &Json, path: &str) -> Json {
        let layout = &layout["additionalProperties"];
        let mut fitted = serde_json::Map::new();
        for (name, given) in self.keys(maps, str::to_owned) {
            let Some(&(key, item)) = given.last() else { continue };
            let path = format!("{path}.{}", if suggest::is_name(&name) { &name } else { "*" });
            self.repeats(&given, &path);
            if item.is_blank() && Kind::of(layout) == Kind::Text {
                fitted.insert(name, at(key.line, json!("")));
            } else if let Some(value) = self.value(&given, layout, &path) {
                fitted.insert(name, value);
            }
        }
        fitted.into()
    }

    fn section(&mut self, maps: &[&Item], layout: &Json, path: &str) -> Json {
        let keys =
            self.keys(maps, if layout["properties"]["user"].is_object() { login_key } else { str::to_ascii_lowercase });
        let mut fitted = serde_json::Map::new();
        for (name, given) in &keys {
            let Some(&(key, item)) = given.last() else { continue };
            let Some(known) = layout["properties"].get(name) else {
                let spelling = suggest::spelling(name, layout);
                if spelling.is_none() && layout["additionalProperties"] == true {
                    self.ignore(item, path);
                } else if !(path.is_empty() && (name.starts_with("x-") || spelling.is_none() && item.anchored)) {
                    suggest::unknown_key(key, item, layout, path, self.report);
                }
                continue;
            };
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            self.repeats(given, &path);
            if Kind::of(known) == Kind::Ignored {
                self.ignore(item, name);
            } else if let Some(value) = self.value(given, known, &path) {
                fitted.insert(name.clone(), value);
            }
        }
        fitted.into()
    }

    fn ignore(&mut self, item: &Item, name: &str) {
        // Nothing else looks inside these keys, so a node that slipped under one would vanish.
        let entries = if let Value::List(entries) = &item.value { entries.as_slice() } else { &[] };
        for entry in entries.iter().filter(|entry| entry.pairs().any(|(key, _)| key.text() == Some("address"))) {
            self.report.error(entry.line, format!("this node is under `{name}`")).hint("line it up under `nodes`");
        }
        if !item.is_empty() {
            self.ignored.insert(name.to_owned());
        }
    }

    /// The keys of some maps. A map's own keys win over those merged in by `<<`, and earlier merges over later.
    fn keys<'a>(&mut self, maps: &[&'a Item], spell: fn(&str) -> String) -> BTreeMap<String, Given<'a>> {
        let mut keys: BTreeMap<String, Given<'a>> = BTreeMap::new();
        let mut merges = Vec::new();
        for (key, item) in maps.iter().flat_map(|map| map.pairs()) {
            match (key.text(), &item.value) {
                (Some("<<"), Value::List(items)) => merges.extend(items.iter().map(|item| (key, &**item))),
                (Some("<<"), _) => merges.push((key, item)),
                (name, _) => keys.entry(spell(name.unwrap_or_default().trim())).or_default().push((key, item)),
            }
        }
        for (key, merged) in merges {
            if !matches!(merged.value, Value::Map(_)) {
                self.report.error(key.line, "`<<` must be given a map or a list of maps, as in `<<: *defaults`");
            }
            for (name, given) in self.keys(&[merged], spell) {
                keys.entry(name).or_insert(given);
            }
        }
        keys
    }

    fn repeats(&mut self, given: &Given<'_>, path: &str) {
        for ((first, earlier), (second, later)) in given.iter().zip(given.iter().skip(1)) {
            let twice = format!("`{path}` is given twice, on lines {} and {}", first.line, second.line);
            // Reading the first two as RKE does would drop members.
            let (problem, hint) = match (path, &earlier.value, &later.value) {
                ("nodes", ..) => (self.report.error(second.line, twice), "put every node in one list"),
                ("nodes[].address", ..) => (self.report.error(second.line, twice), "begin each node with `- `"),
                (_, Value::Map(_), Value::Map(_)) => {
                    (self.report.warn(second.line, format!("{twice}; the two are merged")), "join them into one")
                }
                _ => (self.report.warn(second.line, format!("{twice}; the later one wins")), "remove one of them"),
            };
            problem.hint(hint);
        }
    }
}

fn login_key(written: &str) -> String {
    if written.eq_ignore_ascii_case("username") { "user".to_owned() } else { written.to_ascii_lowercase() }
}

fn at(line: usize, value: Json) -> Json {
    Json::from_iter([("line", line.into()), ("value", value)])
}

fn maximum(layout: &Json) -> u64 {
    layout["maximum"].as_u64().unwrap_or(i32::MAX.unsigned_abs().into())
}

fn scalar(text: &str, layout: &Json) -> Option<Json> {
    let word = text.trim();
    match Kind::of(layout) {
        Kind::Text => Some(word.into()),
        Kind::SecretText => Some(text.into()),
        Kind::SecretValue => Some(json!({ "inline": text })),
        Kind::Boolean => match word.to_ascii_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Some(true.into()),
            "false" | "no" | "n" | "off" => Some(false.into()),
            _ => None,
        },
        // YAML 1.1 reads a leading zero as octal and YAML 1.2 does not, so it is refused.
        Kind::Integer if !word.starts_with('0') => {
            word.parse::<u64>().ok().filter(|number| (1..=maximum(layout)).contains(number)).map(Json::from)
        }
        _ => None,
    }
}

fn secret_source(map: &Item) -> Option<Json> {
    let mut pairs = map.pairs();
    let ((key, item), None) = (pairs.next()?, pairs.next()) else { return None };
    let (key, place) = (key.text()?.to_ascii_lowercase(), item.text()?.trim());
    let valid = match key.as_str() {
        "env" => place.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'),
        "file" => !place.contains(char::is_control),
        _ => false,
    };
    valid.then(|| json!({ key: place }))
}

/// What a value should have been, and how to get there from what it is.
fn expectation(layout: &Json, found: &Item) -> (String, Option<&'static str>) {
    let (expected, hint) = match Kind::of(layout) {
        Kind::Integer => return (format!("a whole number from 1 to {}, with no leading zero", maximum(layout)), None),
        Kind::Boolean => ("true or false", None),
        Kind::List => ("a list", Some("begin each entry with `- `")),
        Kind::SecretValue => ("text, `{env: NAME}` or `{file: PATH}`", None),
        Kind::Section if layout["properties"]["role"].is_object() => ("a map of keys", Some("write `- address: HOST`")),
        Kind::Section | Kind::Map => {
            ("a map of keys", Some("write `name: value` on each line, with a space after the colon and no `- ` before"))
        }
        _ if matches!(found.value, Value::List(_)) => ("one value, not a list", Some("quote it if it begins with `[`")),
        _ => ("one value, not a map", Some("quote it if it holds `: ` or begins with `{`")),
    };
    (expected.to_owned(), hint)
}
