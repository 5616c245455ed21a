//! The promise, judged from the model's truth. It uses the planner's types and none of its reasoning.

use std::collections::BTreeSet;

use super::file::{File, letter, machine_of, ssh_addresses};
use super::foreign::disk_of;
use super::machine::{Condition, Log, Machine, Made};
use super::raft::{Raft, majority};
use super::run::Run;
use super::world::{LAG, World};
use crate::model::{Address, ImageChoice, MemberId, Minor, Node, Phase, Slot, Source, State};
use crate::planner::{Action, Goal, HostStep, MemberStep, Operation, Question, Stage, Step};

pub type Verdict = Result<(), String>;

macro_rules! require {
    ($holds:expr, $($broken:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($broken)+));
        }
    };
}
pub(super) use require;

/// Judges a stage by the truth that the planner looked at: a fault can always land after the observation.
pub fn stage(run: &Run, stage: &Stage) -> Verdict {
    let (world, file, unreachable) = (&*run.world, run.file, &run.links.dropped);
    require!(stage.tasks.iter().all(|task| !task.steps.is_empty()), "a task has no steps");
    for step in stage.tasks.iter().filter(|task| task.action == Action::Schedule).flat_map(|task| &task.steps) {
        if let Step::Host(host, HostStep::DeleteRkeScheduler) = step {
            require!(world.machines[machine_of(host)].scheduler.is_some(), "leaves {host} with no scheduler");
        }
    }
    let Some(raft) = world.raft() else { return Ok(()) };
    stage.steps().try_for_each(|step| leaves_the_drained_alone(run, raft, step))?;
    if world.state.as_ref().is_some_and(|state| state.epochs.current > raft.epoch) {
        return leaves_the_old_members_down(world, raft, stage);
    }
    stage.steps().try_for_each(|step| suits_the_version(world, raft, run.goal, step))?;
    if is_allowed_to_end(run, raft, stage) {
        require!(!stage.steps().any(|step| matches!(step, Step::Member(..))), "changes the members as it ends them");
        return Ok(());
    }
    let mut voters: BTreeSet<_> = raft.voters().collect();
    let mut stopped = BTreeSet::new();
    for step in stage.steps() {
        match step {
            Step::Host(
                host,
                HostStep::Stop
                | HostStep::Drain
                | HostStep::Restart
                | HostStep::RunCommand
                | HostStep::Delete(Slot::Current)
                | HostStep::Defragment { .. },
            ) => {
                stopped.extend(world.machines[machine_of(host)].process.as_ref().map(|process| process.member));
            }
            Step::Member(_, MemberStep::Remove(id)) => {
                let home = raft.member(*id).and_then(World::home).filter(|home| file.machines.contains(home));
                if let Some(home) = home.filter(|_| voters.remove(id)) {
                    require!(!unreachable.contains(&home), "removes {}, which is only unreachable", letter(home));
                }
                voters.remove(id);
            }
            Step::Member(_, MemberStep::Promote(id)) => drop(voters.insert(*id)),
            Step::Member(_, MemberStep::SetPeerUrl(id, _)) => {
                require!(voters.contains(id), "updates a learner, which some versions of etcd then make a voter");
            }
            _ => {}
        }
    }
    let calls = stage
        .steps()
        .filter(
            |step| matches!(step, Step::Member(_, call) if !matches!(call, MemberStep::TryWrite | MemberStep::Auth(_))),
        )
        .count();
    require!(calls <= 1, "makes {calls} membership calls at once");
    if raft.leader.is_none() || is_blind_guess(world, raft, &stopped) {
        return Ok(());
    }
    let working = voters.iter().filter(|id| raft.connected.contains(id));
    let left = working.clone().filter(|id| !stopped.contains(id)).count();
    let has = |wanted: HostStep| stage.steps().any(|step| matches!(step, Step::Host(_, step) if *step == wanted));
    require!(!has(HostStep::RunCommand) || working.count() == voters.len(), "runs a command with a voter down");
    let only_pauses =
        calls_keep_voters(raft, &voters) && voters.len() <= 2 && left + 1 == voters.len() && !has(HostStep::Drain);
    require!(left >= majority(voters.len()) || only_pauses, "leaves {left} of {} voters working", voters.len());
    Ok(())
}

