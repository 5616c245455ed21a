//! The state folder, on a real disk.

use std::collections::BTreeSet;

use quorate_adapters::pki::{self, Pair, Subject};
use quorate_core::model::{CaPhase, Certificates, ClusterId, Lifetime, Phase, Spec};
use quorate_core::planner::PkiStep;

use super::*;

impl StateFolder {
    fn require(&self, name: &str) -> Result<String, Diagnostic> {
        self.read(name)?.ok_or_else(|| self.missing(name))
    }

    fn ca(&self) -> Result<Pair, Diagnostic> {
        self.keys()?.issuer()
    }

    fn take(&self, step: PkiStep) -> Result<Keys, Diagnostic> {
        self.change_pki(step, &Spec::new("a", Vec::new()), None)?;
        self.keys()
    }

    fn give(&self, name: &str, out: &Path) -> Result<String, Diagnostic> {
        self.give_as(Subject::User(name), false, out)
    }

    fn give_as(&self, subject: Subject, keeps_certificate: bool, out: &Path) -> Result<String, Diagnostic> {
        let endpoints = &["https://a.test:2379".into()];
        let wish = ClientFiles { subject, lifetime: Lifetime::LEAF, endpoints, keeps_certificate, more: &[] };
        Ok(fs::read_to_string(self.issue_client(&wish, out)?.paths.cert).unwrap())
    }
}

fn founded() -> (tempfile::TempDir, StateFolder, State) {
    let parent = tempfile::tempdir().unwrap();
    let folder = StateFolder::new(parent.path().join("a.quorate"));
    let state = State { phase: Phase::Running, ..State::new(ClusterId(0xab)) };
    folder.make_pki(&Spec::new("a", Vec::new()), None).unwrap();
    folder.save_state(&state).unwrap();
    (parent, folder, state)
}

#[test]
fn visits_keep_their_format_and_leave_no_file() {
    let (_parent, folder, _) = founded();
    let hosts = [Access { address: "192.0.2.14".into(), user: Some("ubuntu".into()), ..Access::default() }];
    folder.save_pending_cleanup(&hosts).unwrap();
    assert_eq!(folder.require(PENDING_CLEANUP).unwrap(), include_str!("../../tests/fixtures/format-1/visits.json"));
    assert_eq!(folder.pending_cleanup(), hosts);
    folder.save_pending_cleanup(&[]).unwrap();
    assert_eq!((folder.read(PENDING_CLEANUP), folder.pending_cleanup()), (Ok(None), Vec::new()));
}

#[test]
fn the_folder_is_private_and_ignores_itself() {
    let (_parent, folder, state) = founded();
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(folder.path()), 0o700);
    assert_eq!(mode(&folder.path().join(CA_KEY)), 0o600);
    assert_eq!(folder.require(".gitignore").unwrap(), "*\n");
    assert_eq!(folder.state().unwrap(), Some(state));
}

#[test]
fn a_forgotten_cluster_keeps_its_keys_aside() {
    let (_parent, folder, state) = founded();
    let trust = folder.credentials().unwrap().trust;
    folder.forget().unwrap();
    assert_eq!(folder.state().unwrap(), None);
    assert!(folder.ca().is_err());
    let retired = StateFolder::new(folder.path().join("retired/00000000000000ab"));
    assert_eq!((retired.state().unwrap(), retired.credentials().unwrap().trust), (Some(state), trust));
}

#[test]
fn a_damaged_or_newer_state_is_never_read_as_none() {
    let (_parent, folder, _) = founded();
    let text = folder.require(STATE).unwrap();
    for (edited, code) in [
        (String::new(), Code::State),
        (text[..text.len() / 2].to_owned(), Code::State),
        (text.replace("\"format\": 3", "\"format\": 4"), Code::NewerFormat),
        (text.replace("\"definition\": 2", "\"definition\": 3"), Code::NewerFormat),
    ] {
        folder.write(STATE, &edited).unwrap();
        assert_eq!(folder.state().unwrap_err().code, code);
    }
}

#[test]
fn a_folder_that_went_through_windows_still_opens() {
    let (_parent, folder, state) = founded();
    let trust = folder.credentials().unwrap().trust;
    for name in [STATE, CA, CA_KEY, ADMIN, ADMIN_KEY] {
        folder.write(name, &format!("\u{feff}{}", folder.require(name).unwrap().replace('\n', "\r\n"))).unwrap();
    }
    assert_eq!((folder.state().unwrap(), folder.credentials().unwrap().trust), (Some(state), trust));
    pki::issue(&folder.ca().unwrap(), "client", &BTreeSet::new()).unwrap();
}

