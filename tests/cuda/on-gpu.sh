#!/usr/bin/env bash
# Runs the tests that need a GPU, side by side: the programs that the build lists, the tests in
# tests/launch/test_cuda*.py, and the CUDA cases of the tests that take any back end.
# Usage: [SANITIZE=memcheck|racecheck|initcheck|synccheck] tests/cuda/on-gpu.sh BUILD PYTHON [REGEX]
# REGEX selects tests by name. It goes on after a failure, since time on a GPU is short.
set -uo pipefail
build=$(realpath "$1")
python=$2
selected=${3:-.}
cd "$(dirname "$0")/../.." || exit

devices=$("$build/bin/weft" devices) || exit 2
echo "$devices"
[[ $devices == *$'\ngpu 0:'* ]] || { echo "these tests need a GPU" >&2 && exit 2; }

PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
[[ -z ${SANITIZE:-} ]] || command -v compute-sanitizer >/dev/null ||
    { echo "SANITIZE needs compute-sanitizer, from the CUDA toolkit, on PATH" >&2 && exit 2; }

logs=$(mktemp -d) || exit 2
trap 'rm -rf "$logs"' EXIT
export TEST_ON_GPU=1 WEFT_BUILD=$build PYTHONDONTWRITEBYTECODE=1
export OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none

# Each test gets two cores of its own. Otherwise each run on the CPU would spin on all of them. There
# are at most eight at a time, since each process takes most of a GiB of the GPU's memory.
mapfile -t slots < <("$python" -c 'import os
cores = sorted(os.sched_getaffinity(0))[:16]
for i in range(0, max(len(cores) - 1, 1), 2):
    print(*cores[i : i + 2], sep=",")')

# collect FLAGS...: prints pytest's ids. A file that cannot be imported is a failure.
collect() {
    "$python" -m pytest --collect-only -q -p no:cacheprovider "$@" >"$logs/collected" 2>&1 ||
        { cat "$logs/collected" >&2 && return 1; }
    grep '::' "$logs/collected"
}

# The programs take longest. NCCL comes last, as its kernels spin through their share of the GPU.
list_tests() {
    local any_backend
    mapfile -t any_backend < <(grep -l '^from backends ' tests/launch/test_*.py | grep -v /test_cuda)
    cat "$build/tests/gpu-programs.txt" &&
        collect -k 'cuda or gpu' "${any_backend[@]}" &&
        collect -k 'not nccl' tests/launch/test_cuda*.py &&
        collect -k nccl tests/launch/test_cuda*.py
}

# run_test NAME: runs on the cores of xargs's slot, and keeps the output if the test fails.
# shellcheck disable=SC2317,SC2154 # xargs calls it, and sets `slot`
run_test() {
    local name=$1 folder cores command checker=() limit=300 start=$SECONDS
    read -ra cores <<<"$slot_cores"
    folder=$(mktemp -d "$logs/test.XXXXXX")
    if [[ -n ${SANITIZE:-} ]]; then
        # One test runs out of memory on purpose, which is an error of the API.
        checker=(compute-sanitizer --tool "$SANITIZE" --target-processes all --report-api-errors no
            --error-exitcode 99 --log-file "$folder/sanitizer.%p")
        limit=1200
    fi
    command=("${checker[@]}" "$WEFT_BUILD/$name")
    [[ $name != *::* ]] || command=(env "TEST_CHECKER=${checker[*]}" "$python" -m pytest -q
        -p no:cacheprovider --basetemp "$folder/tmp" "$name")
    if timeout --kill-after=5 "$limit" taskset -c "${cores[slot]}" "${command[@]}" \
        >"$folder/output" 2>&1 </dev/null; then
        [[ $name == *::* ]] || echo "passed in $((SECONDS - start)) s: $name"
        rm -rf "$folder"
    else
        echo "FAILED with status $? after $((SECONDS - start)) s: $name" | tee "$folder/verdict"
    fi
}

list_tests >"$logs/all" || exit 2
grep -E -- "$selected" "$logs/all" >"$logs/tests" || { echo "no test matches" >&2 && exit 2; }
echo "$(wc -l <"$logs/tests") tests, ${#slots[@]} at a time"
export -f run_test
export logs python slot_cores="${slots[*]}"
# shellcheck disable=SC2016 # the inner shell expands it
xargs -a "$logs/tests" -d '\n' -n 1 -P "${#slots[@]}" --process-slot-var=slot \
    bash -c 'run_test "$1"' - || exit 2

shopt -s nullglob
failures=("$logs"/test.*)
[[ ${#failures[@]} != 0 ]] || { echo "all passed in $SECONDS s" && exit 0; }
for folder in "${failures[@]}"; do
    echo && cat "$folder/verdict"
    grep -v '^\[ RUN  \|^\[       OK' "$folder/output" | tail -n 60
    for report in "$folder"/sanitizer.*; do head -n 40 "$report"; done
done
echo && cat "$logs"/test.*/verdict >&2
exit 1
