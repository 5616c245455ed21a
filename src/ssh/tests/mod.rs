//! Tests that span the adapter's files. They need no sshd and no network.

mod config;
mod host_keys;
mod known_hosts;
mod offers;
mod route;

use std::path::Path;

use quorate_core::model::{Access, SshSettings};
use russh::keys::PrivateKey;
use russh::keys::ssh_key::certificate::{Builder, CertType};
use russh::keys::ssh_key::private::Ed25519Keypair;

use super::config::File;
use super::known_hosts::Key;
use super::local::Local;
use super::route::{Hop, Router};
use super::{Error, Notices};

fn private_key(seed: u8) -> PrivateKey {
    Ed25519Keypair::from_seed(&[seed; 32]).into()
}

fn key(seed: u8) -> Key {
    Key(private_key(seed).public_key().to_bytes().unwrap())
}

/// A certificate for `key(seed)`, valid from second 100 until second 200.
fn certificate(seed: u8, signer: u8, kind: CertType, principal: &str) -> russh::keys::Certificate {
    let mut builder = Builder::new([seed; 16], private_key(seed).public_key().key_data().clone(), 100, 200).unwrap();
    builder.cert_type(kind).unwrap().valid_principal(principal).unwrap();
    builder.sign(&private_key(signer)).unwrap()
}

fn access(address: &str) -> Access {
    Access { address: address.to_owned(), ..Access::default() }
}

/// A machine with this `ssh_config`, and no system-wide `known_hosts`.
fn machine(home: &Path, config: &str) -> Local {
    let mut local = Local { home: home.to_owned(), user: "me".to_owned(), ..Local::default() };
    let text = format!("GlobalKnownHostsFile none\n{config}");
    local.config.add(&File { name: "config".to_owned(), text }, &mut |_| Vec::new());
    local
}

fn resolve(local: &Local, settings: &SshSettings, access: &Access) -> Result<Hop, Error> {
    Router { local, settings, notices: &Notices::default() }.node(access)
}

/// Text made of random `pieces`.
fn jumble(rng: &mut fastrand::Rng, pieces: &[&str]) -> String {
    (0..rng.usize(..40)).map(|_| *rng.choice(pieces).unwrap()).collect()
}
