#!/bin/sh
# Runs a command with Open MPI 4 or 5 set up for the tests and the demo: all ranks on this machine.
# Usage: scripts/one-machine.sh mpirun -np 4 weft ...

# Containers run as root, and may have fewer cores than there are ranks.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

# Ranks talk through shared memory only, which also spares each start the search for a network.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm
# Nor need UCX patch the allocator as it loads, which takes a tenth of a second in each process.
export UCX_MEM_EVENTS=no
# NCCL keeps to loopback, and does not open the port for its status reports, which jobs would share.
export NCCL_SOCKET_IFNAME=lo NCCL_RAS_ENABLE=0

exec "$@"
