/* What all the groups of a job over MPI share. */
#ifndef WEFT_COMM_MPI_JOB_H
#define WEFT_COMM_MPI_JOB_H

#include "comm/mpi/queue.h"
#include "comm/mpi/watch.h"
#include "comm/mpi_module.h"

struct weft_mpi_job {
    weft_watch *watch;
    weft_queue *queue;
    weft_waiter caller, background; /* of the calling thread, and of the queue's */
    weft_waiter device; /* of the calling thread, while it waits for a device's exchanges */
};

#endif
