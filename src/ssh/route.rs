//! Combines the cluster file and `ssh_config` into the chain of logins that leads to a host.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use quorate_core::model::{Access, HostKeyChecking, SecretSource, SshSettings};

use super::config::{Options, Query, expand_tokens, parse_time};
use super::local::Local;
use super::text::is_plain_word;
use super::{Error, ErrorKind, Notices};

/// The tokens of a `KnownHostsCommand` that say what is looked up.
const KEY_TOKENS: &str = "HIfKt";
const MAX_JUMPS: usize = 8;
const DEFAULT_PORT: u16 = 22;
/// OpenSSH's default for `RequiredRSASize`.
const LEAST_RSA_BITS: u32 = 1024;
const KNOWN_HOSTS: [(&str, [&str; 2]); 2] = [
    ("userknownhostsfile", ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"]),
    ("globalknownhostsfile", ["/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Node,
    Bastion,
    Jump,
}

/// How a hop's sshd is reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Via {
    Tcp,
    Command(String),
    Hop(Box<Hop>),
}

/// One login, with every setting resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    pub role: Role,
    /// What the cluster file, or a `ProxyJump` line, says.
    pub access: Access,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub via: Via,
    pub host_key_alias: Option<String>,
    pub checking: HostKeyChecking,
    pub known_hosts: Vec<PathBuf>,
    /// The words of `KnownHostsCommand`. The tokens that stand for the host's key are still to be filled in.
    pub known_hosts_command: Vec<String>,
    pub revoked_host_keys: Vec<PathBuf>,
    pub least_rsa_bits: u32,
    pub connect_timeout: Option<Duration>,
    pub identity_files: Vec<PathBuf>,
    /// The inline keys of the file's other nodes. A host that the file has dropped may have had one of them.
    pub spare_keys: Vec<SecretSource>,
    pub certificate_files: Vec<PathBuf>,
    pub identities_only: bool,
    pub agent: Option<PathBuf>,
}

impl Hop {
    /// The name in messages and for `trust-host`: `host`, `host:port` or `[v6]:port`.
    pub fn label(&self) -> String {
        match (&self.access.address, self.port) {
            (address, DEFAULT_PORT) => address.clone(),
            (address, port) if address.contains(':') => format!("[{address}]:{port}"),
            (address, port) => format!("{address}:{port}"),
        }
    }

    /// The name that a host certificate must list.
    pub fn principal(&self) -> String {
        self.host_key_alias.as_ref().unwrap_or(&self.host).to_ascii_lowercase()
    }

    /// The name in `known_hosts`.
    pub fn key_name(&self) -> String {
        if self.host_key_alias.is_some() || self.port == DEFAULT_PORT {
            self.principal()
        } else {
            format!("[{}]:{}", self.principal(), self.port)
        }
    }

    /// This hop, then those before it.
    pub fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |hop| if let Via::Hop(before) = &hop.via { Some(before) } else { None })
    }
}

impl fmt::Display for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.role {
            Role::Node => {}
            Role::Bastion => f.write_str("bastion ")?,
            Role::Jump => f.write_str("jump host ")?,
        }
        f.write_str(&self.label())?;
        if self.host != self.access.address {
            write!(f, " ({})", self.host)?;
        }
        Ok(())
    }
}

/// The `HostName` that `ssh_config` gives an alias, if it gives one.
pub fn host_name(alias: &str) -> Option<String> {
    let local = Local::get();
    local.config.options(&Query { alias, user: None, local_user: &local.user }).host_name(alias)
}

pub struct Router<'a> {
    pub local: &'a Local,
    pub settings: &'a SshSettings,
    pub notices: &'a Notices,
}

