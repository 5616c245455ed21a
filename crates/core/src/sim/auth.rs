//! The model's users and roles, with etcd's own refusals, and what must hold of them.

use std::collections::{BTreeMap, BTreeSet};

use super::checker::{Verdict, require};
use super::file::File;
use super::raft::Raft;
use super::run::Run;
use super::world::World;
use crate::model::{Client, Grants, Permission, SecretSource, User, Users};
use crate::planner::{AuthStep, MemberStep, Step};

/// The keys at which access is tried.
const KEYS: [&str; 5] = ["/a/1", "/a/b/1", "/b/1", "/c/1", "other"];
/// How the names of users begin that no file of a history lists.
pub const BY_HAND: &str = "hand";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Store {
    pub is_enabled: bool,
    accounts: BTreeMap<String, Account>,
    roles: BTreeMap<String, Grants>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Account {
    /// Its source stands for the password. `None` is one that nobody knows.
    password: Option<SecretSource>,
    /// As after `etcdctl user add --no-password`.
    takes_no_password: bool,
    roles: BTreeSet<String>,
}

/// The keys that some grants cover, each with whether that is for writing.
fn covered<'a>(grants: impl Iterator<Item = &'a Grants>, is_all: bool) -> BTreeSet<(&'static str, bool)> {
    let grants: Vec<_> = grants.flatten().collect();
    let covers = |(key, writes): &(&str, bool)| {
        let barred = if *writes { Permission::Read } else { Permission::Write };
        grants.iter().any(|(range, it)| **it != barred && (&*range.key..&*range.end).contains(&key.as_bytes()))
    };
    KEYS.into_iter().flat_map(|key| [(key, false), (key, true)]).filter(|it| is_all || covers(it)).collect()
}

fn asked_for(client: &Client) -> BTreeSet<(&'static str, bool)> {
    covered([&client.grants].into_iter(), client.is_admin)
}

impl Store {
    pub fn add_by_hand(&mut self, name: &str) {
        self.accounts.entry(name.to_owned()).or_insert(Account { takes_no_password: true, ..Account::default() });
    }

    fn is_root(&self, user: &str) -> bool {
        self.accounts.get(user).is_some_and(|account| account.roles.contains("root"))
    }

    fn account(&mut self, user: &str) -> Result<&mut Account, &'static str> {
        self.accounts.get_mut(user).ok_or("user name not found")
    }

    fn role(&mut self, role: &str) -> Result<&mut Grants, &'static str> {
        self.roles.get_mut(role).ok_or("role name not found")
    }

    pub fn apply(&mut self, step: &AuthStep) -> Result<(), &'static str> {
        match step.clone() {
            AuthStep::AddRole(role) if self.roles.contains_key(&role) => return Err("role name already exists"),
            AuthStep::AddRole(role) => drop(self.roles.insert(role, Grants::new())),
            AuthStep::DeleteRole(role) => {
                self.roles.remove(&role).ok_or("role name not found")?;
                self.accounts.values_mut().for_each(|account| account.roles.retain(|it| *it != role));
            }
            AuthStep::GrantKeys { role, range, permission } => _ = self.role(&role)?.insert(range, permission),
            AuthStep::RevokeKeys { role, range } => _ = self.role(&role)?.remove(&range).ok_or("it isn't granted")?,
            AuthStep::AddUser(user) if self.accounts.contains_key(&user) => return Err("the user exists"),
            AuthStep::AddUser(user) => drop(self.accounts.insert(user, Account::default())),
            AuthStep::SetPassword { user, password } => {
                let account = self.account(&user)?;
                account.password = password.filter(|_| !account.takes_no_password);
            }
            AuthStep::DeleteUser(user) => drop(self.accounts.remove(&user).ok_or("user name not found")?),
            AuthStep::GrantRole { user, role } => {
                self.role(&role)?;
                self.account(&user)?.roles.insert(role);
            }
            AuthStep::RevokeRole { user, role } => drop(self.account(&user)?.roles.take(&role).ok_or("not granted")?),
            AuthStep::Enable if !self.is_root("root") => return Err("root user does not have root role"),
            AuthStep::Enable => self.is_enabled = true,
            AuthStep::Disable => self.is_enabled = false,
        }
        Ok(())
    }

    /// What an observation for a file with these clients finds.
    pub fn show(&self, clients: &[Client]) -> Users {
        let user = |(name, account): (&String, &Account)| {
            let client = clients.iter().find(|client| client.name == *name);
            let password = client.and_then(|client| client.password.as_ref()).filter(|_| self.is_enabled);
            let roles = if client.is_some() || name == "root" { account.roles.clone() } else { BTreeSet::new() };
            (name.clone(), User { roles, takes_password: password.map(|it| account.password.as_ref() == Some(it)) })
        };
        Users {
            is_enabled: self.is_enabled,
            users: self.accounts.iter().map(user).collect(),
            roles: self.roles.clone(),
        }
    }

    /// What a client can do if it logs in as the file says.
    fn access(&self, client: &Client) -> BTreeSet<(&'static str, bool)> {
        let account = self.accounts.get(&client.name);
        let account = account.filter(|account| client.password.is_none() || account.password == client.password);
        let roles = account.iter().flat_map(|account| &account.roles).filter_map(|role| self.roles.get(role));
        covered(roles, !self.is_enabled || (account.is_some() && self.is_root(&client.name)))
    }
}