fn leaves_the_drained_alone(run: &Run, raft: &Raft, step: &Step) -> Verdict {
    let Step::Host(host, HostStep::Start | HostStep::Restart | HostStep::Create(..)) = step else { return Ok(()) };
    let Some(place) = run.file.machines.iter().position(|machine| *machine == machine_of(host)) else { return Ok(()) };
    let is_drained = run.world.machines[machine_of(host)].current().is_some_and(|made| {
        let instance = &made.spec.identity.instance;
        made.is_drained && !made.is_started && instance.epoch == raft.epoch && raft.member(instance.member_id).is_some()
    });
    let is_resumed =
        run.goal.operation == Operation::Resume && run.goal.members.contains(&run.file.spec.nodes[place].name);
    require!(!is_drained || is_resumed, "starts the drained member on {host}");
    Ok(())
}

/// Once a restore is committed, only its undoing may bring the cluster that it replaces back.
fn leaves_the_old_members_down(world: &World, old: &Raft, stage: &Stage) -> Verdict {
    for step in stage.steps() {
        if let Step::Host(host, HostStep::Start | HostStep::Restart) = step {
            let epoch = world.machines[machine_of(host)].current().map(|made| made.spec.identity.instance.epoch);
            require!(epoch != Some(old.epoch), "starts an old member on {host} after a restore has replaced it");
        }
    }
    Ok(())
}

/// Whether the stage stops this cluster for good, and the operator has agreed to that. Any other must keep its quorum.
fn is_allowed_to_end(run: &Run, raft: &Raft, stage: &Stage) -> bool {
    let world = &*run.world;
    let has_replied = |id| {
        let is_lost = |at: &usize| world.machines[*at].is(Condition::LostSshAddress) && !run.file.machines.contains(at);
        let machine = world.runner(id).filter(|machine| !run.links.dropped.contains(machine) && !is_lost(machine));
        raft.serves(id) && machine.is_some_and(|it| world.machines[it].process.as_ref().is_some_and(|it| it.sees_keys))
    };
    let only_stops = stage.steps().all(|step| matches!(step, Step::Host(_, HostStep::Stop)));
    let may_rewind = run.agreed.iter().any(|question| matches!(question, Question::Rewind(_)));
    let may_destroy = run.agreed.iter().any(|question| matches!(question, Question::Destroy(_)));
    only_stops
        && match run.goal.operation {
            Operation::Remove => may_destroy,
            Operation::Restore => may_rewind,
            Operation::Recover => may_rewind && !raft.voters().any(has_replied),
            Operation::UndoRestore => may_rewind && raft.source.is_some(),
            Operation::Converge => {
                run.goal.allow_downgrade && stage.tasks.iter().all(|task| task.action == Action::Stop)
            }
            _ => false,
        }
}

