//! The certificates of a cluster, and how near each is to its end.

use futures_util::future::join_all;
use quorate_adapters::etcd::served;
use quorate_adapters::pki::{self, Facts};
use quorate_core::model::{Address, CaPhase, Diagnostic, Inventory, Lifetime, Observed};
use quorate_core::planner::{NodeView, NodeViews};
use serde::Serialize;

use super::Cluster;
use crate::host::Depth;
use crate::session::{Session, check_file};
use crate::state::Keys;

const WARNING_TIME: i64 = 30 * Lifetime::DAY;

/// What `cert check` finds.
#[derive(Debug, Serialize)]
pub struct Survey {
    pub healthy: bool,
    pub ca_rotation: Option<CaPhase>,
    #[serde(skip)]
    pub is_aborted: bool,
    pub certificates: Vec<Row>,
    /// Those that have yet to expire.
    pub revoked: Vec<Revoked>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Revoked {
    /// `client`, or `host` for one of a former member's.
    pub kind: &'static str,
    pub name: String,
    pub serial: String,
    pub expires: String,
}

fn time(seconds: i64) -> String {
    jiff::Timestamp::from_second(seconds).unwrap_or(jiff::Timestamp::MAX).to_string()
}

#[derive(Debug, Serialize)]
pub struct Row {
    /// `ca`, `admin`, `server`, `peer` or `client`.
    pub kind: &'static str,
    pub name: String,
    pub subject: String,
    pub issuer: String,
    pub serial: String,
    pub names: Vec<String>,
    pub expires: String,
    pub days_left: i64,
    /// `ok`, `expiring` or `expired`.
    pub state: &'static str,
    /// For a member's: whether a handshake showed it, rather than its file.
    pub served: Option<bool>,
}

impl Row {
    pub fn new(kind: &'static str, name: &str, facts: Facts) -> Self {
        let left = facts.seconds_left();
        Self {
            kind,
            name: name.to_owned(),
            names: facts.names.iter().map(Address::to_string).collect(),
            expires: time(facts.expires),
            days_left: left.div_euclid(Lifetime::DAY),
            state: match left {
                ..=0 => "expired",
                1..=WARNING_TIME => "expiring",
                _ => "ok",
            },
            served: None,
            subject: facts.subject,
            issuer: facts.issuer,
            serial: facts.serial,
        }
    }

    fn warning(&self, is_rotating: bool) -> Option<String> {
        let Self { name, expires, .. } = self;
        let verb = match self.state {
            "expired" => "expired",
            "expiring" => "expires",
            _ => return None,
        };
        Some(match self.kind {
            "ca" if is_rotating => format!("the {name} CA {verb} at {expires}; finish its rotation"),
            "ca" => format!("the CA {verb} at {expires}; run `quorate cert rotate --rotate-ca`"),
            "client" => format!(
                "the certificate of the client {name} {verb} at {expires}; run `quorate cert issue {name} --out DIR`, \
                 or `quorate cert forget {name}` if it is out of use"
            ),
            "admin" => format!("the admin certificate {verb} at {expires}; run `quorate cert rotate`"),
            _ => format!("a certificate of {name} {verb} at {expires}; run `quorate cert rotate`"),
        })
    }
}

/// Where the members' certificates are read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    Files,
    /// In a handshake with each port, and from the file if the port doesn't answer.
    Handshakes,
}

impl Cluster {
    pub(crate) async fn survey(&self, session: &Session<'_>) -> Result<Survey, Diagnostic> {
        self.founded()?;
        check_file(session).await?;
        survey(session, &session.observer().observe(Depth::Containers).await?, Reading::Handshakes).await
    }
}

/// A warning for each certificate that is near its end.
pub async fn warnings(session: &Session<'_>, observed: &Observed) -> Result<Vec<String>, Diagnostic> {
    Ok(survey(session, observed, Reading::Files).await?.warnings)
}

