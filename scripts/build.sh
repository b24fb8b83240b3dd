#!/usr/bin/env bash
# What `make` and its tests do: find or install the dependencies, configure, build, and test.
# Usage: scripts/build.sh [TARGET]. docs/building.md and docs/testing.md describe the targets.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/packages.sh
source scripts/prepare-python.sh

build=${BUILD:-build}
packages=$PWD/build/packages
python_packages=$PWD/build/python
jobs=${JOBS:-$(getconf _NPROCESSORS_ONLN)}
read -ra extra_flags <<<"${CMAKE_FLAGS:-}"

specification=$(<environment.yml)
mpi_flags=()

# A build folder keeps the MPI that it was given, until it is given another or `MPICC=`.
choose_mpi() {
    [[ -v MPICC || ! -f $build/mpicc.txt ]] || MPICC=$(<"$build/mpicc.txt")
    local compiler=""
    if [[ -n ${MPICC:-} ]]; then
        compiler=$(command -v "$MPICC") || { say "MPICC=$MPICC: no such program" && exit 2; }
        compiler=$(realpath --no-symlinks "$compiler")
        mapfile -t mpi_flags < <(flags_for_mpi "$compiler")
        # A second Open MPI among the packages could be loaded in the place of this one.
        specification=$(grep -v -- '- openmpi' environment.yml)
        packages+=-without-mpi
    else
        debian_packages+=("${debian_mpi[@]}")
    fi
    echo "$compiler" >"$build/mpicc.txt"
}

# Prints the configure summary if the system's own packages are enough, and fails if they are not.
probe_system() {
    rm -rf "$build/probe"
    cmake -S . -B "$build/probe" "${mpi_flags[@]}" "${extra_flags[@]}" 2>"$build/probe.log"
}

# Sets `origin` to conda or system. conda-forge is preferred to a system that lacks oneDNN.
choose_packages() {
    origin=${PACKAGES:-}
    [[ -v PACKAGES || ! -f $build/packages.txt ]] || origin=$(<"$build/packages.txt")
    if [[ -z $origin ]]; then
        origin=system
        [[ $(probe_system) == *"oneDNN back end: yes"* ]] || install_from_conda || true
    elif [[ $origin == conda ]]; then
        install_from_conda || { say "cannot install environment.yml; try PACKAGES=system" && exit 1; }
    elif [[ $origin != system ]]; then
        say "PACKAGES=$origin: expected conda or system" && exit 2
    fi
}

install_from_conda() {
    conda_has "$packages" "$specification" || conda_install "$packages" "$specification" || return
    origin=conda
}

# CMake would keep the paths of the packages and the MPI that it found before.
configure() {
    local flags=("${mpi_flags[@]}")
    if [[ $origin == conda ]]; then
        command -v "${CC:-cc}" >/dev/null || apt_install gcc libc6-dev
        PATH=$packages/bin:$PATH
        flags+=("-DCMAKE_PREFIX_PATH=$packages" "-DWEFT_PACKAGES=$packages")
    fi
    local choices="$origin ${flags[*]} $specification"
    if [[ ! -f $build/found.txt || $(<"$build/found.txt") != "$choices" ]]; then
        rm -f "$build/CMakeCache.txt" "$build/found.txt"
        [[ $origin == conda ]] || probe_system >/dev/null || apt_install "${debian_packages[@]}"
    fi
    cmake -S . -B "$build" "${flags[@]}" "${extra_flags[@]}" "$@"
    echo "$choices" >"$build/found.txt"
    echo "$origin" >"$build/packages.txt"
}

# find_python [MODULE...]: prints the path of a Python that has these, and what all tests import.
find_python() {
    local python
    for python in "$python_packages/bin/python" python3 /usr/bin/python3; do
        has_modules "$python" numpy onnx.helper pytest "$@" &&
            "$python" -c 'import sys; print(sys.executable)' && return
    done
    return 1
}

is_test_python_current() { conda_has "$python_packages" "$(<tests/environment.yml)"; }

