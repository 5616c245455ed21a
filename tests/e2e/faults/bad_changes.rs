//! Changes that keep a member from getting healthy are undone on that member, and go no further.

use super::scene::{DEAF, MEMBERS, Scene, cases, play};
use crate::support::{Lab, Output};

const BAD_FLAG: &str = "extra_args: {log-outputs: /none/etcd.log}";
const BAD_FLAGS_LOG: &str = "/none/etcd.log";

#[test]
fn bad_changes_are_rolled_back() {
    play(cases![a_bad_flag, a_failed_join]);
}

/// Runs `up` on a bad file. Each host must end with the container that it had, and at most one was restarted.
#[track_caller]
pub fn rolled_back(scene: &Scene, file: &str, command: &str) -> Output {
    let lab = &scene.lab;
    let before = lab.incarnations(&MEMBERS);
    lab.write_file(file);
    let output = scene.run(command).exits(1);
    let after = lab.incarnations(&MEMBERS);
    let pairs = || before.iter().zip(&after);
    assert!(pairs().all(|(old, new)| old.split(' ').next() == new.split(' ').next()), "a change stayed: {output}");
    assert!(pairs().filter(|(old, new)| old != new).count() <= 1, "it went further: {output}");
    lab.list(&MEMBERS, "");
    output
}

fn a_bad_flag(scene: &Scene) {
    let output = rolled_back(scene, &scene.lab.file(&MEMBERS, BAD_FLAG), "up");
    output.says("etcd's log: ").says(BAD_FLAGS_LOG).says("was rolled back, and went no further");
}

fn a_bad_bind(scene: &Scene) {
    let file = scene.lab.file(&MEMBERS, "extra_binds: ['/srv/empty:/usr/local/bin']");
    rolled_back(scene, &file, "up").says("/usr/local/bin/etcd").says("was rolled back, and went no further");
}

/// The image's etcd tells its version, and then won't run.
fn a_bad_image(scene: &Scene) {
    let lab = &scene.lab;
    let (repository, version) = (lab.fact("REPOSITORY"), lab.fact("ETCD_VERSION"));
    let bad = format!("{repository}-bad");
    lab.on(
        1,
        &format!(
            "docker create --name draft {repository}:v{version} none
             docker commit --change 'ENV ETCD_LOG_OUTPUTS=/none/etcd.log' draft {bad}:v{version}
             docker rm draft; docker push {bad}:v{version}"
        ),
    );
    let output = rolled_back(scene, &lab.file(&MEMBERS, "").replace(repository, &bad), "up");
    output.says("etcd's log: ").says(BAD_FLAGS_LOG).says("was rolled back, and went no further");
}

fn a_failed_join(scene: &Scene) {
    let file = scene.lab.file(&[1, 2, 3, 4], BAD_FLAG);
    let output = scene.sparing(&MEMBERS, || rolled_back(scene, &file, "up"));
    output.says("can't join etcd-h4").says(BAD_FLAGS_LOG).says("rolling back etcd-h4: its join failed");
}

fn a_join_that_makes_no_progress(scene: &Scene) {
    scene.lab.on(4, &format!("docker pull {}:v{}", scene.lab.fact("REPOSITORY"), scene.lab.fact("ETCD_VERSION")));
    let file = scene.lab.file(&[1, 2, 3, 4], DEAF);
    let output = scene.sparing(&MEMBERS, || rolled_back(scene, &file, "up --timeout 15s"));
    output.says("can't join etcd-h4").says("no progress for 15s").says("etcd's log: ");
}

mod full {
    use super::*;

    #[test]
    fn so_are_a_bad_bind_a_bad_image_and_a_slow_join() {
        play(cases![a_bad_bind, a_bad_image, a_join_that_makes_no_progress]);
    }

    #[test]
    fn a_failed_founding_is_retried_with_a_fixed_file() {
        let lab = Lab::up(3);
        lab.list(&MEMBERS, BAD_FLAG);
        lab.quorate(&["up"]).exits(1).says("can't found the cluster").says(BAD_FLAGS_LOG).says("rolled back");
        lab.assert_cleared(&MEMBERS);
        lab.list(&[1, 2], "");
        lab.quorate(&["up"]).ok();
        lab.assert_members(&[1, 2]);
        lab.assert_cleared(&[3]);
    }
}
