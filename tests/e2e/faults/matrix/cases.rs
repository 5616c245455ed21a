//! The matrix itself: each operation, the steps that it takes, and what else goes wrong.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Found,
    Grow,
    Shrink,
    Swap,
    Reload,
    Replace,
    Readdress,
    Restart,
    Remove,
    Restore,
    Recover,
    RotateLeaves,
    /// The CA's rotation, up to its first pause.
    TrustCa,
    /// The rest of it.
    DropCa,
    /// Of a cluster that is laid out as RKE's.
    Adopt,
    /// Of a cluster that the last release founded.
    UpgradeDefinition,
    /// The file gets its `clients`.
    AuthOn,
    AuthOff,
}

// Each kind of step, by how its line in `quorate -v` begins.
const FETCH: &str = "fetch the image";
const CA: &str = "store the CA";
const SAVE: &str = "save the state";
const FORGET: &str = "set the state aside";
pub const RECORD: &str = "write the record";
pub const KEYS: &str = "write the keys";
const FOLDERS: &str = "make the data folders";
const EMPTY: &str = "empty the folder";
const CREATE: &str = "create the container";
const SET_ASIDE: &str = "rename etcd to";
const PUT_IN_PLACE: &str = "rename etcd-";
const START: &str = "start the container";
const STOP: &str = "stop the container";
const RESTART: &str = "restart the container";
const DELETE: &str = "delete the container";
const WAIT: &str = "wait for the member";
const ADD: &str = "add a learner";
const PROMOTE: &str = "promote the learner";
const REMOVE: &str = "remove the member";
const SET_URL: &str = "set the peer URL";
pub const LEAD: &str = "move the leadership";

const SNAPSHOT: &str = "save a snapshot";
const MOVE: &str = "move the snapshots";
const PARTS: &str = "delete partial snapshots";
const FILL: &str = "fill the data folders";
const READ: &str = "read the log";
const COPY: &str = "copy the data";

const ADMIN: &str = "renew the admin certificate";
const PHASE: &str = "save the phase";
const CAS: &str = "write the CAs";
const RETIRE: &str = "retire the old CA";
const LIST: &str = "save the list of certificates";
const CRL: &str = "write the revocation list";

const ADD_ROLE: &str = "add the role";
const ADD_USER: &str = "add the user";
const GRANT_KEYS: &str = "grant access";
const GRANT_ROLE: &str = "grant the role";
const PASSWORD: &str = "set the password";
const AUTH_ON: &str = "turn authentication on";
const AUTH_OFF: &str = "turn authentication off";
const DELETE_USER: &str = "delete the user";
const DELETE_ROLE: &str = "delete the role";

