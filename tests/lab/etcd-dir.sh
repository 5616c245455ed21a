# The recipe for images of the etcd programs that the caller keeps in LAB_ETCD_DIR, one folder for each release.
# shellcheck shell=bash disable=SC2154 # the other files set lab_*

# build_dir_image OUT SCRATCH FOLDER
build_dir_image() {
    local root=$2/root program library
    mkdir -p "$root"/{usr/local/bin,etc,root,var/etcd,var/lib/etcd}
    mkdir -m 1777 "$root/tmp"
    for program in "$3"/etcd{,ctl,utl}; do
        [[ -e $program ]] || continue
        install -m 755 "$program" "$root/usr/local/bin"
        # A static program names none.
        for library in $(ldd "$program" 2>/dev/null | grep -oE '/[^ ]+' || true); do
            cp --parents --dereference "$library" "$root"
        done
    done
    echo 'root:x:0:0:root:/root:/sbin/nologin' >"$root/etc/passwd"
    echo 'root:x:0:' >"$root/etc/group"
    echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
    store_image "$1" "$root" "v${3##*/}"
}

# Sets `lab_dir_versions`, oldest first, and `lab_dir_images`. An image is built again when its programs change.
fill_dir_images() {
    local folder version digest
    lab_dir_versions=() lab_dir_images=()
    [[ ${LAB_ETCD_DIR-} ]] || return 0
    [[ -d $LAB_ETCD_DIR ]] || die "LAB_ETCD_DIR is $LAB_ETCD_DIR, which is no folder"
    for version in $(find "$LAB_ETCD_DIR/" -mindepth 1 -maxdepth 1 -printf '%f\n' | grep -xE '[0-9]+(\.[0-9]+){2}' | sort -V); do
        folder=$LAB_ETCD_DIR/$version
        [[ -f $folder/etcd && -f $folder/etcdctl ]] || die "$folder must hold etcd and etcdctl"
        digest=$({ recipe_digest etcd-dir.sh && stat -L -c '%i %s %y' "$folder"/etcd*; } | sha256sum | cut -c1-8)
        lab_dir_versions+=("$version")
        lab_dir_images+=("${lab_images%/*}/etcd-$version-$digest")
        build_once "${lab_dir_images[-1]}" build_dir_image "$folder"
    done
    ((${#lab_dir_versions[@]})) || die "LAB_ETCD_DIR is $LAB_ETCD_DIR, which holds no folder with a name like 3.6.14"
}
