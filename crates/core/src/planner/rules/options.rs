//! Refuses flags and variables that etcd would, before any member is given them.

use crate::model::{Code, Diagnostic, options};
use crate::planner::needs::Property;
use crate::planner::view::View;
use crate::planner::{Flow, refuse_if_any};

/// The file's options are for the release that the cluster ends on, which the file may not name. Releases on the way
/// get them under the names that they know.
pub fn check(view: &View) -> Flow {
    let makes_members = view.goal.operation.has(Property::MakesMembers);
    let Some(target) = view.upgrade_path.target.filter(|_| makes_members) else { return Flow::Continue(()) };
    let mut given = view.settings.option_values();
    // Any other name has passed the file's own checks, or comes from a container that ran with it.
    given.retain(|(option, _)| options::is_known(option));
    let faults = options::faults(&given, Some(target)).into_iter().filter(|fault| fault.is_certain);
    let causes =
        faults.map(|it| Diagnostic::new(Code::Version, it.message).hint(format!("`{}`: {}", it.option, it.hint)));
    refuse_if_any(Code::Version, &format!("{} sets options that etcd {target} refuses", view.goal.file), causes)
}
