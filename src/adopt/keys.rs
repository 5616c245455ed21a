//! Finds the CA of a cluster that runs already, and its key or else certificates to do without it.

use std::path::PathBuf;

use quorate_adapters::pki::{self, Authority, Finished, Signer};
use quorate_core::model::{Address, Code, Diagnostic, Maker, Origin, Secret, Spec};

use super::{Holder, refusal};
use crate::config::rkestate;

/// Where the operator has the CA's key.
#[derive(Clone, Debug, Default)]
pub struct KeySources {
    pub ca_key: Option<PathBuf>,
    pub rkestate: Option<PathBuf>,
}

/// The members' CAs with a way to leaves, and where the key is from if there is one.
pub(super) fn authority(
    holders: &[Holder],
    sources: &KeySources,
    spec: &Spec,
) -> Result<(Authority, Option<String>), Diagnostic> {
    // In the middle of a rotation, the members that trust both CAs are the ones to follow.
    let bundles = || holders.iter().flat_map(|holder| holder.found.bundles.iter().map(move |bundle| (holder, bundle)));
    let trust = bundles().map(|(_, it)| it).max_by_key(|it| pki::blocks(it).count()).cloned().unwrap_or_default();
    let is_apart = |holder: &Holder, bundle: &str| {
        let must_be_all = holder.found.setup.container.maker != Maker::Quorate;
        !pki::is_within(bundle, &trust) || (must_be_all && !pki::is_within(&trust, bundle))
    };
    let apart = bundles().filter(|(holder, bundle)| is_apart(holder, bundle));
    refusal(
        apart.map(|(holder, _)| {
            Diagnostic::new(Code::CantAdopt, "it trusts other CAs than the rest").at(holder.title())
        }),
    )?;
    let mut former: Vec<_> = bundles().map(|(_, it)| it.clone()).filter(|it| *it != trust).collect();
    former.sort();
    former.dedup();

    if let Some((authority, source)) = signing(&trust, holders, sources, spec)? {
        return Ok((Authority { former, ..authority }, Some(source)));
    }
    let hint = "give the CA's key with `--ca-key` or `--rkestate`, and Quorate issues certificates of its own";
    let foreign = holders.iter().filter(|holder| holder.found.setup.container.maker != Maker::Quorate);
    refusal(
        foreign
            .flat_map(|holder| {
                let pki::MemberLeaves { server, peer } = &holder.found.leaves;
                let checks = [("server", server, &Address::LOOPBACK), ("peer", peer, &holder.node.peer_address)];
                checks.map(|(kind, leaf, name)| {
                    let fault = pki::check_leaf(leaf, &trust, [name]).err()?;
                    Some(
                        Diagnostic::new(Code::CantAdopt, format!("its {kind} certificate {fault}"))
                            .at(holder.title())
                            .hint(hint),
                    )
                })
            })
            .flatten(),
    )?;

    let clients = holders.iter().filter_map(|holder| holder.found.client.as_ref());
    let all = clients.chain(holders.iter().map(|holder| &holder.found.leaves.peer));
    let sound = all.filter(|pair| pki::names_if_sound(pair, &trust).is_some());
    let admin = sound.min_by_key(|pair| pki::check_leaf(pair, &trust, []).is_err()).cloned();
    let admin =
        admin.ok_or_else(|| Diagnostic::new(Code::CantAdopt, "no member has a sound certificate").hint(hint))?;
    // A member that is about to move has the certificates of where it is.
    let members = holders.iter().map(|Holder { node, found }| {
        let listed = found.label.as_ref().and_then(|label| Address::of_url(&label.peer_url));
        (listed.map_or(node.peer_address.clone(), |(address, _)| address), found.leaves.clone())
    });
    let signer = Signer::Finished(Finished { admin, is_admin_borrowed: true, members: members.collect() });
    Ok((Authority { trust, signer, kind: kind(holders), former }, None))
}

/// Clients may know only the cipher suites for the kind of key that the members have now.
fn kind(holders: &[Holder]) -> quorate_core::model::KeyKind {
    holders.iter().find_map(|holder| pki::key_kind(&holder.found.leaves.server.key)).unwrap_or_default()
}

/// The same with the key of the CA that signed the members' certificates, if any source has it.
pub(super) fn signing(
    trust: &str,
    holders: &[Holder],
    sources: &KeySources,
    spec: &Spec,
) -> Result<Option<(Authority, String)>, Diagnostic> {
    let fits = |key: &Secret| {
        let has_signed = |ca| holders.iter().any(|holder| pki::signer(&holder.found.leaves.server.cert, ca).is_some());
        pki::ca_of(key, trust).is_some_and(has_signed)
    };
    let mut keys = Vec::new();
    if let Some(path) = &sources.ca_key {
        let key = pki::read_key(path)?;
        if !fits(&key) {
            return Err(Diagnostic::new(
                Code::BadCertificate,
                format!("{} isn't the key of the members' CA", path.display()),
            ));
        }
        keys.push((key, String::new(), path.display().to_string()));
    }
    if let (Origin::OwnCa { .. }, Ok(Some(Authority { signer: Signer::Key { key, chain }, .. }))) =
        (&spec.certificates.origin, Authority::read(spec))
    {
        keys.push((key, chain, "`ca_key` in the file".to_owned()));
    }
    if let Some(path) = &sources.rkestate {
        let texts = rkestate::ca_keys(&pki::read_text(path)?).map_err(|line| {
            Diagnostic::new(Code::BadFile, format!("{}:{line}: this isn't an RKE state file", path.display()))
                .hint("name a whole copy with `--rkestate`, or move it away to do without")
        })?;
        let sound = texts.iter().filter_map(|text| pki::private_key(text.expose()).ok());
        keys.extend(sound.map(|key| (key, String::new(), path.display().to_string())));
    }
    keys.extend(holders.iter().filter_map(|it| Some((it.found.ca_key.clone()?, String::new(), it.title()))));

    Ok(keys.into_iter().find(|(key, ..)| fits(key)).map(|(key, mut chain, source)| {
        // Clients that trust a root need the intermediates that the members send now.
        let sent = holders.iter().take(1).flat_map(|holder| pki::blocks(&holder.found.leaves.server.cert).skip(1));
        chain.push_str(&pki::bundle(sent));
        let signer = Signer::Key { key, chain };
        (Authority { trust: trust.to_owned(), signer, kind: kind(holders), former: Vec::new() }, source)
    }))
}
