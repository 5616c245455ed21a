//! Follows a page of the manual in a lab. `QUORATE_REWRITE=1` puts what the commands print into the page.
//!
//! In a `console` block, each line after `$ ` runs and must exit with 0, or as its comment `# exits with N` says.
//! Questions are answered with yes. What a reader would do in other ways is in comments that the page doesn't show:
//!
//! | Comment | Does |
//! |---|---|
//! | `merge FILE`, `write FILE` | Lays the next block over a cluster file; writes it to any file |
//! | `images FILE` | Points a cluster file at the lab's registry, as `merge` does too |
//! | `$ LINE`, `on hN: LINE` | Runs a line as the operator, or as root on a host |
//! | `lab VERB hN` | One of the lab's commands |
//! | `boot the hosts that shut down` | From here on |

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::Lab;

/// The page's examples, and what stands for each in the lab. No command may get to an example's address.
const EXAMPLES: [(&str, &str); 3] = [("192.0.2.", "10.213.1."), ("ops@", "lab@"), ("user: ops", "user: lab")];
const PRELUDE: &str = r#"exec 2>&1; set +eu
    quorate() { "$QUORATE" --yes "$@"; }
    ssh() { command ssh -q -o StrictHostKeyChecking=accept-new "$@"; }
    . ./.variables 2>/dev/null; trap 'export -p >.variables' EXIT"#;

fn in_lab(text: &str) -> String {
    EXAMPLES.iter().fold(text.to_owned(), |text, (example, real)| text.replace(example, real))
}

fn merge(base: &mut Value, patch: Value) {
    match patch {
        Value::Object(keys) => keys.into_iter().for_each(|(key, value)| merge(&mut base[key], value)),
        value => *base = value,
    }
}

/// Ends the booting of hosts, also when a command has failed.
struct Booting<'a>(&'a AtomicBool);

impl Drop for Booting<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::SeqCst);
    }
}

impl Lab {
    /// `page` is a path in `docs`.
    pub fn follow(&self, page: &str) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page);
        let (text, is_booting) = (std::fs::read_to_string(&path).unwrap(), AtomicBool::new(true));
        let (mut lines, mut rewritten, mut commands) = (text.lines(), Vec::new(), 0);
        std::thread::scope(|scope| {
            let _booting = Booting(&is_booting);
            while let Some(line) = lines.next() {
                rewritten.push(line.to_owned());
                match line.strip_prefix("<!-- ").and_then(|line| line.strip_suffix(" -->")) {
                    Some("boot the hosts that shut down") => drop(scope.spawn(|| self.keep_booting(&is_booting))),
                    Some(comment) => {
                        let block: Vec<_> = lines.clone().skip(1).take_while(|line| *line != "```").collect();
                        self.obey(&in_lab(comment), &in_lab(&(block.join("\n") + "\n")));
                    }
                    None if line == "```console" => {
                        for line in
                            lines.by_ref().take_while(|line| *line != "```").filter(|line| line.starts_with("$ "))
                        {
                            rewritten.push(line.to_owned());
                            rewritten.extend(self.type_in(&line[2..]).lines().map(str::to_owned));
                            commands += 1;
                        }
                        rewritten.push("```".to_owned());
                    }
                    None => {}
                }
            }
        });
        assert!(commands > 0, "{page} has no commands");
        if std::env::var_os("QUORATE_REWRITE").is_some() {
            std::fs::write(path, rewritten.join("\n") + "\n").unwrap();
        }
    }

    /// Returns what it printed, with the page's examples.
    fn type_in(&self, line: &str) -> String {
        let code = line.rsplit_once("# exits with ").map_or(0, |(_, code)| code.parse().unwrap());
        let printed = self.shell(&format!("{PRELUDE}\n{}", in_lab(line))).exits(code).stdout;
        let printed = printed.replace(self.fact("REPOSITORY"), "gcr.io/etcd-development/etcd");
        let printed = printed.replace(self.path("").to_str().unwrap(), "/home/ops/etcd/");
        // An example's address is one letter shorter, which would shift a table's columns.
        let pad = |text: String, host| {
            text.replace(&format!("{}  ", self.address(host)), &format!("{}   ", self.address(host)))
        };
        let printed = self.hosts().fold(printed, pad);
        EXAMPLES.iter().fold(printed, |text, (example, real)| text.replace(real, example))
    }

    fn obey(&self, comment: &str, block: &str) {
        let host = |word: &str| word.trim_matches(['h', ':']).parse().unwrap();
        match comment.splitn(3, ' ').collect::<Vec<_>>()[..] {
            ["merge", file] => self.edit(file, serde_saphyr::from_str(block).unwrap()),
            ["images", file] => self.edit(file, json!({})),
            ["write", file] => std::fs::write(self.path(file), block).unwrap(),
            ["on", name, script] => drop(self.on(host(name), script)),
            ["lab", verb, name] => self.host(verb, host(name)),
            ["$", ..] => drop(self.type_in(&comment[2..])),
            _ => panic!("no such comment: {comment}"),
        }
    }

    fn edit(&self, file: &str, patch: Value) {
        let old = std::fs::read_to_string(self.path(file));
        let mut value = old.map_or(json!({}), |text| serde_saphyr::from_str(&text).unwrap());
        merge(&mut value, patch);
        let images = json!({ "image_repository": self.fact("REPOSITORY"), "version": self.fact("ETCD_VERSION") });
        merge(&mut value["services"]["etcd"], images);
        std::fs::write(self.path(file), format!("{value:#}")).unwrap();
    }

    fn keep_booting(&self, is_wanted: &AtomicBool) {
        while is_wanted.load(Ordering::SeqCst) {
            self.hosts().filter(|host| self.is_off(*host)).for_each(|host| self.host("boot", host));
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
    }
}
