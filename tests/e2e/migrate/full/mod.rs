//! Every kind of step, on releases from 3.1 on, and what can go wrong on the way.

mod flags;
mod v2;

use std::collections::BTreeMap;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::Value;

use super::rig::{Etcd, Member, checksums, free_address, names};
use crate::support::{Running, eventually};

/// A member with a folder of programs that a test may change: the lab's, and those in `LAB_ETCD_DIR`.
fn member() -> Member {
    let mut member = Member::new(&["--old"]);
    let bin = member.root.path().join("bin");
    std::fs::create_dir(&bin).unwrap();
    if let Some(more) = std::env::var_os("LAB_ETCD_DIR").filter(|it| !it.is_empty()) {
        let more = std::path::absolute(more).unwrap();
        for release in names(&more).into_iter().filter(|name| more.join(name).join("etcd").exists()) {
            for program in names(&more.join(&release)) {
                symlink(more.join(&release).join(&program), bin.join(format!("{program}-{release}"))).unwrap();
            }
        }
    }
    for name in names(&member.bin).into_iter().filter(|name| !bin.join(name).exists()) {
        symlink(member.bin.join(&name), bin.join(name)).unwrap();
    }
    member.bin = bin;
    member
}

/// Each key with its value and its lease's time.
fn plain(contents: &Value) -> BTreeMap<String, (String, Option<u64>)> {
    let text =
        |field: &Value| String::from_utf8(BASE64_STANDARD.decode(field.as_str().unwrap_or("")).unwrap()).unwrap();
    let pairs = contents.as_array().unwrap().iter();
    pairs.map(|pair| (text(&pair["key"]), (text(&pair["value"]), pair["ttl"].as_u64()))).collect()
}

/// Rounds each TTL that is counting down from an hour.
fn hourly(keys: BTreeMap<String, (String, Option<u64>)>) -> BTreeMap<String, (String, Option<u64>)> {
    let round = |ttl| if (3000..=3600).contains(&ttl) { 3600 } else { ttl };
    keys.into_iter().map(|(key, (value, ttl))| (key, (value, ttl.map(round)))).collect()
}

fn seeded_v2(member: &Member, line: &str) -> BTreeMap<String, (String, Option<u64>)> {
    member.migrate(line, "etcd2", &[]).ok();
    let etcd = member.start(line);
    let odd = [("/odd/%C3%A9%20%3F%25", "value=a%26b%2B%0A"), ("/empty", "value=")];
    let expiring = [("/registry/events/a", "value=x&ttl=3600"), ("/registry/events/b/c", "value=y&ttl=3600")];
    for (key, form) in odd.into_iter().chain(expiring).chain([("/registry/events-not", "value=z")]) {
        assert!(etcd.http("PUT", &format!("/v2/keys{key}"), form).unwrap()["node"].is_object());
    }
    for index in 0..50 {
        etcd.http("PUT", &format!("/v2/keys/registry/pods/{index}"), &format!("value={index}")).unwrap();
    }
    let keys = hourly(etcd.v2_contents());
    etcd.stop();
    assert_eq!(keys.len(), 55);
    keys
}

/// Kills a run at each part of each step in turn, and checks the folder each time, until one run ends by itself.
fn kill_at_each_step(member: &Member, line: &str, storage: &str) {
    let (data, original, stamp) = (member.data(), checksums(&member.data().join("member")), member.stamp());
    for kills in 0.. {
        let run = Running::start(&mut member.command(line, storage));
        if run.until(|output| output.stderr.matches("begin: ").count() > kills) {
            run.signal(Signal::KILL);
        }
        let output = run.finish();
        eventually("its programs have died with it", || member.processes().is_empty());
        if output.code.is_some() {
            output.ok();
            assert!(kills >= 5);
            break;
        }
        let is_replaced = checksums(&data.join("member")) != original;
        assert!(if is_replaced { output.has("in place") } else { member.stamp() == stamp }, "{output}");
    }
    assert_eq!(checksums(&data.join("migrate.backup/member")), original);
    assert_eq!(names(&data), ["member", "migrate.backup", "version.txt"]);
    assert_eq!(member.stamp(), format!("{}/{storage}", member.release(line)));
}

#[test]
fn goes_from_3_1_to_3_5_and_back_one_version_at_a_time() {
    let member = member();
    let contents = member.seeded("3.1");
    assert_eq!(plain(&contents)["/registry/events/b"].1, Some(9000));
    let output = member.migrate("3.5", "etcd3", &["--etcd-server-extra-args", "--debug --pre-vote", "-o", "json"]);
    assert_eq!(output.ok().says("has no --pre-vote").json()["steps"].as_array().unwrap().len(), 4);
    let etcd = member.start("3.5");
    assert_eq!(plain(&etcd.ctl(&["get", "etcd_version"], "").json()["kvs"])["etcd_version"].0, member.release("3.4"));
    assert!(etcd.contents_then_stop() == contents);
    assert!(member.launch("3.1", &member.data().join("migrate.backup")).ready().contents_then_stop() == contents);

    member.migrate("3.3", "etcd3", &[]).exits(3).says("migrate to 3.4 first");
    for line in ["3.4", "3.3", "3.2", "3.1"] {
        member.migrate(line, "etcd3", &[]).ok();
        assert!(member.start(line).contents_then_stop() == contents, "{line}");
    }
}