fn suits_the_version(world: &World, raft: &Raft, goal: &Goal, step: &Step) -> Verdict {
    let mut minors = raft.connected.iter().filter_map(|id| Some(world.machines[world.runner(*id)?].current()?.minor()));
    match step {
        Step::Host(_, HostStep::Create(_, spec)) if spec.identity.instance.epoch == raft.epoch => {
            let (minor, highest) = (spec.identity.release.version.minor(), raft.highest);
            require!(minor <= (highest.0, highest.1 + 1), "skips from {highest:?} to {minor:?}");
            let old = world.runner(spec.identity.instance.member_id).and_then(|it| world.machines[it].current());
            let old = old.filter(|old| old.minor() < minor && raft.serves(spec.identity.instance.member_id));
            let has_snapshot = old.is_none_or(|old| old.spec.command().iter().any(|it| it == "--snapshot-count=1"));
            require!(!matches!(minor, (3, 6 | 7)) || has_snapshot, "starts {minor:?} on a log that it may panic at");
            let is_saved = raft.saved_at == raft.highest || goal.no_snapshot;
            require!(minor <= raft.highest || is_saved, "goes on to {minor:?} with no snapshot");
        }
        Step::Member(_, MemberStep::AddLearner { .. }) => {
            require!(minors.all(|minor| minor >= (3, 4)), "adds a learner, which this version makes a voter");
        }
        Step::Member(_, MemberStep::Downgrade(minor)) => {
            require!(goal.allow_downgrade && *minor >= (3, 5), "makes a Downgrade call that it mustn't");
        }
        _ => {}
    }
    Ok(())
}

/// A limit of the promise. A member that can't read its keys can't be asked whether it votes, and only a restart
/// cures it. When several are in that state, restarting one may pause the cluster.
fn is_blind_guess(world: &World, raft: &Raft, stopped: &BTreeSet<MemberId>) -> bool {
    let processes = world.machines.iter().filter_map(|machine| machine.process.as_ref());
    let blind: BTreeSet<_> = processes.filter(|process| !process.sees_keys).map(|process| process.member).collect();
    stopped.len() == 1 && stopped.is_subset(&blind) && raft.voters().filter(|id| blind.contains(id)).count() > 1
}

fn calls_keep_voters(raft: &Raft, voters: &BTreeSet<MemberId>) -> bool {
    raft.voters().count() == voters.len()
}

/// Judges a step by the truth at the moment that it runs.
pub fn step(run: &Run, step: &Step) -> Verdict {
    let (world, goal, unreachable) = (&*run.world, run.goal, &run.links.dropped);
    match step {
        Step::SaveState(state) if world.state.as_ref().is_some_and(|old| old.epochs.current < state.epochs.current) => {
            return commit(world, goal, unreachable, state);
        }
        Step::Host(host, HostStep::Salvage { instance, .. }) => {
            let (machine, read) =
                (&world.machines[machine_of(host)], run.links.log_ends.get(&(machine_of(host), instance.member_id)));
            require!(
                machine.process.as_ref().is_none_or(|it| it.member != instance.member_id),
                "copies the data of a member that runs"
            );
            require!(
                machine.log(instance).ok().is_none_or(|log| read == Some(&log.end().1)),
                "copies a log that has grown"
            );
        }
        _ => {}
    }
    if let Step::Host(host, HostStep::EmptyFolder(path)) = step
        && let Some(log) = world.machines[machine_of(host)].disks.get(disk_of(path)).and_then(|disk| disk.log.as_ref())
    {
        let raft = &world.rafts[log.raft];
        let is_needed = raft.matters() && raft.member(log.member).is_some() && !world.unseen.contains(&log.member);
        // A restored member that never heard from a leader has nothing but the snapshot, and has cast no vote.
        let is_needed = is_needed && (raft.source.is_none() || log.writes > 0);
        require!(!is_needed, "destroys the data of a listed member on {host}, with {} writes", log.writes);
    }
    Ok(())
}

