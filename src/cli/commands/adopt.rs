//! `quorate adopt`.

use std::path::{Path, PathBuf};

use quorate_core::planner::{Goal, Operation};
use serde::Serialize;

use crate::adopt::{Adopter, KeySources};
use crate::api::{Applied, Error};
use crate::backup::Backups;
use crate::cli::Invocation;
use crate::cli::args::Changing;
use crate::cli::render::{headline, printable};
use crate::cli::team::keep_the_keys;
use crate::session::{Session, unless_interrupted};

#[derive(clap::Args)]
pub struct Args {
    /// Show what would be kept and changed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// RKE's state file, which has the CA's key. It is only read [default: NAME.rkestate beside NAME.yml, if any]
    #[arg(long, value_name = "FILE")]
    rkestate: Option<PathBuf>,
    /// The key of the CA that signed the members' certificates
    #[arg(long, value_name = "FILE")]
    ca_key: Option<PathBuf>,
    /// The service of systemd's that runs etcd, on hosts that have no container
    #[arg(long, value_name = "UNIT", default_value = Adopter::USUAL_UNIT, value_parser = unit)]
    unit: String,
    /// Save no snapshot before the first restart
    #[arg(long)]
    no_snapshot: bool,
    #[command(flatten)]
    changing: Changing,
}

/// The name goes into paths and commands as it is.
fn unit(text: &str) -> Result<String, &'static str> {
    let name = text.strip_suffix(".service").unwrap_or(text);
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"@._-".contains(&byte));
    is_plain.then(|| format!("{name}.service")).ok_or("give a unit's name, such as etcd-events.service")
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    applied: Option<Applied>,
    findings: Vec<String>,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    cluster.supported()?;
    let beside = Some(Path::new(&cluster.target.file).with_extension("rkestate")).filter(|path| path.exists());
    let sources = KeySources { ca_key: args.ca_key, rkestate: args.rkestate.or(beside) };
    invocation.begin();
    let adopting = async |session: &Session| {
        let adopter = Adopter { session, unit: &args.unit };
        let found = unless_interrupted(&*invocation.terminal, adopter.find_adoptable(&sources)).await.flatten();
        let adopted = found.map_err(|diagnostic| Error::from(diagnostic).unchanged())?.map(Box::new);
        let findings = adopted.as_ref().map(|adopted| adopted.lines.clone()).unwrap_or_default();
        let goal = Goal { adopted, no_snapshot: args.no_snapshot, ..cluster.goal(Operation::Adopt) };
        let done = if args.dry_run { None } else { Some(cluster.run_in(&Backups::new(session), &goal).await?) };
        Ok::<_, Error>((findings, done))
    };
    let (findings, done) = invocation.session(&cluster, args.changing.run_options(), adopting).await?;
    let Some((applied, status)) = done else {
        invocation.report(&Report { applied: None, findings }, |report| match &report.findings[..] {
            [] => invocation.with_flags("The state folder knows every container; `quorate plan` shows what is left.\n"),
            lines => printable(&invocation.with_flags(&(lines.join("\n  ") + "\n"))),
        });
        return Ok(0);
    };
    let next = if cluster.target.folder.keys()?.finished().is_some() {
        "Without the CA's key, no member can be added and no certificate renewed. Pass it with `quorate adopt \
         --ca-key FILE`, or move to a new CA with `quorate cert rotate --rotate-ca`."
    } else {
        "Next, try `quorate plan`."
    };
    let endpoints = applied.endpoints.join(",");
    invocation.report(&Report { applied: Some(applied), findings }, |_| {
        let text = format!("Endpoints: {endpoints}\n{}.\n{next}\n", keep_the_keys(&cluster));
        format!("{}\n{}", headline(&status), printable(&invocation.with_flags(&text)))
    });
    Ok(0)
}
