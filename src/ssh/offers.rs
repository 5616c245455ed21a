//! Chooses the keys and certificates to offer a host, and their order. sshd hangs up after six by default.

use std::path::Path;
use std::sync::Arc;

use russh::keys::agent::AgentIdentity;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Certificate, HashAlg};

use super::keyring::{Identity, Keyring, Place, parse_certificate};
use super::local::Local;
use super::route::Hop;
use super::text;

const DEFAULT_KEYS: [&str; 5] = ["id_ed25519", "id_ecdsa", "id_rsa", "id_ed25519_sk", "id_ecdsa_sk"];

/// Who can sign for an offer.
#[derive(Clone)]
pub enum Holder {
    File(Arc<Identity>),
    Agent(Box<AgentIdentity>),
}

/// One attempt to log in.
pub struct Offer {
    pub name: String,
    /// Unknown for an encrypted PEM key with no `.pub` file.
    pub public: Option<KeyData>,
    pub certificate: Option<Certificate>,
    pub holder: Holder,
}

/// Where keys may come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sources {
    AgentOnly,
    All,
}

#[derive(Default)]
pub struct Offers {
    pub list: Vec<Offer>,
    /// Keys and certificates that were asked for and can't be used.
    pub problems: Vec<String>,
    /// Those of the problems that the cluster file causes. They deserve a word even if the login succeeds.
    pub warnings: Vec<String>,
}

struct Chooser<'a> {
    agent: &'a [AgentIdentity],
    sources: Sources,
    certificates: Vec<Certificate>,
    offers: Offers,
}

/// Orders the offers: the cluster file's key, the `IdentityFile`s or default files that the agent holds, the other
/// `IdentityFile`s, the agent's other keys, then the other default files.
pub fn choose(hop: &Hop, local: &Local, keyring: &Keyring, agent: &[AgentIdentity], sources: Sources) -> Offers {
    let mut chooser = Chooser { agent, sources, certificates: Vec::new(), offers: Offers::default() };
    let access = &hop.access;
    match (&access.cert, &access.cert_path) {
        (Some(text), _) => chooser.add_certificate("the inline ssh_cert", Ok(text.clone())),
        (None, Some(path)) => chooser.add_certificate_file(&local.path(path)),
        (None, None) => {}
    }
    let in_file =
        access.key.clone().map(Place::Text).or_else(|| Some(Place::File(local.path(access.key_path.as_ref()?))));
    let mut named: Vec<_> = in_file.map(|place| keyring.load(place)).into_iter().collect();
    chooser.offers.problems.extend(named.first().and_then(|identity| chooser.problem(identity)));
    chooser.offers.warnings.clone_from(&chooser.offers.problems);

    hop.certificate_files.iter().for_each(|path| chooser.add_certificate_file(path));
    for path in &hop.identity_files {
        let identity = keyring.load(Place::File(path.clone()));
        chooser.offers.problems.extend(chooser.problem(&identity));
        named.push(identity);
    }
    let mut defaults = Vec::new();
    if hop.identity_files.is_empty() && named.iter().all(|identity| chooser.problem(identity).is_some()) {
        let paths = DEFAULT_KEYS.iter().map(|name| local.home.join(".ssh").join(name)).filter(|path| path.exists());
        defaults.extend(paths.map(|path| keyring.load(Place::File(path))));
        let problems: Vec<_> = defaults.iter().filter_map(|identity| chooser.problem(identity)).collect();
        chooser.offers.problems.extend(problems);
    }

    let (own, rest) = named.split_at(usize::from(access.key.is_some() || access.key_path.is_some()));
    let held: Vec<_> =
        rest.iter().chain(&defaults).filter(|identity| chooser.in_agent(identity).next().is_some()).collect();
    own.iter().filter(|identity| identity.public.is_some()).chain(held).for_each(|identity| chooser.add_file(identity));

    // The agent may hold a key whose public half we can't see, so such a key waits until the agent has had its turn.
    let (visible, hidden): (Vec<_>, Vec<_>) = named.into_iter().partition(|identity| identity.public.is_some());
    for identity in &visible {
        chooser.add_file(identity);
    }
    if !hop.identities_only || sources == Sources::AgentOnly {
        for held in agent {
            chooser.add_agent_key(held);
        }
    }
    hidden.iter().chain(&defaults).for_each(|identity| chooser.add_file(identity));
    // These are a guess, so they go last, and none may cost the operator a question for its passphrase.
    let spare = hop.spare_keys.iter().map(|key| keyring.load(Place::Text(key.clone())));
    spare.filter(|identity| identity.private().is_some()).for_each(|identity| chooser.add_file(&identity));
    chooser.offers
}

