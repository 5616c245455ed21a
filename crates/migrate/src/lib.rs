//! Takes a stopped data folder to another version of etcd.
//!
//! A lone member's steps run on a copy, which takes its place at one stroke. A member with peers runs in place: a copy
//! would vote and acknowledge entries in its name, and the original would have forgotten both.

mod client;
mod extra_args;
mod files;
mod folder;
mod keys;
mod locks;
mod log;
mod peers;
mod process;
mod programs;
mod route;
mod server;
mod settings;
mod stamp;
mod steps;
mod storage;
mod v2_store;

use std::cell::Cell;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use tokio::sync::watch;

pub use extra_args::ExtraArgs;
pub use process::become_tethered;
pub use route::Step;
pub use settings::Settings;
pub use stamp::{Stamp, Storage};

use files::cant;
use folder::{Folder, Note};
use locks::Hold;
use programs::Programs;
use quorate_core::model::{Code, Diagnostic};
use route::Log;

/// Something that a migration has to tell.
#[derive(Clone, Copy)]
pub enum Progress<'a> {
    Step(Step),
    /// A part of a step.
    Detail(&'a str),
    Warning(&'a str),
}

/// A locked folder, and what it takes to bring it to the target.
pub struct Migration {
    settings: Settings,
    folder: Folder,
    /// `None` until there is a folder.
    lock: Option<File>,
    programs: Programs,
    /// `None` is an empty folder.
    pub from: Option<Stamp>,
    pub steps: Vec<Step>,
    /// Programs to copy, each with its new path.
    pub installs: Vec<(PathBuf, PathBuf)>,
    pub warnings: Vec<String>,
    changed: Cell<bool>,
}

impl Migration {
    /// Changes nothing.
    pub async fn plan(settings: Settings) -> Result<Self, Diagnostic> {
        let path = std::path::absolute(&settings.data_dir).map_err(cant("find", &settings.data_dir))?;
        let lock = if files::exists(&path)? { Some(locks::lock_folder(&path).await?) } else { None };
        let (folder, to) = (Folder { path }, settings.target);
        Hold::take(&folder.member())?;
        let (from, programs) = (folder.stamp()?, Programs::find(&settings.bin_dir, &settings.bundled)?);
        let (mut steps, mut warnings) = (Vec::new(), Vec::new());
        if let Some(from) = from
            && folder.has_data()?
        {
            let next = from.version.next_minor().filter(|next| next.minor() <= to.version.minor());
            let log = match next {
                Some(next) if !log::is_replayable_by(&folder.path, next)? => Log::NeedsSnapshot,
                _ => Log::Replayable,
            };
            steps = route::plan(from, to, log, &programs.bundled)?;
            if log == Log::Replayable && from.version.has_v2_api() && next.is_some_and(|next| !next.has_v2_api()) {
                log::check_v2_store_is_empty(&folder.path)?;
            }
            warnings = route::warnings(from, &steps, to);
        }
        if !steps.is_empty() {
            folder.check_is_whole()?;
        }
        for step in &steps {
            programs.check(*step)?;
            if step.needs_a_lone_member() && settings.listed_members() > 1 {
                return Err(not_alone());
            }
            for version in step.servers() {
                let lacking = settings.extra_args.lacking_in(version);
                warnings.extend(lacking.map(|name| format!("etcd {version} has no --{name}, and runs without it")));
            }
        }
        if let Some(Note::InPlace { to: started }) = folder.note()?
            && started.version.minor() > to.version.minor()
        {
            let (started, target) = (started.version, to.version);
            warnings.push(format!("an unfinished run started etcd {started} on this data, so {target} may refuse it"));
        }
        let installs = if settings.installs { programs.to_install(to.version)? } else { Vec::new() };
        Ok(Self { settings, folder, lock, programs, from, steps, installs, warnings, changed: Cell::new(false) })
    }

    /// Where the steps leave the original.
    pub fn backup(&self) -> Option<PathBuf> {
        (!self.steps.is_empty()).then(|| self.folder.backup())
    }

    /// Whether `run` has got as far as touching the member or `version.txt`.
    pub fn has_changed(&self) -> bool {
        self.changed.get()
    }

    pub async fn run(
        &mut self,
        tell: &dyn Fn(Progress),
        interruption: watch::Receiver<bool>,
    ) -> Result<(), Diagnostic> {
        let (folder, to) = (&self.folder, self.settings.target);
        let lock = if let Some(lock) = &self.lock { lock } else { self.lock.insert(create(folder).await?) };
        folder.recover()?;
        if let Some(from) = self.from.filter(|_| !self.steps.is_empty()) {
            let (settings, programs, changed) = (&self.settings, &self.programs, &self.changed);
            let has_peers = Cell::new(settings.listed_members() > 1 || folder.may_have_peers()?);
            let converts = from.storage != to.storage;
            let run = Run { settings, programs, folder, lock, tell, interruption, has_peers, converts, changed };
            let result = run.unless_interrupted(Box::pin(run.all(from, &self.steps))).await;
            // Every process has ended by now.
            let tidied = run.return_to_owner().and(folder.recover());
            result.map_err(|diagnostic| run.explain(diagnostic)).and(tidied)?;
        }
        if folder.stamp()? != Some(to) {
            folder.write_stamp(to)?;
            self.changed.set(true);
        }
        folder.remove_note()?;
        for (from, to) in &self.installs {
            programs::install(from, to)?;
            self.changed.set(true);
        }
        Ok(())
    }
}

async fn create(folder: &Folder) -> Result<File, Diagnostic> {
    let path = &folder.path;
    let parent = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    parent.and_then(|()| DirBuilder::new().mode(0o700).create(path)).map_err(cant("make", path))?;
    files::sync_parent(path)?;
    locks::lock_folder(path).await
}

fn not_alone() -> Diagnostic {
    Diagnostic::new(Code::Unsupported, "this route rewrites the keys, which only a cluster of one member can do safely")
        .hint("remove the other members, migrate this one, and add them again with empty folders")
}

/// The steps of a migration as they run.
struct Run<'a> {
    settings: &'a Settings,
    programs: &'a Programs,
    folder: &'a Folder,
    lock: &'a File,
    tell: &'a dyn Fn(Progress),
    interruption: watch::Receiver<bool>,
    /// True until the member is known to be alone.
    has_peers: Cell<bool>,
    /// Whether the route changes the storage.
    converts: bool,
    changed: &'a Cell<bool>,
}

