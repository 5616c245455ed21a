//! The cluster's history, and the copy of its state, in a host's key folder.
//!
//! Each has two slots, like the record. Every host has them, so an upload is neither read back nor flushed.

use quorate_adapters::pki::{MemberLeaves, Pair};
use quorate_adapters::util::{Unreadable, from_versioned, lock, to_versioned};
use quorate_core::model::{
    ClusterId, Code, Diagnostic, History, Installed, Inventory, KeyPaths, MemberInstance, Slot, State,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::key_folder::{KeyFolder, SIZE_LIMIT, file};
use super::{Host, split};
use crate::docker::{Entry, Overwrite};
use crate::state::StateCopy;

const FORMAT: u32 = 1;
const HISTORY: [&str; 2] = ["history-a.json", "history-b.json"];
const STATE: [&str; 2] = ["state-a.json", "state-b.json"];

#[derive(Serialize, Deserialize)]
struct Slotted<T> {
    serial: u64,
    #[serde(flatten)]
    body: T,
}

/// What a host holds, for a clone that knows only the cluster's id.
pub enum Holding {
    Nothing,
    OtherCluster(ClusterId),
    Ours(Box<Stored>),
}

/// A key folder that has a record.
pub struct Stored {
    /// The CAs that the record says to trust. Empty if their file is lost.
    pub bundle: String,
    pub history: History,
    pub state: Option<StateCopy>,
    pub client: Option<Pair>,
    pub leaves: Option<MemberLeaves>,
    pub inventory: Inventory,
    pub container: Option<Installed>,
}

impl KeyFolder {
    fn newest<T: DeserializeOwned>(&self, slots: [&str; 2]) -> Result<Option<(usize, Slotted<T>)>, Diagnostic> {
        let mut sound = Vec::new();
        for (index, slot) in slots.into_iter().enumerate() {
            match from_versioned::<Slotted<T>>(FORMAT, self.text(slot).unwrap_or_default().as_bytes()) {
                Ok(stored) => sound.push((index, stored)),
                Err(Unreadable::Damaged(_)) => {}
                Err(Unreadable::Newer(format)) => {
                    let message = format!("its {slot} has format {format}, from a newer Quorate");
                    return Err(Diagnostic::new(Code::NewerFormat, message).hint("upgrade Quorate"));
                }
            }
        }
        Ok(sound.into_iter().max_by_key(|(_, stored)| stored.serial))
    }

    /// The file to upload, unless the folder has this already.
    fn next<T>(&self, slots: [&str; 2], body: Option<&T>) -> Result<Option<Entry>, Diagnostic>
    where
        T: Serialize + DeserializeOwned + PartialEq,
    {
        let Some(body) = body else { return Ok(None) };
        let (index, serial) = match self.newest::<T>(slots)? {
            Some((_, newest)) if newest.body == *body => return Ok(None),
            Some((index, newest)) => (1 - index, newest.serial.saturating_add(1)),
            None => (0, 1),
        };
        Ok(Some(file(slots[index], &to_versioned(FORMAT, &Slotted { serial, body }))))
    }

    pub(super) fn history(&self) -> Result<History, Diagnostic> {
        Ok(self.newest(HISTORY)?.map(|(_, stored)| stored.body).unwrap_or_default())
    }

    fn holding(&self, container: Option<Installed>) -> Result<Holding, Diagnostic> {
        let Some(record) = self.record()? else { return Ok(Holding::Nothing) };
        Ok(Holding::Ours(Box::new(Stored {
            bundle: self.text(&KeyPaths::trust_name(&record.trust)).unwrap_or_default().to_owned(),
            history: self.history()?,
            state: self.newest(STATE)?.map(|(_, stored)| stored.body),
            client: self.leaf(KeyPaths::CLIENT),
            leaves: self.leaf("server").zip(self.leaf("peer")).map(|(server, peer)| MemberLeaves { server, peer }),
            inventory: self.inventory()?.unwrap_or_default(),
            container,
        })))
    }
}

impl Host {
    /// Reads through the member's container, and makes nothing on the host.
    pub async fn holding(&self, state: &State) -> Result<Holding, Diagnostic> {
        self.docker.recognise(Some(state));
        let mut listing = self.docker.list().await?;
        match listing.members.get(&Slot::Current).map(|container| &container.identity) {
            None => Ok(Holding::Nothing),
            Some(identity) if identity.cluster != state.cluster => Ok(Holding::OtherCluster(identity.cluster)),
            Some(identity) => {
                self.read_through_member(&identity.instance).await.holding(listing.installed.remove(&Slot::Current))
            }
        }
    }

    /// The same through a helper, for a host whose container is gone or can't be opened.
    pub async fn holding_in(&self, keys_root: &str, cluster: ClusterId, image: &str) -> Result<Holding, Diagnostic> {
        self.docker.suggest_image(image);
        let Some(root) = self.docker.open_folder(keys_root).await? else { return Ok(Holding::Nothing) };
        KeyFolder(root.read(&cluster.to_string(), SIZE_LIMIT).await?.unwrap_or_default()).holding(None)
    }

    /// Uploads whichever of the two the host lacks. A folder that has no record any more stays empty.
    pub async fn write_history(
        &self,
        instance: &MemberInstance,
        history: Option<&History>,
        state: Option<&StateCopy>,
    ) -> Result<(), Diagnostic> {
        let folder = self.key_folder(instance).await?;
        let entries: Vec<_> = folder.next(HISTORY, history)?.into_iter().chain(folder.next(STATE, state)?).collect();
        if entries.is_empty() || folder.record()?.is_none() {
            return Ok(());
        }
        let (root, name) = split(&instance.keys_dir);
        let inside =
            entries.iter().map(|entry| Entry { path: format!("{name}/{}", entry.path), kind: entry.kind.clone() });
        let inside: Vec<_> = inside.collect();
        self.docker.make_folder(root).await?.write(&inside, instance.owner, Overwrite::AnyKind).await?;
        lock(&self.memory).key_folders.amend(&instance.keys_dir, entries);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HISTORY_1: &str = include_str!("../../tests/fixtures/team/history-1.json");
    const STATE_1: &str = include_str!("../../tests/fixtures/team/state-1.json");

    #[test]
    fn format_1_opens_and_is_written_the_same() {
        let folder = KeyFolder(vec![file(HISTORY[0], HISTORY_1), file(STATE[1], STATE_1)]);
        let (history, state) = (folder.newest::<History>(HISTORY).unwrap(), folder.newest::<StateCopy>(STATE).unwrap());
        assert_eq!(to_versioned(FORMAT, &history.unwrap().1), HISTORY_1);
        assert_eq!(to_versioned(FORMAT, &state.unwrap().1), STATE_1);
    }

    #[test]
    fn an_upload_that_is_cut_short_leaves_the_one_before_and_a_newer_format_is_never_written_over() {
        let folder = KeyFolder(vec![file(HISTORY[0], HISTORY_1)]);
        let (old, new) = (folder.history().unwrap(), History::default());
        assert!(folder.next(HISTORY, Some(&old)).unwrap().is_none());
        let upload = KeyFolder(folder.next(HISTORY, Some(&new)).unwrap().into_iter().collect());
        let text = upload.text(HISTORY[1]).unwrap();
        let with = |text: &str| KeyFolder(vec![file(HISTORY[0], HISTORY_1), file(HISTORY[1], text)]);
        (0..text.trim_end().len()).for_each(|length| assert_eq!(with(&text[..length]).history().unwrap(), old));
        assert_eq!(with(text).history().unwrap(), new);
        assert!(with(r#"{"format": 2}"#).next(HISTORY, Some(&new)).is_err());
    }
}
