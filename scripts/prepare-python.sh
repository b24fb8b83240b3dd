# shellcheck shell=bash
# The Python environment that `weft prepare` runs in. Sourced by build.sh, after packages.sh.

prepare_packages=(numpy "pillow>=10.1" "pyarrow>=16" "tokenizers>=0.20,<2") # as in pyproject.toml
prepare_modules=(numpy PIL pyarrow tokenizers)

# has_modules PYTHON MODULE...: whether it finds them all. Importing them would take seconds.
has_modules() {
    "$1" -c 'import importlib.util, sys
sys.path = list(filter(None, sys.path)) # or the folder onnx/ would pass for the package
sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))' "${@:2}" 2>/dev/null
}

# new_python FOLDER: an environment with pip. The system's Python comes first, as the one on PATH
# may be of an environment that will be removed. Debian packs venv apart, so both may lack it.
new_python() {
    local python
    for python in /usr/bin/python3 python3; do
        "$python" -I -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null &&
            "$python" -I -m venv --clear "$1" >&2 && return
    done
    conda_install "$1" $'channels: [conda-forge, nodefaults]\ndependencies: [python=3.12, pip]'
}

# provide_prepare_python FOLDER: installs or renews it, or says that it cannot, and fails. It gives
# up soon, since an offline host tries at every `make`.
provide_prepare_python() {
    local python=$1/bin/python stamp=$1/installed.txt
    [[ -f $stamp && $(<"$stamp") == "${prepare_packages[*]}" ]] &&
        has_modules "$python" "${prepare_modules[@]}" && return
    [[ ${PREPARE:-} != no ]] || return 1
    say "installing the libraries of \`weft prepare\` into $1; PREPARE=no skips that"
    mkdir -p "$(dirname "$1")" && new_python "$1" &&
        "$python" -I -m pip install --quiet --disable-pip-version-check --retries 1 \
            --only-binary :all: "${prepare_packages[@]}" >&2 &&
        echo "${prepare_packages[*]}" >"$stamp" && return
    rm -rf "$1" "$1.yml"
    say "cannot install them; \`weft prepare\` will use python3, and say what that lacks"
    return 1
}
