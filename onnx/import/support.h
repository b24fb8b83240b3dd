/* Checking, before any lowering, that weft supports what a model uses. */
#ifndef WEFT_ONNX_IMPORT_SUPPORT_H
#define WEFT_ONNX_IMPORT_SUPPORT_H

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

#endif
