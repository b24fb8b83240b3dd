#!/usr/bin/env bash
# Trains on the hosts of a host file, which has a line such as "node1 slots=2" for each. A slot is
# a rank, and a host's ranks divide its cores among them. Every host needs ssh without a password,
# and weft, the data and --out under the same paths as here.
# Usage: launch/hosts.sh HOSTFILE MODEL.onnx --data FILE --loss LOSS --out DIR [FLAG...]
#
# SIGUSR1 to this process makes the job checkpoint and exit 75. The same command then resumes it.
set -euo pipefail

if (($# < 2)); then
    echo "usage: $0 HOSTFILE MODEL.onnx --data FILE --loss LOSS --out DIR [FLAG...]" >&2
    exit 2
fi
weft=$(command -v weft) || { echo "$0: weft is not on PATH; in a checkout, source build/env.sh" >&2 && exit 2; }

# Left to itself, mpirun may bind a rank to a single core.
exec mpirun --hostfile "$1" --bind-to none "$weft" train "${@:2}" --resume
