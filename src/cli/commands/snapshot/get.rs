//! `quorate snapshot get`: a checked, plain copy of a snapshot from any place.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use quorate_adapters::files::{self, PRIVATE};
use quorate_adapters::snapshot::Checked;
use quorate_core::model::{Code, Diagnostic};
use serde_json::json;

use super::flags;
use crate::api::Error;
use crate::backup::Backups;
use crate::cli::Invocation;
use crate::cli::render::printable;
use crate::session::{Session, Ui, check_file_or_name};

#[derive(clap::Args)]
pub struct Args {
    /// A name that `snapshot list` shows, `latest`, or an s3:// location
    #[arg(value_name = "NAME")]
    snapshot: PathBuf,
    /// The file to write, or its folder [default: NAME.db]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    keys: flags::Keys,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let (identities, mut cluster) = (args.keys.read()?, invocation.cluster(None)?);
    let wanted = &cluster.target.locate(&args.snapshot)?;
    let out = args.out.unwrap_or_else(|| ".".into());
    if out.is_file() {
        return Err(unwritable(&out, &ErrorKind::AlreadyExists.into()).into());
    }
    let opening = async |session: &Session| {
        check_file_or_name(session).await?;
        Backups::new(session).open_snapshot(wanted, &identities).await
    };
    let Checked { source, file } = invocation.read(&cluster, opening).await?;
    let path = if out.is_dir() { out.join(format!("{}.db", source.name)) } else { out };
    write(&path, file).map_err(|error| unwritable(&path, &error))?;
    let report = json!({
        "name": source.name,
        "path": path.to_string_lossy(),
        "revision": source.revision,
        "size": source.size,
        "sha256": source.sha256,
        "warnings": invocation.terminal.warnings(),
    });
    let (revision, size) = (source.revision, HumanBytes(source.size));
    invocation.report(&report, |_| {
        printable(&format!("Wrote {}: revision {revision}, {size}, not encrypted\n", path.display()))
    });
    Ok(0)
}

/// The file appears whole or not at all, and replaces none.
fn write(path: &Path, content: impl io::Read) -> io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    files::stage(folder, content, PRIVATE, None)?.persist_noclobber(path)?;
    files::sync(folder)
}

fn unwritable(path: &Path, error: &io::Error) -> Diagnostic {
    let diagnostic = match error.kind() {
        ErrorKind::AlreadyExists => Diagnostic::new(Code::Usage, format!("{} exists already", path.display())),
        _ => Diagnostic::new(Code::Snapshot, format!("can't write {}: {error}", path.display())),
    };
    diagnostic.hint("name another file with `--out`")
}
