//! Members whose data differs from the others'.

use quorate_adapters::etcd::{Agreement, Comparison};
use quorate_core::model::Observed;
use quorate_core::planner::NodeViews;

use super::{Problem, unhealthy};
use crate::session::Session;

/// How the data of the voters that serve compares.
pub struct Hashes {
    names: Vec<String>,
    pub comparison: Comparison,
}

impl Hashes {
    /// Each member reads its whole database for this.
    pub async fn compare(session: &Session<'_>, observed: &Observed) -> Self {
        let nodes = NodeViews::new(&session.target.spec, observed);
        let serving = observed.voters().filter(|member| observed.serves(member.id));
        let (names, clients, answers): (Vec<_>, Vec<_>, Vec<_>) = serving
            .filter_map(|member| {
                let (client, answer) = session.observer().client(member.id).zip(observed.answers.get(&member.id))?;
                Some((nodes.name_of(member), client, answer.clone()))
            })
            .collect();
        let clients: Vec<_> = clients.iter().collect();
        Self { names, comparison: Comparison::after(&clients, Some(answers)).await }
    }

    pub fn members(&self) -> impl Iterator<Item = (&String, &Agreement)> {
        self.names.iter().zip(&self.comparison.members)
    }

    pub fn problems(&self) -> Vec<Problem> {
        let message = format!("its data differs from the others' at revision {}", self.comparison.revision);
        let problem = |name: &String| {
            let hint = if self.comparison.has_majority() {
                format!("run `quorate up --replace {name}`")
            } else {
                "no majority agrees; read each member's keys, and `--replace` those that are wrong".to_owned()
            };
            Problem::failure("hash", unhealthy(&message, hint)).of_member(name)
        };
        self.members().filter(|(_, it)| **it == Agreement::Differs).map(|(name, _)| problem(name)).collect()
    }
}

#[cfg(test)]
mod tests {
    use Agreement::{Differs, Majority};

    use super::*;

    #[test]
    fn only_a_minority_is_told_to_be_replaced() {
        let lines = |members: &[Agreement]| {
            let comparison = Comparison { revision: 9, members: members.to_vec() };
            let hashes = Hashes { names: ["a", "b", "c"].map(str::to_owned).into(), comparison };
            hashes.problems().iter().map(Problem::line).collect::<Vec<_>>()
        };
        assert_eq!(
            lines(&[Majority, Differs, Majority]),
            ["b: its data differs from the others' at revision 9; run `quorate up --replace b`"]
        );
        assert_eq!(lines(&[Differs, Differs]).iter().filter(|line| line.contains("no majority")).count(), 2);
    }
}
