//! Finds out what a host holds.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::FutureExt;
use futures_util::future::{OptionFuture, try_join_all};
use quorate_adapters::util::lock;
use quorate_core::model::{
    Address, Backup, ClusterId, Container, Data, Diagnosis, Diagnostic, Disks, History, HostStatus, Installed, Intent,
    Leaves, Lifetime, Limits, MemberInstance, Node, Options, Record, Run, Slot, State, Storage,
};

use super::data::Roots;
use super::key_folder::{KeyFolder, SIZE_LIMIT};
use super::{Host, split};
use crate::docker::{Entry, Folder, Listing, Neighbour};

use crate::state::Keys;

/// How much an observation reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Containers alone. It makes nothing on the host, and tells nothing of keys or data.
    Containers,
    /// Files too, through helper containers where no member is running.
    Files,
}

/// What an observation needs to know of the cluster.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub depth: Depth,
    pub cluster_name: &'a str,
    pub keys: Option<&'a Keys>,
    pub leaf_lifetime: Lifetime,
    pub storage: &'a Storage,
    pub backup: &'a Backup,
    pub node: &'a Node,
    pub state: Option<&'a State>,
    /// Whether only the host's own record or label can say that it has a member. The state may be another host's word.
    pub needs_own_word: bool,
    /// The image that the file asks for.
    pub image: &'a str,
}

impl Context<'_> {
    fn cluster(&self) -> Option<ClusterId> {
        self.state.map(|state| state.cluster)
    }
}

#[derive(Clone, Default)]
pub struct Files {
    record: Option<Record>,
    history: History,
    instance: Option<MemberInstance>,
    data: Data,
    remains: Vec<String>,
    keys: Option<BTreeSet<Address>>,
    leaves: Leaves,
    key_folder: quorate_core::model::KeyFiles,
    keys_dir: Option<String>,
    other_cluster: Option<String>,
    pub foreign_data: Vec<String>,
}

impl Host {
    /// Everything but the member's reply and the obstacles, which involve other hosts.
    pub async fn observe(&self, listing: Listing, context: Context<'_>) -> Result<HostStatus, Diagnostic> {
        if context.depth == Depth::Containers {
            return self.host_status(listing, context).boxed().await;
        }
        let mut roots = data_roots(context, listing.members.values().map(|container| &container.identity.instance));
        // A verdict needs these next.
        roots.extend(listing.members.values().flat_map(|container| container.identity.instance.mounted_folders()));
        let (host_status, _, lacks_agent) = tokio::join!(
            self.host_status(listing, context).boxed(),
            self.recent_disks(&roots).boxed(),
            self.lacks_agent(context.backup).boxed()
        );
        let host_status = HostStatus { lacks_agent: lacks_agent?, ..host_status? };
        // Only rarely does the record name a folder that wasn't measured just now.
        let recorded = host_status.record.iter().flat_map(|record| record.mount_points.0.keys());
        roots.extend(
            recorded.map(|folder| split(folder).0.to_owned()).chain(data_roots(context, host_status.instance.iter())),
        );
        Ok(HostStatus { disks: self.recent_disks(&roots).boxed().await, ..host_status })
    }

    /// Its copy, as the last observation found it.
    pub fn history(&self) -> History {
        lock(&self.memory).files.as_ref().map(|(_, files)| files.history.clone()).unwrap_or_default()
    }

    /// Its member's container, as the last observation found it.
    pub fn installed(&self) -> Option<Installed> {
        lock(&self.memory).listing.installed.get(&Slot::Current).cloned()
    }

