//! Which of a member's settings may be secret, and so are kept out of plans and of git.

use super::{Inherited, Installed, Secret};

/// What is shown in place of such a value.
pub const HIDDEN: &str = "<hidden>";

/// Any variable may be a secret. A flag is one if its name says so, or if it has a URL with a login.
pub fn is_secret_flag(name: &str, values: &[String]) -> bool {
    let has_login = |value: &String| value.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    ["password", "secret", "credential", "discovery"].iter().any(|word| name.contains(word))
        || values.iter().any(has_login)
}

impl Inherited {
    pub fn hide(&mut self) {
        self.env.values_mut().for_each(|value| *value = Secret::new(HIDDEN));
        for (_, values) in self.args.iter_mut().filter(|(name, values)| is_secret_flag(name, values)) {
            *values = vec![HIDDEN.to_owned()];
        }
    }

    /// Takes the hidden values from a container that runs with them.
    pub fn reveal(&mut self, container: &Installed) {
        for (name, value) in self.env.iter_mut().filter(|(_, value)| value.expose() == HIDDEN) {
            container.env.get(name).inspect(|own| value.clone_from(own));
        }
        for (name, values) in self.args.iter_mut().filter(|(_, values)| **values == [HIDDEN]) {
            let flag = format!("--{name}=");
            *values = container.words.iter().filter_map(|word| word.strip_prefix(&flag)).map(str::to_owned).collect();
        }
    }
}
