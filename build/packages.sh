# shellcheck shell=sh
# Functions that get Debian packages for build/test, build/demo and the benchmarks.
# Source this from the top of the checkout.

as_root() {
    if [ "$(id -u)" -eq 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        echo "This needs root, and there is no sudo: $*" >&2
        return 1
    fi
}

update_lists() {
    [ -n "${lists_are_fresh-}" ] || as_root apt-get -qq update
    lists_are_fresh=yes
}

# Installs those of the packages that are missing. None of them may start a service.
install_packages() {
    missing=
    for package; do
        dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q ' installed$' ||
            missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    echo "Installing$missing"
    update_lists
    # shellcheck disable=SC2086 # one word for each package
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -o DPkg::Lock::Timeout=300 install -y --no-install-recommends $missing >/dev/null
}

dependencies_of() {
    apt-cache depends --important "$1" | sed -n 's/^ *|\{0,1\}Depends: \([^<].*\)/\1/p'
}

try_download() {
    (cd "$1" && apt-get -qq -o APT::Sandbox::User=root download "$2")
}

# download DIRECTORY PACKAGE: this needs no root, so the lists are updated only if they fail.
download() {
    mkdir -p "$1"
    try_download "$@" || { update_lists && try_download "$@"; }
}

# unpack_server PROGRAM PACKAGE: installing a server would start it, so it is unpacked into
# out/tools instead, unless the machine has it already. A package that only depends on the real one
# is followed there.
unpack_server() {
    for found in /usr/bin/"$1"* /usr/sbin/"$1"* out/tools/usr/*bin/"$1"*; do
        [ ! -x "$found" ] || return 0
    done
    echo "Unpacking $2"
    apt-cache show "$2" >/dev/null 2>&1 || update_lists
    real=$(dependencies_of "$2" | grep -x "php.*-fpm" || echo "$2")
    # shellcheck disable=SC2046 # one word for each package
    install_packages $(dependencies_of "$real" | grep -E '^(lib|zlib|tzdata)')
    download out/tools/download "$real"
    dpkg -x out/tools/download/*.deb out/tools
    rm -r out/tools/download
}

# Debian has no package of Firefox's driver, so it comes from conda-forge.
install_geckodriver() {
    if command -v geckodriver >/dev/null || [ -x out/tools/gecko/bin/geckodriver ]; then
        return 0
    fi
    if ! command -v micromamba >/dev/null; then
        echo "The tests in Firefox will fail: they need geckodriver on PATH, or micromamba to get it." >&2
        return 0
    fi
    micromamba create -q -y -p "$PWD/out/tools/gecko" --override-channels -c conda-forge geckodriver
}

# What most integration tests need.
prepare_basic_tests() {
    install_packages apache2-utils curl dnsmasq-base gunicorn libapache2-mod-xsendfile openssl php-cgi \
        procps python3-bs4 python3-dnslib python3-grpcio python3-h2 python3-jsonschema python3-lxml \
        python3-protobuf python3-pytest python3-pytest-xdist python3-websockets strace
    unpack_server php-fpm php-fpm
    unpack_server etcd etcd-server
    unpack_server etcdctl etcd-client
    unpack_server prometheus-apache-exporter prometheus-apache-exporter
    unpack_server promtool prometheus
    unpack_server promtool promtool # a package of its own from Debian 13 on
}

# What the unit, integration and torture tests need.
prepare_tests() {
    install_packages default-jdk-headless libcmocka-dev libtomcat10-embed-java libtomcat10-java
    prepare_basic_tests
}

# What the tests of our package need. Debian's apache2 is only downloaded, since installing it would
# start a server.
prepare_package_tests() {
    install_packages apache2-bin build-essential debhelper lintian media-types procps
    for part in apache2 apache2-data; do
        [ -n "$(find out/tools -name "${part}_*.deb" 2>/dev/null)" ] || download out/tools $part
    done
}

configure_tree() {
    install_packages apache2-bin apache2-dev autoconf automake gcc make pkg-config python3 \
        libxml2-dev libjansson-dev libnghttp2-dev libc-ares-dev libssl-dev libcurl4-openssl-dev
    if [ -z "$(find configure -newer build/configure.ac 2>/dev/null)" ]; then
        build/buildconf
    fi
    if [ -z "$(find Makefile -newer configure -newer Makefile.in 2>/dev/null)" ]; then
        ./configure --quiet
    fi
}

# Builds the module and ballastctl into out/. Arguments go to make.
build_module() {
    configure_tree
    make -s -j"$(nproc)" "$@"
}