    async fn host_status(&self, listing: Listing, context: Context<'_>) -> Result<HostStatus, Diagnostic> {
        self.docker.suggest_image(listing.image_id.as_deref().unwrap_or(context.image));
        let (mut containers, others): (BTreeMap<_, _>, BTreeMap<_, _>) = listing
            .members
            .clone()
            .into_iter()
            .partition(|(_, container)| Some(container.identity.cluster) == context.cluster());
        let labelled = containers.values().next().map(|container| &container.identity.instance);
        let is_running = containers.get(&Slot::Current).is_some_and(|container| container.run == Run::Running);

        let named: &Vec<_> = &containers.values().map(|container| container.identity.trust.clone()).collect();

        // Under a container that has kept running or has stayed stopped, files change only through this run.
        let run = containers.get(&Slot::Current).map(|container| container.run);
        let incarnation = format!("{} {run:?}", listing.incarnation);
        let known = lock(&self.memory).files.clone().filter(|(then, files)| {
            let has_stayed = matches!(run, Some(Run::Running | Run::Stopped)) && files.data == Data::Present;
            *then == incarnation && (containers.is_empty() || has_stayed)
        });
        let has_run = listing.vitals.is_none_or(|it| it.started.is_some_and(|at| at.as_second() > 0));
        let is_new = !has_run && labelled.is_some_and(|instance| instance.epoch == 0);
        let is_read = known.is_none() && context.depth == Depth::Files;
        let mut files = match known {
            Some((_, files)) => files,
            None if context.depth == Depth::Containers => Files { instance: labelled.cloned(), ..Files::default() },
            None => match self.files_through_member(labelled.filter(|_| is_running), named, context).await {
                Some(files) => files,
                None => self.files_through_helpers(labelled, is_new, &others, named, context).boxed().await?,
            },
        };
        if is_read && labelled.is_none() && files.other_cluster.is_none() {
            files.other_cluster = self.namesake(&listing.neighbours, context).boxed().await?;
        }

        if let Some(current) =
            containers.get_mut(&Slot::Current).filter(|_| is_running && context.depth == Depth::Files)
        {
            current.restarts_itself &= self.docker.starts_at_boot().boxed().await?;
        }
        let keeps_restarting = containers.contains_key(&Slot::Current) && self.keeps_restarting(&listing);
        let scheduler = self.observe_scheduler(&listing, context.cluster(), context.backup).boxed().await?;

        let mut memory = lock(&self.memory);
        // A shallow observation has read no files, so a later one mustn't take its word for them.
        if context.depth == Depth::Files {
            memory.files = Some((incarnation, files.clone()));
        }
        let other_container = others.values().next().map(|container| container.identity.cluster.to_string());
        let host_status = HostStatus {
            containers,
            container_name: Some(self.docker.name(Slot::Current)).filter(|name| name != Slot::USUAL_NAME),
            options: listing
                .installed
                .get(&Slot::Current)
                .map(|it| Options::new(&it.words, &it.env))
                .unwrap_or_default(),
            record: files.record,
            instance: files.instance,
            data: files.data,
            remains: files.remains,
            keys: files.keys,
            leaves: files.leaves,
            key_files: files.key_folder,
            keys_dir: files.keys_dir,
            other_cluster: files.other_cluster.or(other_container),
            has_foreign_etcd: listing.unmanaged().next().is_some() || !files.foreign_data.is_empty(),
            unmanaged: listing.unmanaged().find(|(slot, _)| *slot == Slot::Current).map(|(_, it)| it.maker),
            has_rke_scheduler: listing.rke_scheduler.is_some() && context.state.is_some_and(|it| it.adoption.is_some()),
            foreign_data: files.foreign_data,
            limits: (listing.installed.get(&Slot::Current))
                .map_or_else(Limits::default, |it| Limits { nano_cpus: it.nano_cpus, memory: it.memory }),
            disks: Disks::default(),
            docker_root: None,
            db_size: 0,
            obstacles: Vec::new(),
            images: memory.images.clone(),
            reply: None,
            keeps_restarting,
            diagnosis: Diagnosis::default(),
            locked_by: listing.locked_by.clone(),
            scheduler,
            lacks_agent: None,
        };
        memory.listing = listing;
        Ok(host_status)
    }

    /// The quick way, which needs no helper. It gives up on anything but a member with its data in place.
    async fn files_through_member(
        &self,
        instance: Option<&MemberInstance>,
        named: &[String],
        context: Context<'_>,
    ) -> Option<Files> {
        let (instance, view) = (instance?, self.docker.member_folder());
        let database = format!("{}/db", instance.snap_path());
        let (keys, has_database) = tokio::join!(view.read(&instance.keys_dir, SIZE_LIMIT), view.has(&database));
        let keys = KeyFolder(keys.ok()??);
        let mut files = Files::of(&instance.keys_dir, &keys, named, context).ok()?;
        lock(&self.memory).key_folders.note(&instance.keys_dir, keys);
        (files.instance, files.data) = (files.instance.or(Some(instance.clone())), Data::Present);
        (has_database.ok()? && files.instance.as_ref() == Some(instance)).then_some(files)
    }

