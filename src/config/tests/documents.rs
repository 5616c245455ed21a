//! Keeps the examples, the reference page, the schema and the template in step with the reader.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::*;
use crate::config::schema::{self, Kind};
use crate::config::{Draft, DraftNode, load, template};

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[test]
fn examples_have_no_warnings() {
    let examples = fs::read_dir(project("examples")).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> = examples.filter(|path| path.extension().is_some_and(|end| end == "yml")).collect();
    assert!(!examples.is_empty());
    for path in examples.into_iter().chain([project("cluster.yml.example")]) {
        assert_eq!(load(&path).unwrap().warnings, []);
    }
}

#[test]
fn the_commented_keys_in_the_example_work_too() {
    let text = fs::read_to_string(project("cluster.yml.example")).unwrap();
    let is_prose = |line: &&str| line.ends_with('.');
    let lines: Vec<_> = text.lines().filter(|line| !is_prose(line)).map(|line| line.replacen("# ", "", 1)).collect();
    assert!(clean(&lines.join("\n")).ssh.bastion.is_some());
}

#[test]
fn a_missing_file_says_how_to_make_one() {
    assert_problems("", &load(&project("absent.yml")).unwrap_err().errors, &["run `quorate config`"]);
    assert_problems("", &load(&project("src")).unwrap_err().errors, &["can't read the file"]);
}

#[test]
fn the_published_schema_is_current() {
    let path = project("docs/cluster.schema.json");
    let current = format!("{:#}\n", schema::schema());
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(&path, &current).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == current, "run `UPDATE_SCHEMA=1 cargo test --lib schema`");
}

#[test]
fn the_reference_page_mentions_every_key() {
    fn check(layout: &Value, page: &str) {
        let layout = if Kind::of(layout) == Kind::List { &layout["items"] } else { layout };
        for (key, inner) in schema::keys(layout).filter(|(_, inner)| Kind::of(inner) != Kind::Ignored) {
            let forms = [format!("`{key}`"), format!("`{key}."), format!(".{key}`"), format!("{{{key}:")];
            assert!(forms.iter().any(|form| page.contains(form)), "docs/cluster-file.md lacks `{key}`");
            check(inner, page);
        }
    }
    check(schema::layout(), &fs::read_to_string(project("docs/cluster-file.md")).unwrap());
}

fn draft(address: &str) -> Draft {
    let access =
        quorate_core::model::Access { address: address.to_owned(), user: Some("no".into()), ..Default::default() };
    Draft { nodes: vec![DraftNode { access, hostname: None }], ..Draft::default() }
}

#[test]
fn the_template_names_its_version_and_keeps_its_answers() {
    for text in ["prod", "null", "007", "a: b # c", "\"'\\ $(id) é €", "~"] {
        let answer = Some(text.to_owned());
        let draft = Draft { name: answer.clone(), key_path: answer, ..draft("2001:db8::") };
        let spec = clean(&template(&draft).unwrap());
        let access = &spec.nodes[0].access;
        assert_eq!((&*spec.name, access.key_path.clone()), (text, Some(text.into())));
        assert_eq!((&*access.address, access.user.as_deref()), ("2001:db8::", Some("no")));
        assert!(spec.backup.schedule.is_some());
        assert_eq!(spec.image, quorate_core::model::ImageChoice::Named(quorate_core::model::Image::official()));
    }
}

#[test]
fn the_template_refuses_bad_answers() {
    assert!(template(&Draft::default()).unwrap_err().contains("at least one host"));
    assert!(template(&draft("a\n  - address: b")).unwrap_err().contains("not an IP address"));
    assert!(template(&Draft { version: Some("3.10".into()), ..draft("a") }).unwrap_err().contains("`3.10`"));
}
