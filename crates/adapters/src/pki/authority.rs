//! A CA and the way to its leaves, as the operator or a running cluster supplies them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use quorate_core::model::{Address, Code, Diagnostic, KeyKind, Lifetime, Node, Origin, Secret, Spec};
use serde::{Deserialize, Serialize};

use super::verify::{check_ca, check_leaf};
use super::{Pair, Subject, blocks, bundle, has_own_key, issue_of_kind, key_kind};
use crate::secrets::{self, expand_home};

/// RKE's names in a folder of certificates.
pub const RKE_CA: &str = "kube-ca";
pub const RKE_CLIENT: &str = "kube-node";

/// Far more than any chain of certificates.
pub const LARGEST_FILE: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Authority {
    /// The CAs that members trust.
    pub trust: String,
    pub signer: Signer,
    pub kind: KeyKind,
    /// Smaller bundles that some members still have.
    pub former: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Signer {
    /// The key of one of the CAs, and the certificates above that CA.
    Key {
        key: Secret,
        chain: String,
    },
    Finished(Finished),
}

/// Certificates that were signed elsewhere, with their keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finished {
    pub admin: Pair,
    /// Whether that is one host's own, and so replaces no other host's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_admin_borrowed: bool,
    /// By peer address.
    pub members: BTreeMap<Address, MemberLeaves>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberLeaves {
    pub server: Pair,
    pub peer: Pair,
}

impl Finished {
    pub fn kind(&self) -> KeyKind {
        self.members.values().find_map(|leaves| key_kind(&leaves.server.key)).unwrap_or_default()
    }
}

/// What RKE calls a member's certificate.
pub fn rke_name(node: &Node) -> String {
    format!("kube-etcd-{}", node.peer_address.to_string().replace(['.', ':'], "-"))
}

/// The private key in a text, which may have other blocks around it.
pub fn private_key(text: &str) -> Result<Secret, &'static str> {
    if text.contains("ENCRYPTED") {
        return Err("is encrypted; `openssl pkey` writes a copy that isn't");
    }
    let blocks = pem::parse_many(text).unwrap_or_default();
    let block =
        blocks.iter().find(|block| block.tag().ends_with("PRIVATE KEY")).ok_or("holds no private key in PEM")?;
    let key = Secret::new(pem::encode_config(block, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF)));
    key_kind(&key).map(|_| key).ok_or("holds no RSA key of 2048 bits or more, and no ECDSA key")
}

fn bad(path: &Path, fault: &str) -> Diagnostic {
    Diagnostic::new(Code::BadCertificate, format!("{} {fault}", path.display()))
}

pub fn read_text(path: &Path) -> Result<String, Diagnostic> {
    crate::text::read(expand_home(path)).map_err(|error| bad(path, &format!("can't be read: {error}")))
}

pub fn read_key(path: &Path) -> Result<Secret, Diagnostic> {
    private_key(&read_text(path)?).map_err(|fault| bad(path, fault))
}

fn read_certificates(path: &Path) -> Result<String, Diagnostic> {
    let all = bundle([read_text(path)?.as_str()]);
    super::fingerprint(&all).map(|_| all).ok_or_else(|| bad(path, "holds no certificate in PEM"))
}

/// The CA in a bundle that a key belongs to.
pub fn ca_of<'a>(key: &Secret, bundle: &'a str) -> Option<&'a str> {
    blocks(bundle).find(|ca| has_own_key(&Pair { cert: (*ca).to_owned(), key: key.clone() }))
}

impl Authority {
    pub fn of_key(Pair { cert, key }: Pair, kind: KeyKind) -> Self {
        Self { trust: cert, signer: Signer::Key { key, chain: String::new() }, kind, former: Vec::new() }
    }

    /// The CA that signs, followed by those above it, and its key.
    pub fn issuer(&self) -> Result<Pair, Diagnostic> {
        let Signer::Key { key, chain } = &self.signer else { return Err(Diagnostic::no_ca_key()) };
        // With a key that fits none, issuing says so.
        let cert = super::lineage(ca_of(key, &self.trust).unwrap_or(&self.trust), chain);
        Ok(Pair { cert, key: key.clone() })
    }

    /// With etcd's own authentication on, the common name is the user.
    pub fn admin(&self, lifetime: Lifetime) -> Result<Pair, Diagnostic> {
        match &self.signer {
            Signer::Finished(finished) => Ok(finished.admin.clone()),
            Signer::Key { .. } => super::issue_client(&self.issuer()?, Subject::User("root"), lifetime),
        }
    }

