//! A cluster, as its file describes it, and what can be done with it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;
use quorate_adapters::secrets;
use quorate_adapters::util::random;
use quorate_core::engine::Event;
use quorate_core::model::{
    Access, Address, Class, Code, Diagnostic, Image, ImageChoice, Listen, Node, Observed, Phase, Spec,
};
use quorate_core::planner::{Goal, Operation, SavedPlan, ended_tokens, missing_schedulers, preview, unmanaged_users};

use super::error::describe;
use super::{Applied, Error, Plan, Problem, RemoveOptions, Status, UpOptions, differences, problems};
use crate::adopt::Adopter;
use crate::backend;
use crate::backup::Backups;
use crate::export::Exports;
use crate::host::Depth;
use crate::session::{
    RunOptions, Session, Target, Team, Unattended, admit_certificates, check_file, signature, unless_interrupted,
};
use crate::state::{Scope, StateFolder};
use crate::{config, ssh};

/// An etcd cluster that may or may not exist yet.
///
/// Its methods need a Tokio runtime with I/O and time enabled. Dropping one's future is like killing the
/// command: no data is lost, and the next call finishes the job.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub(crate) target: Target,
    warnings: Vec<String>,
    /// A line on the parts of an RKE file that were passed over.
    pub(crate) summary: Option<String>,
}

