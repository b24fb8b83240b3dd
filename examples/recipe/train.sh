#!/usr/bin/env bash
# Trains on a folder of PNG files, with the settings of recipe.json; arguments go to `weft train`.
# FASHION_MNIST names a folder with the four gzipped IDX files, and PYTHON a Python with PyTorch.
set -euo pipefail
here=$(dirname "$0")
python=${PYTHON:-python3}
out=runs/recipe

set -x
"$python" "$here/pictures.py" "${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}" $out/pictures
"$python" "$here/network.py" $out/network.onnx

weft prepare $out/pictures/train --out $out/train --overwrite
weft prepare $out/pictures/test --like $out/train --out $out/test --overwrite
"$here/../../scripts/one-machine.sh" mpirun -np 2 weft train $out/network.onnx \
    --config "$here/recipe.json" --data $out/train --val-data $out/test --out $out/run --overwrite "$@"

weft run $out/run/ema.onnx --data $out/test --batch 500 --out $out/predictions.npz
"$python" - $out <<'END'
import sys, numpy as np
said = np.load(f"{sys.argv[1]}/predictions.npz")["output"].argmax(1)
print(f"the moving average's accuracy: {np.mean(said == np.load(f'{sys.argv[1]}/test/label.npy')):.2%}")
END
