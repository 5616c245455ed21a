//! Works out the host folders for data, keys and snapshots from `prefix_path`, `extra_binds`, `data-dir` and `wal-dir`.

use quorate_core::model::{Backup, Storage};

use super::file::{At, ClusterFile, Etcd, items};
use super::flags::Args;
use super::problem::{Report, quoted};

/// Paths in the container that stand for the data root: RKE's, then the host's own.
const BUILT_IN: [&str; 2] = ["/var/lib/rancher/etcd", "/var/lib/etcd"];

/// Folders that are the system's own. A folder inside one will do, except in the kernel's.
const SYSTEM: &str = "/ /bin /boot /etc /home /lib /lib64 /root /run /sbin /tmp /usr /var /var/lib /var/run";
const KERNEL: [&str; 3] = ["/dev", "/proc", "/sys"];

const OPTIONS: &str = "ro rw z Z nocopy shared slave private rshared rslave rprivate consistent cached delegated";

/// Paths here are normalised, and the root folder is the empty string.
#[derive(Clone)]
struct Bind {
    line: usize,
    /// `None` for a named volume.
    host: Option<String>,
    container: String,
    read_only: bool,
}

/// Takes `data-dir` and `wal-dir` out of `args`.
pub fn read(file: &ClusterFile, etcd: &Etcd, args: &mut Args, report: &mut Report) -> Storage {
    let prefix = file.prefix_path.as_ref().and_then(|path| folder("prefix_path", path, report)).unwrap_or_default();
    let defaults = Storage::default();
    let keys_root = format!("{prefix}{}", defaults.keys_root);
    let mut binds = binds(etcd, &keys_root, report);

    let mut moved = binds.iter().filter(|bind| BUILT_IN.contains(&bind.container.as_str()));
    let root = moved.next().cloned().unwrap_or_else(|| Bind {
        line: file.prefix_path.as_ref().map_or(0, |path| path.line),
        host: Some(format!("{prefix}{}", defaults.data_root)),
        container: String::new(),
        read_only: false,
    });
    if let Some(other) = moved.find(|other| other.host != root.host) {
        report
            .error(other.line, format!("this bind and the one on line {} both move etcd's data", root.line))
            .hint("keep one");
    }
    binds.extend(BUILT_IN.map(|path| Bind { container: path.to_owned(), ..root.clone() }));

    let mut container_path = |flag: &str| {
        let At { line, value: mut values } = args.remove(flag)?;
        Some(At { line, value: folder(flag, &At { line, value: values.pop()? }, report)? })
    };
    let data = container_path("data-dir").unwrap_or(At { line: root.line, value: BUILT_IN[0].to_owned() });
    let member = format!("{}/member", data.value);
    let wal = container_path("wal-dir").filter(|wal| wal.value != format!("{member}/wal"));
    for bind in binds.iter().filter(|bind| beneath(&bind.container, &member).is_some()) {
        report
            .error(bind.line, "this bind is inside etcd's data folder, whose path differs for each member")
            .hint("bind the whole folder; to put the log on another disk, set `wal-dir` in `extra_args`");
    }

    let data_root = host_folder("data-dir", &data, &binds, &keys_root, report);
    let wal_root = wal.as_ref().and_then(|wal| host_folder("wal-dir", wal, &binds, &keys_root, report));
    if let Some(wal) = wal.filter(|_| wal_root.is_some() && wal_root == data_root) {
        report.error(wal.line, "`wal-dir` is the same host folder as the data").hint("remove it, or choose another");
    }
    Storage { keys_root, data_root: data_root.unwrap_or(defaults.data_root), wal_root }
}

/// Where a host keeps its snapshots. They must outlive the keys and the data, so they are in neither's folder.
pub fn snapshot_folder(directory: Option<&At<String>>, storage: &Storage, report: &mut Report) -> String {
    let prefix = storage.keys_root.strip_suffix(&Storage::default().keys_root).unwrap_or_default();
    let default = || format!("{prefix}{}", Backup::default().host_folder);
    let Some(directory) = directory else { return default() };
    let Some(path) = folder("directory", directory, report) else { return default() };
    let place = if is_system(&path) {
        "a system folder"
    } else if beneath(&path, &storage.keys_root).is_some() {
        "in the folder for keys"
    } else if storage.wal_root.iter().chain([&storage.data_root]).any(|root| beneath(&path, root).is_some()) {
        "in the folder for etcd's data"
    } else {
        return path;
    };
    report
        .error(directory.line, format!("`directory` is {}, which is {place}", quoted(directory)))
        .hint("give snapshots a folder of their own, such as /srv/etcd-snapshots");
    default()
}

