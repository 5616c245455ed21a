//! A data folder, real servers on loopback ports, and ways to read all that they hold.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Output, Running, eventually};

/// `etcd_version`, as etcdctl's JSON spells it.
const VERSION_KEY: &str = "ZXRjZF92ZXJzaW9u";

pub struct Member {
    pub root: tempfile::TempDir,
    pub bin: PathBuf,
    pub name: String,
    pub peer_url: String,
    pub cluster: String,
}

pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

impl Member {
    /// `lab_args` choose the lab's folder of programs.
    pub fn new(lab_args: &[&str]) -> Self {
        let mut lab = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab"));
        let bin = Running::start(lab.arg("bin-dir").args(lab_args)).finish().ok().stdout.trim().into();
        let root = tempfile::Builder::new().prefix("quorate-migrate $x ").tempdir().unwrap();
        let peer_url = format!("http://{}", free_address());
        Self { root, bin, name: "one".into(), cluster: format!("one={peer_url}"), peer_url }
    }

    pub fn data(&self) -> PathBuf {
        self.root.path().join("data")
    }

    pub fn stamp(&self) -> String {
        std::fs::read_to_string(self.data().join("version.txt")).unwrap()
    }

    /// Oldest first.
    pub fn releases(&self) -> Vec<String> {
        let programs = names(&self.bin);
        let mut releases: Vec<_> =
            programs.iter().filter_map(|name| Some(name.strip_prefix("etcd-")?.to_owned())).collect();
        releases.sort_by_key(|it| it.split('.').map(|number| number.parse::<u32>().unwrap()).collect::<Vec<_>>());
        releases
    }

    /// The newest release of a line, such as `3.4`.
    pub fn release(&self, line: &str) -> String {
        let newest = self.releases().into_iter().rfind(|release| release.starts_with(&format!("{line}.")));
        newest.unwrap_or_else(|| panic!("the lab has no etcd {line}"))
    }

    pub fn command(&self, line: &str, storage: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_quorate"));
        command.env_clear().env("DO_NOT_MOVE_BINARIES", "true").env("ETCD_NAME", &self.name);
        command.env("DATA_DIRECTORY", self.data()).env("TARGET_VERSION", self.release(line));
        command.env("TARGET_STORAGE", storage).args(["migrate", "-v", "--bin-dir"]).arg(&self.bin);
        command
    }

    #[track_caller]
    pub fn migrate(&self, line: &str, storage: &str, args: &[&str]) -> Output {
        let output = Running::start(self.command(line, storage).args(args)).finish();
        assert!(!self.data().join("migrate.work").exists(), "{output}");
        output
    }

    pub fn launch(&self, line: &str, data: &Path) -> Etcd {
        let address = free_address();
        let mut command = Command::new(self.bin.join(format!("etcd-{}", self.release(line))));
        command.env_clear().env("ETCD_ENABLE_V2", "true").arg("--data-dir").arg(data);
        command.args(["--name", &self.name, "--initial-cluster", &self.cluster]);
        for (flag, url) in [("client", format!("http://{address}")), ("peer", self.peer_url.clone())] {
            let initial = if flag == "peer" { "initial-" } else { "" };
            command.args([format!("--listen-{flag}-urls={url}"), format!("--{initial}advertise-{flag}-urls={url}")]);
        }
        let etcdctl = self.bin.join(format!("etcdctl-{}", self.release("3.4")));
        Etcd { server: Running::start(&mut command), address, etcdctl, line: line.into() }
    }

    pub fn start(&self, line: &str) -> Etcd {
        self.launch(line, &self.data()).ready()
    }

    /// Makes the folder as a manifest would, fills it, and returns what it holds.
    pub fn seeded(&self, line: &str) -> Value {
        self.migrate(line, "etcd3", &[]).ok().says("was empty");
        let etcd = self.start(line);
        etcd.fill();
        etcd.contents_then_stop()
    }

    /// The command lines of processes that name this member's folder.
    pub fn processes(&self) -> Vec<String> {
        let lines =
            names(Path::new("/proc")).into_iter().filter_map(|id| std::fs::read(format!("/proc/{id}/cmdline")).ok());
        let lines = lines.map(|line| String::from_utf8_lossy(&line).into_owned());
        lines.filter(|line| line.contains(self.root.path().to_str().unwrap())).collect()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.processes().is_empty(), "left running: {:?}", self.processes());
    }
}

