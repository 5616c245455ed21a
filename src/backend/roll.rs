//! Runs the operator's command on a host, and waits out any reboot that it causes.
//!
//! `reboot` returns before the host goes down, and a member that is about to stop looks healthy. So the step ends only
//! once the host has booted anew, or has shown for a while no sign of going down.

use std::time::Duration;

use futures_util::future::try_join_all;
use quorate_adapters::util::shell_word;
use quorate_core::engine::Event;
use quorate_core::model::{Access, Code, Diagnostic, HostId};
use quorate_core::planner::{HostCommand, Purpose, Task};
use tokio::time::{Instant, sleep, timeout};

use super::Hosts;
use crate::link::Link;
use crate::session::unless_interrupted;
use crate::ssh;

/// Prints what tells one boot from the next, and a second line if a shutdown is scheduled or under way, or a roll's
/// command still runs. A container shares its machine's boot id, so the time at which its first process started is added.
const PROBE: &str = "sh -c 'echo $(cat /proc/sys/kernel/random/boot_id) $(cut -d \" \" -f 22 /proc/1/stat); \
    ls /run/systemd/shutdown/scheduled /run/nologin; systemctl is-system-running | grep stopping; \
    grep -ls \"[q]uorate-roll-command\" /proc/[0-9]*/cmdline'";
/// A command outlives a roll that is killed. This name in the list of processes shows it to the next run.
const MARKED_SHELL: &str = r#"sh -c '"$SHELL" -c "$1"; exit' quorate-roll-command"#;
const PROBE_TIME: Duration = Duration::from_secs(10);
const ASK_EVERY: Duration = Duration::from_millis(500);
/// How long a host is watched for such signs, after any command and after one that may have asked for a reboot.
const SHORT_WATCH: Duration = Duration::from_secs(2);
const LONG_WATCH: Duration = Duration::from_secs(30);
const REBOOT_WORDS: [&str; 4] = ["reboot", "shutdown", "kexec", "init 6"];
const LONGEST_LINE: usize = 4096;

struct Boot {
    id: String,
    end: End,
}

/// How near a boot's end is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    NotInSight,
    Scheduled,
    /// Any other sign. systemd makes `/run/nologin` five minutes before a scheduled shutdown.
    Soon,
}

async fn probe(link: &Link) -> Result<Boot, Diagnostic> {
    let said = timeout(PROBE_TIME, link.run(PROBE)).await.ok().flatten();
    let said = said.ok_or_else(|| Diagnostic::new(Code::Unreachable, "the host doesn't answer"))?;
    // A login script may print lines of its own first.
    let mut lines = said.lines().skip_while(|line| line.split('-').count() != 5);
    let id = lines.next().ok_or_else(|| Diagnostic::new(Code::Command, "its account can't run commands"))?;
    let ends = lines.map(|sign| if sign.ends_with("/scheduled") { End::Scheduled } else { End::Soon });
    Ok(Boot { id: id.to_owned(), end: ends.max().unwrap_or(End::NotInSight) })
}

