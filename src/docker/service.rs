//! An etcd that systemd runs. While its cluster is adopted, it stands in for the member's old container.
//!
//! A stop also gives its unit a condition that can never hold. From then on only the run that stopped it still lists it,
//! to put it back if the new container fails. Any later run finds it gone, and gives the member a container.

use std::collections::BTreeMap;

use quorate_adapters::util::{lock, shell_word};
use quorate_core::model::{Code, Container, Diagnostic, Ending, Installed, Maker, Run, Secret, Slot};

use super::{Docker, Listing, Vitals};
use crate::link::Link;

const PROPERTIES: &str =
    "LoadState,ActiveState,SubState,MainPID,NRestarts,ExecMainStatus,DropInPaths,Environment,EnvironmentFiles";
const PREFIX: &str = "systemd";
const LARGEST_FILE: u64 = 1 << 20;

pub struct Service {
    link: Link,
    pub unit: String,
}

/// What systemd says of a unit, and the kernel of its process.
pub struct ServiceState {
    lines: Vec<(String, String)>,
    pub vitals: Vitals,
    /// Whether it can never start.
    pub is_retired: bool,
}

impl Service {
    fn drop_in(&self) -> (String, String) {
        let folder = format!("/etc/systemd/system/{}.d", self.unit);
        (format!("{folder}/quorate.conf"), folder)
    }

    /// Unlike a mask, the condition holds wherever the unit's file is, and outlasts a tool that writes that file again.
    pub fn script_to_retire(&self) -> String {
        let (unit, (file, folder)) = (&self.unit, self.drop_in());
        let write = format!("mkdir -p {folder} && printf \"[Unit]\\nConditionPathExists=!{file}\\n\" >{file}");
        format!("{write} && systemctl daemon-reload && systemctl disable --now {unit}")
    }

    pub fn script_to_start(&self) -> String {
        let (unit, (file, _)) = (&self.unit, self.drop_in());
        format!(
            "rm -f {file} && systemctl daemon-reload && systemctl enable {unit} && systemctl start --no-block {unit}"
        )
    }

    /// Runs one of those as root, if the account is that or may use sudo. Its state says whether that worked.
    pub async fn try_as_root(&self, script: &str) {
        let script = shell_word(script);
        let line = format!("if [ \"$(id -u)\" = 0 ]; then sh -c {script}; else sudo -n sh -c {script}; fi");
        self.link.run(&format!("sh -c {}", shell_word(&line))).await;
    }

    pub async fn state(&self) -> Result<ServiceState, Diagnostic> {
        let unit = &self.unit;
        let script = format!(
            "command -v systemctl >/dev/null && test -d /run/systemd/system || exec echo LoadState=not-found; \
             systemctl show -p {PROPERTIES} {unit}; echo Machine=$(cat /etc/machine-id); \
             p=/proc/$(systemctl show -p MainPID {unit} | cut -d= -f2); \
             grep \"^[UG]id:\" $p/status | tr : =; tr \"\\0\" \"\\n\" <$p/cmdline | sed s/^/Word=/"
        );
        let said = self.link.run(&format!("sh -c {}", shell_word(&script))).await.unwrap_or_default();
        ServiceState::parse(&said, &self.drop_in().0)
            .ok_or_else(|| Diagnostic::new(Code::Unreachable, format!("systemd can't be asked about {unit}")))
    }
}

impl ServiceState {
    fn parse(text: &str, drop_in: &str) -> Option<Self> {
        let lines = text.lines().filter_map(|line| line.split_once('='));
        let lines: Vec<_> = lines.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let value = |wanted: &str| lines.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
        let number = |name| value(name).and_then(|text| text.parse().ok()).unwrap_or_default();
        let run = match (value("ActiveState"), value("SubState")) {
            (_, Some("auto-restart")) => Run::Crashing,
            (Some("inactive" | "failed") | None, _) => Run::Stopped,
            _ => Run::Running,
        };
        let (restarts, exit_code) = (number("NRestarts"), number("ExecMainStatus"));
        let vitals = Vitals { run, restarts, exit_code, is_out_of_memory: false, is_paused: false, started: None };
        let is_barred = value("LoadState")? != "loaded" || value("DropInPaths").is_some_and(|it| it.contains(drop_in));
        Some(Self { vitals, is_retired: is_barred && run == Run::Stopped, lines })
    }

    fn values<'s>(&'s self, wanted: &'s str) -> impl Iterator<Item = &'s str> {
        self.lines.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }

    /// Its variables are left out, since only Docker may be able to read their files.
    fn describe(&self, id: String, unit: &str) -> Installed {
        let number = |name| self.values(name).flat_map(str::split_whitespace).next().unwrap_or_default();
        Installed {
            id,
            image: unit.to_owned(),
            words: self.values("Word").map(str::to_owned).collect(),
            env: BTreeMap::new(),
            mounts: Vec::new(),
            user: format!("{}:{}", number("Uid"), number("Gid")),
            nano_cpus: None,
            memory: None,
            run: self.vitals.run,
            ending: Ending::AlwaysRestarts,
            maker: Maker::Systemd,
        }
    }
}

