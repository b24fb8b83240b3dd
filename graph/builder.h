/* Building a graph. The builder infers shapes as it goes, folds small constants, and keeps its
 * first error, after which every call returns a poison value: a float32 scalar that is safe to
 * read and pass on. The caller checks once, with weft_builder_finish. */
#ifndef WEFT_GRAPH_BUILDER_H
#define WEFT_GRAPH_BUILDER_H

#include "graph/graph.h"

/* Computes a node whose inputs are all constants, into one buffer per output. */
typedef weft_status (*weft_evaluator)(const weft_node *node, void *const *outputs);

/* Larger results are computed at each step, so that they do not swell the plan. */
#define WEFT_MAX_FOLDED_ELEMENTS 4096

/* Limits on what one builder makes, since a tiny model can ask for any number of values or
 * bytes. */
#define WEFT_MAX_VALUES (1 << 21)
#define WEFT_MAX_CONSTANT_GIB 2 /* constants, and all other memory from weft_builder_alloc */

struct weft_builder {
    weft_graph *graph;
    weft_evaluator evaluate; /* NULL: nothing is folded */
    /* Stamped on each new node; set them freely. `origin` also prefixes errors, unless empty. */
    weft_section section;
    int site;
    const char *origin;

    int64_t values_left, bytes_left; /* of the limits above; the caller may lower them */
    weft_status error;
    weft_value poison, *poison_outputs[WEFT_MAX_OUTPUTS];
    weft_node poison_node;
};

void weft_builder_start(weft_builder *b, weft_graph *graph, weft_evaluator evaluate);

/* Hands over the first error, if there was one, and forgets it. */
WEFT_CHECKED weft_status weft_builder_finish(weft_builder *b);

static inline bool weft_failed(const weft_builder *b) {
    return b->error != NULL;
}

/* Records a refusal and returns the poison value. */
WEFT_PRINTF(2) weft_value *weft_reject(weft_builder *b, const char *format, ...);

/* Records `status`, if it is an error. Returns whether the builder is still sound. */
bool weft_record(weft_builder *b, weft_status status);

/* Zeroed memory that lives as long as the graph. NULL, with the error recorded, on exhaustion
 * or past the limit. */
void *weft_builder_alloc(weft_builder *b, int64_t count, size_t size);

/* Names are borrowed. A constant's data is copied; NULL gives zeros. */
weft_value *weft_input(weft_builder *b, const char *name, weft_dtype dtype, weft_shape shape);
weft_value *weft_variable(weft_builder *b, const char *name, weft_dtype dtype, weft_shape shape,
                          weft_source source);
weft_value *weft_constant(weft_builder *b, weft_dtype dtype, weft_shape shape, const void *data);
weft_value *weft_scalar(weft_builder *b, weft_dtype dtype, double value);
weft_value *weft_scalar_like(weft_builder *b, const weft_value *like, double value);

void weft_mark_output(weft_builder *b, const char *name, weft_value *value);

/* WEFT_VALUES(x, y) stands for two arguments: an array and its length. */
#define WEFT_VALUES(...)                                                                           \
    (weft_value *const[]){__VA_ARGS__},                                                            \
        (int)(sizeof((weft_value *const[]){__VA_ARGS__}) / sizeof(weft_value *))

/* Adds a node. Optional inputs come last, and are left out by passing NULL. `shape` is the result's
 * where that is a parameter of the op, and otherwise NULL. If the node is folded or fails, what is
 * returned is not in the graph, but its outputs can be used all the same. */
weft_node *weft_emit(weft_builder *b, const weft_op_def *op, const void *attributes,
                     const weft_shape *shape, weft_value *const *inputs, int input_count);

/* The same, returning the first output. */
weft_value *weft_apply(weft_builder *b, const weft_op_def *op, const void *attributes,
                       const weft_shape *shape, weft_value *const *inputs, int input_count);

/* Adds a backward op of `forward`, with its attributes and a link to it. */
weft_node *weft_emit_backward(weft_builder *b, const weft_op_def *op, const weft_node *forward,
                              const weft_shape *shape, weft_value *const *inputs, int input_count);

/* An axis of x from 0, given one that may count from the end. Rejects one that x lacks, and then
 * returns 0. */
int weft_axis(weft_builder *b, const weft_value *x, int64_t axis);

#endif
