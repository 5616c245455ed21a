//! Ports, names, limits and folders from the cluster file, as the hosts show them.

use crate::support::Lab;

const SETTINGS: &str = "\
client_port: 12379
peer_port: 12380
metrics_urls: ['http://0.0.0.0:12381']
extra_names: [balancer.lab.test, 10.213.1.200]
cpus: 1
memory: 512m
uid: 1234
gid: 4321
extra_args_array: {log-outputs: [stderr, /extra/etcd.log]}
extra_args: {data-dir: /big/data, wal-dir: /fast/wal}
extra_binds: ['/srv/big:/big', '/srv/fast:/fast', '/srv/extra:/extra']";

mod full {
    use super::*;

    #[test]
    fn settings_reach_the_hosts() {
        let lab = Lab::up(2);
        lab.hosts().for_each(|host| drop(lab.on(host, "install -d -m 777 /srv/extra")));
        let list = |hosts: &[usize]| lab.write_file(&(lab.file(hosts, SETTINGS) + "prefix_path: /opt/rke\n"));
        list(&[1]);
        lab.quorate(&["up"]).ok().says(":12379");
        list(&[1, 2]);
        lab.quorate(&["up"]).ok();
        lab.assert_members(&[1, 2]);
        lab.quorate(&["etcdctl", "member", "list"]).ok().says(&format!("{}:12380", lab.address(2)));
        lab.quorate(&["doctor"]).ok();

        let ports = lab.on(2, "ss -Hltnp | grep etcd | awk '{print $4}' | sed 's/.*://' | sort | xargs");
        assert_eq!(ports, "12379 12380 12381");
        let get = format!(
            "exec 3<>/dev/tcp/{}/12381; printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3",
            lab.address(2)
        );
        lab.shell(&get).ok().says("etcd_server_has_leader");
        let names = lab.on(2, "openssl x509 -noout -ext subjectAltName -in /opt/rke/etc/quorate/*/keys/server.pem");
        assert!(names.contains("DNS:balancer.lab.test") && names.contains("IP Address:10.213.1.200"), "{names}");
        let inspect = |format: &str| lab.on(2, &format!("docker inspect etcd --format '{format}'"));
        assert_eq!(
            inspect("{{.HostConfig.NanoCpus}} {{.HostConfig.Memory}} {{.Config.User}}"),
            "1000000000 536870912 1234:4321"
        );
        assert!(inspect("{{.Config.Cmd}}").contains("--log-outputs=stderr --log-outputs=/extra/etcd.log"));
        lab.on(
            2,
            "test -s /srv/extra/etcd.log; ls /srv/big/data/*/member/snap/db; find /srv/fast/wal -name '*.wal' | grep .",
        );
        lab.on(2, "! ls -d /etc/quorate && ! ls -d /var/lib/etcd");

        // SELinux relabels a bind that has `z`, so only folders that Quorate made may have it.
        let binds = inspect("{{range .HostConfig.Binds}}{{println .}}{{end}}");
        let (ours, theirs): (Vec<_>, Vec<_>) = binds.lines().partition(|bind| bind.ends_with(['z', 'Z']));
        assert_eq!(theirs, ["/srv/big:/big", "/srv/fast:/fast", "/srv/extra:/extra"]);
        let roots = ["/opt/rke/etc/quorate/", "/srv/big/data/", "/srv/fast/wal/"];
        assert!(ours.len() == 3 && ours.iter().zip(roots).all(|(bind, root)| bind.starts_with(root)), "{ours:?}");

        lab.quorate(&["remove", "--yes"]).ok();
        assert_eq!(lab.on(2, "find /srv /opt/rke ! -type d"), "/srv/extra/etcd.log");
    }
}
