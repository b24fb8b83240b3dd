/* Layer or RMS normalization in one pass over memory with the sums and casts around it. A worker
 * makes these nodes, where its device has kernels for them; plans never hold them.
 *
 * Their first operands are those of the plain ops. Each row is as long as the scale, and an operand
 * may have any shape that holds the right number of elements. Any output may be skipped. */
#ifndef WEFT_OPS_FUSED_RESIDUAL_NORM_H
#define WEFT_OPS_FUSED_RESIDUAL_NORM_H

#include "ops/norm.h"

typedef struct weft_residual_norm_attributes {
    weft_norm_attributes norm; /* first, so that kernels can cast to these attributes */
    int64_t centers;           /* 0 for RMS normalization */
    /* For the gradient: */
    int64_t has_residual;
    int64_t is_normalized; /* its x is the forward node's WEFT_NORM_NORMALIZED */
} weft_residual_norm_attributes;

/* (x, scale, bias, optional addend) -> the norm of x + addend, and these: */
enum {
    WEFT_NORM_Y,
    WEFT_NORM_MEAN,
    WEFT_NORM_VARIANCE,
    WEFT_NORM_ROUNDED_Y,
    WEFT_NORM_SUM,        /* x + addend, which is rounded to this output's type in any case */
    WEFT_NORM_NORMALIZED, /* y before its scale and bias */
    WEFT_NORM_OUTPUTS
};
extern const weft_op_def weft_op_residual_norm;

/* (dy, x, scale, mean, variance, the residual's gradient if `has_residual`, more terms of dy...) */
enum {
    WEFT_NORM_GRAD_INPUTS = 5, /* that are always there */
    WEFT_NORM_MOST_TERMS = 4,  /* of dy, with the first */
};
enum {
    WEFT_NORM_DX, /* plus the residual's gradient */
    WEFT_NORM_DSCALE,
    WEFT_NORM_DBIAS,
    WEFT_NORM_ROUNDED_DX,
    WEFT_NORM_SUMMED_DX, /* over the rows: the gradient of the bias of the layer before */
    WEFT_NORM_GRAD_OUTPUTS
};
extern const weft_op_def weft_op_residual_norm_grad;

#endif
