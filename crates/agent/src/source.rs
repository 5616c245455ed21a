//! Decides whether the host's member is fit to give a snapshot.

use std::sync::atomic::Ordering;

use quorate_adapters::etcd::{Agreement, Comparison, Etcd};
use quorate_adapters::net::Direct;
use quorate_core::model::{Address, Answer, Diagnostic, MemberId};

use super::agent::{Agent, failed};

impl Agent<'_> {
    /// Fails unless the member has the data that the majority has. Returns whether no other member's differs.
    pub async fn check_source(&self, own: &Etcd, id: MemberId, answer: &Answer) -> Result<bool, Diagnostic> {
        // A member that is cut off would date old data as new, and retention would then delete better snapshots.
        if !answer.serves {
            let diagnostic = failed("the member answers no linearizable read");
            let advice =
                format!("if etcd's authentication is on, the user {} needs the root role", self.settings.member);
            return Err(if answer.leader.is_some() && !answer.is_learner {
                diagnostic.cause(advice)
            } else {
                diagnostic
            });
        }
        if answer.is_corrupt() {
            self.is_suspect.store(true, Ordering::Relaxed);
            return Err(failed("etcd has a CORRUPT alarm, so a snapshot might hold wrong data"));
        }
        let others = self.other_voters(own, id).await?;
        let comparison = Box::pin(Comparison::of(&[own].into_iter().chain(&others).collect::<Vec<_>>())).await;
        self.is_suspect.store(comparison.has_difference(), Ordering::Relaxed);
        match comparison.members.first() {
            Some(Agreement::Differs) => {
                let revision = comparison.revision;
                return Err(failed(format!("no majority shares the member's data at revision {revision}")));
            }
            Some(Agreement::Unknown(why)) if !others.is_empty() => {
                let message = format!("the member's data can't be compared with the others': {why}");
                if !comparison.is_trusted(0) {
                    return Err(failed(message));
                }
                (self.log)(&message);
            }
            _ => {}
        }
        if comparison.has_difference() {
            (self.log)("another member's data differs, so no snapshot is pruned");
        }
        Ok(!comparison.has_difference())
    }

    async fn other_voters(&self, own: &Etcd, id: MemberId) -> Result<Vec<Etcd>, Diagnostic> {
        let (credentials, mut clients) = (self.credentials()?, Vec::new());
        for member in own.members().await?.iter().filter(|member| member.id != id && !member.is_learner) {
            if let Some((address, port)) = member.client_urls.first().and_then(|url| Address::of_url(url)) {
                clients.push(Etcd::new(&Direct, &address, port, &credentials).await?);
            }
        }
        Ok(clients)
    }
}
