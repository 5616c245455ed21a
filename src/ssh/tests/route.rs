//! Routes made from the cluster file and `ssh_config`.

use std::path::Path;

use quorate_core::model::{Access, SshSettings};

use super::{access, machine, resolve};
use crate::ssh::Error;
use crate::ssh::route::{Hop, Via};

fn route(config: &str, bastion: Option<&str>, node: &Access) -> Result<Hop, Error> {
    let settings = SshSettings { bastion: bastion.map(access), ..SshSettings::default() };
    resolve(&machine(Path::new("/home/me"), config), &settings, node)
}

fn chain(config: &str, bastion: Option<&str>) -> Vec<String> {
    route(config, bastion, &access("a")).unwrap().chain().map(|hop| format!("{}@{}", hop.user, hop.label())).collect()
}

#[test]
fn the_cluster_file_wins() {
    let config = "Host a\nHostName 192.0.2.1\nUser ops\nPort 2200\nIdentityFile ~/%n-%h-%p-%r";
    let hop = route(config, None, &Access { port: Some(2222), ..access("a") }).unwrap();
    assert_eq!((hop.label().as_str(), hop.key_name().as_str()), ("a:2222", "[192.0.2.1]:2222"));
    assert_eq!(hop.identity_files, [Path::new("/home/me/a-192.0.2.1-2222-ops")]);
    assert_eq!(chain("Host a\nProxyJump j", Some("b")), ["me@a", "me@b"]);
}

#[test]
fn only_the_first_jump_follows_its_own_proxy() {
    let config = "Host a\nProxyJump u@j,ssh://[2001:db8::1]:2222\nProxyCommand no\nHost j 2001:*\nProxyJump outer";
    assert_eq!(chain(config, None), ["me@a", "me@[2001:db8::1]:2222", "u@j", "me@outer"]);
}

#[test]
fn jumps_never_loop() {
    assert_eq!(chain("ProxyJump j", None), ["me@a", "me@j"]);
    let error = route("Host a\nProxyJump b\nHost b\nProxyJump a", None, &access("a")).unwrap_err();
    assert!(error.message.contains("loops"));
}

#[test]
fn nothing_from_the_cluster_file_becomes_shell_code() {
    let config = "ProxyCommand relay %r %h:%p";
    assert_eq!(route(config, None, &access("a")).unwrap().via, Via::Command("relay me a:22".to_owned()));
    for text in ["a b", "$(x)", "a;b", "a\nb", "-oX", "*", "a,b"] {
        assert!(route(config, None, &access(text)).is_err(), "{text}");
        assert!(route(config, None, &Access { user: Some(text.to_owned()), ..access("a") }).is_err(), "{text}");
    }
}
