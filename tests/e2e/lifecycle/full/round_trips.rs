//! Counts the round trips that a run makes one after another, in a relay that holds every reply back.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use crate::support::{Lab, Output};

/// Long enough for calls that go out together to be answered together.
const DELAY: Duration = Duration::from_millis(150);
/// A busy machine only ever adds to a count.
const TRIES: usize = 3;

/// A request is one deeper than the deepest reply that has arrived before it, from any host.
#[derive(Default)]
struct Depth {
    replied: AtomicUsize,
    /// While etcd starts and elects, the run asks as often as there is time for.
    is_waiting: AtomicBool,
}

fn relay(mut client: &UnixStream, mut to_host: std::process::Command, depth: &Depth) {
    let mut host = to_host.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (host.stdin.take().unwrap(), host.stdout.take().unwrap());
    let (asked, (replies, held)) = (&AtomicUsize::new(0), mpsc::channel());
    let mut buffer = vec![0; 1 << 16];
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                let _ = replies.send((Instant::now() + DELAY, asked.load(Relaxed), buffer[..length].to_vec()));
            }
        });
        scope.spawn(move || {
            for (due, of, bytes) in held {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                depth.replied.fetch_max(of, Relaxed);
                let _ = client.write_all(&bytes);
            }
        });
        while let Ok(length @ 1..) = client.read(&mut buffer) {
            asked.store(depth.replied.load(Relaxed) + usize::from(!depth.is_waiting.load(Relaxed)), Relaxed);
            let _ = input.write_all(&buffer[..length]);
        }
        host.kill().unwrap();
    });
    host.wait().unwrap();
}

/// The round trips of one `up` after the TCP handshakes, without those in its waits for etcd.
fn count(lab: &Lab, hosts: &[usize]) -> usize {
    lab.list(hosts, "");
    let depth = Arc::new(Depth::default());
    for host in hosts {
        let (socket, mut to_host) = (lab.path(format!("{}.sock", lab.address(*host))), lab.command("socat"));
        to_host.args(["-", &format!("TCP:{}:22,nodelay", lab.address(*host))]);
        let _ = std::fs::remove_file(&socket);
        let (listener, depth) = (UnixListener::bind(socket).unwrap(), Arc::clone(&depth));
        std::thread::spawn(move || relay(&listener.accept().unwrap().0, to_host, &depth));
    }
    let config = std::path::Path::new(lab.fact("OPERATOR_HOME")).join(".ssh/config");
    std::fs::write(&config, "ProxyCommand socat - UNIX-CONNECT:%h.sock\n").unwrap();
    let run = lab.start(&["up", "-v"]);
    run.until(|Output { stderr, .. }| {
        let [begun, done] =
            ["begin", "done"].map(|edge| stderr.matches(&format!("{edge}: wait for the member")).count());
        depth.is_waiting.store(begun > done, Relaxed);
        false
    });
    run.finish().ok();
    std::fs::remove_file(config).unwrap();
    depth.replied.load(Relaxed)
}

#[test]
fn a_founding_a_growth_and_no_change_stay_within_their_round_trips() {
    const MOST: [usize; 3] = [60, 12, 95];
    let lab = Lab::up(5);
    let image = format!("{}:v{}", lab.fact("REPOSITORY"), lab.fact("ETCD_VERSION"));
    lab.hosts().for_each(|host| drop(lab.on(host, &format!("docker pull -q {image}"))));
    let mut least = [usize::MAX; 3];
    for _ in 0..TRIES {
        let counts = [&[1, 2, 3][..], &[1, 2, 3], &[1, 2, 3, 4, 5]].map(|hosts| count(&lab, hosts));
        println!("round trips of a founding, no change and a growth: {counts:?}");
        least = std::array::from_fn(|index| least[index].min(counts[index]));
        if least.iter().zip(MOST).all(|(count, most)| *count <= most) {
            return;
        }
        lab.quorate(&["remove", "--yes", "--no-snapshot"]).ok();
    }
    panic!("they took {least:?} round trips, and may take {MOST:?}");
}