/// No call may take from Quorate, from a listed client or from a user that was made by hand what the file leaves it.
pub fn check_step(run: &Run, step: &Step) -> Verdict {
    let (Step::Member(_, MemberStep::Auth(step)), Some(raft)) = (step, run.world.raft()) else { return Ok(()) };
    let (before, mut after) = (&raft.auth, raft.auth.clone());
    if after.apply(step).is_err() {
        return Ok(());
    }
    let keeps_quorate = after.is_root("root") && !run.world.authority.lacks_root_name;
    require!(!after.is_enabled || keeps_quorate, "locks Quorate out: {step}");
    require!(after.is_enabled || !before.is_enabled || run.goal.allow_auth_off, "turns authentication off unasked");
    for client in run.file.spec.listed_clients() {
        // A limit of the promise: only a login shows that a user takes no password, and none can be tried before.
        let is_deaf =
            client.password.is_some() && before.accounts.get(&client.name).is_some_and(|it| it.takes_no_password);
        let kept: BTreeSet<_> = before.access(client).intersection(&asked_for(client)).copied().collect();
        require!(is_deaf || kept.is_subset(&after.access(client)), "locks {} out: {step}", client.name);
    }
    let mut by_hand = before.accounts.iter().filter(|(name, _)| name.starts_with(BY_HAND));
    require!(by_hand.all(|(name, it)| after.accounts.get(name) == Some(it)), "edits a user that isn't its own: {step}");
    if *step == AuthStep::Enable && raft.source.is_none() {
        let certificates = run.world.authority.inventory.certificates.values();
        for certificate in certificates.filter(|it| it.members.is_empty() && !it.revoked) {
            require!(
                after.accounts.contains_key(&certificate.name),
                "locks out the certificate of {}",
                certificate.name
            );
        }
    }
    Ok(())
}

/// Once a run is done, each listed client can do just what the file says, and each dropped one nothing.
pub fn check_converged(world: &World, raft: &Raft, file: &File) -> Verdict {
    let store = &raft.auth;
    let own = store.accounts.keys().filter(|name| *name != "root" && !name.starts_with(BY_HAND));
    let mut dropped = own.filter(|name| file.spec.listed_clients().iter().all(|client| client.name != **name));
    let Some(clients) = &file.spec.clients else {
        let is_known = world.state.as_ref().is_some_and(|state| state.auth != crate::model::Auth::Unmanaged);
        require!(!is_known || dropped.next().is_none(), "is done, and has left users behind");
        return Ok(());
    };
    require!(store.is_enabled, "is done with authentication off");
    require!(dropped.next().is_none(), "is done, and a dropped client has a user");
    for client in clients {
        require!(store.access(client) == asked_for(client), "is done, but {} has other access", client.name);
        require!(store.accounts[&client.name].password == client.password, "leaves {} an old password", client.name);
    }
    Ok(())
}
