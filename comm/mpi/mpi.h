/* The transports `shared` and `mpi`. */
#ifndef WEFT_COMM_MPI_MPI_H
#define WEFT_COMM_MPI_MPI_H

#include "comm/types.h"

/* Collective. Joins the job's ranks, and sets the transport, the rank and the size. */
WEFT_CHECKED weft_status weft_mpi_open(weft_comm *comm);

#endif
