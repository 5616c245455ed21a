//! The clients that the file lists, and the users and roles that etcd has.
//!
//! Roles with Quorate's names say what the file manages. They are part of etcd's data, so a snapshot, another operator
//! and a rebuilt state folder all find the same.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Observed, SecretSource, Spec, Trace};

/// The user that Quorate and its agent are, and the role that may do anything.
pub const ROOT: &str = "root";

/// An application that the file lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Client {
    /// Its user, and the common name of its certificates unless it has a password.
    pub name: String,
    pub grants: Grants,
    /// Whether it has the role [`ROOT`].
    pub is_admin: bool,
    /// Never the password itself.
    pub password: Option<SecretSource>,
}

impl Client {
    /// Why this can't be a client's name, if it can't. The name is also that of its files.
    pub fn check_name(name: &str) -> Result<(), &'static str> {
        let is_plain = name.chars().all(|it| it.is_alphanumeric() || "._-@:".contains(it));
        if !is_plain || name.len() > 64 || !name.starts_with(char::is_alphanumeric) {
            Err("use up to 64 letters, digits and `._-@:`, and begin with a letter or digit")
        } else if name.eq_ignore_ascii_case("ca") || name.to_lowercase().ends_with("-key") {
            Err("its file would be taken for the CA or for a key")
        } else {
            Ok(())
        }
    }

    /// The roles that its user must have.
    pub fn roles(&self) -> BTreeSet<String> {
        let more = [self.is_admin.then_some(ROOT), self.password.as_ref().map(|_| Users::PASSWORD_ROLE)];
        more.into_iter().flatten().map(str::to_owned).chain([Users::role_of(&self.name)]).collect()
    }
}

/// What a role may do.
pub type Grants = BTreeMap<KeyRange, Permission>;

/// The keys from `key` up to `end`, as etcd has them in a role.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct KeyRange {
    pub key: Vec<u8>,
    pub end: Vec<u8>,
}

impl KeyRange {
    pub fn prefix(prefix: &str) -> Self {
        let mut end = prefix.as_bytes().to_vec();
        // UTF-8 has no byte 0xff, so nothing carries over.
        end.last_mut().into_iter().for_each(|last| *last += 1);
        Self { key: prefix.into(), end }
    }
}

impl fmt::Display for KeyRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = String::from_utf8_lossy(&self.key);
        match self.end.as_slice() {
            _ if *self == Self::prefix(&key) => f.write_str(&key),
            [] => write!(f, "the key {key}"),
            [0] => write!(f, "the keys from {key} on"),
            end => write!(f, "the keys from {key} to {}", String::from_utf8_lossy(end)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
pub enum Permission {
    #[strum(to_string = "read")]
    Read,
    /// Only a role that was made by hand has this.
    #[strum(to_string = "write")]
    Write,
    #[strum(to_string = "read and write")]
    ReadWrite,
}

/// etcd's authentication, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Users {
    pub is_enabled: bool,
    /// Every user. Only [`ROOT`] and the file's clients are filled in.
    pub users: BTreeMap<String, User>,
    /// Every role. Only those of the file's clients are filled in.
    pub roles: BTreeMap<String, Grants>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub roles: BTreeSet<String>,
    /// Whether etcd takes the file's password. It can be asked only while authentication is on.
    pub takes_password: Option<bool>,
}

impl Users {
    /// An empty role, which exists while the file manages authentication.
    pub const MANAGED_ROLE: &str = "quorate:managed";
    /// An empty role, which a user has while it may have a password from the file.
    pub const PASSWORD_ROLE: &str = "quorate:password";
    const CLIENT_ROLE: &str = "quorate:client:";

    /// A client's own role. It is made before the user and deleted after it.
    pub fn role_of(client: &str) -> String {
        format!("{}{client}", Self::CLIENT_ROLE)
    }

    pub fn is_managed(&self) -> bool {
        self.roles.contains_key(Self::MANAGED_ROLE)
    }

    /// The clients that a file has listed, and that these don't include.
    pub fn dropped<'a>(&'a self, clients: &'a [Client]) -> impl Iterator<Item = &'a str> {
        let names = self.roles.keys().filter_map(|role| role.strip_prefix(Self::CLIENT_ROLE));
        names.filter(|name| *name != ROOT && clients.iter().all(|client| client.name != *name))
    }

    /// The users that no file has listed.
    pub fn unmanaged<'a>(&'a self, clients: &'a [Client]) -> impl Iterator<Item = &'a str> {
        let is_listed = |name| clients.iter().any(|client| client.name == name);
        let names = self.users.keys().map(String::as_str);
        names.filter(move |name| *name != ROOT && !is_listed(*name) && !self.roles.contains_key(&Self::role_of(name)))
    }
}

/// What the state folder remembers of authentication.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Auth {
    /// No file has had `clients`, so no run asks etcd for its users.
    #[default]
    Unmanaged,
    Off,
    /// It was turned on for the file's clients. A restore or etcdctl may have turned it off since.
    On,
}

impl Spec {
    /// The file's clients, or none.
    pub fn listed_clients(&self) -> &[Client] {
        self.clients.as_deref().unwrap_or_default()
    }

    /// Why this can't be the name of one of this cluster's users, if it can't.
    pub fn check_client_name(&self, name: &str) -> Result<(), &'static str> {
        if name.eq_ignore_ascii_case(ROOT) {
            Err("that is Quorate's own user; `admin: true` gives another name the same rights")
        } else if self.nodes.iter().any(|node| node.name.eq_ignore_ascii_case(name)) {
            Err("that is a member's name, under which its JSON gateway passes calls on")
        } else {
            Client::check_name(name)
        }
    }
}

impl Observed {
    /// Whether this file or an earlier one has had `clients`, as far as this observation shows.
    pub fn needs_users(&self, spec: &Spec) -> bool {
        spec.clients.is_some()
            || self.state.as_ref().is_some_and(|state| state.auth != Auth::Unmanaged)
            || self.trace().is_some_and(|trace| trace.settings.contains_key(Trace::CLIENTS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_in_its_folder_and_off_other_files() {
        for text in ["patroni", "system:node", "kim@example.test", "größe"] {
            assert_eq!(Client::check_name(text), Ok(()));
        }
        let (peer, long) = (crate::model::PEER_NAME, "a".repeat(65));
        for text in ["", "../a", "a/b", ".a", "-a", "a b", "a\n", "CA", "app-key", "$(id)", peer, &long] {
            assert!(Client::check_name(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_prefix_holds_just_the_keys_that_begin_with_it() {
        let keys = ["/a", "/a/", "/a/b", "/a/\u{10ffff}", "/a0", "/ab", "ÿ", "ÿÿ", "Ā", "\u{7f}", "\u{80}"];
        for prefix in keys {
            let range = KeyRange::prefix(prefix);
            assert_eq!(range.to_string(), prefix);
            for key in keys {
                assert_eq!((&*range.key..&*range.end).contains(&key.as_bytes()), key.starts_with(prefix));
            }
        }
    }
}
