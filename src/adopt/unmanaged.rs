//! Finds out which member each container that Quorate didn't make is running.

use futures_util::future::join_all;
use quorate_adapters::pki::Credentials;
use quorate_core::model::{
    Address, Answer, Code, Diagnostic, EtcdVersion, Identity, Image, Maker, Member, MemberId, MemberInstance, Release,
    Run, Slot, State,
};

use super::Adopter;
use super::{Holder, refusal};
use crate::config::Setup;

fn cant(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::CantAdopt, message)
}

/// What a running container said.
struct Reply {
    id: MemberId,
    answer: Answer,
    members: Vec<Member>,
    address: Address,
}

impl Adopter<'_> {
    /// Adds the unmanaged containers to the state. Returns it, with an identity for each holder's container.
    pub(super) async fn identify(
        &self,
        mut state: State,
        holders: &[Holder<'_>],
        credentials: &Credentials,
    ) -> Result<(State, Vec<Identity>), Diagnostic> {
        let is_first = self.session.target.folder.state()?.is_none();
        let results = join_all(holders.iter().map(|it| Box::pin(self.identity_of(it, &state, credentials)))).await;
        let failures =
            holders.iter().zip(&results).filter_map(|(it, result)| Some(result.as_ref().err()?.clone().at(it.title())));
        refusal(failures)?;
        let (identities, replies): (Vec<_>, Vec<_>) = results.into_iter().flatten().unzip();

        for ((holder, identity), reply) in holders.iter().zip(&identities).zip(&replies) {
            if let Some(Reply { answer, members, .. }) = reply {
                if *state.etcd_cluster_id.get_or_insert(answer.cluster_id) != answer.cluster_id {
                    refusal([cant("it runs a member of another etcd cluster").at(holder.title())])?;
                }
                let unlisted = members
                    .iter()
                    .filter(|it| is_first && identities.iter().all(|own| own.instance.member_id != it.id));
                refusal(unlisted.map(|member| {
                    cant(format!(
                        "the member {} at {} isn't in {}",
                        member.id,
                        member.peer_urls.join(", "),
                        self.session.target.file
                    ))
                    .hint("add its node to the file, or remove it with `etcdctl member remove`")
                }))?;
            }
            for unmanaged in &holder.found.unmanaged {
                // One under another of a member's names will be deleted, so it must be what an adoption has set aside.
                let (main, instance) = (&holder.found.setup.container, &identity.instance);
                let folders = Setup::of(unmanaged).and_then(|setup| setup.folders()).ok();
                let is_set_aside = main.maker == Maker::Quorate
                    && folders == Some((instance.data_dir.clone(), instance.wal_dir.clone()));
                if unmanaged.id != main.id && !is_set_aside {
                    let diagnostic =
                        cant("it has a container etcd-previous or etcd-next, and Quorate needs those names");
                    refusal([diagnostic.at(holder.title()).hint("give it another name, with `docker rename`")])?;
                }
                let identity = Identity {
                    found_at: Some(identity.address().clone()),
                    settings: String::new(),
                    ..identity.clone()
                };
                state.adoption.get_or_insert_default().containers.insert(unmanaged.id.clone(), identity);
            }
            for known in state.hosts.iter_mut().filter(|known| known.node == *holder.node && known.instance.is_none()) {
                (known.instance, known.peer_url) = (Some(identity.instance.clone()), Some(identity.peer_url.clone()));
            }
        }
        let newest = identities.iter().map(|it| &it.release).max_by_key(|release| release.version);
        state.release = state.release.or(newest.cloned());
        Ok((state, identities))
    }

    async fn identity_of(
        &self,
        holder: &Holder<'_>,
        state: &State,
        credentials: &Credentials,
    ) -> Result<(Identity, Option<Reply>), Diagnostic> {
        let (Holder { node, found }, settings) = (holder, &self.session.target.spec.settings);
        let (setup, host) = (&found.setup, self.session.hosts.get(&holder.id())?);
        if let Some(label) = found.label.clone().filter(|_| setup.container.maker == Maker::Quorate) {
            // One that is set aside beside ours listens where the file says.
            let found_at = (!found.unmanaged.is_empty()).then(|| node.peer_address.clone());
            return Ok((Identity { found_at, ..label }, None));
        }
        if let Some(adopted) = state.adoption.as_ref().and_then(|it| it.containers.get(&setup.container.id)) {
            return Ok((adopted.clone(), None));
        }
        let is_service = setup.container.maker == Maker::Systemd;
        if !is_service
            && host.docker.list().await?.installed.get(&Slot::Current).is_none_or(|it| it.run != Run::Running)
        {
            return Err(cant("its container isn't running").hint("start it, under the name etcd"));
        }

        let (peer_url, file) = (settings.peer_url(node), &self.session.target.file);
        let ports =
            || setup.urls("listen-client-urls").chain(setup.urls("advertise-client-urls")).filter_map(Address::of_url);
        if !ports().any(|(_, port)| port == settings.client_port) {
            let message = format!("it takes no clients on port {}", settings.client_port);
            return Err(cant(message).hint(format!("set `client_port` in {file}")));
        }
        let reply = Box::pin(self.ask(holder, credentials)).await?;
        let listed = reply.members.iter().find(|member| member.id == reply.id).map(|it| &it.peer_urls);
        if listed.is_none_or(|urls| *urls != [peer_url.clone()]) {
            let listed = listed.map(|urls| urls.join(", ")).unwrap_or_default();
            return Err(cant(format!("its peers know it as {listed}, and {file} makes that {peer_url}"))
                .hint(format!("set its `internal_address`, and `peer_port`, in {file}")));
        }

        let (data_dir, wal_dir) = setup.folders()?;
        let image = if is_service { self.image_of(reply.answer.version)? } else { setup.image()? };
        let version = self.session.preflight().fetch_image(&host, &image).await?;
        if let Some(running) = reply.answer.version.filter(|running| *running != version) {
            let message = format!("it runs etcd {running}, but {image} is {version}");
            let hint = if is_service {
                "name an image of that release in the file"
            } else {
                "put the tag back on the image that the container runs"
            };
            return Err(cant(message).hint(hint));
        }
        let instance = MemberInstance {
            data_dir,
            wal_dir,
            owner: setup.owner()?,
            is_adopted: true,
            ..MemberInstance::new(state.cluster, reply.id, settings)
        };
        // A container that has come back must be on the very instance that Quorate knows.
        let known = state.hosts.iter().find(|known| known.node.access.id() == holder.id());
        let instance = match known
            .and_then(|known| known.instance.as_ref())
            .or(found.records.first().map(|it| &it.instance))
        {
            Some(known) if (known.member_id, known.data_folders()) == (instance.member_id, instance.data_folders()) => {
                known.clone()
            }
            Some(known) => {
                return Err(cant(format!(
                    "it runs member {} in {}, and Quorate knows {} in {}",
                    instance.member_id, instance.data_dir, known.member_id, known.data_dir
                ))
                .hint(format!(
                    "run `docker rm -f {}` on that host, and then `quorate up`",
                    host.docker.name(Slot::Current)
                )));
            }
            None => instance,
        };
        let identity = Identity {
            cluster: state.cluster,
            definition: state.definition,
            has_peer_name: false,
            member: setup.value("name").unwrap_or("default").to_owned(),
            instance,
            release: Release::new(image, version),
            peer_url,
            client_port: settings.client_port,
            trust: credentials.trust.clone(),
            settings: String::new(),
            found_at: Some(reply.address.clone()),
        };
        Ok((identity, Some(reply)))
    }

    /// The file's image, at the release that a service runs.
    fn image_of(&self, running: Option<EtcdVersion>) -> Result<Image, Diagnostic> {
        let running = running.ok_or_else(|| cant("its etcd names no version, so no image can be chosen for it"))?;
        let image = self.session.target.spec.image.resolve(None);
        Ok(if image.version().is_none_or(|it| it == running) { image } else { image.of_version(running) })
    }

    /// RKE's members don't listen on loopback if they have an internal address, and behind NAT a host can't dial itself.
    async fn ask(&self, holder: &Holder<'_>, credentials: &Credentials) -> Result<Reply, Diagnostic> {
        let (host, port) = (self.session.hosts.get(&holder.id())?, self.session.target.spec.settings.client_port);
        let mut diagnostics = Vec::new();
        for address in [Address::LOOPBACK, holder.node.peer_address.clone()] {
            let client = host.etcd(&address, port, credentials).await?;
            match client.ask().await {
                Ok((id, answer)) if answer.serves => {
                    return Ok(Reply { id, answer, members: client.members().await?, address });
                }
                Ok(_) => diagnostics.push(cant("it answers no linearizable read").at(address)),
                Err(diagnostic) => diagnostics.push(diagnostic.at(address)),
            }
        }
        Err(cant("its member isn't healthy, or doesn't take Quorate's certificate")
            .because(diagnostics)
            .hint("every member must be a healthy voter; with etcd's own authentication on, give the CA's key with `--ca-key`"))
    }
}
