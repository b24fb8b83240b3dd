/* Elementwise primitives on any dtype and layout. chain.c takes the large ones on floats first. */
#include "devices/cuda/maps/elementwise.h"

static weft_status prepare_map(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    weft_cuda_lay_out_map(executor);
    return NULL;
}

static weft_map map_of(const weft_executor *executor) {
    const weft_operand *operands[WEFT_WALK_OPERANDS] = {executor->outputs};
    weft_map map = {.y = executor->outputs[0].tensor,
                    .size = (int64_t)weft_dtype_size(executor->outputs[0].tensor.dtype),
                    .is_signed = weft_dtype_is_signed(weft_in_dtype(executor, 0)),
                    .alarm = weft_cuda_alarm(executor)};
    for (int i = 0; i < executor->input_count; i++) {
        operands[1 + i] = &executor->inputs[i];
        map.inputs[i] = executor->inputs[i].tensor;
    }
    map.walk = weft_cuda_walk(operands, 1 + executor->input_count);
    return map;
}

static weft_status run_unary(weft_executor *executor) {
    const weft_unary_attributes *attributes = executor->attributes;
    weft_map map = map_of(executor);
    map.function = attributes->function;
    map.alpha = attributes->alpha;
    map.beta = attributes->beta;
    if (!weft_dtype_is_float(map.y.dtype))
        return weft_launch_unary_integers(executor, &map, map.walk.count, WEFT_ALONE);
    return (executor->input_count == 1 ? weft_launch_unary_floats : weft_launch_unary_gradient)(
        executor, map.y.dtype, &map, map.walk.count, WEFT_ALONE);
}

static weft_status run_binary(weft_executor *executor) {
    weft_dtype dtype = weft_in_dtype(executor, 0);
    weft_map map = map_of(executor);
    map.function = ((const weft_binary_attributes *)executor->attributes)->function;
    return weft_dtype_is_float(dtype)
               ? weft_launch_binary_floats(executor, dtype, &map, map.walk.count, WEFT_ALONE)
               : weft_launch_binary_integers(executor, &map, map.walk.count, WEFT_ALONE);
}

static weft_status run_select(weft_executor *executor) {
    weft_map map = map_of(executor);
    if (weft_arithmetic_dtype(map.y.dtype) <= WEFT_F64)
        return weft_launch_choose_floats(executor, map.y.dtype, &map, map.walk.count, WEFT_ALONE);
    return weft_launch_choose(executor, &map, map.walk.count, WEFT_ALONE);
}

static bool computes_in_float32(const weft_operand *x) {
    return weft_arithmetic_dtype(x->tensor.dtype) == WEFT_F32;
}

static weft_status run_cast(weft_executor *executor) {
    if (computes_in_float32(executor->inputs) && computes_in_float32(executor->outputs))
        return weft_cuda_convert(executor, executor->outputs, executor->inputs, NULL);
    weft_map map = map_of(executor);
    bool to_signed = weft_dtype_is_signed(map.y.dtype);
    map.lowest = weft_lowest_integer(map.y.dtype);
    map.low = (double)(int64_t)map.lowest;
    map.high = ldexp(1, 8 * (int)map.size - to_signed) - 1;
    return weft_launch_change_type(executor, &map, map.walk.count, WEFT_ALONE);
}

static weft_status run_random(weft_executor *executor) {
    weft_drawing drawing = {*(const weft_random_attributes *)executor->attributes,
                            weft_in(executor, 0), weft_out(executor, 0),
                            weft_count_of(executor->outputs)};
    return weft_launch_draw(executor, &drawing, weft_divide_up(drawing.count, WEFT_VECTOR),
                            WEFT_ALONE);
}

static bool is_dense_term(const weft_operand *term) {
    return term->kind == WEFT_DENSE && weft_count_of(term) > 0;
}

weft_status weft_cuda_prepare_sum(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    weft_operand *y = executor->outputs;
    weft_cuda_lay_out_map(executor);
    for (int i = 0; i < executor->input_count; i++)
        y->layout = executor->inputs[i].is_variable ? NULL : y->layout;
    /* Only the terms of the first launch have been read when it writes. */
    y->overwrites = 0;
    for (int i = 0; i < executor->input_count; i++) {
        bool counts = is_dense_term(&executor->inputs[i]);
        executor->inputs[i].layout = counts ? y->layout : NULL;
        y->overwrites |=
            counts && i < WEFT_MOST_TERMS && weft_in_dtype(executor, i) == y->tensor.dtype
                ? UINT32_C(1) << i
                : 0;
    }
    return NULL;
}

static weft_status launch_sum(const weft_executor *executor, const weft_terms *sum) {
    if (sum->term_count == 1 && sum->terms[0].data == sum->y.data)
        return NULL;
    if (!weft_dtype_is_float(sum->y.dtype))
        return weft_launch_sum_integers(executor, sum, sum->count, WEFT_ALONE);
    bool rounds = sum->y.dtype == WEFT_BF16;
    for (int i = 0; i < sum->term_count; i++)
        rounds = rounds || sum->terms[i].dtype == WEFT_BF16;
    if (rounds && sum->count % WEFT_VECTOR == 0)
        return weft_launch_sum_vectors(executor, sum, sum->count / WEFT_VECTOR, WEFT_ALONE);
    return weft_launch_sum_floats(executor, sum->y.dtype, sum,
                                  weft_divide_up(sum->count, WEFT_PACK), WEFT_ALONE);
}

weft_status weft_cuda_sum_dense_terms(weft_executor *executor) {
    weft_terms sum = {.y = executor->outputs[0].tensor, .count = weft_count_of(executor->outputs)};
    for (int i = 0; i < executor->input_count; i++) {
        if (!is_dense_term(&executor->inputs[i]))
            continue;
        if (sum.term_count == WEFT_MOST_TERMS) {
            WEFT_TRY(launch_sum(executor, &sum));
            sum.terms[0] = sum.y;
            sum.term_count = 1;
        }
        sum.terms[sum.term_count++] = executor->inputs[i].tensor;
    }
    return launch_sum(executor, &sum);
}

/* Each launch after the first would round the total once more. */
static bool sum_supports(const weft_executor *executor) {
    return weft_in_dtype(executor, 0) != WEFT_F16 &&
           (!weft_is_bf16(executor->outputs) || executor->input_count <= WEFT_MOST_TERMS);
}

static bool map_supports(const weft_executor *executor) {
    return weft_in_dtype(executor, 0) != WEFT_F16;
}

#define MAP(function)                                                                              \
    .takes_layouts = true, .takes_bf16 = true, .prepare = prepare_map, .run = function

const weft_named_kernel weft_cuda_elementwise[] = {
    {"unary", {MAP(run_unary), .supports = map_supports}},
    {"unary_grad", {MAP(run_unary), .supports = map_supports}},
    {"binary", {MAP(run_binary), .supports = map_supports}},
    {"select", {MAP(run_select)}},
    {"cast", {MAP(run_cast)}},
    {"random", {.run = run_random}},
    {"sum",
     {.takes_layouts = true,
      .takes_bf16 = true,
      .supports = sum_supports,
      .prepare = weft_cuda_prepare_sum,
      .run = weft_cuda_sum_dense_terms}},
    {0},
};
