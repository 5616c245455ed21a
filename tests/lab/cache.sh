# Builds what is missing into the cache that all labs share.
# shellcheck shell=bash disable=SC2154 # the other files set lab_*

# check_plain_path NAME PATH: such paths go into mount options, PATH and lab.env as they are.
check_plain_path() {
    [[ $2 =~ ^/[A-Za-z0-9_./+@-]+$ ]] || die "$1 must be an absolute path of letters, digits and _./+@-"
}

# A piece's name holds a digest of its recipe, so that an edited recipe is built again.
recipe_digest() { sha256sum <"$lab_code/$1" | cut -c1-8; }

# build_piece DEST BUILDER ARGS...: calls BUILDER OUT SCRATCH ARGS..., then renames OUT to DEST.
build_piece() {
    local dest=$1 work=$1.partial status
    [[ ! -d $dest ]] || return 0
    say "building ${dest##*/} (once)"
    rm -rf --one-file-system "$work"
    mkdir -p "$work"/{out,scratch}
    # A job, because bash ignores `set -e` within a command whose status is being tested.
    "$2" "$work/out" "$work/scratch" "${@:3}" </dev/null >"$work/log" 2>&1 &
    status=0
    wait $! || status=$?
    if ((status)); then
        tail -n 25 "$work/log" >&2
        die "could not build ${dest##*/}; the whole log is $work/log"
    fi
    sync --file-system "$work"
    mv -T "$work/out" "$dest"
    rm -rf --one-file-system "$work"
}

# system_of ENGINE
system_of() { echo "${lab_images%/*}/system-$lab_suite-$1-$lab_init-$(recipe_digest system.sh)"; }

is_cache_full() {
    local engine
    for engine in "${lab_engines[@]}"; do [[ -d $(system_of "$engine") ]] || return; done
    [[ -d $lab_images && -z $(missing_packages) ]]
}

# Sets `lab_suite`, `lab_init`, `lab_engines` and `lab_images`.
fill_cache() {
    local cache=${LAB_CACHE:-/var/cache/quorate-lab} lock engine jobs=()
    check_plain_path LAB_CACHE "$cache"
    lab_suite=${LAB_SUITE:-trixie}
    [[ $lab_suite =~ ^(bookworm|trixie|forky)$ ]] || die "LAB_SUITE must be bookworm, trixie or forky"
    lab_init=${LAB_INIT:-tini}
    [[ $lab_init =~ ^(tini|systemd)$ ]] || die "LAB_INIT must be tini or systemd"
    [[ ${LAB_ENGINE:-docker}, =~ ^((docker|podman),)+$ ]] || die "LAB_ENGINE must be docker, podman or a list of them"
    IFS=, read -r -a lab_engines <<<"${LAB_ENGINE:-docker}"
    lab_images=$cache/images-$(recipe_digest images.sh)
    if is_cache_full; then return; fi

    mkdir -p "$cache"
    exec {lock}>"$cache/lock"
    flock --nonblock "$lock" || { say "waiting for another build in $cache" && flock "$lock"; }
    install_missing_packages
    build_piece "$cache/keyring" build_keyring
    for engine in $(printf '%s\n' "${lab_engines[@]}" | sort -u); do
        build_piece "$(system_of "$engine")" build_system "$cache/keyring/debian.gpg" "$lab_suite" "$engine" "$lab_init" &
        jobs+=($!)
    done
    build_piece "$lab_images" build_images "$cache/keyring/debian.gpg" &
    jobs+=($!)
    wait_for_jobs "${jobs[@]}"
    exec {lock}>&-
}
