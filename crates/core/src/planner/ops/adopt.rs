//! Takes over a cluster that runs already.
//!
//! One save of the state names the containers that were found. From then on they are members' containers that are out
//! of date, so `up` finishes an adoption as well as `adopt` does.

use crate::model::{Code, State, Trouble};
use crate::planner::{Flow, PkiStep, Purpose, Step, Takeover, Task, run, stop};
use crate::planner::view::{View};
use crate::planner::rules::guards::{Overrides, self};
use crate::planner::rules::{certs, converge};

enum AdoptPhase<'a> {
    /// The state folder lacks what was found on the hosts.
    Unsaved(&'a Takeover),
    /// It lacks the CA's key that was found.
    ImportingKey,
    /// Each member is to get a container of Quorate's.
    Replacing(&'a State),
    /// The cluster was Quorate's own, and needed only its state back.
    Done,
}

impl<'a> AdoptPhase<'a> {
    fn of(view: &View<'a>) -> Self {
        let done = || view.memory.events().iter().filter(|event| event.outcome.is_ok()).map(|event| &event.step);
        let is_saved = done().any(|step| matches!(step, Step::SaveState(_)));
        let has_adopted = |state: &&State| state.adoption.as_ref().is_some_and(|it| !it.containers.is_empty());
        match view.goal.takeover.as_deref() {
            Some(takeover) if !is_saved => Self::Unsaved(takeover),
            _ if view.observed.pki.has_news && !done().any(|it| *it == Step::Pki(PkiStep::Import)) => {
                Self::ImportingKey
            }
            _ => view.state().filter(has_adopted).map_or(Self::Done, Self::Replacing),
        }
    }
}

/// The preamble compares the hosts with the state folder, so it comes only once that knows them.
pub fn plan(view: &View) -> Flow {
    match AdoptPhase::of(view) {
        AdoptPhase::Unsaved(takeover) => begin(view, takeover),
        AdoptPhase::ImportingKey => {
            view.end_if_halted()?;
            guards::lock(view)?;
            certs::import(view)
        }
        AdoptPhase::Replacing(state) => {
            guards::preamble(view, Overrides::Nothing)?;
            if view.observed.has_quorum() {
                same_members(view, state)?;
            }
            converge::cluster(&view.course.held.map_or_else(|| view.clone(), |release| view.staying_on(release)))
        }
        AdoptPhase::Done => Flow::Continue(()),
    }
}

fn begin(view: &View, Takeover { state, lines }: &Takeover) -> Flow {
    view.end_if_halted()?;
    guards::lock(view)?;
    view.ask_once(|| lines.clone())?;
    let mut task = Task::local(Purpose::Save, "save what was found");
    task.steps.extend(view.state().is_none().then_some(Step::MakePki));
    run([task.then(Step::SaveState(Box::new(state.clone())))])
}

/// Breaks with a refusal if converging would change the membership.
fn same_members(view: &View, state: &State) -> Flow {
    let joiners = view.sites.in_file().filter(|site| site.member.is_none() || !state.knows(&site.id));
    let leavers = view.leavers().map(|member| view.sites.name_of(member));
    let names: Vec<_> = joiners.map(|site| site.name().to_owned()).chain(leavers).collect();
    if names.is_empty() {
        return Flow::Continue(());
    }
    let message = format!("{} and the cluster differ in {}", view.goal.file, names.join(", "));
    stop(
        Trouble::new(Code::CantAdopt, message)
            .hint("run `quorate up`: it finishes the adoption, and changes members too"),
    )
}
