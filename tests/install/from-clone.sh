#!/usr/bin/env bash
# What `make test-install` does: installs a clone of the newest commit with `make install`, and as a
# Debian package, and checks each with the clone gone. The package needs root or sudo, and is removed.
# Usage: tests/install/from-clone.sh [prefix] [debian]
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/packages.sh
repository=$PWD
work=$(mktemp -d)
as_root=()
((EUID == 0)) || as_root=(sudo)
trap 'rm -rf "$work"' EXIT
unset BUILD PREFIX DESTDIR MAKEFLAGS

# in_clone COMMAND...
in_clone() {
    git clone --quiet "file://$repository" "$work/clone"
    (cd "$work/clone" && "$@")
}

# check PREFIX
check() {
    rm -rf "$work/clone"
    (cd "$(mktemp -d -p "$work")" && "$repository/scripts/one-machine.sh" "$repository/tests/install/check.sh" "$1")
    say "the installation in $1 works"
}

test_prefix() {
    in_clone make install PREFIX="$work/prefix"
    if [[ -d $work/prefix/lib/weft/packages ]]; then
        "$work/prefix/bin/mpirun" --version
        make -C "$work/clone" install PREFIX="$work/unpacked" DESTDIR="$work/staged" >/dev/null
        mv "$work/staged$work/unpacked" "$work/unpacked"
        rm -r "$work/staged"
        check "$work/unpacked"
    fi
    check "$work/prefix"
}

test_debian() {
    ! dpkg --status weft &>/dev/null || { say "the package weft is installed; remove it first" && exit 2; }
    in_clone make package
    mv "$work"/clone/build/weft_*.deb "$work/weft.deb"
    # docs/building.md says why these are expected.
    lintian --fail-on error,warning --suppress-tags no-copyright-file,package-name-doesnt-match-sonames \
        --suppress-tags link-to-shared-library-in-wrong-package "$work/weft.deb"
    trap '"${as_root[@]}" apt-get purge -qq -y weft; rm -rf "$work"' EXIT
    apt_install "$work/weft.deb"
    check /usr
}

apt_ensure cmake pkg-config lintian
(($#)) || set -- prefix debian
for kind; do
    "test_$kind"
done
