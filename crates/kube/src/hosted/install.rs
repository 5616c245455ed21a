//! Copies this program into a Pod's shared folder, with all that it needs in an image that has no C library.

use std::fs::File;
use std::path::Path;

use quorate_adapters::elf::{loader, needed};
use quorate_adapters::files::{self, cant};
use quorate_core::model::{Code, Diagnostic};

use super::TOOLS;

/// The words that run the copy.
pub(super) fn command() -> Vec<String> {
    vec![format!("{TOOLS}/loader"), "--library-path".to_owned(), format!("{TOOLS}/lib"), format!("{TOOLS}/quorate")]
}

pub fn install() -> Result<(), Diagnostic> {
    let program = std::env::current_exe().map_err(cant("find", Path::new("this program")))?;
    let loader = File::open(&program).and_then(|file| loader(&file)).map_err(cant("read", &program))?;
    let loader = loader.ok_or_else(|| {
        Diagnostic::new(Code::Image, "this image's Quorate is linked statically")
            .hint("build it with Quorate's Dockerfile")
    })?;
    let needed = needed(&loader, &program).map_err(|error| {
        Diagnostic::new(Code::Image, format!("can't find this program's libraries with {loader}: {error}"))
    })?;
    let all = needed.into_iter().map(|(name, path)| (format!("lib/{name}"), path));
    for (name, path) in all.chain([("loader".to_owned(), loader.into()), ("quorate".to_owned(), program)]) {
        let source = File::open(&path).map_err(cant("read", &path))?;
        files::write_from(&Path::new(TOOLS).join(name), source, 0o755)?;
    }
    Ok(())
}
