//! What a cluster lacks because it runs on older defaults, or on certificates that Quorate didn't issue.

use quorate_core::model::{Code, DEFINITION, Definition, Diagnostic, PEER_NAME};
use quorate_core::planner::NodeView;

use super::{Evidence, Problem};

const MOVE: &str = "`quorate up --upgrade-definition` adds that, and restarts one member at a time";

pub fn outdated(Evidence { observed, nodes, .. }: &Evidence) -> Vec<Problem> {
    let containers = nodes.iter().filter(|node| node.holds_member()).filter_map(NodeView::current);
    let least = containers.map(|container| container.identity.definition()).min();
    let diagnostic = match least.or(observed.state.as_ref().map(quorate_core::model::State::definition)) {
        Some(Definition { number: number @ ..DEFINITION, .. }) => {
            let message = format!(
                "members run definition {number}, which lacks corruption checks, revocation of certificates, JWT tokens \
                 and a peer port that is closed to clients"
            );
            Diagnostic::new(Code::Outdated, message).hint(MOVE)
        }
        Some(Definition { has_peer_name: false, .. }) => {
            let diagnostic =
                Diagnostic::new(Code::Outdated, "the peer port lacks a check that keeps clients' certificates out");
            if observed.pki.lacks_peer_name {
                diagnostic.hint(format!(
                    "that needs the common name \"{PEER_NAME}\" in each member's certificate: have the requests of \
                     `quorate cert generate-csr` signed, and run `quorate up --custom-certs --upgrade-definition`"
                ))
            } else {
                diagnostic.hint(MOVE)
            }
        }
        _ => return Vec::new(),
    };
    vec![Problem::warning("definition", diagnostic)]
}
