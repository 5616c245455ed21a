//! Keeping a running cluster healthy.

mod full;

use crate::support::{Lab, Writer, eventually};

const HOSTS: [usize; 3] = [1, 2, 3];

impl Lab {
    /// Writes until etcd refuses: over one key or, if its name ends in `$i`, to new ones.
    fn use_up_the_quota(&self, ending: &str) {
        // Large values leave so many free pages that a defragmentation might win enough room even if all are in use.
        let bytes = if ending.is_empty() { 400_000 } else { 60_000 };
        let put = format!("head -c {bytes} /dev/zero | tr '\\0' x | etcdctl --command-timeout=30s put big{ending}");
        self.shell(&format!("eval \"$(\"$QUORATE\" env)\"; for i in $(seq 200); do {put} || break; done"))
            .says("space exceeded");
        eventually("the alarm is raised", || self.etcdctl("alarm list").has("NOSPACE"));
    }
}

#[test]
fn a_filled_quota_is_cleared_by_defrag_or_by_raising_it() {
    let lab = Lab::up(3);
    lab.list(&HOSTS, "extra_args: {quota-backend-bytes: 6000000}");
    lab.quorate(&["up"]).ok();
    lab.quorate(&["defrag"]).ok().says("No member has much to gain");
    let (writer, started) = (Writer::start(&lab), lab.incarnations(&HOSTS));

    lab.use_up_the_quota("");
    for command in ["up", "status", "doctor"] {
        lab.quorate(&[command]).exits(1).says("NOSPACE").says("quorate defrag");
    }
    lab.quorate(&["defrag"]).exits(3).says("--yes");
    let leader = lab.leader();
    let steps = lab.quorate(&["defrag", "--yes", "--output", "json"]).ok().steps();
    let done: Vec<_> = steps.iter().filter_map(|step| step.strip_prefix("defrag ")).collect();
    assert_eq!((done.len(), done[2]), (3, format!("etcd-h{leader}").as_str()), "{steps:?}");
    assert!(lab.statuses().iter().all(|status| status["dbSize"].as_u64().unwrap() < 2_000_000));
    assert_eq!(lab.incarnations(&HOSTS), started);
    lab.assert_whole(&writer, &HOSTS);

    // Keys that are all in use leave a defragmentation little to gain.
    lab.use_up_the_quota("$i");
    lab.quorate(&["defrag", "--yes"]).exits(1).says("quota-backend-bytes").never_says("a write worked");
    lab.use_up_the_quota("$i");
    lab.list(&HOSTS, "extra_args: {quota-backend-bytes: 60000000}");
    lab.quorate(&["up"]).ok().says("disarm");
    lab.assert_whole(&writer, &HOSTS);
}
