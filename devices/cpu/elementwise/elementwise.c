/* Kernels that work element by element. */
#include "core/random.h"
#include "devices/cpu/elementwise/map.h"
#include "devices/cpu/support/integers.h"
#include "devices/cpu/support/walk.h"
#include "devices/widen.h"

enum {
    UNARY_COST = 2,
    RANDOM_COST = 4,
};

typedef struct sum_state {
    int64_t count;
    int term_count, *terms; /* the inputs that have elements */
} sum_state;

static weft_unary_function unary_function(const weft_executor *executor) {
    return (weft_unary_function)((const weft_unary_attributes *)executor->attributes)->function;
}

static weft_binary_function binary_function(const weft_executor *executor) {
    return (weft_binary_function)((const weft_binary_attributes *)executor->attributes)->function;
}

#define LOOPS "devices/cpu/elementwise/elementwise_loops.h"
#include "devices/cpu/support/for_floats.h"

/* The state is a walk over the output and then the inputs. */
static weft_status prepare_walk(weft_executor *executor, weft_arena *arena) {
    weft_shape stored[WEFT_WALK_OPERANDS] = {weft_shape_in_memory(executor, executor->outputs)};
    const weft_shape *shapes[WEFT_WALK_OPERANDS] = {stored};
    for (int i = 0; i < executor->input_count; i++) {
        stored[1 + i] = weft_shape_in_memory(executor, &executor->inputs[i]);
        shapes[1 + i] = &stored[1 + i];
    }
    weft_walk walk = weft_walk_broadcasting(shapes, 1 + executor->input_count, stored->rank);
    WEFT_TRY_POINTER(executor->state = weft_arena_copy(arena, &walk, 1, sizeof walk));
    return NULL;
}

static weft_status prepare_arithmetic(weft_executor *executor, weft_arena *arena) {
    weft_cpu_share_memory_order(executor);
    return prepare_walk(executor, arena);
}

static weft_status run_walk(weft_executor *executor, weft_task *task, int64_t cost) {
    const weft_walk *walk = executor->state;
    weft_cpu_parallel(executor, task, executor, walk->count, cost);
    return NULL;
}

static weft_link link_of(const weft_executor *executor) {
    if (executor->op == &weft_op_binary)
        return (weft_link){WEFT_LINK_BINARY, .function = binary_function(executor)};
    const weft_unary_attributes *a = executor->attributes;
    return (weft_link){executor->op == &weft_op_unary ? WEFT_LINK_UNARY : WEFT_LINK_UNARY_GRAD,
                       a->function, a->alpha, .beta = a->beta};
}

/* Along a run each input is either contiguous or one repeated element. */
static void map_floats(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const weft_operand *y = executor->outputs;
    weft_link link = link_of(executor);
    int64_t longest = weft_has_bf16_operand(executor) ? WEFT_TILE : end - first;
    _Alignas(64) float buffers[2][WEFT_TILE];
    for (weft_cursor run = weft_first_run(executor->state, first, end); run.length;
         weft_next_run(&run)) {
        for (int64_t done = 0; done < run.length; done += longest) {
            weft_strip strip = {.length = weft_least(longest, run.length - done)};
            for (int i = 0; i < executor->input_count; i++) {
                strip.repeated[i] = run.steps[1 + i] < run.steps[0];
                strip.operands[i] =
                    weft_load_tile(&executor->inputs[i], run.at[1 + i] + done * run.steps[1 + i],
                                   strip.repeated[i] ? 1 : strip.length, buffers[i]);
            }
            strip.y = weft_output_tile(y, run.at[0] + done, buffers[strip.repeated[0]]);
            weft_map(weft_arithmetic_dtype(y->tensor.dtype), &link, &strip);
            weft_store_tile(y, run.at[0] + done, strip.length, strip.y);
        }
    }
}

static void unary_integers(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const weft_tensor *x = &executor->inputs[0].tensor, *y = &executor->outputs[0].tensor;
    weft_unary_function function = unary_function(executor);
    bool is_signed = weft_dtype_is_signed(x->dtype);
    for (int64_t i = first; i < end; i++)
        weft_store_integer(y, i, weft_integer_unary(function, is_signed, weft_load_integer(x, i)));
}

static weft_status run_unary(weft_executor *executor) {
    weft_dtype dtype = weft_in_dtype(executor, 0);
    return run_walk(executor, weft_dtype_is_float(dtype) ? map_floats : unary_integers, UNARY_COST);
}

const weft_kernel_def weft_cpu_unary = {
    .op = &weft_op_unary,
    .takes_layouts = true,
    .takes_bf16 = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_arithmetic,
    .run = run_unary,
};

