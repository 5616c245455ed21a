//! Reads the settings of an etcd container that is running already, in place of a file.

use std::collections::{BTreeMap, BTreeSet};

use quorate_core::model::{
    Code, Diagnostic, Ending, Image, Inherited, Installed, Maker, Mounted, Owner, Settings, flag_of, variable,
};

use super::flags;
use super::storage::{beneath, is_system, normalise};

/// Options that Quorate sets itself, to the same effect.
const OURS: &str = "name data-dir wal-dir initial-advertise-peer-urls listen-peer-urls advertise-client-urls \
                    listen-client-urls cert-file key-file trusted-ca-file client-cert-auth peer-cert-file peer-key-file \
                    peer-trusted-ca-file peer-client-cert-auth";
/// Variables that images set, or Docker.
const IMAGES: [&str; 4] = ["PATH", "HOME", "HOSTNAME", "SSL_CERT_FILE"];
const RECREATE: &str = "start it anew without that, one member at a time, and run the command again";

/// How a container runs etcd.
#[derive(Clone)]
pub struct Setup {
    pub container: Installed,
    flags: BTreeMap<String, Vec<String>>,
}

fn cant(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::CantAdopt, message)
}

/// Reads flags as Go does: with one dash or two, and the value after `=` or in the next word.
pub fn parse_flags<'a>(words: impl IntoIterator<Item = &'a str>) -> BTreeMap<String, Vec<String>> {
    let (mut flags, mut words) = (BTreeMap::<_, Vec<_>>::new(), words.into_iter().peekable());
    let is_value = |word: &&str| !word.starts_with('-') || word.parse::<i64>().is_ok();
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix('-').map(|flag| flag.trim_start_matches('-')) else { continue };
        let (name, value) = flag.split_once('=').unwrap_or_else(|| (flag, words.next_if(is_value).unwrap_or("true")));
        flags.entry(name.to_owned()).or_default().push(value.to_owned());
    }
    flags
}

impl Setup {
    pub fn of(container: &Installed) -> Result<Self, Diagnostic> {
        let mut words = container.words.iter().map(String::as_str);
        if words.next().is_none_or(|program| program.rsplit('/').next() != Some("etcd")) {
            let hint = "make it anew with etcd as its program, one member at a time, and run the command again";
            return Err(cant("it starts etcd through another program, so its flags can't be read").hint(hint));
        }
        let mut setup = Self { container: container.clone(), flags: parse_flags(words) };
        // Kubespray spells this default out.
        setup.container.env.retain(|name, value| (name.as_str(), value.expose()) != ("ETCD_PROXY", "off"));
        match container.maker {
            // No file can set it, so it is the definition's.
            Maker::Quorate => drop(setup.flags.remove("peer-cert-allowed-cn")),
            Maker::Systemd => setup.container.mounts = setup.host_paths(),
            Maker::Rke | Maker::Other => {}
        }
        if container.ending == Ending::Deletes {
            return Err(cant("its container was started with `--rm`, so it couldn't be put back").hint(RECREATE));
        }
        let refused =
            setup.options().find(|(_, flag, values)| !values.iter().all(|value| flags::is_allowed(flag, value)));
        match refused {
            Some((name, ..)) => Err(cant(format!("it runs with `{name}`, which Quorate can't keep")).hint(RECREATE)),
            None => Ok(setup),
        }
    }

    /// A service sees the host's own files, so each path that it is given stands for a mount in the same place.
    fn host_paths(&self) -> Vec<Mounted> {
        let folders = ["data-dir", "wal-dir"].into_iter().filter_map(|flag| self.value(flag));
        let others = self.options().flat_map(|(.., values)| values).flat_map(|value| value.split(','));
        let paths: BTreeSet<_> = folders.chain(others).filter_map(|path| normalise(path).ok()).collect();
        paths.into_iter().map(|path| Mounted { source: Some(path.clone()), target: path, is_writable: true }).collect()
    }

    /// Each option that Quorate doesn't set itself: its name as given, its flag and its values.
    fn options(&self) -> impl Iterator<Item = (&str, String, Vec<&str>)> {
        let flags = self.flags.iter().map(|(name, all)| (&**name, name.clone(), all.iter().map(|it| &**it).collect()));
        let env = self.container.env.iter();
        let variables = env.filter_map(|(name, value)| Some((&**name, flag_of(name)?, vec![value.expose()])));
        flags.chain(variables).filter(|(_, flag, _)| !is_ours(flag))
    }

    pub fn value(&self, flag: &str) -> Option<&str> {
        let as_flag = self.flags.get(flag).and_then(|values| values.last()).map(String::as_str);
        as_flag.or_else(|| Some(self.container.env.get(&variable(flag))?.expose())).filter(|value| !value.is_empty())
    }

    pub fn urls(&self, flag: &str) -> impl Iterator<Item = &str> {
        self.value(flag).into_iter().flat_map(|urls| urls.split(',')).map(|url| url.trim().trim_end_matches('/'))
    }