#[test]
fn goes_from_etcd2_storage_to_etcd3_and_back() {
    for (old, new) in [("3.1", "3.5"), ("3.3", "3.3"), ("3.4", "3.4")] {
        let member = member();
        let keys = seeded_v2(&member, old);
        member.migrate(new, "etcd3", &[]).ok();
        assert_eq!(plain(&member.start(new).contents_then_stop()), keys, "{old} to {new}");
        member.migrate(old, "etcd2", &[]).ok();
        let etcd = member.start(old);
        assert_eq!(hourly(etcd.v2_contents()), keys, "{new} to {old}");
        etcd.stop();
    }
}

#[test]
fn v2_keys_go_up_and_back_as_they_are() {
    let member = member();
    let keys = seeded_v2(&member, "3.1");
    for line in ["3.5", "3.4"] {
        member.migrate(line, "etcd2", &[]).ok();
        let etcd = member.start(line);
        assert_eq!(hourly(etcd.v2_contents()), keys, "{line}");
        etcd.stop();
    }
}

#[test]
fn no_key_is_left_behind_by_a_change_of_storage() {
    let member = member();
    member.seeded("3.3");
    let etcd = member.start("3.3");
    etcd.ctl(&["put", "no-slash", "x"], "").ok();
    etcd.stop();
    member.migrate("3.3", "etcd2", &[]).exits(2).says("\"no-slash\" doesn't begin").says("Nothing was changed");
    std::fs::write(member.data().join("version.txt"), format!("{}/etcd2", member.release("3.3"))).unwrap();
    member.migrate("3.3", "etcd3", &[]).exits(3).says("in the v3 store already");
}

#[test]
fn an_upgrade_and_a_rollback_survive_a_kill_at_each_step() {
    let member = member();
    let contents = member.seeded("3.1");
    for line in ["3.5", "3.4"] {
        kill_at_each_step(&member, line, "etcd3");
        assert!(member.start(line).contents_then_stop() == contents, "{line}");
    }
}

#[test]
fn a_change_of_storage_survives_a_kill_at_each_step() {
    let member = member();
    let mut keys = plain(&member.seeded("3.3"));
    for (_, ttl) in keys.values_mut() {
        *ttl = ttl.map(|_| 3600);
    }
    kill_at_each_step(&member, "3.3", "etcd2");
    let etcd = member.start("3.3");
    assert!(hourly(etcd.v2_contents()) == keys);
    etcd.stop();
    kill_at_each_step(&member, "3.3", "etcd3");
    assert!(plain(&member.start("3.3").contents_then_stop()) == keys);
}

#[test]
fn a_server_that_exits_early_is_reported_at_once_with_its_log() {
    let member = member();
    member.seeded("3.2");
    let before = checksums(&member.data());
    let mut command = member.command("3.5", "etcd3");
    command.env("ETCD_CREDS", "--no-such-flag").env("ETCD_SNAPSHOT_COUNT", "5000").args(["--timeout", "24h"]);
    let output = Running::start(&mut command).finish().exits(1).says("etcd 3.3.15 exited early");
    output.says("log: flag provided but not defined: -no-such-flag").says("Nothing was changed");
    assert_eq!(checksums(&member.data()), before);
}

#[test]
fn a_server_that_hangs_dies_with_the_run_and_holds_off_all_others_until_then() {
    let member = member();
    member.seeded("3.3");
    let program = member.bin.join(format!("etcd-{}", member.release("3.4")));
    std::fs::remove_file(&program).unwrap();
    std::fs::write(&program, "#!/bin/bash\nexec -a \"hung $1\" /bin/sleep 1000\n").unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    let before = checksums(&member.data().join("member/wal"));

    member.migrate("3.5", "etcd3", &["--timeout", "1s"]).exits(1).says("didn't start in 1s");
    assert!(member.processes().is_empty());
    for signal in [Signal::KILL, Signal::INT, Signal::TERM] {
        let run = Running::start(&mut member.command("3.5", "etcd3"));
        eventually("the server runs", || member.processes().iter().any(|line| line.starts_with("hung")));
        if signal == Signal::KILL {
            Running::start(&mut member.command("3.5", "etcd3")).finish().exits(3).says("in use by another migration");
            member.launch("3.3", &member.data()).server.finish().exits(1).says("locked");
        }
        run.signal(signal);
        let output = run.finish();
        assert!(signal == Signal::KILL || (output.has("Nothing was changed") && member.processes().is_empty()));
        eventually("the server has died", || member.processes().is_empty());
    }
    assert_eq!(checksums(&member.data().join("member/wal")), before);
}

