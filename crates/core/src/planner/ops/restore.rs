//! `quorate snapshot restore` and `quorate recover`. Their phases are in `rules::restore`, which `up` uses too.

use crate::planner::Flow;
use crate::planner::rules::converge;
use crate::planner::rules::guards::{self, Overrides};
use crate::planner::rules::restore::{self, Kind};
use crate::planner::view::View;

pub fn plan(view: &View, kind: Kind) -> Flow {
    guards::preamble(view, if kind == Kind::Restore { Overrides::UnknownRestore } else { Overrides::Nothing })?;
    converge::after_restore(view, restore::advance(view, kind)?, kind)
}

pub fn undo(view: &View) -> Flow {
    guards::preamble(view, Overrides::Nothing)?;
    restore::undo::on_request(view)
}
