//! `keys restore` and `keys log` on a cluster with no recorded changes.

use std::io::Write;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Lab, Output};

#[track_caller]
fn keys(lab: &Lab, args: &str) -> Output {
    lab.shell(&format!("\"$QUORATE\" keys {args}"))
}

/// Runs a script that has etcdctl's variables, and returns the revision after it.
#[track_caller]
fn write(lab: &Lab, script: &str) -> u64 {
    lab.shell(&format!("eval \"$(\"$QUORATE\" env)\"; {script}")).ok();
    lab.revision()
}

/// Puts hundreds of keys, a hundred to a revision.
fn put_many(lab: &Lab, prefix: &str, hundreds: usize) -> u64 {
    let txn = format!("{{ echo; seq -f \"put {prefix}$n/%g $n\" 100; echo; echo; }} | etcdctl txn");
    write(lab, &format!("for n in $(seq {hundreds}); do {txn}; done"))
}

/// Each key with its value and lease.
fn contents(lab: &Lab, prefix: &str) -> Vec<[Value; 3]> {
    let all = lab.etcdctl(&format!("get --prefix {prefix} -w json")).ok().json();
    all["kvs"].as_array().into_iter().flatten().map(|kv| ["key", "value", "lease"].map(|it| kv[it].clone())).collect()
}

fn grant(lab: &Lab) -> String {
    lab.etcdctl("lease grant 7200").ok().stdout.split(' ').nth(1).unwrap().to_owned()
}

#[test]
fn prefixes_come_back_from_the_history_or_a_snapshot_on_every_release() {
    let mut lab = Lab::up(1);
    for release in lab.releases() {
        lab.use_release(&release);
        // Fewer operations than a batch has.
        lab.list_clients(&[1], "extra_args: {max-txn-ops: 100}", &[]);
        lab.quorate(&["up"]).ok();
        let (living, ended) = (grant(&lab), grant(&lab));
        put_many(&lab, "/a/", 3);
        let script = format!(
            "for n in 1 2 3; do head -c 700k /dev/urandom | etcdctl put /a/large$n; done
             etcdctl put $'/a/\\xff\\n' odd; etcdctl put /b/changed old; etcdctl put /b/same 1; etcdctl put /a0 old
             etcdctl put --lease {living} /b/living 1; etcdctl put --lease {ended} /b/ended 1"
        );
        let good = write(&lab, &script);
        lab.quorate(&["snapshot", "save", "--name", &release]).ok();
        let script = format!("etcdctl lease revoke {ended}; etcdctl put /a0 new");
        let (running, untouched) = (lab.incarnations(&[1]), write(&lab, &script));
        let expected = contents(&lab, "/");
        let damage =
            "etcdctl del --prefix /a/; etcdctl del /b/living; etcdctl put /b/changed new; etcdctl put /b/new 1";
        write(&lab, damage);
        let damaged = contents(&lab, "/");

        let log = keys(&lab, "log --prefix /a/ -n 2 -o json").ok().json();
        let last = &log["changes"][1];
        assert!(last["revision"] == untouched + 1 && last["deleted"] == 304 && log["has_more"] == true, "{log}");
        assert_eq!(log["changes"][0]["keys"], json!([r"/a/\xff\n"]));

        let restore = |from: &str| {
            let report = keys(&lab, &format!("restore --prefix /a/ --prefix /b/ {from} --yes -o json")).ok().json();
            (["added", "changed", "deleted"].map(|it| report[it].as_u64().unwrap()), report)
        };
        let (counts, report) = restore(&format!("--revision {good}"));
        assert_eq!(counts, [305, 1, 1]);
        assert!(report["warnings"].to_string().contains("lease has ended, such as /b/ended"), "{}", report["warnings"]);
        assert!(contents(&lab, "/") == expected);
        assert_eq!(restore(&format!("--revision {good}")).0, [0; 3]);

        keys(&lab, &format!("restore --prefix / --from {} --yes", report["saved"])).ok();
        assert!(contents(&lab, "/") == damaged, "the saved snapshot doesn't undo it");
        write(&lab, &format!("etcdctl compact {}", lab.revision()));
        keys(&lab, &format!("restore --prefix /a/ --revision {} --yes", good - 1)).exits(2).says("has compacted it");
        keys(&lab, "log").ok().says("etcd has compacted").says("No such change");
        assert_eq!(restore("--from latest").0, [305, 1, 1]);
        assert!(contents(&lab, "/") == expected);
        assert_eq!(lab.incarnations(&[1]), running);
        lab.quorate(&["remove", "--yes", "--no-snapshot"]).ok();
        lab.shell("rm -r cluster.quorate/snapshots").ok();
        // The test runner hides what `eprintln!` prints.
        writeln!(std::io::stderr(), "prefixes come back on etcd {release}").unwrap();
    }
}

