//! RKE keys that bear on etcd but do nothing here. None of them passes in silence.

use super::file::{ClusterFile, Etcd, items, line, line_if_true};
use super::problem::Report;

/// Whether the file is for an etcd that something else manages, which makes its other faults beside the point.
pub fn refuse_external_etcd(etcd: &Etcd, report: &mut Report) -> bool {
    let external = !items(&etcd.external_urls).is_empty();
    if external {
        report
            .error(
                line(&etcd.external_urls),
                "`external_urls` points at an external etcd, so there is nothing to manage",
            )
            .hint("to have Quorate run etcd, remove `external_urls` and give some nodes the etcd role");
    }
    external
}

pub fn check(file: &ClusterFile, etcd: &Etcd, report: &mut Report) {
    let external = "it is for an external etcd";
    let proxy = file.bastion_host.as_ref().and_then(|bastion| line_if_true(&bastion.ignore_proxy_env_vars));
    let snapshot_name = file.restore.as_ref().and_then(|restore| line(&restore.snapshot_name));
    let without_effect = [
        (
            "ignore_docker_version",
            line_if_true(&file.ignore_docker_version),
            "Quorate keeps no list of Docker releases",
        ),
        ("ignore_proxy_env_vars", proxy, "SSH connections never use an HTTP proxy"),
        ("snapshot_name", snapshot_name, "`quorate up` restores nothing"),
        ("ca_cert", line(&etcd.ca_cert), external),
        ("cert", line(&etcd.cert), external),
        ("key", line(&etcd.key), external),
        ("path", line(&etcd.path), external),
    ];
    for (key, line, why) in without_effect {
        if line.is_some() {
            report.warn(line, format!("`{key}` has no effect: {why}")).hint("remove it");
        }
    }
    if let Some(line) = file.restore.as_ref().and_then(|restore| line_if_true(&restore.restore)) {
        report.unsupported(line, "restoring through `restore.restore` is not supported", "set it to false");
    }
    if let Some(line) = line(&file.rotate_certificates) {
        report.unsupported(
            line,
            "`rotate_certificates` is not supported",
            "remove the block, and use `quorate cert rotate`",
        );
    }
}
