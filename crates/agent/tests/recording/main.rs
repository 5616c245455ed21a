//! The real agent records real etcds on loopback, and etcd proves each snapshot that is replayed from that.

mod etcd;
mod load;
mod rig;

use std::time::{Duration, Instant};

use etcd::{eventually, keys_at, revision, turn_auth_on};
use etcd_client::{CompactionOptions, DeleteOptions, Txn, TxnOp};
use jiff::Timestamp;
use load::{Load, assert_is_revision};
use quorate_adapters::snapshot::Description;
use quorate_adapters::snapshot::changes::Point;
use rig::{Rig, releases, write};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

/// One member of the newest release, whose agent is recording.
async fn alone(settings: serde_json::Value) -> Rig {
    let mut rig = Rig::start(&releases().pop().unwrap(), 1).await;
    rig.settings = settings;
    rig.start_agent(0);
    rig.await_recorded(0).await;
    rig
}

async fn assert_restores(rig: &Rig, members: &[usize], point: Point, has_auth: bool) -> u64 {
    let (revision, path) = rig.replay(members, point).await.unwrap();
    assert_is_revision(&rig.release, (&path, has_auth), revision, &keys_at(&rig.clients[0], revision).await).await;
    revision
}

async fn put(rig: &Rig, key: &str) -> u64 {
    rig.clients[0].clone().put(key, key, None).await.unwrap().header().unwrap().revision().unsigned_abs()
}