    /// A neighbour that has this cluster's name. The file is more likely that cluster's, with a lost state folder.
    async fn namesake(&self, neighbours: &[Neighbour], context: Context<'_>) -> Result<Option<String>, Diagnostic> {
        for Neighbour { id, identity, .. } in neighbours {
            // Its container may be in the middle of being replaced, or may have lost its keys.
            let keys = self.docker.files_of(id).read(&identity.instance.keys_dir, SIZE_LIMIT).await.ok().flatten();
            if KeyFolder(keys.unwrap_or_default()).record()?.is_some_and(|it| it.cluster_name == context.cluster_name) {
                return Ok(Some(format!("{} ({})", context.cluster_name, identity.cluster)));
            }
        }
        Ok(None)
    }

    /// Every cluster's key folder in a folder that may be missing.
    async fn key_folders(
        &self,
        path: &str,
        root: Option<Folder<'_>>,
    ) -> Result<BTreeMap<String, KeyFolder>, Diagnostic> {
        let entries = match root {
            Some(root) => root.read("", SIZE_LIMIT).await?,
            None => None,
        };
        let all = by_cluster(entries.unwrap_or_default());
        lock(&self.memory).key_folders.note_all(path, &all);
        Ok(all)
    }

    /// `is_new` says that the container has never run, and that no restore has filled its folders.
    async fn files_through_helpers(
        &self,
        labelled: Option<&MemberInstance>,
        is_new: bool,
        others: &BTreeMap<Slot, Container>,
        named: &[String],
        context: Context<'_>,
    ) -> Result<Files, Diagnostic> {
        let remembered =
            || context.state.iter().flat_map(|state| &state.hosts).filter_map(|known| known.instance.as_ref());
        let root_of = |instance: &MemberInstance| split(&instance.keys_dir).0.to_owned();
        let mut key_roots: Vec<_> = labelled.map(root_of).into_iter().collect();
        key_roots.extend([context.storage.keys_root.clone()].into_iter().chain(remembered().map(root_of)));
        // Another cluster's record has its name, wherever that cluster keeps it.
        key_roots.extend(others.values().map(|other| root_of(&other.identity.instance)));
        key_roots.dedup();
        let data_roots = || std::iter::once(&context.storage.data_root).chain(&context.storage.wal_root);
        let opening = Roots::open(&self.docker, key_roots.iter().chain(data_roots()).map(String::as_str).collect());
        let (roots, rke_prefix) = tokio::join!(opening, self.docker.rke_prefix());

        let mut files = Files::default();
        let mut other_cluster = None;
        let reading =
            try_join_all(key_roots.iter().map(async |root| self.key_folders(root, roots.get(root).await?).await));
        // The record most often names the container's instance.
        let (all_keys, labelled_data) =
            tokio::join!(reading, OptionFuture::from(labelled.map(|instance| roots.data(instance, !is_new))));
        for (root, keys) in key_roots.iter().zip(all_keys?) {
            for (name, keys) in keys {
                if context.cluster().is_none_or(|cluster| cluster.to_string() != name) {
                    let record = keys.record()?;
                    other_cluster =
                        other_cluster.or(record.map(|record| format!("{} ({})", record.cluster_name, record.cluster)));
                } else if files.record.is_none() {
                    files = Files::of(&format!("{root}/{name}"), &keys, named, context)?;
                }
            }
        }
        files.other_cluster = other_cluster;
        files.instance = files.instance.or(labelled.cloned());
        for instance in remembered().filter(|_| !context.needs_own_word) {
            // Only our own folders have the member's id in their name. An adopted one may have become another etcd's.
            if files.instance.is_none()
                && !roots.folders_with_files(instance).await?.is_empty()
                && (!instance.is_adopted || self.has_log_of(instance).boxed().await?)
            {
                files.instance = Some(instance.clone());
            }
        }
        if let Some(instance) = &files.instance {
            files.data = match labelled_data.filter(|_| labelled == Some(instance)) {
                Some(data) => data?,
                None => roots.data(instance, true).await?,
            };
            let is_founder = files.record.as_ref().is_some_and(|it| matches!(it.intent, Some(Intent::Found { .. })));
            if files.data == Data::Missing || (files.data == Data::Blank && !(is_new && is_founder)) {
                files.remains = roots.folders_with_files(instance).await?;
            }
        } else {
            let rkes = rke_prefix?.map(|prefix| format!("{prefix}{}", Storage::default().data_root));
            for root in data_roots().chain(&rkes).collect::<BTreeSet<_>>() {
                files.foreign_data.extend(roots.foreign_data(root).await?);
            }
        }
        if labelled.is_none() {
            self.docker.check_other_engine(files.data == Data::Present).boxed().await?;
        }
        Ok(files)
    }
}

