//! Picks the members out of `nodes`, and checks that they can form one cluster.

use std::collections::BTreeMap;

use quorate_core::model::{Address, Listen, Node};

use super::file::{At, ClusterFile, NodeEntry, line};
use super::problem::{Report, quoted};
use super::{login, suggest};

pub const MAX_MEMBERS: usize = 15;
const ADVISED_MEMBERS: usize = 7;
const ROLES: [&str; 3] = ["etcd", "controlplane", "worker"];

/// The nodes with the etcd role, and how many others there are.
pub fn read(file: &ClusterFile, report: &mut Report) -> (Vec<Node>, usize) {
    let entries = super::file::items(&file.nodes);
    let mut members = Vec::new();
    let mut others = 0;
    for entry in entries {
        if entry.login.address.is_none() {
            report.error(entry.line, "this node has no `address`").hint("give its IP address or DNS name");
        }
        if has_etcd_role(entry, report) {
            members.extend(member(entry, file, report));
        } else {
            others += 1;
        }
    }
    let line = line(&file.nodes);
    if entries.is_empty() {
        report.error(line, "the file lists no nodes").hint(
            "list each host under `nodes`, as `- address: 192.0.2.11`; to delete a cluster, run `quorate remove`",
        );
    } else if others == entries.len() {
        report
            .error(line, "no node has the etcd role")
            .hint("add `etcd` to the `role` of each node that should run it");
    } else {
        check_count(entries.len() - others, line, report);
    }
    check_together(&members, report);
    (members.into_iter().map(|member| member.node).collect(), others)
}

/// A node with a bad role counts as a member, so that its other keys are checked too.
fn has_etcd_role(entry: &NodeEntry, report: &mut Report) -> bool {
    let Some(roles) = &entry.role else { return true };
    let words = roles.iter().flat_map(|roles| roles.split(',').map(|role| (roles.line, role.trim().to_lowercase())));
    let words: Vec<_> = words.filter(|(_, role)| !role.is_empty()).collect();
    if words.is_empty() {
        report.error(roles.line, "`role` is an empty list").hint("write `[etcd]` for a member, or take the node out");
        return true;
    }
    let mut etcd = false;
    for (line, role) in words {
        let known = ROLES.contains(&role.as_str());
        if !known {
            let guess = suggest::closest(&role, ROLES).map(|guess| format!("; did you mean `{guess}`?"));
            report
                .error(line, format!("unknown role {}{}", quoted(&role), guess.unwrap_or_default()))
                .hint("the roles are `etcd`, `controlplane` and `worker`");
        }
        etcd |= role == "etcd" || !known;
    }
    etcd
}

struct Member {
    node: Node,
    address: Address,
    line: usize,
}

fn member(entry: &At<NodeEntry>, file: &ClusterFile, report: &mut Report) -> Option<Member> {
    let internal = entry.internal_address.as_ref().map(|text| login::address("internal_address", text, report));
    let hostname = entry.hostname_override.as_ref().map(|name| hostname(name, report));
    if let Some(socket) = &entry.docker_socket
        && (!socket.trim_start_matches("unix://").starts_with('/') || socket.contains(char::is_control))
    {
        report.error(socket.line, format!("`docker_socket` is {}, not the absolute path of a socket", quoted(socket)));
    }
    let (mut access, address) = login::access(&entry.login, file, report)?;
    access.docker_socket = entry.docker_socket.as_ref().map(|socket| socket.trim_start_matches("unix://").to_owned());
    let peer_address = internal.unwrap_or_else(|| Some(address.clone()))?;
    let node = Node {
        name: format!("etcd-{}", hostname.unwrap_or_else(|| address.to_string().replace(':', "-"))),
        access,
        listen: if peer_address == address { Listen::Everywhere } else { Listen::PeerAddress },
        peer_address,
    };
    Some(Member { node, address, line: entry.line })
}

fn hostname(name: &At<String>, report: &mut Report) -> String {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    if name.len() > 253 || !name.split('.').all(is_label) {
        report
            .error(name.line, format!("`hostname_override` is {}, which is not a host name", quoted(name)))
            .hint("use letters, digits, `-` and `.`");
    }
    name.to_ascii_lowercase()
}

fn check_count(count: usize, line: Option<usize>, report: &mut Report) {
    let advice = "3 or 5 members suit most clusters";
    if count > MAX_MEMBERS {
        report.error(line, format!("{count} nodes have the etcd role, and the limit is {MAX_MEMBERS}")).hint(advice);
        return;
    }
    if count > ADVISED_MEMBERS {
        let message = format!("{count} members is more than {ADVISED_MEMBERS}, and each one slows every write");
        report.warn(line, message).hint(advice);
    }
    if count.is_multiple_of(2) {
        let message = format!("{count} members is an even count, which survives no more failures than {}", count - 1);
        report.warn(line, message).hint("add or drop one");
    }
}

fn check_together(members: &[Member], report: &mut Report) {
    let (mut targets, mut peers, mut names) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for Member { node, address, line } in members {
        let peer = &node.peer_address;
        let same_target = targets.insert((address, node.access.port.unwrap_or(22)), line);
        let same_peer = peers.insert(peer, line);
        let same_name = names.insert(&node.name, line);
        if let Some(first) = same_target {
            report
                .error(*line, format!("duplicate address {address}: the node on line {first} has it too"))
                .hint("list each host once");
        } else if let Some(first) = same_peer {
            report
                .error(*line, format!("duplicate peer address {peer}: the node on line {first} has it too"))
                .hint("give each member an `internal_address` of its own");
        } else if let Some(first) = same_name {
            report
                .error(
                    *line,
                    format!("duplicate member name {}: the node on line {first} has it too", quoted(&node.name)),
                )
                .hint("give each member a `hostname_override` of its own");
        }
        let is_local = match peer {
            Address::Ip(ip) => ip.to_canonical().is_loopback() || ip.to_canonical().is_unspecified(),
            Address::Name(name) => name == "localhost" || name.ends_with(".localhost"),
        };
        if is_local && members.len() > 1 {
            report
                .error(*line, format!("the other members can't reach this one at {peer}"))
                .hint("set `internal_address` to the host's address on the network that they share");
        }
    }
}
