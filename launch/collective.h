/* `weft train` and `weft run`, for the command and for the Python package. */
#ifndef WEFT_LAUNCH_COLLECTIVE_H
#define WEFT_LAUNCH_COLLECTIVE_H

#include "launch/progress.h"
#include "launch/request.h"

weft_job_options weft_job_options_for(const weft_request *request, weft_progress *progress);

/* Collective. Rank 0 shows the progress and the result. */
weft_status weft_train_or_run(weft_job *job, const weft_request *request, weft_progress *progress);

/* Collective. Each rank reads the file of --config itself, and one node may not see it. Any rank's
 * problem becomes that of all. */
void weft_agree_on_config(weft_job *job, weft_request *request);

#endif