/// The folders that hold data folders: the file's, those of these instances, and those that the state folder remembers.
fn data_roots<'a>(context: Context, instances: impl Iterator<Item = &'a MemberInstance>) -> BTreeSet<String> {
    let remembered = context.state.iter().flat_map(|state| state.mount_points.values()).flat_map(|it| it.0.keys());
    let folders = instances.flat_map(MemberInstance::data_folders).chain(remembered.cloned());
    let wanted = std::iter::once(&context.storage.data_root).chain(&context.storage.wal_root);
    folders.map(|folder| split(&folder).0.to_owned()).chain(wanted.cloned()).collect()
}

impl Files {
    /// `named` has the digests of the bundles that the host's containers name.
    fn of(keys_dir: &str, folder: &KeyFolder, named: &[String], context: Context<'_>) -> Result<Self, Diagnostic> {
        let record = folder.record()?;
        let sound = context
            .keys
            .and_then(|keys| folder.leaves_if_sound(keys, named, &context.node.peer_address, context.leaf_lifetime));
        let member = record.as_ref().map(|record| record.instance.member_id);
        let key_files = context.keys.map(|keys| folder.key_files(keys, &context.node.name, member));
        Ok(Self {
            key_folder: key_files.transpose()?.unwrap_or_default(),
            instance: record.as_ref().map(|record| record.instance.clone()),
            record,
            history: folder.history().unwrap_or_default(),
            leaves: sound.as_ref().map(|(_, leaves)| *leaves).unwrap_or_default(),
            keys: sound.map(|(names, _)| names),
            keys_dir: (!folder.0.is_empty()).then(|| keys_dir.to_owned()),
            ..Self::default()
        })
    }
}

/// Sorts the contents of the folder that holds all key folders. An emptied one counts as absent.
pub(super) fn by_cluster(entries: Vec<Entry>) -> BTreeMap<String, KeyFolder> {
    let mut folders = BTreeMap::<String, KeyFolder>::new();
    for Entry { path, kind } in entries {
        if let Some((cluster, path)) = path.split_once('/') {
            folders.entry(cluster.to_owned()).or_default().0.push(Entry { path: path.to_owned(), kind });
        }
    }
    folders
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use quorate_core::model::{Access, Listen, Spec};
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::UnixListener;

    use super::*;
    use crate::link::Link;

    /// A daemon that answers pings and refuses every other call.
    async fn serve(listener: UnixListener) {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await.unwrap() > 0 {}
            let status = if head.contains("/_ping") { "200 OK" } else { "403 Forbidden" };
            let answer = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
            let _ = stream.write_all(answer.as_bytes()).await;
        }
    }

    #[tokio::test]
    async fn a_deep_look_after_a_shallow_one_reads_the_files() {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("docker.sock");
        tokio::spawn(serve(UnixListener::bind(&socket).unwrap()));
        let host = Host::connect(Link::Local(socket), "run", Duration::from_secs(60), None).await.unwrap();
        let (spec, peer_address) = (Spec::new("a", Vec::new()), "a.test".parse().unwrap());
        let node = Node { name: "a".into(), access: Access::default(), peer_address, listen: Listen::Everywhere };
        let context = |depth| Context {
            depth,
            cluster_name: &spec.name,
            keys: None,
            leaf_lifetime: Lifetime::LEAF,
            storage: &spec.settings.storage,
            backup: &spec.backup,
            node: &node,
            state: None,
            needs_own_word: false,
            image: "etcd",
        };
        assert!(host.observe(Listing::default(), context(Depth::Containers)).await.is_ok());
        let deep = host.observe(Listing::default(), context(Depth::Files)).await;
        assert!(deep.is_err(), "the deep look didn't ask Docker for the files");
    }
}
