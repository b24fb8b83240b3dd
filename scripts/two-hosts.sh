#!/usr/bin/env bash
# Runs a command, as root, on the first of two hosts that are namespaces of this machine. They are
# joined by one link, have no other network, and end with the command, as does all that it started.
# Usage: [RATE=1gbit] scripts/two-hosts.sh COMMAND...
#
# The command finds the hosts "first" and "second", which `mpirun --host first,second` reaches over
# TCP, and `on-second COMMAND...` on its PATH. Each host calls its end of the link "wire".
set -euo pipefail

if [[ $$ != 1 || ${1:-} != --inside ]]; then
    exec unshare --net --uts --pid --mount-proc --kill-child "$0" --inside "$@"
fi
shift
trap 'exit 130' INT TERM

mount -t tmpfs none /dev/shm
mount -t tmpfs none /run
mkdir /run/bin /run/tmp
printf '127.0.0.1 localhost\n10.77.0.1 first\n10.77.0.2 second\n' >/run/hosts
mount --bind /run/hosts /etc/hosts
hostname first

ip netns add second
ip link add wire type veth peer name wire netns second
touch /run/second-name
unshare --uts=/run/second-name hostname second
cat >/run/bin/on-second <<'EOF'
#!/bin/sh
exec nsenter --net=/run/netns/second --uts=/run/second-name "$@"
EOF
cat >/run/bin/like-ssh <<'EOF'
#!/bin/sh
shift
exec on-second sh -c "$*"
EOF
chmod +x /run/bin/*
export PATH=/run/bin:$PATH TMPDIR=/run/tmp

# connect ADDRESS [PREFIX...]
connect() {
    "${@:2}" ip link set lo up
    "${@:2}" ip address add "$1/24" dev wire
    "${@:2}" ip link set wire up
    [[ -z ${RATE:-} ]] ||
        "${@:2}" tc qdisc add dev wire root tbf rate "$RATE" burst 256kb latency 50ms
}
connect 10.77.0.1
connect 10.77.0.2 on-second

# For Open MPI 4 and 5. Leaving out the other networks spares each start the search for them.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_plm_rsh_agent=like-ssh PRTE_MCA_plm_ssh_agent=like-ssh
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader,tcp OMPI_MCA_btl_tcp_if_include=wire

# This shell stays, as the namespace's first process, to collect orphans.
"$@" &
wait $!
