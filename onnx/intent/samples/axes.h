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
    const char *mixer, *orderer;  /* as in weft_sample_mark, over all outputs */
    const char *first_input;      /* the name of the first that is batched */
    bool flagged;                 /* --sample-axis says that the inputs' axis 0 counts samples */
    /* Set if axis 0 is mixed, and another axis of this input is not: the model may be time-major.
     */
    const weft_onnx_port *rival;
    int rival_axis;
    int64_t rival_size;
} weft_sample_axes;

/* `flags` are each NAME=AXIS. The answers are in `arena`. */
WEFT_CHECKED weft_status weft_find_sample_axes(weft_arena *arena, weft_probes *probes,
                                               weft_strings flags, weft_sample_axes *axes);

/* For arrays that are fed whole, which need not be samples at all. `batched` is the feed's, and
 * starts with the inputs that could be cut into its rows. Keeps those that line up with the first.
 */
WEFT_CHECKED weft_status weft_keep_inputs_in_line(const weft_onnx_feed *feed, bool *batched);

/* ---- Refusals, in refusals.c. Each gives the flag that settles the doubt. ---- */

/* Before rows are cut into batches, or joined from several ranks: refuses a rival axis. */
WEFT_CHECKED weft_status weft_check_sample_axis(weft_arena *arena, const weft_sample_axes *axes);

/* Before training or validating on `samples` rows in batches of at most `batch`. */
WEFT_CHECKED weft_status weft_check_batches(weft_arena *arena, const weft_sample_axes *axes,
                                            int64_t samples, int64_t batch);

/* Before the outputs of several batches are joined. */
WEFT_CHECKED weft_status weft_check_joining(weft_arena *arena, const weft_onnx_model *model,
                                            const weft_sample_axes *axes);

#endif
