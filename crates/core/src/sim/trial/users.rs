//! Random histories in which clients are listed, changed and dropped, and authentication is turned on and off, among the
//! usual edits, faults and restores.

use super::Trial;
use crate::model::Code;
use crate::planner::{Goal, MemberStep, Operation, Step};
use crate::sim::auth::BY_HAND;
use crate::sim::run::{Ending, Entry};
use crate::sim::{checker, simulation};

const NAMES: [&str; 3] = ["one", "two", "three"];
const WISHES: [&str; 9] =
    ["read=/a/", "write=/a/", "write=/a/b/", "read=/b/", "write=/b/", "read=/c/", "password=x", "password=y", "admin"];

impl Trial<'_> {
    fn edit_clients(&mut self) {
        let name = self.pick(&NAMES);
        match self.rng.u8(..10) {
            0 => self.file.spec.clients = None,
            1 | 2 => self.file.spec.clients.iter_mut().for_each(|all| all.retain(|client| client.name != name)),
            3 => self.world.rafts.iter_mut().rev().take(1).for_each(|raft| raft.auth.add_by_hand(BY_HAND)),
            4 if self.world.state.is_some() => self.world.issue(name, false),
            _ => {
                let wishes: Vec<_> = (0..self.rng.u8(1..=3)).map(|_| self.pick(&WISHES)).collect();
                self.file.set_client(name, &wishes);
            }
        }
        self.note(format!("clients: {:?}", self.file.spec.clients));
    }

    fn play_users(&mut self) -> Result<(), String> {
        self.world.has_serials = true;
        self.file.set("image", "v3.5.33");
        self.list_any();
        if self.rng.bool() {
            self.edit_clients();
        }
        self.run(Goal::default(), 0)?;
        for _ in 0..self.rng.u8(2..=5) {
            if self.has_backups {
                self.back_up();
            }
            (0..self.rng.u8(1..=3)).for_each(|_| self.edit_clients());
            match self.rng.u8(..8) {
                0 => self.edit(),
                1 => self.strike(),
                _ => {}
            }
            let goal = if self.rng.u8(..3) == 0 { self.any_goal() } else { Goal::default() };
            let allow_auth_off = goal.operation == Operation::Converge && self.rng.bool();
            let odds = self.pick(&[0, 3, 6, 12]);
            self.run(Goal { allow_auth_off, ..goal }, odds)?;
        }
        // With every client listed, no certificate stands in the way.
        for name in NAMES {
            self.file.set_client(name, &["read=/c/"]);
        }
        self.finish()?;
        if checker::is_whole(&self.world) && matches!(self.run(Goal::default(), 0)?, Ending::Done) {
            self.rest_and_drop()?;
        }
        Ok(())
    }

    /// A run with nothing to change edits no user, and one that drops a client revokes it, however often it is cut short.
    fn rest_and_drop(&mut self) -> Result<(), String> {
        let length = self.log.len();
        self.run(Goal::default(), 0)?;
        let edits = |step: &Step| matches!(step, Step::Member(_, MemberStep::Auth(_)));
        if self.log[length..].iter().any(|entry| matches!(entry, Entry::Task(task) if task.steps.iter().any(edits))) {
            return Err("edits users that are as the file asks".to_owned());
        }
        self.world.issue(NAMES[0], false);
        self.file.spec.clients.iter_mut().for_each(|all| all.retain(|client| client.name != NAMES[0]));
        self.draw_upset = |dice, _, _, step| super::any_mishap(dice, step);
        self.run(Goal::default(), 3)?;
        match self.run(Goal::default(), 0)? {
            Ending::Done => crate::sim::revocation::check_revoked(&self.world, NAMES[0]),
            ending => Err(format!("doesn't drop a client: {ending}")),
        }
    }
}

#[test]
fn random_changes_of_clients_lock_nobody_out() {
    let actions = ["grant", "revoke", "enable", "disable"].map(|word| ("actions", word));
    let endings = [Code::LockOut, Code::AuthOff].map(|code| ("endings", code.word()));
    simulation::simulate(20, &[&actions[..], &endings].concat(), |seed, counts| {
        Trial::new(seed | 5 << 58, seed % 3 == 2, counts).play_as(Trial::play_users)
    });
}
