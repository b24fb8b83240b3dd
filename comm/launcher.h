/* The launcher that started this process. */
#ifndef WEFT_COMM_LAUNCHER_H
#define WEFT_COMM_LAUNCHER_H

#include <stdbool.h>

#include "core/status.h"

/* Whether there may be other ranks to join. Refuses a launch whose tasks could not find each other.
 */
WEFT_CHECKED weft_status weft_launcher_detect(bool *launched);

/* The number that the launcher gave this process, for use before MPI has started. */
int weft_launcher_rank(void);

/* Before MPI starts: gives Open MPI and NCCL the settings that the user has not. */
WEFT_CHECKED weft_status weft_launcher_set_defaults(void);

/* After: refuses a world of one where the launcher started more. */
WEFT_CHECKED weft_status weft_launcher_check_world(int size);

/* Before a job is aborted for a silent rank. Open MPI's mpirun then waits for its daemon on that
 * rank's host, and if the host is cut off, does so until TCP gives up a quarter of an hour later.
 * So where mpirun is this rank's parent, this leaves a process behind that hurries it. */
void weft_launcher_hurry(void);

#endif
