//! The agent on a host whose CPU isn't the operator's.

use crate::access::kit::alter_docker;
use crate::schedule::taken;
use crate::support::{Lab, Running, eventually};

/// A host whose Docker says that its CPU has this name of five letters, with the default schedule.
fn host_with(cpu: &str) -> Lab {
    let lab = Lab::up(1);
    alter_docker(&lab, 1, "/run/other.sock", &format!(r#"s/"Arch":"amd64"/"Arch":"{cpu}"/g"#));
    lab.write_file(&lab.file_with_defaults(&[1], "").replace("h1,", "h1, docker_socket: /run/other.sock,"));
    lab
}

#[test]
fn a_cpu_with_no_agent_gets_a_cluster_and_a_warning_unless_backups_are_asked_for() {
    let lab = host_with("s390x");
    lab.quorate(&["up"]).ok().says("no agent for Linux on s390x").says("backup_config.image");
    lab.write_file(&(lab.read("cluster.yml") + "    backup_config: {interval_hours: 1}\n"));
    lab.quorate(&["up", "--yes"]).exits(1).says("no agent for Linux on s390x").says("Nothing was changed");
}

#[test]
fn the_static_agents_take_snapshots_and_replace_an_older_one() {
    let build = "this test needs a build with agents; `make test-full` makes one and sets QUORATE_WITH_AGENTS";
    let program = std::env::var("QUORATE_WITH_AGENTS").expect(build);
    let up = |lab: &Lab| Running::start(lab.command(&program).args(["up", "--yes"])).finish().ok();
    let machine = "docker cp quorate-snapshots:/usr/local/bin/quorate /agent; od -An -j18 -N1 -tu1 /agent | tr -d ' '";

    let lab = host_with("arm64");
    // The kernel runs Arm programs through QEMU for as long as this process keeps its mount.
    let register = "mount -t binfmt_misc none /mnt; sed s/qemu-aarch64/quorate-lab-$$/ /usr/lib/binfmt.d/qemu-aarch64.conf \
                    >/mnt/register; echo ready; read -r _; echo -1 >/mnt/quorate-lab-$$";
    let qemu = Running::start(lab.command("bash").args(["-c", register]));
    qemu.expect("ready");
    up(&lab).never_says("warning");
    eventually("the Arm agent takes a snapshot", || !taken(&lab, 1).is_empty());
    assert_eq!(lab.on(1, machine), "183");
    lab.quorate(&["snapshot", "verify", taken(&lab, 1)[0].trim_end_matches(".db")]).ok();
    qemu.finish().ok();

    let lab = Lab::up(1);
    lab.write_file(&lab.file_with_defaults(&[1], "backup_config: {interval: 1s}"));
    lab.released(&["up", "--yes"]).ok();
    let member = lab.incarnations(&[1]);
    up(&lab).says("its scheduler is from an older Quorate");
    crate::schedule::await_more(&lab, 1, 2);
    assert_eq!((lab.on(1, machine), lab.incarnations(&[1])), ("62".to_owned(), member));
    assert_eq!(lab.on(1, "docker export quorate-snapshots | tar -t | grep -c '[.]so' || true"), "0");
    assert_eq!(lab.up_as_planned(&[]), [""; 0]);
}