/// The assignments in one of systemd's environment files. It expands nothing in them.
fn assignments(text: &str) -> impl Iterator<Item = (String, Secret)> + use<> {
    let text = text.replace("\\\n", "");
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    let pairs = lines.filter_map(|line| line.split_once('=')).map(|(name, value)| {
        let value = value.trim();
        let unquoted = value.starts_with(['"', '\'']).then(|| shlex::split(value)).flatten();
        (name.trim().to_owned(), Secret::new(unquoted.map_or_else(|| value.to_owned(), |words| words.join(" "))))
    });
    pairs.collect::<Vec<_>>().into_iter()
}

impl Docker {
    /// What the state folder calls a service. The machine's id tells it from that of a later system on the same host.
    fn service_id(&self, unit: &str, state: &ServiceState) -> Option<String> {
        let host = lock(&self.tenant).as_ref()?.host.clone();
        Some(format!("{PREFIX} {unit} {} {host}", state.values("Machine").next()?))
    }

    fn service_of(&self, id: &str) -> Option<Service> {
        let host = lock(&self.tenant).as_ref()?.host.to_string();
        let [PREFIX, unit, _, on] = id.split(' ').collect::<Vec<_>>()[..] else { return None };
        (on == host).then(|| Service { link: self.link.clone(), unit: unit.to_owned() })
    }

    /// The service that the last listing showed in a slot. It asks nothing.
    pub fn service_in(&self, slot: Slot) -> Option<Service> {
        let id = lock(&self.seen).containers.get(&slot)?.0.clone();
        self.service_of(&id)
    }

    /// Keeps the current service in this run's listings, even once it is retired.
    pub fn keep_service(&self) {
        lock(&self.seen).service = Some(Slot::Current);
    }

    /// Adds an adopted service to a listing of containers.
    pub(super) async fn list_service(&self, listing: &mut Listing) -> Result<(), Diagnostic> {
        let (adopted, kept) = (lock(&self.adopted).clone(), lock(&self.seen).service);
        let slot = kept.unwrap_or(Slot::Current);
        let own = adopted.into_iter().find_map(|(id, identity)| Some((self.service_of(&id)?, id, identity)));
        let Some((service, id, identity)) = own.filter(|_| !listing.installed.contains_key(&slot)) else {
            return Ok(());
        };
        let state = service.state().await?;
        if kept.is_none() && (state.is_retired || self.service_id(&service.unit, &state).as_ref() != Some(&id)) {
            return Ok(());
        }
        if slot == Slot::Current {
            (listing.vitals, listing.incarnation) = (Some(state.vitals), state.values("MainPID").collect());
        }
        let (run, restarts_itself) = (state.vitals.run, !state.is_retired);
        listing.members.insert(slot, Container { identity, run, restarts_itself, is_drained: false });
        listing.installed.insert(slot, state.describe(id, &service.unit));
        Ok(())
    }

    /// A unit that is running, with all of its settings.
    pub async fn find_service(&self, unit: &str) -> Result<Option<Installed>, Diagnostic> {
        let service = Service { link: self.link.clone(), unit: unit.to_owned() };
        // An account with no shell can't show one, and couldn't stop it either.
        let Some(state) = service.state().await.ok().filter(|it| it.vitals.run == Run::Running) else {
            return Ok(None);
        };
        let Some(id) = self.service_id(unit, &state) else { return Ok(None) };
        let mut installed = state.describe(id, unit);
        let stated = state.values("Environment").filter_map(shlex::split).flatten();
        installed
            .env
            .extend(stated.filter_map(|it| it.split_once('=').map(|(name, value)| (name.into(), Secret::new(value)))));
        for file in state.values("EnvironmentFiles") {
            let path = file.rsplit_once(" (ignore_errors").map_or(file, |(path, _)| path);
            installed.env.extend(assignments(&self.host_file(path).await?.unwrap_or_default()));
        }
        Ok(Some(installed))
    }

    /// A small text file of the host's, whoever owns it.
    pub async fn host_file(&self, path: &str) -> Result<Option<String>, Diagnostic> {
        let resolved = self.link.run(&format!("readlink -f -- {}", shell_word(path))).await.unwrap_or_default();
        let path = resolved.lines().next().unwrap_or(path);
        let Some((parent, name)) = path.rsplit_once('/') else { return Ok(None) };
        let Some(folder) = self.open_folder(parent).await? else { return Ok(None) };
        Ok(folder.read_file(name, LARGEST_FILE).await?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_environment_file_is_read_as_systemd_reads_it() {
        let text = "# A=0\n A = 1 \r\n;B=0\nB=\"x $y\"\nC='a=b'\nD=one,\\\ntwo\nE=it's\nnothing\n";
        let read: Vec<_> = assignments(text).map(|(name, value)| format!("{name}={}", value.expose())).collect();
        assert_eq!(read, ["A=1", "B=x $y", "C=a=b", "D=one,two", "E=it's"]);
    }

    #[test]
    fn a_service_is_retired_only_once_it_is_stopped_and_barred() {
        let is_retired = |text: &str| ServiceState::parse(&text.replace(' ', "\n"), "/q.conf").map(|it| it.is_retired);
        assert_eq!(is_retired("LoadState=loaded ActiveState=inactive DropInPaths="), Some(false));
        assert_eq!(is_retired("LoadState=loaded ActiveState=deactivating DropInPaths=/q.conf"), Some(false));
        assert_eq!(is_retired("LoadState=loaded ActiveState=failed DropInPaths=/q.conf"), Some(true));
        assert_eq!(is_retired("LoadState=not-found"), Some(true));
        assert_eq!(is_retired("Machine=1"), None);
    }
}
