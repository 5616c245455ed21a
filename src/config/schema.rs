//! The file's layout as a JSON Schema: exact for [`shape`](super::shape), and widened for editors.

use std::borrow::Cow;

use quorate_core::model::{Secret, SecretSource};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::file::{At, ClusterFile};

/// Text that is kept exactly as written and never shown.
#[derive(Deserialize, JsonSchema, PartialEq)]
#[schemars(extend("writeOnly" = true))]
pub struct SecretText(#[schemars(with = "String")] pub Secret);

/// A secret, or `{env: NAME}` or `{file: PATH}`.
#[derive(Deserialize, PartialEq)]
pub struct SecretValue(pub SecretSource);

impl JsonSchema for SecretValue {
    fn schema_name() -> Cow<'static, str> {
        "SecretValue".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "object"],
            "writeOnly": true,
            "maxProperties": 1,
            "properties": {
                "env": { "type": "string", "description": "The environment variable that holds it." },
                "file": { "type": "string", "description": "The file that holds it." },
            },
        })
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

/// What a place in the file holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    SecretText,
    SecretValue,
    Boolean,
    Integer,
    List,
    /// A map with keys that we know.
    Section,
    /// A map with the user's own keys.
    Map,
    /// Anything: it is for Kubernetes.
    Ignored,
}

impl Kind {
    pub fn of(layout: &Value) -> Self {
        let secret = layout["writeOnly"] == true;
        let has_keys = layout["properties"].is_object();
        match layout["type"].get(0).unwrap_or(&layout["type"]).as_str() {
            Some(_) if secret && has_keys => Self::SecretValue,
            Some(_) if secret => Self::SecretText,
            Some("string") => Self::Text,
            Some("boolean") => Self::Boolean,
            Some("integer") => Self::Integer,
            Some("array") => Self::List,
            Some(_) if has_keys => Self::Section,
            Some(_) => Self::Map,
            None => Self::Ignored,
        }
    }
}

/// The keys of a section, each with its own layout.
pub fn keys(layout: &Value) -> impl Iterator<Item = (&str, &Value)> {
    layout["properties"].as_object().into_iter().flatten().map(|(name, layout)| (name.as_str(), layout))
}

/// The schema of exactly what [`ClusterFile`] holds, with no references.
pub fn layout() -> &'static Value {
    static LAYOUT: std::sync::LazyLock<Value> = std::sync::LazyLock::new(|| {
        let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
        settings.into_generator().into_root_schema_for::<ClusterFile>().to_value()
    });
    &LAYOUT
}

/// The JSON Schema of a cluster file.
pub fn schema() -> Value {
    let mut schema = layout().clone();
    widen(&mut schema);
    schema["type"] = json!("object");
    schema["required"] = json!(["nodes"]);
    schema["properties"]["nodes"]["items"]["required"] = json!(["address"]);
    schema["patternProperties"] = json!({ "^x-": { "description": "A place for YAML anchors." } });
    schema.sort_all_objects();
    schema
}

/// Admits the other spellings that reading accepts, and shuts out the keys that it objects to.
fn widen(layout: &mut Value) {
    let kind = Kind::of(layout);
    let types = match kind {
        Kind::Text | Kind::SecretText => json!(["string", "number", "boolean", "null"]),
        Kind::SecretValue => json!(["string", "number", "boolean", "object", "null"]),
        Kind::Boolean => json!(["boolean", "string", "null"]),
        Kind::Integer => json!(["integer", "string", "null"]),
        Kind::List if Kind::of(&layout["items"]) == Kind::Section => json!(["array", "null"]),
        Kind::List => json!(["array", "string", "null"]),
        Kind::Section | Kind::Map => json!(["object", "null"]),
        Kind::Ignored => return,
    };
    let Some(layout) = layout.as_object_mut() else { return };
    layout.insert("type".to_owned(), types);
    layout.remove("format");
    if matches!(kind, Kind::Section | Kind::SecretValue) {
        layout.entry("additionalProperties").or_insert(json!(false));
    }
    for (keyword, inner) in layout {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(keys)) => {
                keys.values_mut().for_each(widen);
                keys.extend(keys.get("user").cloned().map(|user| ("username".to_owned(), user)));
            }
            ("items" | "additionalProperties", inner) => widen(inner),
            _ => {}
        }
    }
}