#[test]
fn no_slip_and_no_other_writer_costs_a_key() {
    let lab = Lab::up(2);
    lab.list(&[1], "");
    lab.quorate(&["up"]).ok();
    lab.shell("mkdir other").ok();
    std::fs::write(lab.path("other/cluster.yml"), lab.file(&[2], "") + "cluster_name: other\n").unwrap();
    let other = "\"$QUORATE\" -c other/cluster.yml";
    lab.shell(&format!("{other} up; {other} etcdctl put /app/a theirs; {other} snapshot save --name theirs")).ok();
    let good = write(&lab, "for key in a b c; do etcdctl put /app/$key old; done");
    let bad = write(&lab, "etcdctl del /app/a; etcdctl put /app/b bad; etcdctl put /app/c bad; etcdctl put /app/d 1");
    let restore = format!("restore --prefix /app/ --revision {good}");

    let theirs = "restore --prefix /app/ --from other/cluster.quorate/snapshots/theirs.db";
    for (args, code, text) in [
        (&*format!("restore --prefix '' --revision {good}"), 2, "--prefix is empty"),
        (&format!("restore --prefix /ap/ --revision {good}"), 2, "no key begins with /ap/"),
        ("restore --prefix /app/ --revision 1", 3, "--allow empty"),
        ("restore --prefix /app/ --revision 999", 2, "etcd is at revision"),
        ("restore --prefix /app/ --at '1s ago'", 2, "`--revision` needs no backup"),
        (theirs, 3, "--allow other-cluster"),
        (&format!("{restore} --state-dir other/cluster.quorate"), 3, "names none of its hosts"),
        (&format!("{restore} --snapshot-dir cluster.yml/none"), 1, "can't write in"),
        (&format!("{restore} --dry-run"), 0, "This would add 1 key, change 2 and delete 1"),
    ] {
        keys(&lab, &format!("{args} --yes")).exits(code).says(text).says("Nothing was changed");
    }
    keys(&lab, &restore).exits(3).says("delete  /app/d").says("pass `--yes`");
    keys(&lab, "log --since '1h ago'").exits(2).says("has no times");
    keys(&lab, &format!("{theirs} --allow other-cluster --no-delete --dry-run")).ok().never_says("delete  /app");
    assert_eq!(lab.revision(), bad);

    // Others write while the question is open.
    let mut asking = lab.start_on_terminal(&format!("keys {restore}"));
    asking.expect("Go on?");
    write(&lab, "etcdctl put /app/a mine; etcdctl put /app/b mine; etcdctl put /app/d mine");
    asking.send("y\n");
    asking.finish().exits(1).says("/app/b changed meanwhile").says("Added 0 keys, changed 1 and deleted 0");
    assert_eq!(lab.etcdctl("get --prefix /app/ --print-value-only").ok().stdout, "mine\nmine\nold\nmine\n");

    // So does a restore, which leaves each key the revision that was read.
    lab.quorate(&["snapshot", "save", "--name", "now"]).ok();
    let mut asking = lab.start_on_terminal(&format!("keys {restore}"));
    asking.expect("Go on?");
    lab.quorate(&["snapshot", "restore", "now", "--yes"]).ok();
    asking.send("y\n");
    asking.finish().exits(3).says("Nothing was changed");
}

#[test]
fn it_holds_the_lock_outlasts_a_member_and_is_finished_by_the_next_run() {
    let lab = Lab::up(3);
    lab.quorate(&["up"]).ok();
    let good = put_many(&lab, "/app/", 100).to_string();
    let expected = contents(&lab, "/app/");
    lab.etcdctl("del --prefix /app/").ok();
    let args = ["keys", "restore", "--prefix", "/app/", "--revision", &good, "--yes"];
    let stopped_while_writing = || {
        let run = lab.start(&args);
        run.expect("writing the keys");
        run.signal(Signal::STOP);
        run
    };

    let first = stopped_while_writing();
    lab.quorate(&["restart"]).exits(3).says("is locked by");
    lab.quorate(&args).exits(3).says("is locked by");
    first.signal(Signal::INT);
    first.signal(Signal::CONT);
    first.finish().exits(1).says("run the command again");
    assert!(contents(&lab, "/app/").len() < expected.len());

    drop(stopped_while_writing());
    let last = stopped_while_writing();
    // It writes through a follower.
    let followers = lab.hosts().filter(|host| *host != lab.leader()).collect::<Vec<_>>();
    for host in &followers {
        lab.on(*host, "docker kill etcd");
    }
    last.signal(Signal::CONT);
    lab.on(followers[0], "docker start etcd");
    last.finish().ok();
    lab.on(followers[1], "docker start etcd");
    assert!(contents(&lab, "/app/") == expected);
}
