//! Runs that are killed while they seal keys, write the history or apply a saved plan.

use rustix::process::Signal;

use super::super::Team;
use super::super::clones::Checkout;
use crate::support::{Lab, Output, Writer};

/// Kills a run when this many of its steps have begun or ended. Returns its output instead if it ends first.
fn kill_after(lab: &Lab, clone: &Checkout, args: &str, steps: usize) -> Option<Output> {
    let run = clone.start(&format!("{args} --yes -v"));
    let count = |output: &Output| output.stderr.matches("begin: ").count() + output.stderr.matches("done: ").count();
    if run.until(|output| count(output) >= steps) {
        run.signal(Signal::KILL);
    }
    let output = run.finish();
    lab.await_unlocked();
    output.code.is_some().then_some(output)
}

/// Kills ever later, each time in a fresh clone of what the last one left, until a run is done. Returns the kills.
fn kill_until_done(team: &Team, args: &str) -> usize {
    let (mut kills, mut refusals) = (0, 0);
    loop {
        let clone = team.clone_for("ci");
        let ended = kill_after(team.lab, &clone, args, kills + 1);
        clone.push();
        match ended {
            None => kills += 1,
            Some(output) if output.has("must be committed") && refusals < 2 => refusals += 1,
            Some(output) => {
                output.ok();
                println!("{args}: {kills} kills");
                return kills;
            }
        }
    }
}

#[test]
fn a_founding_and_a_rotation_are_finished_by_fresh_clones_after_each_kill() {
    let lab = Lab::up(1);
    let team = Team::new(&lab);
    team.clone_for("first").commit_file(&[1], "");
    for args in ["up", "cert rotate --rotate-ca", "cert rotate --continue reissue", "cert rotate --continue drop"] {
        assert!(kill_until_done(&team, args) > 0, "{args}");
    }
    let last = team.clone_for("second");
    last.run("up --yes").ok();
    last.run("cert check").ok().never_says("rotation");
    last.assert_members(&[1]);
    team.assert_no_secret_shows(&[]);
}

#[test]
fn a_saved_plan_is_finished_after_each_kill_and_another_run_waits_its_turn() {
    let lab = Lab::up(3);
    let team = Team::new(&lab);
    let first = team.found(&[1, 2, 3], "");
    let writer = Writer::with(&lab, &["first/cluster.quorate"]);
    first.commit_file(&[1, 2, 3], "extra_args: {max-txn-ops: 256}");
    first.run("plan --out ../plan.json").ok();
    assert!(kill_until_done(&team, "up --plan ../plan.json") > 2);
    let history = first.history();
    assert!(history.contains(&"ci up --plan -".to_owned()), "{history:?}");
    assert_eq!(history.last().unwrap(), "ci up --plan done");

    let (second, restart) = (team.clone_for("second"), first.start("restart --yes -v"));
    restart.expect("begin: ");
    restart.signal(Signal::STOP);
    second.run("restart --yes").exits(3).says("is locked by");
    let waiting = second.start("restart --yes --lock-timeout 5m");
    waiting.expect("waiting");
    restart.signal(Signal::CONT);
    restart.finish().ok();
    waiting.finish().ok();
    assert!(second.history().ends_with(&["first restart done".to_owned(), "second restart done".to_owned()]));
    second.assert_members(&[1, 2, 3]);
    writer.assert_none_lost(&lab);
    team.assert_no_secret_shows(&[]);
}