impl Router<'_> {
    pub fn node(&self, access: &Access) -> Result<Hop, Error> {
        let mut hop = self.hop(access, Role::Node, self.bastion()?, 0)?;
        match self.settings.inline_keys.get(&access.id()) {
            Some(key) => hop.access.key = Some(key.clone()),
            None => hop.spare_keys = self.settings.inline_keys.values().cloned().collect(),
        }
        Ok(hop)
    }

    pub fn bastion(&self) -> Result<Option<Hop>, Error> {
        self.settings.bastion.as_ref().map(|access| self.hop(access, Role::Bastion, None, 0)).transpose()
    }

    /// Resolves one login. With a hop `before` it, its own `ProxyJump` and `ProxyCommand` don't count.
    fn hop(&self, access: &Access, role: Role, before: Option<Hop>, depth: usize) -> Result<Hop, Error> {
        let alias = &access.address;
        let query = Query { alias, user: access.user.as_deref(), local_user: &self.local.user };
        let options = self.local.config.options(&query);
        self.local.config.notices.iter().chain(&options.notices).for_each(|notice| self.notices.add(notice));
        let strict = options.is_yes("stricthostkeychecking");
        let mut hop = Hop {
            role,
            access: access.clone(),
            host: options.host_name(alias).unwrap_or_else(|| alias.clone()),
            port: access.port.or_else(|| options.first("port")?.parse().ok()).unwrap_or(DEFAULT_PORT),
            user: query.user.or(options.first("user")).unwrap_or(query.local_user).to_owned(),
            via: Via::Tcp,
            host_key_alias: options.first("hostkeyalias").map(str::to_owned),
            checking: if strict { HostKeyChecking::Strict } else { self.settings.host_key_checking },
            known_hosts: Vec::new(),
            known_hosts_command: Vec::new(),
            revoked_host_keys: Vec::new(),
            least_rsa_bits: options
                .first("requiredrsasize")
                .and_then(|bits| bits.parse().ok())
                .unwrap_or(LEAST_RSA_BITS),
            connect_timeout: options.first("connecttimeout").and_then(parse_time).filter(|time| !time.is_zero()),
            spare_keys: Vec::new(),
            identity_files: Vec::new(),
            certificate_files: Vec::new(),
            identities_only: options.is_yes("identitiesonly"),
            agent: None,
        };
        // These names go into the pins file and into a ProxyCommand.
        for name in [alias, &hop.host].into_iter().chain(&hop.host_key_alias) {
            if !is_plain_word(name) || name.starts_with(['-', '@']) {
                return Err(bad_route(alias, &format!("{name:?} is not a host name")));
            }
        }
        self.find_files(&mut hop, &options).map_err(|problem| bad_route(alias, &problem))?;
        hop.via = match before {
            Some(before) => Via::Hop(Box::new(before)),
            None => self.proxy(&hop, &options, depth)?,
        };
        Ok(hop)
    }

    fn find_files(&self, hop: &mut Hop, options: &Options) -> Result<(), String> {
        for (keyword, defaults) in KNOWN_HOSTS {
            let listed = options.list(keyword).map(|list| list.iter().map(String::as_str).collect());
            let paths = self.paths(hop, options, listed.unwrap_or(defaults.to_vec()))?;
            hop.known_hosts.extend(paths);
        }
        hop.revoked_host_keys = self.paths(hop, options, options.first("revokedhostkeys").into_iter().collect())?;
        let command = options.list("knownhostscommand").filter(|words| !is_none(&words[0])).unwrap_or_default();
        let later = |token| KEY_TOKENS.contains(token).then(|| format!("%{token}"));
        let value_of = |token| later(token).or_else(|| Some(self.token(hop, options, token)?.replace('%', "%%")));
        let words = command
            .iter()
            .map(|word| expand_tokens(&self.local.expand_variables(word)?.replace("%%", "%%%%"), &value_of));
        let words = words.collect::<Result<_, _>>();
        hop.known_hosts_command = words.map_err(|what| format!("can't expand {what} in its KnownHostsCommand"))?;
        hop.identity_files = self.paths(hop, options, options.all("identityfile"))?;
        hop.certificate_files = self.paths(hop, options, options.all("certificatefile"))?;
        let agent =
            options.first("identityagent").filter(|agent| *agent != "SSH_AUTH_SOCK").unwrap_or("$SSH_AUTH_SOCK");
        hop.agent = match agent.strip_prefix('$').filter(|name| !name.starts_with('{')) {
            Some(name) => self.local.environment.get(name).filter(|path| !path.is_empty()).map(PathBuf::from),
            None => self.paths(hop, options, vec![agent])?.pop(),
        };
        Ok(())
    }

    fn paths(&self, hop: &Hop, options: &Options, written: Vec<&str>) -> Result<Vec<PathBuf>, String> {
        let expand = |path| {
            let expanded = self.local.expand_variables(path).and_then(|path| self.expand(hop, options, &path));
            expanded
                .map(|path| self.local.path(path))
                .map_err(|what| format!("can't expand {what} in ssh_config's {path}"))
        };
        written.into_iter().filter(|path| !is_none(path)).map(expand).collect()
    }

    fn expand(&self, hop: &Hop, options: &Options, text: &str) -> Result<String, String> {
        expand_tokens(text, &|token| self.token(hop, options, token))
    }

    fn token(&self, hop: &Hop, options: &Options, token: char) -> Option<String> {
        match token {
            'C' => {
                let parts = self.expand(hop, options, "%l%h%p%r%j").ok()?;
                Some(hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, parts.as_bytes())))
            }
            // As `ssh` fills it in: the last jump's host, with no user or port.
            'j' => {
                let last =
                    options.first("proxyjump").filter(|jumps| !is_none(jumps)).and_then(|it| it.rsplit(',').next());
                Some(last.and_then(parse_jump).map(|jump| jump.address).unwrap_or_default())
            }
            'h' => Some(hop.host.clone()),
            'n' => Some(hop.access.address.clone()),
            'k' => Some(hop.host_key_alias.as_ref().unwrap_or(&hop.access.address).clone()),
            'p' => Some(hop.port.to_string()),
            'r' => Some(hop.user.clone()),
            'u' => Some(self.local.user.clone()),
            'i' => self.local.uid.map(|uid| uid.to_string()),
            'd' => Some(self.local.home.display().to_string()),
            'l' => Some(self.local.machine.clone()),
            'L' => self.local.machine.split('.').next().map(str::to_owned),
            _ => None,
        }
    }

    fn proxy(&self, hop: &Hop, options: &Options, depth: usize) -> Result<Via, Error> {
        let bad = |problem: &str| bad_route(&hop.access.address, problem);
        if let Some(command) = options.first("proxycommand").filter(|command| !is_none(command)) {
            if command.contains("%r") && (!is_plain_word(&hop.user) || hop.user.starts_with('-')) {
                return Err(bad(&format!("the user {:?} is not safe to put in a ProxyCommand", hop.user)));
            }
            let expanded = self.expand(hop, options, command);
            return expanded
                .map(Via::Command)
                .map_err(|token| bad(&format!("can't expand {token} in its ProxyCommand")));
        }
        let Some(jumps) = options.first("proxyjump").filter(|jumps| !is_none(jumps)) else { return Ok(Via::Tcp) };
        let jumps =
            self.expand(hop, options, jumps).map_err(|token| bad(&format!("can't expand {token} in its ProxyJump")))?;
        let mut before = None;
        for (jump, depth) in jumps.split(',').zip(depth + 1..) {
            if depth > MAX_JUMPS {
                return Err(bad(&format!("ProxyJump loops, or goes through more than {MAX_JUMPS} hosts")));
            }
            let access = parse_jump(jump).ok_or_else(|| bad(&format!("can't read ProxyJump {jump:?}")))?;
            // Under `Host *`, a jump host is told to jump through itself.
            if hop.role != Role::Node && access.address == hop.access.address {
                break;
            }
            before = Some(self.hop(&access, Role::Jump, before, depth)?);
        }
        Ok(before.map_or(Via::Tcp, |before| Via::Hop(Box::new(before))))
    }
}

fn is_none(value: &str) -> bool {
    value.eq_ignore_ascii_case("none")
}

fn bad_route(alias: &str, problem: &str) -> Error {
    Error::new(ErrorKind::Unreachable, format!("can't connect to {alias}: {problem}"))
}

/// Reads `[ssh://][user@]host[:port]`, where an IPv6 address with a port has brackets.
pub fn parse_jump(text: &str) -> Option<Access> {
    let text = text.strip_prefix("ssh://").unwrap_or(text);
    let (user, target) = text.rsplit_once('@').map_or((None, text), |(user, target)| (Some(user.to_owned()), target));
    let (address, port) = match target.strip_prefix('[') {
        Some(bracketed) => match bracketed.split_once(']')? {
            (address, "") => (address, None),
            (address, rest) => (address, Some(rest.strip_prefix(':')?)),
        },
        None => match target.split_once(':') {
            Some((address, port)) if !port.contains(':') => (address, Some(port)),
            _ => (target, None),
        },
    };
    let port = port.map(str::parse).transpose().ok()?;
    (!address.is_empty()).then(|| Access { address: address.to_owned(), port, user, ..Access::default() })
}
