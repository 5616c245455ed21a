//! Where the cluster's version stands, where the file wants it, and the releases in between.
//!
//! Nothing remembers how far an upgrade got. An upgrade step begins with one member, and from then on that member's container
//! says what the others must run.

use super::{NodeView, NodeViews};
use crate::model::{
    Code, Container, Data, Diagnostic, EtcdVersion, Image, ImageChoice, Minor, Observed, Release, Slot,
};
use crate::planner::{Flow, RunMemory, stop};

/// What an observation shows of versions.
#[derive(Clone, Debug)]
pub struct UpgradePath<'a> {
    /// The file's `upgrade_images`.
    steps: &'a [Image],
    observed: &'a Observed,
    /// The newest release that a member runs.
    pub running: Option<&'a Release>,
    pub oldest: Option<&'a Release>,
    /// What members stay on until the next upgrade step. A repair may have given one a release that doesn't work.
    pub held: Option<&'a Release>,
    /// The image that the file asks for, and its version as far as that is known.
    pub wanted: Image,
    pub target: Option<EtcdVersion>,
    /// Whether a member still, or already, works on the target's minor, below the others.
    pub is_going_back: bool,
    /// Whether some member has data that a later minor has written.
    pub follows_newer: bool,
}

/// A container speaks for the cluster only if it has data and isn't on trial or left behind.
fn proven<'a>(node: &NodeView<'a>, observed: &Observed, epoch: u32) -> Option<&'a Container> {
    let host = node.host.ok().filter(|host| host.data == Data::Present)?;
    let mut containers = [Slot::Previous, Slot::Current].into_iter().filter_map(|slot| host.containers.get(&slot));
    containers.find(|it| it.identity.instance.epoch == epoch).filter(|_| node.holds_member() || !observed.has_quorum())
}

impl<'a> UpgradePath<'a> {
    pub fn new(image: &ImageChoice, steps: &'a [Image], observed: &'a Observed, nodes: &NodeViews<'a>) -> Self {
        let epoch = observed.epoch();
        let members = nodes.iter().filter_map(|node| Some((node, &proven(node, observed, epoch)?.identity.release)));
        let releases = members.clone().map(|(_, release)| release);
        let remembered = observed.state.as_ref().and_then(|state| state.release.as_ref());
        let running = releases.clone().max_by_key(|release| (release.version, &release.image)).or(remembered);
        let working = members.clone().filter(|(node, release)| {
            node.member.is_some_and(|member| observed.serves(member.id))
                && running.is_some_and(|running| running.version.minor() == release.version.minor())
        });
        let last_good =
            remembered.filter(|it| running.is_some_and(|running| running.version.minor() == it.version.minor()));
        let mut path = Self {
            steps,
            observed,
            running,
            held: working
                .map(|(_, release)| release)
                .max_by_key(|it| (it.version, &it.image))
                .or(last_good)
                .or(running),
            oldest: releases.clone().min_by_key(|release| release.version).or(running),
            wanted: image.resolve(running.map(|release| &release.image)),
            target: None,
            is_going_back: false,
            follows_newer: releases.chain(remembered).any(|release| release.follows_newer),
        };
        path.target = path.version_of(&path.wanted);
        let below = path.target.map(EtcdVersion::minor).filter(|minor| Some(*minor) < path.minor());
        path.is_going_back = members.filter(|(_, release)| Some(release.version.minor()) == below).any(|(node, _)| {
            let is_settled = node.host.is_ok_and(|host| !host.containers.contains_key(&Slot::Previous));
            (is_settled && node.member.is_some_and(|member| observed.serves(member.id)))
                || observed.cluster_minor().is_some_and(|minor| Some(minor) <= below)
        });
        path
    }

    /// The minor of the newest member.
    pub fn minor(&self) -> Option<Minor> {
        self.running.map(|release| release.version.minor())
    }

    /// What a container of the image or its binary has said, else what its tag claims.
    fn version_of(&self, image: &Image) -> Option<EtcdVersion> {
        let mut hosts = self.observed.hosts.values().flatten();
        let made = hosts.clone().flat_map(|host| host.containers.values()).map(|it| &it.identity.release);
        let known = self.running.into_iter().chain(made).find(|release| release.image == *image);
        known
            .map(|it| it.version)
            .or_else(|| hosts.find_map(|host| host.images.get(image).copied()))
            .or(image.version())
    }

    /// The target, while it takes an upgrade step that no member has made yet.
    pub fn pending(&self) -> Option<EtcdVersion> {
        let is_other = |target: &EtcdVersion| self.minor().is_some_and(|minor| minor != target.minor());
        // Data that 3.5 has written is as far from an early 3.4 as it ever was.
        let is_unfit =
            |target: &EtcdVersion| self.follows_newer && target.minor() == (3, 4) && !target.can_follow_newer();
        self.target.filter(|target| (is_other(target) && !self.is_going_back) || is_unfit(target))
    }

