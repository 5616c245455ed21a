//! What a host's daemon says of itself, and the settings of a container that depend on it.

use bollard::models::{HostConfig, HostConfigLogConfig, ResourcesUlimits, SystemInfo};
use quorate_core::model::{Code, Diagnostic, Secret};

use super::{Docker, diagnostic};

/// The hard limit that systemd gives a service.
const OPEN_FILES: i64 = 524_288;
/// The systems on which RKE keeps its files under another folder.
const RKE_PREFIXES: [(&str, &str); 4] =
    [("Flatcar", "/opt/rke"), ("CoreOS", "/opt/rke"), ("RancherOS", "/opt/rke"), ("Boot2Docker", "/mnt/sda1/rke")];

/// The bit of the capability that lets a process raise its hard limits.
const CAP_SYS_RESOURCE: u64 = 1 << 24;

/// The SSH account's hard limit on open files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct AccountLimit {
    open_files: i64,
    /// Whether not even root may exceed it, as on a host that is itself a container.
    is_binding: bool,
}

impl AccountLimit {
    fn parse(said: &str) -> Option<Self> {
        let capabilities =
            said.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapBnd:")?.trim(), 16).ok());
        let open_files = said.lines().rev().find_map(|line| line.parse().ok())?;
        Some(Self { open_files, is_binding: capabilities.is_some_and(|all| all & CAP_SYS_RESOURCE == 0) })
    }
}

impl Docker {
    /// Asked once in a run. Podman takes a large part of a second over it.
    async fn info(&self) -> Result<&SystemInfo, Diagnostic> {
        self.info.get_or_try_init(|| self.api.info()).await.map_err(diagnostic)
    }

    /// The host's CPU, such as `amd64`.
    pub async fn cpu(&self) -> Result<String, Diagnostic> {
        let ask = || async { self.api.version().await.map(|version| version.arch.unwrap_or_default()) };
        self.cpu.get_or_try_init(ask).await.cloned().map_err(diagnostic)
    }

    /// The folder in which the daemon keeps containers' files.
    pub async fn root_folder(&self) -> Result<Option<String>, Diagnostic> {
        Ok(self.info().await?.docker_root_dir.clone())
    }