    /// Whether it brings a finished certificate that a peer port which demands the peers' name would refuse.
    pub fn lacks_peer_name(&self) -> bool {
        let Signer::Finished(finished) = &self.signer else { return false };
        finished
            .members
            .values()
            .any(|leaves| !super::has_common_name(&leaves.peer.cert, quorate_core::model::PEER_NAME))
    }

    /// Reads and checks what the file names, if anything. All faults are reported at once.
    pub fn read(spec: &Spec) -> Result<Option<Self>, Diagnostic> {
        match &spec.certificates.origin {
            Origin::Made => Ok(None),
            Origin::OwnCa { cert, key } => {
                let key = secrets::read(key).and_then(|text| Ok(private_key(text.expose())?));
                let key = key.map_err(|why| Diagnostic::new(Code::BadCertificate, format!("`ca_key`: {why}")))?;
                Self::own(cert, key, spec).map(Some)
            }
            Origin::Finished(folder) => Self::finished(folder, spec).map(Some),
        }
    }

    /// Members trust the signing CA alone. With its root, they would admit all that any of the root's CAs has signed.
    fn own(path: &Path, key: Secret, spec: &Spec) -> Result<Self, Diagnostic> {
        let all = read_certificates(path)?;
        let ca = ca_of(&key, &all).ok_or_else(|| bad(path, "holds no certificate that belongs to `ca_key`"))?;
        blocks(&all).try_for_each(check_ca).map_err(|fault| bad(path, fault))?;
        let (trust, kind) = (bundle([ca]), KeyKind::for_settings(&spec.settings));
        let chain = super::lineage(&trust, &all);
        if blocks(&chain).count() < blocks(&all).count() {
            return Err(bad(path, "holds a certificate that isn't above the CA").hint("keep only the CA and its chain"));
        }
        // A CA's constraints show only in what it signs.
        let names: BTreeSet<_> = spec.nodes.iter().flat_map(|node| spec.settings.names(node)).collect();
        let signing = Pair { cert: trust.clone(), key: key.clone() };
        let trial = issue_of_kind(&signing, Subject::User("trial"), &names, Lifetime::LEAF, KeyKind::Ecdsa)?;
        check_leaf(&trial, &trust, &names).map_err(|fault| bad(path, &format!("signs a certificate that {fault}")))?;
        Ok(Self { trust, signer: Signer::Key { key, chain }, kind, former: Vec::new() })
    }

    fn finished(folder: &Path, spec: &Spec) -> Result<Self, Diagnostic> {
        let hint = "`quorate cert generate-csr` writes keys, and requests with the right names and usages";
        let refusal =
            Diagnostic::new(Code::BadCertificate, format!("the certificates in {} can't be used", folder.display()));
        let path = |name: &str, ending: &str| folder.join(format!("{name}{ending}.pem"));
        let trust = read_certificates(&path(RKE_CA, "")).and_then(|trust| {
            blocks(&trust).try_for_each(check_ca).map_err(|fault| bad(&path(RKE_CA, ""), fault))?;
            Ok(trust)
        });
        let trust = trust.map_err(|diagnostic| refusal.clone().because([diagnostic]).hint(hint))?;

        let mut faults = Vec::new();
        let mut read = |name: &str, names: BTreeSet<Address>| {
            let pair = read_certificates(&path(name, "")).and_then(|cert| {
                let pair = Pair { cert, key: read_key(&path(name, "-key"))? };
                check_leaf(&pair, &trust, &names).map_err(|fault| bad(&path(name, ""), &fault))?;
                match key_kind(&pair.key).filter(|kind| !names.is_empty() && !kind.suits(&spec.settings)) {
                    Some(kind) => Err(bad(
                        &path(name, ""),
                        &format!("is {0}, and `cipher-suites` lists no {0} suite", kind.word()),
                    )),
                    None => Ok(pair),
                }
            });
            pair.map_err(|diagnostic| faults.push(diagnostic)).ok()
        };
        let admin = read(RKE_CLIENT, BTreeSet::new());
        let members = spec.nodes.iter().filter_map(|node| {
            let mut names = spec.settings.extra_names.clone();
            names.extend([Address::LOOPBACK, node.peer_address.clone()]);
            let pair = read(&rke_name(node), names)?;
            Some((node.peer_address.clone(), MemberLeaves { server: pair.clone(), peer: pair }))
        });
        let members: BTreeMap<_, _> = members.collect();
        let Some(admin) = admin.filter(|_| faults.is_empty()) else { return Err(refusal.because(faults).hint(hint)) };
        let finished = Finished { admin, is_admin_borrowed: false, members };
        Ok(Self { trust, kind: finished.kind(), signer: Signer::Finished(finished), former: Vec::new() })
    }
}
