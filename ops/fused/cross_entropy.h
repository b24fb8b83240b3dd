/* Cross-entropy together with its gradient, which a worker makes so that the logits are read once
 * and then overwritten. Plans never hold it. */
#ifndef WEFT_OPS_FUSED_CROSS_ENTROPY_H
#define WEFT_OPS_FUSED_CROSS_ENTROPY_H

#include "graph/graph.h"

/* Kernels count a row's columns in 32 bits. */
#define WEFT_MOST_FUSED_CLASSES (1 << 30)

typedef struct weft_fused_cross_entropy_attributes {
    int64_t classes; /* the columns after these are padding */
} weft_fused_cross_entropy_attributes;

/* (logits [R, C], int64 labels [R], optional dlosses [R]) -> losses [R], and with dlosses also
 * dlogits [R, C]. The logits' padding is not read, and their gradient's is zeros. Otherwise it is
 * weft_op_cross_entropy and weft_op_cross_entropy_grad. */
extern const weft_op_def weft_op_fused_cross_entropy;

#endif
