//! Tests of reading whole files, and the helpers that they share.

mod backup;
mod clients;
mod documents;
mod images;
mod mutations;
mod nodes;
mod operators;
mod rke;
mod settings;
mod syntax;

use quorate_core::model::Spec;

use super::{Loaded, Problem, parse};

/// Two lines that make a valid file.
const ONE_NODE: &str = "nodes:\n  - address: 192.0.2.1\n";

/// A file with one node and these keys in `services.etcd`, the first of them on line 5.
fn with_etcd(keys: &str) -> String {
    format!("{ONE_NODE}services:\n  etcd:\n    {}\n", keys.replace('\n', "\n    "))
}

fn loaded(text: &str) -> Loaded {
    parse(text.as_bytes(), "cluster.yml").unwrap_or_else(|invalid| panic!("{text}\n{invalid:#?}"))
}

/// The spec of a file that has no warnings.
#[track_caller]
fn clean(text: &str) -> Spec {
    warned(text, &[])
}

/// The spec of a file with exactly these warnings.
#[track_caller]
fn warned(text: &str, expected: &[&str]) -> Spec {
    let loaded = loaded(text);
    assert_problems(text, &loaded.warnings, expected);
    loaded.spec
}

/// Asserts that a file has exactly these errors.
#[track_caller]
fn refused(text: &str, expected: &[&str]) {
    let invalid = parse(text.as_bytes(), "cluster.yml").expect_err(text);
    assert_problems(text, &invalid.errors, expected);
}

#[track_caller]
fn assert_problems(text: &str, problems: &[Problem], expected: &[&str]) {
    let shown: Vec<_> = problems.iter().map(|problem| format!("{problem} ({:?})", problem.hint)).collect();
    let same = shown.len() == expected.len() && shown.iter().zip(expected).all(|(shown, part)| shown.contains(part));
    assert!(same, "{text:.2000}\nexpected {expected:#?}\nfound {shown:#?}");
}
