//! What a run tells and asks whoever started it.

use tokio::sync::watch;
use quorate_core::model::{Code, Secret, Trouble};
use quorate_core::engine::Event;
use quorate_core::planner::Question;

pub trait Operator: Send + Sync {
    fn tell(&self, event: Event);

    /// The warnings that it has been told.
    fn warnings(&self) -> Vec<String>;

    /// Blocks until the operator agrees, or returns the refusal.
    fn confirm(&self, question: &Question) -> Result<(), Trouble>;

    /// Blocks for a key's passphrase. `None` means that nobody can be asked.
    fn passphrase(&self, prompt: &str) -> Option<Secret>;

    /// Turns true when the run should stop at its next safe point.
    fn interruption(&self) -> watch::Receiver<bool>;
}

/// A program that calls the library. Its call is its consent.
#[derive(Default)]
pub struct Unattended {
    warnings: std::sync::Mutex<Vec<String>>,
}

impl Operator for Unattended {
    fn tell(&self, event: Event) {
        quorate_adapters::util::lock(&self.warnings).extend(event.warning().map(str::to_owned));
    }

    fn warnings(&self) -> Vec<String> {
        quorate_adapters::util::lock(&self.warnings).clone()
    }

    fn confirm(&self, _: &Question) -> Result<(), Trouble> {
        Ok(())
    }

    fn passphrase(&self, _: &str) -> Option<Secret> {
        None
    }

    fn interruption(&self) -> watch::Receiver<bool> {
        watch::channel(false).1
    }
}

/// A function that tells a transfer's progress. The transfer begins with its first call, and ends when it is dropped.
pub fn transfer(operator: &dyn Operator, what: String) -> impl Fn(u64, u64) + Send + Sync {
    struct Transfer<'a>(&'a dyn Operator, String);
    impl Drop for Transfer<'_> {
        fn drop(&mut self) {
            self.0.tell(Event::TransferEnded(&self.1));
        }
    }
    let transfer = Transfer(operator, what);
    move |done, total| {
        let Transfer(operator, what) = &transfer;
        operator.tell(Event::Transfer(what, done, total));
    }
}

/// Runs `work` to its end, unless the operator interrupts first.
pub async fn unless_interrupted<T>(operator: &dyn Operator, work: impl Future<Output = T>) -> Result<T, Trouble> {
    let mut interruption = operator.interruption();
    let interrupted = async { interruption.wait_for(|stop| *stop).await.is_ok() };
    tokio::select! {
        biased;
        true = interrupted => Err(Trouble::new(Code::Interrupted, "interrupted")),
        done = work => Ok(done),
    }
}
