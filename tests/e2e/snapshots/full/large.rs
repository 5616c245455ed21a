//! A database that is larger than the memory that Quorate may use. `QUORATE_SNAPSHOT_MIB` sets its size.

use rustix::process::Signal;

use super::list_with;
use crate::snapshots::{LOCAL, ON_HOST, fill, listed};
use crate::support::{Lab, S3, eventually};

const MOST_KIB: u64 = 100 << 10;

#[track_caller]
fn assert_small(lab: &Lab, args: &str) {
    let measured = lab.shell(&format!("/usr/bin/time -f '%M %e' -o usage \"$QUORATE\" snapshot {args} >&2; cat usage"));
    let usage = measured.ok().stdout;
    let (kib, seconds) = usage.trim().split_once(' ').unwrap();
    println!("snapshot {args}: {kib} KiB at most, {seconds} s");
    assert!(kib.parse::<u64>().unwrap() < MOST_KIB, "snapshot {args} took {kib} KiB");
}

#[test]
fn memory_stays_small_and_an_interruption_leaves_nothing() {
    let lab = Lab::up(1);
    let s3 = S3::start(&lab);
    list_with(&lab, &[1], &[&s3.config("")]);
    lab.quorate(&["up"]).ok();
    fill(&lab, std::env::var("QUORATE_SNAPSHOT_MIB").map_or(150, |size| size.parse().unwrap()));
    assert_small(&lab, "save --name a --to local,hosts,s3");
    for place in ["local", "s3", "etcd-h1"] {
        assert_small(&lab, &format!("verify {place}/a"));
    }

    let here = || lab.shell(&format!("ls -A {LOCAL}")).ok().stdout;
    let interrupt = |name: &str, to: &str, at: &str, signal| {
        let running = lab.start(&["snapshot", "save", "--name", name, "--to", to]);
        running.expect(at);
        running.signal(signal);
        running.finish()
    };
    let before = here();
    interrupt("b", "local", "saving b", Signal::INT).exits(1).says("interrupted");
    assert_eq!(here(), before);
    interrupt("b", "local", "saving b", Signal::KILL);
    assert!(here().contains(".partial-"));

    interrupt("c", "hosts", "copying c", Signal::INT).exits(1).says("saved in the local folder");
    assert!(!here().contains(".partial-"));
    assert_eq!(lab.on(1, &format!("cd {ON_HOST}; find . -type f | sort")), "./a.db\n./index/a.json");

    let running = lab.start(&["snapshot", "save", "--name", "d", "--to", "s3"]);
    let is_uploading = || s3.curl("?uploads=", &[]).ok().has("<UploadId>");
    running.expect("copying d");
    eventually("an upload has begun", is_uploading);
    running.signal(Signal::INT);
    running.finish().exits(1);
    assert!(!is_uploading());
    assert_eq!(listed(&lab), ["etcd-h1/a", "local/a", "local/c", "local/d", "s3/a"]);

    let terminal = lab.start_on_terminal("snapshot save --name e --to local");
    terminal.expect("iB saving e from etcd-h1");
    terminal.expect("Saved e");
    terminal.finish().ok();
}
