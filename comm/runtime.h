/* MPI itself: starting and ending it, and taking turns at it. */
#ifndef WEFT_COMM_RUNTIME_H
#define WEFT_COMM_RUNTIME_H

#include <mpi.h>
#include <stdbool.h>

#include "core/status.h"

/* Starts MPI unless it has been started, and says whether the caller has to end it. */
WEFT_CHECKED weft_status weft_mpi_start(bool *started);
void weft_mpi_end(void);

/* Any thread may call MPI, but only between these. */
void weft_mpi_lock(void);
bool weft_mpi_try_lock(void);
void weft_mpi_unlock(void);

/* NULL for MPI_SUCCESS; otherwise a failure that names the action. Needs the lock. */
WEFT_CHECKED weft_status weft_mpi_status(int code, const char *action);

/* Ends all ranks. This one ends within seconds even if the launcher cannot be reached. */
void weft_mpi_abort(int exit_status);

#endif
