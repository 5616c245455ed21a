//! Why authentication can't be made to match the file.

use std::collections::BTreeSet;

use crate::model::{Auth, Certificate, Client, Code, Definition, Diagnostic, ROOT, Users};
use crate::planner::rules::inventory;
use crate::planner::view::View;

pub fn of(view: &View, users: &Users) -> Option<Diagnostic> {
    let Some(clients) = view.clients else {
        let is_refused = users.is_managed() && users.is_enabled && !view.goal.allow_auth_off;
        return is_refused.then(|| auth_off(&view.goal.file));
    };
    let is_turning_on = !users.is_enabled;
    old_definition(view).or_else(|| is_turning_on.then(|| admin(view).or_else(|| lock_outs(view, users, clients)))?)
}

pub fn auth_off(file: &str) -> Diagnostic {
    Diagnostic::new(Code::AuthOff, format!("{file} has no `clients`, so authentication would be turned off"))
        .cause("every certificate would then have full access to the data")
        .hint(format!("put `clients` back in {file}; `clients: []` keeps authentication on with none"))
        .hint("to turn it off, run `quorate up --allow auth-off`")
}

fn old_definition(view: &View) -> Option<Diagnostic> {
    let will_move = view.goal.upgrade_definition && !view.observed.pki.lacks_peer_name;
    (view.definition < Definition::LATEST && !will_move).then(|| {
        Diagnostic::new(Code::LockOut, "`clients` needs members that run the newest definition")
            .cause("without it tokens die with a member, or a client's certificate passes as a peer's")
            .hint("run `quorate up --upgrade-definition`; `quorate status` says what else that needs")
    })
}

fn admin(view: &View) -> Option<Diagnostic> {
    view.observed.pki.lacks_root_name.then(|| {
        Diagnostic::new(Code::LockOut, "turning authentication on would lock Quorate out")
            .cause(format!("the admin's certificate doesn't have the common name {ROOT}"))
            .hint("have the requests of `quorate cert generate-csr` signed as they are, and run `quorate up --custom-certs`")
    })
}

fn lock_outs(view: &View, users: &Users, clients: &[Client]) -> Option<Diagnostic> {
    // It was on until a restore brought older data, so whoever it locks out was locked out before.
    if view.state().is_some_and(|state| state.auth == Auth::On && state.epochs.source.is_some()) {
        return None;
    }
    let all = inventory::merged(view);
    let is_live = |it: &&Certificate| it.members.is_empty() && !it.revoked && it.expires >= view.observed.pki.now;
    let faults = all.certificates.values().filter(is_live).filter_map(|it| fault(view, users, clients, it));
    let faults: BTreeSet<_> = faults.collect();
    let message = "authentication can't be turned on while these certificates are valid";
    (!faults.is_empty()).then(|| {
        (faults.into_iter().fold(Diagnostic::new(Code::LockOut, message), Diagnostic::cause))
            .hint(format!("list each client that is in use under `clients` in {}", view.goal.file))
            .hint("for a certificate that is out of use or doesn't fit, run `quorate cert revoke NAME`")
    })
}

fn fault(view: &View, users: &Users, clients: &[Client], certificate: &Certificate) -> Option<String> {
    let name = &certificate.name;
    let why = match clients.iter().find(|client| client.name == *name) {
        Some(Client { password: None, .. }) if certificate.lacks_common_name => {
            "would be locked out: a certificate of it has no common name, and it has no `password`"
        }
        Some(_) => return None,
        None if name == ROOT && !certificate.lacks_common_name => "would pass as Quorate's own user",
        None if name != ROOT && users.users.contains_key(name) => return None,
        None => &format!("would be locked out: {} doesn't list it", view.goal.file),
    };
    Some(format!("{name} {why}"))
}
