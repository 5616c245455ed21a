//! Turns bytes into a YAML tree that keeps lines, repeated keys and each scalar's text, within limits.
//!
//! Deserializing straight into structs would stop at the first problem and lose repeated keys, so this
//! takes the events of serde-saphyr's parser.

use std::collections::HashMap;
use std::rc::Rc;

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Tag};

use super::problem::Report;

pub const MAX_BYTES: usize = 8 << 20;
pub const MAX_DEPTH: usize = 64;
/// The most keys and values in a file once its aliases are expanded.
pub const MAX_VALUES: usize = 500_000;
/// Long text counts as one more value for each this many bytes.
const BYTES_PER_VALUE: usize = 64;

pub struct Item {
    pub line: usize,
    pub value: Value,
    pub anchored: bool,
    /// It has a tag such as `!vault`, which asks for a meaning that we can't give it.
    pub tagged: bool,
    size: usize,
    depth: usize,
}

pub enum Value {
    Null,
    Text(String),
    List(Vec<Rc<Item>>),
    /// Keys and values in turn.
    Map(Vec<Rc<Item>>),
}

impl Item {
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A map's keys and values as written, with repeats and `<<`.
    pub fn pairs(&self) -> impl Iterator<Item = (&Item, &Item)> {
        let items = if let Value::Map(items) = &self.value { items.as_slice() } else { &[] };
        items.chunks_exact(2).map(|pair| (&*pair[0], &*pair[1]))
    }

    /// Whether it is null, or text with nothing but spaces.
    pub fn is_blank(&self) -> bool {
        matches!(self.value, Value::Null) || self.text().is_some_and(|text| text.trim().is_empty())
    }

    /// Whether it is one of the ways in which RKE writes an unset key.
    pub fn is_empty(&self) -> bool {
        match &self.value {
            Value::List(items) => items.is_empty(),
            Value::Map(_) => self.pairs().all(|(_, value)| value.is_empty()),
            _ => self.is_blank() || matches!(self.text(), Some("0" | "false")),
        }
    }
}

/// The file's first document that holds anything.
pub fn read(bytes: &[u8], report: &mut Report) -> Option<Rc<Item>> {
    let text = decode(bytes, report)?;
    let mut builder = Builder::default();
    for event in Parser::new_from_str(&text) {
        let (event, span) = event.map_err(|error| syntax_error(&error, &text, report)).ok()?;
        if let Err(message) = builder.take(event, span.start.line()) {
            report.error(span.start.line(), message);
            return None;
        }
    }
    let mut documents = builder.documents.into_iter().filter(|document| !document.is_blank());
    let Some(first) = documents.next() else {
        report.error(None, "the file is empty").hint("list the hosts under `nodes`, as `quorate config` does");
        return None;
    };
    for extra in documents {
        let problem = if extra.pairs().any(|(key, _)| key.text() == Some("nodes")) {
            report.error(extra.line, "`nodes` is in a later YAML document, and only the first is read")
        } else {
            report.warn(extra.line, "only the file's first YAML document is read")
        };
        problem.hint("remove the `---` above this line");
    }
    Some(first)
}

fn decode(bytes: &[u8], report: &mut Report) -> Option<String> {
    if bytes.len() > MAX_BYTES {
        report.error(None, format!("the file is larger than the limit of {} MiB", MAX_BYTES >> 20));
        return None;
    }
    let text = quorate_adapters::text::decode(bytes);
    // The parser takes a NUL for the end of the file, which would hide the nodes after it.
    let Some((before, _)) = text.split_once(['\0', char::REPLACEMENT_CHARACTER]) else { return Some(text) };
    report.error(before.split('\n').count(), "the file is not UTF-8 or UTF-16 text").hint("save it as UTF-8");
    None
}

fn syntax_error(error: &ScanError, text: &str, report: &mut Report) {
    let (line, column) = (error.marker().line(), error.marker().col() + 1);
    let cause = match error.kind() {
        ErrorKind::RecursionLimitExceeded => {
            report.error(line, too_deep());
            return;
        }
        // The character may be part of a password.
        ErrorKind::UnexpectedCharacter { .. } => "unexpected character".to_owned(),
        kind => kind.to_string(),
    };
    let problem = report.error(line, format!("invalid YAML at column {column}: {cause}"));
    // Text copied from a web page often has these, and no editor shows them.
    match text.lines().position(|line| line.contains(":\u{a0}") || line.trim_start_matches(' ').starts_with('\u{a0}')) {
        Some(index) => problem.hint(format!("line {} has a no-break space; type a plain one there", index + 1)),
        None => {
            problem.hint("check this line and the one above: indent with spaces, and quote values with punctuation");
        }
    }
}

fn too_deep() -> String {
    format!("lists and maps are nested deeper than the limit of {MAX_DEPTH} levels")
}

#[derive(Default)]
struct Builder {
    /// The lists and maps that have begun, each with its anchor.
    open: Vec<(Item, usize)>,
    anchors: HashMap<usize, Rc<Item>>,
    documents: Vec<Rc<Item>>,
    size: usize,
}

impl Builder {
    fn take(&mut self, event: Event<'_>, line: usize) -> Result<(), String> {
        let anchor = event.anchor_id().unwrap_or(0);
        let is_plain = |tag: &Tag| tag.core_suffix().is_some_and(|suffix| suffix != "binary");
        let tagged = event.tag().is_some_and(|tag| !is_plain(tag));
        let new = |value, size, depth| Item { line, value, anchored: anchor != 0, tagged, size, depth };
        match event {
            Event::Scalar { value, style, .. } => {
                let size = 1 + value.len() / BYTES_PER_VALUE;
                let null = matches!(style, ScalarStyle::Plain { .. })
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                self.size += size;
                self.finish(new(if null { Value::Null } else { Value::Text(value.into_owned()) }, size, 0), anchor);
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                let kind = if matches!(event, Event::MappingStart { .. }) { Value::Map } else { Value::List };
                self.size += 1;
                self.open.push((new(kind(Vec::new()), 1, 1), anchor));
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                if let Some((item, anchor)) = self.open.pop() {
                    self.finish(item, anchor);
                }
            }
            Event::Alias { anchor_id, .. } => {
                let item = self.anchors.get(&anchor_id).cloned().ok_or("an alias is used inside its own anchor")?;
                if self.open.len() + item.depth > MAX_DEPTH {
                    return Err(too_deep());
                }
                self.size += item.size;
                self.attach(item);
            }
            _ => {}
        }
        if self.open.len() > MAX_DEPTH {
            Err(too_deep())
        } else if self.size > MAX_VALUES {
            Err(format!("with its aliases expanded, the file passes the limit of {MAX_VALUES} keys and values"))
        } else {
            Ok(())
        }
    }

    fn finish(&mut self, item: Item, anchor: usize) {
        let item = Rc::new(item);
        if item.anchored {
            self.anchors.insert(anchor, Rc::clone(&item));
        }
        self.attach(item);
    }

    fn attach(&mut self, item: Rc<Item>) {
        match self.open.last_mut() {
            Some((Item { value: Value::List(items) | Value::Map(items), size, depth, .. }, _)) => {
                *size += item.size;
                *depth = (*depth).max(item.depth + 1);
                items.push(item);
            }
            _ => self.documents.push(item),
        }
    }
}
