//! Takes over a cluster that runs already.
//!
//! One save of the state names the containers that were found. From then on they are members' containers that are out
//! of date, so `up` finishes an adoption as well as `adopt` does.

use crate::model::{Code, Diagnostic, State};
use crate::planner::rules::guards::{self, Overrides};
use crate::planner::rules::{certs, converge};
use crate::planner::view::View;
use crate::planner::{Adopted, Flow, PkiStep, Purpose, Step, Task, run, stop};

enum AdoptPhase<'a> {
    /// The state folder lacks what was found on the hosts.
    Unsaved(&'a Adopted),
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
        match view.goal.adopted.as_deref() {
            Some(adopted) if !is_saved => Self::Unsaved(adopted),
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
        AdoptPhase::Unsaved(adopted) => begin(view, adopted),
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
            converge::cluster(&view.upgrade_path.held.map_or_else(|| view.clone(), |release| view.staying_on(release)))
        }
        AdoptPhase::Done => Flow::Continue(()),
    }
}

fn begin(view: &View, Adopted { state, lines }: &Adopted) -> Flow {
    view.end_if_halted()?;
    guards::lock(view)?;
    view.ask_once(|| lines.clone())?;
    let mut task = Task::local(Purpose::Save, "save what was found");
    task.steps.extend(view.state().is_none().then_some(Step::MakePki));
    run([task.then(Step::SaveState(Box::new(state.clone())))])
}

/// Breaks with a refusal if converging would change the membership.
fn same_members(view: &View, state: &State) -> Flow {
    let joiners = view.nodes.in_file().filter(|node| node.member.is_none() || !state.knows(&node.id));
    let leavers = view.leavers().map(|member| view.nodes.name_of(member));
    let names: Vec<_> = joiners.map(|node| node.name().to_owned()).chain(leavers).collect();
    if names.is_empty() {
        return Flow::Continue(());
    }
    let message = format!("{} and the cluster differ in {}", view.goal.file, names.join(", "));
    stop(
        Diagnostic::new(Code::CantAdopt, message)
            .hint("run `quorate up`: it finishes the adoption, and changes members too"),
    )
}
