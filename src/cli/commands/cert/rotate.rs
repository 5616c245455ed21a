//! `quorate cert rotate`, and what the operator is told between the steps of the CA's rotation.

use std::fmt::Write;

use clap::ValueEnum;
use quorate_core::model::{CaPhase, Code, Diagnostic};
use quorate_core::planner::{Operation, Rotation};
use serde::Serialize;

use crate::api::{Applied, Error};
use crate::cli::Invocation;
use crate::cli::args::Changing;
use crate::cli::render::{headline, printable};
use crate::cli::rke::CustomCerts;
use crate::cli::team::keep_the_keys;
use crate::state::{CA, Keys};

#[derive(clap::Args)]
pub struct Args {
    /// Begin to replace the CA. It stops before each step that would lock clients out
    #[arg(long)]
    rotate_ca: bool,
    /// Go on with the CA's rotation, to the end of this step
    #[arg(long = "continue", value_enum, value_name = "STEP")]
    through: Option<Step>,
    /// Give the CA's rotation up, and go back to the old CA
    #[arg(long, conflicts_with_all = ["rotate_ca", "through"])]
    abort: bool,
    /// RKE's flag, of which only etcd has a meaning here.
    #[arg(long, hide = true)]
    service: Vec<String>,
    #[command(flatten)]
    certs: CustomCerts,
    #[command(flatten)]
    changing: Changing,
}

#[derive(Clone, Copy, ValueEnum)]
enum Step {
    /// Give the members certificates from the new CA. Clients must trust it by now
    Reissue,
    /// Stop trusting the old CA. Clients must have new certificates by now
    Drop,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    applied: Applied,
    ca_rotation: Option<CaPhase>,
    clients_to_reissue: Vec<String>,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    if let Some(service) = args.service.iter().find(|service| *service != "etcd") {
        let diagnostic =
            Diagnostic::new(Code::Unsupported, format!("Quorate has no certificates of {service:?}, only etcd's"));
        return Err(Error::from(diagnostic.hint("leave out `--service`")).unchanged());
    }
    let mut cluster = invocation.cluster(None)?;
    args.certs.apply(&mut cluster);
    cluster.supported()?;
    let folder = &cluster.target.folder;
    if folder.state()?.is_none() {
        cluster.founded()?;
    }
    let before = folder.keys()?;
    let wish = match args.through {
        Some(Step::Reissue) => Rotation::Reissue,
        Some(Step::Drop) => Rotation::Drop,
        None if args.abort => Rotation::Abort,
        None if args.rotate_ca => Rotation::Begin,
        None => Rotation::Leaves,
    };
    let run_options = args.changing.run_options();
    let (applied, status) = invocation.run(&cluster, cluster.goal(Operation::Rotate(wish)), run_options).await?;

    let after = folder.keys()?;
    let report = Report { applied, ca_rotation: after.phase(), clients_to_reissue: to_reissue(&before, &after) };
    invocation.report(&report, |report| {
        let keep = keep_the_keys(&cluster);
        let bundle = folder.path().join(CA);
        let is_new = before.phase().is_some() || before.credentials.trust != after.credentials.trust;
        let mut text = match report.ca_rotation {
            Some(_) if after.is_aborted() => "The CA's rotation was given up, and isn't undone yet.\n".to_owned(),
            None if before.phase().is_some() && (wish == Rotation::Abort || before.is_aborted()) => {
                format!("The rotation is given up, and the members trust only the CA that they began with.\n{keep}.\n")
            }
            Some(CaPhase::Trusted) => format!(
                "Every member trusts both CAs. {keep}: it has a new CA's key.\n\
                 The next step locks out clients that trust only the old CA. First give each of them {}.\n\
                 `quorate cert issue NAME --out DIR` writes that too, with a certificate from the new CA.\n",
                bundle.display()
            ),
            Some(CaPhase::Reissued) => "Every member has certificates from the new CA.\n\
                 The next step locks out clients whose certificate is from the old CA. First give each of them a \
                 new one, from `quorate cert issue NAME --out DIR`.\n"
                .to_owned(),
            _ if is_new => format!(
                "The CA is replaced, and the old one's certificates are refused.\n\
                 {keep}: older copies no longer work.\n"
            ),
            _ if wish == Rotation::Leaves => "The members and the admin have new certificates and keys.\n".to_owned(),
            _ => "No rotation of the CA is under way. `quorate cert rotate --rotate-ca` begins one.\n".to_owned(),
        };
        if !report.clients_to_reissue.is_empty() {
            let _ = writeln!(text, "These clients need a new certificate: {}.", report.clients_to_reissue.join(", "));
        }
        text.extend(report.ca_rotation.map(|phase| format!("Then {}.\n", way_on(phase, after.is_aborted()))));
        format!("{}\n{}", headline(&status), printable(&invocation.with_flags(&text)))
    });
    Ok(0)
}

/// Those of the old CA, whether it is still trusted or has just been dropped.
fn to_reissue(before: &Keys, after: &Keys) -> Vec<String> {
    let dropped = before.clients().filter(|(name, _)| after.clients().all(|(kept, _)| kept != *name));
    dropped.map(|(name, _)| name.to_owned()).chain(after.clients_of_old_ca()).collect()
}

fn way_on(phase: CaPhase, is_aborted: bool) -> &'static str {
    match phase {
        _ if is_aborted => "run `quorate cert rotate --abort`",
        CaPhase::Trusting => "run `quorate cert rotate --rotate-ca`",
        CaPhase::Trusted | CaPhase::Reissuing => "run `quorate cert rotate --continue reissue`",
        _ => "run `quorate cert rotate --continue drop`",
    }
}

/// Where the CA's rotation stands, after a blank line. Nothing if there is none.
pub fn phase_line(phase: Option<CaPhase>, is_aborted: bool) -> String {
    let line = |phase: CaPhase| {
        let when = match phase {
            _ if is_aborted => "It was given up. To finish going back",
            CaPhase::Trusted => "Once every client trusts the new CA",
            CaPhase::Reissued => "Once every client has a certificate from the new CA",
            _ => "To finish it",
        };
        format!("\nThe CA's rotation is in the phase {}. {when}, {}.\n", phase.word(), way_on(phase, is_aborted))
    };
    phase.map(line).unwrap_or_default()
}
