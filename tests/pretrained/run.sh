#!/usr/bin/env bash
# What `make test-pretrained` does. Arguments go to check.py. PYTHON names a Python that has the
# packages of environment.yml; without it they are installed from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/packages.sh

if [[ -z ${PYTHON:-} ]]; then
    prefix=$PWD/build/pretrained/python
    specification=$(<tests/pretrained/environment.yml)
    conda_has "$prefix" "$specification" || conda_install "$prefix" "$specification" ||
        { say "cannot install tests/pretrained/environment.yml; set PYTHON" && exit 1; }
    PYTHON=$prefix/bin/python
fi
export WEFT_BUILD=${BUILD:-build} PYTHONDONTWRITEBYTECODE=1
# shellcheck source=/dev/null
source "$WEFT_BUILD/env.sh"
exec "$PYTHON" tests/pretrained/check.py "$@"
