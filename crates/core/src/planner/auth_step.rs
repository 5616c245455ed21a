//! The calls that change etcd's users and roles. Each one ends every token that clients hold.

use std::fmt;

use crate::model::{KeyRange, Permission, SecretSource};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AuthStep {
    AddRole(String),
    DeleteRole(String),
    /// It replaces what the role has on the same range.
    GrantKeys {
        role: String,
        range: KeyRange,
        permission: Permission,
    },
    RevokeKeys {
        role: String,
        range: KeyRange,
    },
    /// It gets a random password, which nobody learns: etcd never lets a user that was made without one have one.
    AddUser(String),
    /// `None` is such a random one.
    SetPassword {
        user: String,
        password: Option<SecretSource>,
    },
    DeleteUser(String),
    GrantRole {
        user: String,
        role: String,
    },
    RevokeRole {
        user: String,
        role: String,
    },
    Enable,
    Disable,
}

impl fmt::Display for AuthStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AddRole(role) => write!(f, "add the role {role}"),
            Self::DeleteRole(role) => write!(f, "delete the role {role}"),
            Self::GrantKeys { range, .. } => write!(f, "grant access to {range}"),
            Self::RevokeKeys { range, .. } => write!(f, "revoke access to {range}"),
            Self::AddUser(user) => write!(f, "add the user {user}"),
            Self::SetPassword { user, .. } => write!(f, "set the password of {user}"),
            Self::DeleteUser(user) => write!(f, "delete the user {user}"),
            Self::GrantRole { role, .. } => write!(f, "grant the role {role}"),
            Self::RevokeRole { role, .. } => write!(f, "revoke the role {role}"),
            Self::Enable => f.write_str("turn authentication on"),
            Self::Disable => f.write_str("turn authentication off"),
        }
    }
}

impl AuthStep {
    /// What it does to etcd's users when nothing goes wrong.
    pub(super) fn predict(&self, all: &mut crate::model::Users) {
        let (users, roles) = (&mut all.users, &mut all.roles);
        match self.clone() {
            Self::AddRole(role) => drop(roles.entry(role).or_default()),
            Self::DeleteRole(role) => {
                for user in users.values_mut() {
                    user.roles.remove(&role);
                }
                roles.remove(&role);
            }
            Self::GrantKeys { role, range, permission } => _ = roles.entry(role).or_default().insert(range, permission),
            Self::RevokeKeys { role, range } => _ = roles.entry(role).or_default().remove(&range),
            Self::AddUser(user) => drop(users.entry(user).or_default()),
            Self::SetPassword { user, password } => {
                users.entry(user).or_default().takes_password = password.map(|_| true);
            }
            Self::DeleteUser(user) => drop(users.remove(&user)),
            Self::GrantRole { user, role } => _ = users.entry(user).or_default().roles.insert(role),
            Self::RevokeRole { user, role } => _ = users.entry(user).or_default().roles.remove(&role),
            Self::Enable => all.is_enabled = true,
            Self::Disable => all.is_enabled = false,
        }
    }
}
