//! Where Podman's Docker-compatible API differs from Docker's in a way that matters.

use bollard::errors::Error;
use bollard::models::HostConfig;
use futures_util::future::try_join_all;
use quorate_core::model::{Code, Diagnostic, Owner};
use serde_json::Value;

use super::helpers::strict_mount;
use super::{Docker, Entry, Folder, Kind, Overwrite, diagnostic};
use crate::ssh::PODMAN_SOCKET;

/// The first release that can change a container's restart policy, which is how a stopped member stays stopped.
const OLDEST: (u32, u32) = (5, 1);
/// Podman has no daemon, so this unit is all that starts its containers at boot.
const RESTART_UNIT: &str = "podman-restart.service";
const OWN_UNITS: &str = "/etc/systemd/system";
const PACKAGED_UNITS: [&str; 2] = ["/usr/lib/systemd/system", "/usr/local/lib/systemd/system"];
const WANTED_AT_BOOT: &str = "default.target.wants";
const DOCKERD: [&str; 4] = ["/usr/bin/dockerd", "/usr/sbin/dockerd", "/usr/local/bin/dockerd", "/snap/docker"];

pub fn check_version(version: &str) -> Result<(), Diagnostic> {
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or_default());
    if numbers.next().zip(numbers.next()).is_some_and(|minor| minor >= OLDEST) {
        return Ok(());
    }
    Err(Diagnostic::new(Code::Docker, format!("Podman {version} is too old"))
        .cause("it can't change a container's restart policy, so a reboot would start a member that was stopped")
        .hint(format!("install Podman {}.{} or later, or Docker", OLDEST.0, OLDEST.1)))
}

/// Whether an error is of a container that was deleted during the call. Podman gives that the status 500.
pub fn means_gone(message: &str) -> bool {
    message.ends_with("no such container") || message.ends_with("container has already been removed")
}

/// Gives Docker's names to the states that only Podman has, in a container's description or a list of summaries.
pub fn rename_states(answer: &mut Value) {
    let states = match answer {
        Value::Array(summaries) => summaries.iter_mut().filter_map(|summary| summary.get_mut("State")).collect(),
        container => Vec::from_iter(container.pointer_mut("/State/Status")),
    };
    for state in states {
        match state.as_str() {
            Some("stopped" | "unknown") => *state = "exited".into(),
            Some("initialized" | "configured") => *state = "created".into(),
            _ => {}
        }
    }
}

impl Docker {
    /// Podman makes the missing source of a mount as it creates a container, and refuses it only at a start. So that an
    /// empty folder never stands in for a member's lost data, this refuses it first, as Docker would.
    pub(super) async fn check_mounts(&self, config: Option<&HostConfig>) -> Result<(), Error> {
        let mounts = config.filter(|_| self.is_podman).into_iter().flat_map(|config| config.mounts.iter().flatten());
        for source in mounts.filter_map(|mount| mount.source.as_deref()).filter(|source| *source != "/") {
            if !Box::pin(self.host_root()).await?.has(source).await.map_err(std::io::Error::other)? {
                let message = format!("bind source path does not exist: {source}");
                return Err(Error::DockerResponseServerError { status_code: 400, message });
            }
        }
        Ok(())
    }

    /// All of the host's files.
    async fn host_root(&self) -> Result<Folder<'_>, Error> {
        let mount = strict_mount("/", super::helpers::MOUNT_POINT, false);
        self.folder("/", HostConfig { mounts: Some(vec![mount]), ..Default::default() }).await
    }

    /// Fails if Podman was found only because the host's Docker is down. A member there would look as if it had no
    /// container, and would get a second one.
    pub async fn check_choice(&self) -> Result<(), Diagnostic> {
        if !self.link.has_chosen_podman() {
            return Ok(());
        }
        let root = self.host_root().await.map_err(diagnostic)?;
        if !try_join_all(DOCKERD.map(|path| root.has(path))).await?.contains(&true) {
            return Ok(());
        }
        Err(Diagnostic::new(Code::Docker, "it has both Docker and Podman, and Docker's socket doesn't open")
            .hint(format!("start Docker, or choose Podman with `docker_socket: {PODMAN_SOCKET}`")))
    }

    /// Fails on a Podman host that has no way to start containers at boot.
    pub(super) async fn check_restart_unit(&self) -> Result<(), Diagnostic> {
        if self.is_podman { self.restart_unit().await.map(drop) } else { Ok(()) }
    }

    /// The path of the unit's file.
    async fn restart_unit(&self) -> Result<String, Diagnostic> {
        let root = self.host_root().await.map_err(diagnostic)?;
        let not_ready = |what: &str, hint: String| {
            let message = format!("its {RESTART_UNIT} is {what}, so a member wouldn't return after a reboot");
            Err(Diagnostic::new(Code::HostsNotReady, message).hint(hint))
        };
        for path in [OWN_UNITS].iter().chain(&PACKAGED_UNITS).map(|folder| format!("{folder}/{RESTART_UNIT}")) {
            match root.stat(&path).await? {
                Some(file) if file.size > 0 => return Ok(path),
                _ if root.has(&path).await? => {
                    return not_ready("masked", format!("run `systemctl unmask {RESTART_UNIT}` on the host"));
                }
                _ => {}
            }
        }
        not_ready("missing", "install Podman's systemd units, or Docker".to_owned())
    }

    /// Does what `systemctl enable podman-restart.service` does. Returns the folder, if it had to write there.
    pub async fn enable_start_at_boot(&self) -> Result<Option<&'static str>, Diagnostic> {
        let link = format!("{WANTED_AT_BOOT}/{RESTART_UNIT}");
        if !self.is_podman || self.host_root().await.map_err(diagnostic)?.has(&format!("{OWN_UNITS}/{link}")).await? {
            return Ok(None);
        }
        let entry = Entry { path: link, kind: Kind::Link(self.restart_unit().await?) };
        self.make_folder(OWN_UNITS).await?.write(&[entry], Owner::default(), Overwrite::SameKind).await?;
        Ok(Some(OWN_UNITS))
    }
}

#[cfg(test)]
mod tests {
    use bollard::models::{ContainerInspectResponse, ContainerSummary};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_release_that_cant_change_a_restart_policy_is_refused() {
        let is_taken = |version| check_version(version).is_ok();
        assert_eq!(
            ["4.9.4-rhel", "5.0.3", "5.1.0", "5.10.1", "6.0.0-dev"].map(is_taken),
            [false, false, true, true, true]
        );
    }

    #[test]
    fn every_state_of_podmans_can_be_read() {
        for state in "unknown configured created initialized running stopped paused exited removing stopping".split(' ')
        {
            let (mut list, mut one) = (json!([{"State": state}]), json!({"State": {"Status": state}}));
            rename_states(&mut list);
            rename_states(&mut one);
            serde_json::from_value::<Vec<ContainerSummary>>(list).unwrap();
            serde_json::from_value::<ContainerInspectResponse>(one).unwrap();
        }
    }
}
