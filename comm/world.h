/* The `mpi` transport's parts, for the transports that are built on it. */
#ifndef WEFT_COMM_WORLD_H
#define WEFT_COMM_WORLD_H

#include <mpi.h>

#include "comm/transport.h"

/* NULL for MPI_SUCCESS; otherwise a failure that names the action. */
WEFT_CHECKED weft_status weft_mpi_status(int code, const char *action);

/* The job's communicator, which returns errors. Only for use while no sum is in flight. */
MPI_Comm weft_mpi_world(const weft_comm *comm);

WEFT_CHECKED weft_status weft_mpi_broadcast(weft_comm *comm, void *data, size_t bytes);
WEFT_CHECKED weft_status weft_mpi_all_gather(weft_comm *comm, void *all, const size_t *bytes);
void weft_mpi_abort(weft_comm *comm, int exit_status);

#endif