impl Cluster {
    /// Reads and checks a cluster file. It makes no connection.
    ///
    /// The state folder of `NAME.yml` is `NAME.quorate` beside it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let config::Loaded { mut spec, digest, warnings, summary } = config::load(path)?;
        spec.nodes.iter_mut().for_each(resolve_alias);
        let folder = StateFolder::new(path.with_extension("quorate"));
        let target = Target {
            spec,
            file: path.display().to_string(),
            folder,
            local_docker: None,
            snapshot_dir: None,
            other_bucket: None,
            team: Team { path: Some(path.to_owned()), digest, ..Team::default() },
        };
        Self { target, warnings: warnings.iter().map(describe).collect(), summary }.with_identities(&[], None)
    }

    /// One member on this machine's own Docker, which listens on loopback alone.
    pub(crate) fn local(docker: PathBuf, state_dir: PathBuf, image: Option<Image>) -> Self {
        let access = Access { address: "localhost".to_owned(), ..Access::default() };
        let node = Node {
            name: "etcd-local".to_owned(),
            access,
            peer_address: Address::LOOPBACK,
            listen: Listen::PeerAddress,
        };
        let image = image.map_or(ImageChoice::Default(Image::official()), ImageChoice::Named);
        let spec = Spec { image, ..Spec::new("local", vec![node]) };
        let target = Target {
            spec,
            file: "the command line".to_owned(),
            folder: StateFolder::new(state_dir),
            local_docker: Some(docker),
            snapshot_dir: None,
            other_bucket: None,
            team: Team::default(),
        };
        Self { target, warnings: Vec::new(), summary: None }
    }

    /// Keeps the cluster's state and keys in another folder.
    #[must_use]
    pub fn with_state_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.target.folder = StateFolder::new(path.into());
        self
    }

    /// What people call the cluster.
    pub fn name(&self) -> &str {
        &self.target.spec.name
    }

    /// The folder that holds the cluster's CA and admin certificate.
    pub fn state_dir(&self) -> &Path {
        self.target.folder.path()
    }

    /// What is odd about the file.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Shows what [`up`](Self::up) would do, or why it would refuse. It changes nothing.
    pub async fn plan(&self, options: &UpOptions) -> Result<Plan, Error> {
        self.target.open_sealed()?;
        let (goal, session) = (self.up_goal(options)?, self.unattended(options.run_options()).await?);
        let planned = self.plan_in(&session, &goal).await;
        session.close().await;
        let (mut plan, _) = planned?;
        plan.warnings.extend(session.ui.warnings());
        match plan.unfinished.take_if(|error| error.diagnostic.code.class() != Class::Failed) {
            Some(refusal) => Err(refusal),
            None => Ok(plan),
        }
    }

    /// Makes the cluster match the file. It removes members and clients that the file has dropped, without asking.
    pub async fn up(&self, options: &UpOptions) -> Result<Applied, Error> {
        self.target.open_sealed()?;
        self.run_unattended(self.up_goal(options)?, options.run_options()).await
    }

    /// Reports the cluster's health, even with hosts down or quorum lost.
    pub async fn status(&self) -> Result<Status, Error> {
        self.target.open_sealed()?;
        let session = self.unattended(RunOptions::default()).await?;
        let probed = self.status_in(&session).boxed().await;
        session.close().await;
        let (_, mut status) = probed?;
        status.warnings.extend(session.ui.warnings());
        Ok(status)
    }

    /// Destroys the cluster and all of its data, without asking. A last snapshot is saved in the state folder first.
    pub async fn remove(&self, options: &RemoveOptions) -> Result<Applied, Error> {
        self.target.open_sealed()?;
        self.run_unattended(self.remove_goal(options)?, options.run_options()).await
    }

    async fn unattended(&self, run_options: RunOptions) -> Result<Session<'_>, Diagnostic> {
        let session = Session::open(&self.target, run_options, Arc::new(Unattended::default()))?;
        if let Err(diagnostic) = session.catch_up().boxed().await {
            session.close().await;
            return Err(diagnostic);
        }
        Ok(session)
    }

    async fn run_unattended(&self, goal: Goal, run_options: RunOptions) -> Result<Applied, Error> {
        let session = self.unattended(run_options).await?;
        let result = self.run_in(&Backups::new(&session), &goal).await;
        session.close().await;
        Ok(result?.0)
    }

    pub(crate) fn goal(&self, operation: Operation) -> Goal {
        let author = self.target.operator().map_or_else(signature, |name| format!("{name}, as {}", signature()));
        let checkout = self.target.sealed_file().and_then(|_| self.target.checkout());
        Goal { operation, seed: random(), file: self.target.file.clone(), author, checkout, ..Goal::default() }
    }

    /// Fails if the file has a key that bears on etcd and that Quorate can't honour.
    pub(crate) fn supported(&self) -> Result<(), Diagnostic> {
        let unsupported = &self.target.spec.unsupported;
        let diagnostic =
            Diagnostic::new(Code::Unsupported, format!("{} asks for what Quorate can't do yet", self.target.file));
        if unsupported.is_empty() { Ok(()) } else { Err(unsupported.iter().fold(diagnostic, Diagnostic::cause)) }
    }

    pub(crate) fn up_goal(&self, options: &UpOptions) -> Result<Goal, Error> {
        self.supported()?;
        for client in self.target.spec.listed_clients() {
            client.password.as_ref().map(|source| secrets::password(&client.name, source)).transpose()?;
        }
        let given_up = self.target.folder.state()?.map(|state| state.given_up).unwrap_or_default();
        if let Some(name) = options.gone.iter().find(|name| !given_up.iter().any(|it| it.node.is_called(name))) {
            let diagnostic =
                Diagnostic::new(Code::Usage, format!("--gone names {name:?}, which no restore has given up"));
            return Err(diagnostic.hint(format!("to give a member up, drop it from {}", self.target.file)).into());
        }
        let nodes = &self.target.spec.nodes;
        let replace = options.replace.iter().map(|name| Ok(find_node(nodes.iter(), name)?.name.clone()));
        Ok(Goal {
            allow_drop_majority: options.allow_drop_majority,
            allow_downgrade: options.allow_downgrade,
            allow_revert: options.allow_revert,
            allow_auth_off: options.allow_auth_off,
            no_snapshot: options.no_snapshot,
            new_cluster: options.new_cluster,
            upgrade_definition: options.upgrade_definition,
            gone: options.gone.clone(),
            replace: replace.collect::<Result<_, Diagnostic>>()?,
            ..self.goal(Operation::Converge)
        })
    }

    pub(crate) fn remove_goal(&self, options: &RemoveOptions) -> Result<Goal, Error> {
        let nodes = self.nodes()?;
        options.gone.iter().try_for_each(|name| find_node(nodes.iter(), name).map(drop))?;
        Ok(Goal { gone: options.gone.clone(), no_snapshot: options.no_snapshot, ..self.goal(Operation::Remove) })
    }

    pub(crate) fn nodes(&self) -> Result<Vec<Node>, Diagnostic> {
        Ok(self.target.spec.all_nodes(self.target.folder.state()?))
    }

    /// `backups` has the session, and any snapshot that was opened for the goal.
    pub(crate) async fn run_in(&self, backups: &Backups<'_>, goal: &Goal) -> Result<(Applied, Status), Error> {
        let ui = &backups.session.ui;
        let admitted = self.target.folder.save_unsaved().and_then(|()| admit_certificates(backups.session, goal));
        admitted.map_err(|diagnostic| Error::from(diagnostic).unchanged())?;
        let ending = backend::run(backups, goal).await;
        let has_run = ending.diagnostic.is_none() || ending.memory.changed_cluster();
        self.target.update_sealed(if has_run { Scope::State } else { Scope::Keys }, &**ui);
        self.team_warnings().iter().for_each(|warning| ui.tell(Event::Warning(warning)));
        let installs =
            matches!(goal.operation, Operation::Converge | Operation::Restore | Operation::Recover | Operation::Adopt);
        if let Some(warning) = missing_schedulers(&self.target.spec, &ending.after).filter(|_| installs) {
            ui.tell(Event::Warning(&warning));
        }
        if let Some(warning) = self.unmanaged_users(&ending.after).filter(|_| installs) {
            ui.tell(Event::Warning(&warning));
        }
        let actions = ending.memory.events().iter().map(|event| event.action);
        ended_tokens(&self.target.spec, &ending.before, actions).inspect(|warning| ui.tell(Event::Warning(warning)));
        if let Ok(Err(why)) =
            self.own_state().map(|state| Exports { target: &self.target, state: &state }.refresh(&**ui))
        {
            ui.tell(Event::Warning(&format!("the exports may have old endpoints: {why}")));
        }
        let changed = Some(ending.memory.changed_cluster());
        let applied = Applied { warnings: ui.warnings(), ..Applied::of(&ending, goal.operation) };
        match ending.diagnostic {
            Some(diagnostic) => Err(Error { diagnostic, changed, applied: Some(Box::new(applied)) }),
            None => Ok((applied, Status::of(&self.target.spec, &ending.after))),
        }
    }

    fn unmanaged_users(&self, observed: &Observed) -> Option<String> {
        unmanaged_users(&self.target.spec, observed).map(|diagnostic| Problem::warning("users", diagnostic).line())
    }

    /// The plan, with any refusal in it, and the status that it starts from.
    pub(crate) async fn plan_in(&self, session: &Session<'_>, goal: &Goal) -> Result<(Plan, Status), Error> {
        admit_certificates(session, goal)?;
        let mut observed = unless_interrupted(&*session.ui, backend::observe(session, goal.needs())).await??;
        let holders: Vec<_> = observed.hosts.values_mut().flatten().filter_map(|host| host.locked_by.take()).collect();
        let preview = preview(goal, &self.target.spec, &observed);
        let tokens = ended_tokens(&self.target.spec, &observed, preview.steps.iter().map(|step| step.action));
        let changes = differences::of(&preview, session, &observed);
        let saved = SavedPlan::new(goal, &self.target.spec, &observed, &preview);
        if preview.end.is_ok() && goal.operation == Operation::Converge {
            self.share_pins(session);
        }
        let mut plan = Plan::of(preview, changes, saved);
        plan.warnings.extend(self.team_warnings());
        plan.warnings.extend(tokens);
        plan.warnings.extend(missing_schedulers(&self.target.spec, &observed));
        plan.warnings.extend(self.unmanaged_users(&observed));
        plan.warnings.extend(holders.first().map(|holder| format!("{holder} is changing the cluster now")));
        let running = observed.state.as_ref().and_then(|state| state.release.as_ref());
        let image = self.target.spec.image.resolve(running.map(|release| &release.image));
        let version = running.filter(|it| it.image == image).map(|it| it.version).or(image.version());
        plan.warnings.extend(version.and_then(|version| version.end_of_life(quorate_adapters::util::today())));
        Ok((plan, Status::of(&self.target.spec, &observed).without_newcomers()))
    }

    /// Looks at a cluster that exists, making nothing on its hosts.
    pub(crate) async fn status_in(&self, session: &Session<'_>) -> Result<(Observed, Status), Diagnostic> {
        let is_lost = self.target.folder.state()?.is_none();
        if is_lost {
            Adopter { session, unit: Adopter::USUAL_UNIT }.borrow_state().boxed().await?;
        } else {
            self.founded()?;
        }
        check_file(session).await?;
        let observed = session.observer().observe(Depth::Containers).await?;
        let mut status = problems::assess(session, &observed).await?;
        status.warnings.extend(is_lost.then(|| {
            let folder = self.state_dir().display();
            format!("{folder} doesn't know this cluster; put the state folder back, or run `quorate adopt`")
        }));
        Ok((observed, status))
    }

    /// The voters' client URLs, as a quorum last showed them.
    pub(crate) fn endpoints(&self) -> Result<Vec<String>, Diagnostic> {
        let unfinished =
            || Diagnostic::new(Code::NoCluster, "the cluster's founding is unfinished").hint("run `quorate up`");
        Some(self.own_state()?.endpoints).filter(|endpoints| !endpoints.is_empty()).ok_or_else(unfinished)
    }

    /// The state of a founded cluster, for a command that makes no connection and so must go by addresses.
    pub(crate) fn own_state(&self) -> Result<quorate_core::model::State, Diagnostic> {
        let state = self.founded()?;
        if state.knows_any(&self.target.spec.nodes) {
            return Ok(state);
        }
        Err(Diagnostic::other_file(state.name.as_deref(), &self.target.file))
    }

    /// The state, if it is of a cluster that has been started.
    pub(crate) fn founded(&self) -> Result<quorate_core::model::State, Diagnostic> {
        self.target.folder.state()?.filter(|state| state.phase != Phase::Preparing).ok_or_else(|| {
            Diagnostic::new(Code::NoCluster, format!("{} names no cluster", self.state_dir().display()))
                .hint("run `quorate up` to found one or `quorate adopt` for one that runs, or name its state folder with `--state-dir`")
        })
    }
}

