//! The cluster file of the model, and the names and addresses of its machines.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use crate::model::{
    Access, Address, Backup, Bucket, Client, HostId, Image, ImageChoice, Keep, KeyRange, Listen, Node, Permission,
    Schedule, SecretSource, Spec,
};

/// Machines are called `a` to `i`.
pub const MACHINES: usize = 9;

/// etcd exits when it is given this flag.
pub const BAD_FLAG: &str = "no-such-flag";
/// Docker makes no container with this bind.
pub const BAD_BIND: &str = "/bad:/bad:no-such-option";
/// A release with this patch number exits as soon as it is started.
pub const BAD_PATCH: u32 = 99;
/// No registry has this repository.
pub const BAD_REPOSITORY: &str = "missing.test/etcd";

pub fn letter(machine: usize) -> char {
    char::from(b"abcdefghi"[machine])
}

/// The machine that a letter or an SSH address stands for.
pub fn machine_called(text: &str) -> usize {
    (0..MACHINES).find(|machine| text.starts_with(letter(*machine))).unwrap_or_else(|| panic!("no machine {text}"))
}

pub fn machine_of(host: &HostId) -> usize {
    machine_called(&host.to_string())
}

/// Each machine has two peer addresses, until it loses its first.
pub fn peer_addresses(machine: usize) -> [Address; 2] {
    let last = u8::try_from(machine + 1).unwrap();
    [Ipv4Addr::new(192, 0, 2, last), Ipv4Addr::new(198, 51, 100, last)].map(|ip| Address::Ip(ip.into()))
}

pub fn ssh_addresses(machine: usize) -> [String; 2] {
    [format!("{}.test", letter(machine)), format!("{}-new.test", letter(machine))]
}

/// A [`Spec`] and the edits that an operator makes to it.
#[derive(Clone)]
pub struct File {
    pub spec: Spec,
    /// Every machine's entry, listed or not.
    entries: BTreeMap<usize, Node>,
    pub machines: Vec<usize>,
}

impl File {
    pub fn new() -> Self {
        let entry = |machine| Node {
            name: format!("etcd-{}", letter(machine)),
            access: Access { address: ssh_addresses(machine)[0].clone(), ..Access::default() },
            peer_address: peer_addresses(machine)[0].clone(),
            listen: Listen::Everywhere,
        };
        let image = ImageChoice::Default("registry.test/etcd:v3.5.33".parse().unwrap());
        let spec = Spec { image, ..Spec::new("prod", Vec::new()) };
        Self { spec, entries: (0..MACHINES).map(|machine| (machine, entry(machine))).collect(), machines: Vec::new() }
    }

    pub fn list(&mut self, machines: Vec<usize>) {
        self.spec.nodes = machines.iter().map(|machine| self.entries[machine].clone()).collect();
        self.machines = machines;
    }

    /// Changes one key of a machine's entry.
    pub fn edit(&mut self, key: &str, machine: usize) {
        let node = self.entries.get_mut(&machine).unwrap();
        match key {
            "rename" => node.name = format!("etcd-{}-renamed", letter(machine)),
            "new-ssh-address" => node.access.address.clone_from(&ssh_addresses(machine)[1]),
            "new-peer-address" => node.peer_address = peer_addresses(machine)[1].clone(),
            _ => panic!("no edit {key}"),
        }
        self.list(self.machines.clone());
    }

    /// Changes one setting of the whole cluster. The value `bad` is one that can't work.
    pub fn set(&mut self, key: &str, value: &str) {
        let settings = &mut self.spec.settings;
        let image = |text: String| ImageChoice::Named(text.parse::<Image>().unwrap());
        match (key, value) {
            ("flag", "bad") => settings.args = [(BAD_FLAG.to_owned(), vec!["1".to_owned()])].into(),
            ("flag", _) => settings.args = [("snapshot-count".to_owned(), vec![value.to_owned()])].into(),
            ("quota", _) => settings.args = [("quota-backend-bytes".to_owned(), vec![value.to_owned()])].into(),
            ("option", "none") => settings.args.clear(),
            ("option", _) => settings.args = [(value.to_owned(), vec!["true".to_owned()])].into(),
            ("via", _) => self.spec.upgrade_images.push(format!("registry.test/etcd:{value}").parse().unwrap()),
            ("bind", "bad") => settings.binds = vec![BAD_BIND.to_owned()],
            ("bind", "none") => settings.binds.clear(),
            ("image", "bad") => self.spec.image = image(format!("{BAD_REPOSITORY}:v3.5.33")),
            ("image", _) => self.spec.image = image(format!("registry.test/etcd:{value}")),
            ("schedule", "none") => self.spec.backup.schedule = None,
            ("schedule", "default") => {
                self.spec.backup = Backup { schedule: Some(Schedule::DEFAULT), is_default: true, ..Backup::default() };
            }
            ("retention", _) => {
                let backup = &mut self.spec.backup;
                backup.schedule =
                    backup.schedule.map(|it| Schedule { keep: Keep::Newest(value.parse().unwrap()), ..it });
                (backup.is_default, backup.explicit.retention) = (false, true);
            }
            ("recipients", _) => {
                self.spec.backup.recipients = Vec::from_iter((value != "empty").then(|| value.to_owned()));
                (self.spec.backup.is_default, self.spec.backup.explicit.recipients) = (false, true);
            }
            ("schedule", _) => {
                (self.spec.backup.is_default, self.spec.backup.explicit.interval) = (false, true);
                let every_seconds = value.parse().unwrap_or(1);
                self.spec.backup.schedule = Some(Schedule { every_seconds, keep: Keep::Newest(6) });
                self.spec.backup.bucket = (value == "bad").then(Bucket::default);
            }
            ("wal-dir", _) => settings.storage.wal_root = Some(value.to_owned()),
            ("data-dir", _) => value.clone_into(&mut settings.storage.data_root),
            ("peer-port", _) => settings.peer_port = value.parse().unwrap(),
            _ => panic!("no setting {key}"),
        }
    }

    /// Lists a client, in place of any with its name. Wishes are `read=PREFIX`, `write=PREFIX`, `password=WORD` and `admin`.
    pub fn set_client(&mut self, name: &str, wishes: &[&str]) {
        let mut client = Client { name: name.to_owned(), ..Client::default() };
        for wish in wishes {
            match wish.split_once('=') {
                Some(("read", prefix)) => _ = client.grants.insert(KeyRange::prefix(prefix), Permission::Read),
                Some(("write", prefix)) => _ = client.grants.insert(KeyRange::prefix(prefix), Permission::ReadWrite),
                Some(("password", word)) => client.password = Some(SecretSource::Env(word.to_owned())),
                None if *wish == "admin" => client.is_admin = true,
                _ => panic!("no wish {wish}"),
            }
        }
        let clients = self.spec.clients.get_or_insert_default();
        clients.retain(|it| it.name != name);
        clients.push(client);
    }

    /// Takes back each setting that can't work.
    pub fn correct(&mut self) {
        self.spec.settings.args.remove(BAD_FLAG);
        self.spec.settings.binds.clear();
        self.spec.backup.bucket = None;
        if self.spec.image.resolve(None).repository() == BAD_REPOSITORY {
            self.set("image", "v3.5.33");
        }
        if let Some(bad) = self.spec.image.resolve(None).version().filter(|version| version.patch == BAD_PATCH) {
            self.set("image", &format!("v{}.{}.40", bad.major, bad.minor));
        }
    }
}