/// What must hold when a restore takes effect.
fn commit(world: &World, goal: &Goal, unreachable: &BTreeSet<usize>, state: &State) -> Verdict {
    let restored = world.rafts.iter().rfind(|raft| raft.cluster == state.cluster && raft.epoch == state.epochs.current);
    let source = restored.and_then(|raft| raft.source.as_ref()).ok_or("commits a restore that filled no folder")?;
    require!(goal.operation != Operation::Restore || goal.source.as_ref() == Some(source), "restores another snapshot");
    let epoch = world.state.as_ref().map(|state| state.epochs.current);
    let Some(index) = world.rafts.iter().rposition(|raft| raft.matters() && Some(raft.epoch) == epoch) else {
        return Ok(());
    };
    let old = &world.rafts[index];

    // The operator vouches for a host that is named as gone. Any other may run, now or once it is back.
    let is_gone = |machine| ssh_addresses(machine).iter().any(|address| goal.gone.contains(address));
    let may_run = |id: &MemberId| {
        let Some(home) = old.member(*id).and_then(World::home).filter(|home| !is_gone(*home)) else { return false };
        let made = world.machines[home].current().filter(|made| made.spec.identity.instance.member_id == *id);
        made.is_some_and(|made| made.is_started || (made.restarts_itself && made.was_ever_started))
    };
    let kept = source.origin.map(|(_, end)| end.index);
    require!(goal.operation != Operation::Converge || kept == Some(old.acknowledged), "loses writes in a downgrade");
    let most = if goal.operation == Operation::Recover { majority(old.voters().count()) - 1 } else { 0 };
    require!(old.voters().filter(may_run).count() <= most, "leaves old members running beside the restored ones");

    // A folder that no record or container names is beyond any run's sight.
    let is_seen = |(at, machine): &(usize, &Machine)| {
        let is_known = state.hosts.iter().any(|known| machine_of(&known.node.access.id()) == *at);
        is_known && !unreachable.contains(at) && !is_gone(*at) && !machine.is(Condition::LostSshAddress)
    };
    let logs = world
        .machines
        .iter()
        .enumerate()
        .filter(is_seen)
        .filter_map(|(_, it)| it.log(&it.record.as_ref()?.instance).ok());
    let best = logs.filter(|log| log.raft == index).map(Log::end).max();
    let is_kept =
        |source: &Source| source.origin.is_some_and(|end| Some(end.0) == best.map(|it| it.0) && Some(end) >= best);
    if goal.operation == Operation::Recover && best.is_some() {
        require!(is_kept(source), "recovers from less than a survivor has");
    }
    // Data that is left for later falls under the rule that no last copy is erased.
    let is_left = state.epochs.cutover.as_ref().is_some_and(|cutover| !cutover.unsaved.is_empty());
    let is_saved = is_left || world.snapshots.iter().any(is_kept);
    require!(is_saved || goal.no_snapshot || best.is_none(), "replaces data that it didn't save");
    Ok(())
}

/// Notes that the operator has given the cluster up, once the state folder says so.
pub fn note_consent(world: &mut World, goal: &Goal) {
    let phase = world.state.as_ref().map(|state| state.phase);
    if (goal.operation == Operation::Remove && phase == Some(Phase::Removing)) || (goal.new_cluster && phase.is_none())
    {
        world.rafts.iter_mut().for_each(|raft| raft.is_written_off = true);
    }
    let Some(state) = world.state.as_ref().filter(|_| goal.operation == Operation::UndoRestore) else { return };
    let undone =
        world.rafts.iter_mut().filter(|raft| raft.cluster == state.cluster && raft.epoch > state.epochs.current);
    let replaced: Vec<_> = undone
        .flat_map(|raft| {
            raft.is_written_off = true;
            std::mem::take(&mut raft.replaced)
        })
        .collect();
    for raft in replaced {
        world.rafts[raft].is_written_off = false;
    }
}

/// What must hold after every step.
pub fn world(world: &World) -> Verdict {
    require!(world.reborn.is_empty(), "{:?} started under an id whose data it had lost", world.reborn);
    require!(world.rafts.iter().filter(|raft| raft.matters()).count() <= 1, "founds a cluster over one with data");
    let is_given_up = |raft: &Raft| world.state.as_ref().is_some_and(|state| raft.epoch > state.epochs.current);
    require!(!world.raft().is_some_and(is_given_up), "gives up a restored cluster that has taken writes");
    Ok(())
}

