//! What clients see of a rolling reload.

use crate::faults::hosts_down::CALM;
use crate::faults::scene::{MEMBERS, Scene};
use crate::support::Lab;

#[test]
fn a_rolling_reload_costs_one_term_and_no_write() {
    let scene = Scene::on(Lab::up(3), CALM);
    let lab = &scene.lab;
    let (term, before, failed) = (lab.term(), lab.incarnations(&MEMBERS), scene.writer.failed());
    lab.list(&MEMBERS, &CALM.replace('}', ", max-txn-ops: 200}"));
    let output = scene.run("up").ok();

    assert!(lab.incarnations(&MEMBERS).iter().all(|now| !before.contains(now)), "{output}");
    scene.assert_whole(&MEMBERS);
    assert!(lab.term() <= term + 1, "the term rose from {term} to {}: {output}", lab.term());
    assert_eq!(scene.writer.failed(), failed);
}
