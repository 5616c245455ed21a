//! The way to Docker's socket, and each thing that can block it.

use super::kit::{alter_docker, assert_diagnosis, authorize, configure_docker, configure_sshd, home, list_with, read};
use crate::support::Lab;

mod full {
    use super::*;

    #[test]
    fn members_run_with_no_shell_no_socket_forwarding_or_another_socket() {
        let lab = Lab::up(3);
        lab.on(1, "usermod --shell /bin/false lab");
        configure_sshd(&lab, 2, "AllowStreamLocalForwarding no\n");
        configure_docker(&lab, 3, &serde_json::json!({"hosts": ["unix:///run/docker.sock", "unix:///run/other.sock"]}));
        lab.on(3, "chmod 600 /run/docker.sock");
        let list = |settings| {
            lab.write_file(&lab.file(&[1, 2, 3], settings).replace("h3,", "h3, docker_socket: /run/other.sock,"));
        };

        list("");
        lab.quorate(&["up"]).ok();
        lab.quorate(&["etcdctl", "put", "a", "b"]).ok();
        list("extra_args: {snapshot-count: 5000}");
        lab.quorate(&["up"]).ok();
        lab.assert_members(&[1, 2, 3]);
        lab.quorate(&["remove", "--yes"]).ok();
        lab.assert_cleared(&[1, 2, 3]);
    }

    #[test]
    fn each_obstacle_to_docker_has_its_own_message() {
        let lab = Lab::up(1);
        list_with(&lab, &[1], "docker_socket: /run/elsewhere.sock", "");
        assert_diagnosis(&lab, &[&["h1 docker", "no Docker socket at /run/elsewhere.sock", "set docker_socket"]]);

        lab.on(1, "perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Local => q(/run/elsewhere.sock))'");
        lab.on(1, "chmod 666 /run/elsewhere.sock");
        assert_diagnosis(&lab, &[&["h1 docker", "is not running", "systemctl start docker"]]);

        alter_docker(&lab, 1, "/run/podman.sock", r"s/^(Api-Version: .*\n)/$1Libpod-Api-Version: 4.9.4\r\n/m");
        list_with(&lab, &[1], "docker_socket: /run/podman.sock", "");
        lab.quorate(&["up"]).exits(3).says("Podman 4.9.4 is too old").says("Nothing was changed");

        lab.list(&[1], "");
        lab.on(1, "gpasswd --delete lab docker");
        assert_diagnosis(&lab, &[&["h1 docker", "lab has no permission", "usermod -aG docker lab"]]);
        lab.on(1, "gpasswd --add lab docker");

        // Docker's own command stands in for the socket, but nothing can for etcd's port.
        let no_tcp: &[&str] = &["h1 forwarding", "AllowTcpForwarding"];
        let key = read(home(&lab, ".ssh/id_ed25519.pub"));
        authorize(&lab, 1, &format!("restrict {key}"));
        assert_diagnosis(&lab, &[no_tcp]);
        authorize(&lab, 1, &key);
        configure_sshd(&lab, 1, "DisableForwarding yes\n");
        lab.quorate(&["up"]).exits(3).says("AllowTcpForwarding");
        lab.assert_cleared(&[1]);

        lab.on(1, "chmod go-x \"$(command -v docker)\"");
        assert_diagnosis(&lab, &[&["h1 docker", "refuses forwarding", "AllowStreamLocalForwarding"]]);
        lab.on(1, "usermod --shell /bin/false lab");
        assert_diagnosis(&lab, &[&["h1 docker", "can't run the commands", "AllowStreamLocalForwarding"]]);
    }
}