impl Run<'_> {
    async fn all(&self, from: Stamp, steps: &[Step]) -> Result<(), Diagnostic> {
        self.folder.make_work()?;
        if self.has_peers.get() && steps.iter().any(|step| step.needs_a_lone_member()) {
            // Its files may only remember members that have left.
            let version = route::pick(from.version, &self.programs.bundled).unwrap_or(from.version);
            self.changed.set(true);
            if self.count_members(version, &self.folder.path).await? > 1 {
                return Err(not_alone());
            }
            self.return_to_owner()?;
            self.has_peers.set(false);
        }
        match (self.has_peers.get(), steps) {
            (false, _) => self.on_a_copy(from, steps).await,
            (true, [restore @ Step::Restore { .. }]) => {
                (self.tell)(Progress::Step(*restore));
                self.changed.set(true);
                self.step(*restore, &self.folder.path).await?;
                self.return_to_owner()?;
                self.replace(from)
            }
            (true, _) => self.in_place(from, steps).await,
        }
    }

    async fn on_a_copy(&self, from: Stamp, steps: &[Step]) -> Result<(), Diagnostic> {
        let member = self.folder.member();
        let before = locks::fingerprint(&member)?;
        self.begin("copy the data")?;
        self.folder.make_copy(|| self.check_interruption())?;
        let hold = Hold::take(&member)?;
        for step in steps {
            (self.tell)(Progress::Step(*step));
            self.step(*step, &self.folder.copy()).await?;
        }
        drop(hold);
        if locks::fingerprint(&member)? != before {
            return Err(locks::in_use(&member).cause("its WAL was written to during the migration"));
        }
        self.replace(from)
    }

    fn replace(&self, from: Stamp) -> Result<(), Diagnostic> {
        let _hold = Hold::take(&self.folder.member())?;
        self.begin("put the new data in place")?;
        let result = self.folder.replace_member(from, self.settings.target);
        self.changed.update(|changed| changed || matches!(self.folder.note(), Ok(Some(Note::Replaced { .. }))));
        result
    }

    /// Every step here only runs a server, and `version.txt` follows each.
    async fn in_place(&self, from: Stamp, steps: &[Step]) -> Result<(), Diagnostic> {
        let (folder, member) = (self.folder, self.folder.member());
        // Even after an unfinished run, since etcd may have served for weeks on what that left.
        self.begin("back up the data")?;
        folder.make_copy(|| self.check_interruption())?;
        files::settle_tree(&folder.copy().join(folder::MEMBER), &files::metadata(&member)?)?;
        folder.keep_first_backup()?;
        folder.keep_copy(from)?;
        for step in steps {
            (self.tell)(Progress::Step(*step));
            let to = Stamp { version: step.version(), ..from };
            self.changed.set(true);
            folder.write_note(&member, Note::InPlace { to })?;
            self.step(*step, &folder.path).await?;
            self.return_to_owner()?;
            folder.write_stamp(to)?;
        }
        Ok(())
    }

    /// A server that ran in place made its files as whoever runs this.
    fn return_to_owner(&self) -> Result<(), Diagnostic> {
        let member = self.folder.member();
        match files::metadata_if_any(&member)?.filter(|_| self.has_peers.get()) {
            Some(owner) => files::tree(&member)?.iter().try_for_each(|(path, _)| files::give_owner(path, &owner)),
            None => Ok(()),
        }
    }

    fn explain(&self, diagnostic: Diagnostic) -> Diagnostic {
        if !self.has_peers.get() || diagnostic.code != Code::Timeout {
            return diagnostic;
        }
        diagnostic.hint(
            "a member needs its peers: migrate every member at the same time, each with its own --name, \
             --listen-peer-urls and peer TLS flags, and the same --initial-cluster",
        )
    }

    async fn unless_interrupted(&self, work: impl Future<Output = Result<(), Diagnostic>>) -> Result<(), Diagnostic> {
        let mut interruption = self.interruption.clone();
        tokio::select! {
            true = async { interruption.wait_for(|stop| *stop).await.is_ok() } => self.check_interruption(),
            result = work => result,
        }
    }

    fn check_interruption(&self) -> Result<(), Diagnostic> {
        if *self.interruption.borrow() {
            return Err(Diagnostic::new(Code::Interrupted, "interrupted").hint("run the command again to finish"));
        }
        Ok(())
    }

    fn begin(&self, what: &str) -> Result<(), Diagnostic> {
        self.check_interruption()?;
        (self.tell)(Progress::Detail(what));
        Ok(())
    }

    fn warn(&self, text: &str) {
        (self.tell)(Progress::Warning(text));
    }

    fn log(&self) -> PathBuf {
        self.folder.work().join("etcd.log")
    }
}
