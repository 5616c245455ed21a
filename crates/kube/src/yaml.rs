//! Kubernetes' YAML and JSON files, read as its own tools read them.

use std::path::Path;

use quorate_core::model::{Code, Diagnostic};
use serde::Serialize;
use serde_json::Value;

/// Every document of a file that holds anything.
pub(super) fn read(path: &Path) -> Result<Vec<Value>, Diagnostic> {
    let bytes = std::fs::read(path).map_err(|error| {
        Diagnostic::new(Code::BadFile, format!("can't read {}: {error}", path.display())).hint("check the path")
    })?;
    parse(&bytes, &path.display().to_string())
}

pub(super) fn parse(mut bytes: &[u8], file: &str) -> Result<Vec<Value>, Diagnostic> {
    // A snippet could show a key or a token.
    let options = serde_saphyr::options! { with_snippet: false, legacy_octal_numbers: true };
    let documents: Result<Vec<Value>, _> = serde_saphyr::read_with_options(&mut bytes, options).collect();
    let mut documents = documents.map_err(|error| {
        Diagnostic::new(Code::BadFile, format!("{file}: invalid YAML: {error}"))
            .hint("indent with spaces, and quote values with punctuation")
    })?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// Quotes whatever YAML 1.1, which Kubernetes reads, would take for something other than text.
pub fn write(object: &impl Serialize) -> Result<String, Diagnostic> {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(object, options)
        .map_err(|error| Diagnostic::new(Code::Internal, format!("can't write YAML: {error}")))
}

/// A place in a document, which may be empty. Its errors name the place and never the value.
#[derive(Clone)]
pub(super) struct Field<'a> {
    file: &'a str,
    path: String,
    pub value: &'a Value,
}

impl<'a> Field<'a> {
    pub fn root(file: &'a str, value: &'a Value) -> Self {
        Self { file, path: String::new(), value }
    }

    fn child(&self, key: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { file: self.file, path: format!("{}{dot}{key}", self.path), value: &self.value[key] }
    }

    /// Follows keys that are separated by dots.
    pub fn at(&self, keys: &str) -> Result<Self, Diagnostic> {
        keys.split('.').try_fold(self.clone(), |field, key| field.entries().map(|_| field.child(key)))
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    /// Empty text counts as none, as in Go.
    pub fn text(&self) -> Result<Option<&'a str>, Diagnostic> {
        match self.value {
            Value::Null => Ok(None),
            Value::String(text) if text.contains('\0') => Err(self.wrong("holds a NUL character")),
            Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
            Value::Bool(_) | Value::Number(_) => Err(self.wrong("must be text").hint("put it in quotes")),
            _ => Err(self.wrong("must be text")),
        }
    }

    pub fn text_at(&self, keys: &str) -> Result<Option<&'a str>, Diagnostic> {
        self.at(keys)?.text()
    }

    pub fn items(&self) -> Result<Vec<Self>, Diagnostic> {
        let item = |(index, value)| Self { file: self.file, path: format!("{}[{index}]", self.path), value };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            _ => Err(self.wrong("must be a list")),
        }
    }

    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>, Diagnostic> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(map) => Ok(map.keys().map(|key| (key.as_str(), self.child(key))).collect()),
            _ => Err(self.wrong("must be a map")),
        }
    }

    /// `fault` follows the place's name in the message.
    pub fn wrong(&self, fault: &str) -> Diagnostic {
        let place = if self.path.is_empty() { "a document".to_owned() } else { format!("`{}`", self.path) };
        Diagnostic::new(Code::BadFile, format!("{}: {place} {fault}", self.file))
    }
}