# Prints the path of the tests' Python. Debian lacks pyarrow, so with its Python some tests skip.
provide_test_python() {
    local modules=(h5py "${prepare_modules[@]}")
    if [[ ! -d $python_packages ]] || is_test_python_current; then
        find_python "${modules[@]}" && return
    fi
    conda_install "$python_packages" "$(<tests/environment.yml)" || find_python h5py >/dev/null ||
        apt_install python3-numpy python3-onnx python3-pytest python3-h5py python3-pil
    find_python "${modules[@]}" || find_python h5py
}

# Links the environment for `weft prepare` to where launch/prepare.c looks for it.
link_prepare_python() {
    local folder=$python_packages
    if ! is_test_python_current; then
        folder=$PWD/build/prepare
        provide_prepare_python "$folder" || return 0
    fi
    mkdir -p "$build/lib/weft"
    ln -sfnT "$folder" "$build/lib/weft/venv"
}

# Slurm's PMIx plugin opens the library by the name that only its -dev package has.
test_cluster() {
    local root=()
    apt_ensure slurmctld slurmd slurm-client munge libpmix-dev iproute2
    cmake --build "$build" --parallel "$jobs" --target weft weft_on_test_device \
        test_comm_collectives test_comm_limits
    ((EUID == 0)) || root=(sudo)
    "${root[@]}" env WEFT_BUILD="$build" PYTHONDONTWRITEBYTECODE=1 \
        scripts/two-hosts.sh tests/cluster/slurm.sh "$python" -m pytest -v tests/cluster
}

build_for_gpu() {
    [[ -d $build/tests/cuda ]] || { say "this build has no CUDA back end; see the summary above" && exit 2; }
    cmake --build "$build" --parallel "$jobs" --target gpu_tests
}

use_libfuzzer() {
    apt_ensure clang-14 libclang-rt-14-dev libomp-14-dev
    extra_flags+=(-DCMAKE_C_COMPILER=clang-14 -DWEFT_FUZZ=ON -DWEFT_SANITIZE=ON -DWEFT_CUDA=OFF
        -DCMAKE_BUILD_TYPE=RelWithDebInfo "-DCMAKE_C_FLAGS_RELWITHDEBINFO=-O1 -gline-tables-only")
}

mkdir -p "$build"
if [[ ${1:-} == fuzz ]]; then use_libfuzzer; else install_cudnn_frontend; fi
choose_mpi
choose_packages
if [[ ${1:-} == test* ]]; then
    python=$(provide_test_python)
    configure "-DWEFT_PYTHON=$python"
fi
if [[ ${1:-} == test-cluster ]]; then
    test_cluster
elif [[ ${1:-} == test-gpu ]]; then
    build_for_gpu
    tests/cuda/on-gpu.sh "$build" "$python"
elif [[ ${1:-} == bundle ]]; then
    [[ $origin == conda && -z ${MPICC:-} ]] || { say "a bundle needs PACKAGES=conda MPICC=" && exit 2; }
    configure
    build_for_gpu
    python3 scripts/bundle/pack.py "$build" "$packages"
elif [[ ${1:-} == install ]]; then
    prefix=${PREFIX:-/usr/local}
    prefix=$(realpath --canonicalize-missing --no-symlinks "${prefix/#\~\//$HOME/}")
    configure
    cmake --build "$build" --parallel "$jobs" --target products
    cmake --install "$build" --prefix "$prefix"
    [[ -n ${DESTDIR:-} ]] || provide_prepare_python "$prefix/lib/weft/venv" || true
    say "installed; to use it, put $prefix/bin on PATH"
elif [[ ${1:-} == fuzz ]]; then
    configure -DWEFT_ONEDNN=OFF
    cmake --build "$build" --parallel "$jobs" --target fuzzer
    tests/fuzz/run.sh "$build"
elif [[ ${1:-} == test ]]; then
    cmake --build "$build" --parallel "$jobs"
    link_prepare_python
    # Starting ranks is mostly waiting, so more tests than cores run at a time.
    ctest --test-dir "$build" --output-on-failure --no-tests=error --parallel $((jobs + 2))
else
    configure
    cmake --build "$build" --parallel "$jobs" --target products
    link_prepare_python
    say "built; to put weft and its mpirun on PATH: . $build/env.sh"
fi
