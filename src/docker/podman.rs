//! Where Podman's Docker-compatible API differs from Docker's in a way that matters.

use bollard::errors::Error;
use bollard::models::{HostConfig, RestartPolicy, RestartPolicyNameEnum};
use futures_util::future::try_join_all;
use quorate_core::model::{Code, Diagnostic, Owner};
use serde_json::Value;

use super::containers::policy;
use super::helpers::strict_mount;
use super::{Docker, Entry, Folder, Kind, Overwrite, diagnostic};
use crate::ssh::PODMAN_SOCKET;

/// The first release that can change a container's restart policy, which is how a stopped member stays stopped.
const OLDEST: (u32, u32) = (5, 1);
/// Podman has no daemon, so this unit is all that starts its containers at boot.
const RESTART_UNIT: &str = "podman-restart.service";
const OWN_UNITS: &str = "/etc/systemd/system";
const PACKAGED_UNITS: [&str; 2] = ["/usr/lib/systemd/system", "/usr/local/lib/systemd/system"];
const WANTED_AT_BOOT: &str = "default.target.wants/podman-restart.service";
/// The exit code of a process that got SIGKILL.
const KILLED: i64 = 137;
const DOCKERS_CONTAINERS: &str = "/var/lib/docker/containers";
const PODMANS_CONTAINERS: &str = "/var/lib/containers/storage/overlay-containers";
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

/// Makes a container's description, or a list of summaries, say what Docker's would.
pub fn as_docker_would(answer: &mut Value) {
    if let Value::Array(summaries) = answer {
        return summaries.iter_mut().filter_map(|summary| summary.get_mut("State")).for_each(rename_state);
    }
    let restarts = answer["HostConfig"]["RestartPolicy"]["Name"] == "always";
    let Some(state @ Value::Object(_)) = answer.get_mut("State") else { return };
    match state["Status"].as_str() {
        // Its process is still alive.
        Some("stopping") => state["Running"] = true.into(),
        // It has just exited, and Podman is yet to apply its policy.
        Some("stopped") => state["Restarting"] = restarts.into(),
        _ => {}
    }
    // Podman never clears this mark.
    if state["ExitCode"] != KILLED {
        state["OOMKilled"] = false.into();
    }
    rename_state(&mut state["Status"]);
}

fn rename_state(state: &mut Value) {
    match state.as_str() {
        Some("stopped" | "unknown") => *state = "exited".into(),
        Some("initialized" | "configured") => *state = "created".into(),
        _ => {}
    }
}

impl Docker {
    /// At boot, Docker starts only containers that have run before. Podman would start one that is only prepared, such
    /// as a restore's beside the live member, so there a container gets its policy with its first start.
    pub(super) fn policy_before_a_start(&self) -> RestartPolicy {
        policy(if self.is_podman { RestartPolicyNameEnum::NO } else { RestartPolicyNameEnum::ALWAYS })
    }

    /// Podman makes the missing source of a mount as it creates a container, and refuses it only at a start. So that an
    /// empty folder never stands in for a member's lost data, this refuses it first, as Docker would.
    pub(super) async fn check_mounts(&self, config: Option<&HostConfig>) -> Result<(), Error> {
        let mounts = config.filter(|_| self.is_podman).into_iter().flat_map(|config| config.mounts.iter().flatten());
        for source in mounts.filter_map(|mount| mount.source.as_deref()).filter(|source| *source != "/") {
            if !self.host_root().await?.has(source).await.map_err(std::io::Error::other)? {
                let message = format!("bind source path does not exist: {source}");
                return Err(Error::DockerResponseServerError { status_code: 400, message });
            }
        }
        Ok(())
    }

    /// All of the host's files.
    async fn host_root(&self) -> Result<Folder<'_>, Error> {
        let mount = strict_mount("/", super::helpers::MOUNT_POINT, false);
        Box::pin(self.folder("/", HostConfig { mounts: Some(vec![mount]), ..Default::default() })).await
    }

    /// Fails if the member of a host that shows no container may have one under the other engine. It would get a second.
    pub async fn check_other_engine(&self, has_data: bool) -> Result<(), Diagnostic> {
        let both = |what: &str, hint: String| {
            Err(Diagnostic::new(Code::Docker, format!("it has both Docker and Podman, and {what}")).hint(hint))
        };
        let choose = format!("choose Podman with `docker_socket: {PODMAN_SOCKET}`");
        if self.is_podman && (has_data || self.link.has_chosen_podman()) {
            let root = self.host_root().await.map_err(diagnostic)?;
            if !try_join_all(DOCKERD.map(|path| root.has(path))).await?.contains(&true) {
                return Ok(());
            }
            if self.link.has_chosen_podman() {
                return both("Docker's socket doesn't open", format!("start Docker, or {choose}"));
            }
            if root.read(DOCKERS_CONTAINERS, 4 << 10).await?.is_some_and(|entries| !entries.is_empty()) {
                return both(
                    "its member may be one of Docker's containers",
                    "delete Docker's containers, or uninstall it".to_owned(),
                );
            }
        } else if has_data
            && let Some(folder) = self.open_folder(PODMANS_CONTAINERS).await?
            && let Some(list) = folder.read_file("containers.json", 16 << 20).await?
            && String::from_utf8_lossy(&list).contains(r#""names":["etcd"]"#)
        {
            return both(
                "its member is a container of Podman's",
                format!("run `podman rm -f etcd quorate-snapshots` there, or {choose}"),
            );
        }
        Ok(())
    }

    /// Whether containers with the restart policy `always` return after a reboot.
    pub async fn starts_at_boot(&self) -> Result<bool, Diagnostic> {
        if self.is_podman && self.is_restart_unit_enabled.get().is_none() {
            if !self.host_root().await.map_err(diagnostic)?.has(&format!("{OWN_UNITS}/{WANTED_AT_BOOT}")).await? {
                return Ok(false);
            }
            let _ = self.is_restart_unit_enabled.set(());
        }
        Ok(true)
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
        if self.starts_at_boot().await? {
            return Ok(None);
        }
        let entry = Entry { path: WANTED_AT_BOOT.to_owned(), kind: Kind::Link(self.restart_unit().await?) };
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
    fn a_container_that_is_stopping_still_runs_and_an_old_lack_of_memory_is_forgotten() {
        let mut container =
            json!({"State": {"Status": "stopping", "Running": false, "OOMKilled": true, "ExitCode": 0}});
        as_docker_would(&mut container);
        assert_eq!((&container["State"]["Running"], &container["State"]["OOMKilled"]), (&json!(true), &json!(false)));
    }

    #[test]
    fn every_state_of_podmans_can_be_read() {
        for state in "unknown configured created initialized running stopped paused exited removing stopping".split(' ')
        {
            let (mut list, mut one) = (json!([{"State": state}]), json!({"State": {"Status": state}}));
            as_docker_would(&mut list);
            as_docker_would(&mut one);
            serde_json::from_value::<Vec<ContainerSummary>>(list).unwrap();
            serde_json::from_value::<ContainerInspectResponse>(one).unwrap();
        }
    }
}