const STEPS: [(Operation, &[&str]); 18] = [
    (Operation::Found, &[FETCH, CA, SAVE, RECORD, KEYS, FOLDERS, CREATE, START, WAIT]),
    (Operation::Grow, &[FETCH, SAVE, ADD, RECORD, KEYS, FOLDERS, CREATE, START, WAIT, PROMOTE]),
    (Operation::Shrink, &[LEAD, REMOVE, LIST, CRL, DELETE, EMPTY, MOVE, SAVE]),
    (Operation::Swap, &[ADD, START, PROMOTE, LEAD, REMOVE, DELETE, EMPTY]),
    (Operation::Reload, &[CREATE, STOP, SET_ASIDE, PUT_IN_PLACE, START, WAIT, DELETE, LEAD]),
    (Operation::Replace, &[LEAD, REMOVE, DELETE, ADD, RECORD, KEYS, FOLDERS, CREATE, START, WAIT, PROMOTE, EMPTY]),
    (Operation::Readdress, &[KEYS, CREATE, SET_URL, STOP, SET_ASIDE, PUT_IN_PLACE, START, WAIT, DELETE]),
    (Operation::Restart, &[RESTART, WAIT]),
    (Operation::Remove, &[STOP, READ, COPY, SAVE, RECORD, DELETE, EMPTY, PARTS, FORGET]),
    (
        Operation::Restore,
        &[SAVE, RECORD, KEYS, FILL, CREATE, STOP, SET_ASIDE, PUT_IN_PLACE, START, WAIT, READ, COPY, DELETE, EMPTY],
    ),
    (Operation::Recover, &[READ, SAVE, STOP, COPY, RECORD, FILL, CREATE, SET_ASIDE, PUT_IN_PLACE, START, WAIT, EMPTY]),
    (Operation::RotateLeaves, &[KEYS, ADMIN]),
    (Operation::TrustCa, &[PHASE, CAS, RECORD, CREATE, STOP, SET_ASIDE, PUT_IN_PLACE, START, WAIT, DELETE]),
    (
        Operation::DropCa,
        &[PHASE, KEYS, CAS, RECORD, CREATE, STOP, SET_ASIDE, PUT_IN_PLACE, START, WAIT, DELETE, RETIRE],
    ),
    (Operation::Adopt, &[CA, SAVE, SNAPSHOT, RECORD, KEYS, CREATE, STOP, SET_ASIDE, PUT_IN_PLACE, START, WAIT, DELETE]),
    (Operation::UpgradeDefinition, &[LIST, KEYS, CREATE, STOP, SET_ASIDE, PUT_IN_PLACE, START, WAIT, DELETE, CRL]),
    (Operation::AuthOn, &[ADD_ROLE, ADD_USER, GRANT_KEYS, GRANT_ROLE, PASSWORD, AUTH_ON]),
    (Operation::AuthOff, &[AUTH_OFF, DELETE_USER, DELETE_ROLE]),
];

/// Whether a line of `quorate -v` begins a step that the matrix doesn't know.
pub fn is_unknown_step(line: &str) -> bool {
    let is_known = |step: &str| STEPS.iter().flat_map(|(_, kinds)| *kinds).any(|kind| step.starts_with(kind));
    line.split_once("begin: ").is_some_and(|(_, step)| !is_known(step))
}

/// Where a run is cut short. The signal follows the step's line by a moment, so `begin` lands in or before the step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Point {
    pub operation: Operation,
    /// `begin` or `done`.
    pub edge: &'static str,
    pub step: &'static str,
}

impl Point {
    /// How often the step is sure to come, in a cluster of this size.
    pub fn times(self, members: usize) -> usize {
        match (self.operation, self.step) {
            (Operation::Found | Operation::Restore | Operation::Recover, SAVE) | (Operation::DropCa, PHASE) => 3,
            (Operation::TrustCa, PHASE)
            | (_, ADD_ROLE | ADD_USER | GRANT_KEYS | GRANT_ROLE | DELETE_USER | DELETE_ROLE) => 2,
            (_, CA | SAVE | FORGET | LEAD | SNAPSHOT | COPY | ADMIN | RETIRE | LIST | CRL) => 1,
            (Operation::Restore, RECORD) => 2 * members,
            (Operation::Recover, FILL | CREATE | PUT_IN_PLACE | START | WAIT)
            | (
                Operation::Found
                | Operation::Reload
                | Operation::Restart
                | Operation::Remove
                | Operation::Restore
                | Operation::RotateLeaves
                | Operation::TrustCa
                | Operation::DropCa
                | Operation::Adopt
                | Operation::UpgradeDefinition,
                _,
            ) => members,
            _ => 1,
        }
    }
}

pub fn points() -> Vec<Point> {
    let steps = STEPS.iter().flat_map(|(operation, steps)| steps.iter().map(move |step| (*operation, *step)));
    steps.flat_map(|(operation, step)| ["begin", "done"].map(|edge| Point { operation, edge, step })).collect()
}

/// What goes wrong at the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    /// The next run has another file.
    KillAndEdit,
    /// The step's files are cut short, and the host loses power.
    KillAndTear,
    KillAndPowerCut,
    /// A host is cut from its peers, and one more run is tried before that heals.
    KillAndPartition,
    // Under the rest, the run goes on to whatever end it finds.
    DroppedLink,
    PowerCut,
    Partition,
}