    /// The path, in the container, of one of its certificates or keys.
    pub fn tls_file(&self, flag: &str) -> Result<&str, Diagnostic> {
        self.value(flag).filter(|path| path.starts_with('/')).ok_or_else(|| {
            cant(format!("it has no `{flag}` with a full path, and Quorate needs mutual TLS on both ports"))
                .hint("to move in by snapshot: stop its clients, run `etcdctl snapshot save FILE`, and stop the old members")
                .hint("then move their data folders away, and run `quorate snapshot restore FILE`")
        })
    }

    pub fn image(&self) -> Result<Image, Diagnostic> {
        let name = &self.container.image;
        let is_id = name.trim_start_matches("sha256:").bytes().all(|byte| byte.is_ascii_hexdigit()) && name.len() >= 12;
        let image = name.parse().ok().filter(|_| !is_id);
        image.ok_or_else(|| cant("its container names its image by an id, which no other host can pull").hint(RECREATE))
    }

    pub fn owner(&self) -> Result<Owner, Diagnostic> {
        let number = |text: &str| if ["", "root"].contains(&text) { Some(0) } else { text.parse().ok() };
        let user = &self.container.user;
        let (uid, gid) = user.split_once(':').unwrap_or((user, ""));
        let owner = number(uid).zip(number(gid)).map(|(uid, gid)| Owner { uid, gid });
        owner.ok_or_else(|| cant(format!("its container names its user, {user}, and not a number")).hint(RECREATE))
    }

    /// The host's folders behind `data-dir` and, if the log is kept apart, `wal-dir`.
    pub fn folders(&self) -> Result<(String, Option<String>), Diagnostic> {
        let data = self.host_folder("data-dir", self.value("data-dir").unwrap_or_default())?;
        let member = format!("{}/member", self.value("data-dir").unwrap_or_default().trim_end_matches('/'));
        if let Some(mount) = self.container.mounts.iter().find(|mount| beneath(&mount.target, &member).is_some()) {
            return Err(cant(format!("it has a mount inside its data, at {}", mount.target)).hint(RECREATE));
        }
        let wal = self.value("wal-dir").map(|path| self.host_folder("wal-dir", path)).transpose()?;
        Ok((data.clone(), wal.filter(|wal| *wal != format!("{data}/member/wal"))))
    }

    /// Data in a volume would go with the container that Quorate deletes, or with the next `docker volume prune`.
    fn host_folder(&self, flag: &str, path: &str) -> Result<String, Diagnostic> {
        let outside = normalise(path).ok().and_then(|path| {
            let mounts = self.container.mounts.iter().filter_map(|it| Some((it, beneath(&path, &it.target)?)));
            let (mount, rest) = mounts.min_by_key(|(_, rest)| rest.len())?;
            normalise(&format!("{}{rest}", mount.source.as_ref()?)).ok()
        });
        outside.filter(|folder| !is_system(folder) && !folder.contains([':', ','])).ok_or_else(|| {
            cant(format!("its `{flag}` isn't in a bound folder of its own on the host"))
                .hint("one member at a time: stop it, move its data to such a folder, and make its container anew")
        })
    }

    /// What it runs with that the file doesn't speak of. `usual` has the flags that Quorate would give it anyway.
    pub fn inherited(&self, settings: &Settings, usual: &[String]) -> Inherited {
        let Installed { env, mounts, nano_cpus, memory, .. } = &self.container;
        let is_usual =
            |name: &str, values: &[String]| values.iter().all(|it| usual.contains(&format!("--{name}={it}")));
        let mut args = self.flags.clone();
        // Clients of a cluster that never compacted may rely on its history.
        if self.value("auto-compaction-retention").is_none() {
            args.insert("auto-compaction-retention".to_owned(), vec!["0".to_owned()]);
        }
        args.retain(|name, values| !is_ours(name) && !settings.speaks_of(name) && !is_usual(name, values));
        let mut env = env.clone();
        env.retain(|name, _| {
            let is_set_anyway = IMAGES.contains(&name.as_str()) || name.starts_with("ETCDCTL_");
            !is_set_anyway && !flag_of(name).is_some_and(|flag| is_ours(&flag)) && !settings.speaks_of(name)
        });

        let is_used = |target: &str| {
            let names_it = |name: &str, value: &str| value.contains(target) && !is_usual(name, &[value.to_owned()]);
            self.options().any(|(name, _, values)| values.iter().any(|value| names_it(name, value)))
        };
        let binds =
            mounts.iter().filter(|it| is_used(&it.target) && !settings.has_bind_at(&it.target)).filter_map(|it| {
                Some(format!("{}:{}{}", it.source.as_ref()?, it.target, if it.is_writable { "" } else { ":ro" }))
            });
        let mut binds: Vec<_> = binds.collect();
        binds.sort();
        let (nano_cpus, memory) =
            (nano_cpus.filter(|_| settings.nano_cpus.is_none()), memory.filter(|_| settings.memory.is_none()));
        Inherited { args, env, binds, nano_cpus, memory, ..Inherited::default() }
    }
}

