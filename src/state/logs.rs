//! The logs of members that failed, which outlast their containers here.

use std::path::PathBuf;

use quorate_adapters::files;
use quorate_core::model::Diagnostic;

use super::StateFolder;

const MOST_LOGS: usize = 20;

impl StateFolder {
    /// Returns the log's path. The oldest logs make room for it.
    pub fn keep_log(&self, member: &str, lines: &[String]) -> Result<PathBuf, Diagnostic> {
        let folder = Self { path: self.path.join("logs"), ..self.clone() };
        // The name comes from a container's label.
        let member = member.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-");
        let name = format!("{}-{member}.log", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"));
        folder.write(&name, &(lines.join("\n") + "\n"))?;
        let entries = std::fs::read_dir(&folder.path).map_err(files::cant("list", &folder.path))?;
        let mut logs: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        logs.retain(|path| path.extension().is_some_and(|ending| ending == "log"));
        logs.sort();
        logs.iter().rev().skip(MOST_LOGS).try_for_each(|path| files::delete(path))?;
        Ok(folder.path.join(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_logs_stay_and_none_leaves_the_folder() {
        let top = tempfile::tempdir().unwrap();
        let keep = |number| StateFolder::new(top.path().into()).keep_log(&format!("../{number:02}"), &["why".into()]);
        let paths: Vec<_> = (0..=MOST_LOGS).map(|number| keep(number).unwrap()).collect();
        assert!(!paths[0].exists() && paths[1].parent() == Some(&top.path().join("logs")));
        assert_eq!(std::fs::read_to_string(&paths[1]).unwrap(), "why\n");
    }
}