impl Hosts<'_> {
    pub(super) async fn run_command(&self, task: &Task, id: &HostId) -> Result<(), Diagnostic> {
        let (hosts, ui) = (&self.session.hosts, &*self.session.ui);
        let node = self.session.target.spec.nodes.iter().find(|node| node.access.id() == *id);
        let (Some(node), Some(command)) = (node, &self.goal.command) else {
            return Err(Diagnostic::new(Code::Internal, format!("there is no command for {id}")));
        };
        let neighbours = hosts.get(id)?.running_neighbours();
        hosts.get(id)?.check_whole(&neighbours).await?;
        self.check_none_is_going_down(task).await?;
        let session = hosts.dial(&node.access).await?;
        let before = probe(&Link::Ssh(session.clone())).await?;
        // The command may restart Docker. The other hosts' locks keep other runs out meanwhile.
        hosts.disconnect(id).await;

        let show = |line: &[u8]| {
            ui.tell(Event::Note(&format!("{} | {}", task.member, String::from_utf8_lossy(line).trim_end())));
        };
        let mut rest = Vec::new();
        let line = format!("{MARKED_SHELL} {}", shell_word(command.line.expose()));
        let exit_code = session.stream(&line, |bytes| {
            rest.extend_from_slice(bytes);
            while let Some(end) =
                rest.iter().position(|byte| *byte == b'\n').or((rest.len() > LONGEST_LINE).then_some(LONGEST_LINE))
            {
                show(rest.drain(..=end).as_slice());
            }
        });
        // A shutdown ends the shell with a signal, or the connection.
        let exit_code = exit_code.await?.filter(|code| ![128 + 1, 128 + 9, 128 + 15].contains(code));
        if !rest.is_empty() {
            show(&rest);
        }
        if let Some(code @ 1..) = exit_code {
            return Err(Diagnostic::new(Code::Command, format!("the command exited with {code}")));
        }

        let may_reboot = exit_code.is_none() || REBOOT_WORDS.iter().any(|word| command.line.expose().contains(word));
        let watch = if may_reboot { LONG_WATCH } else { SHORT_WATCH };
        let waiting = Box::pin(self.await_host(task, (&node.access, session), &before, (command, watch)));
        if !unless_interrupted(ui, waiting).await?? && exit_code.is_none() {
            return Err(Diagnostic::new(Code::Command, "the command was cut off, and the host didn't reboot"));
        }
        // The wait is here, so that nothing slow comes between the next host's quorum check and its command.
        let (host, deadline) = (hosts.get(id)?, Instant::now() + self.session.run_options.timeout());
        let recovering = async {
            while host.check_whole(&neighbours).await.is_err() && Instant::now() < deadline {
                sleep(ASK_EVERY).await;
            }
        };
        unless_interrupted(ui, Box::pin(recovering)).await
    }

    /// A roll that was cut short may have left its command running or a reboot pending, and so may anybody else.
    /// A restart takes moments, so a shutdown that is hours away doesn't hold it up.
    pub(super) async fn check_none_is_going_down(&self, task: &Task) -> Result<(), Diagnostic> {
        let is_in_the_way =
            |boot: Boot| boot.end >= if task.takes_a_member_down() { End::Soon } else { End::Scheduled };
        let mut hosts = self.session.hosts.working();
        hosts.retain(|(id, _)| task.purpose == Purpose::Roll || task.host.as_ref() != Some(id));
        let checks = hosts.iter().map(async |(id, host)| {
            // An account that may only reach Docker can't be asked.
            if probe(&host.link).await.is_ok_and(is_in_the_way) {
                let message = format!("{id} is about to shut down, or still runs a roll's command");
                return Err(Diagnostic::new(Code::Quorum, message)
                    .hint("wait until that is over, or call a shutdown off with `shutdown -c`"));
            }
            Ok(())
        });
        try_join_all(checks).await.map(drop)
    }

    /// Returns, once the host's Docker answers again, whether it has rebooted.
    async fn await_host(
        &self,
        task: &Task,
        (access, session): (&Access, ssh::Session),
        before: &Boot,
        (command, watch): (&HostCommand, Duration),
    ) -> Result<bool, Diagnostic> {
        let (hosts, began) = (&self.session.hosts, Instant::now());
        let (mut session, mut calm_since) = (Some(session), began);
        loop {
            let asking = async {
                let open = match session.take() {
                    Some(open) => open,
                    None => hosts.dial(access).await?,
                };
                let boot = probe(&Link::Ssh(open.clone())).await?;
                session = Some(open);
                Ok::<_, Diagnostic>(boot)
            };
            let (what, why_not) = match asking.await {
                Err(diagnostic) if diagnostic.code == Code::HostKey => return Err(diagnostic),
                Ok(boot)
                    if boot.id != before.id
                        || (boot.end == End::NotInSight && !command.must_reboot && calm_since.elapsed() >= watch) =>
                {
                    match hosts.reconnect(access).await {
                        Ok(_) => return Ok(boot.id != before.id),
                        Err(diagnostic) => ("its Docker is starting", Some(diagnostic)),
                    }
                }
                Ok(boot) if boot.end != End::NotInSight || command.must_reboot => {
                    calm_since = Instant::now();
                    ("its host is about to reboot", Some(Diagnostic::new(Code::Timeout, "it hasn't rebooted")))
                }
                Ok(_) => ("its host may be about to reboot", None),
                Err(diagnostic) => {
                    calm_since = Instant::now();
                    ("its host is away", Some(diagnostic))
                }
            };
            if let Some(why_not) = why_not.filter(|_| began.elapsed() > command.reboot_timeout) {
                let message = format!("its host isn't back after {}s", command.reboot_timeout.as_secs());
                return Err(Diagnostic::new(Code::Timeout, message).because([why_not]));
            }
            if began.elapsed() > SHORT_WATCH {
                self.session.ui.tell(Event::Waiting(task, what));
            }
            sleep(ASK_EVERY).await;
        }
    }
}
