# A whole lab: where its state is kept, its lock, `up` and `down`.
# shellcheck shell=bash disable=SC2154 # the other files set lab_*

# locate_lab DIR: sets `lab_dir` and `lab_state`.
# State is kept outside DIR, under a digest of its path: DIR may have any name, be on a file system
# that can't hold an overlay, or be deleted before `down`.
locate_lab() {
    local lab_base=${LAB_STATE:-/var/lib/quorate-lab} lab_digest
    check_plain_path LAB_STATE "$lab_base"
    lab_dir=$(realpath --canonicalize-missing -- "$1")
    lab_digest=$(sha256sum <<<"$lab_dir")
    lab_state=$lab_base/${lab_digest:0:12}
}

open_lab() {
    locate_lab "$1"
    find_switch
}

# take_lock --shared|--exclusive FOLDER: held until this process and its jobs have ended.
take_lock() {
    local lock
    exec {lock}<"$2"
    flock "$1" --timeout 300 "$lock" || die "another lab command still holds $2"
}

lock_host() {
    take_lock --shared "$lab_dir"
    take_lock --exclusive "$lab_state/$1"
    find_switch
}

tear_down() {
    local record jobs=()
    [[ -d $lab_state ]] || return 0
    for record in "$lab_state"/h[0-9]*/pid "$lab_state/switch.pid"; do
        end_recorded "$record" &
        jobs+=($!)
    done
    wait_for_jobs "${jobs[@]}"
    remove_cgroups
    rm -rf --one-file-system "$lab_state"
}

lab_up() {
    local count=$2
    if [[ ! $count =~ ^[1-9][0-9]?$ ]]; then
        say "the number of hosts must be from 1 to 99"
        exit 2
    fi
    locate_lab "$1"
    fill_cache
    fill_dir_images
    if [[ ! -d $lab_dir ]]; then
        mkdir -p "$lab_dir"
        give_to_caller "$lab_dir"
    fi
    take_lock --exclusive "$lab_dir"
    tear_down

    mkdir -p "$lab_state"
    echo "$lab_dir" >"$lab_state/dir"
    echo "$count" >"$lab_state/count"
    ln -s "$lab_images" "$lab_state/images"
    make_lab_cgroups
    create_operator
    start_switch
    each_host create_host
    wait_until 60 registries_listen || die "the registries did not start; see $lab_state/switch.log"
    describe_lab
}

lab_down() {
    locate_lab "$1"
    [[ ! -d $lab_dir ]] || take_lock --exclusive "$lab_dir"
    tear_down
}
