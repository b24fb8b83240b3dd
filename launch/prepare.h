/* `weft prepare`, which hands its arguments to python/weft/preparing/. */
#ifndef WEFT_LAUNCH_PREPARE_H
#define WEFT_LAUNCH_PREPARE_H

#include "launch/values.h"

/* The reader of its flags. They are in the table for the help, and Python reads their values. */
weft_reader weft_leave_to_python;

/* Collective. Rank 0 prepares, and all ranks return its exit status. A lone process becomes Python,
 * so that signals reach that, and returns only if it cannot. */
int weft_prepare(weft_job *job, int count, char **arguments);

#endif
