//! Logs in to one hop, with keys from files and from the agent.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use russh::client::AuthResult;
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{HashAlg, PrivateKeyWithHashAlg};
use russh::{MethodKind, Signer};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::keyring::{Identity, Keyring};
use super::link::Link;
use super::local::Local;
use super::offers::{self, Holder, Offer, Sources};
use super::route::Hop;
use super::{Error, ErrorKind, Notices, text};

/// A forwarded agent whose connection has died never answers, and key files should still get their turn.
const AGENT_WAIT: Duration = Duration::from_secs(3);

/// For sshd to judge one key, and for an agent to sign, which may take a touch and a turn. It is sshd's own default.
const LOGIN_TIME: Duration = Duration::from_secs(120);

type Agent = AgentClient<UnixStream>;

/// Why an offer got no answer from sshd.
enum Stop {
    /// sshd would take this key, and it is still encrypted.
    Locked,
    Unusable(String),
    Lost,
    Late,
}

impl From<russh::SendError> for Stop {
    fn from(_: russh::SendError) -> Self {
        Self::Lost
    }
}

/// Signs with an agent's key, even under a certificate from a file. With no agent, it only learns that sshd would
/// take the key.
struct Remote<'a>(Option<(&'a mut Agent, &'a AgentIdentity)>, &'a Keyring);

impl Signer for Remote<'_> {
    type Error = Stop;

    async fn auth_sign(&mut self, _: &AgentIdentity, hash: Option<HashAlg>, data: Vec<u8>) -> Result<Vec<u8>, Stop> {
        let (agent, key) = self.0.as_mut().ok_or(Stop::Locked)?;
        let _turn = self.1.agent_turn.lock().await;
        agent.auth_sign(key, hash, data).await.map_err(|_| Stop::Unusable("the agent refused to sign".to_owned()))
    }
}

pub struct Login<'a> {
    pub hop: &'a Hop,
    pub local: &'a Local,
    pub keyring: &'a Keyring,
    pub notices: &'a Notices,
    pub sources: Sources,
}

/// A login that didn't fail.
#[derive(PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// sshd gave up while the operator typed a passphrase, or at `MaxAuthTries` with keys left to offer.
    Reconnect,
}

