//! What `up` fixes on a cluster that has kept its quorum, and what it says it found.

use super::scene::{MEMBERS, Scene, cases, play};

#[test]
fn the_common_faults_are_fixed() {
    play(cases![a_stopped_container, deleted_certificates, a_wiped_host]);
}

mod full {
    use super::*;

    #[test]
    fn containers_and_files_are_fixed() {
        play(cases![
            a_deleted_container,
            a_paused_container,
            all_containers_deleted,
            a_truncated_key,
            a_deleted_key_folder,
            all_key_folders_deleted,
            data_deleted_under_a_running_member,
        ]);
    }

    #[test]
    fn members_and_addresses_are_fixed() {
        play(cases![
            a_renamed_node,
            a_member_removed_by_hand,
            a_voter_added_by_hand,
            a_peer_url_changed_by_hand,
            an_abandoned_learner,
            new_peer_and_ssh_addresses,
            a_member_replaced_on_request,
        ]);
    }
}

fn a_stopped_container(scene: &Scene) {
    scene.lab.on(2, "docker stop etcd");
    scene.up_sparing(&[1, 3]).says("repairing etcd-h2: its container is stopped");
}

fn a_paused_container(scene: &Scene) {
    scene.lab.on(1, "docker pause etcd");
    scene.up_sparing(&MEMBERS).says("repairing etcd-h1: its container is");
}

fn a_deleted_container(scene: &Scene) {
    let ids = scene.lab.member_ids(1);
    scene.lab.on(3, "docker rm -f etcd");
    scene.up_sparing(&[1, 2]).says("repairing etcd-h3: its container is gone");
    assert_eq!(scene.lab.member_ids(1), ids);
}

fn all_containers_deleted(scene: &Scene) {
    for host in MEMBERS {
        scene.lab.on(host, "docker rm -f etcd");
    }
    scene.run("up").ok().says("repairing etcd-h1: its container is gone");
}

fn deleted_certificates(scene: &Scene) {
    scene.lab.on(1, "find /etc/quorate -name '*.pem' -delete");
    scene.up_sparing(&[2, 3]).says("repairing etcd-h1: its keys are missing or damaged");
}

fn a_truncated_key(scene: &Scene) {
    scene.lab.on(2, "truncate -s 60 /etc/quorate/*/*/peer-key.pem; docker restart etcd");
    scene.up_sparing(&[1, 3]).says("repairing etcd-h2: its keys are missing or damaged");
}

fn a_deleted_key_folder(scene: &Scene) {
    scene.lab.on(3, "rm -r /etc/quorate");
    scene.up_sparing(&[1, 2]).says("repairing etcd-h3: its keys are missing or damaged");
}

fn all_key_folders_deleted(scene: &Scene) {
    for host in MEMBERS {
        scene.lab.on(host, "rm -r /etc/quorate");
    }
    scene.run("up").ok().says("its keys are missing or damaged");
}

fn data_deleted_under_a_running_member(scene: &Scene) {
    let ids = scene.lab.member_ids(1);
    scene.lab.on(2, "rm -r /var/lib/etcd");
    scene.up_sparing(&[1, 3]).says("removing etcd-h2: its data is gone");
    assert_ne!(scene.lab.member_ids(1)["etcd-h2"], ids["etcd-h2"]);
}

fn a_wiped_host(scene: &Scene) {
    scene.lab.host("wipe", 1);
    scene.up_sparing(&[2, 3]).says("removing etcd-h1: its data is gone").says("adding etcd-h1");
}

fn a_member_removed_by_hand(scene: &Scene) {
    scene.lab.change_members(1, &format!("remove {}", scene.lab.member_ids(1)["etcd-h3"]));
    scene
        .up_sparing(&[1, 2])
        .says("cleaning up after etcd-h3: delete the removed member's container")
        .says("adding etcd-h3");
}

fn a_voter_added_by_hand(scene: &Scene) {
    scene.lab.change_members(1, &format!("add extra --peer-urls https://{}:2380", scene.lab.address(4)));
    scene.up_sparing(&MEMBERS).says("remove: no longer in cluster.yml");
}

fn a_peer_url_changed_by_hand(scene: &Scene) {
    let (id, address) = (&scene.lab.member_ids(1)["etcd-h2"], scene.lab.address(2));
    scene.lab.change_members(1, &format!("update {id} --peer-urls https://{address}:2390"));
    scene
        .up_sparing(&[1, 3])
        .says(&format!("changing the address of etcd-h2: its peer URL becomes https://{address}:2380"));
}

fn an_abandoned_learner(scene: &Scene) {
    scene.lab.change_members(1, &format!("add extra --learner --peer-urls https://{}:2380", scene.lab.address(4)));
    scene.up_sparing(&MEMBERS).says("remove: a learner that isn't in cluster.yml");
}

fn new_peer_and_ssh_addresses(scene: &Scene) {
    let lab = &scene.lab;
    let (ids, moved) = (lab.member_ids(1), lab.with_internal_address(&lab.file(&MEMBERS, ""), 2));
    lab.write_file(&moved);
    scene.up_sparing(&[1, 3]).says(&format!("its peer URL becomes https://{}:2380", lab.fact("H2_INTERNAL")));
    scene.assert_whole(&MEMBERS);

    lab.write_file(
        &moved.replace(&format!("{{address: {},", lab.address(2)), &format!("{{address: {},", lab.fact("H2_DNS"))),
    );
    scene.up_sparing(&MEMBERS).says("repairing etcd-h2: its certificates need other names");
    scene.assert_whole(&MEMBERS);

    lab.list(&MEMBERS, "");
    scene.up_sparing(&[1, 3]).says("changing the address of etcd-h2");
    assert_eq!(lab.member_ids(1), ids);
}

fn a_renamed_node(scene: &Scene) {
    let lab = &scene.lab;
    let ids = lab.member_ids(1);
    lab.write_file(&lab.file(&MEMBERS, "").replace("hostname_override: h3", "hostname_override: third"));
    scene.up_sparing(&[1, 2]).says("restarting etcd-third: renamed from etcd-h3");
    assert_eq!(lab.member_ids(3)["etcd-third"], ids["etcd-h3"]);
    lab.list(&MEMBERS, "");
    scene.up_sparing(&[1, 2]).says("restarting etcd-h3: renamed from etcd-third");
}

fn a_member_replaced_on_request(scene: &Scene) {
    let ids = scene.lab.member_ids(1);
    scene.sparing(&[1, 3], || scene.run("up --replace etcd-h2").ok()).says("to rebuild it from the others");
    assert_ne!(scene.lab.member_ids(1)["etcd-h2"], ids["etcd-h2"]);
}
