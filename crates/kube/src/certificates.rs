//! Certificates in kubeadm's layout: those that are there are checked and kept, and the rest are issued.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use quorate_adapters::files;
use quorate_adapters::pki::Credentials;
use quorate_adapters::pki::{self, Pair, blocks};
use quorate_core::model::{Address, Code, Diagnostic, Owner, Secret};
use x509_parser::pem::parse_x509_pem;

use super::{Manifest, PodSettings, Run};

pub const CA: &str = "etcd/ca";
pub const API_SERVER: &str = "apiserver-etcd-client";
pub const API_SERVER_USER: &str = "kube-apiserver-etcd-client";
const SERVER: &str = "etcd/server";
const PEER: &str = "etcd/peer";
const CLIENT: &str = "etcd/healthcheck-client";
const CLIENT_USER: &str = "kube-etcd-healthcheck-client";

/// Whether a missing CA may be made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cluster {
    New,
    Existing,
}

/// A folder such as `/etc/kubernetes/pki`. Nothing is written to it before [`save`](Self::save).
pub struct Certificates {
    folder: PathBuf,
    pub(super) ca_cert: String,
    ca_key: Option<Secret>,
    issued: Vec<(&'static str, Pair)>,
}

impl Certificates {
    pub fn open(folder: &Path, cluster: Cluster) -> Result<Self, Diagnostic> {
        let folder = folder.to_owned();
        if let Some(ca_cert) = files::read(&cert_path(&folder, CA))? {
            if pki::fingerprint(&ca_cert).is_none() {
                return Err(bad(&cert_path(&folder, CA), "holds no certificate").hint("copy it again from a member"));
            }
            let ca_key = files::read(&key_path(&folder, CA))?.map(Secret::new);
            return Ok(Self { folder, ca_cert, ca_key, issued: Vec::new() });
        }
        if cluster == Cluster::Existing
            || [SERVER, PEER, CLIENT, API_SERVER].iter().any(|name| cert_path(&folder, name).exists())
        {
            return Err(bad(&cert_path(&folder, CA), "is missing")
                .hint("copy etcd/ca.crt and etcd/ca.key from a member, or name their folder with `--cert-dir`"));
        }
        let ca = pki::new_ca("etcd-ca")?;
        Ok(Self { folder, ca_cert: ca.cert.clone(), ca_key: Some(ca.key.clone()), issued: vec![(CA, ca)] })
    }

    /// Sees to all that a static Pod and its API server need.
    pub(super) fn complete(&mut self, settings: &PodSettings, manifest: &Manifest) -> Result<(), Diagnostic> {
        let leaves = [
            (SERVER, "advertise-client-urls", &settings.server_names),
            (PEER, "initial-advertise-peer-urls", &settings.peer_names),
        ];
        for (name, flag, extra) in leaves {
            let needed: BTreeSet<_> = manifest.urls(flag).into_iter().map(|url| url.address).collect();
            let all = needed.iter().chain(extra).chain([&settings.node.peer_address]).cloned().chain(loopback());
            self.leaf(name, &settings.node.name, &needed, &all.collect())?;
        }
        self.credentials()?;
        // Only the API server reads this one, and a node may have none.
        if self.ca_key.is_some() && !cert_path(&self.folder, API_SERVER).exists() {
            self.leaf(API_SERVER, API_SERVER_USER, &BTreeSet::new(), &BTreeSet::new())?;
        }
        Ok(())
    }

    pub fn credentials(&mut self) -> Result<Credentials, Diagnostic> {
        let client = self.leaf(CLIENT, CLIENT_USER, &BTreeSet::new(), &BTreeSet::new())?;
        Ok(credentials(self.ca_cert.clone(), client))
    }

    fn leaf(
        &mut self,
        name: &'static str,
        user: &str,
        needed: &BTreeSet<Address>,
        all: &BTreeSet<Address>,
    ) -> Result<Pair, Diagnostic> {
        if let Some((_, pair)) = self.issued.iter().find(|(other, _)| *other == name) {
            return Ok(pair.clone());
        }
        let Some(pair) = read_pair(&self.folder, name)? else {
            let pair = self.issue(user, all)?;
            self.issued.push((name, pair.clone()));
            return Ok(pair);
        };
        check(&pair, &self.ca_cert, needed).map(|()| pair).map_err(|fault| {
            bad(&cert_path(&self.folder, name), &fault).hint("delete it, and a new one is issued with the CA's key")
        })
    }

