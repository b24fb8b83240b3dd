/* --gpus: the command starts its own ranks. */
#ifndef WEFT_LAUNCH_RANKS_H
#define WEFT_LAUNCH_RANKS_H

#include "launch/request.h"

/* If the request is for more ranks than the job has, this process becomes an mpirun that starts
 * them with the same arguments. It returns only if the job already has those ranks, or after
 * recording a problem in the request. */
void weft_start_ranks(const weft_job *job, weft_request *request, int count, char **arguments);

#endif