const weft_kernel_def weft_cpu_unary_grad = {
    .op = &weft_op_unary_grad,
    .takes_layouts = true,
    .takes_bf16 = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_arithmetic,
    .run = run_unary,
};

static void binary_integers(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    weft_binary_function function = binary_function(executor);
    bool is_signed = weft_dtype_is_signed(weft_in_dtype(executor, 0));
    for (weft_cursor run = weft_first_run(executor->state, first, end); run.length;
         weft_next_run(&run)) {
        for (int64_t i = 0; i < run.length; i++) {
            uint64_t a =
                weft_load_integer(&executor->inputs[0].tensor, run.at[1] + i * run.steps[1]);
            uint64_t b =
                weft_load_integer(&executor->inputs[1].tensor, run.at[2] + i * run.steps[2]);
            weft_store_integer(&executor->outputs[0].tensor, run.at[0] + i,
                               weft_integer_binary(function, is_signed, a, b));
        }
    }
}

/* This gets a loop of its own because attention masks are made by comparing positions, and are as
 * large as the scores. */
static void compare_int64(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    weft_binary_function function = binary_function(executor);
    bool if_less = function != WEFT_EQUAL, if_equal = function != WEFT_LESS;
    for (weft_cursor run = weft_first_run(executor->state, first, end); run.length;
         weft_next_run(&run)) {
        const int64_t *a = (const int64_t *)weft_in(executor, 0) + run.at[1];
        const int64_t *b = (const int64_t *)weft_in(executor, 1) + run.at[2];
        bool *y = (bool *)weft_out(executor, 0) + run.at[0];
        int64_t a_step = run.steps[1], b_step = run.steps[2];
        for (int64_t i = 0, length = run.length; i < length; i++, a += a_step, b += b_step)
            y[i] = (if_less & (*a < *b)) | (if_equal & (*a == *b));
    }
}

static weft_status check_divisors(const weft_tensor *divisors) {
    for (int64_t i = 0, count = weft_shape_count(&divisors->shape); i < count; i++)
        if (!weft_load_integer(divisors, i))
            return weft_refuse(WEFT_BAD_DIVISOR_MESSAGE, (long long)i);
    return NULL;
}

static weft_status run_binary(weft_executor *executor) {
    weft_dtype dtype = weft_in_dtype(executor, 0);
    weft_binary_function function = binary_function(executor);
    if (weft_dtype_is_float(dtype)) {
        bool compares = executor->outputs[0].tensor.dtype == WEFT_BOOL;
        return run_walk(executor, compares ? BY_FLOAT(dtype, compare) : map_floats, 1);
    }
    if (dtype == WEFT_I64 && executor->outputs[0].tensor.dtype == WEFT_BOOL)
        return run_walk(executor, compare_int64, 1);
    if (function == WEFT_DIV || function == WEFT_MOD || function == WEFT_FMOD)
        WEFT_TRY(check_divisors(&executor->inputs[1].tensor));
    return run_walk(executor, binary_integers, 1);
}

/* The loop of comparisons takes no bfloat16. */
static bool supports_binary(const weft_executor *executor) {
    bool compares = executor->outputs[0].tensor.dtype == WEFT_BOOL;
    return weft_cpu_bf16_only_in(executor, compares ? 0 : 1 << 0 | 1 << 1, 1 << 0);
}

const weft_kernel_def weft_cpu_binary = {
    .op = &weft_op_binary,
    .takes_layouts = true,
    .takes_bf16 = true,
    .supports = supports_binary,
    .prepare = prepare_arithmetic,
    .run = run_binary,
};

static void select_elements(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    int64_t size = (int64_t)weft_dtype_size(weft_in_dtype(executor, 1));
    const uint8_t *condition = weft_in(executor, 0);
    const char *a = weft_in(executor, 1), *b = weft_in(executor, 2);
    char *y = weft_out(executor, 0);
    for (weft_cursor run = weft_first_run(executor->state, first, end); run.length;
         weft_next_run(&run)) {
        for (int64_t i = 0; i < run.length; i++) {
            const char *chosen = condition[run.at[1] + i * run.steps[1]]
                                     ? a + (run.at[2] + i * run.steps[2]) * size
                                     : b + (run.at[3] + i * run.steps[3]) * size;
            weft_copy_element(y + (run.at[0] + i) * size, chosen, size);
        }
    }
}

static weft_status run_select(weft_executor *executor) {
    return run_walk(executor, select_elements, 1);
}

static bool supports_select(const weft_executor *executor) {
    weft_dtype dtype = executor->outputs[0].tensor.dtype;
    return weft_in_dtype(executor, 1) == dtype && weft_in_dtype(executor, 2) == dtype;
}

