//! Asks git about a file in a checkout. It changes nothing, and fetches nothing.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use quorate_core::model::{Ancestry, Checkout};

/// A file in a git checkout, which need not be committed or even exist.
pub struct GitFile {
    folder: PathBuf,
    /// `./NAME`, which git takes for no option.
    name: String,
}

impl GitFile {
    /// `None` outside a checkout.
    pub fn at(path: &Path) -> Option<Self> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path)).ok()?;
        let file = Self { folder: path.parent()?.to_owned(), name: format!("./{}", path.file_name()?.to_str()?) };
        file.folder.ancestors().any(|folder| folder.join(".git").exists()).then_some(file)
    }

    fn run(&self, args: &[&str]) -> Result<String, String> {
        let mut git = Command::new("git");
        git.args(args).current_dir(&self.folder).stdin(Stdio::null());
        // A hook is given these as paths from another folder.
        git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
        let output = git.env("GIT_NO_LAZY_FETCH", "1").output().map_err(|error| format!("can't run git: {error}"))?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr).replace('\n', " ")) }
    }

    fn ask(&self, args: &[&str]) -> Option<String> {
        self.run(args).ok()
    }

    /// Fails if git is missing, or refuses the checkout.
    pub fn check(&self) -> Result<(), String> {
        self.run(&["rev-parse", "--git-dir"]).map(drop)
    }

    pub fn is_ignored(&self) -> bool {
        self.ask(&["check-ignore", "--quiet", &self.name]).is_some()
    }

    /// Its text in the last commit.
    pub fn committed(&self) -> Option<String> {
        self.ask(&["cat-file", "--filters", &format!("HEAD:{}", self.name)])
    }

    /// `None` before the first commit.
    pub fn checkout(&self) -> Option<Checkout> {
        let head = self.ask(&["rev-list", "-1", "--timestamp", "HEAD", "--"])?;
        let (time, commit) = head.split_once(' ')?;
        let blob = self.ask(&["hash-object", &self.name])?;
        Some(Checkout {
            is_dirty: self.blob_in(commit).as_ref() != Some(&blob),
            branch: self.ask(&["symbolic-ref", "--quiet", "--short", "HEAD"]),
            time: time.parse().ok()?,
            commit: commit.to_owned(),
            blob,
        })
    }

    fn blob_in(&self, commit: &str) -> Option<String> {
        self.ask(&["rev-parse", "--quiet", "--verify", &format!("{commit}:{}", self.name)])
    }

    /// A shallow clone lacks the parents of its oldest commits, but those commits still name them.
    fn descends(&self, commit: &str, ancestor: &str) -> bool {
        let is_named = || {
            let oldest = self.ask(&["rev-list", "--max-parents=0", commit, "--"]).unwrap_or_default();
            let parent = format!("parent {ancestor}");
            let mut texts = oldest.lines().filter_map(|id| self.ask(&["cat-file", "commit", id]));
            texts.any(|text| text.lines().take_while(|line| !line.is_empty()).any(|line| line == parent))
        };
        self.ask(&["merge-base", "--is-ancestor", ancestor, commit]).is_some() || is_named()
    }

    /// Whether the file has had the applied contents in a later commit: the edit was committed, rebased or squashed.
    fn has_had(&self, own: &Checkout, last: &Checkout, descends: bool) -> bool {
        let find = format!("--find-object={}", last.blob);
        let log =
            self.ask(&["log", "-s", "--no-show-signature", "--format=%H %ct", &find, &own.commit, "--", &self.name]);
        log.iter().flat_map(|log| log.lines()).filter_map(|line| line.split_once(' ')).any(|(commit, time)| {
            let is_later = time.parse::<i64>().is_ok_and(|time| time > last.time);
            is_later || (descends && commit != last.commit && self.descends(commit, &last.commit))
        })
    }

    /// How this checkout stands to the one that was last applied, which a host has named.
    pub fn ancestry(&self, own: &Checkout, last: &Checkout) -> Ancestry {
        let is_id = |id: &String| id.len() >= 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !is_id(&last.commit) || !is_id(&last.blob) {
            return Ancestry::Unknown;
        }
        let builds_on_it = own.blob == last.blob || self.blob_in(&own.commit).as_ref() == Some(&last.blob);
        let descends = !builds_on_it && self.descends(&own.commit, &last.commit);
        if builds_on_it || (descends && !last.is_dirty) || self.has_had(own, last, descends) {
            return Ancestry::Current;
        }
        if !descends && (own.time < last.time || self.descends(&last.commit, &own.commit)) {
            return Ancestry::Behind;
        }
        Ancestry::Unknown
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use Ancestry::{Behind, Current, Unknown};

    /// A repository whose commits are a minute apart.
    struct Repository(tempfile::TempDir, Cell<i64>);

    impl Repository {
        fn new() -> Self {
            let repository = Self(tempfile::tempdir().unwrap(), Cell::new(1_800_000_000));
            repository.shell("git init -q -b main repo");
            repository
        }

        fn shell(&self, script: &str) {
            let time = format!("{} +0000", self.1.replace(self.1.get() + 60));
            let mut shell = Command::new("sh");
            shell.args(["-ec", script]).current_dir(&self.0).env("GIT_COMMITTER_DATE", time).env("HOME", self.0.path());
            for who in ["AUTHOR", "COMMITTER"] {
                shell.env(format!("GIT_{who}_NAME"), "kim").env(format!("GIT_{who}_EMAIL"), "kim@example.test");
            }
            assert!(shell.status().unwrap().success(), "{script}");
        }

        fn file(&self, clone: &str) -> GitFile {
            GitFile::at(&self.0.path().join(clone).join("cluster.yml")).unwrap()
        }

        fn edit(&self, text: &str) -> Checkout {
            self.shell(&format!("echo {text} >repo/cluster.yml"));
            self.file("repo").checkout().unwrap()
        }

        fn commit(&self, text: &str) -> Checkout {
            self.shell(&format!("cd repo; echo {text} >cluster.yml; git add .; git commit -qm x --allow-empty; git tag -f {text} >/dev/null"));
            self.file("repo").checkout().unwrap()
        }

        /// From a whole clone of a branch or tag, and from one of depth 1.
        fn ancestry(&self, name: &str, last: &Checkout) -> [Ancestry; 2] {
            ["", "--depth 1"].map(|depth| {
                self.shell(&format!("rm -rf clone; git clone -q {depth} -b {name} file://$PWD/repo clone 2>/dev/null"));
                self.file("clone").ancestry(&self.file("clone").checkout().unwrap(), last)
            })
        }
    }

    #[test]
    fn later_commits_are_current_as_far_as_the_clone_shows_and_earlier_ones_behind() {
        let repository = Repository::new();
        let [_, applied, ..] = ["a", "b", "c", "d"].map(|text| repository.commit(text));
        for (name, expected) in [("a", Behind), ("b", Current), ("c", Current)] {
            assert_eq!(repository.ancestry(name, &applied), [expected; 2], "{name}");
        }
        assert_eq!(repository.ancestry("main", &applied), [Current, Unknown]);
        repository.shell("cd repo; git checkout -qb side a");
        repository.commit("e");
        repository.commit("f");
        assert_eq!(repository.ancestry("side", &applied), [Unknown; 2]);
    }

    #[test]
    fn a_commit_that_was_reverted_is_behind() {
        let repository = Repository::new();
        let [.., applied] = ["a", "b", "a"].map(|text| repository.commit(text));
        assert_eq!(repository.ancestry("b", &applied), [Behind; 2]);
    }

    #[test]
    fn an_edit_counts_once_it_is_committed_and_a_branch_once_it_is_squashed() {
        let repository = Repository::new();
        repository.commit("a");
        let edit = repository.edit("b");
        assert!(edit.is_dirty);
        repository.commit("unrelated");
        assert_eq!([repository.ancestry("a", &edit), repository.ancestry("main", &edit)], [[Unknown; 2]; 2]);
        repository.commit("b");
        assert_eq!(repository.ancestry("main", &edit), [Current; 2]);
        repository.commit("c");
        assert_eq!(repository.ancestry("main", &edit), [Current, Unknown]);

        repository.shell("cd repo; git checkout -qb side");
        let side = repository.commit("d");
        repository.shell("cd repo; git checkout -q main; git branch -qD side");
        assert_eq!(repository.ancestry("main", &side), [Behind; 2]);
        repository.commit("d");
        repository.commit("e");
        assert_eq!(repository.ancestry("main", &side)[0], Current);
    }

    #[test]
    fn a_hosts_word_is_never_an_option_of_git() {
        let repository = Repository::new();
        let own = repository.commit("a");
        let last = Checkout { commit: "--output=x".into(), ..own.clone() };
        assert_eq!(repository.file("repo").ancestry(&own, &last), Unknown);
    }
}
