//! Hosts that can't be reached.

use super::scene::{MEMBERS, Scene};
use crate::support::{Lab, eventually};

/// With this, a busy machine causes no election, so the term shows only what a test does.
pub const CALM: &str = "extra_args: {election-timeout: 5000}";

mod full {
    use super::*;

    #[test]
    fn a_dead_host_stays_a_member_until_the_file_drops_it() {
        let scene = Scene::on(Lab::up(4), CALM);
        let lab = &scene.lab;
        let leader = lab.leader();
        let followers: Vec<_> = MEMBERS.into_iter().filter(|host| *host != leader).collect();
        let (dead, living) = (followers[0], followers[1]);
        let ids = lab.member_ids(leader);

        // The stopped member is started, which brings the quorum back, and the reload has to wait.
        lab.host("off", dead);
        lab.on(living, "docker stop etcd");
        lab.list(&MEMBERS, &CALM.replace('}', ", max-txn-ops: 200}"));
        let output = scene.sparing(&[leader], || scene.run("up"));
        assert_ne!(output.code, Some(0), "{output}");
        output.says("its container is stopped").says("can't restart").says(&format!("etcd-h{dead} ("));
        assert_eq!(lab.member_ids(leader), ids);
        scene.writer.assert_none_lost(lab);

        let rest = [leader, living, 4];
        lab.list(&rest, CALM);
        let steps =
            scene.sparing(&[leader, living], || scene.run("up --output json").ok()).says("wasn't cleared").steps();
        assert_eq!(steps, [format!("remove etcd-h{dead}"), "join etcd-h4".to_owned()]);

        // It comes back with its data and its keys, which are revoked by now.
        let term = lab.term();
        lab.host("boot", dead);
        eventually("it is turned away", || lab.on(leader, "docker logs etcd 2>&1").contains(" revoked"));
        scene.writer.assert_none_lost(lab);
        lab.assert_members(&rest);
        assert_eq!(lab.term(), term);

        // Listed again, it joins as a new member.
        lab.list(&[1, 2, 3, 4], CALM);
        scene.up_sparing(&rest);
        scene.assert_whole(&[1, 2, 3, 4]);
    }

    #[test]
    fn remove_waits_for_a_host_that_is_down_unless_it_is_gone() {
        let lab = Lab::up(3);
        lab.quorate(&["up"]).ok();
        lab.host("stop-docker", 2);
        lab.host("stop-docker", 3);
        lab.quorate(&["remove", "--yes"]).exits(1).says("--gone etcd-h2").says("--gone etcd-h3");
        lab.assert_cleared(&[1]);
        lab.quorate(&["up"]).exits(3).says("the removal of cluster cluster is unfinished");

        lab.host("start-docker", 2);
        lab.quorate(&["remove", "--yes", "--gone", "etcd-h2"]).exits(2).says("but it answers");
        lab.quorate(&["remove", "--yes", "--gone", "etcd-h3"]).ok().says("etcd-h3").says("wasn't cleared");
        lab.assert_cleared(&[1, 2]);
    }
}
