//! What a run tells and asks whoever started it.

use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic, Secret};
use quorate_core::planner::Question;
use tokio::sync::watch;

pub trait Ui: Send + Sync {
    fn tell(&self, event: Event);

    /// The warnings that it has been told.
    fn warnings(&self) -> Vec<String>;

    /// Blocks until the operator agrees, or returns the refusal.
    fn confirm(&self, question: &Question) -> Result<(), Diagnostic>;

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

impl Ui for Unattended {
    fn tell(&self, event: Event) {
        quorate_adapters::util::lock(&self.warnings).extend(event.warning().map(str::to_owned));
    }

    fn warnings(&self) -> Vec<String> {
        quorate_adapters::util::lock(&self.warnings).clone()
    }

    fn confirm(&self, _: &Question) -> Result<(), Diagnostic> {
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
pub fn transfer(ui: &dyn Ui, what: String) -> impl Fn(u64, u64) + Send + Sync {
    struct Transfer<'a>(&'a dyn Ui, String);
    impl Drop for Transfer<'_> {
        fn drop(&mut self) {
            self.0.tell(Event::TransferEnded(&self.1));
        }
    }
    let transfer = Transfer(ui, what);
    move |done, total| {
        let Transfer(ui, what) = &transfer;
        ui.tell(Event::Transfer(what, done, total));
    }
}

/// Runs `work` to its end, unless the operator interrupts first.
pub async fn unless_interrupted<T>(ui: &dyn Ui, work: impl Future<Output = T>) -> Result<T, Diagnostic> {
    let mut interruption = ui.interruption();
    let interrupted = async { interruption.wait_for(|stop| *stop).await.is_ok() };
    tokio::select! {
        biased;
        true = interrupted => Err(Diagnostic::new(Code::Interrupted, "interrupted")),
        done = work => Ok(done),
    }
}