#[test]
fn a_change_that_was_cut_short_is_finished_by_the_next_reader() {
    let (_parent, folder, _) = founded();
    let admin = pki::issue(&folder.ca().unwrap(), "root", &BTreeSet::new()).unwrap();
    let files = serde_json::json!({ "format": 1, "files": { ADMIN: admin.cert, ADMIN_KEY: admin.key, PINS: null } });
    folder.save_pins("gone").unwrap();
    folder.write("pending.json", &files.to_string()).unwrap();
    folder.write(ADMIN_KEY, admin.key.expose()).unwrap();
    assert_eq!(folder.credentials().unwrap().admin.cert, admin.cert);
    assert_eq!(folder.require(ADMIN).unwrap(), admin.cert);
    assert_eq!((folder.read("pending.json").unwrap(), folder.read(PINS).unwrap()), (None, None));
}

#[test]
fn each_phase_of_a_rotation_trusts_and_signs_as_it_should() {
    let (parent, folder, _) = founded();
    let (first, out) = (folder.keys().unwrap(), parent.path().join("out"));
    let is_old = |cert: &str| pki::signer(cert, &first.credentials.ca_cert).is_some();
    folder.give("left-behind", &out).unwrap();
    assert_eq!(folder.take(PkiStep::Enter(CaPhase::Dropping)).unwrap_err().code, Code::State);
    for (phase, cas, members_are_old, clients_are_old) in [
        (CaPhase::Trusting, 2, true, true),
        (CaPhase::Trusted, 2, true, false),
        (CaPhase::Reissuing, 2, false, false),
        (CaPhase::Reissued, 2, false, false),
        (CaPhase::Dropping, 1, false, false),
    ] {
        let keys = folder.take(PkiStep::Enter(phase)).unwrap();
        let leaf = pki::issue(&keys.issuer().unwrap(), "etcd-a", &BTreeSet::new()).unwrap();
        assert_eq!((keys.phase(), pki::blocks(&keys.credentials.ca_cert).count()), (Some(phase), cas));
        assert_eq!([is_old(&leaf.cert), is_old(&keys.credentials.admin.cert)], [members_are_old; 2], "{phase:?}");
        assert_eq!(is_old(&folder.give("app", &out).unwrap()), clients_are_old, "{phase:?}");
        assert!(keys.version_info(&Certificates::default()).earlier.contains(&first.credentials.trust));
    }
    assert_eq!(folder.keys().unwrap().clients_of_old_ca(), ["left-behind"]);
    let last = folder.take(PkiStep::Finish).unwrap();
    let version_info = last.version_info(&Certificates::default());
    assert_eq!((version_info.phase, version_info.earlier.len(), version_info.retired.len()), (None, 0, 2));
    assert_eq!(last.clients().map(|(name, _)| name).collect::<Vec<_>>(), ["app"]);
    assert_eq!(folder.read(NEXT_CA_KEY).unwrap(), None);
}

#[test]
fn a_rotation_that_is_given_up_goes_back_to_the_old_ca_until_that_is_dropped() {
    let (_parent, folder, _) = founded();
    let first = folder.keys().unwrap().credentials;
    let enter =
        |phases: &[CaPhase]| phases.iter().try_for_each(|it| folder.take(PkiStep::Enter(*it)).map(drop)).unwrap();
    enter(&[CaPhase::Trusting, CaPhase::Trusted, CaPhase::Reissuing]);
    let both = folder.credentials().unwrap().trust;
    let keys = folder.take(PkiStep::Abort(CaPhase::Reissuing)).unwrap();
    assert_eq!((&keys.credentials.trust, keys.is_aborted()), (&both, true));
    assert!(pki::signer(&keys.credentials.admin.cert, &first.ca_cert).is_some());
    enter(&[CaPhase::Reissued, CaPhase::Dropping]);
    let retired = folder.take(PkiStep::Finish).unwrap().version_info(&Certificates::default()).retired;
    assert_eq!((folder.credentials().unwrap().trust, retired.contains(&both)), (first.trust.clone(), true));
    assert!(!retired.contains(&first.trust));

    enter(&[CaPhase::Trusting, CaPhase::Trusted, CaPhase::Reissuing, CaPhase::Reissued, CaPhase::Dropping]);
    assert!(folder.take(PkiStep::Abort(CaPhase::Reissuing)).is_err() && folder.read(OLD_CA_KEY).unwrap().is_none());
}

