# The recipe for one release of each line from 3.1 on: images of those that Debian lacks, and programs of all.
# shellcheck shell=bash disable=SC2154 # the other files set lab_*

# The newest that conda-forge has of each line.
lab_old_releases=(3.1.16 3.2.21 3.3.15)

# build_debian_programs OUT SCRATCH: takes them out of the images, each with its own C library.
build_debian_programs() {
    local store=$lab_images/store tag version digest program loader
    mkdir -p "$1"/{bin,libexec}
    for tag in "$store"/repositories/etcd/_manifests/tags/v*; do
        version=${tag##*/v}
        digest=$(cut -d: -f2 "$tag/current/link")
        digest=$(grep -oE '[0-9a-f]{64}' "$store/blobs/sha256/${digest:0:2}/$digest/data" | tail -n 1)
        mkdir "$1/libexec/$version"
        tar -C "$1/libexec/$version" -xf "$store/blobs/sha256/${digest:0:2}/$digest/data" ./usr
        loader=("$1/libexec/$version"/usr/lib/ld-*)
        for program in "$1/libexec/$version"/usr/local/bin/*; do
            program=${program##*/}
            # The path is absolute, so that a copy of the script works too.
            cat >"$1/bin/$program-$version" <<TEXT
#!/bin/sh
usr=$lab_programs/libexec/$version/usr
exec "\$usr/lib/${loader[0]##*/}" --library-path "\$usr/lib" "\$usr/local/bin/$program" "\$@"
TEXT
            chmod +x "$1/bin/$program-$version"
        done
    done
}

# build_old_releases OUT SCRATCH MICROMAMBA: these builds are static, so their images have no C library.
build_old_releases() {
    local version root
    mkdir "$1/bin"
    cp "$lab_programs"/bin/* "$1/bin"
    for version in "${lab_old_releases[@]}"; do
        "$3" create --yes --quiet --no-deps --override-channels --channel conda-forge \
            --prefix "$2/$version" "etcd=$version"
        root=$2/$version.root
        mkdir -p "$root"/{usr/local/bin,etc,root,var/etcd,var/lib/etcd}
        mkdir -m 1777 "$root/tmp"
        install -m 755 "$2/$version"/bin/etcd{,ctl} "$root/usr/local/bin"
        echo 'root:x:0:0:root:/root:/sbin/nologin' >"$root/etc/passwd"
        echo 'root:x:0:' >"$root/etc/group"
        echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
        store_image "$1" "$root" "v$version"
        mv "$root/usr/local/bin/etcd" "$1/bin/etcd-$version"
        mv "$root/usr/local/bin/etcdctl" "$1/bin/etcdctl-$version"
    done
}

# build_once DEST BUILDER ARGS...: under a lock of its own, so that `up` and `build` never wait for it.
build_once() {
    local lock
    [[ ! -d $1 ]] || return 0
    exec {lock}>"${1%/*}/releases.lock"
    flock "$lock"
    build_piece "$@"
    exec {lock}>&-
}

# Sets `lab_programs`.
fill_debian_programs() {
    fill_cache
    lab_programs=${lab_images%/*}/programs-${lab_images##*-}-$(recipe_digest releases.sh)
    build_once "$lab_programs" build_debian_programs
}

# Sets `lab_releases`.
fill_old_releases() {
    local micromamba
    fill_debian_programs
    lab_releases=${lab_programs%/*}/releases-${lab_programs##*/programs-}
    [[ ! -d $lab_releases ]] || return 0
    micromamba=$(PATH=$lab_caller_path:$PATH command -v micromamba) ||
        die "etcd ${lab_old_releases[*]} come from conda-forge, which needs micromamba on PATH"
    build_once "$lab_releases" build_old_releases "$micromamba"
}

# print_bin_dir [--old]
print_bin_dir() {
    if (($#)); then
        fill_old_releases
        echo "$lab_releases/bin"
    else
        fill_debian_programs
        echo "$lab_programs/bin"
    fi
}

# Both registries read one folder. The blobs go first, so that no tag is seen before its image.
push_old_releases() {
    local store=$lab_state/registry/docker/registry/v2 version
    fill_old_releases
    cp -rsf "$lab_releases/store/blobs" "$store"
    cp -r "$lab_releases/store/repositories" "$store"
    sed -i '/^ETCD_3_[0-9]=/d' "$lab_dir/lab.env"
    for version in "${lab_old_releases[@]}"; do
        echo "ETCD_3_${version:2:1}=$version"
    done | tee -a "$lab_dir/lab.env"
}
