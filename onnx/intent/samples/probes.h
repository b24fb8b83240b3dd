/* A model imported at two batch sizes, to tell which shapes and constants follow the batch. Each
 * import is a probe; see trace.h. */
#ifndef WEFT_ONNX_INTENT_SAMPLES_PROBES_H
#define WEFT_ONNX_INTENT_SAMPLES_PROBES_H

#include "onnx/intent/samples/trace.h"

/* The model at the feed's batch size and, once it is asked for, at twice that. */
typedef struct weft_probes {
    const weft_onnx_feed *feed;
    weft_probe first, doubled;
    bool tried_doubling, has_doubled;
} weft_probes;

/* Imports and traces the first probe. Set only `probes->feed` beforehand, and close `probes` even
 * if this fails. */
WEFT_CHECKED weft_status weft_probes_open(weft_probes *probes);
void weft_probes_close(weft_probes *probes);

/* The probe at twice the batch size, traced; NULL if the model cannot take such a batch. */
const weft_probe *weft_probes_doubled(weft_probes *probes);

/* Looks for a node that uses the batch size as a number, and traces the first probe anew if so. */
WEFT_CHECKED weft_status weft_trace_batch_size(weft_probes *probes);

/* Whether a value has the same shape in both probes and, if it is a constant, the same numbers. */
bool weft_is_same_constant(const weft_value *a, const weft_value *b);

/* The index of the first batched input, or -1. */
int weft_first_batched(const weft_onnx_feed *feed);

#endif