    pub(super) fn issue(&self, user: &str, names: &BTreeSet<Address>) -> Result<Pair, Diagnostic> {
        let path = key_path(&self.folder, CA);
        let hint = "copy etcd/ca.crt and etcd/ca.key from a member";
        let missing = || bad(&path, &format!("is missing, and {user} needs a certificate")).hint(hint);
        let key = self.ca_key.clone().ok_or_else(missing)?;
        let issue = |cert: &str| pki::issue(&Pair { cert: cert.to_owned(), key: key.clone() }, user, names).ok();
        blocks(&self.ca_cert).find_map(issue).ok_or_else(|| bad(&path, "isn't the key of ca.crt").hint(hint))
    }

    pub fn save(&mut self, run: &Run) -> Result<(), Diagnostic> {
        for (name, pair) in std::mem::take(&mut self.issued) {
            write_pair(&self.folder, name, &pair)?;
            run.note(&format!("issued {}", cert_path(&self.folder, name).display()));
        }
        Ok(())
    }

    /// Lets a member that isn't root read its own keys, and no other.
    pub(super) fn give(&self, owner: Owner) -> Result<(), Diagnostic> {
        [SERVER, PEER].iter().try_for_each(|name| files::give(&key_path(&self.folder, name), owner))?;
        // A strict umask may have closed the folder or the certificates, which hold no secret.
        let public = [CA, SERVER, PEER].map(|name| (cert_path(&self.folder, name), 0o044));
        public
            .into_iter()
            .chain([(self.folder.join("etcd"), 0o011)])
            .try_for_each(|(path, bits)| files::open_up(&path, bits))
    }
}

pub fn cert_path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.crt"))
}

pub fn key_path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.key"))
}

/// Nothing if the certificate is missing. A key alone is what a run that was cut short leaves.
pub fn read_pair(folder: &Path, name: &str) -> Result<Option<Pair>, Diagnostic> {
    let Some(cert) = files::read(&cert_path(folder, name))? else { return Ok(None) };
    Ok(Some(Pair { cert, key: Secret::new(files::read(&key_path(folder, name))?.unwrap_or_default()) }))
}

pub fn write_pair(folder: &Path, name: &str, pair: &Pair) -> Result<(), Diagnostic> {
    files::write(&key_path(folder, name), pair.key.expose(), files::PRIVATE)?;
    files::write(&cert_path(folder, name), &pair.cert, files::PUBLIC)
}

pub(super) fn credentials(ca_cert: String, client: Pair) -> Credentials {
    Credentials { trust: pki::fingerprint(&ca_cert).unwrap_or_default(), ca_cert, admin: client }
}

pub(super) fn loopback() -> [Address; 3] {
    [Address::Name("localhost".to_owned()), Address::LOOPBACK, Address::Ip(Ipv6Addr::LOCALHOST.into())]
}

/// Says what is wrong with a leaf, in words that follow its name. Its issuer may be in the bundle, or in its own file.
pub fn check(leaf: &Pair, bundle: &str, needed: &BTreeSet<Address>) -> Result<(), String> {
    let mut issuers = blocks(bundle).chain(blocks(&leaf.cert).skip(1));
    let names = issuers.find_map(|issuer| pki::names_if_sound(leaf, issuer));
    let names = names.ok_or("isn't signed by this CA, or its key is missing or another's")?;
    // A wildcard may cover a name, so only addresses are held against it.
    if let Some(address) = needed.difference(&names).find(|address| matches!(address, Address::Ip(_))) {
        return Err(format!("doesn't list {address}"));
    }
    if is_valid_now(&leaf.cert) { Ok(()) } else { Err("has expired, or isn't valid yet".to_owned()) }
}

fn is_valid_now(cert: &str) -> bool {
    parse_x509_pem(cert.as_bytes()).is_ok_and(|(_, pem)| pem.parse_x509().is_ok_and(|it| it.validity().is_valid()))
}

fn bad(path: &Path, fault: &str) -> Diagnostic {
    Diagnostic::new(Code::BadFile, format!("{} {fault}", path.display()))
}