async fn survey(session: &Session<'_>, observed: &Observed, reading: Reading) -> Result<Survey, Diagnostic> {
    let keys = session.store.keys()?;
    let nodes = NodeViews::new(&session.target.spec, observed);
    let is_member = |node: &&NodeView| {
        node.member.is_some()
            || node.instance.is_some()
            || (!observed.has_quorum() && observed.state.as_ref().is_some_and(|state| state.knows(&node.id)))
    };
    let members: Vec<_> = nodes.iter().filter(is_member).collect();
    let found = join_all(members.iter().map(|node| of_member(session, node, &keys, reading))).await;

    let ca_name = |ca: &str| match keys.old_ca() {
        Some(old) if pki::blocks(old).any(|it| pki::fingerprint(it) == pki::fingerprint(ca)) => "old",
        Some(_) => "new",
        None => "ca",
    };
    let row = |kind, name: &str, cert: &str| Some(Row::new(kind, name, Facts::of(cert)?));
    let cas = pki::blocks(&keys.credentials.ca_cert).filter_map(|ca| row("ca", ca_name(ca), ca));
    let mut certificates: Vec<_> = cas.chain(row("admin", "admin", &keys.credentials.admin.cert)).collect();
    let mut unread = Vec::new();
    for (node, rows) in members.iter().zip(found) {
        match rows {
            Ok(rows) => certificates.extend(rows),
            Err(why) => unread.push(format!("the certificates of {} can't be checked: {why}", node.title())),
        }
    }
    let (inventory, behind) = revocations(session, &members, &keys).await;
    let clients = keys.clients().filter_map(|(name, cert)| row("client", name, cert));
    certificates.extend(clients.filter(|row| !inventory.is_revoked(&row.serial)));

    // A leaf that ends with its CA needs a new CA, which that one's warning says.
    let ends_with_ca = |row: &Row| certificates.iter().any(|ca| ca.kind == "ca" && ca.expires == row.expires);
    let own_dates = certificates.iter().filter(|row| row.kind == "ca" || !ends_with_ca(row));
    let mut warnings: Vec<_> = own_dates.filter_map(|row| row.warning(keys.phase().is_some())).collect();
    warnings.dedup();
    warnings.extend(behind);
    // `status` has its own words for a host that is down.
    warnings.extend(unread.into_iter().filter(|_| reading == Reading::Handshakes));
    Ok(Survey {
        healthy: warnings.is_empty(),
        ca_rotation: keys.phase(),
        is_aborted: keys.is_aborted(),
        certificates,
        revoked: revoked(&inventory),
        warnings,
    })
}

/// All that the state folder and the members know of revocations, and a warning for each member that is behind.
async fn revocations(session: &Session<'_>, members: &[&NodeView<'_>], keys: &Keys) -> (Inventory, Vec<String>) {
    let copies = join_all(members.iter().map(|node| async {
        let identity = &node.current().filter(|it| it.identity.definition().needs_crl())?.identity;
        Some((node.title(), session.hosts.get(&node.id).ok()?.stored_inventory(&identity.instance).await?))
    }));
    let copies: Vec<_> = copies.await.into_iter().flatten().collect();
    let mut all = keys.inventory().clone();
    for (_, copy) in &copies {
        all.merge(copy);
    }
    let behind = copies.iter().filter(|(_, copy)| copy.lacks_revocations_of(&all));
    let warnings = behind.map(|(title, _)| format!("{title} still accepts a revoked certificate; run `quorate up`"));
    let warnings = warnings.collect();
    (all, warnings)
}

fn revoked(inventory: &Inventory) -> Vec<Revoked> {
    let now = jiff::Timestamp::now().as_second();
    let rows = inventory.revoked().filter(|(_, it)| it.expires > now).map(|(serial, it)| Revoked {
        kind: if it.members.is_empty() { "client" } else { "host" },
        name: it.name.clone(),
        serial: serial.clone(),
        expires: time(it.expires),
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
    rows
}

async fn of_member(
    session: &Session<'_>,
    node: &NodeView<'_>,
    keys: &Keys,
    reading: Reading,
) -> Result<Vec<Row>, String> {
    node.host.map_err(|diagnostic| diagnostic.message.clone())?;
    let host = session.hosts.get(&node.id).map_err(|diagnostic| diagnostic.message)?;
    let identity = &node.current().ok_or("it has no container")?.identity;
    let (peer_address, peer_port) = Address::of_url(&identity.peer_url).ok_or("its peer URL can't be read")?;
    let (host, peer_address) = (&host, &peer_address);
    let read = |leaf: &'static str, port| async move {
        // The peer port listens either everywhere or on its own address.
        let addresses = [identity.address().clone()].into_iter().chain((leaf == "peer").then(|| peer_address.clone()));
        for address in addresses.filter(|_| reading == Reading::Handshakes) {
            let as_peer =
                if leaf == "peer" { Some(host.peer_credentials(identity, &keys.credentials).await) } else { None };
            if let Some(facts) =
                served::certificate(&host.link, &address, port, as_peer.as_ref().unwrap_or(&keys.credentials)).await
            {
                return Ok(Row { served: Some(true), ..Row::new(leaf, node.name(), facts) });
            }
        }
        let stored = {
            let [server, peer] = host.stored_leaves(&identity.instance).await;
            if leaf == "peer" { peer } else { server }
        };
        let facts = stored.ok_or_else(|| format!("its {leaf} certificate can't be read"))?;
        Ok(Row { served: Some(false), ..Row::new(leaf, node.name(), facts) })
    };
    <[_; 2]>::from(tokio::join!(read("server", identity.client_port), read("peer", peer_port))).into_iter().collect()
}
