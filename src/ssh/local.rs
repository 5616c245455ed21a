//! What OpenSSH would find on the operator's machine: the user, the environment and the `ssh_config` files.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::config::{Config, File};

#[derive(Default)]
pub struct Local {
    pub home: PathBuf,
    pub user: String,
    pub uid: Option<u32>,
    pub machine: String,
    pub environment: HashMap<String, String>,
    pub config: Config,
}

impl Local {
    /// This machine, read once for the process.
    pub fn get() -> Arc<Self> {
        static LOCAL: OnceLock<Arc<Local>> = OnceLock::new();
        Arc::clone(LOCAL.get_or_init(|| Arc::new(Self::read())))
    }

    fn read() -> Self {
        let home = std::env::home_dir().unwrap_or_else(|| "/".into());
        let environment: HashMap<_, _> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let mut config = Config::default();
        for (folder, name) in [(home.join(".ssh"), "config"), ("/etc/ssh".into(), "ssh_config")] {
            let mut unreadable = Vec::new();
            let mut read = |path: &Path| read_file(path).map_err(|problem| unreadable.push(problem)).ok().flatten();
            if let Some(file) = read(&folder.join(name)) {
                config
                    .add(&file, &mut |argument| included(argument, &folder, &home).filter_map(|p| read(&p)).collect());
            }
            config.notices.append(&mut unreadable);
        }
        Self {
            user: whoami::fallible::username().ok().or_else(|| environment.get("USER").cloned()).unwrap_or_default(),
            uid: home.metadata().ok().map(|metadata| metadata.uid()),
            machine: whoami::fallible::hostname().unwrap_or_default(),
            home,
            environment,
            config,
        }
    }

    /// Expands a leading `~/`.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| self.home.join(rest))
    }

    /// Fills in `${NAME}`. The error is the variable that isn't set.
    pub fn expand_variables(&self, mut text: &str) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            let (name, after) = rest.split_once('}').ok_or("${")?;
            let value = self.environment.get(name).ok_or_else(|| format!("${{{name}}}"))?;
            // Tokens are expanded next, and must not be looked for in the value.
            expanded.extend([before, &value.replace('%', "%%")]);
            text = after;
        }
        Ok(expanded + text)
    }
}

/// The paths that an `Include` argument names, in lexical order.
fn included(argument: &str, folder: &Path, home: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let (base, rest) = argument.strip_prefix("~/").map_or((folder, argument), |rest| (home, rest));
    let pattern = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(rest);
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    glob::glob_with(&pattern.to_string_lossy(), options).into_iter().flatten().flatten().filter(|path| path.is_file())
}

/// Reads a file that need not exist, or be valid UTF-8.
pub fn read_file(path: &Path) -> Result<Option<File>, String> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(Some(File { name: path.display().to_string(), text: quorate_adapters::text::decode(&bytes) })),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(format!("can't read {}: {}", path.display(), super::text::describe(&error))),
    }
}
