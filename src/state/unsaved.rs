//! Holds what a clone has read from git in memory, until the hosts have had their say.
//!
//! So a sealed file that is refused changes nothing, and a clone that can't open its file leaves no state folder.

use std::collections::BTreeMap;
use std::io;

use quorate_adapters::util::lock;
use quorate_core::model::{Diagnostic, Secret};

use super::StateFolder;
use super::journal::JOURNAL;

#[derive(Debug, Default)]
pub(super) struct Unsaved {
    /// Each file's new text, or none to delete it.
    files: BTreeMap<String, Option<Secret>>,
    why_no_keys: Option<Diagnostic>,
}

impl StateFolder {
    pub(super) fn keep_in_memory(&self) {
        lock(&self.unsaved).get_or_insert_default();
    }

    pub(super) fn discard_unsaved(&self) {
        *lock(&self.unsaved) = None;
    }

    /// From here on, the folder serves only commands that change nothing.
    pub(super) fn go_without_keys(&self, why: Diagnostic) {
        lock(&self.unsaved).get_or_insert_default().why_no_keys = Some(why);
    }

    pub fn why_no_keys(&self) -> Option<Diagnostic> {
        lock(&self.unsaved).as_ref()?.why_no_keys.clone()
    }

    pub fn is_unsaved(&self) -> bool {
        lock(&self.unsaved).is_some()
    }

    /// `None` if the disk has the answer.
    pub(super) fn read_unsaved(&self, name: &str) -> Option<io::Result<Option<String>>> {
        Some(Ok(lock(&self.unsaved).as_ref()?.files.get(name)?.as_ref().map(|text| text.expose().to_owned())))
    }

    /// Returns false if the write is for the disk.
    pub(super) fn write_unsaved(&self, name: &str, text: Option<&str>) -> bool {
        lock(&self.unsaved).as_mut().map(|it| it.files.insert(name.to_owned(), text.map(Secret::new))).is_some()
    }

    /// Puts all of it on the disk, or none. Whatever changes the cluster or issues a certificate needs this to succeed.
    pub fn save_unsaved(&self) -> Result<(), Diagnostic> {
        self.why_no_keys().map_or(Ok(()), Err)?;
        let Some(unsaved) = lock(&self.unsaved).take() else { return Ok(()) };
        let files = unsaved.files.iter().filter(|(name, _)| *name != JOURNAL);
        let files = files.map(|(name, text)| (name.as_str(), text.as_ref().map(Secret::expose)));
        let saved = self.hold().and_then(|held| held.commit(files));
        saved.inspect_err(|_| *lock(&self.unsaved) = Some(unsaved))
    }
}
