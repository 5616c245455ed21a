//! What a cluster that is run from git adds: the operator's keys, the sealing of its own, and its history.

use std::path::{Path, PathBuf};

use quorate_adapters::sealing::{Ask, Keyring};
use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic, History, Operator};
use quorate_core::planner::Question;

use super::{Cluster, Error, Problem};
use crate::host::Holding;
use crate::session::{Session, check_file};
use crate::state::{Scope, SealedFile};

/// Where people keep the keys that they list as operators.
const USUAL_KEYS: [&str; 2] = ["~/.ssh/id_ed25519", "~/.config/sops/age/keys.txt"];

impl Cluster {
    /// Opens the sealed file with the age or SSH private key in a file, besides those in the usual places.
    ///
    /// It has no effect on a cluster file that lists no `operators`.
    pub fn with_identity(self, path: impl AsRef<Path>) -> Result<Self, Error> {
        self.with_identities(&[path.as_ref().to_owned()], None)
    }

    pub(crate) fn with_identities(mut self, given: &[PathBuf], ask: Option<&Ask>) -> Result<Self, Error> {
        let spec = &self.target.spec;
        if !spec.operators.is_empty() {
            let logins = spec.nodes.iter().filter_map(|node| node.access.key_path.clone());
            let usual: Vec<_> = logins.chain(USUAL_KEYS.map(PathBuf::from)).collect();
            let mut keyring = Keyring::read(given, ask)?;
            keyring.search(&usual, |key| spec.operators.iter().any(|operator| operator.key == key), ask);
            self.target.team.keyring = keyring;
        }
        Ok(self)
    }

    /// The person at this machine, with the public half of the first of these keys, or of a usual one, that can be read.
    pub(crate) fn own_operator(given: &[PathBuf], login: Option<&str>) -> Result<Option<Operator>, Diagnostic> {
        let mut keyring = Keyring::read(given, None)?;
        keyring.search(&login.into_iter().chain(USUAL_KEYS).map(PathBuf::from).collect::<Vec<_>>(), |_| true, None);
        Ok(keyring.public_keys().next().map(|key| Operator { name: whoami::username(), key: key.to_owned() }))
    }

    pub(crate) fn team_warnings(&self) -> Vec<String> {
        self.target.team_complaints().into_iter().map(|it| Problem::warning("operators", it).line()).collect()
    }

    /// Puts the keys of new hosts in the sealed file, so that they are reviewed with the edit that lists those hosts.
    pub(crate) fn share_pins(&self, session: &Session<'_>) {
        if self.target.sealed_file().is_some() && session.save_pins().is_ok() {
            self.target.update_sealed(Scope::Lists, &*session.ui);
        }
    }

    /// Seals the keys for the operators that the file lists now, and for nobody else.
    pub(crate) fn seal_in(&self, session: &Session<'_>) -> Result<(), Diagnostic> {
        let (folder, operators) = (&self.target.folder, &self.target.spec.operators);
        if folder.state()?.is_none() {
            return Err(Diagnostic::new(Code::NoCluster, format!("{} has no keys to seal", folder.path().display()))
                .hint("`quorate up` founds a cluster and seals its keys")
                .hint("for a cluster that runs, run this where its state folder is, or name that with `--state-dir`"));
        }
        folder.save_unsaved()?;
        let last = folder.last_sealed();
        let is_new = |new: &&Operator| last.iter().flat_map(SealedFile::operators).all(|it| it.key != new.key);
        let new: Vec<_> = operators.iter().filter(is_new).map(|it| format!("{}  {:.90}", it.name, it.key)).collect();
        if !new.is_empty() {
            let heading =
                format!("These keys will open the CA's key, and with it all data of cluster {}:", self.name());
            session.ui.confirm(&Question::Proceed([vec![heading], new].concat()))?;
        }
        session.save_pins()?;
        self.target.write_sealed(Scope::Operators, &*session.ui)
    }

    /// The copies of all hosts that answer, merged.
    pub(crate) async fn history_in(&self, session: &Session<'_>) -> Result<History, Diagnostic> {
        let state = self.founded()?;
        check_file(session).await?;
        let (mut copies, mut unread) = (Vec::new(), Vec::new());
        for (node, holding) in session.holdings(&state).await {
            match holding {
                Ok(Holding::Ours(stored)) => copies.push(stored.history),
                Ok(_) => {}
                Err(diagnostic) => unread.push(diagnostic.at(&node.name)),
            }
        }
        if copies.is_empty() && !unread.is_empty() {
            return Err(Diagnostic::new(Code::Unreachable, "no host's history can be read").because(unread));
        }
        for diagnostic in unread {
            session.ui.tell(Event::Warning(&format!("a copy of the history can't be read: {}", diagnostic.message)));
        }
        Ok(History::merge(copies.iter().flat_map(|copy| &copy.entries)))
    }
}
