//! Ways to change the operator's files and a host's sshd, and to read `doctor`'s report.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::{Lab, Output, Running, eventually};

const DOCKER_PROXY: &str = r"
use IO::Socket::UNIX;
umask 0;
my $listener = IO::Socket::UNIX->new(Local => $ARGV[0], Listen => 64);
while (my $client = $listener->accept) {
    next if fork;
    my $docker = IO::Socket::UNIX->new(Peer => q(/run/docker.sock));
    my ($from, $to) = fork() ? ($client, $docker) : ($docker, $client);
    while (sysread $from, $_, 65536) {
        if ($from == $docker) { STATEMENT }
        print $to $_;
    }
    shutdown $to, 1;
    exit;
}";

/// Writes a file, and the folders above it. One that opens with `#!` can be run.
pub fn write(path: impl AsRef<Path>, text: &str) {
    let path = path.as_ref();
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
    let mode = if text.starts_with("#!") { 0o700 } else { 0o600 };
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode)).unwrap();
}

pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

/// Text as a YAML scalar.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A path in the operator's `HOME`.
pub fn home(lab: &Lab, name: &str) -> PathBuf {
    Path::new(lab.fact("OPERATOR_HOME")).join(name)
}

/// The image that the lab's cluster files name.
pub fn image(lab: &Lab) -> String {
    format!("{}:v{}", lab.fact("REPOSITORY"), lab.fact("ETCD_VERSION"))
}

/// Writes a `cluster.yml` in which each host's node also has `keys`, with `top` as more top-level lines.
pub fn list_with(lab: &Lab, hosts: &[usize], keys: &str, top: &str) {
    lab.write_file(&format!("{}{top}\n", lab.file(hosts, "").replace("}\n", &format!(", {keys}}}\n"))));
}

/// Writes a `cluster.yml` with each of `nodes` as all the keys of a node.
pub fn list_nodes(lab: &Lab, nodes: &[String], settings: &str) {
    let nodes: Vec<_> = nodes.iter().map(|keys| format!("  - {{{keys}}}\n")).collect();
    lab.write_file(&lab.file(&[], settings).replace("nodes:\n", &format!("nodes:\n{}", nodes.concat())));
}

/// Runs Quorate with more variables.
#[track_caller]
pub fn quorate_with(lab: &Lab, variables: &[(&str, &str)], args: &[&str]) -> Output {
    // The lab would drop `SSH_AUTH_SOCK` from its own environment.
    let variables = variables.iter().map(|(name, value)| format!("{name}={value}"));
    Running::start(lab.command("env").args(variables).arg(Lab::QUORATE).args(args)).finish()
}

/// `PATH` for an operator who has programs of their own in `bin`.
pub fn path_with_bin(lab: &Lab) -> String {
    format!("{}:{}", lab.path("bin").display(), std::env::var("PATH").unwrap())
}

/// Starts Quorate on a terminal that doesn't echo, so that all that shows is what Quorate wrote.
pub fn start_unechoed(lab: &Lab, args: &str) -> Running {
    let line = format!("stty rows 40 columns 160 -echo; exec \"$QUORATE\" {args}");
    let variables = [("QUORATE", Lab::QUORATE), ("TERM", "xterm"), ("SHELL", "/bin/sh"), ("PATH", &path_with_bin(lab))];
    Running::start(lab.command("script").args(["-qec", &line, "/dev/null"]).envs(variables))
}

/// Makes a key pair in the working folder, and returns its public line. A shell reads `options`.
pub fn make_key(lab: &Lab, name: &str, options: &str) -> String {
    lab.shell(&format!("ssh-keygen -q -t ed25519 -N '' {options} -f {name} && cat {name}.pub")).ok().stdout
}

/// Makes these the only keys that a host takes.
pub fn authorize(lab: &Lab, host: usize, lines: &str) {
    put(lab, host, "/home/lab/.ssh/authorized_keys", lines);
}

/// Writes a file on a host.
pub fn put(lab: &Lab, host: usize, path: &str, text: &str) {
    let mut writing = lab.start_on(host, &format!("cat >{path}"));
    writing.send(text);
    writing.finish().ok();
}

