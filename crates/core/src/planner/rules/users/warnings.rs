//! What `status`, `plan` and `up` say of etcd's users, besides the steps.

use super::changes;
use crate::model::{Client, Code, Diagnostic, Observed, Spec};
use crate::planner::{Action, RunMemory};

/// Names the users that the file never managed, if there are any.
pub fn unmanaged_users(spec: &Spec, observed: &Observed) -> Option<Diagnostic> {
    let names: Vec<_> = observed.users.as_ref()?.as_ref().ok()?.unmanaged(spec.clients.as_ref()?).collect();
    let message = format!("etcd has users that the file never listed, and that are left alone: {}", names.join(", "));
    let hint = "list each under `clients`, or run `quorate etcdctl user delete NAME`";
    (!names.is_empty()).then(|| Diagnostic::new(Code::Outdated, message).hint(hint))
}

/// What edits of users mean to the clients that hold a token, if there are any.
pub fn ended_tokens(spec: &Spec, observed: &Observed, mut actions: impl Iterator<Item = Action>) -> Option<String> {
    let users = observed.users.as_ref()?.as_ref().ok().filter(|users| users.is_enabled)?;
    let holders = spec.listed_clients().iter().filter(|it| it.password.is_some() && users.users.contains_key(&it.name));
    let names: Vec<_> = holders.map(|client| client.name.as_str()).collect();
    (!names.is_empty() && actions.any(|action| matches!(action, Action::Grant | Action::RevokeAccess))).then(|| {
        format!(
            "an edit of any user ends the tokens of {}; a Patroni before 4.1.1 then gives up its lead until it is restarted",
            names.join(", ")
        )
    })
}

/// Says how etcd's authentication differs from the file, if it does.
pub fn outdated_users(spec: &Spec, observed: &Observed) -> Option<Diagnostic> {
    let message = match (observed.users.as_ref()?, &spec.clients) {
        (Err(why), _) => return Some(why.clone().at("etcd's users can't be read")),
        (Ok(users), None) => users.is_managed().then(|| "etcd has clients, and the file has none".to_owned())?,
        (Ok(users), Some(_)) if !users.is_enabled => {
            "the file has `clients`, but authentication is off, so every certificate has full access".to_owned()
        }
        (Ok(users), Some(clients)) => {
            let differs = |client: &&Client| {
                let changes =
                    [changes::grants(users, client, &RunMemory::default()), changes::revocations(users, client)];
                changes.iter().any(|change| !change.steps.is_empty())
            };
            let differing = clients.iter().filter(differs).map(|client| client.name.as_str());
            let names: Vec<_> = differing.chain(users.dropped(clients)).collect();
            (!names.is_empty())
                .then(|| format!("these clients' access isn't as the file asks: {}", names.join(", ")))?
        }
    };
    Some(Diagnostic::new(Code::Outdated, message).hint("see `quorate plan`"))
}
