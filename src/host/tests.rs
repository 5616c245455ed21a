//! What each released format stored must open whole, and must plan no step. Never rewrite a fixture.

use std::path::PathBuf;

use quorate_core::model::{Answer, Container, ContainerSpec, Data, HostStatus, Intent, Member, Observed, Run, Slot};
use quorate_core::planner::{Action, Goal, preview};

use super::key_folder::KeyFolder;
use crate::docker::{Entry, Kind, read_identity};
use crate::state::StateFolder;

fn fixture(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

#[test]
fn a_cluster_of_each_format_and_definition_is_left_alone() {
    for case in ["format-1/plain", "format-1/every-setting", "format-3/plain"] {
        let read = |name: &str| std::fs::read(fixture(case).join(name)).unwrap();
        let spec = crate::config::load(&fixture(case).join("cluster.yml")).unwrap().spec;
        let folder = StateFolder::new(fixture(case));
        let state = folder.state().unwrap().unwrap();
        let stored = KeyFolder(vec![Entry { path: "record-b.json".into(), kind: Kind::File(read("record.json")) }]);
        let record = stored.record().unwrap().unwrap();
        let container: serde_json::Value = serde_json::from_slice(&read("container.json")).unwrap();
        let identity = read_identity(container["Labels"]["quorate.identity"].as_str().unwrap()).unwrap().unwrap();

        let (node, instance) = (&spec.nodes[0], &record.instance);
        let made = ContainerSpec::new(
            (state.cluster, state.definition()),
            &record.trust,
            &spec.settings,
            node,
            instance.clone(),
            identity.release.clone(),
        );
        assert_eq!(made.identity, identity, "{case}");
        let lasting = |words: Vec<String>| {
            words.into_iter().filter(|word| !word.starts_with("--initial-cluster")).collect::<Vec<_>>()
        };
        assert_eq!(
            lasting(made.command()),
            lasting(serde_json::from_value(container["Cmd"].clone()).unwrap()),
            "{case}"
        );

        let id = instance.member_id;
        let member = Member {
            id,
            name: identity.member.clone(),
            peer_urls: vec![identity.peer_url.clone()],
            client_urls: state.endpoints.clone(),
            is_learner: false,
        };
        let answer = Answer {
            cluster_id: state.etcd_cluster_id.unwrap(),
            version: Some(identity.release.version),
            serves: true,
            is_learner: false,
            leader: Some(id),
            term: 2,
            commit_index: 4,
            db_in_use: None,
            applied_index: 4,
            revision: 1,
            db_size: 0,
            alarms: Vec::new(),
            version_info: quorate_core::model::VersionInfo::default(),
        };
        let host_status = HostStatus {
            containers: [(
                Slot::Current,
                Container { identity, run: Run::Running, restarts_itself: true, is_drained: false },
            )]
            .into(),
            instance: Some(instance.clone()),
            data: Data::Present,
            keys: Some(serde_json::from_slice(&read("certificate-names.json")).unwrap()),
            keys_dir: Some(instance.keys_dir.clone()),
            reply: Some(Ok(id)),
            record: Some(record.clone()),
            ..HostStatus::default()
        };
        let observed = Observed {
            state: Some(state),
            trust: Some(record.trust.clone()),
            hosts: [(node.access.id(), Ok(host_status))].into(),
            members: vec![member],
            answers: [(id, answer)].into(),
            ..Observed::default()
        };
        // Backups are on by default now, and starting them touches no member.
        let preview = preview(&Goal::default(), &spec, &observed);
        assert!(
            preview.end.is_ok() && preview.steps.iter().all(|it| it.action == Action::Schedule),
            "{case}: {preview:?}"
        );
    }
}

#[test]
fn a_restore_of_format_1_can_still_be_undone() {
    let state = StateFolder::new(fixture("format-1/restoring")).state().unwrap().unwrap();
    let bytes = std::fs::read(fixture("format-1/restoring/record.json")).unwrap();
    let record =
        KeyFolder(vec![Entry { path: "record-a.json".into(), kind: Kind::File(bytes) }]).record().unwrap().unwrap();
    let (switch, Some(Intent::Restore { before: Some(before), .. })) = (state.epochs.cutover.unwrap(), record.intent)
    else {
        panic!("the record has lost its intent");
    };
    assert_eq!(
        (state.epochs.current, record.instance.epoch, switch.before.epochs.current, before.instance.epoch),
        (2, 2, 0, 0)
    );
    assert_eq!((switch.founders[0].member_id, switch.before.epochs.undone.len()), (record.instance.member_id, 1));
    assert_eq!(
        (before.staged, switch.before.hosts[0].instance.clone()),
        (record.instance.data_folders(), Some(before.instance))
    );
}

#[test]
fn a_folder_at_the_top_has_the_root_for_its_parent() {
    assert_eq!(["/etcd-wal", "/var/lib/etcd"].map(super::split), [("/", "etcd-wal"), ("/var/lib", "etcd")]);
}
