//! `quorate snapshot save`, and RKE's `etcd snapshot-save`.

use indicatif::HumanBytes;
use quorate_adapters::snapshot::Name;
use serde_json::json;

use super::flags;
use crate::api::{Cluster, Error};
use crate::backup::Backups;
use crate::backup::{Outcome, Place, To};
use crate::cli::Invocation;
use crate::cli::render::printable;
use crate::session::Ui;
use crate::session::{RunOptions, Session, check_file, check_file_or_name};

#[derive(clap::Args)]
pub struct Args {
    /// What to call it [default: the cluster's name and the time]
    #[arg(long)]
    name: Option<Name>,
    /// Where to keep it [default: local, and s3 if the file has a bucket]
    #[arg(long, value_name = "PLACES", value_enum, value_delimiter = ',')]
    to: Vec<Destination>,
    #[command(flatten)]
    when: flags::When,
    #[command(flatten)]
    keys: flags::Keys,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Destination {
    Local,
    Hosts,
    S3,
}

#[derive(clap::Args)]
pub struct RkeArgs {
    /// What to call it [default: the cluster's name and the time]
    #[arg(long)]
    name: Option<Name>,
    #[command(flatten)]
    s3: flags::S3,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let asked = args.to.iter().map(|place| match place {
        Destination::Local => To::Local,
        Destination::Hosts => To::Hosts,
        Destination::S3 => To::S3,
    });
    let to = if args.to.is_empty() { usual_places(&cluster) } else { asked.collect() };
    let outcome = if let Some(point) = args.when.point() {
        let identities = args.keys.read()?;
        invocation.begin();
        let saving = async |session: &Session| {
            check_file_or_name(session).await?;
            Box::pin(Backups::new(session).save_point((point, &identities), args.name.as_ref(), &to)).await
        };
        invocation.session(&cluster, RunOptions::default(), saving).await?
    } else {
        save(&cluster, args.name, &to, invocation).await?
    };
    Ok(report(&cluster, &outcome, invocation))
}

pub async fn run_as_rke(args: RkeArgs, invocation: &Invocation) -> Result<u8, Error> {
    let mut cluster = invocation.cluster(None)?;
    args.s3.apply(&mut cluster, invocation)?;
    let to = [usual_places(&cluster), vec![To::Hosts]].concat();
    let mut outcome = save(&cluster, args.name, &to, invocation).await?;
    // RKE is content with a copy on any one host.
    let is_host = |place: &Place| matches!(place, Place::Host(..));
    if outcome.copies.iter().any(|(place, result)| is_host(place) && result.is_ok()) {
        outcome.copies.retain(|(place, result)| {
            !is_host(place) || result.as_ref().inspect_err(|diagnostic| invocation.warn(&diagnostic.message)).is_ok()
        });
    }
    Ok(report(&cluster, &outcome, invocation))
}

fn usual_places(cluster: &Cluster) -> Vec<To> {
    [To::Local].into_iter().chain(cluster.target.bucket().map(|_| To::S3)).collect()
}

async fn save(cluster: &Cluster, name: Option<Name>, to: &[To], invocation: &Invocation) -> Result<Outcome, Error> {
    invocation.begin();
    let saving = async |session: &Session| {
        cluster.founded()?;
        check_file(session).await?;
        Backups::new(session).save_from_any(name.as_ref(), to).await
    };
    invocation.session(cluster, RunOptions::default(), saving).await
}

fn report(cluster: &Cluster, outcome: &Outcome, invocation: &Invocation) -> u8 {
    let it = &outcome.description;
    let places = outcome.copies.iter().filter(|(_, result)| result.is_ok()).map(|(place, _)| place);
    let copies: Vec<_> =
        places.map(|place| (place.to_string(), cluster.target.location(place, &outcome.file_in(place)))).collect();
    let report = json!({
        "name": it.name,
        "taken": it.source().taken,
        "member": it.member,
        "revision": it.revision,
        "size": it.size,
        "sha256": it.sha256,
        "encrypted": it.encrypted,
        "copies": copies.iter().map(|(place, location)| json!({"place": place, "location": location})).collect::<Vec<_>>(),
        "warnings": invocation.terminal.warnings(),
    });
    let diagnostic = outcome.diagnostic();
    if diagnostic.is_none() || !invocation.is_json() {
        invocation.report(&report, |_| {
            let (size, encrypted) = (HumanBytes(it.size), if it.encrypted { ", encrypted" } else { "" });
            let headline =
                format!("Saved {} from {}: revision {}, {size}{encrypted}\n", it.name, it.member, it.revision);
            printable(&copies.iter().fold(headline, |text, (_, location)| text + "  " + location + "\n"))
        });
    }
    diagnostic.map_or(0, |diagnostic| invocation.fail(&diagnostic.into(), report))
}
