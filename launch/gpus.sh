#!/usr/bin/env bash
# Trains on the GPUs of this node, with a rank for each: on all, or on those that
# CUDA_VISIBLE_DEVICES lists.
# Usage: launch/gpus.sh MODEL.onnx --data FILE --loss LOSS --out DIR [FLAG...]
#
# SIGUSR1 to this process makes the job checkpoint and exit 75. The same command then resumes it.
set -euo pipefail

if [[ -v CUDA_VISIBLE_DEVICES ]]; then
    IFS=, read -ra gpus <<<"$CUDA_VISIBLE_DEVICES"
else
    mapfile -t gpus < <(nvidia-smi --list-gpus | grep '^GPU')
fi
((${#gpus[@]})) || { echo "$0: this node has no GPU; see \`weft devices\`" >&2 && exit 2; }

exec weft train --gpus "${#gpus[@]}" "$@" --resume
