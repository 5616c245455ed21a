# Gives each host cgroups of its own, under v1 or v2, so that its Docker never sees the machine's.
# shellcheck shell=bash disable=SC2154 # the other files set lab_*

has_cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

# Prints "CONTROLLERS FOLDER" for each hierarchy; v2's only one is named `unified`.
# Under v1 the lab stays within its caller's cgroups and limits. Under v2 a cgroup with processes
# can't hand controllers down, so the lab sits beside the machine's top-level cgroups.
choose_cgroups() {
    local name=quorate-lab-${lab_state##*/} controllers path mount
    if has_cgroup_v2; then
        echo "unified /sys/fs/cgroup/$name"
        return
    fi
    while IFS=: read -r _ controllers path; do
        # The hierarchy that has no controller, and in which systemd keeps track of its services.
        [[ ${LAB_INIT-} != systemd ]] || controllers=${controllers#name=}
        mount=/sys/fs/cgroup/$controllers
        [[ $controllers && -e $mount/cgroup.procs ]] || continue
        # In a container, the mount may already be the caller's own cgroup.
        [[ -d $mount$path ]] || path=/
        echo "$controllers $mount${path%/}/$name"
    done </proc/self/cgroup
}

make_cgroup() {
    mkdir -p "$1"
    # A new v1 cpuset has no CPUs or memory.
    if [[ -e $1/tasks && -e $1/cpuset.cpus ]]; then
        cat "$1/../cpuset.cpus" >"$1/cpuset.cpus"
        cat "$1/../cpuset.mems" >"$1/cpuset.mems"
    fi
}

# delegate_controllers FOLDER: v2 only.
delegate_controllers() {
    local controllers controller
    read -r -a controllers <"$1/cgroup.controllers" || true
    for controller in "${controllers[@]}"; do
        echo "+$controller" >"$1/cgroup.subtree_control" || say "no $controller controller in $1"
    done
}

make_lab_cgroups() {
    local controllers folder
    choose_cgroups >"$lab_state/cgroups"
    while read -r controllers folder; do
        make_cgroup "$folder"
        [[ $controllers != unified ]] || delegate_controllers "$folder"
    done <"$lab_state/cgroups"
}

# join_host_cgroups HOST: moves this shell there.
join_host_cgroups() {
    local folder
    while read -r _ folder; do
        folder+=/$1
        [[ -d $folder ]] || make_cgroup "$folder"
        [[ ! -d $folder/init ]] || folder+=/init
        echo 0 >"$folder/cgroup.procs"
    done <"$lab_state/cgroups"
}

# mount_host_cgroups HOST TARGET: called by the host's first process, in its new cgroup namespace.
mount_host_cgroups() {
    local controllers folder controller
    has_cgroup_v2 || mount -t tmpfs -o mode=755 tmpfs "$2"
    while read -r controllers folder; do
        folder+=/$1
        if [[ $controllers == unified ]]; then
            mkdir "$folder/init"
            echo 0 >"$folder/init/cgroup.procs"
            delegate_controllers "$folder"
            mount --bind "$folder" "$2"
        else
            mkdir "$2/$controllers"
            mount --bind "$folder" "$2/$controllers"
            for controller in ${controllers//,/ }; do
                [[ -e $2/$controller ]] || ln -s "$controllers" "$2/$controller"
            done
        fi
    done <"$lab_state/cgroups"
}

remove_cgroup_tree() { [[ ! -d $1 ]] || find "$1" -depth -type d -delete 2>/dev/null; }

# remove_cgroups [HOST]: one host's, or the whole lab's.
remove_cgroups() {
    local folder
    [[ -e $lab_state/cgroups ]] || return 0
    while read -r _ folder; do
        wait_until 30 remove_cgroup_tree "$folder/${1-}" || die "cgroup $folder/${1-} is still in use"
    done <"$lab_state/cgroups"
}