impl UpOptions {
    pub(crate) fn run_options(&self) -> RunOptions {
        RunOptions { lock_timeout: self.lock_timeout, ..RunOptions::new(self.timeout, self.break_lock) }
    }
}

impl RemoveOptions {
    pub(crate) fn run_options(&self) -> RunOptions {
        RunOptions { lock_timeout: self.lock_timeout, ..RunOptions::new(self.timeout, self.break_lock) }
    }
}

/// The node that an operator means by a name or an address.
pub fn find_node<'a>(mut nodes: impl Iterator<Item = &'a Node> + Clone, name: &str) -> Result<&'a Node, Diagnostic> {
    let names: Vec<_> = nodes.clone().map(|node| node.name.as_str()).collect();
    let exact = nodes.clone().find(|node| node.name == name);
    exact.or_else(|| nodes.find(|node| node.is_called(name))).ok_or_else(|| {
        Diagnostic::new(Code::Usage, format!("there is no member {name:?}"))
            .hint(format!("the members are {}", names.join(", ")))
    })
}

/// Peers don't know the operator's SSH aliases, so a member's URLs get the host name behind one.
fn resolve_alias(node: &mut Node) {
    let is_alias = node.listen == Listen::Everywhere && matches!(node.peer_address, Address::Name(_));
    let behind = is_alias.then(|| ssh::host_name(&node.access.address)?.parse::<Address>().ok()).flatten();
    // A loopback name is the near end of a tunnel, and says nothing of the host.
    let is_tunnel = |address: &Address| match address {
        Address::Ip(ip) => ip.is_loopback(),
        Address::Name(name) => name == "localhost",
    };
    if let Some(address) = behind.filter(|address| !is_tunnel(address)) {
        node.peer_address = address;
    }
}
