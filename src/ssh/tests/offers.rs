//! Which keys are offered, and how they are loaded.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use quorate_core::model::{Access, Secret, SecretSource, SshSettings};
use russh::keys::agent::AgentIdentity;
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::certificate::CertType;

use super::{access, certificate, key, machine, private_key, resolve};
use crate::ssh::keyring::{Keyring, Place};
use crate::ssh::offers::{Holder, Offers, Sources, choose};

/// Made by `ssh-keygen -t ed25519 -a 1 -N open` for this test, and authorized nowhere.
const ENCRYPTED: &str = "\
-----BEGIN OPENSSH PRIVATE KEY-----
b3BlbnNzaC1rZXktdjEAAAAACmFlczI1Ni1jdHIAAAAGYmNyeXB0AAAAGAAAABBdBu91CI
oiqpvdFZI3hp/1AAAAAQAAAAEAAAAzAAAAC3NzaC1lZDI1NTE5AAAAIH23ke43C9N18Tyx
nzC/uq0+rl0FS/t2Bo0f3Oz8PIMaAAAAkDn7wjxTSDyyLYf7EQ/aczEB4wCKX6aYoS1P3M
WapUO4sQadM7IYAYqYDKQ1AACRYXeokpdMRPAB3ia+AtDWVZrO29qJqbuQw4397JmRVwEa
qXgX6VpQmABNzN9+zQG5VczKBu/T+M+dBRVoja6XHfGV4+6Bne1NcGTu+4XzbdjxrpNR1c
K0fNZC2X350QQVVQ==
-----END OPENSSH PRIVATE KEY-----";

fn pem(seed: u8) -> String {
    private_key(seed).to_openssh(LineEnding::CRLF).unwrap().to_string()
}

fn inline(text: &str) -> SecretSource {
    SecretSource::Inline(Secret::new(text))
}

/// Key 1 is the default file, key 2 is `~/two`, which has a certificate, and the agent holds keys 3 and 2.
fn offers(config: &str, node: &Access, sources: Sources) -> Offers {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join(".ssh")).unwrap();
    let signed = certificate(2, 9, CertType::User, "me").to_openssh().unwrap();
    for (name, text) in [(".ssh/id_ed25519", pem(1)), ("two", pem(2)), ("two-cert.pub", signed)] {
        std::fs::write(home.path().join(name), text).unwrap();
    }
    let agent: [AgentIdentity; 2] = [3, 2].map(|seed| private_key(seed).public_key().clone().into());
    let local = machine(home.path(), config);
    let hop = resolve(&local, &SshSettings::default(), node).unwrap();
    choose(&hop, &local, &Keyring::new(Arc::new(|_| None)), &agent, sources)
}

fn order(config: &str, node: &Access, sources: Sources) -> String {
    let offers = offers(config, node, sources).list.into_iter().map(|offer| {
        let seed =
            (1..5).find(|seed| offer.public.as_ref() == Some(private_key(*seed).public_key().key_data())).unwrap();
        let holder = if let Holder::File(_) = offer.holder { "file" } else { "agent" };
        format!("{holder}{seed}{}", if offer.certificate.is_some() { "+cert" } else { "" })
    });
    offers.collect::<Vec<_>>().join(" ")
}

#[test]
fn named_keys_go_first_and_no_key_goes_twice() {
    assert_eq!(order("", &access("a"), Sources::All), "agent3 agent2 file1");
    assert_eq!(order("IdentitiesOnly yes", &access("a"), Sources::All), "file1");
    assert_eq!(order("IdentityFile ~/two", &access("a"), Sources::AgentOnly), "agent2+cert agent2 agent3");
    assert_eq!(order("IdentityFile ~/two-cert\nIdentitiesOnly yes", &access("a"), Sources::All), "");
    let indented = Access { key: Some(inline(&pem(4).replace('\n', "\n    "))), ..access("a") };
    assert_eq!(order("IdentityFile ~/two", &indented, Sources::All), "file4 file2+cert file2 agent3");
}

#[test]
fn a_dropped_host_is_offered_the_inline_keys_of_the_listed_ones() {
    let home = tempfile::tempdir().unwrap();
    let inline_keys = [("a", 1), ("b", 2), ("c", 1)].map(|(host, seed)| (access(host).id(), inline(&pem(seed)))).into();
    let (local, settings) = (machine(home.path(), ""), SshSettings { inline_keys, ..SshSettings::default() });
    for (host, seeds) in [("b", &[2][..]), ("dropped", &[1, 2])] {
        let hop = resolve(&local, &settings, &access(host)).unwrap();
        let offers = choose(&hop, &local, &Keyring::new(Arc::new(|_| None)), &[], Sources::All).list;
        let expected = seeds.iter().map(|seed| Some(private_key(*seed).public_key().key_data().clone()));
        assert!(offers.into_iter().map(|offer| offer.public).eq(expected), "{host}");
    }
}

#[test]
fn a_broken_key_is_named_but_never_quoted() {
    let node = Access { key: Some(inline(&pem(4)[..120])), ..access("a") };
    let problem = "can't use the inline ssh_key: it is not a private key in OpenSSH or PEM format";
    assert_eq!(offers("", &node, Sources::All).warnings, [problem]);
    let public = Access { key: Some(inline(&key(3).words())), ..access("a") };
    assert_eq!(order("IdentitiesOnly yes", &public, Sources::All), "agent3");
}

#[tokio::test]
async fn a_passphrase_is_asked_for_once() {
    let asked = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&asked);
    let keyring = Keyring::new(Arc::new(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        Some(Secret::new("open"))
    }));
    let identities = [(); 3].map(|()| keyring.load(Place::Text(inline(ENCRYPTED))));
    assert!(identities[0].public.is_some() && identities[0].private().is_none());
    let keys = futures_util::future::join_all(identities.iter().map(|identity| keyring.unlock(identity))).await;
    assert!(keys.iter().all(Result::is_ok));
    assert_eq!(asked.load(Ordering::Relaxed), 1);
}
