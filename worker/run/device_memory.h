/* A program's inputs and outputs as they lie on a device with streams, for a caller whose own
 * tensors are there. Nothing here is collective. */
#ifndef WEFT_WORKER_RUN_DEVICE_MEMORY_H
#define WEFT_WORKER_RUN_DEVICE_MEMORY_H

#include "worker/program.h"

/* Between an upload and its launch: has the device look through a floating-point input, and waits.
 * If *is_finite is false, a value may be NaN or infinite, and only a look at each can tell. */
WEFT_CHECKED weft_status weft_program_screen_input(weft_program *program, int input,
                                                   bool *is_finite);

/* It holds the output from the end of a run until any of the worker's programs is launched. */
const void *weft_program_output_on_device(const weft_program *program, int output);

#endif