/// The rest of `path` if it is `folder` or lies inside it.
pub fn beneath<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    path.strip_prefix(folder).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn normalise(path: &str) -> Result<String, &'static str> {
    let parts = path.split('/').filter(|part| !matches!(*part, "" | "."));
    if !path.starts_with('/') {
        Err("is not an absolute path")
    } else if parts.clone().any(|part| part == "..") {
        Err("holds `..`")
    } else if path.contains(char::is_control) {
        Err("holds a line break or another control character")
    } else {
        Ok(parts.flat_map(|part| ["/", part]).collect())
    }
}

/// A folder that goes into Docker's mounts and etcd's flags, where `:` and `,` are separators.
fn folder(key: &str, path: &At<String>, report: &mut Report) -> Option<String> {
    let folder = if path.contains([':', ',']) { Err("holds `:` or `,`") } else { normalise(path) };
    folder.map_err(|fault| report.error(path.line, format!("`{key}` is {}, which {fault}", quoted(path)))).ok()
}

fn binds(etcd: &Etcd, keys_root: &str, report: &mut Report) -> Vec<Bind> {
    let mut binds = Vec::new();
    let mut targets = std::collections::BTreeMap::new();
    for text in items(&etcd.extra_binds) {
        let fault = match bind(text) {
            Err(fault) => fault.to_owned(),
            Ok(bind) if bind.container.is_empty() => "would hide the whole image".to_owned(),
            Ok(bind) if beneath(&bind.container, keys_root).is_some() => "would hide the member's keys".to_owned(),
            Ok(bind) => {
                let first = targets.insert(bind.container.clone(), bind.line);
                binds.push(bind);
                let Some(first) = first else { continue };
                format!("has the same container path as the one on line {first}")
            }
        };
        report
            .error(text.line, format!("this bind {fault}"))
            .hint("each of `extra_binds` is /host/path:/container/path, with options such as :ro after it");
    }
    binds
}

fn bind(text: &At<String>) -> Result<Bind, &'static str> {
    let (source, target, options) = match text.split(':').collect::<Vec<_>>()[..] {
        [source, target] => (source, target, "rw"),
        [source, target, options] => (source, target, options),
        _ => return Err("doesn't have two or three parts"),
    };
    if !options.split(',').all(|option| OPTIONS.split(' ').any(|known| known == option)) {
        return Err("has an option that Docker doesn't know");
    }
    let is_volume = source.starts_with(|first: char| first.is_ascii_alphanumeric()) && super::suggest::is_name(source);
    Ok(Bind {
        line: text.line,
        host: if is_volume { None } else { Some(normalise(source)?) },
        container: normalise(target)?,
        read_only: options.split(',').any(|option| option == "ro"),
    })
}

/// Follows a path in the container out to the host, through the bind that Docker would put on top.
fn host_folder(flag: &str, path: &At<String>, binds: &[Bind], keys_root: &str, report: &mut Report) -> Option<String> {
    let found = binds.iter().filter_map(|bind| Some((bind, beneath(path, &bind.container)?)));
    let Some((bind, rest)) = found.min_by_key(|(_, rest)| rest.len()) else {
        let shown = quoted(if path.is_empty() { "/" } else { path });
        report
            .error(path.line, format!("`{flag}` is {shown}, which no bind covers, so it would go with the container"))
            .hint("add a bind for it to `extra_binds`, or use a folder under /var/lib/etcd");
        return None;
    };
    let place = match bind.host.as_ref().map(|host| format!("{host}{rest}")) {
        None => "a named volume".to_owned(),
        Some(_) if bind.read_only => "a read-only bind".to_owned(),
        Some(host) if host.contains(',') => "a folder with `,` in its name".to_owned(),
        Some(host) if beneath(&host, keys_root).is_some() => "the folder for keys".to_owned(),
        Some(host) if is_system(&host) => {
            format!("the system folder {}", quoted(if host.is_empty() { "/" } else { &host }))
        }
        Some(host) => return Some(host),
    };
    report
        .error(if bind.line == 0 { path.line } else { bind.line }, format!("etcd's `{flag}` can't be in {place}"))
        .hint("give it a writable host folder of its own, such as /srv/etcd");
    None
}

pub fn is_system(folder: &str) -> bool {
    let in_kernel = KERNEL.iter().any(|kernel| beneath(folder, kernel).is_some()) && !folder.starts_with("/dev/shm/");
    folder.is_empty() || in_kernel || SYSTEM.split(' ').any(|system| system == folder)
}
