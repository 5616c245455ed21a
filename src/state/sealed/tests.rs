//! Sealed files and the state folders of several clones, on a real disk.

use std::fs;
use std::path::PathBuf;

use age::secrecy::ExposeSecret;
use quorate_adapters::sealing::Keyring;
use quorate_core::model::{CaPhase, ClusterId, Phase, Spec};
use quorate_core::planner::PkiStep;

use super::*;

const ROTATION: [PkiStep; 6] = [
    PkiStep::Enter(CaPhase::Trusting),
    PkiStep::Enter(CaPhase::Trusted),
    PkiStep::Enter(CaPhase::Reissuing),
    PkiStep::Enter(CaPhase::Reissued),
    PkiStep::Enter(CaPhase::Dropping),
    PkiStep::Finish,
];

/// One operator's clone.
struct Desk {
    parent: tempfile::TempDir,
    folder: StateFolder,
    keyring: Keyring,
    operator: Operator,
    spec: Spec,
}

impl Desk {
    fn new(name: &str) -> Self {
        Self::with_key(name, age::pq::Identity::generate().to_string().expose_secret())
    }

    fn with_key(name: &str, key: &str) -> Self {
        let (parent, keyring) = (tempfile::tempdir().unwrap(), Keyring::read(&[key.into()], None).unwrap());
        let operator = Operator { name: name.to_owned(), key: keyring.public_keys().next().unwrap().to_owned() };
        let folder = StateFolder::new(parent.path().join("a.quorate"));
        Self { parent, folder, keyring, operator, spec: Spec::new("a", Vec::new()) }
    }

    fn path(&self) -> PathBuf {
        self.parent.path().join("a.sealed.json")
    }

    fn text(&self) -> String {
        fs::read_to_string(self.path()).unwrap()
    }

    fn found(&self, cluster: u64) {
        self.folder.make_pki(&self.spec, None).unwrap();
        self.folder.save_state(&State { phase: Phase::Running, ..State::new(ClusterId(cluster)) }).unwrap();
        assert!(self.write(Scope::Operators));
    }

    fn write(&self, scope: Scope) -> bool {
        self.folder.write_sealed(&self.path(), &self.spec, scope).unwrap()
    }

    fn open(&self, text: &str) -> Result<(), Diagnostic> {
        fs::write(self.path(), text).unwrap();
        self.folder.open_sealed(&self.path(), &self.spec, &self.keyring)
    }

    fn pull(&self, text: &str) -> Result<(), Diagnostic> {
        self.open(text).and_then(|()| self.folder.save_unsaved())
    }

    fn take(&self, steps: &[PkiStep]) {
        for step in steps {
            self.folder.change_pki(*step, &self.spec, None).unwrap();
            self.write(Scope::Keys);
        }
    }

    fn cas(&self) -> String {
        self.folder.credentials().unwrap().ca_cert
    }

    /// What comes of it if the hosts trust these CAs.
    fn check(&self, on_hosts: &str, retired: &[&str]) -> Result<(), Code> {
        let retired = retired.iter().filter_map(|cas| pki::fingerprint(cas)).collect();
        self.folder.check_cas("the file", (&[on_hosts], &retired), false).map_err(|it| it.code)
    }

    fn complaints(&self) -> Vec<String> {
        let file = SealedFile::read(&self.path()).unwrap().unwrap();
        file.complaints(&self.spec.operators, Path::new("it")).into_iter().map(|it| it.message).collect()
    }
}

/// Two operators, of whom the first has founded a cluster.
fn team() -> (Desk, Desk) {
    let (mut one, mut two) = (Desk::new("one"), Desk::new("two"));
    one.spec.operators = vec![one.operator.clone(), two.operator.clone()];
    two.spec = one.spec.clone();
    one.found(0xab);
    (one, two)
}

#[test]
fn a_fresh_clone_has_the_ca_and_leaves_the_file_as_it_is() {
    let (one, two) = team();
    one.folder.save_pins(include_str!("../../../tests/fixtures/format-1/known_hosts")).unwrap();
    assert!(one.write(Scope::Lists) && !one.write(Scope::Operators));
    let key = one.folder.keys().unwrap().issuer().unwrap().key;
    assert!(key.expose().lines().all(|line| !one.text().contains(line)));

    two.pull(&format!("\u{feff}{}", one.text().replace('\n', "\r\n"))).unwrap();
    assert_eq!(two.folder.keys().unwrap().issuer().unwrap().key, key);
    assert_eq!((two.folder.state(), two.check(&one.cas(), &[])), (one.folder.state(), Ok(())));
    assert_eq!(open::by_host(two.folder.pins().unwrap().lines()), open::by_host(one.folder.pins().unwrap().lines()));
    assert!(!two.write(Scope::Operators));
}

#[test]
fn a_clone_with_no_key_can_read_and_saves_nothing() {
    let ((one, _), stranger) = (team(), Desk::new("stranger"));
    stranger.open(&one.text()).unwrap();
    assert_eq!((stranger.cas(), stranger.folder.state()), (one.cas(), one.folder.state()));
    assert_eq!(stranger.folder.save_unsaved().unwrap_err().code, Code::NoIdentity);
    assert!(!stranger.folder.path().exists());
}

