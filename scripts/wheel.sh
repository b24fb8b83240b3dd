#!/usr/bin/env bash
# What `make wheel` does: has pip build the wheel, as for `pip install .`, and keeps it.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/packages.sh

build=${BUILD:-build}
tools=$build/wheel/pip

# As for the other targets, the MPI that `make` was last given is remembered.
[[ -v MPICC || ! -f $build/mpicc.txt ]] || MPICC=$(<"$build/mpicc.txt")
export MPICC

python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
[[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
rm -f "$build"/dist/*.whl
# pip would take its wheel of an earlier source, if the folder has a name such as weft-main.
"$tools/bin/pip" wheel --verbose --no-cache-dir --no-deps --wheel-dir "$build/dist" .
wheel=$(realpath "$build"/dist/*.whl)
say "to install it: pip install '$wheel'"