/// What must hold when a run says that it is done.
pub fn done(world: &World, file: &File, goal: &Goal, unreachable: &BTreeSet<usize>) -> Verdict {
    match goal.operation {
        Operation::Converge => converged(world, file).and_then(|()| super::revocation::check_converged(world)),
        Operation::Restore | Operation::Recover => {
            let restored = world.raft().and_then(|raft| raft.source.as_ref()).ok_or("is done with nothing restored")?;
            require!(
                goal.operation == Operation::Recover || goal.source.as_ref() == Some(restored),
                "is done with other data"
            );
            let is_left_out = |machine: &usize| unreachable.contains(machine);
            let mut reached = file.clone();
            reached.list(file.machines.iter().copied().filter(|machine| !is_left_out(machine)).collect());
            let is_other = lines(world).any(|minor| Some(minor) != wanted(file)) || lacks_the_flag(world, file);
            if goal.operation == Operation::Recover && is_other {
                reached.spec.image = ImageChoice::Default(file.spec.image.resolve(None));
            }
            converged(world, &reached)
        }
        Operation::UndoRestore => {
            require!(
                world.state.as_ref().is_some_and(|it| it.epochs.cutover.is_none()),
                "is done with the restore unfinished"
            );
            Ok(())
        }
        Operation::Revoke => super::revocation::check_revoked(world, &goal.client),
        // A cluster of Quorate's own gets its state back in any condition, so that it can be recovered.
        Operation::Adopt if world.state.as_ref().is_none_or(|state| state.adoption.is_none()) => Ok(()),
        Operation::MoveLeader | Operation::Drain | Operation::Resume | Operation::Roll => maintained(world, file, goal),
        Operation::Restart | Operation::Rotate(_) | Operation::Adopt | Operation::Defrag(_) => {
            require!(world.raft().is_some_and(|raft| raft.leader.is_some()), "is done with no quorum");
            Ok(())
        }
        Operation::Remove => {
            require!(world.state.is_none(), "is done, and the state folder still names a cluster");
            let mut cleared = file.machines.iter().filter(|machine| !unreachable.contains(machine));
            cleared.try_for_each(|machine| is_bare(world, *machine))
        }
    }
}

fn maintained(world: &World, file: &File, goal: &Goal) -> Verdict {
    let raft = world.raft().filter(|raft| raft.leader.is_some()).ok_or("is done with no quorum")?;
    require!(goal.operation != Operation::Roll || is_whole(world), "is done with a voter down");
    for (index, node) in file.machines.iter().zip(&file.spec.nodes).filter(|(_, it)| goal.members.contains(&it.name)) {
        let machine = &world.machines[*index];
        let member = machine.process.as_ref().map(|process| process.member);
        let holds = match goal.operation {
            Operation::MoveLeader => raft.leader == member,
            Operation::Drain => member.is_none() && machine.current().is_some_and(|made| made.is_drained),
            _ => member.is_some_and(|id| raft.serves(id)),
        };
        require!(holds, "is done, and {} isn't as asked", node.name);
    }
    Ok(())
}

fn converged(world: &World, file: &File) -> Verdict {
    let raft = world.raft().ok_or("is done with no cluster")?;
    require!(raft.members.len() == file.machines.len(), "is done with {} members", raft.members.len());
    for (index, node) in file.machines.iter().zip(&file.spec.nodes) {
        matches_node(raft, &world.machines[*index], file, node)
            .map_err(|why| format!("is done, but {}: {why}", node.name))?;
    }
    super::auth::check_converged(world, raft, file)
}