/// Makes these the only changes to a host's `sshd_config`.
pub fn configure_sshd(lab: &Lab, host: usize, lines: &str) {
    put(lab, host, "/etc/ssh/sshd_config.d/test.conf", lines);
    lab.host("reload-sshd", host);
}

/// Restarts a host's Docker with these keys in its `daemon.json`. One that is null is taken out.
pub fn configure_docker(lab: &Lab, host: usize, keys: &serde_json::Value) {
    let mut all: serde_json::Map<_, _> = serde_json::from_str(&lab.on(host, "cat /etc/docker/daemon.json")).unwrap();
    all.extend(keys.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    lab.host("stop-docker", host);
    put(lab, host, "/etc/docker/daemon.json", &serde_json::to_string(&all).unwrap());
    lab.host("start-docker", host);
}

/// The type and text of a host's key. `kind` is `ed25519` or `ecdsa`.
pub fn host_key(lab: &Lab, host: usize, kind: &str) -> String {
    lab.on(host, &format!("cut -d' ' -f1,2 /etc/ssh/ssh_host_{kind}_key.pub"))
}

pub fn fingerprint(lab: &Lab, host: usize, kind: &str) -> String {
    lab.on(host, &format!("ssh-keygen -lf /etc/ssh/ssh_host_{kind}_key.pub | cut -d' ' -f2"))
}

/// How many logins a host's sshd has accepted.
pub fn logins(lab: &Lab, host: usize) -> usize {
    lab.on(host, "grep -c '^Accepted publickey' /var/log/sshd.log || true").parse().unwrap()
}

/// Starts a command on a host that ends with the lab, and waits until the shell test `ready` passes there.
pub fn serve(lab: &Lab, host: usize, command: &str, ready: &str) {
    lab.on(host, &format!("setsid --fork {command} </dev/null &>/dev/null"));
    eventually(ready, || lab.start_on(host, ready).finish().code == Some(0));
}

/// Serves a host's Docker at another socket, with its answers changed by a Perl statement.
pub fn alter_docker(lab: &Lab, host: usize, socket: &str, statement: &str) {
    put(lab, host, &format!("{socket}.pl"), &DOCKER_PROXY.replace("STATEMENT", statement));
    let command = format!("perl {socket}.pl {socket}");
    serve(lab, host, &command, &format!("ss -Hxl | grep -F {socket}"));
}

/// An `ssh-agent` that holds these keys from the working folder, and its socket. Dropping it ends it.
pub fn agent(lab: &Lab, keys: &str) -> (Running, String) {
    let socket = lab.path(format!("agent-{}", fastrand::u32(..))).display().to_string();
    let agent = Running::start(lab.command("ssh-agent").args(["-D", "-a", &socket]));
    eventually("the agent has its keys", || {
        lab.shell(&format!("SSH_AUTH_SOCK={socket} ssh-add {keys}")).code == Some(0)
    });
    (agent, socket)
}

/// Each check that `doctor` fails, as `member check: detail; fix`. Each must have a fix.
#[track_caller]
pub fn failed_checks(lab: &Lab) -> Vec<String> {
    let output = lab.quorate(&["doctor", "--output", "json"]);
    let report = output.json();
    let rows = report["checks"].as_array().unwrap_or_else(|| panic!("no checks in {output}"));
    let failed = rows.iter().filter(|row| row["ok"] == false).map(|row| {
        let field = |name: &str| row[name].as_str().unwrap_or_else(|| panic!("no {name} in {row}")).to_owned();
        format!("{} {}: {}; {}", field("member"), field("check"), field("detail"), field("fix"))
    });
    let failed: Vec<_> = failed.collect();
    assert_eq!((report["healthy"] == true, output.code == Some(0)), (failed.is_empty(), failed.is_empty()), "{output}");
    failed
}

/// `doctor` fails just these checks, in this order. Each is given as the phrases that it must hold.
#[track_caller]
pub fn assert_diagnosis(lab: &Lab, expected: &[&[&str]]) {
    let failed = failed_checks(lab);
    let fits = |(line, phrases): (&String, &&[&str])| phrases.iter().all(|phrase| line.contains(phrase));
    assert!(failed.len() == expected.len() && failed.iter().zip(expected).all(fits), "{expected:?} is not {failed:#?}");
}
