/* What the rest of comm/ may ask of comm/mpi/. That folder is a module, libweft-mpi.so, so that a
 * job of one rank needs no MPI and does not wait for its libraries to load. */
#ifndef WEFT_COMM_MPI_MODULE_H
#define WEFT_COMM_MPI_MODULE_H

#include "comm/types.h"
#include "core/timeline.h"

typedef struct weft_mpi_job weft_mpi_job;

typedef struct weft_mpi_module {
    /* Collective. Joins the job's ranks, and sets the transport, the rank, the size and the job. */
    weft_status (*open)(weft_comm *comm);
    /* Whether the program has started MPI itself. */
    bool (*is_guest)(void);
    /* Where there is no caller left to tell: prints an error and ends the job. A guest drops it. */
    void (*insist)(weft_status status);
    /* Ends all ranks. */
    void (*abort)(int exit_status);

    /* Lets the sums in flight finish. */
    void (*drain)(weft_mpi_job *job);
    /* Whether a wait for another rank has failed. */
    bool (*is_broken)(const weft_mpi_job *job);
    const char *(*host)(const weft_mpi_job *job, int rank);
    /* Call between two polls of a wait that is not MPI's but depends on other ranks. Fails once the
     * deadline has passed. */
    weft_status (*pause)(weft_mpi_job *job, bool first_of_wait);

    /* As the calls of these names in comm.h. `seconds` is weft_comm_seconds. */
    weft_comm_times (*account)(weft_mpi_job *job, double seconds);
    void (*record)(weft_mpi_job *job, weft_timeline *timeline);
    void (*guard)(weft_mpi_job *job, const char *doing);
} weft_mpi_module;

/* The module's one exported name. */
WEFT_API extern const weft_mpi_module weft_mpi_exports;

/* Not collective. Loads the module and its MPI, or refuses and says how to get one. */
WEFT_CHECKED weft_status weft_mpi_load(const weft_mpi_module **module);

#endif
