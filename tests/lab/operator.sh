# The operator: a HOME and key of their own, the files that describe the lab, and `lab run`.
# shellcheck shell=bash disable=SC2154 # the other files set lab_*

newest_etcd() { sed -n 's/^ETCD_VERSION=//p' "$lab_state/images/versions"; }

create_operator() {
    local home=$lab_state/home uid=${LAB_CALLER:-0}
    install -d -m 700 "$home" "$home/.ssh"
    ssh-keygen -q -t ed25519 -N '' -C operator -f "$home/.ssh/id_ed25519"
    : >"$home/.ssh/known_hosts"
    cp "$home/.ssh/id_ed25519.pub" "$lab_state/operator.pub"
    give_to_caller "$home"

    { hosts_file && echo "127.0.1.1 $HOSTNAME"; } >"$lab_state/hosts"
    # OpenSSH takes the home folder from here, not from HOME.
    { cat /etc/passwd && getent passwd "${uid%:*}"; } | awk -F: -v OFS=: -v uid="${uid%:*}" -v home="$home" \
        '$3 == 0 || $3 == uid { $6 = home } !seen[$1]++' >"$lab_state/passwd"
}

cluster_file() {
    local host
    echo "ssh_key_path: ~/.ssh/id_ed25519"
    echo "nodes:"
    for host in $(host_names); do
        cat <<TEXT
  - address: $(address_of "$host")
    hostname_override: $host
    user: $lab_ssh_user
    role: [etcd]
TEXT
    done
    cat <<TEXT
services:
  etcd:
    image_repository: $lab_public_registry/etcd
    version: $(newest_etcd)
TEXT
}

facts_file() {
    local host
    cat - "$lab_state/images/versions" <<TEXT
HOST_COUNT=$(<"$lab_state/count")
HOST_SUITE=$lab_suite
ETCD_DIR_VERSIONS=$(IFS=, && echo "${lab_dir_versions[*]}")
SSH_USER=$lab_ssh_user
OPERATOR_HOME=$lab_state/home
OPERATOR_ADDRESS=$(address_of switch)
REGISTRY=$lab_public_registry
REPOSITORY=$lab_public_registry/etcd
PRIVATE_REGISTRY=$lab_private_registry
PRIVATE_REPOSITORY=$lab_private_registry/etcd
PRIVATE_REGISTRY_USER=$lab_registry_user
PRIVATE_REGISTRY_PASSWORD=$lab_registry_password
TEXT
    for host in $(host_names); do
        echo "${host^}_ADDRESS=$(address_of "$host")"
        echo "${host^}_INTERNAL=$(internal_of "$host")"
        echo "${host^}_ADDRESS6=$(address6_of "$host")"
        echo "${host^}_DNS=$(dns_name_of "$host")"
    done
}

describe_lab() {
    cluster_file >"$lab_dir/cluster.yml"
    facts_file >"$lab_dir/lab.env"
    give_to_caller "$lab_dir"/{cluster.yml,lab.env}
}

# run_as_operator CMD...: every link of the chain is an exec, so the command keeps this process's id.
# The mount namespace is made anew each time, and so shows whatever the machine has mounted by now.
run_as_operator() {
    local lab_caller=()
    if [[ ${LAB_CALLER-} ]]; then
        lab_caller=(setpriv --reuid "${LAB_CALLER%:*}" --regid "${LAB_CALLER#*:}" --init-groups --)
    fi
    cd -- "$lab_dir" || exit
    unset SSH_AUTH_SOCK
    export HOME=$lab_state/home PATH=$lab_state/images/bin:$PATH
    # shellcheck disable=SC2016 # the inner shell expands these
    exec /usr/bin/nsenter --net="$lab_switch" /usr/bin/unshare --mount --propagation slave /bin/bash -c \
        '/bin/mount --bind "$1/hosts" /etc/hosts && /bin/mount --bind "$1/passwd" /etc/passwd && exec -- "${@:2}"' \
        lab "$lab_state" "${lab_caller[@]}" "$@"
}
