/* Which axis of each input and output counts the samples, and whether a data set can therefore be
 * cut into batches, shuffled, and its outputs joined. */
#ifndef WEFT_ONNX_INTENT_SAMPLES_AXES_H
#define WEFT_ONNX_INTENT_SAMPLES_AXES_H

#include "onnx/intent/samples/probes.h"

/* The axis has outer x samples x inner entries. */
typedef struct weft_sample_axis {
    int axis; /* negative if there is none, or it is not known */
    int64_t outer, inner;
} weft_sample_axis;

typedef struct weft_output_samples {
    weft_sample_axis on;
    const char *mixer; /* the node that makes a sample's part depend on its batch, or NULL */
    bool flagged;      /* --sample-axis gave the axis */
} weft_output_samples;

/* Nodes are named by their origin. */
typedef struct weft_sample_axes {
    weft_output_samples *outputs; /* one for each of the model's */
    const char *mixer, *orderer;  /* the first such nodes (see trace.h), over all outputs */
    const char *first_input;      /* the name of the first that is batched */
    bool flagged;                 /* --sample-axis says that the inputs' axis 0 counts samples */
    /* Set if the model mixes the entries of axis 0, but keeps those of another axis of this input
     * apart. The model may then be time-major. */
    const weft_onnx_port *rival;
    int rival_axis;
    int64_t rival_size;
} weft_sample_axes;

/* `flags` are each NAME=AXIS. The answers are in `arena`. */
WEFT_CHECKED weft_status weft_find_sample_axes(weft_arena *arena, weft_probes *probes,
                                               weft_strings flags, weft_sample_axes *axes);

/* For arrays that are fed whole, and may not all hold samples. On entry `batched`, which is the
 * feed's array, marks the inputs that have as many rows as the feed. This clears the marks of those
 * whose rows do not line up with the first input's. */
WEFT_CHECKED weft_status weft_keep_inputs_in_line(const weft_onnx_feed *feed, bool *batched);

#endif