fn fixture(name: &str) -> (tempfile::TempDir, StateFolder) {
    let copy = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap() {
        let entry = entry.unwrap();
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    let folder = StateFolder::new(copy.path().to_owned());
    (copy, folder)
}

#[test]
fn an_adoption_with_no_ca_key_opens_and_is_written_back_the_same() {
    let (_copy, folder) = fixture("format-2/adopted");
    let (text, state, keys) =
        (folder.require(STATE).unwrap(), folder.state().unwrap().unwrap(), folder.keys().unwrap());
    folder.save_state(&state).unwrap();
    assert_eq!(folder.require(STATE).unwrap(), text.replace("\"format\": 2", "\"format\": 3"));
    assert_eq!((state.adoption.unwrap().containers.len(), keys.finished().unwrap().members.len()), (3, 3));
    assert_eq!((keys.leaf_kind().word(), keys.issuer().err().map(|it| it.code)), ("RSA", Some(Code::NoCaKey)));
}

#[test]
fn a_rotation_of_format_1_opens_and_goes_on() {
    let (_copy, folder) = fixture("format-1/rotating");
    let keys = folder.keys().unwrap();
    let version_info = keys.version_info(&Certificates::default());
    assert_eq!((version_info.phase, version_info.retired.len()), (Some(CaPhase::Trusted), 1));
    // Containers are labelled with these digests.
    assert_eq!(keys.credentials.trust, "0165fd1ebdb2463c05d13cbe89dc86f9");
    assert_eq!(version_info.earlier, ["c7c41f5b50578fd05b634fddc98764a9".to_owned()].into());
    assert_eq!(keys.clients_of_old_ca(), ["app"]);
    let next = folder.take(PkiStep::Enter(CaPhase::Reissuing)).unwrap();
    assert!(!next.is_of_old_ca(&next.credentials.admin.cert));
}

#[test]
fn an_expired_ca_issues_to_no_client_and_is_retired_at_once() {
    let (parent, folder, _) = founded();
    let certificates = Certificates { ca_lifetime: Lifetime(-1), ..Certificates::default() };
    folder.make_pki(&Spec { certificates, ..Spec::new("a", Vec::new()) }, None).unwrap();
    let before = folder.keys().unwrap();
    assert!(before.version_info(&Certificates::default()).has_expired);
    assert_eq!(folder.give("app", &parent.path().join("out")).unwrap_err().code, Code::CaExpired);
    let after = folder.take(PkiStep::ReplaceExpired).unwrap().version_info(&Certificates::default());
    assert_eq!((after.has_expired, after.phase), (false, Some(CaPhase::Dropping)));
    assert!(after.retired.contains(&before.credentials.trust) && !after.earlier.contains(&before.credentials.trust));
}

#[test]
fn a_client_is_written_over_nothing_but_this_clusters_files() {
    let (parent, folder, _) = founded();
    let (_other_parent, other, _) = founded();
    let [theirs, loose, file] = ["theirs", "loose", "loose/app-key.pem"].map(|name| parent.path().join(name));
    let their_cert = other.give("app", &theirs).unwrap();
    fs::create_dir(&loose).unwrap();
    fs::write(&file, "mine").unwrap();
    for out in [folder.path(), &theirs, &loose, &file] {
        assert_eq!(folder.give("app", out).unwrap_err().code, Code::Usage, "{}", out.display());
    }
    assert_eq!(folder.keys().unwrap().clients().count(), 0);
    assert_eq!(fs::read_to_string(theirs.join("app.pem")).unwrap(), their_cert);

    let key = theirs.join("app-key.pem");
    let mode = || fs::metadata(&key).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(), 0o600);
    fs::set_permissions(&key, fs::Permissions::from_mode(0o640)).unwrap();
    assert_ne!(other.give("app", &theirs).unwrap(), their_cert);
    assert_eq!(mode(), 0o640);
}

#[test]
fn an_inline_key_that_was_stored_is_dropped_at_the_next_save() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1/plain/state.json");
    let old = fs::read_to_string(fixture).unwrap().replace(r#""key": null"#, r#""key": {"inline": "PRIVATE"}"#);
    let dir = tempfile::tempdir().unwrap();
    let folder = StateFolder::new(dir.path().to_owned());
    folder.write(STATE, &old).unwrap();
    let state = folder.state().unwrap().unwrap();
    assert!(state.hosts[0].node.access.key.is_some());
    folder.save_state(&state).unwrap();
    folder.save_pending_cleanup(&[state.hosts[0].node.access.clone()]).unwrap();
    let saved = [STATE, PENDING_CLEANUP].map(|name| folder.require(name).unwrap()).concat();

    folder.write(STATE, &old).unwrap();
    folder.forget().unwrap();
    let retired = folder.require(&format!("retired/{}/{STATE}", state.cluster)).unwrap();
    assert!(!saved.contains("PRIVATE") && !retired.contains("PRIVATE"), "{saved}{retired}");
}

#[test]
fn a_ca_key_that_was_cut_short_is_refused_by_name() {
    let (parent, folder, _) = founded();
    let key = folder.require(CA_KEY).unwrap();
    for length in [0, 30, key.len() / 2, key.trim_end().len() - 1] {
        folder.write(CA_KEY, &key[..length]).unwrap();
        let diagnostic = folder.give("app", &parent.path().join("out")).unwrap_err();
        assert!(diagnostic.message.ends_with("ca-key.pem is cut short or damaged"), "{diagnostic}");
    }
}

