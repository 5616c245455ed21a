//! The calls that bring one user in line with the file, and the words that a plan has for them.

use std::collections::BTreeSet;

use crate::model::{Client, Permission, ROOT, User, Users};
use crate::planner::{AuthStep, MemberStep, RunMemory, Step};

#[derive(Default)]
pub struct Change {
    pub steps: Vec<AuthStep>,
    pub words: Vec<String>,
}

impl Change {
    fn add(&mut self, step: AuthStep, words: impl Into<String>) {
        self.steps.push(step);
        self.words.push(words.into());
    }

    fn add_role(&mut self, users: &Users, role: &str) {
        self.steps.extend((!users.roles.contains_key(role)).then(|| AuthStep::AddRole(role.to_owned())));
    }

    fn delete(&mut self, users: &Users, client: &str) {
        self.steps.extend(users.users.contains_key(client).then(|| AuthStep::DeleteUser(client.to_owned())));
        self.steps.push(AuthStep::DeleteRole(Users::role_of(client)));
    }
}

/// Quorate's own user, and the roles that clients share.
pub fn for_root(users: &Users) -> Change {
    let (mut change, root) = (Change::default(), users.users.get(ROOT));
    for role in [Users::MANAGED_ROLE, Users::PASSWORD_ROLE, ROOT] {
        change.add_role(users, role);
    }
    change.steps.extend(root.is_none().then(|| AuthStep::AddUser(ROOT.to_owned())));
    if root.is_none_or(|root| !root.roles.contains(ROOT)) {
        change.steps.push(AuthStep::GrantRole { user: ROOT.to_owned(), role: ROOT.to_owned() });
    }
    change.words.push("everything, for Quorate and its agent".to_owned());
    change
}

/// What the client lacks. None of it takes anything away that the file leaves it.
pub fn grants(users: &Users, client: &Client, memory: &RunMemory) -> Change {
    let (mut change, role) = (Change::default(), Users::role_of(&client.name));
    let user = client.name.clone();
    change.add_role(users, &role);

    let set_password = AuthStep::SetPassword { user: user.clone(), password: client.password.clone() };
    let add_user = AuthStep::AddUser(user.clone());
    let has_tried = |call: &AuthStep| {
        memory.events().iter().any(|it| matches!(&it.step, Step::Member(_, MemberStep::Auth(done)) if done == call))
    };
    let mut known = users.users.get(&user);
    // A user that was made by hand with `--no-password` ignores a new one.
    if known.is_some_and(|it| it.takes_password == Some(false)) && has_tried(&set_password) && !has_tried(&add_user) {
        change.steps.push(AuthStep::DeleteUser(user.clone()));
        known = None;
    }
    if known.is_none() {
        change.steps.push(add_user);
        change.words.extend(client.password.is_none().then(|| "login by certificate".to_owned()));
    }

    for (range, permission) in &client.grants {
        let held = users.roles.get(&role).and_then(|grants| grants.get(range));
        if held != Some(permission) && held != Some(&Permission::ReadWrite) {
            let step = AuthStep::GrantKeys { role: role.clone(), range: range.clone(), permission: *permission };
            change.add(step, format!("{permission} {range}"));
        }
    }
    for role in client.roles().difference(known.map_or(&BTreeSet::new(), |known| &known.roles)) {
        change.words.extend((role == ROOT).then(|| "everything, as an admin".to_owned()));
        change.steps.push(AuthStep::GrantRole { user: user.clone(), role: role.clone() });
    }
    // While authentication is off no password can be tried, and no client has a token that a new one would end.
    let lacks_password = |it: &User| it.takes_password.map_or(!users.is_enabled && !has_tried(&set_password), |it| !it);
    // It comes after the role that says so.
    if client.password.is_some() && known.is_none_or(lacks_password) {
        change.add(set_password, "login by password");
    }
    if change.words.is_empty() {
        change.words.push("its role".to_owned());
    }
    change
}

/// What the client has beyond the file. It must have its [`grants`] first.
pub fn revocations(users: &Users, client: &Client) -> Change {
    let (mut change, role, user) = (Change::default(), Users::role_of(&client.name), &client.name);
    for (range, held) in users.roles.get(&role).into_iter().flatten() {
        let (role, words) = (role.clone(), range.to_string());
        match client.grants.get(range) {
            None => change.add(AuthStep::RevokeKeys { role, range: range.clone() }, format!("{held} {words}")),
            Some(&permission) if permission != *held => {
                change.add(AuthStep::GrantKeys { role, range: range.clone(), permission }, format!("write {words}"));
            }
            Some(_) => {}
        }
    }
    let wanted = client.roles();
    for role in users.users.get(user).into_iter().flat_map(|known| known.roles.difference(&wanted)) {
        if role == Users::PASSWORD_ROLE {
            change.add(AuthStep::SetPassword { user: user.clone(), password: None }, "login by password");
        } else {
            change.words.push(format!("the role {role}"));
        }
        change.steps.push(AuthStep::RevokeRole { user: user.clone(), role: role.clone() });
    }
    change
}

pub fn drop_client(users: &Users, client: &str) -> Change {
    let mut change = Change::default();
    change.delete(users, client);
    change.words.push("its user and its certificates".to_owned());
    change
}

/// Turns authentication off, and only then deletes what the file has made. The user `root` stays.
pub fn turn_off(users: &Users) -> Change {
    let mut change = Change::default();
    change.add(AuthStep::Disable, "every certificate gets full access");
    users.dropped(&[]).for_each(|client| change.delete(users, client));
    let own = [Users::PASSWORD_ROLE, Users::MANAGED_ROLE].into_iter().filter(|role| users.roles.contains_key(*role));
    change.steps.extend(own.map(|role| AuthStep::DeleteRole(role.to_owned())));
    change
}
