//! What a member is made of on its host, and how changed settings get there.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::support::{Lab, Writer};

const HOSTS: [usize; 3] = [1, 2, 3];

fn inspect(lab: &Lab, host: usize) -> Value {
    serde_json::from_str(&lab.on(host, "docker inspect etcd --format '{{json .}}'")).unwrap()
}

fn has(list: &Value, item: &str) -> bool {
    list.as_array().unwrap().contains(&json!(item))
}

#[test]
fn members_are_laid_out_as_the_file_says() {
    let lab = Lab::up(3);
    let mut file = "nodes:\n".to_owned();
    for host in HOSTS {
        let (address, internal) = (lab.address(host), lab.fact(&format!("H{host}_INTERNAL")));
        writeln!(
            file,
            "  - {{address: {address}, internal_address: {internal}, hostname_override: H{host}, user: lab}}"
        )
        .unwrap();
    }
    let [registry, user, password, repository, version] = [
        "PRIVATE_REGISTRY",
        "PRIVATE_REGISTRY_USER",
        "PRIVATE_REGISTRY_PASSWORD",
        "PRIVATE_REPOSITORY",
        "ETCD_VERSION",
    ]
    .map(|key| lab.fact(key));
    lab.write_file(&format!(
        "{file}private_registries: [{{url: '{registry}', user: {user}, password: '{password}'}}]\n\
         services:\n  etcd:\n    snapshot: false\n    image: {repository}:v{version}\n    uid: 1500\n    gid: 1600\n    \
         extra_args: {{snapshot-count: 5000}}\n    extra_env: [GOGC=80]\n    extra_binds: ['/srv/mine:/mine:ro']\n"
    ));
    lab.quorate(&["up"]).ok().says(&format!("https://{}:2379", lab.fact("H3_INTERNAL")));
    lab.assert_members(&HOSTS);

    let container = inspect(&lab, 1);
    let (config, on_host) = (&container["Config"], &container["HostConfig"]);
    assert_eq!((&on_host["NetworkMode"], &on_host["RestartPolicy"]["Name"]), (&json!("host"), &json!("always")));
    assert_eq!(on_host["LogConfig"]["Config"], json!({"max-size": "20m", "max-file": "5"}));
    assert!(has(&config["Cmd"], "--name=etcd-h1") && has(&config["Cmd"], "--snapshot-count=5000"), "{config}");
    assert!(has(&config["Env"], "GOGC=80") && has(&on_host["Binds"], "/srv/mine:/mine:ro"), "{container}");
    assert_eq!(lab.on(1, "ps -C etcd -o uid=,gid= | xargs"), "1500 1600");
    assert!(!lab.on(1, "ss -Hltn").contains("*:2379"), "it listens beyond its internal address");
    assert_eq!(lab.on(2, "docker exec etcd etcdctl put inside yes"), "OK");

    let data_dir =
        lab.quorate(&["status", "-o", "json"]).ok().json()["members"][0]["data_dir"].as_str().unwrap().to_owned();
    assert_eq!(
        lab.on(1, &format!("test -s {data_dir}/member/snap/db; stat -c '%a %u %g' {data_dir}")),
        "700 1500 1600"
    );
    assert_eq!(
        lab.on(1, "stat -Lc '%a %u' /etc/quorate/*/ /etc/quorate/*/keys/*-key.pem"),
        "700 1500\n600 1500\n600 1500\n600 1500"
    );

    each_member_has_its_own_keys(&lab);
    only_our_cas_clients_are_served(&lab);
    a_leaf_is_replaced_with_no_restart(&lab);
}

fn each_member_has_its_own_keys(lab: &Lab) {
    let on_hosts =
        HOSTS.map(|host| lab.on(host, "grep -rlZ 'PRIVATE KEY' /etc/quorate | xargs -0 sha256sum")).join("\n");
    let ours = lab.shell("sha256sum cluster.quorate/*-key.pem").ok().stdout;
    let mut sums: Vec<_> = on_hosts.lines().chain(ours.lines()).map(|line| &line[..64]).collect();
    sums.sort_unstable();
    sums.dedup();
    assert_eq!(
        sums.len(),
        3 * 3 + 2,
        "a server, a peer and a client key for each member, the CA's and the admin's:\n{on_hosts}\n{ours}"
    );
}

