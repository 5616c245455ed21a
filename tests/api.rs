//! The public API, as a program outside the crate uses it. What compiles here must keep compiling.

use std::time::Duration;

use quorate::{Cluster, RemoveOptions, UpOptions};

fn example(name: &str) -> String {
    format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn a_cluster_loads_with_no_connection() {
    let cluster = Cluster::load(example("cluster.yml.example")).unwrap();
    assert_eq!(cluster.warnings(), [""; 0]);
    assert_eq!(cluster.with_state_dir("elsewhere").state_dir().to_str(), Some("elsewhere"));
}

#[test]
fn a_bad_file_is_an_error_with_a_code() {
    let error = Cluster::load(example("missing.yml")).unwrap_err();
    assert_eq!((error.code(), error.exit_code(), error.changed()), ("bad-file", 2, false));
    assert!(error.to_string().contains("missing.yml") && error.hints()[0].contains("quorate config"));
}

#[tokio::test]
async fn calls_can_be_spawned_on_other_threads() {
    let state = tempfile::tempdir().unwrap();
    let cluster = Cluster::load(example("cluster.yml.example")).unwrap().with_state_dir(state.path());
    // Each call fails before it would connect.
    let codes = tokio::spawn(async move {
        let (mut up, mut remove) = (UpOptions::default(), RemoveOptions::default());
        (up.replace, up.timeout, remove.gone) =
            (vec!["nobody".into()], Some(Duration::from_secs(5)), vec!["nobody".into()]);
        let errors = [cluster.plan(&up).await.err(), cluster.up(&up).await.err(), cluster.remove(&remove).await.err()];
        errors.map(|error| error.unwrap().code())
    });
    assert_eq!(codes.await.unwrap(), ["usage"; 3]);
}
