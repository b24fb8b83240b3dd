/* Lowering an ONNX model onto primitives, for one set of input shapes. */
#ifndef WEFT_ONNX_IMPORT_IMPORT_H
#define WEFT_ONNX_IMPORT_IMPORT_H

#include "graph/builder.h"
#include "onnx/model/model.h"

/* How often a model uses one type of operator. */
typedef struct weft_onnx_operator {
    const char *type; /* with its domain, outside the default one */
    const char *first_node;
    int count;
    bool supported;
} weft_onnx_operator;

/* Sorted by type. */
WEFT_CHECKED weft_status weft_onnx_list_operators(weft_arena *arena, const weft_onnx_model *model,
                                                  weft_onnx_operator **operators, int *count);

/* Names all the unsupported operators, if there are any. */
WEFT_CHECKED weft_status weft_onnx_refuse_operators(weft_arena *arena,
                                                    const weft_onnx_model *model);

/* Refuses a model with unsupported operators, naming them all, or with an unsupported opset or type
 * of input or output. The message starts with the model's path. */
WEFT_CHECKED weft_status weft_onnx_check_support(const weft_onnx_model *model);

typedef struct weft_onnx_import {
    const weft_onnx_model *model;
    weft_value *const *inputs; /* one for each of the model's */
    /* If not NULL, one for each input: where it holds the offsets of ragged data, the spans that
     * bags take in its place (see ops/rows.h), and elsewhere NULL. */
    weft_value *const *spans;
    /* If false, dropout is off and BatchNorm uses its running statistics, however exported, and
     * each node's `evaluation` applies. */
    bool training;
    weft_batch_norm_mode batch_norm; /* in training */
    weft_value *random_key;          /* see ops/random.h */

    /* Results, in arrays that the import allocates. */
    weft_value **outputs; /* NULL for one that is unused */
    /* For each initializer its value, or NULL if no node reads it. One that may change or is large
     * is a variable of the same name, alike in every import; a small constant can be folded. */
    weft_value **initializers;
} weft_onnx_import;

/* Errors go to the builder, and name the model's node; the results are then not to be read. */
void weft_onnx_lower(weft_builder *b, weft_onnx_import *import);

#endif
