#!/usr/bin/env bash
# The part of `cmake --install` that gives an installation the packages that weft was built with.
# They hold their own path, so they are installed again rather than copied, from conda's cache.
# Usage: [DESTDIR=DIR] scripts/install-packages.sh ENVIRONMENT PREFIX
set -euo pipefail
# shellcheck source=scripts/packages.sh
source "$(dirname "$0")/packages.sh"

built_with=$1
prefix=${2%/}
final=$prefix/lib/weft/packages
staged=${DESTDIR:-}$final

# The very builds, without the tools that only building needs.
list_packages() {
    echo @EXPLICIT
    sed -n 's/^ *"url": "\(.*\)".*/\1/p' "$built_with"/conda-meta/*.json |
        grep -Ev '/(cmake|cmocka|pkg-config)-[0-9][^/]*$'
}

install_packages() {
    local program flags=()
    program=$(conda_program) ||
        { say "installing needs micromamba, mamba or conda on PATH, as building did" && exit 1; }
    if [[ -n ${DESTDIR:-} ]]; then
        [[ $("$program" create --help) == *--relocate-prefix* ]] ||
            { say "DESTDIR needs micromamba or mamba 2, or a build with PACKAGES=system" && exit 2; }
        flags=(--relocate-prefix "$final")
    fi
    say "installing packages from conda-forge into $staged"
    rm -rf "$staged"
    mkdir -p "${staged%/*}"
    list_packages >"$staged.txt"
    "$program" create --yes --quiet --prefix "$staged" --file "$staged.txt" "${flags[@]}" >/dev/null
    mv "$staged.txt" "$staged/installed.txt"
}

# Never over another MPI's programs, nor where they would hide those from all users of the host.
link_mpi() {
    local name bin=${DESTDIR:-}$prefix/bin names=(mpirun mpiexec mpicc mpicxx mpifort) free=true
    [[ $prefix != /usr && $prefix != /usr/local && -n $prefix ]] || free=false
    for name in "${names[@]}"; do
        [[ ! -e $bin/$name || $(readlink "$bin/$name") == ../lib/weft/bin/* ]] || free=false
    done
    $free || { say "weft needs its own mpirun; put $prefix/lib/weft/bin on PATH too" && return; }
    mkdir -p "$bin"
    for name in "${names[@]}"; do
        ln -sf "../lib/weft/bin/$name" "$bin/$name"
    done
}

[[ -f $staged/installed.txt && $(<"$staged/installed.txt") == "$(list_packages)" ]] || install_packages
[[ ! -x $staged/bin/mpirun ]] || link_mpi
