//! Reads the certificates that the operator brings, before any host is touched.

use quorate_adapters::pki::Authority;
use quorate_core::engine::Event;
use quorate_core::model::Diagnostic;
use quorate_core::planner::Goal;
use quorate_core::planner::external_ca::{self, Given};

use super::Session;

/// Keeps what the file or the flags name for the steps that need it. Fails if the goal can't be reached with that.
pub fn admit_certificates(session: &Session, goal: &Goal) -> Result<(), Diagnostic> {
    let (spec, folder) = (&session.target.spec, &session.target.folder);
    let state = folder.state()?;
    if !external_ca::is_read(goal.operation, state.as_ref()) {
        return Ok(());
    }
    let authority = Authority::read(spec);
    let Some(state) = state else { return authority.map(|authority| session.store.supply(authority)) };
    let (keys, spec) = (folder.keys()?, &*spec.with_inherited(Some(&state)));
    let read = authority.as_ref().map(Option::as_ref).map_err(Diagnostic::clone);
    let given = read
        .clone()
        .map(|it| it.map(|it| Given { is_trusted: keys.trusts(it), lacks_peer_name: it.lacks_peer_name() }));
    let pki = keys.version_info(&spec.certificates);
    let leaf_kind = keys.with(read.ok().flatten()).leaf_kind();
    let warning = external_ca::admit(goal, spec, (&state, &pki), given, leaf_kind)?;
    warning.inspect(|warning| session.ui.tell(Event::Warning(warning)));
    session.store.supply(authority.ok().flatten());
    Ok(())
}
