/* The arguments and results of one import (see onnx/import/import.h), which every lowering can
 * read. */
#ifndef WEFT_ONNX_LOWER_CONTEXT_H
#define WEFT_ONNX_LOWER_CONTEXT_H

#include "graph/builder.h"
#include "onnx/model/model.h"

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
    /* The batch size is one that nobody feeds, so the record's requirements do not apply. */
    bool is_trial;

    /* Results, in arrays that the import allocates. */
    weft_value **outputs; /* NULL for one that is unused */
    /* For each initializer its value, or NULL if no node reads it. One that may change or is large
     * is a variable of the same name, alike in every import; a small constant can be folded. */
    weft_value **initializers;
} weft_onnx_import;

#endif
