/* MPI itself: starting and ending it, and the lock that lets one thread call it at a time. */
#ifndef WEFT_COMM_MPI_RUNTIME_H
#define WEFT_COMM_MPI_RUNTIME_H

#include <mpi.h>
#include <stdbool.h>

#include "core/status.h"

/* Starts MPI unless it has been started, and says whether the caller has to end it. */
WEFT_CHECKED weft_status weft_mpi_start(bool *started);
void weft_mpi_end(void);

/* Whether the program has started MPI itself. weft is then its guest: it calls MPI only while it is
 * called, and neither ends the process nor signals the launcher. */
bool weft_mpi_is_guest(void);

/* Once MPI runs: whether threads of weft's own may call it. */
bool weft_mpi_allows_threads(void);

/* Checks the Fortran handle of a caller's communicator. */
WEFT_CHECKED weft_status weft_mpi_find_ranks(int handle, MPI_Comm *ranks);

/* Any thread may call MPI, but only between these. */
void weft_mpi_lock(void);
bool weft_mpi_try_lock(void);
void weft_mpi_unlock(void);

/* NULL for MPI_SUCCESS; otherwise a failure that names the action. Needs the lock. */
WEFT_CHECKED weft_status weft_mpi_status(int code, const char *action);

/* Ends all ranks. This one ends within seconds even if the launcher cannot be reached. */
void weft_mpi_abort(int exit_status);

#endif
