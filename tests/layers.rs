//! Each module of the crate depends only on the layers below it.

use std::path::{Path, PathBuf};

/// Top first. Modules in one layer don't use one another.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["api"],
    &["reconcile"],
    &["host"],
    &["node"],
    &["snapshot"],
    &["docker", "etcd"],
    &["link", "state"],
    &["ssh", "pki", "config"],
    &["files", "plan", "secrets", "util"],
    &["model"],
];

/// What would make the planner or the model impure.
const EFFECTS: &[&str] = &["tokio", "std::fs", "std::io", "std::env", "std::time", "std::process", "jiff"];

fn files(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Each file's module, path and code, without tests and comments.
fn sources() -> Vec<(String, PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let source = |path: PathBuf| {
        let relative = path.strip_prefix(&root).unwrap().with_extension("");
        let module = relative.iter().next()?.to_str()?.to_owned();
        let text = std::fs::read_to_string(&path).unwrap();
        let lines =
            text.split("#[cfg(test)]\nmod tests {").next()?.lines().filter(|line| !line.trim_start().starts_with("//"));
        let is_product = !["lib", "main"].contains(&module.as_str()) && relative.iter().all(|part| part != "tests");
        is_product.then(|| (module, path, lines.collect::<Vec<_>>().join("\n")))
    };
    files(&root).into_iter().filter_map(source).collect()
}

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("{module} is in no layer"))
}

#[test]
fn dependencies_point_down() {
    assert!(sources().len() > 50);
    for (module, path, code) in sources() {
        for rest in code.split("crate::").skip(1) {
            let names =
                rest.strip_prefix('{').map_or(rest.split([',', ';']).next(), |list| list.split('}').next()).unwrap();
            for used in names.split(',').filter_map(|name| name.trim().split(|it: char| !it.is_alphanumeric()).next()) {
                assert!(used == module || layer(used) > layer(&module), "{} uses {used}", path.display());
            }
        }
    }
}

#[test]
fn the_planner_and_the_model_are_pure() {
    for (_, path, code) in sources().iter().filter(|(module, ..)| module == "plan" || module == "model") {
        assert!(!EFFECTS.iter().any(|effect| code.contains(effect)), "{} has I/O or a clock", path.display());
    }
}
