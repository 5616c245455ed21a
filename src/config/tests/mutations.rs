//! Seeded property tests: whatever slips a file holds, reading it neither panics nor shows a secret.

use fastrand::Rng;

use super::*;

const SECRET: &str = "Zq9Xv7";

const FILE: &str = r#"x-login: &login
  user: ops
  port: 22
nodes:
  - address: 192.0.2.1
    <<: *login
    role: [etcd, worker]
    hostname_override: one
    ssh_key: |
      -----BEGIN OPENSSH PRIVATE KEY-----
      Zq9Xv7Zq9Xv7
      -----END OPENSSH PRIVATE KEY-----
    internal_address: "2001:db8::1"
private_registries:
  - url: registry.example
    password: Zq9Xv7
    user: puller
  - {url: other.example, password: "Zq9Xv7,Zq9Xv7", user: puller}
services:
  etcd:
    version: 3.5.33
    memory: 1.5g
    extra_binds:
      - /srv/wal:/wal
    extra_env:
      - TOKEN=Zq9Xv7
      - "ETCD_AUTH_TOKEN=Zq9Xv7"
    extra_args:
      wal-dir: /wal
    backup_config:
      s3backupconfig:
        endpoint: s3.example
        bucket_name: snapshots
        access_key: Zq9Xv7
        secret_key: 'Zq9Xv7'
"#;

fn assert_discreet(bytes: &[u8], secret: Option<&str>) {
    let problems = match parse(bytes, "cluster.yml") {
        Ok(loaded) => {
            assert!(!loaded.spec.nodes.is_empty());
            loaded.warnings
        }
        Err(invalid) => {
            assert!(!invalid.errors.is_empty());
            [invalid.errors, invalid.warnings].concat()
        }
    };
    for problem in problems {
        let shown = format!("{problem} {}", problem.hint.as_deref().unwrap_or_default());
        let leaks = secret.is_some_and(|secret| shown.to_lowercase().contains(&secret.to_lowercase()));
        assert!(!leaks && !shown.contains(char::is_control), "{shown}\n{}", String::from_utf8_lossy(bytes));
    }
}

/// One slip of the hand in one line.
fn slip(lines: &mut Vec<String>, rng: &mut Rng) {
    let (index, other) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
    let line = lines[index].clone();
    let at = rng.usize(..=line.len());
    match rng.u8(..8) {
        0 => drop(lines.remove(index)),
        1 => lines.insert(other, line),
        2 => lines[index] = " ".repeat(rng.usize(..12)) + line.trim_start(),
        3 => lines[index] = line.replacen(rng.choice([":", ": ", "- ", "\"", "=", "|"]).unwrap(), "", 1),
        4 => lines[index] = line.replace(['"', '\''], ""),
        5 if at < line.len() => drop(lines[index].remove(at)),
        _ => lines[index].insert(at, rng.choice(" \t:,-#&*!|>'\"[]{}%@\\".chars().collect::<Vec<_>>()).unwrap()),
    }
}

#[test]
fn slips_never_show_a_secret() {
    assert!(!format!("{:?}", loaded(FILE)).contains(SECRET));
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let mut lines: Vec<_> = FILE.lines().map(str::to_owned).collect();
        for _ in 0..rng.usize(1..=3) {
            slip(&mut lines, &mut rng);
        }
        assert_discreet(lines.join("\n").as_bytes(), Some(SECRET));
    }
}

#[test]
fn damaged_bytes_never_panic() {
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = FILE.as_bytes().to_vec();
        for _ in 0..rng.usize(1..=3) {
            let start = rng.usize(..bytes.len());
            let end = bytes.len().min(start + rng.usize(..6));
            let character = if rng.bool() { rng.char(..'\u{a0}') } else { rng.char(..) };
            let filling = if rng.u8(..8) == 0 { vec![rng.u8(..)] } else { character.to_string().into_bytes() };
            bytes.splice(start..end, filling);
        }
        assert_discreet(&bytes, None);
    }
}
