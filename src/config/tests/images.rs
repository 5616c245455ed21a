//! The choice of image, and registries.

use quorate_core::model::{Image, ImageChoice};

use super::*;

const MIRROR: &str = "private_registries: [{url: 'https://r.example:5000/m/', is_default: true}]\n";

fn image(text: &str) -> Image {
    text.parse().unwrap()
}

fn kubernetes(version: &str) -> String {
    format!("{ONE_NODE}kubernetes_version: {version}\n")
}

#[test]
fn steps_of_an_upgrade_are_versions_or_images() {
    let spec =
        clean(&with_etcd("image: a.test/etcd:3.5.21-0\nupgrade_images: [v3.3.15, 'b.test/etcd:v3.4.16-rancher1']"));
    let steps: Vec<_> = spec.upgrade_images.iter().map(ToString::to_string).collect();
    assert_eq!(steps, ["a.test/etcd:3.3.15-0", "b.test/etcd:v3.4.16-rancher1"]);
    for entry in ["3.4", "a.test/etcd:latest", "'a b'"] {
        refused(&with_etcd(&format!("upgrade_images: [{entry}]")), &["names no full etcd version"]);
    }
}

#[test]
fn the_file_fixes_as_much_as_it_names() {
    for (text, choice) in [
        (ONE_NODE.to_owned(), ImageChoice::Default(Image::official())),
        (with_etcd("version: 3.6.14"), ImageChoice::Named(image("gcr.io/etcd-development/etcd:v3.6.14"))),
        (with_etcd("version: v3.5.9-x1\nimage_repository: a/b"), ImageChoice::Named(image("a/b:v3.5.9-x1"))),
        (with_etcd("image_repository: r:5000/b"), ImageChoice::Repository(image("r:5000/b:v3.6.15"))),
        (with_etcd("image_repository: b") + "kubernetes_version: v1.25.1", ImageChoice::Repository(image("b:v3.5.6"))),
        (with_etcd("image: b:3.5.21-0\nversion: 3.5.21") + MIRROR, ImageChoice::Named(image("b:3.5.21-0"))),
        (with_etcd("image: b@sha256:ab") + "kubernetes_version: v9", ImageChoice::Named(image("b@sha256:ab"))),
    ] {
        assert_eq!(clean(&text).image, choice, "{text}");
    }
}

#[test]
fn kubernetes_versions_imply_rkes_images() {
    for (version, name) in [
        ("v1.10.1-rancher2", "rancher/coreos-etcd:v3.1.12"),
        ("v1.19.9-rancher1-1", "rancher/coreos-etcd:v3.4.13-rancher1"),
        ("v1.19.10-rancher1-1", "rancher/mirrored-coreos-etcd:v3.4.15-rancher1"),
        ("v1.28.14-rancher1-1", "rancher/mirrored-coreos-etcd:v3.5.10"),
    ] {
        assert_eq!(clean(&kubernetes(version)).image, ImageChoice::Default(image(name)));
        let mirrored = image(&format!("r.example:5000/m/{name}"));
        assert_eq!(clean(&(kubernetes(version) + MIRROR)).image, ImageChoice::Default(mirrored));
    }
    warned(&kubernetes("v1.32.13-rancher1-3"), &["gets etcd 3.5.15"]);
    for version in ["v1.7.0", "v1.33.0-rancher1-1", "1.28"] {
        refused(&kubernetes(version), &["name the etcd release in `services.etcd.version`"]);
    }
}

#[test]
fn keys_that_lose_get_a_warning() {
    let text = with_etcd("image: b:v3.5.8\nversion: 3.5.7\nimage_repository: c") + "system_images: {etcd: 'a:v3.5.9'}";
    let spec = warned(&text, &[":5: `services.etcd.image` has no effect", ":6: `version`", ":7: `image_repository`"]);
    assert_eq!(spec.image, ImageChoice::Named(image("a:v3.5.9")));
    warned(&format!("{ONE_NODE}{MIRROR}"), &["`is_default` has no effect"]);
}

#[test]
fn risky_releases_get_a_warning() {
    warned(&with_etcd("image: quay.io/coreos/etcd"), &["`quay.io/coreos/etcd:latest` names no etcd version"]);
    warned(&with_etcd("version: 3.5.2"), &["silently lose commits"]);
    warned(&with_etcd("upgrade_images: [3.4.11]"), &["mode 0700"]);
}

#[test]
fn no_kubernetes_version_implies_a_release_that_loses_data() {
    for version in ["v1.22.5-rancher1-1", "v1.22.9-rancher1-1", "v1.23.4-rancher1-1", "v1.24.2-rancher1-1"] {
        let choice = clean(&kubernetes(version)).image;
        assert_eq!(choice.resolve(None), image("rancher/mirrored-coreos-etcd:v3.5.26"));
        assert_eq!(choice.resolve(Some(&image("a:v3.5.0"))), image("a:v3.5.0"));
    }
    for (minor, patch) in (8..=32).flat_map(|minor| (0..20).map(move |patch| (minor, patch))) {
        let implied = crate::config::kubernetes::implied_image(&format!("v1.{minor}.{patch}")).unwrap();
        assert_eq!(implied.version.known_defect(), None, "1.{minor}.{patch}");
    }
}

#[test]
fn a_new_cluster_gets_3_6_unless_its_options_need_3_5() {
    for (settings, version) in [
        ("extra_args: {snapshot-count: 5000}", "3.6.15"),
        ("extra_args: {feature-gates: LeaseCheckpoint=true}", "3.6.15"),
        ("extra_args: {enable-v2: true}", "3.5.35"),
        ("extra_args: {v2-deprecation: not-yet}", "3.5.35"),
        ("extra_env: [ETCD_ENABLE_V2=true]\nimage_repository: a/b", "3.5.35"),
    ] {
        let choice = clean(&with_etcd(settings)).image;
        assert_eq!(choice.resolve(None).version(), version.parse().ok(), "{settings}");
        assert_eq!(choice.resolve(Some(&image("a/b:v3.5.9"))), image("a/b:v3.5.9"));
    }
}

#[test]
fn bad_names_are_refused() {
    refused(&with_etcd("version: 3.10"), &[":5: `version` is `3.10`"]);
    refused(&with_etcd("version: latest"), &["not a full etcd version"]);
    refused(&with_etcd("image: $(id)"), &["not an image reference"]);
    refused(&with_etcd("image_repository: a/b:v1"), &["not a repository's name"]);
    refused(&format!("{ONE_NODE}private_registries: [{{url: 'me:word@r.example'}}]"), &["the login goes in `user`"]);
}

#[test]
fn registry_urls_are_normalised() {
    let spec = clean(&format!("{ONE_NODE}private_registries: [{{user: u, password: p}}, {{url: 'http://r:1/a/'}}]"));
    assert_eq!((&*spec.registries[0].url, &*spec.registries[1].url), ("docker.io", "r:1/a"));
}
