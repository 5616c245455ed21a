//! The running executable and all that it needs, as the files of an image.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use quorate_adapters::elf::{loader, needed};
use quorate_core::model::PROGRAM;

use super::{Content, Rootfs};

/// Where the image has its libraries, whatever their places here.
const LIBRARIES: &str = "usr/lib/quorate";
/// Where Linux systems keep their CA roots. The image uses the first.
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

/// Why this executable can't be the scheduler on a host with this CPU, if it can't.
pub fn why_no_image(host_cpu: &str) -> Option<String> {
    if !IS_QUORATE.load(Ordering::Relaxed) {
        return Some("this program uses Quorate as a library".to_owned());
    }
    fits(std::env::consts::OS, std::env::consts::ARCH, host_cpu).err()
}

/// The image's files for a host with this CPU, as Docker names it, or why there are none. It blocks.
pub fn rootfs(host_cpu: &str) -> Result<&'static Rootfs, String> {
    static ROOTFS: OnceLock<Result<Rootfs, String>> = OnceLock::new();
    why_no_image(host_cpu).map_or(Ok(()), Err)?;
    // This path leads to what is running even after an upgrade has replaced the file.
    let gather = || gather(Path::new(&format!("/proc/{}/exe", std::process::id())));
    ROOTFS.get_or_init(|| gather().map_err(|error| format!("it can't be read: {error}"))).as_ref().map_err(Clone::clone)
}

fn fits(system: &str, cpu: &str, host_cpu: &str) -> Result<(), String> {
    let cpu = match cpu {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        "powerpc64" => "ppc64le",
        "loongarch64" => "loong64",
        same => same,
    };
    match (system, cpu == host_cpu) {
        ("linux", true) => Ok(()),
        ("linux", false) => Err(format!("it is for {cpu}, and the host has {host_cpu}")),
        _ => Err(format!("it is for {system}, not Linux")),
    }
}

fn gather(executable: &Path) -> io::Result<Rootfs> {
    let inside = |path: &str| path.trim_start_matches('/').to_owned();
    let program = File::open(executable)?;
    let loader = loader(&program)?;
    let mut files = vec![
        (inside(PROGRAM), Content::File(program)),
        ("etc/nsswitch.conf".to_owned(), Content::Text("hosts: files dns\n")),
    ];
    if let Some(loader) = loader {
        for (name, path) in needed(&loader, executable)? {
            files.push((format!("{LIBRARIES}/{name}"), Content::File(File::open(path)?)));
        }
        files.push((inside(&loader), Content::File(File::open(&loader)?)));
    }
    let roots = ROOTS.iter().find_map(|path| File::open(path).ok());
    files.extend(roots.map(|file| (inside(ROOTS[0]), Content::File(file))));
    Rootfs::new(files.into_iter().collect(), vec![format!("LD_LIBRARY_PATH=/{LIBRARIES}")])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_linux_executable_for_the_hosts_cpu_will_do() {
        assert_eq!(fits("linux", "x86_64", "amd64"), Ok(()));
        assert_eq!(fits("linux", "aarch64", "arm64"), Ok(()));
        assert_eq!(fits("linux", "x86_64", "arm64").unwrap_err(), "it is for amd64, and the host has arm64");
        assert_eq!(fits("macos", "aarch64", "arm64").unwrap_err(), "it is for macos, not Linux");
    }

    #[test]
    fn a_program_that_only_uses_the_library_is_never_sent() {
        assert_eq!(rootfs("amd64").err().unwrap(), "this program uses Quorate as a library");
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn the_same_files_give_the_same_tag() {
        let tag = |path: &str| gather(Path::new(path)).unwrap().tag;
        assert_eq!(tag("/bin/sh"), tag("/bin/sh"));
        assert_ne!(tag("/bin/sh"), tag("/bin/cat"));
    }
}