#[test]
fn git_offers_no_key_of_a_client() {
    let (_parent, folder, _) = founded();
    let checkout = tempfile::tempdir().unwrap();
    let git = |args: &str| {
        let output = std::process::Command::new("git").args(args.split(' ')).current_dir(&checkout).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    };
    git("init -q");
    fs::write(checkout.path().join(".gitignore"), "target").unwrap();
    for out in ["certs", "certs", ".", "."] {
        folder.give("app", &checkout.path().join(out)).unwrap();
    }
    assert_eq!(git("ls-files --others --exclude-standard"), ".gitignore\napp.pem\nca.pem\nendpoints.txt\n");
    assert_eq!(fs::read_to_string(checkout.path().join(".gitignore")).unwrap(), "target\n/app-key.pem\n");
}

#[test]
fn every_certificate_of_a_client_is_listed_and_a_revoked_one_holds_no_rotation_up() {
    let (parent, folder, _) = founded();
    for name in ["app", "app", "other"] {
        folder.give(name, &parent.path().join("out")).unwrap();
    }
    let mut inventory = folder.take(PkiStep::Enter(CaPhase::Trusting)).unwrap().inventory().clone();
    inventory.revoke(|_, certificate| certificate.is_of_client("app"));
    folder.add_to_inventory(&inventory).unwrap();
    let keys = folder.keys().unwrap();
    assert_eq!((keys.inventory().revoked().count(), keys.clients_of_old_ca()), (2, vec!["other".to_owned()]));
}

#[test]
fn a_list_of_certificates_of_format_1_opens_and_is_written_the_same() {
    let ((_parent, folder, _), text) = (founded(), include_str!("../../tests/fixtures/format-1/certificates.json"));
    folder.write(INVENTORY, text).unwrap();
    let inventory = folder.keys().unwrap().inventory().clone();
    assert!(inventory.revoked().map(|(_, certificate)| &certificate.name).eq(["etcd-c"]));
    folder.delete(INVENTORY).unwrap();
    folder.add_to_inventory(&inventory).unwrap();
    assert_eq!(folder.require(INVENTORY).unwrap(), text);
    for (edited, code) in [(&text[..text.len() / 2], Code::State), ("{\"format\": 2}", Code::NewerFormat)] {
        folder.write(INVENTORY, edited).unwrap();
        assert_eq!(folder.keys().unwrap_err().code, code);
    }
}

#[test]
fn the_key_for_tokens_is_made_once_and_the_hosts_win() {
    let (_parent, folder, _) = founded();
    let (own, theirs) = (folder.keep_token_key(None).unwrap(), token_key(&"ab".repeat(32)).unwrap());
    assert_eq!(folder.keep_token_key(None), Ok(own));
    assert_eq!(folder.keep_token_key(Some(&theirs)).as_ref(), Ok(&theirs));
    assert_eq!(folder.keep_token_key(None), Ok(theirs));
}

#[test]
fn an_export_keeps_a_certificate_only_while_it_is_good() {
    let (parent, folder, _) = founded();
    let out = parent.path().join("out");
    let export = |subject| folder.give_as(subject, true, &out).unwrap();
    let mut last = export(Subject::User("app"));
    let mut assert_replaced_once = |why: &str| {
        let new = export(Subject::Label("app"));
        assert!(new != last && export(Subject::Label("app")) == new, "{why}");
        last = new;
    };
    assert_replaced_once("it has a common name");
    fs::write(out.join("app-key.pem"), "").unwrap();
    assert_replaced_once("its key is damaged");
    let mut inventory = folder.keys().unwrap().inventory().clone();
    assert_eq!(inventory.certificates.values().filter(|it| it.lacks_common_name).count(), 2);
    inventory.revoke(|_, _| true);
    folder.add_to_inventory(&inventory).unwrap();
    assert_replaced_once("it is revoked");
    folder.take(PkiStep::Enter(CaPhase::Trusting)).unwrap();
    folder.take(PkiStep::Enter(CaPhase::Trusted)).unwrap();
    assert_replaced_once("its CA is being replaced");
}

#[test]
fn a_list_of_exports_of_format_1_opens_and_is_written_the_same() {
    let ((_parent, folder, _), text) = (founded(), include_str!("../../tests/fixtures/format-1/exports.json"));
    folder.write(EXPORTS, text).unwrap();
    let exports = folder.exports().unwrap();
    folder.delete(EXPORTS).unwrap();
    folder.edit_exports(|all| all.clone_from(&exports)).unwrap();
    assert_eq!((exports.len(), folder.require(EXPORTS).unwrap().as_str()), (2, text));
}
