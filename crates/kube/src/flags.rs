//! A Pod's etcd flags: those that every member gets, with what its kind of Pod adds.

use std::path::Path;

use quorate_core::model::{
    self, ClusterId, Code, Diagnostic, EtcdVersion, Fate, Image, MemberId, MemberInstance, Node, Settings, options,
};

use super::Run;

pub type Defaults = Vec<(&'static str, String)>;

/// Sorted by name. The user's flags and variables win over `defaults`, which win over those of a container.
pub fn flags(settings: &Settings, node: &Node, version: EtcdVersion, defaults: Defaults) -> Vec<String> {
    let mut all = settings.clone();
    let unset = defaults.into_iter().filter(|(name, _)| !settings.is_set(name));
    all.args.extend(unset.map(|(name, value)| (name.to_owned(), vec![value])));
    // A Pod's defaults name every path, so nothing of this instance shows.
    let life = MemberInstance { wal_dir: None, ..MemberInstance::new(ClusterId(0), MemberId(0), settings) };
    model::flags(&all, node, &life, "", version)
}

/// For a folder that has kubeadm's names.
pub fn tls(folder: &Path) -> Defaults {
    let files = [
        ("trusted-ca-file", "ca.crt"),
        ("cert-file", "server.crt"),
        ("key-file", "server.key"),
        ("peer-trusted-ca-file", "ca.crt"),
        ("peer-cert-file", "peer.crt"),
        ("peer-key-file", "peer.key"),
    ];
    files.map(|(flag, file)| (flag, literal(&folder.join(file).to_string_lossy()))).into()
}

/// The corruption check and watch progress, as this version spells them. etcd refuses both spellings at once.
pub fn checks(settings: &Settings, version: EtcdVersion) -> Defaults {
    let spellings = [
        [("feature-gates", "InitialCorruptCheck=true"), ("experimental-initial-corrupt-check", "true")],
        [("watch-progress-notify-interval", "5s"), ("experimental-watch-progress-notify-interval", "5s")],
    ];
    let known = |(name, _): &(&str, &str)| version.flag_fate(name) == Fate::Accepted;
    let unset = spellings.into_iter().filter(|pair| !pair.iter().any(|it| known(it) && settings.is_set(it.0)));
    unset.filter_map(|pair| pair.into_iter().find(known)).map(|(name, value)| (name, value.to_owned())).collect()
}

/// The version that the flags are spelt for.
pub fn version(image: &Image, given: Option<EtcdVersion>) -> Result<EtcdVersion, Diagnostic> {
    let version = given.or(image.version()).ok_or_else(|| {
        Diagnostic::new(Code::Usage, format!("the tag of {image} names no version of etcd"))
            .hint("say which it is with `--etcd-version`")
    })?;
    if version.has_learners() {
        return Ok(version);
    }
    Err(Diagnostic::new(Code::Unsupported, format!("Pods need etcd 3.4 or later, and {image} is {version}"))
        .hint("name a later image"))
}

/// Fails on an option that would keep this version from starting.
pub fn check<'a>(
    given: impl Iterator<Item = (&'a str, &'a str)>,
    version: EtcdVersion,
    run: &Run,
) -> Result<(), Diagnostic> {
    let given: Vec<_> = given.collect();
    // Only the kubelet knows what a reference to a variable stands for.
    let is_open = |fault: &options::Fault| {
        version.flag_fate(&fault.option) == Fate::Accepted
            && given
                .iter()
                .any(|(name, value)| value.contains("$(") && options::is_known(name) && fault.message.contains(name))
    };
    for fault in options::faults(&given, Some(version)).into_iter().filter(|fault| !is_open(fault)) {
        if fault.is_certain {
            return Err(Diagnostic::new(Code::Usage, format!("etcd {version} wouldn't start: {}", fault.message))
                .hint(fault.hint));
        }
        run.warn(&fault.message);
    }
    Ok(())
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// Keeps the kubelet from reading `$(NAME)` in a command or a variable as a reference.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// The names and values in a command, whichever way Go lets it write them.
pub fn parse(words: &[String]) -> impl DoubleEndedIterator<Item = (&str, &str)> {
    words.iter().enumerate().filter_map(|(index, word)| {
        let flag = word.strip_prefix('-')?.trim_start_matches('-');
        let next = words.get(index + 1).map(String::as_str).filter(|next| !next.starts_with('-'));
        Some(flag.split_once('=').unwrap_or((flag, next.unwrap_or("true"))))
    })
}

/// The value that counts, which is the last.
pub fn value<'a>(words: &'a [String], name: &str) -> Option<&'a str> {
    parse(words).rfind(|(other, _)| *other == name).map(|(_, value)| value)
}
