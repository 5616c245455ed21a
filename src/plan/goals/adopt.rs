//! Takes over a cluster that runs already.
//!
//! One save of the state names the containers that were found. From then on they are members' containers that are out
//! of date, so `up` finishes an adoption as well as `adopt` does.

use super::converge;
use crate::model::{Code, Holdings, State, Trouble};
use crate::plan::view::{Site, View};
use crate::plan::{Action, Flow, HostStep, Step, Takeover, Task, certs, guards, keepsake, run, stop};

pub fn plan(view: &View) -> Flow {
    if let Some(takeover) = view.goal.takeover.as_deref().filter(|_| !is_saved(view)) {
        begin(view, takeover)?;
    }
    if view.observed.pki.has_news {
        view.end_if_halted()?;
        guards::lock(view)?;
        certs::import(view)?;
    }
    // A cluster of Quorate's own needs only its state back.
    let Some(state) = view.state().filter(|state| state.adoption.as_ref().is_some_and(|it| !it.containers.is_empty()))
    else {
        return Flow::Continue(());
    };
    guards::check(view)?;
    if view.observed.has_quorum() {
        same_members(view, state)?;
    }
    let mut spec = view.spec.clone();
    if let Some(release) = view.course.held {
        spec.stay_on(release);
    }
    converge::plan(&View::new(view.goal, &spec, view.observed, view.history))
}

fn is_saved(view: &View) -> bool {
    let mut saves = view.history.events().iter().filter(|event| matches!(event.step, Step::SaveState(_)));
    saves.any(|event| event.outcome.is_ok())
}

fn begin(view: &View, Takeover { state, lines }: &Takeover) -> Flow {
    view.end_if_halted()?;
    guards::lock(view)?;
    view.goal.ask_once(|| lines.clone())?;
    let mut task = Task::local(Action::Save, "save what was found");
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

fn is_foreign(site: &Site) -> bool {
    site.current().is_some_and(|container| container.identity.is_foreign())
}

/// Breaks until a snapshot is saved, and each host with an adopted container has what its next one needs.
pub fn move_in(view: &View, state: &State) -> Flow {
    let adopted = || view.sites.reached().filter(|(site, _)| is_foreign(site) && !view.is_stale(site));
    if adopted().next().is_none() || view.goal.is_interrupted || view.history.is_halted() {
        return Flow::Continue(());
    }
    let is_untouched = |host: &Holdings| host.containers.values().all(|container| container.identity.is_foreign());
    let has_begun = view.history.events().iter().any(|event| event.step.begins_a_reload());
    if view.observed.has_quorum() && !has_begun && view.sites.reached().all(|(_, host)| is_untouched(host)) {
        keepsake::save(view, "before-adopt")?;
    }
    run(adopted().filter(|(_, host)| host.record.is_none()).filter_map(|(site, _)| {
        let life = site.life?;
        let steps = [HostStep::WriteRecord(Box::new(view.record(state, life))), view.write_keys(site, life)];
        Some(Task::on(site, Action::Adopt, "its host gets a record and keys").doing(steps))
    }))
}
