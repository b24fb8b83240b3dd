/* Computing a value of a graph on the spot, outside any plan. */
#ifndef WEFT_GRAPH_EVALUATE_H
#define WEFT_GRAPH_EVALUATE_H

#include "core/table.h"
#include "graph/builder.h"

/* Set the first four fields and zero the rest. Release `scratch` to free the results. */
typedef struct weft_evaluation {
    weft_evaluator evaluate;
    /* If not NULL: whether a value counts as zeros, whatever it is computed from. */
    bool (*is_zero)(const void *context, const weft_value *value);
    const void *context;
    /* If not NULL: by id, the contents of each variable that never changes, of any alignment. */
    const void *const *stored;

    weft_arena scratch;
    weft_table results; /* by value */
    int nodes;
    size_t bytes;
} weft_evaluation;

/* A constant equal to x, which may be larger than the builder folds. NULL if x depends on an input
 * or a variable that is not stored, if a node fails, or past 256 nodes or 512 MiB. */
const weft_value *weft_evaluate(weft_evaluation *evaluation, const weft_value *x);

/* Whether the ids are int64, can be evaluated, and are 0, 1, 2 and so on. */
bool weft_counts_up(weft_evaluator evaluate, const weft_value *ids);

#endif
