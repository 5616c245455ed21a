//! Provisions a cluster through the library: `cargo run --example provision -- cluster.yml`.

use quorate::{Cluster, Error, UpOptions};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let cluster = Cluster::load(std::env::args().nth(1).unwrap_or_else(|| "cluster.yml".to_owned()))?;
    let options = UpOptions::default();
    for step in cluster.plan(&options).await?.steps {
        println!("will {} {}: {}", step.action, step.member, step.reason);
    }
    let applied = cluster.up(&options).await?;
    for warning in &applied.warnings {
        eprintln!("warning: {warning}");
    }
    println!("endpoints: {}", applied.endpoints.join(","));
    for member in cluster.status().await?.members {
        println!("{} is a {}", member.name, member.role);
    }
    Ok(())
}
