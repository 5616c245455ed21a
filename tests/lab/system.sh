# The recipe for the hosts' system: a small Debian with sshd and one container engine.
# shellcheck shell=bash

# build_system ROOT SCRATCH KEYRING SUITE ENGINE INIT
build_system() {
    local root=$1 scratch=$2 keyring=$3 suite=$4 engine=$5 init=$6
    local packages=openssh-server,tini,iproute2,procps,socat,openssl,mount,passwd,mawk
    case $engine-$suite in
        podman-*) packages+=,podman,crun ;;
        docker-bookworm) packages+=,docker.io ;;
        docker-*) packages+=,docker.io,docker-cli ;;
    esac
    [[ $init != systemd ]] || packages+=,systemd,dbus,sudo
    apt_settings >"$scratch/apt.conf"

    # In namespaces of its own, so that no mount or process outlasts an interrupted build.
    unshare --mount --pid --fork --kill-child --mount-proc \
        mmdebstrap --mode=root --variant=essential --include="$packages" \
        --aptopt="$scratch/apt.conf" --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        "$suite" "$root" "deb [signed-by=$keyring] $(debian_mirror) $suite main"

    chroot "$root" groupadd --force --system "$engine"
    chroot "$root" useradd --create-home --shell /bin/bash --groups "$engine" --password '*' lab
    rm -f "$root"/etc/ssh/ssh_host_* "$root"/etc/{hostname,resolv.conf,machine-id}
    : >"$root/etc/resolv.conf"

    # The first value of a setting wins, so files in sshd_config.d override these.
    cat >"$root/etc/ssh/sshd_config" <<'TEXT'
Include /etc/ssh/sshd_config.d/*.conf
PasswordAuthentication no
KbdInteractiveAuthentication no
PrintMotd no
Subsystem sftp internal-sftp
TEXT
    # Otherwise one test's failed logins would lock the next test out.
    [[ $suite == bookworm ]] || echo 'PerSourcePenalties no' >>"$root/etc/ssh/sshd_config"
    [[ $init != systemd ]] || trim_systemd "$root"
}

# trim_systemd ROOT: leaves it the bus, the lab's own daemons, and whatever a test enables.
trim_systemd() {
    local units=$1/etc/systemd/system
    rm -rf "$1"/{etc,usr/lib}/systemd/system/*.target.wants "$1"/usr/lib/systemd/system-generators
    mkdir "$units/multi-user.target.wants"
    cat >"$units/lab.service" <<'TEXT'
[Unit]
Wants=dbus.socket dbus.service
[Service]
ExecStart=/bin/bash /run/lab/host-services boot
Delegate=yes
TasksMax=infinity
TimeoutStopSec=5
TEXT
    ln -s ../lab.service "$units/multi-user.target.wants"
}
