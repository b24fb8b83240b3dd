#!/bin/sh
# Has NCCL take each rank for a host of its own, so that it joins ranks that share one GPU.
# Usage: mpirun -np 2 tests/launch/as-own-host.sh weft train ...
rank=${OMPI_COMM_WORLD_RANK:-${PMIX_RANK:-$PMI_RANK}}

# NCCL refuses two ranks whose host ids and PCI addresses are both equal.
export NCCL_HOSTID="weft-rank-$rank"
# The hosts talk through sockets on loopback, whatever network and NVLink fabric this machine has.
export NCCL_NET=Socket NCCL_NET_PLUGIN=none NCCL_SOCKET_IFNAME=lo NCCL_MNNVL_ENABLE=0
# Each rank logs its calls in the current folder.
export NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,COLL NCCL_DEBUG_FILE="nccl-$rank.log"

exec "$@"
