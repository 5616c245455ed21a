//! No import cycles, and no I/O in the core. Cargo keeps the crates themselves in order.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// For each folder, its modules with the top layer first. Modules in one layer don't use one another.
const LAYERS: &[(&str, &[&[&str]])] = &[
    (
        "src",
        &[
            &["cli"],
            &["api"],
            &["adopt", "backend", "export"],
            &["backup"],
            &["session"],
            &["host"],
            &["docker"],
            &["link", "state"],
            &["ssh", "config", "git"],
        ],
    ),
    (
        "crates/adapters/src",
        &[&["snapshot"], &["etcd"], &["pki", "sealing"], &["files", "secrets"], &["util"], &["elf", "net", "text"]],
    ),
    ("crates/core/src", &[&["sim"], &["engine"], &["planner"], &["model"]]),
];

/// What would make the planner or the model impure.
const EFFECTS: &[&str] = &["tokio", "std::fs", "std::io", "std::env", "Instant", "std::process", "::now("];

/// Each file's top module, path and code, without tests and comments.
fn sources(folder: &str) -> Vec<(String, PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let source = |path: PathBuf| {
        let relative = path.strip_prefix(&root).unwrap().with_extension("");
        let module = relative.iter().next()?.to_str()?.to_owned();
        let text = std::fs::read_to_string(&path).ok()?;
        let lines =
            text.split("#[cfg(test)]\nmod tests {").next()?.lines().filter(|line| !line.trim_start().starts_with("//"));
        let is_product = !["lib", "main"].contains(&module.as_str()) && relative.iter().all(|part| part != "tests");
        is_product.then(|| (module, path, lines.collect::<Vec<_>>().join("\n")))
    };
    let all = walkdir::WalkDir::new(&root).into_iter().filter_map(|entry| source(entry.unwrap().into_path()));
    let all: Vec<_> = all.collect();
    assert!(!all.is_empty(), "{folder} has no sources");
    all
}

/// The modules that the code names right after `prefix`.
fn named<'a>(code: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let lists = code.split(prefix).skip(1).map(|rest| {
        rest.strip_prefix('{').map_or(rest.split([',', ';']).next(), |list| list.split('}').next()).unwrap()
    });
    let paths = lists.flat_map(|list| list.split(',')).map(str::trim);
    let names = paths.filter_map(|path| path.split(|it: char| !it.is_alphanumeric() && it != '_').next());
    names.filter(|name| !name.is_empty()).collect()
}

#[test]
fn dependencies_point_down() {
    for (folder, layers) in LAYERS {
        let layer = |module: &str| {
            layers.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("{module} is in no layer"))
        };
        for (module, path, code) in sources(folder) {
            for used in named(&code, "crate::") {
                assert!(used == module || layer(used) > layer(&module), "{} uses {used}", path.display());
            }
        }
    }
}

#[test]
fn an_operation_calls_no_other_and_a_rule_calls_none() {
    let operations: Vec<_> = sources("crates/core/src/planner/ops").into_iter().map(|(module, ..)| module).collect();
    for (module, path, code) in sources("crates/core/src/planner") {
        assert!(module == "mod" || !code.contains("ops::"), "{} calls an operation", path.display());
        let siblings = named(&code, "super::");
        let calls_one = module == "ops" && operations.iter().any(|it| siblings.contains(it.as_str()));
        assert!(!calls_one, "{} calls an operation", path.display());
    }
}

#[test]
fn the_planner_and_the_model_are_pure() {
    for (_, path, code) in sources("crates/core/src").iter().filter(|(it, ..)| it == "planner" || it == "model") {
        assert!(!EFFECTS.iter().any(|effect| code.contains(effect)), "{} has I/O or a clock", path.display());
    }
}