impl Login<'_> {
    /// `earlier` has the names of the keys that sshd refused before it last hung up.
    pub async fn run(&self, link: &mut Link, earlier: &mut Vec<String>) -> Result<Outcome, Error> {
        let limit = self.hop.connect_timeout.unwrap_or_default().max(LOGIN_TIME);
        let (mut agent, held, agent_problem) = match self.open_agent(link).await {
            Ok((agent, held)) => (Some(agent), held, None),
            Err(problem) => (None, Vec::new(), problem),
        };
        let mut offers = offers::choose(self.hop, self.local, self.keyring, &held, self.sources);
        offers.problems.extend(agent_problem);
        let (mut refused, before) = (earlier.clone(), earlier.len());
        let mut hint = format!("add a key to the authorized_keys of {}, or set user and ssh_key_path", self.hop.user);
        // Some servers, such as Tailscale's, need no key at all.
        if offers.list.is_empty()
            && let Ok(Ok(AuthResult::Success)) = timeout(limit, link.handle.authenticate_none(&self.hop.user)).await
        {
            return Ok(Outcome::Done);
        }
        for (offer, number) in offers.list.iter().zip(1..).filter(|(offer, _)| !earlier.contains(&offer.name)) {
            let mut result = timeout(limit, self.offer(link, offer, agent.as_mut())).await.unwrap_or(Err(Stop::Late));
            if let (Err(Stop::Locked), Holder::File(identity)) = (&result, &offer.holder) {
                let _ = self.keyring.unlock(identity).await;
                if link.is_closed() {
                    return Ok(Outcome::Reconnect);
                }
                result = timeout(limit, self.offer(link, offer, None)).await.unwrap_or(Err(Stop::Late));
            }
            match result {
                Ok(AuthResult::Success) => {
                    offers.warnings.iter().for_each(|warning| self.notices.add(warning));
                    return Ok(Outcome::Done);
                }
                Ok(AuthResult::Failure { remaining_methods, partial_success }) => {
                    if !partial_success {
                        refused.push(offer.name.clone());
                    }
                    if !remaining_methods.is_empty() && !remaining_methods.contains(&MethodKind::PublicKey) {
                        let methods: Vec<&str> = remaining_methods.iter().map(Into::into).collect();
                        let also = if partial_success { "took a key but also " } else { "" };
                        offers.problems.push(format!("sshd {also}asks for {}", methods.join(" or ")));
                        "Quorate logs in with keys alone: see sshd's PubkeyAuthentication and AuthenticationMethods"
                            .clone_into(&mut hint);
                        break;
                    }
                }
                Err(Stop::Unusable(problem)) => {
                    offers.problems.push(format!("can't use {}: {problem}", offer.name));
                    "load the key with `ssh-add`, or set ssh_key_path to another".clone_into(&mut hint);
                }
                Err(Stop::Late) => {
                    let cause = format!("timed out after {}s while offering {}", limit.as_secs(), offer.name);
                    return Err(self.error(link, ErrorKind::Unreachable, &cause));
                }
                Err(Stop::Lost | Stop::Locked) => {}
            }
            if link.is_closed() {
                let ending = link.ending();
                if refused.len() <= before + 1 && !ending.starts_with("sshd said") {
                    return Err(self.error(link, ErrorKind::Unreachable, &ending));
                }
                // Only once, since each refused key counts towards a ban.
                if before == 0 && !refused.is_empty() && number < offers.list.len() {
                    *earlier = refused;
                    return Ok(Outcome::Reconnect);
                }
                offers.problems.push(ending);
                hint += "; sshd stops at MaxAuthTries keys, and the one in ssh_key_path goes first";
                break;
            }
        }
        if offers.list.is_empty() {
            "set ssh_key_path, or load a key with `ssh-add`".clone_into(&mut hint);
        }
        Err(self.error(link, ErrorKind::Login, &self.account(&refused, offers.problems)).hint(hint))
    }

    /// Tells what was tried.
    fn account(&self, refused: &[String], mut problems: Vec<String>) -> String {
        if !refused.is_empty() {
            problems.insert(0, format!("sshd refused {}", refused.join(", ")));
        }
        match self.sources {
            _ if !problems.is_empty() => problems.join("; "),
            Sources::AgentOnly => "ssh_agent_auth is set, and the agent holds no key".to_owned(),
            Sources::All => "found no key in ~/.ssh or in an agent".to_owned(),
        }
    }

    fn error(&self, link: &Link, kind: ErrorKind, cause: &str) -> Error {
        let banner = link.banner().map(|text| format!("; the server says: {text}")).unwrap_or_default();
        Error::new(kind, format!("can't log in to {} as {}: {cause}{banner}", self.hop, self.hop.user))
    }

    /// The error is `None` when having no agent is no problem.
    async fn open_agent(&self, link: &Link) -> Result<(Agent, Vec<AgentIdentity>), Option<String>> {
        let needed = self.sources == Sources::AgentOnly;
        let unset = || needed.then(|| "ssh_agent_auth is set, but SSH_AUTH_SOCK is not".to_owned());
        let path: &Path = self.hop.agent.as_deref().ok_or_else(unset)?;
        let opening = async {
            let mut agent =
                AgentClient::connect(UnixStream::connect(path).await.map_err(|error| text::describe(&error))?);
            // Keys that are limited to certain hosts need this. Agents that don't know it just say no.
            if let Some(binding) = link.handle.agent_session_binding() {
                let _ = agent.bind_session(binding, false).await;
            }
            let held = agent.request_identities().await.map_err(|error| error.to_string())?;
            Ok((agent, held))
        };
        let mut silent = self.keyring.agent_turn.lock().await;
        // Hosts that have waited for their turn behind a silent agent don't each wait for it again.
        let was_silent = silent.get(path).is_some_and(|when| when.elapsed() < AGENT_WAIT);
        let answer = if was_silent { None } else { timeout(AGENT_WAIT, opening).await.ok() };
        silent.extend((answer.is_none() && !was_silent).then(|| (path.to_owned(), Instant::now())));
        let opened = answer.unwrap_or_else(|| Err("it doesn't answer".to_owned()));
        opened.map_err(|problem| Some(format!("can't use the agent at {}: {problem}", path.display())))
    }

    async fn offer(&self, link: &mut Link, offer: &Offer, agent: Option<&mut Agent>) -> Result<AuthResult, Stop> {
        let mut signer = match &offer.holder {
            Holder::File(identity) if identity.private().is_some() => {
                return self.sign_here(link, offer, identity).await;
            }
            Holder::File(_) => Remote(None, self.keyring),
            Holder::Agent(key) => Remote(agent.map(|agent| (agent, &**key)), self.keyring),
        };
        let public = offer.public.clone().ok_or(Stop::Locked)?;
        let (user, hash) = (&self.hop.user, rsa_hash(link, &public).await);
        match offer.certificate.clone() {
            Some(certificate) => link.handle.authenticate_certificate_with(user, certificate, hash, &mut signer).await,
            None => link.handle.authenticate_publickey_with(user, public.into(), hash, &mut signer).await,
        }
    }

    async fn sign_here(&self, link: &mut Link, offer: &Offer, identity: &Arc<Identity>) -> Result<AuthResult, Stop> {
        let key = self.keyring.unlock(identity).await.map_err(Stop::Unusable)?;
        let hash = rsa_hash(link, key.public_key().key_data()).await;
        let (user, key) = (&self.hop.user, PrivateKeyWithHashAlg::new(key, hash));
        let result = match offer.certificate.clone() {
            Some(certificate) => link.handle.authenticate_openssh_cert(user, key, certificate).await,
            None => link.handle.authenticate_publickey_direct(user, key).await,
        };
        result.map_err(|_| Stop::Lost)
    }
}

/// The hash for an RSA signature: always SHA-2, where russh's default is SHA-1.
async fn rsa_hash(link: &Link, key: &KeyData) -> Option<HashAlg> {
    if !key.is_rsa() {
        return None;
    }
    Some(link.handle.best_supported_rsa_hash().await.ok().flatten().flatten().unwrap_or(HashAlg::Sha256))
}
