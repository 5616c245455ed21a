//! Ends a run in which a task has failed, with an error that says what was left as it was.

use crate::model::{Code, Diagnostic, Image};
use crate::planner::memory::Event;
use crate::planner::view::View;
use crate::planner::{Flow, HostStep, Purpose, Step, stop};

impl View<'_> {
    /// Breaks with the failures that ended the run, if any did.
    pub fn end_if_halted(&self) -> Flow {
        let mut failures = self.memory.halting().filter_map(|event| Some((event, event.failure()?)));
        let Some((first, diagnostic)) = failures.next() else { return Flow::Continue(()) };
        // A step on the state folder fails like this only when no host can say that its lock still holds.
        if !first.step.changes_cluster()
            && first.step.writes()
            && !self.observed.lost.is_empty()
            && diagnostic.code != Code::State
        {
            let lost = self.nodes.iter().filter(|node| self.observed.lost.contains(&node.id));
            let whole = Diagnostic::new(Code::Unreachable, "the hosts were lost during the run");
            let whole = whole.because(lost.map(|node| self.fault(node)));
            return stop(whole.hint("once they are back, run the command again; it picks up from here"));
        }
        let describe = |event: &Event, diagnostic: &Diagnostic| match event.purpose {
            _ if event.member.is_empty() => diagnostic.clone(),
            Purpose::RollBack => diagnostic.clone().at(format!("rolling {} back", event.member)),
            _ => diagnostic.clone().at(&event.member),
        };
        let image = if let Step::Host(_, HostStep::FetchImage(image)) = &first.step { image } else { &self.image };
        let headline = match first.purpose {
            _ if matches!(first.step, Step::SaveState(_)) && first.member.is_empty() => {
                "can't write the state folder".to_owned()
            }
            Purpose::Bootstrap => "can't found the cluster".to_owned(),
            Purpose::Pull => format!("can't get the image {image}"),
            Purpose::Downgrade => format!("can't {}", first.step),
            Purpose::AwaitVersion => "the cluster's version doesn't follow its members'".to_owned(),
            Purpose::CheckSnapshot => "can't use the snapshot".to_owned(),
            Purpose::CheckSchedule => "can't install the snapshot schedule".to_owned(),
            Purpose::Save => "can't write the state folder".to_owned(),
            Purpose::Fill => format!("can't fill a new data folder for {}", first.member),
            Purpose::Trust => "can't change the CAs that the members trust".to_owned(),
            Purpose::Disarm => "etcd still takes no writes".to_owned(),
            Purpose::Grant | Purpose::RevokeAccess => format!("can't change the access of {}", first.member),
            Purpose::MoveLeader => format!("can't make {} the leader", first.member),
            Purpose::RollBack => format!("can't roll {} back", first.member),
            Purpose::Roll => format!("the roll stopped at {}", first.member),
            _ => format!("can't {} {}", first.action.verb(), first.member),
        };
        let mut whole = Diagnostic::new(diagnostic.code, headline)
            .because([describe(first, diagnostic)])
            .because(failures.map(|(event, diagnostic)| describe(event, diagnostic)));
        let is_own = |it: &Image| {
            *it == self.upgrade_path.wanted || self.upgrade_path.running.is_some_and(|own| own.image == *it)
        };
        if first.purpose == Purpose::Pull && !is_own(image) {
            let file = &self.goal.file;
            whole = whole.hint(format!("it is a step on the way; `upgrade_images` in {file} can name another"));
        }
        let undone = |event: &&Event| event.purpose == Purpose::RollBack && event.host == first.host;
        let since = self.memory.events().iter().skip_while(|event| !std::ptr::eq(*event, first));
        let mut undoing = since.filter(undone).peekable();
        if !matches!(first.purpose, Purpose::BeginRestore | Purpose::Fill)
            && undoing.peek().is_some()
            && undoing.all(|event| event.outcome.is_ok())
        {
            let was_removed =
                self.memory.events().iter().any(|event| event.purpose == Purpose::Remove && event.host == first.host);
            whole = whole.cause(match first.purpose {
                Purpose::Join if was_removed => {
                    format!("{} is out of the cluster until it can join; any data that it had is kept", first.member)
                }
                Purpose::Bootstrap => "the founding was rolled back".to_owned(),
                _ => format!("the change to {} was rolled back, and went no further", first.member),
            });
        }
        stop(self.with_alarms(whole).hint("fix the cause and run the command again; it picks up from here"))
    }
}
