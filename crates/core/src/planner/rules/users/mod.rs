//! Makes etcd's users and roles match the file's clients.
//!
//! The order keeps everybody in, wherever a run is killed: Quorate's own user, then every grant, then the revocations,
//! and authentication is turned on last. It is turned off first.

mod changes;
mod refusals;
pub mod warnings;

use changes::Change;

use super::inventory;
use crate::model::{Auth, Client, Code, Definition, Diagnostic, ROOT, State, Users};
use crate::planner::view::{NodeView, View};
use crate::planner::{AuthStep, Decision, Flow, MemberStep, Operation, Purpose, Question, Step, Task};
use crate::planner::{run, stop};

/// What plans show in place of a member, for the cluster's own switch.
const AUTHENTICATION: &str = "authentication";

fn observed<'a>(view: &View<'a>) -> Option<&'a Users> {
    view.observed.users.as_ref()?.as_ref().ok()
}

/// What the state folder should remember.
pub fn auth(view: &View, state: &State) -> Auth {
    match (view.clients, observed(view)) {
        (Some(_), Some(users)) if users.is_managed() && users.is_enabled => Auth::On,
        (Some(_), _) if state.auth == Auth::Unmanaged => Auth::Off,
        (None, Some(users)) if !users.is_managed() => Auth::Off,
        _ => state.auth,
    }
}

/// Breaks with a refusal or a question before `up` changes anything. A restore does the rest of its work first.
pub fn check(view: &View) -> Flow {
    let Some(users) = observed(view).filter(|_| view.goal.operation == Operation::Converge) else {
        return Flow::Continue(());
    };
    refusals::of(view, users).map_or(Flow::Continue(()), stop)?;
    let is_agreed = |name: &&str| {
        view.memory.agreed.iter().any(|it| matches!(it, Question::DropClients(all) if all.iter().any(|it| it == name)))
    };
    let dropped = view.clients.into_iter().flat_map(|clients| users.dropped(clients));
    let names: Vec<_> = dropped.filter(|name| !is_agreed(name)).map(str::to_owned).collect();
    if names.is_empty() { Flow::Continue(()) } else { Flow::Break(Decision::Ask(Question::DropClients(names))) }
}

/// What a restore will do to the users. Breaks with a refusal if a snapshot could turn authentication off unasked.
pub fn before_restore(view: &View) -> Flow<Option<String>> {
    let is_on = view.state().is_some_and(|state| state.auth == Auth::On);
    if is_on && view.clients.is_none() && view.goal.operation == Operation::Restore {
        return stop(refusals::auth_off(&view.goal.file));
    }
    Flow::Continue(view.clients.map(|_| format!("the snapshot's users are then made to match {}", view.goal.file)))
}

/// Breaks until users, roles and authentication are as the file asks. A rotation and an adoption leave that to `up`.
pub fn converge(view: &View, blocked: &mut Vec<Diagnostic>) -> Flow {
    if !matches!(view.goal.operation, Operation::Converge | Operation::Restore | Operation::Recover) {
        return Flow::Continue(());
    }
    let users = match &view.observed.users {
        None => return Flow::Continue(()),
        Some(Ok(users)) => users,
        Some(Err(why)) => {
            let diagnostic = Diagnostic::new(why.code, format!("can't compare etcd's users with {}", view.goal.file));
            blocked.push(diagnostic.because([why.clone()]).hint("fix the cause and run the command again"));
            return Flow::Continue(());
        }
    };
    match (refusals::of(view, users), view.clients) {
        (Some(refusal), _) => blocked.push(refusal),
        (None, Some(clients)) => {
            match_clients(view, users, clients)?;
            turn_on(view, users, clients, blocked)?;
        }
        (None, None) if users.is_managed() => {
            run(task(view, Purpose::DisableAuth, AUTHENTICATION, changes::turn_off(users)))?;
        }
        (None, None) => {}
    }
    Flow::Continue(())
}

fn task(view: &View, purpose: Purpose, user: &str, Change { steps, words }: Change) -> Option<Task> {
    let steps: Vec<_> = steps.into_iter().filter_map(|step| view.call(None, MemberStep::Auth(step))).collect();
    (!steps.is_empty()).then(|| Task { member: user.to_owned(), steps, ..Task::local(purpose, words.join(", ")) })
}

fn match_clients(view: &View, users: &Users, clients: &[Client]) -> Flow {
    run(task(view, Purpose::Grant, ROOT, changes::for_root(users)))?;
    run(clients.iter().filter_map(|it| task(view, Purpose::Grant, &it.name, changes::grants(users, it, view.memory))))?;

    let revoke = |name: &str, change| {
        let warning = format!(
            "etcd checks a watch only when it begins, so one that {name} has open goes on receiving what is revoked \
             now; `quorate restart` ends it"
        );
        Some(Task { warning: users.is_enabled.then_some(warning), ..task(view, Purpose::RevokeAccess, name, change)? })
    };
    let narrowed = clients.iter().filter_map(|client| revoke(&client.name, changes::revocations(users, client)));
    let dropped = users.dropped(clients).filter_map(|name| {
        // Once its role is gone, nothing says that the file ever had this client.
        let mut all = inventory::merged(view);
        all.revoke(|_, certificate| certificate.is_of_client(name));
        let mut task = revoke(name, changes::drop_client(users, name))?;
        task.steps.insert(0, Step::SaveInventory(Box::new(all)));
        Some(task)
    });
    run(narrowed.chain(dropped))
}

fn turn_on(view: &View, users: &Users, clients: &[Client], blocked: &mut Vec<Diagnostic>) -> Flow {
    // Some upgrades need it off. One that can't go on says so itself.
    if users.is_enabled || view.upgrade_path.pending().is_some() {
        return Flow::Continue(());
    }
    let containers = view.nodes.in_file().filter(|node| node.holds_member()).filter_map(NodeView::current);
    let mut identities = containers.map(|container| &container.identity);
    if identities.any(|it| it.definition() < Definition::LATEST || !it.release.version.has_expiring_tokens()) {
        let message = "authentication stays off until every member runs etcd 3.4 or later, and the newest definition";
        blocked.push(Diagnostic::new(Code::Version, message).hint("see `quorate status`"));
        return Flow::Continue(());
    }
    let change =
        Change { steps: vec![AuthStep::Enable], words: vec!["each client keeps what it is granted".to_owned()] };
    run(task(view, Purpose::EnableAuth, AUTHENTICATION, change)
        .map(|task| Task { warning: who_may_be_locked_out(view, clients), ..task }))
}

/// The clients whose fate depends on what Quorate can't see.
fn who_may_be_locked_out(view: &View, clients: &[Client]) -> Option<String> {
    let all = inventory::merged(view);
    let has_common_name = |client: &&Client| {
        all.certificates.values().any(|it| it.is_of_client(&client.name) && !it.revoked && !it.lacks_common_name)
    };
    let named = clients.iter().filter(|client| client.password.is_some()).filter(has_common_name).map(|client| {
        let name = &client.name;
        format!("the JSON gateway now refuses the certificate of {name}; `quorate export client {name}` writes another")
    });
    let has_others = view.observed.pki.is_finished || view.state().is_some_and(|state| state.adoption.is_some());
    let others = "a certificate that Quorate didn't issue now works only if its common name is a user's";
    named.chain(has_others.then(|| others.to_owned())).reduce(|all, line| format!("{all}\n{line}"))
}
