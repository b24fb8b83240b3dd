#!/usr/bin/env bash
# What `make fuzz` runs: fuzzes each reader in turn, and stops at the first finding.
# Usage: tests/fuzz/run.sh BUILD. docs/testing.md lists the variables that it reads.
set -euo pipefail
build=$1
read -ra readers <<<"${READERS:-onnx plan strategy checkpoint npy npz idx safetensors pb tokens prepared}"
export OMP_NUM_THREADS=1 UBSAN_OPTIONS=print_stacktrace=1
export ASAN_OPTIONS=quarantine_size_mb=32:malloc_context_size=5

for reader in "${readers[@]}"; do
    corpus=$build/corpus/$reader
    mkdir -p "$corpus" "$build/findings"
    if ! "$build/tests/fuzz/fuzzer" --reader="$reader" --seeds="$corpus" \
        -max_total_time="${FUZZ_SECONDS:-600}" -timeout=20 -len_control=0 -print_funcs=0 \
        -entropic_scale_per_exec_time=1 -artifact_prefix="$build/findings/$reader-" \
        "$corpus" 2>"$corpus.log"; then
        grep -v '^#[0-9]' "$corpus.log" >&2
        exit 1
    fi
    echo "$reader: $(grep DONE "$corpus.log")"
done
