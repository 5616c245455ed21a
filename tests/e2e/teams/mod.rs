//! A cluster that several operators and a pipeline run from git.

mod clones;
mod full;

use clones::Team;

use crate::support::{Lab, Writer};

#[test]
fn two_operators_and_a_pipeline_take_turns_and_nothing_stale_is_applied() {
    let lab = Lab::up(3);
    let team = Team::new(&lab);
    let first = team.found(&[1], "");
    let writer = Writer::with(&lab, &["first/cluster.quorate"]);

    let second = team.clone_for("second");
    second.commit_file(&[1, 2, 3], "");
    second.run("up --yes").ok().says("cluster.sealed.json has changed; commit it");
    second.push();
    second.run("plan --out stale.json").ok();

    second.commit_file(&[1, 2, 3], "extra_args: {max-txn-ops: 256}");
    let review = team.clone_for("nobody");
    review.run("plan --out ../plan.json").ok().says("etcd-h1, etcd-h2, etcd-h3:").says("max-txn-ops");
    let changes = review.run("plan --output json").ok().json()["changes"].clone();
    assert_eq!((changes.as_array().unwrap().len(), &changes[0]["new"]), (1, &"256".into()), "{changes}");
    review.run("up --yes").exits(3).says("no key at hand opens cluster.sealed.json");
    assert_eq!(review.shell("git status --porcelain --ignored").ok().stdout, "");
    let pipeline = team.clone_for("ci");
    pipeline.run("up --plan ../plan.json --yes").ok();
    assert_eq!(pipeline.shell("git status --porcelain").ok().stdout, "");

    let running = lab.incarnations(&[1, 2, 3]);
    first.run("up --yes").exits(3).says("would undo a change that this checkout hasn't seen");
    second.run("up --plan stale.json --yes").exits(3).says("no longer the file that the plan was saved for");
    second.run("up --plan ../plan.json --yes").exits(3).says("no longer as it was when the plan was saved");
    let rerun = team.clone_at("ci", "main~1");
    rerun.run("up --yes").exits(3).says("would undo a change");
    assert_eq!(lab.incarnations(&[1, 2, 3]), running);

    assert_eq!(review.history(), ["first up done", "second up done", "ci up --plan done"]);
    review.run("history").ok().says(&pipeline.shell("git rev-parse HEAD").ok().stdout[..10]);
    pipeline.assert_members(&[1, 2, 3]);
    writer.assert_none_lost(&lab);
    team.assert_no_secret_shows(&[]);
}
