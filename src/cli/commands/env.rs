//! `quorate env`: the variables that point etcdctl at the cluster.

use std::collections::BTreeMap;
use std::fmt::Write;

use quorate_adapters::util::shell_word;

use crate::api::Error;
use crate::cli::Invocation;
use crate::state::{ADMIN, ADMIN_KEY, CA};

pub fn run(invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let endpoints = cluster.endpoints()?;
    let folder = std::path::absolute(cluster.state_dir()).unwrap_or_else(|_| cluster.state_dir().to_owned());
    let path = |name| folder.join(name).to_string_lossy().into_owned();
    let variables = BTreeMap::from([
        ("ETCDCTL_API", "3".to_owned()),
        ("ETCDCTL_ENDPOINTS", endpoints.join(",")),
        ("ETCDCTL_CACERT", path(CA)),
        ("ETCDCTL_CERT", path(ADMIN)),
        ("ETCDCTL_KEY", path(ADMIN_KEY)),
    ]);
    invocation.report(&variables, |variables| {
        variables.iter().fold(String::new(), |mut text, (name, value)| {
            let _ = writeln!(text, "export {name}={}", shell_word(value));
            text
        })
    });
    Ok(0)
}
