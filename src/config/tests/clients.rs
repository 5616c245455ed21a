//! `clients` and `stable_address`.

use quorate_core::model::{KeyRange, Permission, SecretSource};

use super::*;

/// A file whose first client is on line 4.
fn with_clients(entries: &[&str]) -> String {
    format!("{ONE_NODE}clients:\n  - {}\n", entries.join("\n  - "))
}

#[test]
fn only_a_list_turns_authentication_on_even_if_it_is_empty() {
    let clients = |text: &str| clean(&format!("{ONE_NODE}{text}")).clients;
    assert_eq!([clients(""), clients("clients:\n"), clients("clients: []\n")], [None, None, Some(Vec::new())]);
}

#[test]
fn writing_includes_reading_and_one_prefix_needs_no_list() {
    let entries = ["{name: app, read: [/a/, /b/], write: /a/, password: {env: P}}", "{name: kube, admin: yes}"];
    let [app, kube] = &clean(&with_clients(&entries)).clients.unwrap()[..] else { panic!() };
    let grants = [(KeyRange::prefix("/a/"), Permission::ReadWrite), (KeyRange::prefix("/b/"), Permission::Read)];
    assert_eq!((&app.grants, &app.password), (&grants.into(), &Some(SecretSource::Env("P".into()))));
    assert!(kube.is_admin && !app.is_admin && kube.password.is_none());
}

#[test]
fn only_a_password_changes_the_members_settings() {
    let settings = |entry| clean(&with_clients(&[entry])).settings;
    assert_eq!(settings("{name: a, read: /a}"), clean(ONE_NODE).settings);
    assert!(settings("{name: a, read: /a, password: {env: P}}").has_passwords);
}

#[test]
fn no_client_is_called_as_root_a_peer_or_a_member() {
    for name in ["root", "Root", "quorate peer", "etcd-192.0.2.1", "../a", "ca"] {
        refused(&with_clients(&[&format!("{{name: {name}, read: /a}}")]), &["can't be a client's name"]);
    }
}

#[test]
fn slips_are_named_with_their_line() {
    for (entry, error) in [
        ("{read: /a}", ":4: this client has no `name`"),
        ("{name: a}", ":4: the client `a` may do nothing"),
        ("{name: a, read: ['']}", ":4: the client `a` may do nothing"),
        ("{name: a, read: /a, write: true}", ":4: `write` is no switch"),
        ("{name: a, admin: true, read: /a}", ":4: an admin can read and write every key"),
        ("{name: a, read: \"/a\\n/b\"}", "must be on one line"),
    ] {
        refused(&with_clients(&[entry]), &[error]);
    }
    refused(&with_clients(&["{name: a, read: /a}", "{name: A, read: /b}"]), &[":5: the client `A` is listed twice"]);
    refused(&with_clients(&["{name: a, read: /a}"; 101]), &["more than 100"]);
    warned(&with_clients(&["{name: a, read: /a/*}"]), &["matches only a `*`"]);
    refused(&(with_etcd("version: 3.3.27") + "clients: []"), &["needs etcd 3.4"]);
    warned(&(with_etcd("extra_args: {auth-token: simple}") + "clients: []"), &["logs its clients out"]);
}

#[test]
fn a_password_in_the_file_is_refused_and_not_shown() {
    let invalid = parse(with_clients(&["{name: a, read: /a, password: Zq9Xv7}"]).as_bytes(), "a.yml").unwrap_err();
    assert_problems("", &invalid.errors, &["can't be in the file"]);
    assert!(!format!("{invalid:?}").contains("Zq9Xv7"));
}

#[test]
fn a_stable_address_goes_into_the_certificates() {
    for (text, url) in [
        ("LB.example.test", "https://lb.example.test:2379"),
        ("https://lb.example.test:443/", "https://lb.example.test:443"),
        ("2001:db8::1", "https://[2001:db8::1]:2379"),
        ("[2001:db8::1]:80", "https://[2001:db8::1]:80"),
    ] {
        let settings = clean(&with_etcd(&format!("stable_address: '{text}'"))).settings;
        let (address, port) = settings.stable_address.unwrap();
        assert_eq!((address.url(port).as_str(), settings.extra_names), (url, [address].into()));
    }
    for text in ["http://a.test:2379", "a.test,b.test", "a.test:0", "a.test:70000", "*.a.test"] {
        refused(&with_etcd(&format!("stable_address: '{text}'")), &["not one address"]);
    }
}
