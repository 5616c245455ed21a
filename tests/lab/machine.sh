# What the lab needs from the machine that it runs on: root, and a few packages.
# shellcheck shell=bash disable=SC2154 # the other files set lab_*

lab_keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# become_root ARGS...: runs the same command again under sudo, unless already root.
become_root() {
    [[ $OSTYPE == linux* ]] || die "the lab needs Linux"
    ((EUID != 0)) || return 0
    local why="root is needed to install packages and to make namespaces, mounts and cgroups for the hosts"
    command -v sudo >/dev/null || die "$why, and there is no sudo"
    case $1 in up | build) say "$why; using sudo" ;; esac
    exec sudo --preserve-env env PATH="$PATH" LAB_CALLER="$EUID:$(id -g)" "$lab_self" "$@"
}

# give_to_caller PATH...: what the lab makes for a user who came through sudo is that user's.
give_to_caller() {
    [[ -z ${LAB_CALLER-} ]] || chown -R "$LAB_CALLER" "$@"
}

missing_packages() {
    local need
    for need in mmdebstrap:mmdebstrap ip:iproute2 nft:nftables ssh-keygen:openssh-client mount:mount; do
        command -v "${need%:*}" >/dev/null || echo "${need#*:}"
    done
    [[ -e $lab_keyring ]] || echo debian-archive-keyring
}

install_missing_packages() {
    local missing
    mapfile -t missing < <(missing_packages)
    ((${#missing[@]})) || return 0

    command -v apt-get >/dev/null || die "the lab needs Debian or Ubuntu, with: ${missing[*]}"
    say "installing ${missing[*]}"
    apt-get -qq update >&2 || say "some package lists could not be updated; trying with the rest"
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install \
        --no-install-recommends "${missing[@]}" </dev/null >&2
}
