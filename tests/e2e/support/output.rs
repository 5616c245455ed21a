//! Runs commands with a deadline, and asserts on what they print.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::DEADLINE;

/// What a command printed.
#[derive(Clone, Debug, Default)]
pub struct Output {
    pub command: String,
    /// `None` if a signal ended it, or if it is still running.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    open_pipes: usize,
}

impl std::fmt::Display for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}\nexit: {:?}\n--- stdout\n{}--- stderr\n{}", self.command, self.code, self.stdout, self.stderr)
    }
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit {code} from {self}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    pub fn has(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// On stdout or stderr.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.has(text), "expected {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.has(text), "didn't expect {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self}"))
    }
}

/// A command that runs in the background. Dropping it kills it.
pub struct Running {
    child: Child,
    output: Arc<(Mutex<Output>, Condvar)>,
    readers: Vec<JoinHandle<()>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let output = Output { command: format!("{command:?}"), open_pipes: 2, ..Output::default() };
        let output = Arc::new((Mutex::new(output), Condvar::new()));
        let read = |mut pipe: Box<dyn Read + Send>, field: fn(&mut Output) -> &mut String| {
            let shared = Arc::clone(&output);
            std::thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                    field(&mut shared.0.lock().unwrap()).push_str(&String::from_utf8_lossy(&buffer[..length]));
                    shared.1.notify_all();
                }
                shared.0.lock().unwrap().open_pipes -= 1;
                shared.1.notify_all();
            })
        };
        let readers = vec![
            read(Box::new(child.stdout.take().unwrap()), |output| &mut output.stdout),
            read(Box::new(child.stderr.take().unwrap()), |output| &mut output.stderr),
        ];
        Self { child, output, readers }
    }

    /// Blocks until the output so far meets `condition`. Returns false if the command ends first.
    #[track_caller]
    pub fn until(&self, condition: impl Fn(&Output) -> bool) -> bool {
        let is_pending = |output: &mut Output| !condition(output) && output.open_pipes > 0;
        let (output, wait) =
            self.output.1.wait_timeout_while(self.output.0.lock().unwrap(), DEADLINE, is_pending).unwrap();
        let output = {
            let copy = output.clone();
            drop(output);
            copy
        };
        assert!(!wait.timed_out(), "gave up waiting for {output}");
        condition(&output)
    }

    /// Blocks until the command has printed `text`.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        assert!(self.until(|output| output.has(text)), "expected {text:?} from {}", self.output.0.lock().unwrap());
    }

    pub fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes its input and waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        drop(self.child.stdin.take());
        self.until(|_| false);
        let began = Instant::now();
        while self.child.try_wait().unwrap().is_none() {
            assert!(began.elapsed() < DEADLINE, "gave up waiting for {}", self.output.0.lock().unwrap());
            std::thread::sleep(Duration::from_millis(2));
        }
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());
        Output { code: self.child.wait().unwrap().code(), ..self.output.0.lock().unwrap().clone() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
