#!/usr/bin/env bash
# The tests that need a GPU: the per-primitive harness, and training on one rank and on several.
# Usage: [SANITIZE=memcheck|racecheck|initcheck|synccheck] tests/cuda/on-gpu.sh BUILD PYTHON
# It goes on after a failure, since time on a GPU is short.
set -uo pipefail
build=$(realpath "$1")
python=$2
cd "$(dirname "$0")/../.." || exit

devices=$("$build/bin/weft" devices) || exit 2
echo "$devices"
[[ $devices == *$'\ngpu 0:'* ]] || { echo "these tests need a GPU" >&2 && exit 2; }

# One test runs out of memory on purpose, which is an error of the API.
checker=()
[[ -z ${SANITIZE:-} ]] ||
    checker=(compute-sanitizer --tool "$SANITIZE" --report-api-errors no --error-exitcode 1)

export TEST_ON_GPU=1 WEFT_BUILD=$build PYTHONDONTWRITEBYTECODE=1
failed=()
for program in test_cuda_kernels test_devices_cpu test_devices_rows; do
    path=$(find "$build/tests" -type f -name "$program")
    "${checker[@]}" "$path" 2>&1 | grep -v '^\[ RUN  \|^\[       OK' || failed+=("$program")
done
"$python" -m pytest -q tests/launch/test_cuda.py || failed+=(test_cuda.py)

[[ ${#failed[@]} == 0 ]] || { echo "failed: ${failed[*]}" >&2 && exit 1; }
echo "all passed"