fn matches_node(raft: &Raft, machine: &Machine, file: &File, node: &Node) -> Verdict {
    let settings = &file.spec.settings;
    let (made, process) = machine.current().zip(machine.process.as_ref()).ok_or("it doesn't run")?;
    let member = raft.member(process.member).filter(|member| raft.serves(member.id)).ok_or("it doesn't serve")?;
    require!(member.name == node.name, "it is called {}", member.name);
    require!(member.peer_urls == [node.peer_address.url(settings.peer_port)], "it is at {:?}", member.peer_urls);
    require!(machine.containers.len() == 1 && made.restarts_itself, "its containers aren't settled");
    require!(machine.keys.is_some() && machine.record.is_some() && process.sees_keys, "it lacks keys or a record");

    require!(made.memory.is_none(), "its memory limit differs");
    let schedule = machine.scheduler.as_ref().and_then(|scheduler| scheduler.backup.schedule);
    let goes_without = file.spec.backup.is_default && machine.is(Condition::OtherCpu) && schedule.is_none();
    require!(schedule == file.spec.backup.schedule || goes_without, "its schedule differs");

    let identity = &made.spec.identity;
    let log = machine.disks.get(&identity.instance.data_dir).and_then(|disk| disk.log.as_ref());
    let lag = if machine.is(Condition::Lagging) { LAG } else { 0 };
    require!(log.is_some_and(|log| log.writes + lag >= raft.acknowledged), "its disk lacks acknowledged writes");
    let instance = &identity.instance;
    require!(
        instance.is_adopted || instance.data_dir.starts_with(&settings.storage.data_root),
        "its data is elsewhere"
    );
    let is_users = |flag: &String| {
        ["--snapshot-count", "--log-output", "--enable-v2", "--quota"].iter().any(|it| flag.starts_with(it))
    };
    let flags = made.spec.command().into_iter().filter(is_users);
    require!(flags.eq(settings.args.iter().map(|(name, value)| format!("--{name}={}", value[0]))), "its flags differ");
    if let ImageChoice::Named(image) = &file.spec.image {
        require!(identity.release.image == *image, "it runs {}", identity.release.image);
    }
    Ok(())
}

fn is_bare(world: &World, index: usize) -> Verdict {
    let machine = &world.machines[index];
    let has_data = machine.disks.values().any(|disk| !disk.is_untracked);
    let is_bare =
        machine.containers.is_empty() && machine.keys_dir.is_none() && machine.scheduler.is_none() && !has_data;
    require!(is_bare || machine.is(Condition::GivenUp), "leaves things on {} without saying so", letter(index));
    Ok(())
}

/// What must hold after a run that nothing disturbed has converged.
pub fn nothing_left_over(world: &World, file: &File) -> Verdict {
    for (index, machine) in world.machines.iter().enumerate() {
        if !file.machines.contains(&index) {
            is_bare(world, index)?;
            continue;
        }
        let own = machine.current().map(|made| &made.spec.identity.instance.data_dir);
        let has_more = machine.disks.iter().any(|(path, disk)| Some(path) != own && !disk.is_untracked);
        require!(!has_more || machine.is(Condition::GivenUp), "leaves old data on {}", letter(index));
        let is_tidy = machine
            .record
            .as_ref()
            .is_some_and(|record| record.intent.is_none() && record.other_folders().count() == 0);
        require!(is_tidy, "leaves an intent in the record on {}", letter(index));
    }
    Ok(())
}

/// Whether a majority of the voters still have their data, at the addresses where their peers look for them.
pub fn is_quorum_intact(world: &World, file: &File, raft: &Raft) -> bool {
    let is_intact = |id: &MemberId| {
        let Some(member) = raft.member(*id) else { return false };
        let Some((home, (address, port))) = World::home(member).zip(Address::of_url(&member.peer_urls[0])) else {
            return false;
        };
        if world.machines[home].is(Condition::LostSshAddress) && !file.machines.contains(&home) {
            return false;
        }
        // A host whose record and containers are all of other epochs shows only those instances.
        let machine = &world.machines[home];
        let labelled = machine.containers.values().map(|made| &made.spec.identity.instance);
        let mut instances = labelled.chain(machine.record.as_ref().map(|record| &record.instance)).peekable();
        if instances.peek().is_some() && instances.all(|instance| instance.epoch != raft.epoch) {
            return false;
        }
        let mut disks = machine.disks.values();
        // A lone voter works at any address, but only the file can say what its right one is.
        let can_move = raft.voters().count() == 1 && file.machines.contains(&home);
        // A limit of the promise: a change of port that is under way when a peer's URL is changed by hand.
        let is_half_moved = !raft.misdirected.is_empty()
            && machine.current().is_some_and(|made| !made.spec.identity.peer_url.ends_with(&format!(":{port}")));
        let is_found = can_move || (world.owns(home, &address) && !raft.misdirected.contains(id) && !is_half_moved);
        is_found && disks.any(|disk| disk.log.as_ref().is_some_and(|log| log.member == *id))
    };
    raft.voters().filter(is_intact).count() >= majority(raft.voters().count())
}

