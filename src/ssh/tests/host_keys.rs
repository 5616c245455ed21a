//! The order in which sources judge a host's key.

use quorate_core::model::{Access, SshSettings};
use russh::keys::ssh_key::certificate::CertType;

use super::{access, certificate, key, machine, resolve};
use crate::ssh::host_keys::HostKeys;
use crate::ssh::known_hosts::Key;
use crate::ssh::verify::{Presented, Verdict};
use crate::ssh::{Error, Notices};

/// What is known of the host `a`. In the files, `K1` stands for `key(1)`, and so on.
#[derive(Default)]
struct Case {
    config: &'static str,
    known: &'static str,
    pins: &'static str,
    host_key: Option<String>,
}

impl Case {
    fn judge(&self, presented: &Presented, now: u64) -> Result<Verdict, Error> {
        let fill = |text: &str| {
            (1..4).fold(text.to_owned(), |text, n| text.replace(&format!(" K{n}"), &format!(" {}", key(n).words())))
        };
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("known"), fill(self.known)).unwrap();
        let local = machine(home.path(), &format!("UserKnownHostsFile ~/known\n{}", self.config));
        let hop = resolve(&local, &SshSettings::default(), &Access { host_key: self.host_key.clone(), ..access("a") })?;
        let (keys, notices) = (HostKeys::new(&fill(self.pins)), Notices::default());
        let expected = futures_util::FutureExt::now_or_never(keys.expected(&hop, None, &notices));
        expected.unwrap()?.check(&hop, presented, now)
    }

    fn shown(&self, key: Key) -> Result<Verdict, Error> {
        self.judge(&Presented { key, certificate: None }, 0)
    }

    /// Those of keys 1 to 3 that pass as known.
    fn known_keys(&self) -> Vec<u8> {
        (1..4).filter(|n| self.shown(key(*n)) == Ok(Verdict::Known)).collect()
    }
}

#[test]
fn the_first_source_that_knows_the_host_decides() {
    assert_eq!(Case::default().shown(key(1)), Ok(Verdict::New));
    let learnt = Case { pins: "a K1 learnt", ..Case::default() };
    assert_eq!(learnt.known_keys(), [1]);
    let known = Case { known: "a K2\na K3", ..learnt };
    assert_eq!(known.known_keys(), [2, 3]);
    let accepted = Case { pins: "a K1 accepted", ..known };
    assert_eq!(accepted.known_keys(), [1]);
    let in_file = Case { host_key: Some(key(3).fingerprint()), ..accepted };
    assert_eq!(in_file.known_keys(), [3]);
    assert!(in_file.shown(key(1)).unwrap_err().hint.unwrap().contains("edit host_key"));
    let revoked = Case { known: "a K3\n@revoked other K3", ..in_file };
    assert!(revoked.shown(key(3)).unwrap_err().message.contains("revoked"));
}

#[test]
fn a_changed_key_names_both_keys_the_line_and_the_command() {
    let error =
        Case { config: "Port 2222", known: "# note\n[a]:2222 K1", ..Case::default() }.shown(key(2)).unwrap_err();
    for part in [&key(1).fingerprint(), &key(2).fingerprint(), "known, line 2"] {
        assert!(error.message.contains(part), "{error}");
    }
    assert!(error.hint.unwrap().ends_with(&format!("`quorate trust-host a:2222 {}`", key(2).fingerprint())));
}

#[test]
fn another_key_type_does_not_make_a_host_new() {
    let rsa = Key(b"\0\0\0\x07ssh-rsa".to_vec());
    assert!(Case { known: "a K1", ..Case::default() }.shown(rsa.clone()).is_err());
    assert!(Case { pins: "a K1 learnt", ..Case::default() }.shown(rsa).is_err());
}

#[test]
fn strict_checking_learns_nothing() {
    let error = Case { config: "StrictHostKeyChecking yes", ..Case::default() }.shown(key(1)).unwrap_err();
    assert!(error.hint.unwrap().contains("`quorate trust-host a SHA256:"));
}

#[test]
fn a_line_without_the_port_vouches_but_does_not_object() {
    let case = Case { config: "Port 2222", known: "a K1", ..Case::default() };
    assert_eq!((case.shown(key(1)), case.shown(key(2))), (Ok(Verdict::Known), Ok(Verdict::New)));
    assert_eq!(Case { config: "Port 2222\nHostKeyAlias B", known: "a K1\nb K2", ..case }.known_keys(), [2]);
}

#[test]
fn a_certificate_must_be_right_in_every_way() {
    let case = Case { known: "@cert-authority * K3", ..Case::default() };
    let signed = |signer, kind, name| Presented { key: key(1), certificate: Some(certificate(1, signer, kind, name)) };
    let good = signed(3, CertType::Host, "a");
    assert_eq!(case.judge(&good, 150), Ok(Verdict::Known));
    for (presented, now, fault) in [
        (&good, 99, "not valid yet"),
        (&good, 200, "expired"),
        (&signed(2, CertType::Host, "a"), 150, "another authority"),
        (&signed(3, CertType::User, "a"), 150, "user certificate"),
        (&signed(3, CertType::Host, "b"), 150, "names b and not a"),
        (&Presented { key: key(1), certificate: None }, 150, "no certificate"),
    ] {
        assert!(case.judge(presented, now).unwrap_err().message.contains(fault), "{fault}");
    }
    let revoked = Case { known: "@cert-authority * K3\n@revoked * K3\na K1", ..case };
    assert!(revoked.judge(&good, 150).unwrap_err().message.contains("revoked"));
}
