//! What the v2 API leaves in a data folder: keys, hidden ones too, and entries that later releases can't replay.

use super::{member, plain};
use crate::migrate::rig::{Etcd, Member, checksums};

const KEYS: [&str; 3] = ["/flannel/config", "/flannel/_lock", "/_hidden/key"];

fn put_v2(etcd: &Etcd) {
    for key in KEYS {
        assert_eq!(etcd.http("PUT", &format!("/v2/keys{key}"), "value=kept").unwrap()["node"]["key"], key);
    }
}

#[track_caller]
fn assert_has_v2_keys(member: &Member, line: &str) {
    let etcd = member.start(line);
    for key in KEYS {
        assert_eq!(etcd.http("GET", &format!("/v2/keys{key}"), "").unwrap()["node"]["value"], "kept", "{line} {key}");
    }
    etcd.stop();
}

#[test]
fn v2_keys_follow_a_rollback_and_their_loss_is_counted_and_refused() {
    let member = member();
    member.migrate("3.5", "etcd3", &[]).ok();
    let etcd = member.start("3.5");
    put_v2(&etcd);
    etcd.ctl(&["put", "/only-v3", "x"], "").ok();
    etcd.ctl(&["user", "add", "app:unused"], "").ok();
    let contents = etcd.contents_then_stop();

    member.migrate("3.4", "etcd3", &[]).ok();
    assert_has_v2_keys(&member, "3.4");
    assert!(member.start("3.4").contents_then_stop() == contents);

    let before = checksums(&member.data());
    let refusal = member.migrate("3.4", "etcd2", &[]).exits(3).says("4 of the keys would be left behind");
    refusal.says("\"/_hidden/key\" is only in the v2 store").says("users/app").says("Nothing was changed");
    assert_eq!(checksums(&member.data()), before);

    std::fs::write(member.data().join("version.txt"), format!("{}/etcd2", member.release("3.4"))).unwrap();
    member.migrate("3.3", "etcd2", &[]).exits(3).says("\"/only-v3\" is only in the v3 store");
    member.migrate("3.3", "etcd2", &["--allow", "key-loss"]).ok().says("2 of the keys are left behind");
    assert_has_v2_keys(&member, "3.3");

    member.migrate("3.3", "etcd3", &[]).ok();
    let converted = plain(&member.start("3.3").contents_then_stop());
    assert!(converted.len() == KEYS.len() && KEYS.iter().all(|key| converted[*key].0 == "kept"), "{converted:?}");
}

/// The lines from 3.4 on. `LAB_ETCD_DIR` adds those after 3.5.
fn lines(member: &Member) -> Vec<String> {
    let mut lines: Vec<_> = member.releases().iter().map(|it| it.rsplit_once('.').unwrap().0.to_owned()).collect();
    lines.retain(|line| line.as_str() >= "3.4");
    lines.dedup();
    lines
}

/// Returns the v3 keys of a member on 3.4 that has had v2 clients, and has no v2 keys left.
fn once_had_v2_clients(member: &Member) -> serde_json::Value {
    let contents = member.seeded("3.4");
    let etcd = member.start("3.4");
    etcd.http("PUT", "/v2/keys/gone", "value=x").unwrap();
    etcd.http("DELETE", "/v2/keys/gone", "").unwrap();
    etcd.stop();
    contents
}

#[test]
fn data_that_had_v2_clients_goes_to_the_newest_release_in_one_run_and_back_minor_by_minor() {
    let member = member();
    let (contents, lines) = (once_had_v2_clients(&member), lines(&member));
    for line in lines.iter().rev() {
        member.migrate(line, "etcd3", &[]).ok();
        assert!(member.start(line).contents_then_stop() == contents, "{line}");
    }
}

#[test]
fn minor_by_minor_each_release_first_snapshots_what_the_next_cant_replay() {
    let member = member();
    let (contents, lines) = (once_had_v2_clients(&member), lines(&member));
    for (before, line) in lines.iter().zip(&lines[1..]) {
        if line == "3.6" {
            let etcd = member.start(before);
            etcd.http("PUT", "/v2/keys/_hidden", "value=x").unwrap();
            etcd.stop();
            member.migrate(line, "etcd3", &[]).exits(3).says("\"/_hidden\" is in the v2 store");
            let etcd = member.start(before);
            etcd.http("DELETE", "/v2/keys/_hidden", "").unwrap();
            etcd.stop();
        }
        let copy = member.root.path().join(line);
        assert!(std::process::Command::new("cp").arg("-a").arg(member.data()).arg(&copy).status().unwrap().success());
        // Whether 3.7 can depends on where 3.6 took its last Raft snapshot.
        let can_replay = member.launch(line, &copy).server.until(|output| output.has("ready to serve client requests"));
        assert!(line != "3.6" || !can_replay, "3.6 takes the data as it is");
        let steps = member.migrate(line, "etcd3", &["-o", "json"]).ok().json()["steps"].take();
        assert_eq!(steps[0]["action"], if can_replay { "record" } else { "snapshot" }, "{line}");
        assert!(member.start(line).contents_then_stop() == contents, "{line}");
    }
}

#[test]
fn members_with_peers_go_up_one_at_a_time_and_keep_their_v2_keys_from_a_rollback() {
    let mut members = [member(), member()];
    members.iter_mut().zip(["a", "b"]).for_each(|(member, name)| member.name = name.into());
    let cluster = members.each_ref().map(|member| format!("{}={}", member.name, member.peer_url)).join(",");
    for member in &mut members {
        member.cluster.clone_from(&cluster);
    }
    let start = |line: &str| members.each_ref().map(|member| member.launch(line, &member.data())).map(Etcd::ready);
    let run = |member: &Member, line: &str| {
        let mut command = member.command(line, "etcd3");
        crate::support::Running::start(
            command.env("INITIAL_CLUSTER", &cluster).env("LISTEN_PEER_URLS", &member.peer_url),
        )
    };
    for member in &members {
        run(member, "3.5").finish().ok();
    }
    let servers = start("3.5");
    servers[0].http("PUT", "/v2/keys/_hidden", "value=x").unwrap();
    servers[0].ctl(&["put", "/key", "x"], "").ok();
    let contents = servers[0].contents();
    servers.into_iter().for_each(Etcd::stop);
    for rollback in members.each_ref().map(|member| run(member, "3.4")) {
        // Its server has run on the data by now, so this is a failure and not a refusal.
        rollback.finish().exits(1).says("1 of the keys would be left behind");
    }

    let servers = start("3.5");
    servers[0].http("DELETE", "/v2/keys/_hidden", "").unwrap();
    assert!(servers[1].http("GET", "/v2/keys/_hidden?quorum=true", "").unwrap()["errorCode"].is_number());
    servers.into_iter().for_each(Etcd::stop);
    for line in &lines(&members[0])[2..] {
        for member in &members {
            run(member, line).finish().ok();
        }
        let servers = start(line);
        assert!(servers.iter().all(|etcd| etcd.contents() == contents), "{line}");
        servers.into_iter().for_each(Etcd::stop);
    }
}
