//! What needs no cluster. `tests/pod.rs` has the command line, and the end-to-end tests compare with kubeadm itself.

use quorate_core::model::{Secret, Settings};
use serde_json::{Value, json};

use super::{Endpoint, flags, strategic, yaml};

fn names(list: &Value) -> String {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

#[test]
fn a_strategic_patch_merges_lists_by_key_and_puts_new_items_first() {
    let original = json!({ "volumes": [{ "name": "a" }, { "name": "b", "x": 1 }, { "name": "c" }] });
    for (patch, expected) in [
        (json!({ "volumes": [{ "name": "d" }] }), "dabc"),
        (json!({ "volumes": [{ "name": "b" }, { "name": "d" }] }), "abdc"),
        (json!({ "volumes": [{ "name": "c" }, { "name": "a" }] }), "bca"),
        (json!({ "volumes": [{ "name": "b", "$patch": "delete" }] }), "ac"),
        (json!({ "volumes": [{ "name": "d" }, { "$patch": "replace" }] }), "d"),
        (json!({ "$setElementOrder/volumes": [{ "name": "c" }, { "name": "b" }, { "name": "a" }] }), "cba"),
    ] {
        assert_eq!(names(&strategic::merge(original.clone(), &patch).unwrap()["volumes"]), expected, "{patch}");
    }
    let patch = json!({ "volumes": [{ "name": "b", "y": 2, "$retainKeys": ["name", "y"] }] });
    assert_eq!(strategic::merge(original.clone(), &patch).unwrap()["volumes"][1], json!({ "name": "b", "y": 2 }));
    assert!(strategic::merge(original, &json!({ "volumes": [{ "x": 1 }] })).unwrap_err().contains("`name`"));
}

#[test]
fn checks_are_spelt_for_the_version_and_give_way_to_the_users() {
    let spelt = |settings: &Settings, version: &str| {
        flags::checks(settings, version.parse().unwrap()).iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" ")
    };
    let mut settings = Settings::default();
    let old = "experimental-initial-corrupt-check experimental-watch-progress-notify-interval";
    assert_eq!(spelt(&settings, "3.4.10"), "experimental-initial-corrupt-check");
    assert_eq!(spelt(&settings, "3.5.30"), old);
    assert_eq!(spelt(&settings, "3.6.0"), "feature-gates watch-progress-notify-interval");
    assert_eq!(spelt(&settings, "3.7.1"), "feature-gates watch-progress-notify-interval");
    settings.args.insert("experimental-initial-corrupt-check".into(), vec!["false".into()]);
    settings.env.insert("ETCD_WATCH_PROGRESS_NOTIFY_INTERVAL".into(), Secret::new("1s"));
    assert_eq!(spelt(&settings, "3.6.0"), "");
}

#[test]
fn endpoints_are_https_with_or_without_their_parts() {
    for (text, url) in [
        ("https://192.0.2.1:12379/", "https://192.0.2.1:12379"),
        ("192.0.2.1", "https://192.0.2.1:2379"),
        ("2001:db8::1", "https://[2001:db8::1]:2379"),
        ("[2001:db8::1]:1", "https://[2001:db8::1]:1"),
        (" https://A.example.test", "https://a.example.test:2379"),
    ] {
        assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), url);
    }
    for text in ["", "http://192.0.2.1:2379", "https://a:b", "https://a:1/path", "a:70000"] {
        assert!(text.parse::<Endpoint>().is_err(), "{text}");
    }
}

#[test]
fn any_text_comes_back_from_yaml_as_that_text() {
    let long = "word ".repeat(60);
    let texts =
        ["yes", "off", "0644", "1e3", "::1", "1:30", "~", "", " a", "a: b", "a #b", "- a", "a\nb\n", "é\t", &long];
    let object = json!({ "texts": texts });
    assert_eq!(yaml::parse(yaml::write(&object).unwrap().as_bytes(), "f").unwrap(), [object]);
}

#[test]
fn no_strategic_patch_panics() {
    fn value(rng: &mut fastrand::Rng, depth: u8) -> Value {
        let keys = ["name", "env", "finalizers", "$patch", "$retainKeys", "$setElementOrder/env", "x"];
        match rng.u8(..if depth == 0 { 2 } else { 5 }) {
            0 => Value::Null,
            1 => json!(rng.choice(["delete", "replace", "name", "a"])),
            2 => (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect(),
            _ => (0..rng.u8(..4)).map(|_| (rng.choice(keys).unwrap(), value(rng, depth - 1))).collect(),
        }
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let merged = (0..5000).filter(|_| strategic::merge(value(&mut rng, 4), &value(&mut rng, 4)).is_ok()).count();
    assert!((1000..5000).contains(&merged), "{merged}");
}
