//! Kubernetes' strategic merge patch, for a Pod. No crate has its directives or its order of merged lists.

use serde_json::{Map, Value};

const DIRECTIVE: &str = "$patch";
const RETAIN: &str = "$retainKeys";
const ORDER: &str = "$setElementOrder/";
const DELETE: &str = "$deleteFromPrimitiveList/";

/// What tells the items of a merged list apart.
#[derive(Clone, Copy)]
enum Key {
    Field(&'static str),
    Itself,
}

/// How a list of this name is merged. Any other is replaced whole.
fn key_of(list: &str) -> Option<Key> {
    Some(Key::Field(match list {
        "containers"
        | "initContainers"
        | "ephemeralContainers"
        | "env"
        | "volumes"
        | "imagePullSecrets"
        | "resourceClaims"
        | "schedulingGates" => "name",
        "volumeMounts" => "mountPath",
        "volumeDevices" => "devicePath",
        "ports" => "containerPort",
        "hostAliases" => "ip",
        "topologySpreadConstraints" => "topologyKey",
        "ownerReferences" => "uid",
        "finalizers" => return Some(Key::Itself),
        _ => return None,
    }))
}

impl Key {
    fn of(self, item: &Value) -> &Value {
        match self {
            Self::Field(name) => &item[name],
            Self::Itself => item,
        }
    }

    fn position(self, list: &[Value], item: &Value) -> Option<usize> {
        list.iter().position(|other| self.of(other) == self.of(item))
    }
}

pub fn merge(original: Value, patch: &Value) -> Result<Value, String> {
    let Value::Object(patch) = patch else { return Ok(patch.clone()) };
    let mut map = if let Value::Object(map) = original { map } else { Map::new() };
    match patch.get(DIRECTIVE).map(|directive| directive.as_str().unwrap_or_default()) {
        None => {}
        Some("replace") => map.clear(),
        Some("delete") => return Ok(Value::Object(Map::new())),
        Some(_) => return Err(format!("`{DIRECTIVE}` must be `replace` or `delete`")),
    }
    if let Some(kept) = patch.get(RETAIN) {
        let kept = list(RETAIN, kept)?;
        map.retain(|key, _| kept.iter().any(|name| name == key));
    }
    let before = map.clone();
    for (name, value) in patch.iter().filter(|(name, _)| !name.starts_with('$')) {
        let old = map.remove(name).unwrap_or_default();
        let new = match (value, key_of(name)) {
            (Value::Null, _) => continue,
            (Value::Object(_), _) if old.is_null() && value[DIRECTIVE] == "delete" => continue,
            (Value::Array(items), Some(key)) => Value::Array(merge_list(name, items_of(&old), items, key)?),
            _ => merge(old, value)?,
        };
        map.insert(name.clone(), new);
    }
    for (directive, value) in patch {
        let Some(name) = directive.strip_prefix(DELETE).or(directive.strip_prefix(ORDER)) else { continue };
        let (named, Some(Value::Array(items))) = (list(directive, value)?, map.get_mut(name)) else { continue };
        if directive.starts_with(DELETE) {
            items.retain(|item| !named.contains(item));
        } else {
            let original = before.get(name).map_or(&[][..], items_of);
            *items = arrange(std::mem::take(items), named, original, key_of(name).unwrap_or(Key::Itself));
        }
    }
    Ok(Value::Object(map))
}

fn items_of(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn list<'a>(directive: &str, value: &'a Value) -> Result<&'a [Value], String> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| format!("`{directive}` must be a list"))
}

fn merge_list(name: &str, original: &[Value], patch: &[Value], key: Key) -> Result<Vec<Value>, String> {
    let (mut kept, mut given) = (original.to_vec(), Vec::new());
    for item in patch {
        match (item[DIRECTIVE].as_str(), key) {
            (Some("replace"), _) => kept.clear(),
            (_, Key::Field(field)) if key.of(item).is_null() => {
                return Err(format!("each item of `{name}` needs its `{field}`"));
            }
            (Some("delete"), _) => kept.retain(|other| key.of(other) != key.of(item)),
            _ => given.push(item.clone()),
        }
    }
    let mut merged = kept.clone();
    for item in &given {
        match key.position(&merged, item) {
            Some(index) => merged[index] = merge(merged[index].take(), item)?,
            None => merged.push(merge(Value::Null, item)?),
        }
    }
    Ok(arrange(merged, &given, &kept, key))
}

/// Items that the patch names take its order. Any other goes before one of those only if it was before it already,
/// which puts new items first.
fn arrange(items: Vec<Value>, order: &[Value], original: &[Value], key: Key) -> Vec<Value> {
    let (mut named, others): (Vec<_>, Vec<_>) = items.into_iter().partition(|it| key.position(order, it).is_some());
    named.sort_by_key(|item| key.position(order, item));
    let (mut others, mut arranged) = (others.into_iter().peekable(), Vec::new());
    for item in named {
        let place = key.position(original, &item);
        let was_before = |other: &Value| key.position(original, other).zip(place).is_some_and(|(one, two)| one < two);
        arranged.extend(std::iter::from_fn(|| others.next_if(was_before)));
        arranged.push(item);
    }
    arranged.extend(others);
    arranged
}
