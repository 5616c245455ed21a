//! People's slips, each with `--yes`: a copied folder, an old checkout, the wrong file or snapshot.

mod full;

use crate::support::{Lab, Output};

impl Lab {
    /// Runs a line of Quorate's words in a folder below the operator's.
    #[track_caller]
    fn quorate_in(&self, folder: &str, words: &str) -> Output {
        self.shell(&format!("cd {folder}; exec \"$QUORATE\" {words}"))
    }

    /// Copies the file and the state folder.
    fn copy_folder(&self, to: &str) {
        self.shell(&format!("mkdir {to}; cp -a cluster.yml cluster.quorate {to}/")).ok();
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }
}

#[test]
fn a_copied_folder_and_an_old_checkout_change_nothing() {
    let lab = Lab::up(3);
    let named = |name: &str, hosts: &[usize]| format!("cluster_name: {name}\n{}", lab.file(hosts, ""));
    lab.write_file(&named("prod", &[1]));
    lab.quorate(&["up"]).ok();
    lab.etcdctl("put /owner prod").ok();
    lab.quorate(&["snapshot", "save", "--name", "monday"]).ok();
    lab.copy_folder("old");
    lab.write_file(&named("prod", &[1, 2]));
    lab.quorate(&["up"]).ok();
    let running = lab.incarnations(&[1, 2]);

    lab.copy_folder("copy");
    lab.write("copy/cluster.yml", &named("prod", &[3]));
    let refusal = lab.quorate_in("copy", "snapshot restore monday --yes").exits(3);
    refusal.says("names none of its hosts").says("to copy the data to other hosts").never_says("adopt");
    lab.write("copy/cluster.yml", &named("staging", &[3]));
    for command in [
        "up --yes --allow drop-majority",
        "remove --yes",
        "status",
        "doctor",
        "env",
        "logs",
        "etcdctl get /owner",
        "cert issue app --out certs",
        "cert check",
        "snapshot save",
        "snapshot list",
    ] {
        lab.quorate_in("copy", command).exits(3).says("the state folder is of cluster prod");
    }

    for command in ["up", "up --yes", "snapshot restore monday --yes"] {
        let refusal = lab.quorate_in("old", command).exits(3);
        refusal.says("added the member etcd-h2").says("(process ").says("--allow revert").says("Nothing was changed");
    }
    lab.write_file(&named("prod", &[1]));
    lab.quorate(&["up"]).exits(3).says("pass `--yes`");
    assert_eq!(lab.incarnations(&[1, 2]), running);
    lab.assert_cleared(&[3]);

    // The manual's way to a copy: a folder with no state, and the snapshot's file.
    lab.shell("mkdir staging").ok();
    lab.write("staging/cluster.yml", &named("staging", &[3]));
    let restore = "snapshot restore ../cluster.quorate/snapshots/monday.db --yes";
    lab.quorate_in("staging", restore).ok().says("monday is a snapshot of another cluster, prod");
    lab.quorate_in("staging", "etcdctl get /owner").ok().says("prod");
    lab.quorate_in("staging", restore).exits(3).says("another cluster, prod").says("--allow other-cluster");

    lab.quorate_in("old", "up --yes --allow revert").ok();
    lab.assert_cleared(&[2]);
}
