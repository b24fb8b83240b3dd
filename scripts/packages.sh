# shellcheck shell=bash disable=SC2034
# Installing packages, through conda-forge or apt, and finding an MPI. Sourced by the other scripts.

debian_packages=(gcc libc6-dev cmake pkg-config libopenblas-openmp-dev libprotobuf-c-dev
    protobuf-c-compiler protobuf-compiler libhwloc-dev libzip-dev zlib1g-dev libjansson-dev
    libpopt-dev libxxhash-dev libdlpack-dev libcmocka-dev libhdf5-dev)
debian_mpi=(libopenmpi-dev openmpi-bin)
cudnn_frontend_version=1.35.1

say() { printf 'weft: %s\n' "$*" >&2; }

# Prints the first of micromamba, mamba and conda that exists; fails if none does.
conda_program() {
    local program
    for program in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
        command -v "$program" && return
    done
    return 1
}

# conda_has PREFIX SPECIFICATION: whether conda_install has finished putting it there.
conda_has() { [[ -f $1/installed.yml && $(<"$1/installed.yml") == "$2" ]]; }

# conda_install PREFIX SPECIFICATION, which is the text of an environment.yml.
conda_install() {
    local prefix=$1 specification=$2 program
    program=$(conda_program) || return
    say "installing packages from conda-forge into $prefix"
    rm -rf "$prefix"
    mkdir -p "$(dirname "$prefix")"
    printf '%s\n' "$specification" >"$prefix.yml"
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
        "$program" env create --quiet --prefix "$prefix" --file "$prefix.yml" >&2 &&
        mv "$prefix.yml" "$prefix/installed.yml"
}

# wheel_headers REQUIREMENT FOLDER: puts the include/ of a wheel into a new FOLDER. It needs pip or
# venv, which Debian packs apart. It gives up soon, since an offline host tries at every `make`.
wheel_headers() {
    local scratch=$2.partial python=python3
    say "taking the headers of $1 into $2"
    rm -rf "$scratch"
    python3 -m pip --version &>/dev/null || python=$scratch/bin/python
    { [[ $python == python3 ]] || python3 -m venv "$scratch" >&2; } &&
        "$python" -m pip download --quiet --disable-pip-version-check --no-deps --retries 1 \
            --only-binary :all: --python-version 3.12 --dest "$scratch" "$1" >&2 &&
        python3 -m zipfile --extract "$scratch"/*.whl "$scratch/wheel" &&
        mkdir "$2" && mv "$scratch/wheel/include" "$2"
    rm -rf "$scratch"
    [[ -d $2 ]]
}

# Fused attention on GPUs needs cuDNN's frontend, whose headers NVIDIA ships in a Python wheel.
install_cudnn_frontend() {
    local folder=$PWD/build/cudnn-frontend-$cudnn_frontend_version
    command -v nvcc >/dev/null || [[ -x ${CUDAToolkit_ROOT:-/usr/local/cuda}/bin/nvcc ]] || return 0
    [[ -d $folder ]] || wheel_headers "nvidia-cudnn-frontend==$cudnn_frontend_version" "$folder" ||
        say "cannot install cuDNN's frontend; without its headers, attention on GPUs is slow"
    export CMAKE_INCLUDE_PATH=${CMAKE_INCLUDE_PATH:+$CMAKE_INCLUDE_PATH:}$folder/include
}

# flags_for_mpi MPICC: prints CMake's flags for that compiler and the launcher beside it, one a line.
flags_for_mpi() {
    local name=${1##*/}
    local launcher=${1%/*}/${name/mpicc/mpiexec}
    echo "-DMPI_C_COMPILER=$1"
    [[ $name != *mpicc* || ! -x $launcher ]] || echo "-DMPIEXEC_EXECUTABLE=$launcher"
}

# apt_install PACKAGE...: as root or through sudo. Where it cannot, says what to install, and fails.
apt_install() {
    local root=()
    ((EUID == 0)) || root=(sudo)
    if command -v apt-get >/dev/null; then
        say "installing with apt: $*"
        # One unreachable source fails the update, though the packages may come from another.
        "${root[@]}" apt-get update -qq >&2 || true
        "${root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq -y --no-install-recommends "$@" >&2 && return
    fi
    say "please install these Debian packages, or your system's equivalents: $*"
    return 1
}

# apt_ensure PACKAGE...: installs them unless all are there.
apt_ensure() {
    local missing
    missing=$(dpkg-query --show --showformat '${db:Status-Status}\n' "$@" 2>&1 | grep -vx installed) || true
    [[ -z $missing ]] || apt_install "$@"
}
