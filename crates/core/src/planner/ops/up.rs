//! `quorate up`: makes the cluster match the file.

use crate::planner::{Flow};
use crate::planner::view::{View};
use crate::planner::rules::restore::{Kind, self};
use crate::planner::rules::guards::{Overrides, self};
use crate::planner::rules::{converge};

enum UpPhase {
    Converging,
    /// This run has begun to go back a version by way of a snapshot.
    Downgrading,
}

impl UpPhase {
    fn of(view: &View) -> Self {
        if view.memory.restore.era.is_some() { Self::Downgrading } else { Self::Converging }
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
