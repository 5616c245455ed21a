//! `quorate up`: makes the cluster match the file.

use crate::planner::Flow;
use crate::planner::rules::converge;
use crate::planner::rules::guards::{self, Overrides};
use crate::planner::rules::restore::{self, Kind};
use crate::planner::view::View;

enum UpPhase {
    Converging,
    /// This run has begun to go back a version by way of a snapshot.
    Downgrading,
}

impl UpPhase {
    fn of(view: &View) -> Self {
        if view.memory.restore.epoch.is_some() { Self::Downgrading } else { Self::Converging }
    }
}

pub fn plan(view: &View) -> Flow {
    guards::preamble(view, Overrides::Nothing)?;
    match UpPhase::of(view) {
        UpPhase::Converging => converge::cluster(view),
        UpPhase::Downgrading => {
            converge::after_restore(view, restore::advance(view, Kind::Downgrade)?, Kind::Downgrade)
        }
    }
}
