/* The loops of elementwise functions, and the layouts in which they can work. */
#include "devices/cpu/elementwise/map.h"

/* The functions that get a loop of their own, because it can be vectorised. */
// clang-format off
#define VECTOR_UNARY_FUNCTIONS(X)                                                                  \
    X(WEFT_NEG) X(WEFT_ABS) X(WEFT_RECIPROCAL) X(WEFT_SQRT) X(WEFT_EXP) X(WEFT_LOG) X(WEFT_TANH)   \
    X(WEFT_SIGMOID) X(WEFT_SOFTPLUS) X(WEFT_RELU) X(WEFT_CLIP) X(WEFT_HARD_SIGMOID)                \
    X(WEFT_HARD_SWISH) X(WEFT_SWISH) X(WEFT_GELU) X(WEFT_GELU_TANH)
#define VECTOR_BINARY_FUNCTIONS(X)                                                                 \
    X(WEFT_ADD) X(WEFT_SUB) X(WEFT_MUL) X(WEFT_DIV) X(WEFT_MAX) X(WEFT_MIN)                        \
    X(WEFT_EQUAL) X(WEFT_LESS) X(WEFT_LESS_EQUAL)
// clang-format on

#define BIT(function) | UINT64_C(1) << (function)

bool weft_map_is_vectorized(const weft_link *link) {
    if (link->kind == WEFT_LINK_BINARY)
        return (0 VECTOR_BINARY_FUNCTIONS(BIT)) >> link->function & 1;
    if (link->kind == WEFT_LINK_UNARY || link->kind == WEFT_LINK_UNARY_GRAD)
        return (0 VECTOR_UNARY_FUNCTIONS(BIT)) >> link->function & 1;
    return true;
}

#define LOOPS "devices/cpu/elementwise/map_loops.h"
#include "devices/cpu/support/for_floats.h"

/* y may be an operand's memory, so the loops promise independent iterations with `omp simd`, not
 * with `restrict`. */
#define FOR_EACH_ELEMENT _Pragma("omp simd") for (int64_t i = 0; i < length; i++)

#define CASE(function, formula)                                                                    \
    case function:                                                                                 \
        FOR_EACH_ELEMENT y[i] = formula;                                                           \
        break;

#define VALUE_CASE(f) CASE(f, weft_unary_value_f32(f, alpha, beta, a[i]))
#define SLOPE_CASE(f) CASE(f, weft_gate_f32(weft_unary_slope_f32(f, alpha, beta, b[i]), a[i]))
#define PAIRS_CASE(f) CASE(f, weft_binary_value_f32(f, a[i], b[i]))
#define LEFT_REPEATED_CASE(f) CASE(f, weft_binary_value_f32(f, number, b[i]))
#define RIGHT_REPEATED_CASE(f) CASE(f, weft_binary_value_f32(f, a[i], number))

// NOLINTBEGIN(bugprone-branch-clone): it does not look into `omp simd`
WEFT_VECTORIZED static void unary_in_vectors(const weft_link *link, const weft_strip *run) {
    const float *a = run->operands[0], *b = run->operands[1];
    float *y = run->y, alpha = (float)link->alpha, beta = (float)link->beta;
    int64_t length = run->length;
    if (link->kind == WEFT_LINK_UNARY) {
        switch (link->function) { VECTOR_UNARY_FUNCTIONS(VALUE_CASE) }
    } else {
        switch (link->function) { VECTOR_UNARY_FUNCTIONS(SLOPE_CASE) }
    }
}

WEFT_VECTORIZED static void binary_in_vectors(const weft_link *link, const weft_strip *run) {
    const float *a = run->operands[0], *b = run->operands[1];
    float *y = run->y, number = run->repeated[0] ? *a : *b;
    int64_t length = run->length;
    if (run->repeated[0]) {
        switch (link->function) { VECTOR_BINARY_FUNCTIONS(LEFT_REPEATED_CASE) }
    } else if (run->repeated[1]) {
        switch (link->function) { VECTOR_BINARY_FUNCTIONS(RIGHT_REPEATED_CASE) }
    } else {
        switch (link->function) { VECTOR_BINARY_FUNCTIONS(PAIRS_CASE) }
    }
}
// NOLINTEND(bugprone-branch-clone)

void weft_map(weft_dtype dtype, const weft_link *link, const weft_strip *run) {
    if (link->kind == WEFT_LINK_CONSTANT || link->kind == WEFT_LINK_SELECT)
        BY_FLOAT(dtype, choose)(link, run);
    else if (dtype != WEFT_F32 || !weft_map_is_vectorized(link))
        BY_FLOAT(dtype, one_by_one)(link, run);
    else if (link->kind == WEFT_LINK_BINARY)
        binary_in_vectors(link, run);
    else
        unary_in_vectors(link, run);
}

static bool is_like(const weft_operand *x, const weft_operand *y) {
    return weft_arithmetic_dtype(x->tensor.dtype) == weft_arithmetic_dtype(y->tensor.dtype) &&
           weft_shape_equal(&x->tensor.shape, &y->tensor.shape);
}

/* Whether the shape is [N, C, 1, ...], like the gate of a squeeze-and-excitation block. */
static bool has_no_positions(const weft_shape *shape) {
    return shape->rank > 2 && weft_shape_span(shape, 2, shape->rank) == 1;
}

/* The layout that all operands can keep, or NULL. Any order of elements will do if each operand has
 * the output's shape or is a single number. An operand of shape [N, C, 1, ...] also needs a layout
 * that is blocked by channel. A padded layout never does, since a function of zero need not be
 * zero. */
static const weft_layout *common_layout(const weft_executor *executor) {
    const weft_operand *y = executor->outputs;
    const weft_layout *layout = NULL;
    bool by_channel = false;
    for (int i = 1; i < executor->output_count; i++)
        if (!is_like(&executor->outputs[i], y))
            return NULL;
    for (const weft_operand *x = executor->inputs; x < executor->inputs + executor->input_count;
         x++) {
        if (weft_shape_count(&x->tensor.shape) <= 1)
            continue;
        if (!is_like(x, y) && !has_no_positions(&x->tensor.shape))
            return NULL;
        by_channel = by_channel || !is_like(x, y);
        if (!layout && is_like(x, y) && weft_operand_bytes(x) == weft_tensor_bytes(&x->tensor))
            layout = x->layout;
    }
    return layout && by_channel && !layout->channel_block ? NULL : layout;
}

void weft_cpu_share_memory_order(weft_executor *executor) {
    const weft_layout *layout = common_layout(executor);
    for (int i = 0; i < executor->input_count; i++)
        executor->inputs[i].layout =
            is_like(&executor->inputs[i], executor->outputs) ? layout : NULL;
    for (weft_operand *y = executor->outputs; y < executor->outputs + executor->output_count; y++) {
        y->layout = layout;
        for (int i = 0; i < executor->input_count && i < 32; i++)
            y->overwrites |= (uint32_t)is_like(&executor->inputs[i], y) << i;
    }
}

weft_shape weft_shape_in_memory(const weft_executor *executor, const weft_operand *x) {
    const weft_layout *layout = executor->outputs[0].layout;
    const weft_shape *shape = &x->tensor.shape;
    if (!layout || !layout->channel_block || shape->rank < 2)
        return *shape;
    int64_t block = shape->dims[1] == 1 ? 1 : layout->channel_block;
    return WEFT_SHAPE(shape->dims[0], shape->dims[1] / block,
                      weft_shape_span(shape, 2, shape->rank), block);
}
