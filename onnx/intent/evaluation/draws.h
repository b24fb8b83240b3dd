/* What becomes of the numbers that each random node draws, until they meet the data. follow.h finds
 * these facts, and evaluation.h decides from them. */
#ifndef WEFT_ONNX_INTENT_EVALUATION_DRAWS_H
#define WEFT_ONNX_INTENT_EVALUATION_DRAWS_H

#include <math.h>

#include "onnx/model/model.h"

/* A comparison turns a draw into a mask, which has one value where the draw is low and another
 * where it is high. These index such pairs. */
typedef enum weft_side {
    WEFT_NO_SIDE = -1,
    WEFT_LOW,
    WEFT_HIGH,
} weft_side;

typedef enum weft_draw_role {
    WEFT_DRAW_MULTIPLIES, /* other values */
    WEFT_DRAW_ZEROES,     /* as the condition of a Where between other values and 0 */
    WEFT_DRAW_ADDS,       /* to other values, or is subtracted */
    WEFT_DRAW_IS_SLOPE,   /* of a PRelu */
    WEFT_DRAW_IS_SORTED,  /* to pick a random subset */
    WEFT_DRAW_IS_COUNTED, /* by a sum or a mean */
    WEFT_DRAW_IS_PASSED,  /* into or out of a subgraph, or into a Concat or an Einsum */
    WEFT_DRAW_IS_OUTPUT,  /* of the model */
    WEFT_DRAW_DOES_OTHER,
} weft_draw_role;

/* A place where a value that is made only of one draw and of constants meets something else. */
typedef struct weft_draw_use {
    weft_draw_role role;
    weft_onnx_node *reader; /* NULL for an output */
    weft_onnx_node *maker;  /* the last node that changed the value's numbers */
    weft_dtype dtype;       /* of the value, or of the Where; float32 where it is not known */
    bool is_mask;           /* otherwise it is noise: the draw, scaled and shifted */
    double values[2];       /* a mask's, by side */
    double mean;            /* for a Where, the chance of keeping; NAN where it is not known */
    weft_side keeps;        /* the side of a mask on which the data passes */
    bool in_blocks;         /* a mask whose dropped places were widened by pooling */
    /* A constant factor in or next to the mask makes its mean 1; or its count is a divisor. */
    bool scaled;
    bool relative; /* noise that is scaled by the size of the values that it is then added to */
    struct weft_draw_use *next;
} weft_draw_use;

/* What a draw does to the data in the end, after any calculation with constants and other draws. */
typedef enum weft_draw_effect {
    WEFT_DRAW_SCALES = 1,  /* multiplies the data, and is not centered on 0 */
    WEFT_DRAW_SELECTS = 2, /* decides which of the data's elements are kept, or where they go */
    WEFT_DRAW_SHIFTS = 4,  /* is added or subtracted */
    WEFT_DRAW_SAMPLES = 8, /* anything else: it feeds a layer, or the model's values scale it */
} weft_draw_effect;

typedef struct weft_draw {
    weft_onnx_node *node;
    weft_dtype dtype;
    double sides[2], mean; /* numbers that it can draw: a low and a high one, and their mean */
    weft_draw_use *uses;   /* a list; none if it samples from probabilities that the data sets */
    /* Draws that are combined before they meet the data are a group, with the same effects. */
    struct weft_draw *group; /* leads to the group's root; NULL in the root */
    unsigned effects;        /* of weft_draw_effect */
    int meetings;            /* with the model's values, or as its output */
} weft_draw;

/* Whether a product of constants, such as a keep rate and its inverse, was meant to be 1.
 * A constant in bfloat16 is off by up to 0.4%, but a mask that drops less is not thereby scaled. */
static inline bool weft_is_about_one(double product, double keep_rate) {
    return fabs(product - 1) <= fmin(0.005, fabs(1 - keep_rate) / 2) + 1e-6;
}

#endif
