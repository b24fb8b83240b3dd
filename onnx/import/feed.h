/* What a model is fed, and importing it for that. */
#ifndef WEFT_ONNX_IMPORT_FEED_H
#define WEFT_ONNX_IMPORT_FEED_H

#include "onnx/import/import.h"

/* The arrays have one entry for each of the model's inputs. */
typedef struct weft_onnx_feed {
    const weft_onnx_model *model;
    const weft_tensor *inputs; /* one that has data is a constant, and so may decide a shape */
    const bool *batched;       /* whether its axis 0 has `rows` rows, whatever `inputs` says */
    /* May be NULL. The ragged array whose values or offsets it takes, or NULL. */
    const char **ragged;
    int64_t rows; /* the samples in the batch; 0 if no input is batched or ragged */
    weft_evaluator evaluate;
    bool trains; /* the job changes the parameters, so their present values say nothing */
} weft_onnx_feed;

/* Adds the inputs to the builder's graph, and lowers the model onto them. The caller has set the
 * import's `training` and `batch_norm`. */
WEFT_CHECKED weft_status weft_onnx_import_fed(weft_builder *b, const weft_onnx_feed *feed,
                                              weft_onnx_import *import);

#endif