#[test]
fn a_file_that_is_damaged_in_a_conflict_or_another_clusters_changes_nothing() {
    let ((one, two), (other, _)) = (team(), team());
    let (text, sealed) = (one.text(), one.folder.last_sealed().unwrap());
    two.pull(&text).unwrap();
    let foreign = other.folder.last_sealed().unwrap();
    let resummed = |mut file: SealedFile| {
        file.checksum = file.own_checksum();
        file.text()
    };
    let operators = [sealed.operators.clone(), foreign.operators.clone()].concat();
    for (text, code, words) in [
        (String::new(), Code::SealedFile, "is damaged"),
        (text[..text.len() / 2].to_owned(), Code::SealedFile, "is damaged"),
        (text.replace(&sealed.sealed[3], &sealed.sealed[4]), Code::SealedFile, "checksum"),
        (format!("<<<<<<< HEAD\n{text}=======\n{text}>>>>>>> main\n"), Code::SealedFile, ":1: the file is in a merge"),
        (text.replacen("\"format\": 1", "\"format\": 2", 1), Code::NewerFormat, "newer Quorate"),
        (resummed(SealedFile { state: State::new(ClusterId(0xcd)), ..foreign }), Code::OtherCluster, "of cluster"),
        (resummed(SealedFile { operators, ..sealed.clone() }), Code::SealedFile, "other operators"),
    ] {
        let refusal = two.pull(&text).unwrap_err();
        assert!(refusal.code == code && refusal.message.contains(words), "{refusal:?}");
        assert_eq!(StateFolder::new(two.folder.path().to_owned()).last_sealed().as_ref(), Some(&sealed));
    }
}

#[test]
fn hosts_take_a_new_ca_only_if_their_own_has_named_it() {
    let (one, two) = team();
    let (first, first_text) = (one.cas(), one.text());
    one.take(&ROTATION[..1]);
    two.open(&one.text()).unwrap();
    assert_eq!(two.check(&first, &[]), Ok(()));

    let mut stranger = Desk::new("stranger");
    stranger.spec = one.spec.clone();
    stranger.found(0xab);
    stranger.take(&ROTATION[..1]);
    two.open(&stranger.text()).unwrap();
    assert_eq!(two.check(&first, &[]), Err(Code::UntrustedCa));

    two.open(&first_text).unwrap();
    assert_eq!(two.check(&one.cas(), &[]), Err(Code::RetiredCa));
    one.take(&ROTATION[1..]);
    assert_eq!(two.check(&one.cas(), &[&first]), Err(Code::RetiredCa));
    assert_eq!(one.open(&first_text).unwrap_err().code, Code::RetiredCa);
}

#[test]
fn a_file_from_an_earlier_step_of_a_rotation_is_refused() {
    let (one, _) = team();
    for step in ROTATION {
        let earlier = one.text();
        one.take(&[step]);
        let current = one.text();
        assert_eq!(one.open(&earlier).unwrap_err().code, Code::RetiredCa, "{step:?}");
        one.pull(&current).unwrap();
    }
}

#[test]
fn only_seal_admits_an_operator_and_one_who_is_dropped_is_named_until_the_ca_is_rotated() {
    let ((mut one, two), three) = (team(), Desk::new("three"));
    one.spec.operators.push(three.operator.clone());
    one.take(&ROTATION);
    one.write(Scope::State);
    assert_eq!(one.complaints(), ["three can't open it yet"]);
    assert_eq!(three.pull(&one.text()).unwrap_err().code, Code::NoIdentity);

    one.spec.operators.remove(1);
    assert_eq!(one.complaints()[1], "two is no longer an operator, but can still open it");
    one.write(Scope::Operators);
    three.pull(&one.text()).unwrap();
    assert_eq!(two.pull(&one.text()).unwrap_err().code, Code::NoIdentity);
    one.take(&ROTATION[..5]);
    assert_eq!(one.complaints(), ["two is no longer an operator, but may still have the CA's key"]);
    one.take(&ROTATION[5..]);
    assert_eq!(one.complaints(), [""; 0]);
}

#[test]
fn a_kill_before_or_after_the_files_write_loses_no_key() {
    for is_written in [false, true] {
        let (one, two) = team();
        for step in ROTATION {
            let last = one.folder.read(SEALED).unwrap().unwrap();
            one.folder.change_pki(step, &one.spec, None).unwrap();
            let cas = one.cas();
            if is_written {
                one.write(Scope::Keys);
                one.folder.write(SEALED, &last).unwrap();
            }
            one.pull(&one.text()).unwrap();
            assert_eq!((one.write(Scope::Keys), one.cas()), (!is_written, cas), "{step:?}");
            two.pull(&one.text()).unwrap();
            for name in KEY_FILES {
                assert_eq!(two.folder.read(name), one.folder.read(name), "{step:?} {name}");
            }
        }
    }
}

#[test]
fn format_1_opens_and_is_written_back_the_same() {
    let text = include_str!("../../../tests/fixtures/team/sealed-1.json");
    let desk = Desk::with_key("ci", include_str!("../../../tests/fixtures/team/identity.txt"));
    desk.pull(text).unwrap();
    assert_eq!(desk.folder.last_sealed().unwrap().text(), text);
    assert!(desk.folder.keys().unwrap().issuer().is_ok() && desk.folder.pins().unwrap().contains("ssh-ed25519"));
    desk.folder.write(crate::state::VERSION, "{\"format\": 1, \"run\": 7, \"save\": 2}").unwrap();
    desk.folder.count_run().unwrap();
    assert!(desk.folder.read(crate::state::VERSION).unwrap().unwrap().contains("\"run\": 8"));
}
