//! The list of commands in `--help`, and what is suggested in place of a word that is no command.

use std::ffi::OsString;
use std::fmt::Write;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, FromArgMatches};

use super::args::Args;
use crate::config::closest;

const GROUPS: [(&str, &[&str]); 7] = [
    ("Create and change a cluster", &["config", "validate", "plan", "up", "adopt", "remove"]),
    ("See how it is doing", &["status", "doctor", "logs", "history"]),
    ("Connect to it", &["etcdctl", "env", "export"]),
    ("Maintain it", &["restart", "leader", "roll", "drain", "resume", "defrag", "cert", "seal", "trust-host"]),
    ("Back up and restore", &["snapshot", "keys", "recover", "etcd"]),
    ("Run etcd on this machine, with no SSH", &["pod", "migrate"]),
    ("Reference", &["schema", "completions", "man", "help"]),
];

/// What other tools call our commands.
const SYNONYMS: [(&str, &[&str]); 9] = [
    ("up", &["apply", "create", "deploy", "install", "start", "upgrade", "update", "scale"]),
    ("remove", &["destroy", "down", "reset", "uninstall"]),
    ("status", &["health", "info", "member", "members", "ps"]),
    ("snapshot save", &["backup"]),
    ("config", &["init", "new"]),
    ("plan", &["diff", "preview"]),
    ("drain", &["cordon", "stop"]),
    ("resume", &["uncordon", "undrain"]),
    ("roll", &["exec", "reboot", "ssh"]),
];

pub fn parse(words: &[OsString]) -> Result<Args, clap::Error> {
    let mut command = Args::command();
    command = command.clone().help_template(template(command));
    let matches = command.try_get_matches_from_mut(words).map_err(|error| with_suggestion(error, &command, words))?;
    Args::from_arg_matches(&matches)
}

/// clap has one heading for all commands.
fn template(mut command: clap::Command) -> String {
    command.build();
    let (header, literal) = (command.get_styles().get_header(), command.get_styles().get_literal());
    let mut text = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for (heading, names) in GROUPS {
        let _ = writeln!(text, "\n{header}{heading}:{header:#}");
        for it in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let about = it.get_about().map(ToString::to_string).unwrap_or_default();
            let _ = writeln!(text, "  {literal}{:<11}{literal:#}  {about}", it.get_name());
        }
    }
    format!("{text}\n{header}Options for every command:{header:#}\n{{options}}{{after-help}}")
}

/// clap's own guess goes by letters alone, and would offer `remove` for `restore`.
fn with_suggestion(mut error: clap::Error, command: &clap::Command, words: &[OsString]) -> clap::Error {
    let word = error.get(ContextKind::InvalidSubcommand).map(ToString::to_string).unwrap_or_default();
    let is_nested = words.iter().take_while(|it| **it != *word).any(|it| command.find_subcommand(it).is_some());
    if error.kind() == ErrorKind::InvalidSubcommand && !is_nested {
        error.remove(ContextKind::SuggestedSubcommand);
        if let Some(meant) = meant(&word, command) {
            error.insert(ContextKind::SuggestedSubcommand, ContextValue::String(meant));
        }
    }
    error
}

fn meant(word: &str, command: &clap::Command) -> Option<String> {
    let names = || GROUPS.iter().flat_map(|(_, names)| names.iter().copied());
    let synonym = || Some(SYNONYMS.iter().find(|(_, others)| others.contains(&word))?.0);
    let begun = || names().find(|name| word.len() > 2 && name.starts_with(word));
    let nested = || {
        let has_it = |name: &&str| command.find_subcommand(name).is_some_and(|it| it.find_subcommand(word).is_some());
        // The backups come first, so that `restore` is a snapshot's.
        ["snapshot"].into_iter().chain(names()).find(has_it).map(|outer| format!("{outer} {word}"))
    };
    synonym().map(str::to_owned).or_else(nested).or_else(|| closest(word, names()).or_else(begun).map(str::to_owned))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_a_group() {
        for command in Args::command().get_subcommands().filter(|it| !it.is_hide_set()) {
            assert!(GROUPS.iter().any(|(_, names)| names.contains(&command.get_name())), "{}", command.get_name());
        }
    }

    #[test]
    fn a_word_that_is_no_command_gets_the_one_that_was_meant() {
        let guesses = ["stauts", "stat", "restore", "rotate", "backup", "apply", "snapshots", "banana"]
            .map(|word| meant(word, &Args::command()).unwrap_or_default());
        assert_eq!(
            guesses,
            ["status", "status", "snapshot restore", "cert rotate", "snapshot save", "up", "snapshot", ""]
        );
    }
}