async fn fifty_revisions(has_auth: bool) {
    for release in releases() {
        let mut rig = Rig::start(&release, 3).await;
        if has_auth {
            turn_auth_on(&mut rig.clients[0]).await;
            rig.settings = json!({"recipients": [rig.recipient]});
        }
        let load = Load::start(&rig.clients);
        load.await_more(100).await;
        (0..3).for_each(|member| rig.start_agent(member));
        for member in 0..3 {
            rig.await_recorded(member).await;
        }
        // One of them leads when its turn comes, and then all go at once.
        for members in [0..1, 1..2, 2..3, 0..3] {
            load.await_more(150).await;
            members.clone().for_each(|member| (rig.members[member], rig.agents[member]) = (None, None));
            load.await_more(if members.len() == 1 { 100 } else { 0 }).await;
            for member in members {
                rig.start_member(member, "first");
                rig.start_agent(member);
            }
        }
        load.await_more(150).await;
        drop(load);
        let (mut random, mut last) = (fastrand::Rng::with_seed(23), u64::MAX);
        for member in 0..3 {
            last = last.min(rig.await_recorded(member).await);
            assert_eq!((rig.archive(&[member]).spans().len(), rig.progress(member).last_gap), (1, None));
        }
        let first = (0..3).map(|member| rig.archive(&[member]).spans()[0].first).max().unwrap();
        for members in [&[0][..], &[1], &[2], &[2, 0, 1]].into_iter().cycle().take(50) {
            assert_restores(&rig, members, Point::Revision(random.u64(first..=last)), has_auth).await;
        }
        println!("etcd {}, authentication {has_auth}: 50 of revisions {first} to {last} are equal", release.version);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_revisions_come_back_after_kills() {
    fifty_revisions(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_revisions_come_back_with_authentication_and_encryption() {
    fifty_revisions(true).await;
}

#[tokio::test]
async fn a_time_gives_the_data_from_before_it_or_is_refused() {
    let mut rig = alone(json!({})).await;
    let mut times = Vec::new();
    for key in ["a", "b", "c"] {
        put(&rig, key).await;
        times.push((rig.await_recorded(0).await, Timestamp::now()));
    }
    rig.clients[0].delete("", Some(DeleteOptions::new().with_all_keys())).await.unwrap();
    rig.await_recorded(0).await;
    for (revision, time) in times {
        assert_eq!(assert_restores(&rig, &[0], Point::Time(time), false).await, revision);
    }
    assert_eq!(assert_restores(&rig, &[0], Point::Latest, false).await, revision(&rig.clients[0]).await);

    // Nobody sees when this one is made.
    rig.agents[0] = None;
    let (unseen, began) = (put(&rig, "unseen").await, Instant::now());
    let time = eventually("the doubt is long", async || (began.elapsed().as_secs() > 5).then(Timestamp::now)).await;
    rig.start_agent(0);
    rig.await_recorded(0).await;
    let refusal = eventually("the span has that time", async || {
        rig.replay(&[0], Point::Time(time)).await.err().filter(|it| !it.causes.is_empty())
    });
    assert!(refusal.await.hints[0].contains(&format!("`--revision {}`", unseen - 1)));
    assert_restores(&rig, &[0], Point::Revision(unseen), false).await;
}

#[tokio::test]
async fn a_revision_that_comes_in_fragments_stays_whole() {
    let mut rig = alone(json!({})).await;
    for batch in 0..100 {
        let puts: Vec<_> = (0..100).map(|key| TxnOp::put(format!("/{batch}/{key:0500}"), "", None)).collect();
        rig.clients[0].txn(Txn::new().and_then(puts)).await.unwrap();
    }
    let full = put(&rig, "kept").await;
    rig.clients[0].delete("/", Some(DeleteOptions::new().with_prefix())).await.unwrap();
    rig.await_recorded(0).await;
    for revision in [full, full + 1] {
        assert_restores(&rig, &[0], Point::Revision(revision), false).await;
    }
}

#[tokio::test]
async fn a_compaction_over_unrecorded_revisions_is_reported_and_starts_a_snapshot() {
    let mut rig = alone(json!({"keep": {"newest": 1}})).await;
    put(&rig, "doomed").await;
    let before = rig.await_recorded(0).await;
    rig.agents[0] = None;
    // A watch from the revision of this deletion would miss it with no error, on some releases.
    rig.clients[0].delete("doomed", None).await.unwrap();
    rig.clients[0].compact((before + 1).cast_signed(), Some(CompactionOptions::new().with_physical())).await.unwrap();
    let resumed = put(&rig, "later").await;
    rig.start_agent(0);
    rig.await_recorded(0).await;
    put(&rig, "last").await;
    rig.await_recorded(0).await;

    let gap = rig.progress(0).last_gap.unwrap();
    assert_eq!((gap.first, gap.last), (before + 1, resumed));
    let spans: Vec<_> = rig.archive(&[0]).spans().iter().map(|span| (span.first, span.last)).collect();
    assert_eq!(spans, [(1, before), (resumed, resumed + 1)]);
    let refusal = rig.replay(&[0], Point::Revision(before + 1)).await.unwrap_err();
    assert!(refusal.hints[0].contains(&format!("{before}`")) && refusal.hints[1].contains(&format!("{resumed}`")));
    assert_restores(&rig, &[0], Point::Latest, false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_member_is_recorded_whole_through_compactions_that_wait_for_its_watches() {
    let rig = alone(json!({})).await;
    let writing = write(&rig.clients, 40_000);
    let compacting = async {
        let member = rig.member(0).await;
        loop {
            let revision = member.head().await.unwrap().revision;
            member.await_watches(revision).await;
            member.compact(revision).await.unwrap();
        }
    };
    tokio::select! { _ = writing => {}, () = compacting => {} }
    let last = rig.await_recorded(0).await;
    assert_eq!((rig.archive(&[0]).spans().len(), rig.progress(0).last_gap), (1, None));
    assert_restores(&rig, &[0], Point::Revision(last), false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_of_small_and_then_large_revisions_is_recorded_whole() {
    for release in releases() {
        let mut rig = Rig::start(&release, 1).await;
        rig.start_agent(0);
        rig.await_recorded(0).await;
        rig.agents[0] = None;
        // Small ones lead to several watches, of which the later ones then get more than their windows hold.
        for round in 0..8 {
            write(&rig.clients, 990).await;
            for _ in (0..10).filter(|_| round > 1) {
                rig.clients[0].put("large", vec![round; 1 << 20], None).await.unwrap();
            }
        }
        rig.start_agent(0);
        let last = rig.await_recorded(0).await;
        let progress = rig.progress(0);
        assert_eq!((rig.archive(&[0]).spans().len(), progress.last_gap, progress.recording_error), (1, None, None));
        for revision in [3000, last] {
            assert_restores(&rig, &[0], Point::Revision(revision), false).await;
        }
    }
}

#[tokio::test]
async fn two_histories_never_mix() {
    let mut rig = alone(json!({})).await;
    let found_anew = async |rig: &mut Rig, token| {
        rig.members[0] = None;
        std::fs::remove_dir_all(rig.path(0, "data")).unwrap();
        rig.start_member(0, token);
        revision(&rig.clients[0]).await
    };
    for key in ["a", "b", "c"] {
        put(&rig, key).await;
    }
    let old = rig.await_recorded(0).await;

    // The same token gives the same cluster id.
    found_anew(&mut rig, "first").await;
    let is_refused = |rig: &Rig| rig.progress(0).recording_error.filter(|it| it.message.contains("would mix"));
    rig.agents[0] = None;
    std::fs::remove_dir_all(rig.path(0, quorate_agent::paths::STATUS_FILE.0)).unwrap();
    rig.start_agent(0);
    eventually("recording is refused", async || is_refused(&rig)).await;
    while put(&rig, "other").await <= old {}

    found_anew(&mut rig, "second").await;
    put(&rig, "new").await;
    eventually("there are two spans", async || rig.archive(&[0]).spans().get(1).map(drop)).await;
    put(&rig, "newer").await;
    let new = rig.await_recorded(0).await;
    assert_eq!(rig.archive(&[0]).spans().iter().map(|span| span.last).collect::<Vec<_>>(), [old, new]);
    assert_restores(&rig, &[0], Point::Latest, false).await;
    let (_, path) = rig.replay(&[0], Point::Revision(old)).await.unwrap();
    let (_process, client, _folder) = rig.release.start_from(&path, false).await;
    assert_eq!(keys_at(&client, 0).await.iter().map(|key| &key.0).collect::<Vec<_>>(), ["a", "b", "c"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_keeps_what_the_oldest_snapshot_needs_and_no_more() {
    let mut rig = alone(json!({"every_seconds": 2, "keep": {"newest": 2}})).await;
    let load = Load::start(&rig.clients);
    // Each start closes a file.
    for _ in 0..4 {
        load.await_more(100).await;
        rig.await_recorded(0).await;
        rig.agents[0] = None;
        rig.start_agent(0);
    }
    let is_pruned = async || {
        let archive = rig.archive(&[0]);
        let oldest = archive.snapshots.iter().map(|it| it.revision).min()?;
        (archive.files.iter().all(|file| file.name.last >= oldest) && oldest > 100).then_some(())
    };
    eventually("older files are gone", is_pruned).await;
    drop(load);
    rig.agents[0] = None;
    let span = rig.archive(&[0]).spans()[0];
    assert!(span.first < span.last);
    assert_restores(&rig, &[0], Point::Revision(span.first + 1), false).await;
}

#[tokio::test]
async fn daily_and_monthly_snapshots_outlast_the_others_and_the_metrics_have_the_newest() {
    let mut rig = alone(json!({})).await;
    rig.agents[0] = None;
    let (folder, first) = (rig.path(0, quorate_agent::paths::SNAPSHOTS), rig.archive(&[0]).snapshots.remove(0));
    for day in ["2020-01-30T01", "2020-02-01T01", "2020-02-02T01", "2020-02-02T02", "2020-03-01T01", "2020-03-02T01"] {
        let (name, taken) = (day.parse().unwrap(), format!("{day}:00Z").parse().unwrap());
        let copy = Description { name, taken, ..first.clone() };
        std::fs::copy(folder.join(first.file()), folder.join(copy.file())).unwrap();
        std::fs::write(folder.join(Description::path(&copy.name)), copy.to_json()).unwrap();
    }
    let metrics = rig.path(0, quorate_agent::paths::METRICS);
    std::fs::create_dir(&metrics).unwrap();
    rig.settings = json!({"every_seconds": 1, "keep": {"newest": 1}, "keep_periods": [2, 3], "metrics_folder": "/m"});
    rig.start_agent(0);
    let old = || {
        rig.archive(&[0])
            .snapshots
            .iter()
            .map(|it| it.name.to_string())
            .filter(|it| it.starts_with("2020"))
            .collect::<Vec<_>>()
    };
    eventually("two are left", async || (old().len() <= 2).then_some(())).await;
    assert_eq!(old(), ["2020-02-02T02", "2020-03-02T01"]);

    let text = std::fs::read_to_string(metrics.join("quorate.prom")).unwrap();
    let line = text.lines().find(|line| line.starts_with("quorate_last_snapshot_timestamp_seconds")).unwrap();
    assert!(line.rsplit(' ').next().unwrap().parse::<i64>().unwrap() >= first.taken.as_second(), "{text}");
}

#[tokio::test]
async fn the_watch_ends_when_its_member_begins_to_stop() {
    for release in releases() {
        let mut rig = Rig::start(&release, 1).await;
        rig.start_agent(0);
        rig.await_recorded(0).await;
        rig.clients.clear();
        let (member, began) = (&mut rig.members[0].as_mut().unwrap().0, Instant::now());
        kill_process(Pid::from_child(member), Signal::TERM).unwrap();
        eventually("it has ended", async || member.try_wait().unwrap()).await;
        // etcd gives an open watch 7 s.
        assert!(began.elapsed() < Duration::from_secs(7), "{} waited for the watch", release.version);
        println!("etcd {} stopped in {:?}", release.version, began.elapsed());
    }
}