    /// The image that members must run for now, and its version.
    pub fn present(&self, nodes: &NodeViews, memory: &RunMemory) -> (Image, Option<EtcdVersion>) {
        // A member that was put back too late is refused by its own data, and it may be the only one.
        let is_outgrown = |node: &NodeView| {
            memory.gave_up(&node.id).is_some_and(|error| error.code == Code::Outgrown)
                && node.current().map(|it| it.identity.release.version.minor()) >= self.minor()
        };
        let next = self
            .running
            .filter(|_| !self.observed.has_quorum() && nodes.iter().any(is_outgrown))
            .and_then(|it| self.after(it.version));
        match next.as_ref().or(self.held.filter(|_| self.pending().is_some())) {
            Some(release) => (release.image.clone(), Some(release.version)),
            None => (self.wanted.clone(), self.target.or(self.running.map(|release| release.version))),
        }
    }

    /// The release to pass through on a minor: the one that the file names, else the recommended one.
    fn step(&self, minor: EtcdVersion) -> Release {
        let named = self.steps.iter().filter(|it| it.version().is_some_and(|it| it.minor() == minor.minor()));
        let recommended = || self.wanted.of_version(minor.recommended().unwrap_or(minor));
        let image = named.max_by_key(|image| image.version()).cloned().unwrap_or_else(recommended);
        // A binary of another minor than its tag is refused when it is fetched.
        let version = self.version_of(&image).filter(|it| it.minor() == minor.minor()).or(image.version());
        Release::new(image, version.unwrap_or(minor))
    }

    /// The release to run on the minor above. That may be the first that the table lacks, if the file asks for it.
    fn after(&self, version: EtcdVersion) -> Option<Release> {
        let minor = version.next_minor().map_or((version.major, version.minor + 1), EtcdVersion::minor);
        match self.target.filter(|target| target.minor() == minor) {
            Some(target) => Some(Release::new(self.wanted.clone(), target)),
            None => Some(self.step(version.next_minor()?)),
        }
    }

    /// The releases that members have yet to run, in order, or the reason why there is no way.
    pub fn route(&self, file: &str) -> Flow<Vec<Release>> {
        let Some((running, target)) = self.running.zip(self.pending()) else { return Flow::Continue(Vec::new()) };
        let (mut at, mut route) = (running.version, Vec::new());
        let no_way = Diagnostic::new(Code::Version, format!("there is no way from etcd {at} to {target} in one run"));
        if target < at {
            return match at.way_back_to(target) {
                Some(_) => Flow::Continue(vec![Release::new(self.wanted.clone(), target)]),
                None => stop(way_in_steps(at, target, file).into_iter().fold(no_way, Diagnostic::hint)),
            };
        }
        while at.minor() < target.minor() {
            let Some(next) = self.after(at) else {
                let hint = format!("name {}.{} in {file} and run `quorate up`, and so on", at.major, at.minor + 1);
                return stop(no_way.cause("Quorate doesn't know the versions in between").hint(hint));
            };
            if let Some(upgrade_step) = next.version.upgrade_step().filter(|_| next.version.missed_patch(at).is_some())
            {
                let patched = self.step(at);
                if patched.version < upgrade_step.least {
                    let (image, version) = (&patched.image, patched.version);
                    return stop(
                        no_way
                            .cause(format!(
                                "{} needs {} first, and {image} is {version}",
                                next.version, upgrade_step.least
                            ))
                            .hint(format!("name a later release in `upgrade_images` in {file}")),
                    );
                }
                route.extend(Some(patched).filter(|patched| patched.version > at));
            }
            at = next.version;
            route.push(next);
        }
        Flow::Continue(route)
    }
}

/// How to go back further than one minor.
fn way_in_steps(from: EtcdVersion, to: EtcdVersion, file: &str) -> Vec<String> {
    let between = EtcdVersion::minors().rev().filter(|it| to.minor() < it.minor() && it.minor() < from.minor());
    let steps: Vec<_> = [from].into_iter().chain(between).chain([to]).collect();
    let names: Vec<_> = steps[1..].iter().map(ToString::to_string).collect();
    let in_steps = steps
        .windows(2)
        .all(|pair| pair[0].way_back_to(pair[1]).is_some())
        .then(|| format!("name {} in {file}, and run `quorate up --allow downgrade` for each", names.join(", then ")));
    let by_restore = format!("`quorate snapshot restore NAME` starts {to} from a snapshot that it can read");
    in_steps.into_iter().chain([by_restore]).collect()
}
