//! What recording costs, and how fast changes are replayed, on real etcds on loopback: `cargo bench -p quorate-agent`.
//!
//! It exits with 1 if a figure misses its target. `QUORATE_REVISIONS` sets the length of the longest replay.

#![allow(dead_code, reason = "the tests use the rest of their rig")]

#[path = "../tests/recording/etcd.rs"]
mod etcd;
#[path = "../tests/recording/rig.rs"]
mod rig;

use std::process::ExitCode;
use std::time::Instant;

use etcd_client::{Txn, TxnOp};
use quorate_adapters::snapshot::changes::Point;
use rig::{KEYS, Rig, releases, write};

/// Rounds of writing are short and many, since a machine's speed drifts.
const ROUND: u64 = 5_000;
const ROUNDS: usize = 30;
const WARM_UP: u64 = 3_000;
/// The revisions that are also replayed through etcd's own API.
const COMPARED: u64 = 10_000;
const BACKLOG: u32 = 50_000;
/// The most revisions a second that etcd sends to one watch that is behind.
const ONE_WATCH: f64 = 10_000.0;

async fn replay(rig: &Rig, revision: u64) -> f64 {
    let began = Instant::now();
    rig.replay(&[0], Point::Revision(revision)).await.unwrap();
    began.elapsed().as_secs_f64()
}

/// The other way to replay: the same revisions, each as a transaction, into an etcd with its default settings.
async fn replay_through_etcd(rig: &Rig, revision: u64) -> f64 {
    let (archive, mut revisions, folder) = (rig.archive(&[0]), Vec::new(), tempfile::tempdir().unwrap());
    let span = archive.spans()[0];
    let mut collect = |body: quorate_adapters::snapshot::changes::Body| {
        revisions.extend(body.revisions);
        Ok(())
    };
    archive.read(span.history, (span.first, revision), &mut collect).await.unwrap();
    let (_process, mut client) = rig.release.start_alone(&folder.path().join("data"), false).await;
    let began = Instant::now();
    for revision in revisions {
        let puts: Vec<_> = revision.events().flatten().map(|it| TxnOp::put(it.kv.key, it.kv.value, None)).collect();
        client.txn(Txn::new().and_then(puts)).await.unwrap();
    }
    began.elapsed().as_secs_f64()
}

/// The seconds of CPU that these processes have used.
fn cpu_time(processes: &[Option<etcd::Process>]) -> f64 {
    let ticks = |process: &etcd::Process| {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.0.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|field| field.parse::<f64>().unwrap()).sum::<f64>()
    };
    processes.iter().flatten().map(ticks).sum::<f64>() / 100.0
}

/// The share of the writers' throughput that three agents cost, in rounds without and with them by turns.
async fn cost_of_recording() -> f64 {
    let mut rig = Rig::start(&releases().pop().unwrap(), 3).await;
    let (mut without, mut with, mut agents) = (0.0, 0.0, 0.0);
    write(&rig.clients, KEYS).await;
    for _ in 0..ROUNDS {
        write(&rig.clients, WARM_UP).await;
        without += write(&rig.clients, ROUND).await;
        (0..3).for_each(|member| rig.start_agent(member));
        for member in 0..3 {
            rig.await_recorded(member).await;
        }
        write(&rig.clients, WARM_UP).await;
        agents -= cpu_time(&rig.agents);
        with += write(&rig.clients, ROUND).await;
        agents += cpu_time(&rig.agents);
        rig.agents.fill_with(|| None);
    }
    println!("the rounds take {without:.1} s without agents and {with:.1} s with, whose own CPU time is {agents:.1} s");
    1.0 - without / with
}

/// A recorder falls ever further behind a member that is quicker than this.
async fn rate_of_catching_up(rig: &mut Rig) -> f64 {
    rig.agents[0] = None;
    write(&rig.clients, BACKLOG.into()).await;
    let began = Instant::now();
    rig.start_agent(0);
    rig.await_recorded(0).await;
    f64::from(BACKLOG) / began.elapsed().as_secs_f64()
}

fn peak_mebibytes(rig: &Rig) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", rig.agents[0].as_ref().unwrap().0.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

#[tokio::main]
async fn main() -> ExitCode {
    let most = std::env::var("QUORATE_REVISIONS").map_or(1_000_000, |text| text.parse().unwrap());
    let cost = cost_of_recording().await;

    let mut rig = Rig::start(&releases().pop().unwrap(), 1).await;
    rig.settings = serde_json::json!({"recipients": [rig.recipient]});
    rig.start_agent(0);
    rig.await_recorded(0).await;
    write(&rig.clients, most).await;
    rig.await_recorded(0).await;
    let (ours, theirs) = (replay(&rig, COMPARED).await, replay_through_etcd(&rig, COMPARED).await);
    println!("etcd {}: {COMPARED} revisions take {ours:.2} s, and {theirs:.2} s through etcd", rig.release.version);
    let mut times = Vec::new();
    for revisions in [most / 8, most / 4, most / 2, most] {
        times.push(replay(&rig, revisions).await);
        println!("{revisions} revisions take {:.2} s", times[times.len() - 1]);
    }

    let (memory, catching_up) = (peak_mebibytes(&rig), rate_of_catching_up(&mut rig).await);

    let figures = [
        ("replay's speed, over that of one transaction at a time", theirs / ours, 3.0..f64::MAX),
        ("percent of throughput that recording costs", 100.0 * cost, f64::MIN..10.0),
        ("MiB that the agent has at most", memory.max(peak_mebibytes(&rig)), 0.0..100.0),
        ("revisions a second at which an agent catches up", catching_up, ONE_WATCH..f64::MAX),
        (
            "time for each revision in the longest replay, over that in the shortest",
            times[3] / times[0] / 8.0,
            0.0..1.25,
        ),
    ];
    for (what, figure, target) in &figures {
        println!("{figure:8.2}  {what}{}", if target.contains(figure) { "" } else { ": MISSED" });
    }
    u8::from(figures.iter().any(|(_, figure, target)| !target.contains(figure))).into()
}
