//! The commands that use a cluster, what they print, and the questions on a terminal.

use std::path::Path;

use crate::support::{Lab, Output, Running, Writer};

/// What a command printed, without what differs from lab to lab.
fn shown(lab: &Lab, output: &Output) -> String {
    output.stdout.replace(lab.fact("ETCD_VERSION"), "<version>")
}

#[test]
fn the_commands_do_what_they_say() {
    let lab = Lab::up(4);
    lab.write_file(&lab.file_with_defaults(&[1], ""));
    through_the_library(&lab);
    lab.list(&[1], "");

    // With one member, the leader is known.
    insta::assert_snapshot!("up_with_no_change", shown(&lab, &lab.quorate(&["up"]).ok()));
    let status = shown(&lab, &lab.quorate(&["status"]).ok());
    let cells = |line: &str| {
        let cells = line.split("  ").map(str::trim).filter(|cell| !cell.is_empty());
        cells
            .map(|cell| if cell.ends_with("iB") || cell.ends_with(" B") { "<size>" } else { cell })
            .collect::<Vec<_>>()
            .join("  ")
    };
    insta::assert_snapshot!("status", status.lines().map(cells).collect::<Vec<_>>().join("\n"));
    lab.list(&[2, 3, 4], "");
    let swap = lab.quorate(&["plan", "--allow", "drop-majority"]).ok();
    insta::assert_snapshot!("plan", shown(&lab, &swap));
    assert_eq!(lab.quorate(&["up", "--dry-run", "--allow", "drop-majority"]).ok().stdout, swap.stdout);
    lab.assert_cleared(&[2, 3, 4]);

    lab.list(&[1, 2, 3, 4], "");
    let live = lab.start_on_terminal("up").finish().ok().says("\x1b[2K").says("\x1b[32mhealthy");
    assert!(live.has("wait for the member"), "no step was shown in {live}");
    lab.shell("NO_COLOR=1 TERM=xterm script -qec \"$QUORATE status\" /dev/null").ok().never_says("\x1b[32m");
    lab.quorate(&["status"]).ok().never_says("\x1b");

    etcdctl(&lab);
    logs(&lab);
    restart(&lab);
    questions(&lab);
}

fn through_the_library(lab: &Lab) {
    let example = Path::new(Lab::QUORATE).with_file_name("examples/provision");
    assert!(example.exists(), "{} is missing; run `cargo build --examples`", example.display());
    let output = Running::start(&mut lab.command(example.to_str().unwrap())).finish();
    let output = output.ok().says("will found etcd-h1").says("etcd-h1 is a leader").never_says("will schedule");
    // Such a program can't be a host's scheduler, just as one for another CPU can't.
    output.says("no snapshots are scheduled on etcd-h1").says("backup_config.image");
}

fn etcdctl(lab: &Lab) {
    let odd = "a b '$(id)' \"c\"\n-d";
    lab.quorate(&["etcdctl", "put", "--", "odd", odd]).ok();
    assert_eq!(lab.etcdctl("get odd --print-value-only").ok().stdout, format!("{odd}\n"));
    lab.shell("head -c 300000 /dev/urandom >blob; \"$QUORATE\" etcdctl put blob <blob").ok();
    lab.shell("\"$QUORATE\" etcdctl get blob --print-value-only | head -c 300000 | cmp - blob || [ \"${PIPESTATUS[2]}\" = 0 ]").ok();
    assert_eq!(
        lab.quorate(&["etcdctl", "-w", "json", "member", "list"]).ok().json()["members"].as_array().unwrap().len(),
        4
    );
    lab.quorate(&["etcdctl", "--endpoints", &format!("https://{}:2379", lab.address(3)), "get", "odd"])
        .ok()
        .says("$(id)");
    let failed = lab.quorate(&["etcdctl", "get"]).exits(128);
    assert!(failed.stdout.is_empty() && failed.stderr.contains("Error"), "{failed}");

    let mut watch = lab.start_on_terminal("etcdctl watch --rev 1 odd");
    watch.expect("PUT");
    watch.send("\x03");
    watch.finish();
    assert!(lab.hosts().all(|host| lab.on(host, "pgrep -c etcdctl || true") == "0"), "Ctrl-C left etcdctl running");
}

fn logs(lab: &Lab) {
    lab.quorate(&["logs"]).ok().says("etcd-h1 | {").says("etcd-h4 | {");
    assert_eq!(lab.quorate(&["logs", "etcd-h2", "--tail", "3"]).ok().stdout.lines().count(), 3);
    lab.cli("logs h2 --since 1h").ok().says("ready to serve");
    lab.cli("logs h2 --since 2037-01-01T00:00:00Z").ok().never_says("ready to serve");
    lab.quorate(&["logs", "h9"]).exits(2).says("etcd-h1, etcd-h2");
    let following = lab.start(&["logs", "h2", "-f"]);
    following.expect("ready to serve");
    lab.on(2, "docker exec etcd etcdctl defrag");
    following.expect("finished defragment");
}

fn restart(lab: &Lab) {
    let (writer, hosts) = (Writer::start(lab), [1, 2, 3, 4]);
    let before = lab.incarnations(&hosts);
    let quiet = lab.quorate(&["restart", "-q", "-o", "json"]).ok();
    assert_eq!(quiet.stderr.lines().filter(|line| !line.starts_with("warning:")).count(), 0, "{quiet}");
    assert_eq!(quiet.steps().iter().filter(|step| step.starts_with("restart ")).count(), 4);
    assert!(lab.incarnations(&hosts).iter().zip(before).all(|(now, before)| *now != before));
    writer.assert_none_lost(lab);
}

fn questions(lab: &Lab) {
    let answer = |args: &str, prompt: &str, reply: &str| {
        let mut running = lab.start_on_terminal(args);
        running.expect(prompt);
        running.send(reply);
        // The terminal's input stays open until the command has ended.
        running.until(|_| false);
        running.finish()
    };
    lab.list(&[1, 2, 3], "");
    answer("up", "[y/N]", "\n").exits(3).says("etcd-h4 at https://").says("Nothing was changed");
    answer("up", "[y/N]", "\x03").exits(1);
    assert_eq!(lab.statuses().len(), 4);
    answer("up", "[y/N]", "y\n").ok();
    lab.assert_members(&[1, 2, 3]);

    answer("remove", "Type the cluster's name", "yes\n").exits(3).says("container etcd, data in /var/lib/etcd/");
    lab.assert_members(&[1, 2, 3]);
    answer("remove", "Type the cluster's name", "cluster\n").ok();
    lab.assert_cleared(&[1, 2, 3, 4]);
}
