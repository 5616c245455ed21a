//! What a run says when every host goes at once.

use fastrand::Rng;

use super::faults::Fault;
use super::file::File;
use super::observe::Links;
use super::run::{self, Entry};
use super::world::World;
use crate::model::{Code, Diagnostic};
use crate::planner::{Decision, Goal, RunMemory, Step, plan};

#[test]
fn a_save_that_no_host_could_vouch_for_names_the_hosts() {
    let (mut world, mut file, mut rng, mut links) = (World::new(), File::new(), Rng::with_seed(1), Links::default());
    file.list(vec![0, 1, 2]);
    let (_, log) = run::run(&mut world, &file, Goal::default(), &mut rng, &mut |_, _| None);
    let tasks = log.into_iter().filter_map(|entry| if let Entry::Task(task) = entry { Some(task) } else { None });
    let save = tasks.rev().find(|task| matches!(task.steps[..], [Step::SaveState(..), ..])).unwrap();
    links.observe(&world, &file, &mut rng);
    (0..3).for_each(|machine| Fault::PowerOff.strike(&mut world, machine));
    let observed = links.observe(&world, &file, &mut rng);

    let ending = |code| {
        let mut memory = RunMemory::default();
        memory.record(&save, &save.steps[0], Err(Diagnostic::new(code, "it failed")));
        let Decision::Stop(diagnostic) = plan(&Goal::default(), &file.spec, &observed, &memory) else {
            panic!("it goes on")
        };
        diagnostic
    };
    let diagnostic = ending(Code::Unreachable);
    assert_eq!(
        (diagnostic.code, diagnostic.message.as_str()),
        (Code::Unreachable, "the hosts were lost during the run")
    );
    assert_eq!(diagnostic.causes, ["a", "b", "c"].map(|it| format!("etcd-{it} ({it}.test): connection timed out")));
    assert_eq!(ending(Code::State).message, "can't write the state folder");
}