impl Fault {
    pub fn kills(self) -> bool {
        !matches!(self, Self::DroppedLink | Self::PowerCut | Self::Partition)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub point: Point,
    pub fault: Fault,
}

/// Goes round the points, and shuffles the result. The first round kills at each, and later ones add the other faults.
pub fn deal(points: &[Point], count: usize, seed: u64) -> Vec<Case> {
    use Fault::{DroppedLink, Kill, KillAndEdit, KillAndPartition, KillAndPowerCut, KillAndTear, Partition, PowerCut};
    let mut rng = Rng::with_seed(seed);
    let mut points = points.to_vec();
    rng.shuffle(&mut points);
    let case = |(index, point): (usize, &Point)| {
        let mut faults = vec![Kill, Kill, KillAndEdit, KillAndEdit, KillAndPowerCut, KillAndPartition];
        if index >= points.len() {
            faults.extend([DroppedLink, DroppedLink, DroppedLink, PowerCut, Partition]);
        }
        if point.edge == "done" && [RECORD, KEYS].contains(&point.step) {
            faults = vec![KillAndTear];
        }
        Case { point: *point, fault: faults[rng.usize(..faults.len())] }
    };
    let mut cases: Vec<_> = points.iter().cycle().take(count).enumerate().map(case).collect();
    rng.shuffle(&mut cases);
    cases
}

/// A few cases that spread over the operations and the faults.
pub fn sample(seed: u64) -> Vec<Case> {
    let mut rng = Rng::with_seed(seed);
    let faults = [
        (Operation::Found, Fault::KillAndEdit),
        (Operation::Grow, Fault::KillAndTear),
        (Operation::Shrink, Fault::KillAndPartition),
        (Operation::Swap, Fault::DroppedLink),
        (Operation::Reload, Fault::KillAndPowerCut),
        (Operation::Replace, Fault::Kill),
        (Operation::Readdress, Fault::KillAndEdit),
        (Operation::Restore, Fault::Kill),
        (Operation::Remove, Fault::Kill),
    ];
    let case = |(operation, fault)| {
        let fits = |point: &Point| fault != Fault::KillAndTear || (point.edge, point.step) == ("done", KEYS);
        // A run may end before a signal that follows its last step.
        let is_last = |point: &Point| [SAVE, FORGET].contains(&point.step);
        let mut points = points();
        points.retain(|point| point.operation == operation && fits(point) && !is_last(point));
        Case { point: points[rng.usize(..points.len())], fault }
    };
    faults.map(case).into()
}

/// A few cases that spread over the rotations and adoption.
pub fn rotations() -> Vec<Case> {
    let case = |(operation, edge, step, fault)| Case { point: Point { operation, edge, step }, fault };
    let cases = [
        (Operation::RotateLeaves, "done", KEYS, Fault::KillAndTear),
        (Operation::TrustCa, "done", STOP, Fault::KillAndEdit),
        (Operation::DropCa, "begin", CAS, Fault::KillAndPowerCut),
        (Operation::Adopt, "done", SET_ASIDE, Fault::Kill),
    ];
    cases.map(case).into()
}

/// A few cases of the move to the newest definition. They need the last release's program, which takes minutes to build.
pub fn definitions() -> Vec<Case> {
    let case =
        |(edge, step, fault)| Case { point: Point { operation: Operation::UpgradeDefinition, edge, step }, fault };
    [("done", KEYS, Fault::KillAndTear), ("done", SET_ASIDE, Fault::KillAndPowerCut)].map(case).into()
}

/// A kill at each step of turning authentication on and off.
pub fn authentication() -> Vec<Case> {
    let points = points().into_iter().filter(|it| matches!(it.operation, Operation::AuthOn | Operation::AuthOff));
    points
        .map(|point| Case { point, fault: if point.edge == "done" { Fault::KillAndEdit } else { Fault::Kill } })
        .collect()
}
