//! `quorate pod check`: the health of a cluster of Pods.

use console::style;
use quorate_core::model::{EtcdClusterId, EtcdVersion, Member, MemberId};
use quorate_core::planner::Margin;
use quorate_kube::{ManifestFile, Observation};
use serde::Serialize;

use super::flags::{Finding, Folders};
use crate::api::{Error, Role};
use crate::cli::Invocation;
use crate::cli::render::{count, headed_table, printable};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folders: Folders,
    #[command(flatten)]
    finding: Finding,
}

#[derive(Serialize)]
struct Report {
    healthy: bool,
    state: &'static str,
    can_lose: usize,
    cluster_id: EtcdClusterId,
    endpoints: Vec<String>,
    members: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: Option<String>,
    id: MemberId,
    peer_url: String,
    role: Role,
    healthy: bool,
    version: Option<EtcdVersion>,
    alarms: Vec<String>,
    problem: Option<String>,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let (config, discovery) = (args.folders.kubeadm()?, args.finding.discovery());
    let own = match ManifestFile::read(&args.folders.manifest_dir) {
        Ok(file) => file.current,
        Err(_) if discovery.is_given() => None,
        Err(diagnostic) => return Err(diagnostic.into()),
    };
    let observation = args.folders.cluster(config.as_ref(), &discovery, own.as_ref()).await?.observe().await?;
    let (observed, margin) = (&observation.observed, Margin::of(&observation.observed));
    let healthy = observed.has_quorum() && margin.is_whole() && observed.alarms().is_empty();
    let mut members: Vec<_> = observed.members.iter().map(|member| row(&observation, member)).collect();
    members.sort_by(|one, other| one.name.cmp(&other.name));
    let report = Report {
        healthy,
        state: match (healthy, observed.has_quorum()) {
            (true, _) => "healthy",
            (false, true) => "degraded",
            (false, false) => "no-quorum",
        },
        can_lose: margin.can_lose(),
        cluster_id: observation.id,
        endpoints: observed.voters().flat_map(|member| member.client_urls.clone()).collect(),
        members,
    };
    invocation.report(&report, |report| render(report, margin.voters));
    Ok(u8::from(!healthy))
}

fn row(observation: &Observation, member: &Member) -> Row {
    let (answer, problem) = (observation.observed.answers.get(&member.id), observation.problem(member));
    let role = match answer {
        _ if member.is_learner => Role::Learner,
        _ if observation.observed.leader() == Some(member.id) => Role::Leader,
        Some(_) => Role::Follower,
        None => Role::Unknown,
    };
    Row {
        name: Some(member.name.clone()).filter(|name| !name.is_empty()),
        id: member.id,
        peer_url: member.peer_urls.join(","),
        role,
        healthy: problem.is_none(),
        version: answer.and_then(|answer| answer.version),
        alarms: answer.map(|answer| answer.alarms.clone()).unwrap_or_default(),
        problem,
    }
}

fn render(report: &Report, voters: usize) -> String {
    let cells = |row: &Row| {
        vec![
            printable(row.name.as_deref().unwrap_or("-")),
            printable(&row.peer_url),
            row.role.to_string(),
            if row.healthy { style("healthy").green() } else { style("unhealthy").red() }.to_string(),
            row.version.map_or("-".to_owned(), |version| version.to_string()),
            printable(&row.alarms.iter().chain(&row.problem).cloned().collect::<Vec<_>>().join(", ")),
        ]
    };
    let heading = ["MEMBER", "PEER URL", "ROLE", "HEALTH", "VERSION", "PROBLEMS"];
    let table = headed_table(&heading, report.members.iter().map(cells));
    let Report { cluster_id, state, can_lose, .. } = report;
    format!("Cluster {cluster_id}: {}, {state}, can lose {can_lose}\n\n{table}", count(voters, "voter"))
}
