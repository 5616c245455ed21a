//! Remembers what `quorate export` has written, so that its endpoints can follow the members.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use quorate_adapters::util::to_versioned;
use quorate_core::model::Diagnostic;
use serde::{Deserialize, Serialize};

use super::{EXPORTS, StateFolder};

const FORMAT: u32 = 1;

/// Which command wrote an export.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ExportKind {
    Client { client: String },
    Patroni { client: String },
    Kubeadm { client: String, cert_dir: PathBuf },
    Prometheus,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Export {
    #[serde(flatten)]
    pub kind: ExportKind,
    /// Absolute, or else within the state folder, so that it goes with a copy of that.
    pub dir: PathBuf,
    pub endpoints: BTreeSet<String>,
    /// By file, the whole lines that have the endpoints. None of them holds a secret.
    pub lines: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Exports {
    exports: Vec<Export>,
}

impl StateFolder {
    pub fn exports(&self) -> Result<Vec<Export>, Diagnostic> {
        Ok(self.read_versioned::<Exports>(EXPORTS, FORMAT)?.map(|it| it.exports).unwrap_or_default())
    }

    /// Writes nothing unless `edit` changes the list.
    pub fn edit_exports(&self, edit: impl FnOnce(&mut Vec<Export>)) -> Result<(), Diagnostic> {
        let _held = self.hold()?;
        let before = self.exports()?;
        let mut exports = before.clone();
        edit(&mut exports);
        if exports == before { Ok(()) } else { self.write(EXPORTS, &to_versioned(FORMAT, &Exports { exports })) }
    }
}