const weft_kernel_def weft_cpu_select = {
    .op = &weft_op_select,
    .takes_bf16 = true,
    .supports = supports_select,
    .prepare = prepare_walk,
    .run = run_select,
};

static void cast_elements(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const weft_tensor *x = &executor->inputs[0].tensor, *y = &executor->outputs[0].tensor;
    weft_convert((char *)y->data + (size_t)first * weft_dtype_size(y->dtype), y->dtype,
                 (const char *)x->data + (size_t)first * weft_dtype_size(x->dtype), x->dtype,
                 end - first);
}

/* A cast between float32 and bfloat16 keeps its input's layout. No other type has layouts. */
static weft_status prepare_cast(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    weft_operand *x = executor->inputs, *y = executor->outputs;
    if (weft_arithmetic_dtype(x->tensor.dtype) != weft_arithmetic_dtype(y->tensor.dtype))
        x->layout = NULL;
    y->layout = x->layout;
    return NULL;
}

static weft_status run_cast(weft_executor *executor) {
    weft_cpu_parallel(executor, cast_elements, executor, weft_stored_count(executor->outputs), 1);
    return NULL;
}

const weft_kernel_def weft_cpu_cast = {
    .op = &weft_op_cast,
    .takes_layouts = true,
    .prepare = prepare_cast,
    .run = run_cast,
};

static bool changes_only_dtype(const weft_executor *executor) {
    const weft_operand *x = executor->inputs, *y = executor->outputs;
    return x->layout == y->layout && x->tensor.dtype != y->tensor.dtype;
}

const weft_kernel_def weft_cpu_casting_copy = {
    .op = &weft_op_copy,
    .takes_layouts = true,
    .supports = changes_only_dtype,
    .run = run_cast,
};

static weft_status run_bit_cast(weft_executor *executor) {
    memcpy(weft_out(executor, 0), weft_in(executor, 0), weft_operand_bytes(&executor->outputs[0]));
    return NULL;
}

const weft_kernel_def weft_cpu_bit_cast = {.op = &weft_op_bit_cast, .run = run_bit_cast};

static weft_status prepare_sum(weft_executor *executor, weft_arena *arena) {
    sum_state *state;
    WEFT_TRY_NEW(arena, state, 1);
    WEFT_TRY_NEW(arena, state->terms, executor->input_count);
    state->count = weft_shape_count(weft_out_shape(executor, 0));
    for (int i = 0; i < executor->input_count; i++)
        if (weft_shape_count(weft_in_shape(executor, i)) > 0)
            state->terms[state->term_count++] = i;
    executor->state = state;
    weft_cpu_share_memory_order(executor);
    return NULL;
}

static void sum_integers(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const sum_state *state = executor->state;
    for (int64_t i = first; i < end; i++) {
        uint64_t total = 0;
        for (int t = 0; t < state->term_count; t++)
            total += weft_load_integer(&executor->inputs[state->terms[t]].tensor, i);
        weft_store_integer(&executor->outputs[0].tensor, i, total);
    }
}

static weft_status run_sum(weft_executor *executor) {
    const sum_state *state = executor->state;
    weft_dtype dtype = weft_in_dtype(executor, 0);
    if (state->term_count == 0)
        weft_cpu_clear(&executor->outputs[0]);
    else
        weft_cpu_parallel(executor,
                          weft_dtype_is_float(dtype) ? BY_FLOAT(dtype, sum) : sum_integers,
                          executor, state->count, state->term_count);
    return NULL;
}

const weft_kernel_def weft_cpu_sum = {
    .op = &weft_op_sum,
    .takes_layouts = true,
    .takes_bf16 = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_sum,
    .run = run_sum,
};

WEFT_VECTORIZED static void draw(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const weft_random_attributes *attributes = executor->attributes;
    const weft_share *share = &attributes->share;
    uint64_t key =
        weft_random_key(*(const uint64_t *)weft_in(executor, 0), (uint64_t)attributes->stream);
    float *y = weft_out(executor, 0);
    for (int64_t run = first / share->length, i = first; i < end; run++) {
        int64_t to_global = weft_share_run_start(share, run) - run * share->length;
        for (int64_t stop = weft_least(end, (run + 1) * share->length); i < stop; i++)
            y[i] = weft_random_uniform(key, (uint64_t)(i + to_global));
    }
}

static weft_status run_random(weft_executor *executor) {
    weft_cpu_parallel(executor, draw, executor, weft_shape_count(weft_out_shape(executor, 0)),
                      RANDOM_COST);
    return NULL;
}

const weft_kernel_def weft_cpu_random = {.op = &weft_op_random, .run = run_random};
