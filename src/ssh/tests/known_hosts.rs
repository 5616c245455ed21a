//! The `known_hosts` parser and the pins file.

use super::{jumble, key};
use crate::ssh::known_hosts::{Marker, parse};
use crate::ssh::pins::{Origin, Pins};

#[test]
fn reads_markers_and_skips_bad_lines() {
    let words = key(1).words();
    let mislabelled = words.replace("ssh-ed25519", "ssh-rsa");
    let text = format!(
        "\u{feff}# note\r\n\r\n a,b\t{words}\r\nc ssh-ed25519 !\nd {mislabelled}\n@new e {words}\n\
         @revoked * {words}\n@cert-authority *.test {words} ca"
    );
    let found: Vec<_> = parse(&text).iter().map(|entry| (entry.line, entry.marker)).collect();
    assert_eq!(found, [(3, Marker::HostKey), (7, Marker::Revoked), (8, Marker::Authority)]);
}

#[test]
fn matches_names_ports_and_hashes() {
    let covers = |hosts: &str, name| parse(&format!("{hosts} {}", key(1).words()))[0].covers(name);
    assert!(covers("other,ETCD-?.test", "etcd-a.test"));
    assert!(covers("[192.0.2.*]:2222", "[192.0.2.1]:2222"));
    assert!(!covers("192.0.2.1", "[192.0.2.1]:2222"));
    assert!(!covers("*.test,!b.test", "b.test"));
    // From `ssh-keygen -H`.
    let hashed = "|1|ENWcVlg0t+R9kjoSUZl9xNhic/s=|G24nUMwU+OKh+XJigb1i25xcKIk=";
    assert!(covers(hashed, "192.0.2.1"));
    assert!(!covers(hashed, "192.0.2.2"));
}

#[test]
fn no_junk_hides_or_renumbers_a_good_line() {
    let (mut rng, good) = (fastrand::Rng::with_seed(2), key(1));
    let words = key(2).words();
    let pieces = [" ", "\t", "\n", "\r\n", "#", "@revoked", "|1|", "|", "*", "!", ",", "é", "\0", "AAAA", "=", &words];
    for _ in 0..2000 {
        let (before, after) = (jumble(&mut rng, &pieces), jumble(&mut rng, &pieces));
        let entries = parse(&format!("{before}\nhost {}\n{after}", good.words()));
        let found: Vec<_> = entries.iter().filter(|e| e.covers("host") && e.key == good).map(|e| e.line).collect();
        assert_eq!(found, [before.matches('\n').count() + 2], "{before:?} {after:?}");
    }
}

#[test]
fn pins_keep_the_last_key_of_each_host() {
    let (mut rng, keys) = (fastrand::Rng::with_seed(3), [key(1), key(2), key(3)]);
    let mut pins = Pins::parse("").unwrap();
    assert_eq!(pins.changed_text(), None);
    let mut model = std::collections::BTreeMap::new();
    for _ in 0..200 {
        let name = rng.choice(["a", "[a]:2222", "2001:db8::1"]).unwrap();
        let (key, origin) = (rng.choice(&keys).unwrap(), rng.choice([Origin::Learnt, Origin::Accepted]).unwrap());
        pins.set(name, key, origin);
        model.insert(name, (key, origin));
        let text = pins.changed_text().unwrap();
        assert!(text.starts_with("# quorate known_hosts, format 1\n"));
        assert_eq!(text.lines().count(), model.len() + 1);
        pins = Pins::parse(&text).unwrap();
        assert!(pins.entries().iter().all(|entry| model[entry.hosts.as_str()] == (&entry.key, Origin::of(entry))));
    }
}

#[test]
fn newer_or_damaged_pins_are_refused() {
    assert!(Pins::parse("# quorate known_hosts, format 2\n").unwrap_err().message.contains("format 2"));
    let damaged = "# quorate known_hosts, format 1\nhost ssh-ed25519 AAA\n";
    assert!(Pins::parse(damaged).unwrap_err().message.contains("line 2"));
}
