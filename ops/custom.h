/* The primitive behind an operator that the user has registered. Each node has an op of its own,
 * which holds all that planning needs, so only the import and the kernels see the user's code. */
#ifndef WEFT_OPS_CUSTOM_H
#define WEFT_OPS_CUSTOM_H

#include "core/table.h"
#include "graph/builder.h"
#include "weft/operator.h"

/* Forward: (inputs...) -> (outputs...).
 * Backward: (inputs..., outputs..., the float outputs' gradients...) -> the float inputs'. */
typedef struct weft_custom_op {
    weft_op_def op; /* first, so that weft_as_custom can cast a pointer to it */
    const char *type;
    bool is_backward;
    int inputs, outputs; /* of the forward node */
    uint32_t sample_inputs;
    const weft_attribute *attributes;
    int attribute_count;
    const weft_tensor *results; /* the types and global shapes of this op's own outputs */
    int result_count;
} weft_custom_op;

/* A copy of `like` whose `op` is filled in. It borrows what `like` points to. */
WEFT_CHECKED weft_status weft_custom_op_new(weft_arena *arena, const weft_custom_op *like,
                                            const weft_op_def **op);

/* NULL for any other op. */
const weft_custom_op *weft_as_custom(const weft_op_def *op);

/* Adds a node of a registered operator. `attributes` has one for each that it declares, and must
 * outlive the graph. The outputs are not to be read if the builder has failed. */
weft_node *weft_custom(weft_builder *b, const weft_operator *registered,
                       const weft_attribute *attributes, weft_value *const *inputs, int count);

/* Runs the shape rule on the types and shapes of `inputs`, and checks what it gives. */
WEFT_CHECKED weft_status weft_custom_shapes(const weft_operator *registered,
                                            const weft_attribute *attributes,
                                            const weft_tensor *inputs, int count,
                                            weft_tensor *outputs);

#endif