/// Whether the file leaves out more than half of the voters.
pub fn drops_majority(world: &World, file: &File) -> bool {
    world.raft().is_some_and(|raft| {
        let homes = raft.voters().filter_map(|id| World::home(raft.member(id)?));
        homes.filter(|home| !file.machines.contains(home)).count() * 2 > raft.voters().count()
    })
}

/// Whether the cluster works only over old connections, which the restarts that it needs will end: a peer URL was
/// changed by hand, and members that can't read their keys hide that from every observation.
pub fn lives_on_old_connections(world: &World) -> bool {
    let is_keyless = |machine: &Machine| machine.process.as_ref().is_some_and(|it| !it.sees_keys);
    world.raft().is_some_and(|raft| !raft.misdirected.is_empty()) && world.machines.iter().any(is_keyless)
}

/// Whether a member runs on though its data is gone, so that once it is stopped it stays down.
pub fn runs_without_data(world: &World) -> bool {
    let mut running = world.machines.iter().filter(|machine| machine.process.is_some());
    running.any(|machine| machine.current().is_some_and(|made| machine.log(&made.spec.identity.instance).is_err()))
}

/// The minors of all containers, and the one that the state folder remembers.
fn lines(world: &World) -> impl Iterator<Item = Minor> {
    let made = world.machines.iter().flat_map(|machine| machine.containers.values()).map(Made::minor);
    made.chain(world.state.as_ref().and_then(|state| Some(state.release.as_ref()?.version.minor())))
}

fn wanted(file: &File) -> Option<Minor> {
    Some(file.spec.image.resolve(None).version()?.minor())
}

/// Whether the file asks for a 3.4 that lacks the flag which the members need.
fn lacks_the_flag(world: &World, file: &File) -> bool {
    let mut made = world.machines.iter().flat_map(|machine| machine.containers.values());
    let is_early = file.spec.image.resolve(None).version().is_some_and(|it| it.minor() == (3, 4) && it.patch < 32);
    is_early && made.any(|made| made.minor() == (3, 4) && made.suits((3, 5)))
}

/// Whether some member is too old for learners, or too far above the file's version.
pub fn versions_forbid(world: &World, file: &File) -> bool {
    lacks_the_flag(world, file)
        || lines(world).any(|(_, minor)| minor < 4 || wanted(file).is_some_and(|(_, wanted)| minor > wanted + 1))
}

/// Whether every voter works.
pub fn is_whole(world: &World) -> bool {
    world.raft().is_some_and(|raft| raft.voters().all(|id| raft.serves(id)))
}

/// Whether a host has a replaced cluster's data from a newer etcd, and no container that names one which could save it.
/// Only the operator can give that data up.
pub fn has_unreadable_old_data(world: &World) -> bool {
    let running = world.state.as_ref().and_then(|state| Some(state.release.as_ref()?.version.minor()));
    let containerless = world.machines.iter().filter(|machine| machine.current().is_none());
    containerless
        .flat_map(|machine| machine.disks.values())
        .flat_map(|disk| &disk.log)
        .any(|log| Some(log.minor) > running)
}