    /// What RKE puts in front of its paths on this system, when its file has no `prefix_path`.
    pub async fn rke_prefix(&self) -> Result<Option<&'static str>, Diagnostic> {
        let system = self.info().await?.operating_system.as_deref().unwrap_or_default().to_lowercase();
        Ok(RKE_PREFIXES.iter().find(|(name, _)| system.contains(&name.to_lowercase())).map(|(_, prefix)| *prefix))
    }

    /// The proxy that the daemon pulls through. Docker masks a login in it, and such a URL is of no use.
    pub async fn proxy(&self) -> Result<Option<Secret>, Diagnostic> {
        let url = self.info().await?.https_proxy.as_deref();
        Ok(url.filter(|url| !url.is_empty() && !url.contains("xxxxx")).map(Secret::new))
    }

    /// Fails if a member couldn't run under this daemon, or wouldn't return after a reboot.
    pub async fn check_daemon(&self) -> Result<(), Diagnostic> {
        let (info, restart_unit, _) = tokio::join!(self.info(), self.check_restart_unit(), self.account_limit());
        unfit(info?).map_or(restart_unit, |(what, fix)| Err(Diagnostic::new(Code::HostsNotReady, what).hint(fix)))
    }

    /// The daemon's own log driver, with a bound if that would keep files without one. A failure's cause is read from
    /// the log, so `none` isn't followed.
    pub(super) async fn log_config(&self, size: &str, files: u8) -> Result<Option<HostConfigLogConfig>, Diagnostic> {
        let typ = match self.info().await?.logging_driver.as_deref() {
            // Podman doesn't say, and its other drivers ignore the bound.
            None | Some("") => None,
            Some("json-file" | "none") => Some("json-file".to_owned()),
            Some(_) => return Ok(None),
        };
        let bound = [("max-size".to_owned(), size.to_owned()), ("max-file".to_owned(), files.to_string())];
        Ok(Some(HostConfigLogConfig { typ, config: Some(bound.into()) }))
    }

    /// Starts a container with the highest limit on open files that the host grants, and remembers that limit.
    ///
    /// From Docker 29 the soft limit is 1024, and an etcd that was built before Go 1.19 doesn't raise it. A daemon that
    /// is itself in a container can't exceed its own hard limit, which is then most likely the SSH account's too.
    pub(super) async fn with_most_open_files<T, F>(&self, start: impl Fn(HostConfig) -> F) -> Result<T, Diagnostic>
    where
        F: Future<Output = Result<T, Diagnostic>>,
    {
        let attempt = async |limit: Option<i64>| {
            let result = start(HostConfig { ulimits: ulimits(limit), ..Default::default() }).await;
            result.inspect(|_| _ = self.open_files.set(limit))
        };
        let is_refused = |diagnostic: &Diagnostic| diagnostic.message.to_lowercase().contains("rlimit");
        match attempt(self.likely_open_files().await).await {
            Err(diagnostic) if is_refused(&diagnostic) => {}
            result => return result,
        }
        match attempt(self.account_limit().await.map(|limit| limit.open_files)).await {
            Err(diagnostic) if is_refused(&diagnostic) => attempt(None).await,
            result => result,
        }
    }

    /// The limit to try first.
    pub(super) async fn likely_open_files(&self) -> Option<i64> {
        if let Some(granted) = self.open_files.get() {
            return *granted;
        }
        let binding = self.account_limit().await.filter(|limit| limit.is_binding);
        Some(binding.map_or(OPEN_FILES, |limit| limit.open_files.min(OPEN_FILES)))
    }

    async fn account_limit(&self) -> Option<AccountLimit> {
        let asking = async || {
            let running = self.link.run("sh -c 'ulimit -Hn; grep CapBnd /proc/self/status'");
            AccountLimit::parse(&tokio::time::timeout(self.call_time(), running).await.ok()??)
        };
        *self.account_limit.get_or_init(asking).await
    }

    /// The limit for a member's container. Finding it takes a start of the image, unless this run has made one.
    pub(super) async fn open_file_limit(&self, image: &str) -> Result<Option<Vec<ResourcesUlimits>>, Diagnostic> {
        if self.open_files.get().is_none() {
            Box::pin(self.probe(image)).await?;
        }
        Ok(ulimits(self.open_files.get().copied().flatten()))
    }
}

pub(super) fn ulimits(open_files: Option<i64>) -> Option<Vec<ResourcesUlimits>> {
    open_files.map(|_| vec![ResourcesUlimits { name: Some("nofile".to_owned()), soft: open_files, hard: open_files }])
}

/// Why containers here don't see the host's network and folders as root does, and what to do.
fn unfit(info: &SystemInfo) -> Option<(&'static str, &'static str)> {
    let has = |option: &str| info.security_options.iter().flatten().any(|it| it.split(',').any(|it| it == option));
    if has("name=rootless") {
        Some((
            "its container engine is rootless, so etcd would get neither the host's network nor root's folders",
            "run Docker or Podman as root, and name that socket in docker_socket",
        ))
    } else if has("name=userns") {
        Some((
            "its Docker has userns-remap on, so etcd would get neither the host's network nor root's folders",
            "take userns-remap out of /etc/docker/daemon.json, and restart Docker",
        ))
    } else if info.docker_root_dir.as_deref().is_some_and(|folder| folder.starts_with("/var/snap/")) {
        Some((
            "its Docker is from snap, which hides the host's folders from containers",
            "run `snap remove docker`, and install Docker or Podman from a package",
        ))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_binds_only_where_root_lacks_the_capability() {
        let is_binding = |said: &str| AccountLimit::parse(said).map(|limit| (limit.open_files, limit.is_binding));
        assert_eq!(is_binding("Welcome\n4096\nCapBnd:\t000001ffffffffff\n"), Some((4096, false)));
        assert_eq!(is_binding("20000\nCapBnd:\t000001fffeffffff\n"), Some((20000, true)));
        assert_eq!(is_binding("4096\n"), Some((4096, false)));
        assert_eq!(is_binding("This account is currently not available.\n"), None);
    }
}
