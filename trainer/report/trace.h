/* --trace: all ranks' timelines in one file of Chrome's trace events, which Perfetto opens. */
#ifndef WEFT_TRAINER_REPORT_TRACE_H
#define WEFT_TRAINER_REPORT_TRACE_H

#include "trainer/report/timing.h"

/* On the coordinator, before any work: refuses a path that cannot be written, or that holds
 * something other than a trace. The path may be NULL, or lie in a `folder` that is yet to be made.
 */
WEFT_CHECKED weft_status weft_trace_check(const char *path, const char *folder);

/* Collective, once the timing has stopped. Does nothing if no trace was asked for. */
WEFT_CHECKED weft_status weft_trace_write(const weft_timing *timing);

#endif
