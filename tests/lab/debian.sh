# Fetches Debian's packages from any suite, apart from the machine's own package lists.
# shellcheck shell=bash disable=SC2154 # the other files set lab_*

debian_mirror() {
    local mirror=${LAB_MIRROR-}
    # shellcheck disable=SC2016 # apt expands these
    [[ $mirror ]] || mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' |
        grep -E -m1 '^https?://' || true)
    echo "${mirror:-http://deb.debian.org/debian}"
}

# The machine's settings for getting through to a mirror.
apt_settings() {
    apt-config dump | grep -Ei '^Acquire::(https?::|Check-Valid-Until|Check-Date)' || true
    echo 'Acquire::Languages "none";'
    echo 'Acquire::Retries "3";'
}

# unpack_packages SUITE KEYRING DEST PACKAGE...: just their files, with no dependencies or scripts.
unpack_packages() (
    local suite=$1 keyring=$2 dest=$3 apt=$3.apt deb
    mkdir -p "$dest" "$apt"/{etc/apt/{apt.conf,preferences,sources.list}.d,var/{lib/apt/lists,cache/apt/archives}/partial}
    echo "deb [signed-by=$keyring] $(debian_mirror) $suite main" >"$apt/etc/apt/sources.list"
    {
        apt_settings
        echo "Dir \"$apt\"; Dir::State::status \"/dev/null\"; APT::Sandbox::User \"root\";"
    } >"$apt/apt.conf"
    export APT_CONFIG=$apt/apt.conf
    cd "$apt" || exit
    apt-get -q update
    apt-get -q download "${@:4}"
    for deb in *.deb; do dpkg-deb --extract "$deb" "$dest"; done
)

# package_version DEST PACKAGE: the upstream version of a package that was unpacked there.
package_version() {
    dpkg-deb --field "$1.apt/$2"_*.deb Version | sed -E 's/^[0-9]+://; s/[-+~].*//'
}

# An older machine knows bookworm's key but not the later ones, which bookworm's keyring has.
build_keyring() {
    unpack_packages bookworm "$lab_keyring" "$2/keys" debian-archive-keyring
    cat "$2/keys$lab_keyring" "$lab_keyring" >"$1/debian.gpg"
}
