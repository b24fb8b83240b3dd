#!/usr/bin/env bash
# Installs a build into a temporary prefix, moves that, and checks it. The build's conda environment,
# if it has one, is linked to rather than installed again; from-clone.sh tests that.
# Usage: tests/install/of-build.sh CMAKE BUILD [ENVIRONMENT]
set -euo pipefail
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
PATH=$(dirname "$1"):$PATH
cd "$work"

DESTDIR=$work/staged cmake --install "$2" --prefix /opt/weft --component weft >/dev/null
mv staged/opt/weft prefix
if [[ -n ${3:-} ]]; then
    ln -s "$3" prefix/lib/weft/packages
    if grep -rIlF "$3" prefix || ldd prefix/bin/weft prefix/lib*/weft/libweft-mpi.so | grep -F "$3"; then
        echo "the installation refers to the build's packages" >&2
        exit 1
    fi
fi
OMPI_CC=cc "$here/../../scripts/one-machine.sh" "$here/check.sh" "$work/prefix"