/// etcd ignores the flags for its first start once it has a log.
fn is_ours(flag: &str) -> bool {
    OURS.split(' ').any(|name| name == flag) || flag.starts_with("initial-cluster") || flag.starts_with("discovery")
}

#[cfg(test)]
mod tests {
    use quorate_core::model::{Run, Secret};

    use super::*;

    fn container(line: &str) -> Installed {
        let bind = |source: Option<&str>, target: &str| Mounted {
            source: source.map(str::to_owned),
            target: target.to_owned(),
            is_writable: true,
        };
        let env =
            [("PATH", "/bin"), ("ETCDCTL_API", "3"), ("ETCD_NAME", "a"), ("ETCD_SNAPSHOT_COUNT", "9"), ("TZ", "UTC")];
        Installed {
            id: "1".into(),
            image: "etcd:v3.5.21".into(),
            words: line.split(' ').map(str::to_owned).collect(),
            env: env.map(|(name, value)| (name.to_owned(), Secret::new(value))).into(),
            mounts: vec![
                bind(Some("/opt/rke/var/lib/etcd"), "/data"),
                bind(Some("/fast"), "/data/log"),
                bind(Some("/etc/kubernetes"), "/keys"),
                bind(None, "/volume"),
            ],
            user: "1000:1000".into(),
            nano_cpus: None,
            memory: Some(1 << 30),
            run: Run::Running,
            ending: Ending::AlwaysRestarts,
            maker: Maker::Other,
        }
    }

    #[test]
    fn flags_are_read_in_each_of_gos_forms() {
        let flags = parse_flags("--a=1=2 -b 2 --c --d -5 --a x --e".split(' '));
        assert_eq!(
            format!("{flags:?}"),
            r#"{"a": ["1=2", "x"], "b": ["2"], "c": ["true"], "d": ["-5"], "e": ["true"]}"#
        );
    }

    #[test]
    fn folders_are_followed_out_to_the_host() {
        let folders = |flags: &str| Setup::of(&container(&format!("etcd {flags}")))?.folders();
        let data = "/opt/rke/var/lib/etcd".to_owned();
        assert_eq!(folders("--data-dir=/data/"), Ok((data.clone(), None)));
        assert_eq!(folders("--data-dir /data --wal-dir /data/member/wal"), Ok((data.clone(), None)));
        assert_eq!(folders("--data-dir /data --wal-dir /data/log/wal"), Ok((data, Some("/fast/wal".into()))));
        for flags in
            ["--name=a", "--data-dir=data", "--data-dir=/volume", "--data-dir=/database", "--data-dir=/data/.."]
        {
            assert_eq!(folders(flags).unwrap_err().code, Code::CantAdopt, "{flags}");
        }
    }

    #[test]
    fn a_service_has_the_hosts_own_paths() {
        let mut service =
            Installed { maker: Maker::Systemd, ..container("/usr/bin/etcd --client-crl-file /etc/a.crl") };
        let variables = [("ETCD_DATA_DIR", "/var/lib/etcd/"), ("ETCD_PROXY", "off")];
        service.env.extend(variables.map(|(name, value)| (name.to_owned(), Secret::new(value))));
        let setup = Setup::of(&service).unwrap();
        assert_eq!(setup.folders(), Ok(("/var/lib/etcd".to_owned(), None)));
        let inherited = setup.inherited(&Settings::default(), &[]);
        assert_eq!(inherited.binds, ["/etc/a.crl:/etc/a.crl"]);
        assert!(!inherited.env.contains_key("ETCD_PROXY"));
    }

    #[test]
    fn what_cant_be_kept_is_refused() {
        for line in ["sh -c etcd", "etcd --config-file /a", "etcd --force-new-cluster", "etcd --peer-cert-allowed-cn=a"]
        {
            assert_eq!(Setup::of(&container(line)).err().map(|error| error.code), Some(Code::CantAdopt), "{line}");
        }
        assert!(Setup::of(&Installed { ending: Ending::Deletes, ..container("etcd") }).is_err());
        let setup =
            Setup::of(&Installed { image: "0123456789ab".into(), user: "etcd".into(), ..container("etcd") }).unwrap();
        assert!(setup.image().is_err() && setup.owner().is_err());
    }

    #[test]
    fn only_what_the_file_and_quorate_leave_open_is_kept() {
        let line = "/usr/local/bin/etcd --cert-file=/keys/a --initial-cluster-state=new --election-timeout=5000 \
                    --pre-vote=true --log-level=warn --client-crl-file=/keys/crl";
        let mut settings = Settings::default();
        settings.args.insert("log-level".into(), vec!["info".into()]);
        let inherited = Setup::of(&container(line)).unwrap().inherited(&settings, &["--pre-vote=true".to_owned()]);
        assert!(
            inherited.args.keys().eq(["auto-compaction-retention", "client-crl-file", "election-timeout"]),
            "{inherited:?}"
        );
        assert!(inherited.env.keys().eq(["ETCD_SNAPSHOT_COUNT", "TZ"]));
        assert_eq!((inherited.binds, inherited.memory), (vec!["/etc/kubernetes:/keys".to_owned()], Some(1 << 30)));
    }
}
