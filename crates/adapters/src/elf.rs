//! The loader and the libraries that an executable needs.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Before 2.34, glibc loads these only when it first looks up a name, so the loader doesn't list them.
const RESOLVERS: [&str; 3] = ["libnss_files.so.2", "libnss_dns.so.2", "libresolv.so.2"];

/// The name and path of each library that an executable may load.
pub fn needed(loader: &str, executable: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let listed = Command::new(loader).arg("--list").arg(executable).env_remove("LD_PRELOAD").output()?;
    if !listed.status.success() {
        return Err(io::Error::other(format!("{loader} doesn't list its libraries")));
    }
    let mut libraries = libraries(&String::from_utf8_lossy(&listed.stdout));
    if let Some((_, libc)) = libraries.iter().find(|(name, _)| name == "libc.so.6").cloned() {
        let beside = RESOLVERS.map(|name| (name.to_owned(), libc.with_file_name(name)));
        libraries.extend(beside.into_iter().filter(|(_, path)| path.exists()));
    }
    Ok(libraries)
}

/// The path of an ELF file's loader. A static executable has none.
pub fn loader(file: &File) -> io::Result<Option<String>> {
    const INTERPRETER: u64 = 3;
    let number = |at: u64, width: usize| {
        let mut bytes = [0; 8];
        let part = if cfg!(target_endian = "little") { 0..width } else { 8 - width..8 };
        file.read_exact_at(&mut bytes[part], at).map(|()| u64::from_ne_bytes(bytes))
    };
    // The file is the one that runs, so it has this machine's word size and byte order.
    let word = size_of::<usize>();
    let words = |count: u64| count * word as u64;
    let (table, entry_size) = (number(24 + words(1), word)?, number(30 + words(3), 2)?);
    for index in 0..number(32 + words(3), 2)? {
        let entry = table + index * entry_size;
        if number(entry, 4)? == INTERPRETER {
            let mut path = vec![0; number(entry + words(4), word)?.min(4096).try_into().unwrap_or_default()];
            file.read_exact_at(&mut path, number(entry + words(1), word)?)?;
            return Ok(Some(String::from_utf8_lossy(&path).trim_end_matches('\0').to_owned()));
        }
    }
    Ok(None)
}

/// Reads a loader's lines of `NAME => PATH (ADDRESS)`.
fn libraries(list: &str) -> Vec<(String, PathBuf)> {
    let library = |line: &str| {
        let (name, rest) = line.trim().split_once(" => ")?;
        let path = rest.rsplit_once(" (")?.0;
        (!name.contains('/') && path.starts_with('/')).then(|| (name.to_owned(), path.into()))
    };
    list.lines().filter_map(library).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loaders_list_gives_names_and_paths() {
        let list = "\tlinux-vdso.so.1 (0x7f)\n\tlibc.so.6 => /my libs (old)/libc.so.6 (0x7f)\n\
                    \t/lib64/ld-linux-x86-64.so.2 => /usr/lib64/ld-linux-x86-64.so.2 (0x7f)\n\tlibm.so => not found\n";
        assert_eq!(libraries(list), [("libc.so.6".to_owned(), "/my libs (old)/libc.so.6".into())]);
    }
}
