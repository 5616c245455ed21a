//! Where the scheduler's image comes from.

use crate::schedule::{await_more, scheduler};
use crate::support::Lab;

const OFTEN: &str = "interval: 1s, retention: 2";

#[test]
fn a_named_image_is_used_and_one_that_cant_work_changes_nothing() {
    let lab = Lab::up(1);
    lab.list(&[1], &format!("backup_config: {{{OFTEN}}}"));
    lab.quorate(&["up"]).ok();
    let (first, image) = (scheduler(&lab, 1), format!("{}/tools/quorate:1", lab.fact("REGISTRY")));
    let etcd_image = format!("{}:v{}", lab.fact("REPOSITORY"), lab.fact("ETCD_VERSION"));

    // Only a name that was resolved can refuse a connection.
    let endpoint = format!("{}:9", lab.fact("H1_DNS"));
    let bucket =
        format!("s3backupconfig: {{endpoint: '{endpoint}', bucket_name: b, access_key: AK1, secret_key: SK1}}");
    lab.on(1, "touch /srv/file; mkdir /srv/ro; mount -t tmpfs -o ro none /srv/ro");
    for (keys, reason) in [
        (format!("image: '{image}'"), "can't pull"),
        (format!("image: '{etcd_image}'"), "doesn't run"),
        (bucket, "refused"),
        ("directory: /srv/file".to_owned(), "can't be the folder"),
        ("directory: /srv/ro".to_owned(), "read-only"),
        ("directory: /srv/file/below".to_owned(), "can't be the folder"),
    ] {
        lab.list(&[1], &format!("backup_config: {{{OFTEN}, {keys}}}"));
        lab.quorate(&["up", "--yes"]).exits(1).says(reason).says("Nothing was changed");
        assert_eq!(scheduler(&lab, 1), first);
    }

    lab.on(
        1,
        &format!("docker tag $(docker images -q quorate-scheduler) {image}; docker push {image}; docker rmi {image}"),
    );
    lab.list(&[1], &format!("backup_config: {{{OFTEN}, image: '{image}'}}"));
    lab.quorate(&["up", "--yes"]).ok();
    assert_eq!(lab.on(1, "docker inspect quorate-snapshots --format '{{.Config.Image}}'"), image);
    await_more(&lab, 1, 2);
    lab.quorate(&["remove", "--yes"]).ok();
    assert_eq!(lab.on(1, "docker images --format '{{.Repository}}:{{.Tag}}' | grep quorate"), image);
}

/// Bookworm's own C library is older than the executable's, and its Docker is the oldest that is supported.
#[test]
fn the_executable_runs_on_an_older_system_with_keys_of_another_owner() {
    let lab = Lab::up_with(1, &[("LAB_SUITE", "bookworm")]);
    lab.list(&[1], &format!("uid: 52034\ngid: 52034\nbackup_config: {{{OFTEN}}}"));
    lab.quorate(&["up"]).ok();
    await_more(&lab, 1, 2);
    lab.quorate(&["status"]).ok().says("s ago, scheduled-etcd-h1-");
    lab.quorate(&["remove", "--yes"]).ok();
    assert_eq!(lab.on(1, "docker images -q quorate-scheduler"), "");
}
