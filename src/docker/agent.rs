//! The agent for a host's CPU, as the files of an image.
//!
//! A release build carries a static agent for each common CPU. Any other build can only send itself, with its libraries,
//! to a host like the machine that it runs on.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use quorate_adapters::elf::{loader, needed};
use quorate_adapters::util::lock;
use quorate_core::model::PROGRAM;

use super::{Content, Rootfs};

/// Each static agent that `build.rs` was given, by Docker's name for its CPU.
static AGENTS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/agents.rs"));
/// Where the image has its libraries, whatever their places here.
const LIBRARIES: &str = "usr/lib/quorate";
/// Where Linux systems and macOS keep their CA roots. The image uses the first.
const ROOTS: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

static IS_QUORATE: AtomicBool = AtomicBool::new(false);

/// Says that this process is the command line. A program that only uses the library has no `scheduler` command.
pub fn offer_executable() {
    IS_QUORATE.store(true, Ordering::Relaxed);
}

/// The version of the agents that this build sends.
pub fn version() -> Option<semver::Version> {
    env!("CARGO_PKG_VERSION").parse().ok()
}

/// Why this build has no agent for a host with this CPU, as Docker names it, if it has none.
pub fn why_none(cpu: &str) -> Option<String> {
    let can_send_itself =
        IS_QUORATE.load(Ordering::Relaxed) && runs_on(std::env::consts::OS, std::env::consts::ARCH, cpu);
    (carried(cpu).is_none() && !can_send_itself)
        .then(|| format!("this build of Quorate has no agent for Linux on {cpu}"))
}

/// The image's files for a host with this CPU, or why there are none. It blocks.
pub fn rootfs(cpu: &str) -> Result<Arc<Rootfs>, String> {
    static MADE: Mutex<BTreeMap<String, Arc<Rootfs>>> = Mutex::new(BTreeMap::new());
    why_none(cpu).map_or(Ok(()), Err)?;
    let mut made = lock(&MADE);
    if !made.contains_key(cpu) {
        let files = match carried(cpu) {
            Some(agent) => Ok(vec![(PROGRAM.to_owned(), Content::Bytes(agent))]),
            // This path leads to what is running even after an upgrade has replaced the file.
            None => with_libraries(Path::new(&format!("/proc/{}/exe", std::process::id()))),
        };
        let rootfs = files.and_then(image).map_err(|error| format!("the agent's files can't be read: {error}"))?;
        made.insert(cpu.to_owned(), Arc::new(rootfs));
    }
    Ok(Arc::clone(&made[cpu]))
}

fn carried(cpu: &str) -> Option<&'static [u8]> {
    AGENTS.iter().find(|(name, _)| *name == cpu).map(|(_, agent)| *agent)
}

fn runs_on(system: &str, cpu: &str, host_cpu: &str) -> bool {
    let cpu = match cpu {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        "powerpc64" => "ppc64le",
        "loongarch64" => "loong64",
        same => same,
    };
    system == "linux" && cpu == host_cpu
}

fn with_libraries(executable: &Path) -> io::Result<Vec<(String, Content)>> {
    let program = File::open(executable)?;
    let loader = loader(&program)?;
    let mut files = vec![(PROGRAM.to_owned(), Content::File(program))];
    if let Some(loader) = loader {
        for (name, path) in needed(&loader, executable)? {
            files.push((format!("{LIBRARIES}/{name}"), Content::File(File::open(path)?)));
        }
        files.push((loader.clone(), Content::File(File::open(&loader)?)));
    }
    Ok(files)
}

/// Adds what a program needs to look up a bucket and to trust it.
fn image(mut files: Vec<(String, Content)>) -> io::Result<Rootfs> {
    files.push(("/etc/nsswitch.conf".to_owned(), Content::Bytes(b"hosts: files dns\n")));
    let roots = ROOTS.iter().find_map(|path| File::open(path).ok());
    files.extend(roots.map(|file| (ROOTS[0].to_owned(), Content::File(file))));
    let files = files.into_iter().map(|(path, content)| (path.trim_start_matches('/').to_owned(), content));
    Rootfs::new(files.collect(), vec![format!("LD_LIBRARY_PATH=/{LIBRARIES}")])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_linux_executable_for_the_hosts_cpu_can_send_itself() {
        assert!(runs_on("linux", "x86_64", "amd64") && runs_on("linux", "aarch64", "arm64"));
        assert!(!runs_on("linux", "x86_64", "arm64") && !runs_on("macos", "aarch64", "arm64"));
    }

    #[test]
    fn a_program_that_only_uses_the_library_is_never_sent() {
        assert_eq!(rootfs("amd64").is_ok(), carried("amd64").is_some());
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn the_same_files_give_the_same_tag() {
        let tag = |path: &str| with_libraries(Path::new(path)).and_then(image).unwrap().tag;
        assert_eq!(tag("/bin/sh"), tag("/bin/sh"));
        assert_ne!(tag("/bin/sh"), tag("/bin/cat"));
    }
}
