//! Keeps the endpoints right in what `quorate export` has written. It changes no other line, and no key.

mod lines;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

pub use lines::{KUBEADM_BLOCK, SCRAPE_CONFIG, env_file, kubeadm_external, kubeadm_paths, metrics_port, patroni_file};
use quorate_adapters::files;
use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic, State};

use crate::session::{Target, Ui};
use crate::state::{Export, ExportKind, replace_files};

/// The exports of a cluster whose state is this.
#[derive(Clone, Copy)]
pub struct Exports<'a> {
    pub target: &'a Target,
    pub state: &'a State,
}

impl Exports<'_> {
    /// What an export of this kind in this folder should have now.
    pub fn wanted(self, kind: ExportKind, dir: &Path) -> Result<Export, Diagnostic> {
        let absolute = |path: &Path| std::path::absolute(path).map_err(files::cant("find", dir));
        let (dir, own) = (absolute(dir)?, absolute(self.target.folder.path())?);
        let dir = dir.strip_prefix(own).unwrap_or(&dir).to_owned();
        let (endpoints, lines) = lines::of(&kind, &self.target.spec, self.state)?;
        Ok(Export { kind, dir, endpoints: endpoints.into_iter().collect(), lines })
    }

    /// Notes an export that has been written. It takes the place of those like it that are no longer where they were.
    pub fn record(self, export: &Export, ui: &dyn Ui) {
        let saved = self.target.folder.edit_exports(|all| {
            let is_replaced = |old: &Export| old.dir == export.dir || self.texts(old, &old.lines).is_err();
            all.retain(|old| old.kind.command() != export.kind.command() || !is_replaced(old));
            all.push(export.clone());
        });
        if let Err(why) = saved {
            ui.tell(Event::Warning(&format!("`quorate up` won't keep this export's endpoints right: {why}")));
        }
        let stable = self.target.spec.settings.stable_address.as_ref().map(|(address, port)| address.url(*port));
        if stable != self.state.stable_endpoint && export.kind != ExportKind::Prometheus {
            ui.tell(Event::Warning("the export follows `stable_address` only after `quorate up`"));
        }
    }

    /// Rewrites each export whose endpoints are out of date, and warns of those that it can't.
    pub fn refresh(self, ui: &dyn Ui) -> Result<(), Diagnostic> {
        for (old, new) in self.outdated()? {
            let dir = self.dir(&old);
            match self.texts(&old, &new.lines).and_then(|texts| replace_files(&dir, &texts)) {
                Ok(()) => {
                    let edit = |all: &mut Vec<Export>| {
                        all.iter_mut().filter(|it| **it == old).for_each(|it| it.clone_from(&new));
                    };
                    self.target.folder.edit_exports(edit)?;
                    let note = format!("Rewrote the endpoints in {}. Have its client load them.", dir.display());
                    ui.tell(Event::Note(&note));
                }
                Err(why) => {
                    let Diagnostic { message, hints, .. } = self.complaint(&old);
                    ui.tell(Event::Warning(&format!("{message}, and can't be rewritten: {why}; {}", hints.concat())));
                }
            }
        }
        Ok(())
    }

    /// One for each export whose endpoints are out of date.
    pub fn complaints(self) -> Vec<Diagnostic> {
        self.outdated().map_or_else(|why| vec![why], |all| all.iter().map(|(old, _)| self.complaint(old)).collect())
    }

    fn complaint(self, export: &Export) -> Diagnostic {
        let message = format!("the export in {} has old endpoints", self.dir(export).display());
        Diagnostic::new(Code::Outdated, message).hint(format!("run `quorate export {}` again", export.kind.command()))
    }

    fn dir(self, export: &Export) -> PathBuf {
        self.target.folder.path().join(&export.dir)
    }

    /// Each such export as it is and as it should be. One whose client is revoked no longer matters.
    fn outdated(self) -> Result<Vec<(Export, Export)>, Diagnostic> {
        let pair = |old: Export| {
            let new = Export { dir: old.dir.clone(), ..self.wanted(old.kind.clone(), &self.dir(&old)).ok()? };
            (new.endpoints != old.endpoints && !new.endpoints.is_empty()).then_some((old, new))
        };
        let mut all: Vec<_> = self.target.folder.exports()?.into_iter().filter_map(pair).collect();
        if !all.is_empty() {
            let keys = self.target.folder.keys()?;
            all.retain(|(old, _)| old.kind.client().is_none_or(|name| keys.clients().any(|(it, _)| it == name)));
        }
        Ok(all)
    }

    /// The export's files with these lines in place of its own. Fails if a file is gone, or has neither.
    fn texts(self, export: &Export, lines: &BTreeMap<String, String>) -> io::Result<Vec<(PathBuf, String)>> {
        let text = |(file, new): (&String, &String)| {
            let path = self.dir(export).join(file);
            let text = files::text(&path)?.ok_or_else(|| io::Error::other(format!("{file} is gone")))?;
            let text = with_lines(&text, export.lines.get(file).unwrap_or(new), new);
            Ok((path, text.ok_or_else(|| io::Error::other(format!("the endpoints in {file} have been edited")))?))
        };
        lines.iter().map(text).collect()
    }
}

/// A text with some whole lines replaced. It may have the new ones already, from a run that was killed.
fn with_lines(text: &str, old: &str, new: &str) -> Option<String> {
    let [text, old, new] = [text, old, new].map(|it| format!("\n{}", it.replace("\r\n", "\n")));
    let replaced = text.replacen(&old, &new, 1);
    replaced.contains(&new).then(|| replaced[1..].to_owned())
}

impl ExportKind {
    fn client(&self) -> Option<&str> {
        match self {
            Self::Client { client } | Self::Patroni { client } | Self::Kubeadm { client, .. } => Some(client),
            Self::Prometheus => None,
        }
    }

    /// The words after `quorate export`.
    fn command(&self) -> String {
        match self {
            Self::Client { client } => format!("client {client}"),
            Self::Patroni { client } => format!("patroni {client}"),
            Self::Kubeadm { .. } => "kubeadm".to_owned(),
            Self::Prometheus => "prometheus".to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_lines_are_replaced_and_only_once() {
        assert_eq!(with_lines("# mine\r\na,b\r\nrest\r\n", "a,b\n", "b\n").as_deref(), Some("# mine\nb\nrest\n"));
        assert_eq!(with_lines("c,a,b\n", "a,b\n", "c,a,b\n").as_deref(), Some("c,a,b\n"));
        assert_eq!(with_lines("x,a,b\n", "a,b\n", "b\n"), None);
    }
}
