/* An abstract evaluation of the graph, in one pass. Each value gets a fact: that it is a known
 * number, or noise or a mask that is made from one draw, or else what it depends on. Arithmetic
 * with numbers keeps noise noise and a mask a mask, so every spelling of a mask comes to the same
 * fact. Any other node that reads noise or a mask is a use of the draw. Past a use, only the draw's
 * group is followed, for its effects on the data.
 *
 * Only the files behind follow.h include this. */
#ifndef WEFT_ONNX_INTENT_EVALUATION_FACTS_H
#define WEFT_ONNX_INTENT_EVALUATION_FACTS_H

#include "onnx/intent/evaluation/draws.h"
#include "onnx/intent/inquiry.h"

/* The first four depend on more and more. */
typedef enum fact_kind {
    NUMBER,  /* all its elements are one known number */
    FIXED,   /* depends only on constants and shapes */
    SETTING, /* on parameters and scalar inputs too */
    DATA,    /* on the samples, or on chance */
    NOISE,
    MASK,
} fact_kind;

/* Never changed once it is made, so nodes that only move elements share their input's. */
typedef struct fact {
    fact_kind kind;
    weft_dtype dtype;
    /* A number, twice. A mask's, by side. The ends of uniform noise, or normal noise's mean and its
     * mean plus one deviation; NAN for noise whose size is not known. */
    double values[2];
    /* Of noise and masks. */
    weft_draw *draw;
    weft_onnx_node *maker;
    double chance;           /* of a mask's low side; NAN if it is not known */
    const struct fact *rate; /* the value that `chance` equals, where that is no known number */
    bool over_rate;          /* the mask is 1 / `rate` on its low side */
    bool pooled;
    weft_side spared; /* the side that pooling did not widen */
    /* Of other values. */
    double factor;               /* the constant that it was last multiplied by, or 0 */
    weft_draw_use *masked;       /* the use of a mask that it is a multiple of, or NULL */
    double factor_since;         /* the product of the constants since that use */
    weft_draw *drawn_from;       /* one of its draws, if it is made only of draws and constants */
    const struct fact *measured; /* the value whose size it is: a multiple, a norm or a deviation */
} fact;

typedef struct analysis {
    weft_arena *arena, *scratch;
    weft_table facts; /* by the value's name */
    weft_draw **draws;
    int draw_count;
} analysis;

static const fact data = {.kind = DATA, .dtype = WEFT_F32};

static inline bool is_random(const fact *f) {
    return f->draw != NULL;
}

static inline bool is_order(const weft_onnx_node *node) {
    return weft_node_is_among(node, "Less LessOrEqual Greater GreaterOrEqual");
}

static inline const fact *fact_of(const analysis *a, const char *name) {
    const fact *found = weft_table_find(&a->facts, name);
    return found ? found : &data;
}

/* An input that is left out counts as 0, which is the default of Pad's value. */
static inline const fact *input(const analysis *a, const weft_onnx_node *node, int i) {
    static const fact zero = {.kind = NUMBER, .dtype = WEFT_F32};
    return i < node->input_count && *node->inputs[i] ? fact_of(a, node->inputs[i]) : &zero;
}

fact weft_fact_of_constant(weft_dtype dtype, const weft_shape *shape, const void *elements);
WEFT_CHECKED weft_status weft_start_draw(analysis *a, weft_onnx_node *node, fact *made);

/* Returns false if the node's result is none of those kinds. */
bool weft_derive_fact(const analysis *a, const weft_onnx_node *node, fact *made);

/* Of noise or a mask. */
double weft_fact_mean(const fact *f);

#endif
