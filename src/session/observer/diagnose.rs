//! Takes a closer look at the members, for a verdict that can say why.

use futures_util::FutureExt;
use futures_util::future::join_all;
use quorate_core::model::Observed;
use quorate_core::planner::NodeViews;

use super::Observer;

impl Observer<'_> {
    /// The last observation, with a diagnosis of each member of the cluster's epoch.
    pub async fn diagnose(&self, observed: &Observed) -> Observed {
        let (nodes, epoch) = (NodeViews::new(&self.target.spec, observed), observed.epoch());
        let members =
            nodes.reached().filter(|(node, _)| node.current().is_some_and(|it| it.identity.instance.epoch == epoch));
        let members: Vec<_> =
            members.filter_map(|(node, it)| Some((node, it, self.hosts.get(&node.id).ok()?))).collect();
        let mut diagnosing = Vec::new();
        for (node, host_status, host) in &members {
            diagnosing.push(host.diagnose(node.name(), host_status, observed).boxed());
        }
        let mut diagnosed = observed.clone();
        for (diagnosis, (node, ..)) in join_all(diagnosing).await.into_iter().zip(&members) {
            if let Some(Ok(host_status)) = diagnosed.hosts.get_mut(&node.id) {
                host_status.diagnosis = diagnosis;
            }
        }
        diagnosed
    }
}
