/* Which stored tensors are a layer's weights, judged by the nodes that read them. */
#ifndef WEFT_ONNX_INTENT_TRAINING_LAYERS_H
#define WEFT_ONNX_INTENT_TRAINING_LAYERS_H

#include "onnx/model/model.h"

typedef struct weft_tensor_roles {
    bool operand; /* the weight or bias of a layer's own operator, such as Conv */
    bool table;   /* a matrix whose rows the data looks up */
    bool affine;  /* a bias that follows a layer, or the scale that follows a GroupNorm */
    bool on_data; /* such a layer is applied to something that depends on the model's inputs */
    bool in_norm; /* such a layer is a normalization, which may have constants for weights */
    bool setting; /* it sets an operator up */
} weft_tensor_roles;

static inline bool weft_is_in_layer(const weft_tensor_roles *roles) {
    return roles->operand || roles->table || roles->affine;
}

/* Gives the roles of each of `tensors`, in `scratch`, and counts their reads. Also marks those of
 * the model's inputs that are settings. */
WEFT_CHECKED weft_status weft_find_roles(weft_arena *scratch, weft_onnx_model *model,
                                         weft_onnx_initializer *tensors, int count,
                                         weft_tensor_roles **roles);

/* Whether it holds a number that is not finite or is beyond 1e30. This reads all of it. */
bool weft_is_mask(const weft_onnx_initializer *tensor);

#endif
