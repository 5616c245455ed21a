//! Takes the hosts' locks, and makes sure before each step that they are still ours.

use futures_util::future::join_all;

use super::{Event, Fleet};
use crate::model::{Code, HostId, Trouble};

/// Who is running Quorate, for locks and records.
pub fn signature() -> String {
    let machine = whoami::fallible::hostname().unwrap_or_else(|_| "an unknown machine".to_owned());
    let now = jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M:%S UTC");
    format!("{}@{machine} (process {}, {now})", whoami::username(), std::process::id())
}

impl Fleet<'_> {
    /// Locks each of these hosts that can be and isn't yet. Returns whether there were any, so that the caller looks again.
    pub(super) async fn lock_hosts(&self, hosts: &[HostId]) -> Result<bool, Trouble> {
        let unlocked = self.working().into_iter().filter(|(id, host)| hosts.contains(id) && host.lock().is_none());
        let unlocked: Vec<_> = unlocked.filter_map(|(id, host)| Some((host.etcd_image()?, id, host))).collect();
        let Some((image, _, first)) = unlocked.first() else { return Ok(false) };
        let holder = &signature();
        // Of two runs that start together, the one that loses the first host asks for no other.
        let mut reserved = match first.docker.reserve_lock(image, holder).await {
            Err(trouble) if trouble.code == Code::Locked => return Err(trouble),
            result => Some(result),
        };
        let locking = unlocked.iter().map(|(image, id, host)| (image, id, host, reserved.take())).collect::<Vec<_>>();
        let results = join_all(locking.into_iter().map(|(image, id, host, reserved)| async move {
            let locking = async {
                let reserved = match reserved {
                    Some(reserved) => reserved,
                    None => host.docker.reserve_lock(image, holder).await,
                };
                host.docker.hold_lock(reserved?).await
            };
            match locking.await {
                Ok(held) => host.keep_lock(held),
                Err(trouble) if trouble.code == Code::Locked => return Err(trouble),
                Err(trouble) if trouble.code == Code::HostsNotReady => return Err(trouble.at(id)),
                Err(trouble) => drop(self.give_up(id, trouble.at("can't lock it"))),
            }
            host.forget_files();
            Ok(())
        }));
        results.await.into_iter().collect::<Result<(), _>>().map(|()| true)
    }

    /// Ends other runs' locks, given by host and holder.
    pub(super) async fn break_locks(&self, locked: &[(HostId, String)]) -> Result<(), Trouble> {
        for (id, holder) in locked {
            self.host(id)?.docker.break_lock().await?;
            self.operator.tell(Event::Warning(&format!("broke the lock of {holder}")));
        }
        Ok(())
    }

    /// Fails if the lock on this host, or with none on any host, was broken. A host that can't be asked has no say,
    /// but if none can be, the locks have gone with the connections.
    pub(super) async fn check_locks(&self, only: Option<&HostId>) -> Result<(), Trouble> {
        let mut locks = self.locks();
        locks.retain(|(id, _)| only.is_none_or(|only| id == only));
        let answers = join_all(
            locks
                .iter()
                .map(|(id, held)| async move { (id, async { self.host(id)?.docker.still_holds(held).await }.await) }),
        );
        let answers = answers.await;
        if let Some((id, _)) = answers.iter().find(|(_, answer)| *answer == Ok(false)) {
            return Err(Trouble::new(
                Code::LockLost,
                format!("this run's lock on {id} was broken, so it starts no further step"),
            )
            .hint("once the other run has ended, run the command again"));
        }
        match answers.first() {
            Some((_, Err(trouble))) if answers.iter().all(|(_, answer)| answer.is_err()) => Err(trouble.clone()),
            _ => Ok(()),
        }
    }
}
