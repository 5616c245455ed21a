//! What a command knows of the checkout that its cluster file is in, and of the sealed file beside that.

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use quorate_adapters::sealing::Keyring;
use quorate_adapters::util::lock;
use quorate_core::engine::Event;
use quorate_core::model::{Ancestry, Checkout, Code, Diagnostic, History, Observed};

use super::{Session, Target, Ui};
use crate::git::GitFile;
use crate::state::{Scope, SealedFile};

#[derive(Clone, Debug, Default)]
pub struct Team {
    /// The cluster file, if there is one.
    pub path: Option<PathBuf>,
    /// Of that file's text.
    pub digest: String,
    pub keyring: Keyring,
    /// Take a CA from the sealed file although the hosts' own hasn't named it as its successor.
    pub allow_new_ca: bool,
}

/// What git has said in this run.
#[derive(Default)]
pub(super) struct Memory {
    checkout: OnceLock<Option<Checkout>>,
    ancestry: Mutex<Option<(Checkout, Ancestry)>>,
    /// Outside a checkout nothing, and else the digest of the CAs in the last commit's sealed file.
    committed: OnceLock<Option<String>>,
}

impl Target {
    /// `NAME.sealed.json` beside `NAME.yml`, if that lists operators.
    pub fn sealed_file(&self) -> Option<PathBuf> {
        Some(self.team.path.as_ref().filter(|_| !self.spec.operators.is_empty())?.with_extension("sealed.json"))
    }

    /// A cluster file that git ignores is in no checkout.
    fn git(&self) -> Option<GitFile> {
        GitFile::at(self.team.path.as_ref()?).filter(|file| !file.is_ignored())
    }

    pub fn checkout(&self) -> Option<Checkout> {
        self.git()?.checkout()
    }

    /// The name of the operator whose key this command has.
    pub fn operator(&self) -> Option<&str> {
        let mut keys = self.team.keyring.public_keys();
        keys.find_map(|key| self.spec.operators.iter().find(|it| it.key == key)).map(|it| it.name.as_str())
    }

    /// Makes no connection. What is new in the file is saved only by [`Session::catch_up`].
    pub fn open_sealed(&self) -> Result<(), Diagnostic> {
        self.sealed_file().map_or(Ok(()), |path| self.folder.open_sealed(&path, &self.spec, &self.team.keyring))
    }

    pub fn write_sealed(&self, scope: Scope, ui: &dyn Ui) -> Result<(), Diagnostic> {
        let Some(path) = self.sealed_file() else { return Ok(()) };
        if self.folder.write_sealed(&path, &self.spec, scope)? {
            ui.tell(Event::Warning(&format!("{} has changed; commit it", path.display())));
        }
        Ok(())
    }

    /// The same after work that is done whatever comes of this.
    pub fn update_sealed(&self, scope: Scope, ui: &dyn Ui) {
        if let Err(Diagnostic { message, hints, .. }) = self.write_sealed(scope, ui) {
            ui.tell(Event::Warning(&[vec![message], hints].concat().join("; ")));
        }
    }

    pub fn delete_sealed(&self, ui: &dyn Ui) -> Result<(), Diagnostic> {
        let Some(path) = self.sealed_file() else { return Ok(()) };
        if self.folder.delete_sealed(&path)? {
            ui.tell(Event::Warning(&format!("{} has changed; commit it", path.display())));
        }
        Ok(())
    }

    /// What the operators have yet to see to.
    pub fn team_complaints(&self) -> Vec<Diagnostic> {
        let Some(path) = self.sealed_file() else { return Vec::new() };
        let outdated = |message| Diagnostic::new(Code::Outdated, message);
        let mut all = match self.folder.last_sealed().filter(|_| path.exists()) {
            Some(file) => file.complaints(&self.spec.operators, &path),
            None if self.folder.state().is_ok_and(|state| state.is_none()) => Vec::new(),
            None => vec![
                outdated(format!("{} lists operators, but {} is missing", self.file, path.display()))
                    .hint("get it with `git pull`, or write it with `quorate seal`"),
            ],
        };
        let fault = self.git().and_then(|git| git.check().err());
        all.extend(fault.map(|why| outdated(format!("git can't say what is committed: {why}"))));
        all
    }
}

impl Session<'_> {
    pub fn checkout(&self) -> Option<&Checkout> {
        self.git.checkout.get_or_init(|| self.target.checkout()).as_ref()
    }

    /// Adds the hosts' history to an observation that has read their files, and what git says.
    pub fn add_history(&self, observed: &mut Observed) {
        let copies: Vec<_> = self.hosts.working().iter().map(|(_, host)| host.history()).collect();
        observed.history = History::merge(copies.iter().flat_map(|copy| &copy.entries));
        let Some(path) = self.target.sealed_file() else { return };

        let read = || SealedFile::parse(&GitFile::at(&path)?.committed()?, &path).ok()?.trust();
        let committed = self.git.committed.get_or_init(|| self.target.git().map(|_| read().unwrap_or_default()));
        let differs = committed.as_ref().zip(observed.trust.as_ref()).is_some_and(|(theirs, own)| theirs != own);
        observed.pki.uncommitted = differs.then(|| path.display().to_string());

        let Some(last) = observed.trace().and_then(|trace| trace.checkout.clone()) else { return };
        let mut known = lock(&self.git.ancestry);
        known.take_if(|(asked, _)| *asked != last);
        let ask = || Some(self.target.git()?.ancestry(self.checkout()?, &last));
        observed.ancestry = known.get_or_insert_with(|| (last.clone(), ask().unwrap_or_default())).1;
    }
}
