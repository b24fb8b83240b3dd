/* A pair of probes of one model. */
#ifndef WEFT_ONNX_INTENT_SAMPLES_PROBES_H
#define WEFT_ONNX_INTENT_SAMPLES_PROBES_H

#include "onnx/intent/samples/trace.h"

/* The model at the feed's batch size and, once it is asked for, at twice that. */
typedef struct weft_probes {
    const weft_onnx_feed *feed;
    weft_probe first, doubled;
    bool tried_doubling, has_doubled;
} weft_probes;

/* Opens and traces the first probe. `probes` starts with just its feed, and is closed in any case.
 */
WEFT_CHECKED weft_status weft_probes_open(weft_probes *probes);
void weft_probes_close(weft_probes *probes);

/* Traced likewise; NULL if the model takes no such batch. */
const weft_probe *weft_probes_doubled(weft_probes *probes);

/* Looks for a node that uses the batch size as a number, and traces the first probe anew if so. */
WEFT_CHECKED weft_status weft_trace_batch_size(weft_probes *probes);

/* Of a value in the two probes: the same shape and, if both are constants, the same numbers. */
bool weft_is_same_constant(const weft_value *a, const weft_value *b);

/* The index of the first batched input, or -1. */
int weft_first_batched(const weft_onnx_feed *feed);

#endif