pub fn names(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A checksum of each file beneath a folder.
pub fn checksums(folder: &Path) -> BTreeMap<PathBuf, u32> {
    let of = |name: String| match folder.join(&name) {
        path if path.is_dir() => {
            checksums(&path).into_iter().map(|(it, sum)| (Path::new(&name).join(it), sum)).collect()
        }
        path => {
            let sum = Running::start(Command::new("cksum").arg(path)).finish().ok().stdout;
            vec![(name.into(), sum.split(' ').next().unwrap().parse().unwrap())]
        }
    };
    names(folder).into_iter().flat_map(of).collect()
}

pub struct Etcd {
    pub server: Running,
    address: String,
    etcdctl: PathBuf,
    line: String,
}

impl Etcd {
    pub fn ready(self) -> Self {
        eventually("etcd serves at its own version", || {
            let version = self.http("GET", "/version", "").unwrap_or_default();
            version["etcdcluster"] == format!("{}.0", self.line) && self.ctl(&["get", "x"], "").code == Some(0)
        });
        self
    }

    pub fn ctl(&self, args: &[&str], input: &str) -> Output {
        let mut command = Command::new(&self.etcdctl);
        command.env_clear().args(["--endpoints", &self.address, "--command-timeout=30s", "-w", "json"]).args(args);
        let mut running = Running::start(&mut command);
        running.send(input);
        running.finish()
    }

    pub fn http(&self, method: &str, path: &str, form: &str) -> Option<Value> {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).ok()?, String::new());
        stream.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
        let headers = format!("Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}", form.len());
        stream.write_all(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{form}").as_bytes()).ok()?;
        stream.read_to_string(&mut reply).ok()?;
        serde_json::from_str(reply.split_once("\r\n\r\n")?.1).ok()
    }

    /// More keys than one page holds, a large value, odd text, a deleted key and two leases.
    pub fn fill(&self) {
        for batch in 0..11 {
            let puts: Vec<_> = (0..100).map(|index| format!("put /registry/pods/{batch}/{index} v{index}")).collect();
            self.ctl(&["txn"], &format!("\n{}\n\n\n", puts.join("\n"))).ok();
        }
        self.ctl(&["put", "/large"], &"x".repeat(1 << 20)).ok();
        self.ctl(&["put", "/odd/é ?#%41+&", "a&b=c+%20\n\"é\""], "").ok();
        self.ctl(&["del", "/registry/pods/0/0"], "").ok();
        for (key, ttl) in [("/registry/events/a", "5000"), ("/registry/events/b", "9000")] {
            let lease = self.ctl(&["lease", "grant", ttl], "").ok().json()["ID"].as_i64().unwrap();
            self.ctl(&["put", key, "event", "--lease", &format!("{lease:x}")], "").ok();
        }
    }

    /// Each v3 key with its value, revisions and lease, and the time that the lease was granted for.
    pub fn contents(&self) -> Value {
        let mut pairs = self.ctl(&["get", "", "--from-key"], "").ok().json()["kvs"].as_array().unwrap().clone();
        pairs.retain(|pair| pair["key"] != VERSION_KEY);
        for pair in &mut pairs {
            if let Some(lease) = pair["lease"].as_i64() {
                pair["ttl"] =
                    self.ctl(&["lease", "timetolive", &format!("{lease:x}")], "").ok().json()["granted-ttl"].take();
            }
        }
        json!(pairs)
    }

    /// Each v2 key with its value and TTL.
    pub fn v2_contents(&self) -> BTreeMap<String, (String, Option<u64>)> {
        let mut pending = vec![self.http("GET", "/v2/keys/?recursive=true&quorum=true", "").unwrap()["node"].take()];
        let mut keys = BTreeMap::new();
        while let Some(node) = pending.pop() {
            pending.extend(node["nodes"].as_array().cloned().unwrap_or_default());
            if let Some(value) = node["value"].as_str() {
                keys.insert(node["key"].as_str().unwrap().into(), (value.into(), node["ttl"].as_u64()));
            }
        }
        keys
    }

    pub fn contents_then_stop(self) -> Value {
        let contents = self.contents();
        self.stop();
        contents
    }

    pub fn stop(self) {
        self.server.signal(Signal::TERM);
        self.server.finish();
    }
}
