//! Brings back members that still have their data. None of this needs quorum, and it may restore one.

use std::collections::BTreeSet;

use super::certs;
use super::tasks::{is_abandoned, wait};
use crate::model::{
    Address, Code, ContainerSpec, Data, Diagnostic, HostStatus, Intent, MemberInstance, Phase, Record, Run, Settings,
    Slot, State,
};
use crate::planner::gate::{self, quorum};
use crate::planner::view::definition::lacks_files;
use crate::planner::view::{NodeView, View};
use crate::planner::{Action, Flow, HostStep, MemberStep, Operation, Patience, Purpose, Ready, Step, Task, run, stop};

/// A member that turns unhealthy again after this many good waits is left alone.
const MOST_WAITS: usize = 3;

/// Breaks with the next repair, if a member needs one that hasn't been tried.
pub fn members(view: &View, state: &State) -> Flow {
    let repairs: Vec<_> = view
        .nodes
        .reached()
        .filter_map(|(node, host)| Some(Repair { view, state, node, host, instance: node.instance? }))
        .filter(|repair| repair.instance.epoch == view.epoch && !view.is_drained(repair.node) && repair.is_viable())
        .collect();
    run(repairs.iter().filter_map(Repair::files))?;
    run(repairs.iter().filter_map(Repair::peer_url).take(1))?;

    let homeless: Vec<_> = repairs.iter().filter(|repair| repair.needs_container()).collect();
    view.fetch_image(homeless.iter().map(|repair| repair.node))?;
    run(homeless.iter().map(|repair| repair.new_container()))?;

    // Every member is started before any is waited for, since none serves without a quorum.
    run(repairs.iter().filter_map(Repair::start))?;
    if view.observed.has_quorum() {
        run(repairs.iter().filter_map(Repair::wait))?;
        run(repairs.iter().filter_map(Repair::restart).take(1))
    } else {
        run(repairs.iter().filter_map(Repair::restart).take(1))?;
        let unreachable = view.nodes.iter().filter(|node| node.host.is_err()).count();
        let known = gate::known_members(view);
        // The state folder may count a learner, so one less is asked for.
        let is_hopeless = repairs.len() + unreachable < quorum(known.saturating_sub(1));
        run(repairs.iter().filter(|_| !is_hopeless).filter_map(Repair::wait))
    }
}

/// Breaks with a refusal if there is no quorum.
pub fn require_quorum(view: &View) -> Flow {
    if view.observed.has_quorum() {
        return Flow::Continue(());
    }
    let expected = view.nodes.iter().filter(|node| {
        let was_member =
            view.state().into_iter().flat_map(|state| &state.hosts).any(|known| known.node.access.id() == node.id);
        was_member || node.instance.is_some() || node.host.is_err()
    });
    let message = format!("cluster {} has no quorum, so it can't be changed safely", view.name);
    let diagnostic = Diagnostic::new(Code::NoQuorum, message)
        .because(expected.map(|node| view.fault(node)))
        .hint("bring a majority of the members back, with their data, and run the command again")
        .hint("if a majority is gone for good, run `quorate recover`");
    let diagnostic = view.nodes.iter().filter(|node| node.cant_read_keys()).fold(diagnostic, |diagnostic, node| {
        diagnostic.hint(format!(
            "{} may still be voting; if a pause will do, run `docker restart {}` on its host",
            node.name(),
            node.container_name()
        ))
    });
    if view.state().is_some_and(|state| state.phase == Phase::Starting) {
        return stop(
            diagnostic
                .hint("its founding was cut short; if no client has used it, run `quorate remove` and start over"),
        );
    }
    stop(diagnostic)
}

fn port_of(url: &str) -> Option<u16> {
    Address::of_url(url).map(|(_, port)| port)
}

struct Repair<'a> {
    view: &'a View<'a>,
    state: &'a State,
    node: &'a NodeView<'a>,
    host: &'a HostStatus,
    instance: &'a MemberInstance,
}

