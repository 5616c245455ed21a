//! Total loss, changes of the team and of the CA, and the example workflow.

mod kills;

use super::Team;
use crate::support::{Lab, S3, conda_program};

/// Runs etcdctl with the certificate that was issued into the folder `app`.
fn as_client(lab: &Lab, host: usize, args: &str) -> String {
    let tls = "--cacert app/ca.pem --cert app/app.pem --key app/app-key.pem --dial-timeout=20s --command-timeout=30s";
    lab.shell(&format!("etcdctl --endpoints https://{}:2379 {tls} {args}", lab.address(host))).ok().stdout
}

#[test]
fn a_clone_and_the_bucket_bring_back_the_data_and_old_certificates_work() {
    let lab = Lab::up(4);
    let (s3, team) = (S3::start(&lab), Team::new(&lab));
    let bucket = s3.config("team").replace(&format!("\"{}\"", S3::SECRET_KEY), "{env: BUCKET_KEY}");
    let settings = format!("backup_config:\n  enabled: false\n  {bucket}");
    let first = team.found(&[1], &settings);
    first.run("cert issue app --out ../app").ok();
    first.push();
    as_client(&lab, 1, "put /kept only-in-etcd");
    first.run("snapshot save --name monday --to s3").ok();
    let object = s3.keys().into_iter().find(|key| key.contains("monday") && !key.contains("index")).unwrap();
    assert!(s3.curl(&object, &[]).ok().stdout.starts_with("age-encryption.org/"), "{object}");
    s3.curl(&object, &["-o", "monday.age"]).ok();
    first.run("snapshot verify ../monday.age").ok();
    let review = team.clone_for("nobody");
    review.run("snapshot verify ../monday.age").exits(2);
    review.run("snapshot list").ok().says("monday");
    review.run("cert check").ok().says("app");
    review.run("status").ok();

    lab.host("wipe", 1);
    lab.host("off", 1);
    lab.shell("rm -rf first").ok();
    let second = team.clone_for("second");
    second.commit_file(&[2, 3, 4], &settings);
    second.run("snapshot restore monday --yes --gone etcd-h1").ok().never_says("The CA is new");
    second.push();
    assert_eq!(as_client(&lab, 3, "get /kept --print-value-only"), "only-in-etcd\n");
    second.assert_members(&[2, 3, 4]);

    // The history outlasts another restore, and the loss of a minority.
    let pipeline = team.clone_at("ci", "main");
    pipeline.run("snapshot restore monday --yes").ok();
    lab.host("wipe", 2);
    lab.host("boot", 1);
    let history = team.clone_for("nobody").history();
    assert_eq!(history, ["second snapshot restore done", "ci snapshot restore done"]);
    team.assert_no_secret_shows(&[S3::SECRET_KEY]);
}

#[test]
fn operators_come_and_go_and_a_rotation_is_given_up_or_finished_from_any_clone() {
    let lab = Lab::up(1);
    let team = Team::new(&lab);
    team.operators.replace(vec!["first", "second"]);
    let first = team.found(&[1], "");
    first.run("cert issue app --out ../app").ok();

    team.operators.replace(vec!["first", "ci"]);
    first.commit_file(&[1], "");
    first.run("up --yes").ok().says("ci can't open cluster.sealed.json yet");
    first.push();
    team.clone_for("ci").run("up --yes").exits(3).says("no key at hand opens");
    first.run("seal --yes").ok().says("second is no longer an operator");
    first.push();
    team.clone_for("second").run("up --yes").exits(3).says("no key at hand opens");
    let before = team.clone_for("ci");

    // Each step comes from a fresh clone.
    let step = |args: &str, is_new_set: bool| {
        let (clone, args) = (team.clone_for("ci"), format!("cert rotate {args} --yes"));
        if is_new_set {
            clone.run(&args).exits(1).says("must be committed");
            clone.push();
        }
        clone.run(&args).ok();
        clone.push();
    };
    step("--rotate-ca", true);
    step("--continue reissue", false);
    step("--abort", true);
    as_client(&lab, 1, "put /still works");
    team.clone_for("nobody").run("status").says("second is no longer an operator, but may still have the CA's key");
    step("--rotate-ca", true);
    step("--continue reissue", false);
    team.clone_for("ci").shell("\"$QUORATE\" cert issue app --out ../app; git commit -qam Issue; git push -q").ok();
    step("--continue drop", true);
    team.clone_for("nobody").run("status").ok().never_says("no longer an operator");
    as_client(&lab, 1, "put /new works");

    let running = lab.incarnations(&[1]);
    before.run("up --yes").exits(3).says("cluster.sealed.json is older than a rotation of the CA");
    first.run("up --yes").exits(3).says("older than a rotation");
    first.shell("git pull -q origin main").ok();
    first.run("up --yes").ok();
    assert_eq!(lab.incarnations(&[1]), running);
    first.assert_members(&[1]);
    team.assert_no_secret_shows(&[]);
}

#[test]
fn the_example_workflow_passes_actionlint() {
    let workflow = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/github-actions/quorate.yml");
    let mut actionlint = std::process::Command::new(conda_program("actionlint", "actionlint"));
    crate::support::Running::start(actionlint.arg(workflow)).finish().ok();
}
