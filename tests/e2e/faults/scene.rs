//! A cluster under a client that writes, on which one case follows another.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use crate::support::{Lab, Output, Running, Writer};

pub const MEMBERS: [usize; 3] = [1, 2, 3];
/// A member with this setting runs and votes, but turns every client away. A wait for it lasts until its deadline.
pub const DEAF: &str = "extra_args: {client-crl-file: /missing}";

/// Hosts 1 to 3 are the members, and host 4 is spare.
pub struct Scene {
    pub writer: Writer,
    pub lab: Lab,
    cluster_id: u64,
}

/// Each case leaves the cluster as it found it.
pub type Case = (&'static str, fn(&Scene));

/// Names each function after itself.
macro_rules! cases {
    ($($case:ident),+ $(,)?) => { &[$((stringify!($case), $case)),+] };
}
pub(super) use cases;

/// Plays the cases in order, and after a failure goes on in a new lab. `QUORATE_ONLY` picks cases by a part of the name.
pub fn play(cases: &[Case]) {
    let only = std::env::var("QUORATE_ONLY").unwrap_or_default();
    let (mut kept, mut failed) = (None, Vec::new());
    for (name, case) in cases.iter().filter(|(name, _)| only.split(',').any(|part| name.contains(part))) {
        let scene = kept.get_or_insert_with(|| Scene::on(Lab::up(4), ""));
        let began = Instant::now();
        let result = catch_unwind(AssertUnwindSafe(|| {
            scene.lab.list(&MEMBERS, "");
            case(scene);
            scene.assert_whole(&MEMBERS);
        }));
        println!("{}: {name}, {}s", if result.is_ok() { "passed" } else { "FAILED" }, began.elapsed().as_secs());
        if result.is_err() {
            failed.push(name);
            kept = None;
        }
    }
    assert!(failed.is_empty(), "these cases failed: {failed:?}");
}

impl Scene {
    pub fn on(lab: Lab, settings: &str) -> Self {
        lab.list(&MEMBERS, settings);
        lab.quorate(&["up"]).ok();
        let writer = Writer::start(&lab);
        writer.assert_none_lost(&lab);
        Self { cluster_id: lab.cluster_id(), writer, lab }
    }

    /// Starts `quorate -v --yes` with these words, as a pipeline would.
    pub fn start(&self, command: &str) -> Running {
        self.lab.start(&command.split(' ').filter(|word| *word != "--yes").chain(["-v", "--yes"]).collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn run(&self, command: &str) -> Output {
        self.start(command).finish()
    }

    /// Runs `up`, which must succeed and restart none of these hosts' members.
    #[track_caller]
    pub fn up_sparing(&self, hosts: &[usize]) -> Output {
        self.sparing(hosts, || self.run("up").ok())
    }

    #[track_caller]
    pub fn sparing(&self, hosts: &[usize], work: impl FnOnce() -> Output) -> Output {
        let before = self.lab.incarnations(hosts);
        let output = work();
        assert_eq!(self.lab.incarnations(hosts), before, "a member was restarted by {output}");
        output
    }

    #[track_caller]
    pub fn assert_whole(&self, members: &[usize]) {
        self.lab.assert_whole(&self.writer, members);
        assert_eq!(self.lab.cluster_id(), self.cluster_id, "it is another cluster now");
    }
}
