#!/usr/bin/env bash
# What `make demo` runs: trains model.onnx on Fashion-MNIST with two ranks, validating on the test
# set. FASHION_MNIST names a folder with the four gzipped IDX files; arguments go to `weft train`.
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/packages.sh

data=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
if [[ -z ${FASHION_MNIST:-} && ! -d $data ]] && ! apt_install dataset-fashion-mnist; then
    say "or download Fashion-MNIST's four .gz files, and run: make demo FASHION_MNIST=FOLDER"
    exit 2
fi

set -x
scripts/one-machine.sh mpirun -np 2 weft train examples/fashion_mnist/model.onnx \
    --data image="$data/train-images-idx3-ubyte.gz" \
    --data label="$data/train-labels-idx1-ubyte.gz" \
    --val-data image="$data/t10k-images-idx3-ubyte.gz" \
    --val-data label="$data/t10k-labels-idx1-ubyte.gz" \
    --normalize image=72.94,90.02 --loss cross-entropy \
    --optimizer adamw --lr 0.003 --weight-decay 0.05 --schedule cosine --warmup 100 \
    --batch 128 --epochs 4 --out runs/fashion-mnist --overwrite "$@"
