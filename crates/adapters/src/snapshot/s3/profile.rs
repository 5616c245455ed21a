//! AWS's shared `credentials` and `config` files.

use std::collections::BTreeMap;

/// One profile's settings that have a value, by their names in lower case.
pub fn settings(text: &str, profile: &str) -> BTreeMap<String, String> {
    let (mut settings, mut is_wanted) = (BTreeMap::new(), false);
    let lines = text.lines().map(str::trim);
    for line in lines.filter(|line| !line.starts_with(['#', ';'])) {
        if let Some(header) = line.strip_prefix('[') {
            let name = header.split(']').next().unwrap_or_default().trim();
            is_wanted = name.strip_prefix("profile ").map_or(name, str::trim) == profile;
        } else if let Some((name, value)) = line.split_once('=').filter(|_| is_wanted) {
            // No key has a space in it, so what follows one is a comment.
            let value = value.split_whitespace().next();
            settings.extend(value.map(|value| (name.trim().to_lowercase(), value.to_owned())));
        }
    }
    settings
}
