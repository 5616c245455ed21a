//! Hosts that lose power or their disks.

use serde_json::json;

use crate::support::{Lab, Writer, eventually};

#[test]
fn a_cluster_outlives_power_cuts_and_is_never_founded_over() {
    let lab = Lab::up(4);
    lab.quorate(&["up"]).ok();
    let writer = Writer::start(&lab);
    writer.assert_none_lost(&lab);

    lab.host("off", 1);
    eventually("the others have a leader", || lab.quorate(&["etcdctl", "get", "any"]).code == Some(0));
    let status = lab.quorate(&["status", "--output", "json"]).exits(1).json();
    assert_eq!((&status["state"], &status["can_lose"]), (&json!("degraded"), &json!(0)));
    assert_eq!((&status["members"][0]["role"], &status["members"][0]["healthy"]), (&json!("unknown"), &json!(false)));
    let before = lab.incarnations(&[2, 3, 4]);
    lab.list(&[2, 3, 4], "");
    lab.quorate(&["up", "--yes"]).ok().says("The endpoints changed").says("wasn't cleared");
    assert_eq!(lab.incarnations(&[2, 3, 4]), before);
    writer.assert_none_lost(&lab);
    lab.assert_members(&[2, 3, 4]);

    lab.host("off", 2);
    lab.host("off", 3);
    let status = lab.quorate(&["status", "--output", "json"]).exits(1).json();
    assert_eq!((&status["state"], status["members"].as_array().unwrap().len()), (&json!("no-quorum"), 3));
    // Started with no quorum, a member gives its list on its peer port alone.
    lab.on(4, "docker restart -t 0 etcd");
    std::fs::rename(lab.path("cluster.quorate/state.json"), lab.path("state.json")).unwrap();
    let mut state: serde_json::Value = serde_json::from_slice(&std::fs::read(lab.path("state.json")).unwrap()).unwrap();
    state["hosts"] = json!([]);
    std::fs::write(lab.path("cluster.quorate/state.json"), state.to_string()).unwrap();
    lab.list(&[4], "");
    eventually("it lists its peers", || lab.quorate(&["status"]).exits(1).has("3 voters, no quorum"));
    std::fs::rename(lab.path("state.json"), lab.path("cluster.quorate/state.json")).unwrap();
    lab.list(&[2, 3, 4], "");
    lab.host("off", 4);
    lab.quorate(&["status"]).exits(1).says("state unknown").says("etcd-h4");
    for host in 2..=4 {
        lab.host("boot", host);
    }
    writer.assert_none_lost(&lab);
    lab.assert_members(&[2, 3, 4]);
    drop(writer);

    for host in 2..=4 {
        lab.host("wipe", host);
    }
    lab.quorate(&["up", "--yes"]).exits(3).says("--new-cluster").says("Nothing was changed");
    lab.assert_cleared(&[2, 3, 4]);
    lab.quorate(&["up", "--new-cluster"]).ok().says("Back up the state folder");
    lab.assert_members(&[2, 3, 4]);
}
