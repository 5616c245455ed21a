//! Takes a closer look at the members, for a verdict that can say why.

use futures_util::FutureExt;
use futures_util::future::join_all;
use quorate_core::model::Observed;
use quorate_core::planner::Sites;

use super::Observer;


impl Observer<'_> {
    /// The last look, with a diagnosis of each member of the cluster's era.
    pub async fn diagnose(&self, observed: &Observed) -> Observed {
        let (sites, era) = (Sites::new(&self.target.spec, observed), observed.era());
        let members = sites.reached().filter(|(site, _)| site.current().is_some_and(|it| it.identity.life.era == era));
        let members: Vec<_> = members.filter_map(|(site, it)| Some((site, it, self.hosts.get(&site.id).ok()?))).collect();
        let mut diagnosing = Vec::new();
        for (site, holdings, host) in &members {
            diagnosing.push(host.diagnose(site.name(), holdings, observed).boxed());
        }
        let mut diagnosed = observed.clone();
        for (diagnosis, (site, ..)) in join_all(diagnosing).await.into_iter().zip(&members) {
            if let Some(Ok(holdings)) = diagnosed.hosts.get_mut(&site.id) {
                holdings.diagnosis = diagnosis;
            }
        }
        diagnosed
    }
}