impl Chooser<'_> {
    fn add_certificate_file(&mut self, path: &Path) {
        let text = quorate_adapters::text::read(path).map_err(|error| text::describe(&error));
        self.add_certificate(&path.display().to_string(), text);
    }

    fn add_certificate(&mut self, name: &str, text: Result<String, String>) {
        match text
            .and_then(|text| parse_certificate(&text).ok_or_else(|| "it is not an OpenSSH certificate".to_owned()))
        {
            Ok(certificate) => self.certificates.push(certificate),
            Err(problem) => self.offers.problems.push(format!("can't use {name}: {problem}")),
        }
    }

    fn in_agent(&self, identity: &Identity) -> impl Iterator<Item = &AgentIdentity> {
        let public = identity.public.clone();
        self.agent.iter().filter(move |held| Some(held.public_key().key_data()) == public.as_ref())
    }

    fn problem(&self, identity: &Identity) -> Option<String> {
        let problem = identity.private()?.as_ref().err()?;
        let matters = self.sources == Sources::All && self.in_agent(identity).next().is_none();
        matters.then(|| format!("can't use {}: {problem}", identity.name))
    }

    fn add_file(&mut self, identity: &Arc<Identity>) {
        let held: Vec<_> = self.in_agent(identity).cloned().collect();
        let bare = held.iter().find(|held| matches!(held, AgentIdentity::PublicKey { .. }));
        let holder = match (self.sources, identity.private(), bare) {
            (Sources::All, Some(Ok(_)), _) | (Sources::All, None, None) => Some(Holder::File(Arc::clone(identity))),
            (_, _, bare) => bare.map(|bare| Holder::Agent(Box::new(bare.clone()))),
        };
        held.iter()
            .filter(|held| matches!(held, AgentIdentity::Certificate { .. }))
            .for_each(|c| self.add_agent_key(c));
        if let Some(holder) = holder {
            self.add_key(&identity.name, identity.public.as_ref(), identity.certificate.as_ref(), &holder);
        }
    }

    fn add_agent_key(&mut self, held: &AgentIdentity) {
        let public = held.public_key().key_data().clone();
        let name = format!("the agent's key {}", public.fingerprint(HashAlg::Sha256));
        let holder = Holder::Agent(Box::new(held.clone()));
        match held {
            AgentIdentity::Certificate { certificate, .. } => {
                self.push(&name, Some(&public), Some(certificate), &holder);
            }
            AgentIdentity::PublicKey { .. } => self.add_key(&name, Some(&public), None, &holder),
        }
    }

    /// Offers a key with each of its certificates, then bare.
    fn add_key(&mut self, name: &str, public: Option<&KeyData>, beside: Option<&Certificate>, holder: &Holder) {
        let fits = |certificate: &&Certificate| public.is_none_or(|public| public == certificate.public_key());
        let certificates: Vec<_> = self.certificates.iter().chain(beside).filter(fits).cloned().collect();
        for certificate in certificates.iter().map(Some).chain([None]) {
            self.push(name, public, certificate, holder);
        }
    }

    fn push(&mut self, name: &str, public: Option<&KeyData>, certificate: Option<&Certificate>, holder: &Holder) {
        let nonce = certificate.map(Certificate::nonce);
        let repeats =
            |o: &Offer| o.public.as_ref() == public && o.certificate.as_ref().map(Certificate::nonce) == nonce;
        if public.is_some() && self.offers.list.iter().any(repeats) {
            return;
        }
        let name = match certificate {
            Some(certificate) if certificate.valid_before() <= super::now() => {
                format!("{name} with an expired certificate")
            }
            Some(_) => format!("{name} with a certificate"),
            None => name.to_owned(),
        };
        let offer = Offer { name, public: public.cloned(), certificate: certificate.cloned(), holder: holder.clone() };
        self.offers.list.push(offer);
    }
}
