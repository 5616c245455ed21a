//! Takes a running member to a new manifest, and back to its old one if that fails.

use std::time::Duration;

use quorate_adapters::etcd::Etcd;
use quorate_core::model::{Code, Diagnostic, MemberId};
use quorate_core::planner::Margin;
use quorate_core::planner::pods::{Change, may, may_upgrade};
use tokio::time::Instant;

use super::{Cluster, Draft, Manifest, ManifestFile, Run, membership};

/// A kubelet that misses a change reads its folder again within 20 s.
const NOTICE_TIME: Duration = Duration::from_secs(30);

pub struct Restart<'a> {
    pub cluster: Cluster,
    pub draft: &'a Draft,
    pub current: &'a Manifest,
    pub manifest: &'a Manifest,
    pub run: &'a Run<'a>,
}

impl Restart<'_> {
    /// Fails if the cluster can't spare the member, or can't take its version. Returns its id and client if it works now.
    pub async fn check(&mut self) -> Result<Option<(MemberId, Etcd)>, Diagnostic> {
        let Self { draft, current, manifest, run, .. } = *self;
        let version = draft.version(manifest);
        let may_be_voting = |why: Diagnostic| match current.port_in_use() {
            Some(_) => {
                Err(Diagnostic::new(Code::Quorum, "the member runs, and may be part of a quorum that can't be seen")
                    .because([why])
                    .hint("fix the cause; or, if a pause will do, move etcd.yaml out of its folder and run this again"))
            }
            None => Ok(()),
        };
        let observation = match self.cluster.observe().await {
            Ok(observation) => observation,
            Err(diagnostic) => {
                may_be_voting(diagnostic)?;
                // Going down may be the way back from an upgrade that never started.
                let was = current.image().and_then(|image| image.version()).filter(|was| *was < version);
                return was.map_or(Ok(None), |was| may_upgrade(was, version).map(|_| None));
            }
        };
        if let Some(oldest) = observation.observed.answers.values().filter_map(|answer| answer.version).min() {
            may_upgrade(oldest, version)?.inspect(|warning| run.warn(warning));
        }
        let listed = observation.at(&current.peer_url());
        if let Some(member) = listed.filter(|member| observation.at(&manifest.peer_url()) != Some(member)) {
            let message =
                format!("the cluster knows {} as {}, not {}", member.name, current.peer_url(), manifest.peer_url());
            return Err(Diagnostic::new(Code::Quorum, message)
                .hint("keep the address, or run `quorate pod leave` and join again with the new one"));
        }
        let Some(member) = listed.filter(|member| observation.observed.serves(member.id)) else {
            // With a quorum among the others, it is not needed.
            if !Margin::of(&observation.observed).has_quorum() {
                may_be_voting(Diagnostic::new(Code::Unhealthy, "it answers no linearizable read"))?;
            }
            return Ok(None);
        };
        may(&observation.observed, Change::Restart, &member.name)
            .map(|()| observation.client(member.id).map(|it| (member.id, it.clone())))
    }

    /// Fails only once the old manifest is back.
    pub async fn apply(&mut self, file: &ManifestFile, id: MemberId, client: Etcd) -> Result<(), Diagnostic> {
        // Only this run has the old manifest, so a first signal must not end it before the member is back.
        self.run.begin_undo();
        let Err(diagnostic) = Box::pin(self.advance(file, id, client)).await else { return Ok(()) };
        file.put_back()?;
        self.run.note("the new manifest doesn't work; waiting for the member under the old one");
        let back = membership::await_member(&mut self.cluster, id, &[], self.run).await;
        let state = if back.is_ok() { "the member is healthy again" } else { "the member isn't healthy yet" };
        Err(diagnostic.cause(format!("the old manifest is back, and {state}")))
    }

    async fn advance(&mut self, file: &ManifestFile, id: MemberId, mut client: Etcd) -> Result<(), Diagnostic> {
        let (data, version, run) = (self.current.data()?, self.draft.version(self.manifest), self.run);
        if !data.is_replayable_by(version)? {
            run.note(&format!("etcd {version} can't replay the member's log, so it takes a Raft snapshot first"));
            let snapshotting = self.current.with_flag("snapshot-count", "1")?;
            if snapshotting != *self.current {
                self.switch(file, &snapshotting, id, &client).await?;
            }
            let began = Instant::now();
            while !data.is_replayable_by(version)? {
                if began.elapsed() > run.timeout {
                    return Err(Diagnostic::new(Code::Timeout, "the member's log still has requests of the v2 API")
                        .hint("stop the clients that use that API"));
                }
                run.pause().await?;
            }
            let lost = || Diagnostic::new(Code::Unhealthy, "the member has stopped answering");
            (_, client) = self.check().await?.ok_or_else(lost)?;
        }
        self.switch(file, self.manifest, id, &client).await
    }

    /// Sees the member stop and come back, so that the next node's turn can't overlap with this one's.
    async fn switch(
        &mut self,
        file: &ManifestFile,
        to: &Manifest,
        id: MemberId,
        client: &Etcd,
    ) -> Result<(), Diagnostic> {
        let run = self.run;
        file.write(to)?;
        run.note("waiting for the kubelet to restart the member");
        let began = Instant::now();
        while client.ask().await.is_ok() {
            if began.elapsed() > NOTICE_TIME.min(run.timeout) {
                let diagnostic = Diagnostic::new(Code::Timeout, "the member hasn't restarted");
                return Err(diagnostic.hint("check that the kubelet runs"));
            }
            run.pause().await?;
        }
        // The old process may have made files since they were given away.
        to.data()?.make(self.draft.settings.run_as)?;
        membership::await_member(&mut self.cluster, id, &to.endpoints(), run).await
    }
}
