# The recipe for etcd's images, the registry's store of them, and the tools run outside the hosts.
# shellcheck shell=bash

# build_images OUT SCRATCH KEYRING
build_images() {
    local out=$1 scratch=$2 keyring=$3 pair suite version jobs=()
    mkdir -p "$out"/{bin,libexec}
    for suite in forky trixie bookworm; do
        local packages=(etcd-server etcd-client libc6)
        [[ $suite != trixie ]] || packages+=(docker-registry)
        unpack_packages "$suite" "$keyring" "$scratch/$suite" "${packages[@]}" &
        jobs+=($!)
    done
    wait_for_jobs "${jobs[@]}"

    for pair in forky:ETCD_VERSION trixie:ETCD_OLDER_PATCH bookworm:ETCD_OLDER_MINOR; do
        suite=${pair%:*}
        version=$(package_version "$scratch/$suite" etcd-server)
        echo "${pair#*:}=$version" >>"$out/versions"
        lay_out_image "$scratch/$suite" "$scratch/$suite.root"
        store_image "$out" "$scratch/$suite.root" "v$version"
    done

    add_tool "$out" "$scratch/forky" etcdctl
    add_tool "$out" "$scratch/forky" etcdutl
    add_tool "$out" "$scratch/trixie" docker-registry
}

# copy_libc UNPACKED DEST
copy_libc() {
    mkdir -p "$2"
    cp -a "$1"/{usr/,}lib/*-linux-gnu*/{ld-*,libc.so*,libm.so*,libresolv.so*,libpthread.so*,libdl.so*} "$2"
}

# lay_out_image UNPACKED ROOT: as the official images, plus the C library that Debian's builds load.
lay_out_image() {
    local from=$1 root=$2 program
    mkdir -p "$root"/{usr/local/bin,etc,root,var/etcd,var/lib/etcd}
    mkdir -m 1777 "$root/tmp"
    for program in "$from"/usr/bin/etcd{,ctl,utl}; do
        # etcd 3.4 has no etcdutl.
        if [[ -e $program ]]; then cp "$program" "$root/usr/local/bin"; fi
    done
    copy_libc "$from" "$root/usr/lib"
    ln -s usr/lib "$root/lib"
    ln -s usr/lib "$root/lib64"
    echo 'root:x:0:0:root:/root:/sbin/nologin' >"$root/etc/passwd"
    echo 'root:x:0:' >"$root/etc/group"
    echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
}

# add_blob STORE FILE: prints the file's digest.
add_blob() {
    local digest
    digest=$(sha256sum <"$2" | cut -c1-64)
    install -D -m 644 "$2" "$1/blobs/sha256/${digest:0:2}/$digest/data"
    echo "$digest"
}

# add_link FOLDER DIGEST
add_link() {
    mkdir -p "$1"
    printf 'sha256:%s' "$2" >"$1/link"
}

# store_image OUT ROOT TAG: writes the registry's own layout, so building needs no Docker.
# The layer is not compressed, which makes pulls cheaper.
store_image() {
    local store=$1/store work=$2.image tag=$3 layer config manifest
    local repository=$store/repositories/etcd
    mkdir "$work"
    tar -C "$2" --sort=name --numeric-owner -cf "$work/layer" .
    layer=$(add_blob "$store" "$work/layer")
    cat >"$work/config" <<TEXT
{"architecture": "$(dpkg --print-architecture)", "os": "linux", "created": "$(date -u +%FT%TZ)",
 "config": {"Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"],
            "Cmd": ["/usr/local/bin/etcd"], "WorkingDir": "/var/lib/etcd/",
            "ExposedPorts": {"2379/tcp": {}, "2380/tcp": {}}},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$layer"]}}
TEXT
    config=$(add_blob "$store" "$work/config")
    cat >"$work/manifest" <<TEXT
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
 "config": {"mediaType": "application/vnd.oci.image.config.v1+json",
            "digest": "sha256:$config", "size": $(stat -c %s "$work/config")},
 "layers": [{"mediaType": "application/vnd.oci.image.layer.v1.tar",
             "digest": "sha256:$layer", "size": $(stat -c %s "$work/layer")}]}
TEXT
    manifest=$(add_blob "$store" "$work/manifest")
    add_link "$repository/_layers/sha256/$layer" "$layer"
    add_link "$repository/_layers/sha256/$config" "$config"
    add_link "$repository/_manifests/revisions/sha256/$manifest" "$manifest"
    add_link "$repository/_manifests/tags/$tag/index/sha256/$manifest" "$manifest"
    add_link "$repository/_manifests/tags/$tag/current" "$manifest"
}

# add_tool OUT UNPACKED NAME: runs with its own suite's C library, which may be newer than the machine's.
add_tool() {
    local home=$1/libexec/$3 loader
    copy_libc "$2" "$home"
    cp "$2/usr/bin/$3" "$home"
    loader=("$home"/ld-*)
    cat >"$1/bin/$3" <<TEXT
#!/bin/sh
home=\$(dirname "\$(readlink -f "\$0")")/../libexec/$3
exec "\$home/${loader[0]##*/}" --library-path "\$home" "\$home/$3" "\$@"
TEXT
    chmod +x "$1/bin/$3"
}
