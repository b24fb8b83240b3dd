#!/usr/bin/env bash
# Uses an installation as its owner would: trains under its mpirun, and builds and runs its examples,
# through CMake and through pkg-config. Works in the current folder.
# Usage: scripts/one-machine.sh tests/install/check.sh PREFIX
set -euo pipefail
prefix=$1
model=$(dirname "$(realpath "$0")")/../../examples/fashion_mnist/model.onnx
PKG_CONFIG_PATH=$(dirname "$(find "$prefix"/lib* -maxdepth 3 -name weft.pc -print -quit)")
export PKG_CONFIG_PATH
mpirun=$(pkg-config --variable=mpirun weft)
mpicc=$(pkg-config --variable=mpicc weft)
read -ra flags <<<"$(pkg-config --cflags --libs weft)"
set -x

test "$("$prefix/bin/weft" --version)" = "weft $(pkg-config --modversion weft)"
test -x "$prefix/share/weft/launch/slurm-cpu.sh"
zgrep -q '^.TH WEFT 1' "$prefix"/share/man/man1/weft.1*
grep -q '^complete -F _weft weft' "$prefix/share/bash-completion/completions/weft"
library=$(ldd "$prefix/bin/weft" | sed -n 's/.*libweft\.so\.[0-9]* => \(.*\) (.*/\1/p')
[[ $(realpath "$library") == "$(realpath "$prefix")"/* ]]

# Eight images of noise, all of class 0, as IDX files.
{ printf '\0\0\10\3\0\0\0\10\0\0\0\34\0\0\0\34' && head -c $((8 * 28 * 28)) "$model"; } >images
{ printf '\0\0\10\1\0\0\0\10' && head -c 8 /dev/zero; } >labels
"$mpirun" -np 2 "$prefix/bin/weft" train "$model" --data image=images --data label=labels \
    --normalize image=128,128 --loss cross-entropy --steps 5 --out run 2>&1 | tee log
grep -q ': 2 ranks' log
awk -F'"loss": ' 'NF > 1 { loss[++n] = $2 + 0 } END { exit !(n == 5 && loss[5] < loss[1]) }' \
    run/metrics.jsonl
test -s run/model.onnx -a -s run/report.html

# Each example checks its own result.
for project in "$prefix"/share/doc/weft/examples/*/; do
    for source in "$project"*.c; do
        name=$(basename "$source" .c)
        cmake -S "$project" -B "cmake-$name" -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
        cmake --build "cmake-$name" >/dev/null
        "$mpirun" -np 2 "cmake-$name/$name"

        compiler=cc
        ! grep -q '<mpi.h>' "$source" || compiler=$mpicc
        "$compiler" "$source" "${flags[@]}" -lm -o "$name"
        "$mpirun" -np 2 "./$name"
    done
done
