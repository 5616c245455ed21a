# The lab's network: addresses, the switch that holds the bridge and the registries, and cuts.
# Each lab has a network namespace of its own with no route out, so all labs use the same addresses.
# shellcheck shell=bash disable=SC2154 # the other files set lab_*

lab_public_registry=registry.lab.test:5000
lab_private_registry=registry.lab.test:5001
lab_registry_user=puller
# In base64 the tildes give a character that differs between the two alphabets, and Docker reads only one.
lab_registry_password=lab-registry~~~password

# Each takes a host's name. The switch, which the operator shares, is `switch`.
station_of() { if [[ $1 == switch ]]; then echo 1; else echo $((10 + ${1#h})); fi; }
address_of() { echo "10.213.1.$(station_of "$1")"; }
internal_of() { echo "10.213.2.$(station_of "$1")"; }
address6_of() { echo "fd71:756f:7261::$(station_of "$1")"; }
dns_name_of() { echo "$1.lab.test"; }

# configure_link DEVICE NAME. A fixed MAC keeps the neighbours' caches right across a reboot.
configure_link() {
    ip -batch - <<TEXT
link set lo up
link set $1 address $(printf '02:71:00:00:00:%02x' "$(station_of "$2")") addrgenmode none
link set $1 up
address add $(address_of "$2")/24 dev $1
address add $(internal_of "$2")/24 dev $1
address add $(address6_of "$2")/64 dev $1 nodad
TEXT
}

hosts_file() {
    local host
    echo "127.0.0.1 localhost"
    echo "::1 localhost ip6-localhost"
    echo "$(address_of switch) ${lab_public_registry%:*}"
    for host in $(host_names); do
        echo "$(address_of "$host") $(dns_name_of "$host") $host"
    done
}

# Sets `lab_switch` to the path of the switch's network namespace.
find_switch() {
    is_running "$lab_state/switch.pid" || die "no lab is running in $lab_dir; start one with \`lab up\`"
    lab_switch=/proc/$lab_pid/ns/net
}

on_switch() { nsenter --net="$lab_switch" "$@"; }

# registry_config ADDRESS
registry_config() {
    cat <<TEXT
version: 0.1
log: {level: warn}
http: {addr: "$(address_of switch):${1#*:}", secret: lab}
storage:
  filesystem: {rootdirectory: "$lab_state/registry"}
  maintenance: {uploadpurging: {enabled: false}}
TEXT
}

prepare_registries() {
    local images
    # Blobs are only linked: they never change, and tests may still push images of their own.
    mkdir -p "$lab_state/registry/docker/registry/v2"
    for images in "$lab_images" "${lab_dir_images[@]}"; do
        cp -r "$images/store/repositories" "$lab_state/registry/docker/registry/v2"
        cp -rsf "$images/store/blobs" "$lab_state/registry/docker/registry/v2"
    done

    perl -e 'print "$ARGV[0]:", crypt($ARGV[1], q($2b$04$) . "." x 22), "\n"' \
        "$lab_registry_user" "$lab_registry_password" >"$lab_state/htpasswd"
    registry_config "$lab_public_registry" >"$lab_state/registry-public.yml"
    {
        registry_config "$lab_private_registry"
        echo "auth: {htpasswd: {realm: lab, path: \"$lab_state/htpasswd\"}}"
    } >"$lab_state/registry-private.yml"
}

start_switch() {
    prepare_registries
    detach "$lab_state/switch.log" --net -- bash "$lab_code/switch-init" "$lab_state"
    await_start "$lab_state/switch.pid" "$lab_state/switch.ready" "$lab_state/switch.log" "the lab's network"
    find_switch
}

registries_listen() {
    (($(on_switch ss -Hltn "sport = :${lab_public_registry#*:} or sport = :${lab_private_registry#*:}" | wc -l) == 2))
}

unplug_host() { on_switch ip link delete "$1" 2>/dev/null || true; }

# cut_host HOST [--peers]
cut_host() {
    local set=cut
    [[ ${2-} != --peers ]] || set=cut_from_peers
    on_switch nft "add element bridge lab $set { \"$1\" }"
}

# Deleting an absent element is an error, so each is added first, in the same transaction.
heal_host() {
    local set
    for set in cut cut_from_peers; do
        echo "add element bridge lab $set { \"$1\" }"
        echo "delete element bridge lab $set { \"$1\" }"
    done | on_switch nft --file -
}
