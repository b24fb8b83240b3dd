/* Following a batch's samples through a model.
 *
 * The placement rules say how a node can compute on a share of the batch. Where a rule applies to
 * the shares that its inputs have, with no exchange, no sample has seen another. So tracing one
 * split from the inputs shows where the samples lie in every value, and which node mixes them. */
#ifndef WEFT_ONNX_INTENT_SAMPLES_TRACE_H
#define WEFT_ONNX_INTENT_SAMPLES_TRACE_H

#include "onnx/import/feed.h"

typedef enum weft_sample_kind {
    WEFT_NO_SAMPLES,    /* the value depends on no sample's data */
    WEFT_SAMPLES_APART, /* each part of it depends on one sample */
    WEFT_SAMPLES_MIXED,
} weft_sample_kind;

/* What a trace knows of one value. */
typedef struct weft_sample_mark {
    weft_sample_kind kind;
    /* The axis on which the samples lie, if they are apart or mixed only with statistics of the
     * batch, as in x - mean(x). For a value without samples: the axis that is combined with the
     * samples' axis. */
    weft_placement split;
    /* A total over the batch, not yet combined with single samples again. */
    bool summed;
    const weft_node *mixer; /* the first node that mixed the samples, or NULL */
    /* The first node whose result depends on a sample's position in the batch, or NULL. */
    const weft_node *orderer;
    const weft_node *sorter; /* the sort in whose order the samples lie; NULL for the batch's own */
} weft_sample_mark;

/* A probe is a model in evaluation mode, imported to be analysed and never run. Initialize it as
 * {0}, and release its arena to free it. */
typedef struct weft_probe {
    weft_arena arena;
    weft_graph graph;
    weft_builder builder;
    weft_onnx_import import;
    int64_t rows;
    const void **stored; /* by value: the contents of a variable that never changes, or NULL */
    const weft_node *uses_batch_size; /* as x / len(x) does, which counts as mixing; or NULL */
    weft_sample_mark *marks;          /* by value, of the latest trace */
} weft_probe;

/* Imports the model for a batch of `rows` samples, in place of the feed's own number. */
WEFT_CHECKED weft_status weft_probe_open(const weft_onnx_feed *feed, int64_t rows,
                                         weft_probe *probe);

/* Traces axis 0 of the batched inputs. */
WEFT_CHECKED weft_status weft_trace_batch(weft_probe *probe);

/* Traces the given axis of each of the model's inputs; a negative one leaves that input out. The
 * mark of an input that is left out then has the split in which it meets the others, if it does. */
WEFT_CHECKED weft_status weft_trace_axes(weft_probe *probe, const int *axes);

/* Notes that `reader` lines x, which has no samples, up with them as `split` says. Unless x is the
 * same for each sample, its mark gets `reader` as its orderer. */
WEFT_CHECKED weft_status weft_trace_line_up(weft_probe *probe, const weft_node *reader,
                                            const weft_value *x, const weft_placement *split);

/* Whether a gather or scatter along the samples' axis stays within each sample, as
 * x[arange(len(x)), i] does. If so, fills in a placement for each of its operands. */
bool weft_indexes_own_samples(const weft_probe *probe, const weft_node *node,
                              const weft_placement *samples, weft_placement *placements);

/* Whether the node sorts the samples, or undoes that. If so, marks its output. */
bool weft_trace_sorting(weft_probe *probe, const weft_node *node);

static inline const weft_sample_mark *weft_mark_of(const weft_probe *probe, const weft_value *x) {
    return &probe->marks[x->id];
}

/* Whether each sample has its own part of the value, which the mark's split gives. */
static inline bool weft_has_sample_axis(const weft_sample_mark *mark) {
    return mark->kind != WEFT_NO_SAMPLES && mark->split.kind == WEFT_SPLIT;
}

#endif
