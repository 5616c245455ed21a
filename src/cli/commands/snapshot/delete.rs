//! `quorate snapshot delete`: takes a snapshot out of every place, or out of one.

use std::path::PathBuf;

use serde_json::json;

use crate::api::Error;
use crate::backup::{AllowDeletion, Backups};
use crate::cli::Invocation;
use crate::cli::render::printable;
use crate::session::{RunOptions, Session, Ui, check_file_or_name, unless_interrupted};

#[derive(clap::Args)]
pub struct Args {
    /// A name that `snapshot list` shows, `latest`, or one copy, such as s3/NAME
    #[arg(value_name = "NAME|PLACE/NAME")]
    snapshot: PathBuf,
    /// Allow what a wrong name or file could do by accident
    #[arg(long, value_enum, value_delimiter = ',', value_name = "CHANGE")]
    allow: Vec<AllowDeletion>,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let mut cluster = invocation.cluster(None)?;
    let wanted = &cluster.target.locate(&args.snapshot)?;
    invocation.begin();
    let deleting = async |session: &Session| {
        let backups = Backups::new(session);
        let choosing = async {
            check_file_or_name(session).await?;
            Box::pin(backups.copies_to_delete(wanted, &args.allow)).await
        };
        let copies = unless_interrupted(&*invocation.terminal, choosing).await.flatten();
        let copies = copies.map_err(|diagnostic| Error::from(diagnostic).unchanged())?;
        for copy in &copies {
            Box::pin(backups.delete(copy)).await?;
        }
        Ok::<_, Error>(copies)
    };
    let copies = invocation.session(&cluster, RunOptions::default(), deleting).await?;
    let location = |copy: &crate::backup::Found| cluster.target.location(&copy.place, &copy.stored.file);
    let deleted: Vec<_> =
        copies.iter().map(|it| json!({"place": it.place.to_string(), "location": location(it)})).collect();
    let report = json!({"deleted": deleted, "warnings": invocation.terminal.warnings()});
    invocation.report(&report, |_| {
        printable(&copies.iter().fold(String::new(), |all, it| all + "Deleted " + &location(it) + "\n"))
    });
    Ok(0)
}
