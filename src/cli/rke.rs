//! RKE's flags: each is honoured, or refused with the reason.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use quorate_core::model::{Code, Diagnostic, Origin};

use crate::api::Cluster;

const LONG_FLAGS: [&str; 30] = [
    "config",
    "ssh-agent-auth",
    "ignore-docker-version",
    "update-only",
    "disable-port-check",
    "init",
    "custom-certs",
    "cert-dir",
    "local",
    "dind",
    "dind-storage-driver",
    "dind-dns-server",
    "force",
    "debug",
    "quiet",
    "trace",
    "version",
    "help",
    "name",
    "s3",
    "s3-endpoint",
    "s3-endpoint-ca",
    "access-key",
    "secret-key",
    "bucket-name",
    "region",
    "folder",
    "use-local-state",
    "rotate-ca",
    "service",
];

/// Go's flag parser takes a long flag with one dash, and scripts for RKE use that. etcdctl's arguments stay as they are.
pub fn respell(args: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut is_ours = true;
    args.map(|arg| {
        is_ours &= arg != "etcdctl" && arg != "--";
        let name = arg.to_str().and_then(|text| text.strip_prefix('-')?.split('=').next());
        if is_ours && name.is_some_and(|name| LONG_FLAGS.contains(&name)) {
            format!("-{}", arg.display()).into()
        } else {
            arg
        }
    })
    .collect()
}

/// The flags for certificates that were signed elsewhere.
#[derive(clap::Args)]
pub struct CustomCerts {
    /// Use finished certificates, with RKE's file names, and no CA key
    #[arg(long)]
    custom_certs: bool,
    /// Their folder [default: the file's, else `NAME_certs` beside NAME.yml]
    #[arg(long, value_name = "DIR", requires = "custom_certs")]
    cert_dir: Option<PathBuf>,
}

impl CustomCerts {
    pub fn apply(&self, cluster: &mut Cluster) {
        if self.custom_certs {
            cluster.target.spec.certificates.origin = Origin::Finished(cert_dir(self.cert_dir.as_deref(), cluster));
        }
    }
}

/// The folder of finished certificates.
pub fn cert_dir(given: Option<&Path>, cluster: &Cluster) -> PathBuf {
    match (given, &cluster.target.spec.certificates.origin) {
        (Some(folder), _) => folder.to_owned(),
        (None, Origin::Finished(folder)) => folder.clone(),
        (None, _) => format!("{}_certs", Path::new(&cluster.target.file).with_extension("").display()).into(),
    }
}

/// The flags of `rke up` and `rke remove` that Quorate has no use for.
#[derive(clap::Args)]
pub struct Refused {
    #[arg(long, hide = true)]
    update_only: bool,
    #[arg(long, hide = true)]
    init: bool,
    #[arg(long, hide = true)]
    dind: bool,
    #[arg(long, hide = true)]
    dind_storage_driver: Option<OsString>,
    #[arg(long, hide = true)]
    dind_dns_server: Option<OsString>,
}

impl Refused {
    pub fn check(&self) -> Result<(), Diagnostic> {
        let dind = ("Quorate doesn't run hosts in containers", "use `--local` for one member on this machine's Docker");
        let flags = [
            (
                self.update_only,
                "update-only",
                ("it tells RKE to leave etcd alone", "leave it out: only what differs is changed"),
            ),
            (self.init, "init", ("the state is made when the cluster is founded", "run `quorate plan` to look first")),
            (self.dind, "dind", dind),
            (self.dind_storage_driver.is_some(), "dind-storage-driver", dind),
            (self.dind_dns_server.is_some(), "dind-dns-server", dind),
        ];
        match flags.into_iter().find(|(is_given, ..)| *is_given) {
            Some((_, flag, (why, hint))) => {
                Err(Diagnostic::new(Code::Unsupported, format!("RKE's --{flag} isn't supported: {why}")).hint(hint))
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_dash_becomes_two_until_etcdctls_arguments() {
        let respelt =
            respell(["quorate", "-config=a", "-q", "etcdctl", "put", "-config"].into_iter().map(OsString::from));
        assert_eq!(respelt, ["quorate", "--config=a", "-q", "etcdctl", "put", "-config"]);
    }
}
