#!/usr/bin/env bash
# What `make test-wheel` does: installs the newest commit into new virtual environments, from the
# wheel of `make wheel` and from a git URL, and uses each with the source gone.
# Usage: [TORCH_PYTHON=PYTHON] [WHEEL=FILE] tests/install/of-wheel.sh [wheel] [git]
# TORCH_PYTHON lends its PyTorch, which spares a download of several GB. WHEEL spares a build.
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/packages.sh
repository=$PWD
wheel=${WHEEL:+$(realpath "$WHEEL")}
work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
unset BUILD MAKEFLAGS MPICC PYTHONPATH WEFT_HOME LD_LIBRARY_PATH
export PYTHONDONTWRITEBYTECODE=1

# install_from URL: into a new environment, by a pip that finds no conda on its PATH.
install_from() {
    local extras=mpi,prepare,torch
    rm -rf "$work/venv"
    "${TORCH_PYTHON:-python3}" -m venv "$work/venv"
    [[ -z ${TORCH_PYTHON:-} ]] || extras=mpi,prepare
    PATH=/usr/bin:/bin "$work/venv/bin/pip" install --quiet "weft-train[$extras] @ $1" mpi4py h5py
    site=$(echo "$work"/venv/lib/python3.*/site-packages)
    [[ -z ${TORCH_PYTHON:-} ]] ||
        "$TORCH_PYTHON" -c 'import site; print(*site.getsitepackages(), sep="\n")' >"$site/lent.pth"
}

check_files() {
    test -s "$(echo "$site"/weft_train-*.dist-info/licenses/onednn-*/LICENSE)"
    # No library is looked for where the build was, which another user could make again.
    readelf --dynamic "$site"/weft/bin/weft "$site"/weft/lib/{,weft/}*.so* >headers
    test "$(grep PATH headers | grep -c /wheel/packages)" = 0
    # What weft asks of oneDNN, OpenBLAS and hwloc cannot be answered by PyTorch's or MPI's.
    nm --dynamic --undefined-only "$site/weft/lib/libweft.so.0" >symbols
    grep -q ' weft_private_cblas_sgemm' symbols
    test "$(grep -cE ' (dnnl|cblas|openblas|hwloc)_' symbols)" = 0
}

check_command() {
    local status=0 job
    test "$(weft --version)" = "weft $(pip show weft-train | sed -n 's/^Version: //p')"
    LD_DEBUG=files weft devices 2>loaded | grep oneDNN\ 3
    grep -q 'file=libweft\.so' loaded
    test "$(grep -c libmpi loaded)" = 0
    weft train absent.onnx || status=$?
    test $status = 2

    weft train "${training[@]}" --epochs 100000 --out stopped &
    job=$!
    until [[ -s stopped/metrics.jsonl ]]; do kill -0 $job && sleep 0.1 || return; done
    kill -USR1 $job
    wait $job || status=$?
    test $status = 75
}

check_python() {
    local script=$repository/tests/install/beside_torch.py
    python "$script" torch weft
    python "$script" weft torch
    "$one_machine" mpirun -np 2 python "$script" torch weft | grep '1 of 2'
    "$one_machine" mpirun -np 2 python "$script" mpi4py.MPI weft torch | grep '1 of 2'
    # Without the environment on PATH, weft must find its mpirun by itself.
    PATH=/usr/bin:/bin "$one_machine" "$work/venv/bin/python" -c 'import sys, weft
weft.train(sys.argv[1], data="data.npz", loss="cross-entropy", batch=8, ranks=2, out="two")' \
        "$model" 2>&1 | grep ': 2 ranks'
}

check_formats() {
    printf 'a;b;kind\n1,5;2;cat\n3;4;dog\n' >table.csv
    weft prepare table.csv --array x=a,b --array label=kind --out table | grep '2 classes'
    python -c 'import h5py, numpy as np
with h5py.File("data.h5", "w") as file:
    for name, array in np.load("data.npz").items():
        file.create_dataset(name, data=array, compression="gzip")'
    weft train "$model" --data data.h5 --loss cross-entropy --out from-hdf5
}

check_demo() {
    "$repository/examples/fashion_mnist/train.sh" --out "$PWD/demo" 2>&1 | tee log
    grep -q ': 2 ranks' log
    python -c 'import json
records = map(json.loads, open("demo/metrics.jsonl"))
assert [record["val_accuracy"] for record in records if "val_accuracy" in record][-1] > 0.9'
}

check() (
    cd "$(mktemp -d -p "$work")"
    PATH=$work/venv/bin:$PATH
    one_machine=$repository/scripts/one-machine.sh
    model=$repository/examples/fashion_mnist/model.onnx
    training=("$model" --data data.npz --loss cross-entropy --batch 8)
    python -c 'import numpy as np
np.savez("data.npz", image=np.ones((16, 1, 28, 28), np.float32), label=np.arange(16) % 10)'
    set -x
    check_files
    check_command
    check_python
    check_formats
    check_demo
)

test_wheel() {
    if [[ -z $wheel ]]; then
        git clone --quiet "file://$repository" "$work/clone"
        make -C "$work/clone" wheel
        mv "$work"/clone/build/dist/*.whl "$work"
        rm -rf "$work/clone"
        wheel=$(echo "$work"/*.whl)
    fi
    install_from "file://$wheel"
}

# pip deletes its clone. It would keep the wheel of a URL that names a commit, so this one does not.
test_git() { install_from "git+file://$repository"; }

(($#)) || set -- wheel git
for kind; do
    "test_$kind"
    check
    say "the installation from $kind works"
done
