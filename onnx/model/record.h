/* What weft's record (docs/record.md) says of a model as a whole. What it says of one initializer,
 * node or output is kept with that; see model.h. */
#ifndef WEFT_ONNX_MODEL_RECORD_H
#define WEFT_ONNX_MODEL_RECORD_H

#include "core/file.h"
#include "onnx/model/model.h"

/* After each training step, the buffer takes a value of the training graph. */
typedef struct weft_onnx_update {
    int buffer; /* among the model's initializers */
    const char *value;
} weft_onnx_update;

typedef struct weft_onnx_record {
    /* The training graph as the file has it. Flattening appends its nodes to the model's. */
    weft_onnx_subgraph training;
    weft_bytes packed; /* the TrainingInfoProto that holds it */
    weft_onnx_update *updates;
    int update_count;
} weft_onnx_record;

#endif
