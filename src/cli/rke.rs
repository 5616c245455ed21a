//! RKE's flags: each is honoured, or refused with the reason.

use std::ffi::OsString;

use crate::model::{Code, Trouble};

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

/// The flags of `rke up` and `rke remove` that Quorate has no use for.
#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Refused {
    #[arg(long, hide = true)]
    update_only: bool,
    #[arg(long, hide = true)]
    init: bool,
    #[arg(long, hide = true)]
    custom_certs: bool,
    #[arg(long, hide = true)]
    cert_dir: Option<OsString>,
    #[arg(long, hide = true)]
    dind: bool,
    #[arg(long, hide = true)]
    dind_storage_driver: Option<OsString>,
    #[arg(long, hide = true)]
    dind_dns_server: Option<OsString>,
}

impl Refused {
    pub fn check(&self) -> Result<(), Trouble> {
        let own_ca = ("Quorate can't use your own certificates yet", "leave it out, and Quorate makes a CA");
        let dind = ("Quorate doesn't run hosts in containers", "use `--local` for one member on this machine's Docker");
        let flags = [
            (
                self.update_only,
                "update-only",
                ("it tells RKE to leave etcd alone", "leave it out: only what differs is changed"),
            ),
            (self.init, "init", ("the state is made when the cluster is founded", "run `quorate plan` to look first")),
            (self.custom_certs, "custom-certs", own_ca),
            (self.cert_dir.is_some(), "cert-dir", own_ca),
            (self.dind, "dind", dind),
            (self.dind_storage_driver.is_some(), "dind-storage-driver", dind),
            (self.dind_dns_server.is_some(), "dind-dns-server", dind),
        ];
        match flags.into_iter().find(|(is_given, ..)| *is_given) {
            Some((_, flag, (why, hint))) => {
                Err(Trouble::new(Code::Unsupported, format!("RKE's --{flag} isn't supported: {why}")).hint(hint))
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
