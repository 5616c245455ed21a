//! `quorate config`: writes a cluster file.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use quorate_core::model::{Code, Diagnostic, EtcdVersion};

use crate::api::Error;
use crate::cli::Invocation;
use crate::cli::stdout::print;
use crate::config::{Draft, template};

#[derive(clap::Args)]
pub struct Args {
    /// The hosts' SSH addresses. With none, it asks
    #[arg(value_name = "ADDRESS")]
    addresses: Vec<String>,
    /// The SSH user
    #[arg(long)]
    user: Option<String>,
    /// The SSH key
    #[arg(long, value_name = "FILE")]
    ssh_key_path: Option<String>,
    /// What people call the cluster
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    /// The version of etcd
    #[arg(long, value_name = "VERSION")]
    etcd_version: Option<String>,
    /// Print the file instead of writing it
    #[arg(short, long)]
    print: bool,
    /// RKE's name for --config.
    #[arg(short, long, hide = true)]
    name: Option<PathBuf>,
}

pub fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let path = args.name.unwrap_or_else(|| invocation.global.file());
    if !args.print && path.symlink_metadata().is_ok() {
        return Err(exists(&path).into());
    }
    let (name, key_path, version) = (args.cluster_name, args.ssh_key_path, args.etcd_version);
    let mut draft = Draft { name, addresses: args.addresses, user: args.user, key_path, version };
    if draft.addresses.is_empty() {
        interview(&mut draft, invocation)?;
    }
    let text = template(&draft).map_err(|why| {
        why.lines().fold(Diagnostic::new(Code::Usage, "these answers make no valid file"), Diagnostic::cause)
    })?;
    if args.print {
        print(&text);
        return Ok(0);
    }
    create(&path, &text)?;
    let next = if path == invocation.global.file() {
        invocation.with_flags("`quorate plan`")
    } else {
        "`quorate plan` with `--config`".to_owned()
    };
    invocation.report(&serde_json::json!({ "file": path.to_string_lossy() }), |_| {
        format!("Wrote {}. Next, try {next}.\n", path.display())
    });
    Ok(0)
}

fn interview(draft: &mut Draft, invocation: &Invocation) -> Result<(), Diagnostic> {
    let ask = |question: &str| invocation.terminal.ask(question).filter(|answer| !answer.is_empty());
    let hosts = ask("The hosts' SSH addresses, three for a cluster that survives a failure: ").ok_or_else(|| {
        Diagnostic::new(Code::Usage, "no address was given")
            .hint("give the addresses as arguments: `quorate config ADDRESS...`")
    })?;
    draft.addresses = hosts.split([' ', ',', '\t']).filter(|word| !word.is_empty()).map(str::to_owned).collect();
    for (answer, question) in [
        (&mut draft.user, "SSH user [as ssh would choose]: ".to_owned()),
        (&mut draft.key_path, "SSH key file [as ssh would choose]: ".to_owned()),
        (&mut draft.name, "Cluster name [the file's name]: ".to_owned()),
        (&mut draft.version, format!("etcd version [{}]: ", EtcdVersion::DEFAULT)),
    ] {
        *answer = answer.take().or_else(|| ask(&question));
    }
    Ok(())
}

fn create(path: &Path, text: &str) -> Result<(), Diagnostic> {
    let failed = |error: std::io::Error| match error.kind() {
        ErrorKind::AlreadyExists => exists(path),
        _ => Diagnostic::new(Code::Usage, format!("can't write {}: {error}", path.display())),
    };
    let mut file = std::fs::File::create_new(path).map_err(failed)?;
    file.write_all(text.as_bytes()).inspect_err(|_| drop(std::fs::remove_file(path))).map_err(failed)
}

fn exists(path: &Path) -> Diagnostic {
    Diagnostic::new(Code::Usage, format!("{} exists, and is never written over", path.display()))
        .hint("edit it, or name another file with `--config`")
}
