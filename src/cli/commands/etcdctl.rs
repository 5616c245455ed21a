//! `quorate etcdctl`: runs etcdctl in a healthy member's container.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};
use quorate_core::model::{Code, Diagnostic, KeyPaths, Node};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::api::Error;
use crate::cli::{Invocation, stdout};
use crate::docker::{Exec, Output};
use crate::host::Host;
use crate::session::{RunOptions, Session, check_file};

#[derive(clap::Args)]
pub struct Args {
    /// What to pass to etcdctl. Put `--` first if it starts with one of Quorate's flags
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<u8, Error> {
    let cluster = invocation.cluster(None)?;
    let running = async |session: &Session| {
        cluster.founded()?;
        run_in(session, &cluster.nodes()?, args).await
    };
    invocation.session(&cluster, RunOptions::default(), running).await
}

async fn run_in(session: &Session<'_>, nodes: &[Node], args: Args) -> Result<u8, Diagnostic> {
    check_file(session).await?;
    // The first member to prove healthy is used, so a host that is down costs no time.
    let needs_leader = needs_leader(&args.args);
    let fit = async |node: &Node| {
        let host = session.observer().serving_host(node).await?;
        if needs_leader {
            let (id, answer) =
                host.member(&host.docker.identity()?, &session.store.keys()?.credentials).await?.ask().await?;
            if answer.leader != Some(id) {
                return Err(Diagnostic::new(Code::Unhealthy, "it isn't the leader"));
            }
        }
        Ok(host)
    };
    let mut tries: FuturesUnordered<_> =
        nodes.iter().map(|node| fit(node).map_err(|diagnostic| diagnostic.at(&node.name))).collect();
    let mut diagnostics = Vec::new();
    loop {
        match tries.next().await {
            Some(Ok(host)) => {
                drop(tries);
                break execute(&host, args.args).await;
            }
            Some(Err(diagnostic)) => diagnostics.push(diagnostic),
            None => {
                diagnostics.sort_by(|a, b| a.message.cmp(&b.message));
                let code =
                    if diagnostics.iter().any(|it| it.code == Code::HostKey) { Code::HostKey } else { Code::Unhealthy };
                let message = if needs_leader { "the leader can't be reached" } else { "no member is healthy" };
                break Err(Diagnostic::new(code, message).because(diagnostics).hint("see `quorate status`"));
            }
        }
    }
}

/// etcdctl hands the leadership over only through the leader, which must be among its endpoints.
fn needs_leader(args: &[String]) -> bool {
    args.iter().any(|arg| arg == "move-leader") && !args.iter().any(|arg| arg.starts_with("--endpoints"))
}

/// etcdctl refuses a flag whose variable is set too, and Podman can't unset one, so these flags become variables.
fn take_flags(args: Vec<String>) -> (BTreeMap<&'static str, String>, Vec<String>) {
    let (mut values, mut rest, mut args) = (BTreeMap::<_, String>::new(), Vec::new(), args.into_iter().peekable());
    while let Some(arg) = args.next_if(|arg| arg != "--") {
        let (name, attached) =
            arg.split_once('=').map_or((&*arg, None), |(name, value)| (name, Some(value.to_owned())));
        let flag =
            ["endpoints", "cacert", "cert", "key"].into_iter().find(|flag| name.strip_prefix("--") == Some(flag));
        match flag.and_then(|flag| Some((flag, attached.or_else(|| args.next())?))) {
            Some((flag @ "endpoints", more)) if values.contains_key(flag) => {
                values.entry(flag).or_default().extend([",", &more]);
            }
            Some((flag, value)) => drop(values.insert(flag, value)),
            None => rest.push(arg),
        }
    }
    (values, rest.into_iter().chain(args).collect())
}

async fn execute(host: &Host, args: Vec<String>) -> Result<u8, Diagnostic> {
    let ((mut values, args), identity) = (take_flags(args), host.docker.identity()?);
    let has_login = ["cert", "key"].iter().any(|flag| values.contains_key(flag))
        || args.iter().any(|arg| arg.split('=').next() == Some("--user"));
    // With etcd's own authentication on, the server's certificate is no user.
    if !identity.is_foreign() && !has_login {
        let client = |ending| KeyPaths(&identity.instance.keys_dir).leaf(&format!("{}{ending}", KeyPaths::CLIENT));
        values.extend([("cert", client(".pem")), ("key", client("-key.pem"))]);
    }
    let env = values.iter().map(|(flag, value)| format!("ETCDCTL_{}={value}", flag.to_uppercase())).collect();
    // Docker can't signal a command that it runs, but a terminal can: these would otherwise go on for ever.
    let is_endless = args.iter().any(|arg| ["watch", "lock", "elect", "keep-alive"].contains(&arg.as_str()));
    let has_tty = is_endless && std::io::stdin().is_terminal();
    let command = std::iter::once("/usr/local/bin/etcdctl".to_owned()).chain(args).collect();
    let Exec { id, mut input, mut output } = host.docker.exec(command, env, has_tty).await?;

    let feeding = async {
        let (mut stdin, mut buffer) = (tokio::io::stdin(), vec![0; 32 << 10]);
        loop {
            let bytes = tokio::select! {
                read = stdin.read(&mut buffer) => &buffer[..read.unwrap_or(0)],
                Ok(()) = tokio::signal::ctrl_c(), if has_tty => b"\x03",
            };
            if bytes.is_empty() || input.write_all(bytes).await.is_err() || input.flush().await.is_err() {
                break;
            }
        }
        let _ = input.shutdown().await;
        std::future::pending().await
    };
    let printing = async {
        while let Some(chunk) = output.try_next().await? {
            let written = match chunk {
                Output::Stdout(bytes) => stdout::print(&bytes),
                Output::Stderr(bytes) => std::io::stderr().write_all(&bytes).is_ok(),
            };
            if !written {
                return Ok(false);
            }
        }
        Ok::<_, Diagnostic>(true)
    };
    let has_ended = tokio::select! {
        never = feeding => never,
        has_ended = printing => has_ended?,
    };
    // Docker closes the output a moment before it records the exit.
    for _ in 0..if has_ended { 200 } else { 0 } {
        if let Some(code) = host.docker.exit_code(&id).await? {
            return Ok(u8::try_from(code).unwrap_or(1));
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    if has_ended { Err(Diagnostic::new(Code::Docker, "Docker doesn't say how etcdctl ended")) } else { Ok(1) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_flags_that_have_a_variable_in_the_container_are_taken() {
        let args = "--endpoints a get --cert=c=d --endpoints=b --keys-only -- --key k".split(' ').map(str::to_owned);
        let (values, rest) = super::take_flags(args.collect());
        assert_eq!(values, [("cert", "c=d".to_owned()), ("endpoints", "a,b".to_owned())].into());
        assert_eq!(rest.join(" "), "get --keys-only -- --key k");
    }
}
