/* Elementwise primitives fused into one pass over memory. A worker makes these nodes, where its
 * device has a kernel for them; plans never hold them. */
#ifndef WEFT_OPS_FUSED_CHAIN_H
#define WEFT_OPS_FUSED_CHAIN_H

#include "ops/elementwise.h"

enum {
    WEFT_CHAIN_MAX_INPUTS = 12,
    WEFT_CHAIN_MAX_LINKS = 32,
    WEFT_CHAIN_MAX_OUTPUTS = 4,
};

/* A link is one operation of a chain. Below, a, b and c are its operands, and the functions are
 * those of ops/formulas.h. */
typedef enum weft_link_kind {
    WEFT_LINK_CONSTANT,   /* alpha, which may be infinite or NaN */
    WEFT_LINK_UNARY,      /* weft_unary_value(function, alpha, beta, a) */
    WEFT_LINK_UNARY_GRAD, /* weft_gate(weft_unary_slope(function, alpha, beta, b), a) */
    WEFT_LINK_BINARY,     /* weft_binary_value(function, a, b) */
    WEFT_LINK_SELECT,     /* a != 0 ? b : c */
} weft_link_kind;

/* Registers hold one element each. Register i is input i's, and register input_count + k is the
 * result of link k, which reads only earlier ones. Operands that a kind lacks are 0. */
typedef struct weft_link {
    int64_t kind, function;
    double alpha, beta;
    int64_t operands[3];
} weft_link;

typedef struct weft_chain_attributes {
    int64_t dtype; /* of all registers: float32 or float64 */
    int64_t link_count;
    weft_link links[WEFT_CHAIN_MAX_LINKS];
    int64_t results[WEFT_CHAIN_MAX_OUTPUTS]; /* each output's register */
} weft_chain_attributes;

/* (inputs...) -> (outputs...). Each is dense, and of the registers' dtype or bool, which is 0 or 1
 * in a register. The outputs have one shape and none is skipped. There is at least one input; all
 * have the outputs' rank, and on each axis their size or 1. A kernel that lets an output overwrite
 * an input reads all inputs of an element before it writes any output. */
extern const weft_op_def weft_op_chain;

/* A chain with at least two outputs, of which the last has one row: the sum of its register over
 * all the rows of that width. That register also has a whole output, which may be skipped. */
extern const weft_op_def weft_op_summed_chain;

#endif
