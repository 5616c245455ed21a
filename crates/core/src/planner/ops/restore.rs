//! `quorate snapshot restore` and `quorate recover`. Their phases are in `rules::restore`, which `up` uses too.

use crate::planner::{Flow};
use crate::planner::view::{View};
use crate::planner::rules::restore::{Kind, self};
use crate::planner::rules::guards::{Overrides, self};
use crate::planner::rules::{converge};

pub fn plan(view: &View, kind: Kind) -> Flow {
    guards::preamble(view, if kind == Kind::Restore { Overrides::UnknownRestore } else { Overrides::Nothing })?;
    converge::after_restore(view, restore::advance(view, kind)?, kind)
}

pub fn undo(view: &View) -> Flow {
    guards::preamble(view, Overrides::Nothing)?;
    restore::undo::on_request(view)
}
