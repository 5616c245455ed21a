//! `quorate config`: writes a cluster file.

use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use quorate_core::engine::Event;
use quorate_core::model::{Access, Code, Diagnostic, EtcdVersion, SshSettings};
use tokio::time::timeout;

use crate::api::{Cluster, Error};
use crate::cli::Invocation;
use crate::cli::stdout::print;
use crate::config::{Draft, DraftNode, template};
use crate::session::Ui;
use crate::ssh::{Dialer, parse_jump};

/// How long a host gets to say its name.
const ASK_TIME: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The hosts, each as ADDRESS or USER@ADDRESS:PORT. With none, it asks
    #[arg(value_name = "ADDRESS")]
    addresses: Vec<String>,
    /// The SSH user, for hosts that name none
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

pub async fn run(mut args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let path = args.name.take().unwrap_or_else(|| invocation.global.file());
    if !args.print && path.symlink_metadata().is_ok() {
        return Err(exists(&path).into());
    }
    if args.addresses.is_empty() {
        interview(&mut args, invocation)?;
    }
    let nodes = args.addresses.iter().map(|text| node(text, &args)).collect::<Result<_, _>>()?;
    let operator = Cluster::own_operator(&invocation.global.identities(), args.ssh_key_path.as_deref())?;
    let (name, key_path, version) = (args.cluster_name, args.ssh_key_path, args.etcd_version);
    let mut draft = Draft { name, nodes, key_path, version, operator };
    // A mistyped answer is refused before any host is asked.
    valid_text(&draft)?;
    name_hosts(&mut draft.nodes, invocation).await;
    let text = valid_text(&draft)?;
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

fn valid_text(draft: &Draft) -> Result<String, Diagnostic> {
    let invalid = Diagnostic::new(Code::Usage, "these answers make no valid file");
    template(draft).map_err(|why| why.lines().fold(invalid, Diagnostic::cause))
}

fn node(text: &str, args: &Args) -> Result<DraftNode, Diagnostic> {
    let mut access = parse_jump(text.trim()).ok_or_else(|| {
        Diagnostic::new(Code::Usage, format!("{text:?} is no host"))
            .hint("write it like a.example, ops@192.0.2.11:2222 or ops@[2001:db8::1]:2222")
    })?;
    access.user = access.user.or_else(|| args.user.clone());
    access.key_path = args.ssh_key_path.as_ref().map(PathBuf::from);
    Ok(DraftNode { access, hostname: None })
}

/// Gives each node the first label of its host's name, unless another has the same.
async fn name_hosts(nodes: &mut [DraftNode], invocation: &Invocation) {
    let settings = SshSettings { agent_only: invocation.global.ssh_agent_auth, ..SshSettings::default() };
    let dialer = Dialer::new(settings, "", Arc::new(|_: &str| None), Box::new(|_| {}));
    let names = join_all(nodes.iter().map(async |DraftNode { access, .. }| {
        let name = match access.address.parse() {
            Ok(address) if is_an_example(address) => return None,
            Ok(_) => timeout(ASK_TIME, ask_name(&dialer, access)).await.ok().flatten(),
            Err(_) => Some(access.address.clone()),
        };
        if name.is_none() {
            let note =
                format!("{} can't be asked for its name, so its member is named after the address", access.address);
            invocation.terminal.tell(Event::Note(&note));
        }
        let label = name?.split('.').next()?.to_ascii_lowercase();
        let is_plain = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        (is_plain && label.trim_matches('-') == label && !["", "localhost"].contains(&&*label)).then_some(label)
    }))
    .await;
    for (node, name) in nodes.iter_mut().zip(&names) {
        let is_unique = names.iter().filter(|other| *other == name).count() == 1;
        node.hostname = name.clone().filter(|name| is_unique && *name != node.access.address);
    }
}

async fn ask_name(dialer: &Dialer, access: &Access) -> Option<String> {
    let session = dialer.connect(access).await.ok()?;
    let said = session.run("uname -n").await;
    session.close().await;
    Some(said.ok()?.stdout.lines().last()?.trim().to_owned())
}

/// Whether an address is reserved for documentation, so that no host has it.
fn is_an_example(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_documentation(),
        IpAddr::V6(address) => address.segments()[..2] == [0x2001, 0xdb8],
    }
}

fn interview(args: &mut Args, invocation: &Invocation) -> Result<(), Diagnostic> {
    let ask = |question: &str| invocation.terminal.ask(question).filter(|answer| !answer.is_empty());
    let hosts = ask("The hosts' SSH addresses, three for a cluster that survives a failure: ").ok_or_else(|| {
        Diagnostic::new(Code::Usage, "no address was given")
            .hint("give the addresses as arguments: `quorate config ADDRESS...`")
    })?;
    args.addresses = hosts.split([' ', ',', '\t']).filter(|word| !word.is_empty()).map(str::to_owned).collect();
    for (answer, question) in [
        (&mut args.user, "SSH user [as ssh would choose]: ".to_owned()),
        (&mut args.ssh_key_path, "SSH key file [as ssh would choose]: ".to_owned()),
        (&mut args.cluster_name, "Cluster name [the file's name]: ".to_owned()),
        (&mut args.etcd_version, format!("etcd version [{}]: ", EtcdVersion::DEFAULT)),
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
