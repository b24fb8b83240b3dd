/* Matching what computes a value against a pattern, through subgraphs.
 *
 *     Gather($table,$ids)   a node and its inputs; `*` is any type, and Loop#1(...) a second output
 *     $name                 any value, but the same one wherever the name stands
 *     0  [1]  []            a constant scalar, a vector of one number, an empty vector
 *     _  ~                  anything; an input that is left out
 *
 * Identity, an If whose condition is constant, and casts of constants are seen through. An `axes`
 * attribute counts as a last input. A node's other attributes must be 0, but for subgraphs, `to`
 * and `keepdims`, which are the caller's to check. */
#ifndef WEFT_ONNX_MODEL_PATTERN_H
#define WEFT_ONNX_MODEL_PATTERN_H

#include "core/table.h"
#include "onnx/model/node.h"

/* A value, by its definition. */
typedef struct weft_onnx_term {
    const weft_onnx_subgraph *graph; /* NULL for the model's own */
    const char *name;                /* NULL if nothing defines it */
    const weft_onnx_node *node;      /* that computes it, or NULL */
    int output;
    bool uniform; /* a small constant, of this shape, whose elements all equal `number` */
    weft_shape shape;
    double number;
} weft_onnx_term;

/* Starts as {.definitions = ...}, for one attempt. */
typedef struct weft_onnx_match {
    const weft_table *definitions;
    struct {
        const char *name;
        size_t length;
        weft_onnx_term term;
    } variables[48];
    int count;
    int steps; /* an attempt gives up after many, so a cycle or a huge graph does not hold it */
} weft_onnx_match;

/* Lists the names of the model's own graph, and of all initializers. */
WEFT_CHECKED weft_status weft_onnx_list_definitions(weft_arena *arena, const weft_onnx_model *model,
                                                    weft_table *definitions);

/* Whether a value of the model's own graph fits. Only a pattern that fits binds its variables. */
bool weft_onnx_starts(weft_onnx_match *m, const char *value, const char *pattern);

/* The same for a variable's value. */
bool weft_onnx_is(weft_onnx_match *m, const char *variable, const char *pattern);

/* The same for the lists of inputs and outputs of a subgraph of the node that computes it. */
bool weft_onnx_enters(weft_onnx_match *m, const char *variable, const char *attribute,
                      const char *inputs, const char *outputs);

/* NULL if the variable is not bound. */
const weft_onnx_term *weft_onnx_bound(const weft_onnx_match *m, const char *name);

#endif
