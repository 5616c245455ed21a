# One host, seen from the machine: its disk, its power, and running commands on it.
# shellcheck shell=bash disable=SC2154 # the other files set lab_*

lab_ssh_user=lab
# Root on a host can't restart the machine, load modules, set its clock or reach its hardware.
lab_drop_capabilities=(setpriv --bounding-set '-sys_boot,-sys_module,-sys_time,-sys_rawio,-wake_alarm')

host_names() { seq -f 'h%g' "$(<"$lab_state/count")"; }

check_host() {
    [[ $1 =~ ^h[0-9]+$ && -d $lab_state/$1 ]] || die "the lab in $lab_dir has no host $1"
}

# each_host FUNCTION: calls it for all hosts side by side.
each_host() {
    local host jobs=()
    for host in $(host_names); do
        "$1" "$host" &
        jobs+=($!)
    done
    wait_for_jobs "${jobs[@]}"
}

make_host_keys() {
    local keys=$lab_state/$1/keys type
    install -d -m 700 "$lab_state/$1"
    rm -rf "$keys"
    mkdir -p "$keys"
    for type in ed25519 ecdsa; do
        ssh-keygen -q -t "$type" -N '' -C "$1" -f "$keys/ssh_host_${type}_key"
    done
}

# A disk is `root`, an overlay's upper layer on the cached system, and a folder for each engine, whose
# own overlays can't sit on an overlay.
install_disk() {
    local disk=$lab_state/$1/disk owner
    local root=$disk/root home=home/$lab_ssh_user
    rm -rf --one-file-system "$disk"
    mkdir -p "$disk"/{work,docker,containers} "$root"/{etc/ssh,var/lib/docker,var/lib/containers,"$home/.ssh"}

    echo "$1" >"$root/etc/hostname"
    # Without one, systemd would take each boot for the first, and enable every unit.
    tr -d - </proc/sys/kernel/random/uuid >"$root/etc/machine-id"
    hosts_file >"$root/etc/hosts"
    cp -p "$lab_state/$1"/keys/* "$root/etc/ssh"
    cp "$lab_state/operator.pub" "$root/$home/.ssh/authorized_keys"
    owner=$(stat -c %u:%g "$lab_state/$1/system/$home")
    chown -R "$owner" "$root/$home"
    "configure_$(engine_of "$1")" "$root"
}

engine_of() { cat "$lab_state/$1/engine"; }

configure_docker() {
    mkdir "$1/etc/docker"
    cat >"$1/etc/docker/daemon.json" <<TEXT
{
  "bridge": "none",
  "iptables": false,
  "ip6tables": false,
  "ip-forward": false,
  "ip-masq": false,
  "storage-driver": "overlay2",
  "insecure-registries": ["$lab_public_registry", "$lab_private_registry"]
}
TEXT
}

# With no systemd, Podman needs other defaults for cgroups and logs.
configure_podman() {
    local registry
    mkdir -p "$1"/etc/containers/{containers,registries}.conf.d
    cat >"$1/etc/containers/containers.conf.d/lab.conf" <<TEXT
[containers]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
TEXT
    # As the package podman-docker does, so that the same commands inspect every host.
    printf '#!/bin/sh\nPODMAN_IGNORE_CGROUPSV1_WARNING=1 exec podman "$@"\n' | install -D /dev/stdin "$1/usr/local/bin/docker"
    for registry in "$lab_public_registry" "$lab_private_registry"; do
        printf '[[registry]]\nlocation = "%s"\ninsecure = true\n' "$registry"
    done >"$1/etc/containers/registries.conf.d/lab.conf"
}

# Hosts take the engines in turn.
create_host() {
    local engine=${lab_engines[(${1#h} - 1) % ${#lab_engines[@]}]}
    make_host_keys "$1"
    echo "$engine" >"$lab_state/$1/engine"
    ln -s "$(system_of "$engine")" "$lab_state/$1/system"
    install_disk "$1"
    boot_host "$1"
}

# Booting a host that is on only waits for it.
boot_host() {
    local home=$lab_state/$1
    if has_ended "$home/pid"; then
        power_off "$1"
        (
            join_host_cgroups "$1"
            detach "$home/boot.log" --mount --uts --ipc --net --cgroup -- \
                bash "$lab_code/host-init" "$lab_state" "$1" "$lab_switch"
        )
    fi
    await_start "$home/pid" "$home/ready" "$home/boot.log" "$1"
    host_service "$1" await-boot
}

# The link goes first, or the kernel would politely close the dying processes' connections.
power_off() {
    unplug_host "$1"
    end_recorded "$lab_state/$1/pid"
    rm -f "$lab_state/$1/ready"
    remove_cgroups "$1"
}

# wipe_host HOST [--new-key]
wipe_host() {
    power_off "$1"
    [[ ${2-} != --new-key ]] || make_host_keys "$1"
    install_disk "$1"
    boot_host "$1"
}

# exec_on_host HOST CMD...
exec_on_host() {
    is_running "$lab_state/$1/pid" || die "$1 is powered off"
    exec env --ignore-environment PATH="$lab_system_path" HOME=/root ${TERM:+"TERM=$TERM"} \
        nsenter --target "$lab_pid" --mount --uts --ipc --net --pid --cgroup --root --wd -- \
        "${lab_drop_capabilities[@]}" -- "${@:2}"
}

# host_service HOST ACTION: see host-services.
host_service() (
    if [[ $2 != await-boot ]] && is_running "$lab_state/$1/pid"; then join_host_cgroups "$1"; fi
    exec_on_host "$1" bash /run/lab/host-services "$2" </dev/null
)

pull_newest() (
    is_running "$lab_state/$1/pid" || return 0
    exec_on_host "$1" "$(engine_of "$1")" pull --quiet "$lab_public_registry/etcd:v$(newest_etcd)" >/dev/null
)