fn only_our_cas_clients_are_served(lab: &Lab) {
    let stranger = lab.on(
        1,
        "cd /tmp; key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
         openssl req -x509 $key -subj '/CN=quorate-ca cluster' -keyout ca.key -out ca.pem 2>/dev/null
         openssl req -x509 $key -subj /CN=root -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false \\
           -addext extendedKeyUsage=clientAuth -keyout leaf.key -out leaf.pem 2>/dev/null
         cat leaf.pem leaf.key",
    );
    std::fs::write(lab.path("stranger.pem"), stranger).unwrap();
    let address = lab.fact("H1_INTERNAL");
    let get = |scheme: &str, flags: &str| {
        lab.shell(&format!(
            "etcdctl --endpoints {scheme}://{address}:2379 --cacert cluster.quorate/ca.pem {flags} get inside"
        ))
    };
    get("https", "--command-timeout 30s --cert cluster.quorate/admin.pem --key cluster.quorate/admin-key.pem")
        .ok()
        .says("yes");
    for (scheme, flags) in [("https", ""), ("https", "--cert stranger.pem --key stranger.pem"), ("http", "")] {
        get(scheme, &format!("--command-timeout 1s {flags}")).exits(1).never_says("yes\n");
    }
    // On both ports the refusal is etcd's own, in the handshake.
    for port in [2379, 2380] {
        let request =
            format!("printf 'GET /version HTTP/1.0\\r\\n\\r\\n' | openssl s_client -quiet -connect {address}:{port}");
        let answer = |flags: &str| lab.on(1, &format!("{request} {flags} 2>&1 || true"));
        assert!(answer("").contains("alert certificate required"), "{port}");
        assert!(answer("-cert /tmp/leaf.pem -key /tmp/leaf.key").contains("alert unknown ca"), "{port}");
        assert!(
            answer("-cert /etc/quorate/*/keys/peer.pem -key /etc/quorate/*/keys/peer-key.pem").contains("etcdserver"),
            "{port}"
        );
    }
}

fn a_leaf_is_replaced_with_no_restart(lab: &Lab) {
    let served = |port: u16| {
        let connect =
            format!("openssl s_client -connect {}:{port} </dev/null 2>/dev/null || true", lab.fact("H1_INTERNAL"));
        lab.on(1, &format!("{{ {connect}; }} | openssl x509 -noout -ext subjectAltName"))
    };
    let before = lab.incarnations(&HOSTS);
    for name in ["one.example.test", "two.example.test"] {
        let file = std::fs::read_to_string(lab.path("cluster.yml")).unwrap();
        lab.write_file(&format!("{}    extra_names: [{name}]\n", file.split("    extra_names").next().unwrap()));
        assert_eq!(lab.up_as_planned(&[]), ["repair etcd-h1", "repair etcd-h2", "repair etcd-h3"]);
        for names in [served(2379), served(2380)] {
            assert!(names.contains(name) && names.matches("example.test").count() == 1, "{names}");
        }
    }
    assert_eq!(lab.incarnations(&HOSTS), before);
    lab.assert_members(&HOSTS);
}

mod full {
    use super::*;

    #[test]
    fn a_changed_setting_or_image_reloads_one_member_at_a_time() {
        let lab = Lab::up(3);
        let [newest, older_patch, older_minor] =
            ["ETCD_VERSION", "ETCD_OLDER_PATCH", "ETCD_OLDER_MINOR"].map(|key| lab.fact(key));
        let write =
            |version: &str, settings: &str| lab.write_file(&lab.file(&HOSTS, settings).replace(newest, version));
        let reloads = |steps: Vec<String>| steps.iter().filter(|step| step.starts_with("reload ")).count();
        write(older_patch, "");
        lab.quorate(&["up"]).ok().says(older_patch);
        let writer = Writer::start(&lab);

        write(older_patch, "extra_args: {quota-backend-bytes: 1000000000}");
        assert_eq!(reloads(lab.up_as_planned(&[])), 3);
        assert!(
            HOSTS.iter().all(|host| has(&inspect(&lab, *host)["Config"]["Cmd"], "--quota-backend-bytes=1000000000"))
        );
        writer.assert_none_lost(&lab);

        write(newest, "");
        assert_eq!(reloads(lab.up_as_planned(&[])), 3);
        assert!(lab.statuses().iter().all(|status| status["version"] == newest));
        writer.assert_none_lost(&lab);
        lab.assert_members(&HOSTS);

        let before = lab.incarnations(&HOSTS);
        write(older_minor, "");
        lab.quorate(&["up"]).exits(3).says("--allow downgrade").says("Nothing was changed");
        // The binary's word counts, whatever the tag says.
        let repository = lab.fact("REPOSITORY");
        for host in HOSTS {
            lab.on(host, &format!("docker pull -q {repository}:v{older_minor}; docker tag {repository}:v{older_minor} {repository}:v3.5.99"));
        }
        write("3.5.99", "");
        lab.quorate(&["up"]).exits(3).says(&format!("asks for etcd {older_minor}"));
        // With no image in the file, a running cluster keeps its own.
        let nodes = lab.file(&HOSTS, "").split("services:").next().unwrap().to_owned();
        lab.write_file(&(nodes + "services: {etcd: {snapshot: false}}"));
        assert_eq!(lab.up_as_planned(&[]), [""; 0]);
        assert_eq!(lab.incarnations(&HOSTS), before);
    }
}
