#!/bin/sh
# In a wheel, as lib/python3.N/site-packages/weft/bin/mpirun: runs the launcher of the Open MPI that
# weft will load. That is the environment's own, which the extra [mpi] installs, or else the system's.
self=$(realpath "$0")
prefix=${self%/lib*/python3*/*-packages/weft/bin/mpirun}
[ -e "$prefix/lib/libmpi.so.40" ] && [ -x "$prefix/bin/mpirun" ] && exec "$prefix/bin/mpirun" "$@"
other=$(command -v mpirun) && [ "$(realpath "$other")" != "$self" ] && exec "$other" "$@"
echo "weft: several ranks need MPI, but there is no mpirun; pip install 'weft-train[mpi]'" >&2
exit 2