impl Repair<'_> {
    fn is_viable(&self) -> bool {
        let Self { view, node, host, .. } = self;
        if view.observed.has_quorum() {
            // A leaver that is down stays down, if it can be removed as it is and this run didn't stop it.
            let is_needed = || node.member.is_some_and(|member| gate::may_remove(view, member).is_err());
            let was_stopped = || view.memory.has_stopped(&node.id);
            let is_wanted = node.in_file || host.is_running() || was_stopped() || is_needed();
            return is_wanted && node.voter().is_some() && !view.has_lost_data(node);
        }
        if is_abandoned(self.state, host) {
            return false;
        }
        // Only a founder that never ran may start without data: it has no vote to forget.
        let is_founder = matches!(host.record, Some(Record { intent: Some(Intent::Found { .. }), .. }));
        host.data == Data::Present || (host.data == Data::Blank && is_founder && host.current().is_some())
    }

    /// Whether a repair of this host's files or containers has failed already.
    fn is_spent(&self) -> bool {
        let mut events = self.view.memory.on(&self.node.id);
        events.any(|event| event.purpose == Purpose::Repair && event.outcome.is_err() && !event.is_about_starting())
    }

    fn has_repaired(&self, is_that_step: impl Fn(&HostStep) -> bool) -> bool {
        let mut repairs = self.view.memory.on(&self.node.id).filter(|event| event.purpose == Purpose::Repair);
        repairs.any(|event| matches!(&event.step, Step::Host(_, step) if is_that_step(step)))
    }

    fn repair(&self, reason: impl Into<String>) -> Task {
        Task::on(self.node, Purpose::Repair, reason)
    }

    /// A leaver's certificates need only fit the address at which joiners will dial it.
    fn needs_other_names(&self, names: &BTreeSet<Address>) -> bool {
        let listed = self.node.member.into_iter().flat_map(|member| &member.peer_urls);
        if self.view.observed.pki.is_finished {
            false
        } else if self.node.in_file {
            *names != self.view.names(self.node)
        } else {
            listed.filter_map(|url| Address::of_url(url)).any(|(address, _)| !names.contains(&address))
        }
    }

    fn files(&self) -> Option<Task> {
        let Self { view, node, host, instance, .. } = self;
        if self.is_spent() {
            return None;
        }
        let record = host.record.is_none().then(|| HostStep::WriteRecord(Box::new(view.record(self.state, instance))));
        let keys = Some(view.write_keys(node, instance));
        let (reason, keys) = match &host.keys {
            None => ("its keys are missing or damaged", keys),
            Some(names) if view.observed.has_quorum() && self.needs_other_names(names) => {
                ("its certificates need other names", keys)
            }
            Some(_) if view.definition.needs_crl() && lacks_files(view.observed, host) => {
                ("its revocation list or its key for tokens is missing or damaged", keys)
            }
            Some(_) if record.is_some() => ("its record is missing", None),
            Some(_) => return None,
        };
        let warning = keys.as_ref().and_then(|_| certs::restart_warning(node));
        Some(Task { warning, ..self.repair(reason) }.doing(record).doing(keys))
    }

    /// A member whose address has changed can't come back until its peers know the new one. Its port stays the one
    /// that its container listens on, since only a reload changes that.
    fn peer_url(&self) -> Option<Task> {
        let Self { view, node, .. } = self;
        let port = node.current().and_then(|container| port_of(&container.identity.peer_url));
        let (member, url) = (node.member?, node.spec.peer_address.url(port.unwrap_or(view.settings.peer_port)));
        let is_lost = !view.serves(node) && !node.cant_read_keys() && member.peer_urls != [url.clone()];
        if !node.in_file || !is_lost || self.is_spent() || view.memory.is_halted() {
            return None;
        }
        gate::may_stop(view, node).ok()?;
        let step = view.call(Some(member.id), MemberStep::SetPeerUrl(member.id, url.clone()))?;
        Some(Task::on(node, Purpose::Readdress, format!("its peer URL becomes {url}")).then(step))
    }

    fn listed_port(&self) -> Option<u16> {
        port_of(self.node.member?.peer_urls.first()?)
    }

    /// The file's container, but on the port where its peers look for it: that can't change without a quorum.
    fn container(&self) -> ContainerSpec {
        let Self { view, state, node, host, instance } = self;
        let in_use = |host: &HostStatus| port_of(&host.current()?.identity.peer_url);
        let known = state.hosts.iter().find(|known| known.instance.as_ref() == Some(instance));
        let port = (self.listed_port().or_else(|| in_use(host)))
            .or_else(|| port_of(known?.peer_url.as_ref()?))
            .or_else(|| view.nodes.reached().find_map(|(_, host)| in_use(host)));
        let settings =
            Settings { peer_port: port.unwrap_or(view.settings.peer_port), ..Settings::clone(&view.settings) };
        view.container_with(&settings, state, node, instance)
    }

    fn is_outgrown(&self) -> bool {
        self.view.memory.gave_up(&self.node.id).is_some_and(|error| error.code == Code::Outgrown)
    }

    /// It has none, or one that can't work and that would now be made differently.
    fn needs_container(&self) -> bool {
        let Self { view, node, host, .. } = self;
        let is_outdated = view.memory.gave_up(&node.id).zip(host.current()).is_some_and(|(diagnostic, container)| {
            let is_deaf = !view.observed.has_quorum()
                && self.listed_port().is_some_and(|port| Some(port) != port_of(&container.identity.peer_url));
            (diagnostic.is_exit() || is_deaf)
                && !view.serves(node)
                && (container.identity.settings != self.container().identity.settings || view.has_other_limits(node))
        });
        let is_settled = host.containers.keys().all(|slot| *slot == Slot::Current);
        // One that was put back too late is seen forward again, even by a run that has failed.
        let is_halted =
            view.memory.is_halted() && (!self.is_outgrown() || view.memory.has_failed(Some(&node.id), Purpose::Pull));
        let may_try = host.data == Data::Present && is_settled && !self.is_spent() && !is_halted;
        let is_new = !self.has_repaired(|step| matches!(step, HostStep::Create(..)));
        may_try && is_new && (host.current().is_none() || is_outdated || self.trusts_retired_ca())
    }

    /// It refuses every certificate that the cluster now has, so no quorum that Quorate could see includes it.
    fn trusts_retired_ca(&self) -> bool {
        self.host.current().is_some_and(|it| self.view.observed.pki.retired.contains(&it.identity.trust))
    }

    fn new_container(&self) -> Task {
        let container = Box::new(self.container());
        if self.host.current().is_none() {
            return self
                .repair("its container is gone")
                .doing([HostStep::Create(Slot::Current, container), HostStep::Start]);
        }
        let (reason, stop) = if self.trusts_retired_ca() {
            ("it trusts only a CA that was replaced", Some(HostStep::Stop))
        } else if self.is_outgrown() {
            ("the cluster's version has risen, so it goes forward again", None)
        } else {
            ("its container doesn't work, and its settings changed", None)
        };
        self.repair(reason).doing([HostStep::Create(Slot::Next, container)]).doing(stop).doing([
            HostStep::Delete(Slot::Current),
            HostStep::Rename { from: Slot::Next, to: Slot::Current },
            HostStep::Start,
        ])
    }

    /// The purpose under which this member is started or waited for. One whose change is unfinished is on trial.
    fn purpose(&self, usual: Purpose) -> Purpose {
        let last = self.view.memory.on(&self.node.id).next_back();
        if self.host.containers.contains_key(&Slot::Previous) && self.view.is_up_to_date(self.state, self.node) {
            Purpose::Reload
        } else if self.view.memory.is_halted()
            && last.is_some_and(|event| {
                matches!(event.purpose, Purpose::RollBack | Purpose::Cutover | Purpose::Verify | Purpose::Tidy)
            })
        {
            Purpose::RollBack
        } else {
            usual
        }
    }

    fn awaits_restart(&self) -> bool {
        let Self { view, node, .. } = self;
        let was_stopped = view.memory.has_stopped(&node.id);
        view.goal.operation == Operation::Restart && view.is_chosen(node) && view.serves(node) && !was_stopped
    }

    fn start(&self) -> Option<Task> {
        let container = self.host.current()?;
        let memory = self.view.memory;
        // A start that didn't last is told from a slow one by the wait that follows it.
        let events = memory.since_stop(&self.node.id);
        let starts: Vec<_> =
            events.filter(|event| matches!(event.step, Step::Host(_, HostStep::Start | HostStep::Restart))).collect();
        // Docker keeps a started container going, so one that is stopped again has met a killed run's slow stop.
        let was_overtaken = container.run == Run::Stopped && matches!(starts[..], [start] if start.outcome.is_ok());
        if !starts.is_empty() && !was_overtaken {
            return None;
        }
        if container.is_drained {
            return Some(Task { action: Action::Resume, ..self.repair("as asked") }.doing([HostStep::Start]));
        }
        let reason = match container.run {
            Run::Stopped => "its container is stopped",
            Run::Crashing => "its container keeps exiting",
            Run::Running if container.restarts_itself => return None,
            // A start would pass for its restart, so that sees to the policy too.
            Run::Running if self.awaits_restart() => return None,
            Run::Running => "its container wouldn't start after a reboot",
        };
        Some(Task::on(self.node, self.purpose(Purpose::Repair), reason).doing([HostStep::Start]))
    }

    /// A running container keeps seeing a key folder that was deleted, not the one that took its place.
    fn restart(&self) -> Option<Task> {
        let Self { view, node, .. } = self;
        let is_new = !self.has_repaired(|step| *step == HostStep::Restart);
        let is_due = node.cant_read_keys() && self.host.keys.is_some() && self.host.data == Data::Present && is_new;
        (is_due && gate::may_stop(view, node).is_ok())
            .then(|| self.repair("it can't read its keys until it restarts").doing([HostStep::Restart]))
    }

    fn wait(&self) -> Option<Task> {
        let Self { view, node, .. } = self;
        let is_done = view.memory.gave_up(&node.id).is_some() || view.memory.waits(&node.id).count() >= MOST_WAITS;
        let works = view.serves(node) && !self.host.keeps_restarting;
        if is_done || works || node.cant_read_keys() || self.host.current().is_none() {
            return None;
        }
        let purpose = self.purpose(Purpose::Wait);
        if view.serves(node) {
            let wait = wait(self.instance.member_id, Ready::Steady, Patience::Short);
            return Some(Task::on(node, purpose, "it has kept exiting, so it must stay up for a while").doing([wait]));
        }
        let is_ours = view.memory.has_started(&node.id) || purpose != Purpose::Wait;
        let patience = if is_ours { Patience::Full } else { Patience::Short };
        let ready = if view.observed.has_quorum() { Ready::Serving } else { Ready::CaughtUp };
        Some(Task::on(node, purpose, "it isn't serving yet").doing([wait(self.instance.member_id, ready, patience)]))
    }
}
