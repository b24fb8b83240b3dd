#!/usr/bin/env bash
# Usage: tests/with-pytorch.sh ARGUMENTS. Runs a Python that has PyTorch and finds weft's build.
# PYTHON names one with the packages of pytorch.yml; without it they are installed from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/packages.sh

if [[ -z ${PYTHON:-} ]]; then
    prefix=$PWD/build/pytorch
    specification=$(<tests/pytorch.yml)
    conda_has "$prefix" "$specification" || conda_install "$prefix" "$specification" ||
        { say "cannot install tests/pytorch.yml; set PYTHON" && exit 1; }
    PYTHON=$prefix/bin/python
fi
export WEFT_BUILD=${BUILD:-build} PYTHONDONTWRITEBYTECODE=1
# shellcheck source=/dev/null
source "$WEFT_BUILD/env.sh"
exec "$PYTHON" "$@"
