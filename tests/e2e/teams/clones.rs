//! A git repository in the lab, and its clones. Each has one operator's key, or none.

use std::cell::{Cell, RefCell};

use age::secrecy::ExposeSecret;

use crate::support::{Lab, Output, Running, S3};

/// `first` and `second` have SSH keys, in files. `ci` has a key of age, in a variable.
pub struct Team<'a> {
    pub lab: &'a Lab,
    /// Those whom the next cluster file lists.
    pub operators: RefCell<Vec<&'static str>>,
    clones: Cell<usize>,
    printed: RefCell<String>,
}

pub struct Checkout<'a> {
    team: &'a Team<'a>,
    operator: &'static str,
    pub folder: String,
}

impl<'a> Team<'a> {
    #[expect(deprecated, reason = "it is what `age-keygen` makes")]
    pub fn new(lab: &'a Lab) -> Self {
        let keys = "for name in first second; do ssh-keygen -q -t ed25519 -N '' -f keys/$name; done";
        lab.shell(&format!("mkdir keys; {keys}; git init -q --bare -b main origin.git")).ok();
        let ci = age::x25519::Identity::generate();
        std::fs::write(lab.path("keys/ci"), ci.to_string().expose_secret()).unwrap();
        std::fs::write(lab.path("keys/ci.pub"), ci.to_public().to_string()).unwrap();
        let operators = RefCell::new(vec!["first", "second", "ci"]);
        Self { lab, operators, clones: Cell::new(0), printed: RefCell::default() }
    }

    fn checkout(&self, operator: &'static str, script: &str) -> Checkout<'_> {
        let number = self.clones.replace(self.clones.get() + 1);
        let folder = if number == 0 { operator.to_owned() } else { format!("{operator}-{number}") };
        self.lab.shell(&format!("folder={folder} origin=file://$PWD/origin.git; {script}")).ok();
        Checkout { team: self, operator, folder }
    }

    pub fn clone_for(&self, operator: &'static str) -> Checkout<'_> {
        self.checkout(operator, "git clone -q $origin $folder")
    }

    /// Just one commit, as pipelines fetch it.
    pub fn clone_at(&self, operator: &'static str, revision: &str) -> Checkout<'_> {
        let fetch = format!("git fetch -q --depth 1 $origin $(git -C ../origin.git rev-parse {revision})");
        self.checkout(operator, &format!("git init -q $folder; cd $folder; {fetch}; git checkout -qB main FETCH_HEAD"))
    }

    /// The first operator founds a cluster, in the folder `first`.
    pub fn found(&self, hosts: &[usize], settings: &str) -> Checkout<'_> {
        let first = self.clone_for("first");
        first.commit_file(hosts, settings);
        first.run("up").exits(3).says("cluster.sealed.json must be committed");
        first.push();
        first.run("up").ok();
        first.push();
        first
    }

    /// Looks for every private key and these secrets in the repository, the saved plans, the hosts' records and all output.
    pub fn assert_no_secret_shows(&self, more: &[&str]) {
        let lab = self.lab;
        let read = |script| lab.shell(&format!("shopt -s nullglob; {script}")).ok().stdout;
        let keys = read("awk 1 keys/{first,second,ci} */cluster.quorate/*key.pem");
        let records = |host| lab.on(host, "shopt -s nullglob; cat /dev/null /etc/quorate/*/{history,state}-?.json");
        let shown = read("git -C origin.git log --all --patch; cat /dev/null *.json */*.json")
            + &self.printed.borrow()
            + &lab.hosts().map(records).collect::<String>();
        assert!(keys.contains("BEGIN PRIVATE KEY") && shown.contains("\"sealed\"") && shown.contains("\"entries\""));
        let secrets = keys.lines().filter(|line| line.len() > 40 && !line.starts_with("-----"));
        for secret in secrets.chain(more.iter().copied()).chain(["PRIVATE KEY"]) {
            assert!(!shown.contains(secret), "{secret} shows");
        }
    }
}

impl Checkout<'_> {
    pub fn start_shell(&self, script: &str) -> Running {
        let (Self { team, operator, folder }, secret) = (self, S3::SECRET_KEY);
        let mut command = team.lab.command("bash");
        command.args(["-euo", "pipefail", "-c", &format!("cd {folder}; {script}")]);
        command.envs([("QUORATE", Lab::QUORATE), ("BUCKET_KEY", secret), ("EMAIL", "operator@example.com")]);
        command.envs([("GIT_AUTHOR_NAME", operator), ("GIT_COMMITTER_NAME", operator)]);
        match *operator {
            "nobody" => command.env_remove("QUORATE_AGE_IDENTITY"),
            "ci" => command.env("QUORATE_AGE_IDENTITY", team.lab.read("keys/ci")),
            _ => command.env("QUORATE_AGE_IDENTITY", team.lab.path(format!("keys/{operator}"))),
        };
        Running::start(&mut command)
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> Output {
        let output = self.start_shell(script).finish();
        println!("[{}] {script}\n{}{}", self.folder, output.stderr, output.stdout);
        self.team.printed.borrow_mut().extend([&*output.stdout, &output.stderr]);
        output
    }

    pub fn start(&self, args: &str) -> Running {
        self.start_shell(&format!("exec \"$QUORATE\" {args}"))
    }

    #[track_caller]
    pub fn run(&self, args: &str) -> Output {
        self.shell(&format!("\"$QUORATE\" {args}"))
    }

    /// Commits and pushes whatever has changed in the cluster file and its sealed file.
    #[track_caller]
    pub fn push(&self) {
        let commit = "git add cluster.*[ln]; git diff --cached --quiet || git commit -qm Change";
        self.shell(&format!("{commit}; git push -q origin HEAD:main")).ok();
    }

    #[track_caller]
    pub fn commit_file(&self, hosts: &[usize], settings: &str) {
        let lab = self.team.lab;
        let entry = |name| format!("  - {{name: {name}, key: {}}}\n", lab.read(&format!("keys/{name}.pub")).trim());
        let operators: String = self.team.operators.borrow().iter().map(entry).collect();
        let text = format!("operators:\n{operators}{}", lab.file(hosts, settings));
        std::fs::write(lab.path(format!("{}/cluster.yml", self.folder)), text).unwrap();
        self.push();
    }

    /// Each entry as `operator command result`.
    #[track_caller]
    pub fn history(&self) -> Vec<String> {
        let report = self.run("history --output json").ok().json();
        let line = |entry: &serde_json::Value| {
            ["operator", "command", "result"].map(|key| entry[key].as_str().unwrap_or("-")).join(" ")
        };
        report["entries"].as_array().unwrap().iter().map(line).collect()
    }

    /// Points the lab's own checks at this clone, and runs them.
    #[track_caller]
    pub fn assert_members(&self, hosts: &[usize]) {
        self.shell("cp cluster.yml cluster.sealed.json ..; ln -sfn $PWD/cluster.quorate ../cluster.quorate").ok();
        self.team.lab.assert_members(hosts);
    }
}