#[test]
fn a_folder_in_use_is_refused_whatever_runs_on_it() {
    for line in ["3.1", "3.2", "3.3", "3.5"] {
        let member = member();
        member.migrate(line, "etcd3", &[]).ok();
        let etcd = member.start(line);
        member.migrate("3.4", "etcd3", &[]).exits(3).says("in use by etcd");
        etcd.stop();
    }
}

#[test]
fn works_in_a_mount_point_behind_a_symlink_and_installs_the_programs() {
    let member = member();
    let contents = member.seeded("3.5");
    let (data, real) = (member.data(), member.root.path().join("real"));
    std::fs::rename(&data, &real).unwrap();
    symlink(&real, &data).unwrap();
    let mut migrate = member.command("3.4", "etcd3");
    migrate.env_remove("DO_NOT_MOVE_BINARIES");
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", r#"mount --bind "$0" "$0" && exec "$@""#]).arg(&real);
    command.arg(migrate.get_program()).args(migrate.get_args());
    Running::start(command.envs(migrate.get_envs().filter_map(|(name, value)| Some((name, value?))))).finish().ok();

    assert!(data.is_symlink() && member.start("3.4").contents_then_stop() == contents);
    Running::start(Command::new(member.bin.join("etcd")).arg("--version")).finish().says(&member.release("3.4"));

    // A server that followed this would change the original.
    std::fs::rename(real.join("member/wal"), member.root.path().join("wal")).unwrap();
    member.migrate("3.3", "etcd3", &[]).exits(2).says("has no WAL");
    symlink(member.root.path().join("wal"), real.join("member/wal")).unwrap();
    member.migrate("3.3", "etcd3", &[]).exits(2).says("is a symlink");
}

#[test]
fn three_members_go_up_and_back_together_and_none_goes_alone() {
    let mut members = [member(), member(), member()];
    members.iter_mut().zip(["a", "b", "c"]).for_each(|(member, name)| member.name = name.into());
    let cluster = members.each_ref().map(|member| format!("{}={}", member.name, member.peer_url)).join(",");
    for member in &mut members {
        member.cluster.clone_from(&cluster);
    }
    let start = |line| members.each_ref().map(|member| member.launch(line, &member.data())).map(Etcd::ready);
    let run = |member: &Member, line, args: &[&str]| {
        let mut command = member.command(line, "etcd3");
        Running::start(command.env("INITIAL_CLUSTER", &cluster).env("LISTEN_PEER_URLS", &member.peer_url).args(args))
    };
    let migrate = |line| members.each_ref().map(|member| run(member, line, &[])).map(|run| run.finish().ok());
    migrate("3.2");
    let servers = start("3.2");
    servers[0].fill();
    let contents = servers[0].contents();
    servers.into_iter().for_each(Etcd::stop);

    let first = &members[0];
    let original = checksums(&first.data().join("member"));
    run(first, "3.5", &["--timeout", "3s"]).finish().exits(1).says("migrate every member at the same time");
    let killed = run(first, "3.5", &[]);
    killed.expect("start etcd");
    drop(killed);
    run(first, "3.2", &["--target-storage", "etcd2"]).finish().exits(2).says("only a cluster of one member");
    for line in ["3.5", "3.4"] {
        migrate(line);
        assert!(line == "3.4" || checksums(&first.data().join("migrate.first-backup/member")) == original);
        let servers = start(line);
        assert!(servers.iter().all(|etcd| etcd.contents() == contents), "{line}");
        if line == "3.4" {
            // With the other two serving clients, a restore would split the cluster.
            let [stopped, others @ ..] = servers;
            stopped.stop();
            run(first, "3.3", &["--timeout", "10s"]).finish().exits(1).says("isn't being migrated");
            others.into_iter().for_each(Etcd::stop);
        } else {
            servers.into_iter().for_each(Etcd::stop);
        }
    }
}

#[test]
fn a_member_whose_peers_have_left_counts_as_alone() {
    let member = member();
    let keys = seeded_v2(&member, "3.4");
    let etcd = member.start("3.4");
    let added =
        etcd.ctl(&["member", "add", "two", "--learner", "--peer-urls", &format!("http://{}", free_address())], "");
    let id = added.ok().json()["member"]["ID"].as_u64().unwrap();
    etcd.ctl(&["member", "remove", &format!("{id:x}")], "").ok();
    etcd.stop();
    member.migrate("3.4", "etcd3", &["--listen-peer-urls", &member.peer_url]).ok();
    assert_eq!(plain(&member.start("3.4").contents_then_stop()), keys);
}
