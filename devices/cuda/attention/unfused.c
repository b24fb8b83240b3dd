/* Attention and its gradients as products around one kernel that turns scores into probabilities,
 * for as many heads at a time as bounded scratch holds. It takes every type and form.
 *
 * The queries of a group of heads are one matrix, so here a "head" is one of k and v. */
#include "devices/cuda/attention/scores.h"
#include "devices/cuda/products/product.h"

/* The matrices that each head has. The first five are the inputs. */
enum {
    Q,
    K,
    V,
    MASK,
    DY,
    PRODUCTS,
    GRADIENTS,
    PROBABILITIES,
    SCORE_GRADIENTS,
    OUTPUT, /* and the next two */
    MATRICES = OUTPUT + 3,
};

/* y = a b, where each may be read transposed. */
typedef struct formula {
    int y, a, b;
    bool transpose_a, transpose_b;
} formula;

/* The products before the kernel on scores, and those after it. */
typedef struct recipe {
    int before, count;
    formula formulas[5];
} recipe;

#define SCORES                                                                                     \
    { PRODUCTS, Q, K, false, true }
#define BOTH_SCORES                                                                                \
    SCORES, {                                                                                      \
        GRADIENTS, DY, V, false, true                                                              \
    }

static const recipe forward = {1, 2, {SCORES, {OUTPUT, PROBABILITIES, V, false, false}}};
static const recipe to_scores = {2, 2, {BOTH_SCORES}};
static const recipe backward = {2,
                                5,
                                {BOTH_SCORES,
                                 {OUTPUT, SCORE_GRADIENTS, K, false, false},
                                 {OUTPUT + 1, SCORE_GRADIENTS, Q, true, false},
                                 {OUTPUT + 2, PROBABILITIES, DY, true, false}}};

typedef struct attention_plan {
    const recipe *recipe;
    int64_t heads_at_once;
    weft_scores scores;
    weft_product products[5];
} attention_plan;

static bool is_operand(int matrix) {
    return matrix < PRODUCTS || matrix >= OUTPUT;
}

/* [heads, rows, columns] */
static weft_shape shape_of(const weft_executor *executor, int matrix) {
    weft_shape keys = weft_shape_flat_kd(weft_in_shape(executor, K), 3);
    weft_shape shape = weft_shape_flat_kd(
        matrix >= OUTPUT ? weft_out_shape(executor, matrix - OUTPUT)
                         : weft_in_shape(executor, matrix < PRODUCTS ? matrix : Q),
        3);
    return WEFT_SHAPE(keys.dims[0], shape.dims[0] / keys.dims[0] * shape.dims[1],
                      is_operand(matrix) ? shape.dims[2] : keys.dims[1]);
}

/* Scores are in the type of the arithmetic, and the factors made of them in that of q. */
static weft_dtype dtype_of(const weft_executor *executor, int matrix) {
    if (matrix >= OUTPUT)
        return executor->outputs[matrix - OUTPUT].tensor.dtype;
    weft_dtype dtype = weft_in_dtype(executor, Q);
    return matrix == PRODUCTS || matrix == GRADIENTS ? weft_arithmetic_dtype(dtype) : dtype;
}

static bool is_needed(const weft_executor *executor, const formula *f) {
    return f->y < OUTPUT || weft_is_wanted(executor, f->y - OUTPUT);
}

static weft_status prepare_formula(const weft_executor *executor, weft_arena *arena,
                                   const formula *f, int64_t heads, weft_product *product) {
    weft_shape y = shape_of(executor, f->y), a = shape_of(executor, f->a);
    weft_shape b = shape_of(executor, f->b);
    weft_walk stack = {
        .count = heads,
        .sizes = {heads},
        .strides = {{y.dims[1] * y.dims[2], a.dims[1] * a.dims[2], b.dims[1] * b.dims[2]}}};
    product->matrices = (weft_matrices){.stack = stack,
                                        .m = y.dims[1],
                                        .n = y.dims[2],
                                        .k = a.dims[f->transpose_a ? 1 : 2],
                                        .transpose_a = f->transpose_a,
                                        .transpose_b = f->transpose_b,
                                        .result_rounded = dtype_of(executor, f->y) == WEFT_BF16};
    return weft_cuda_prepare_product(executor, arena, false, product);
}

static weft_scores describe_scores(const weft_executor *executor, const recipe *steps) {
    const weft_attention_attributes *attributes = executor->attributes;
    return (weft_scores){
        .rules = weft_cuda_score_rules(executor, weft_in_shape(executor, Q),
                                       shape_of(executor, K).dims[1]),
        .gradient_scale = steps == &backward ? attributes->scale : 1,
        .rounded = dtype_of(executor, steps == &to_scores ? OUTPUT : PROBABILITIES) == WEFT_BF16};
}

static weft_status prepare_recipe(weft_executor *executor, weft_arena *arena, const recipe *steps) {
    if (!weft_count_of(&executor->inputs[Q]))
        return NULL;
    attention_plan *plan;
    WEFT_TRY_NEW(arena, plan, 1);
    executor->state = plan;
    plan->recipe = steps;
    plan->scores = describe_scores(executor, steps);
    weft_shape scores = shape_of(executor, PRODUCTS);
    int64_t size = (int64_t)weft_dtype_size(dtype_of(executor, PRODUCTS));
    plan->heads_at_once =
        weft_cuda_round_size(executor, scores.dims[0], scores.dims[1] * scores.dims[2] * size);
    for (int i = 0; i < steps->count; i++)
        if (is_needed(executor, &steps->formulas[i]))
            WEFT_TRY(prepare_formula(executor, arena, &steps->formulas[i], plan->heads_at_once,
                                     &plan->products[i]));
    return weft_cuda_rehearse(executor, arena);
}

/* Where each matrix of the first head is. Those of scores are scratch, which all rounds share. */
static void find_memory(weft_executor *executor, const void **memory) {
    const attention_plan *plan = executor->state;
    weft_scratch scratch = {.executor = executor};
    weft_shape scores = shape_of(executor, PRODUCTS);
    int64_t count = plan->heads_at_once * scores.dims[1] * scores.dims[2];
    size_t size = weft_dtype_size(dtype_of(executor, PRODUCTS));
    for (int i = 0; i < executor->op->min_inputs; i++)
        memory[i] = weft_in(executor, i);
    for (int i = 0; i < plan->recipe->before; i++) {
        memory[PRODUCTS + i] = weft_cuda_take(&scratch, count, size);
        memory[PROBABILITIES + i] = plan->scores.rounded
                                        ? weft_cuda_take(&scratch, count, sizeof(uint16_t))
                                        : memory[PRODUCTS + i];
    }
    for (int i = 0; i < executor->output_count; i++)
        memory[OUTPUT + i] = weft_out(executor, i);
}

static void *matrix_at(const weft_executor *executor, const void *const *memory, int matrix,
                       int64_t head) {
    weft_shape shape = shape_of(executor, matrix);
    int64_t size = (int64_t)weft_dtype_size(dtype_of(executor, matrix));
    return weft_cuda_offset(memory[matrix],
                            is_operand(matrix) ? head * shape.dims[1] * shape.dims[2] * size : 0);
}

static weft_status multiply(const weft_executor *executor, const void *const *memory, int64_t head,
                            int first, int end) {
    const attention_plan *plan = executor->state;
    for (int i = first; i < end; i++) {
        const formula *f = &plan->recipe->formulas[i];
        if (is_needed(executor, f))
            WEFT_TRY(weft_cuda_multiply(executor, &plan->products[i],
                                        matrix_at(executor, memory, f->a, head),
                                        matrix_at(executor, memory, f->b, head), NULL,
                                        matrix_at(executor, memory, f->y, head)));
    }
    return NULL;
}

/* The last round goes back over a few heads, so that it is as large as the others. */
static weft_status run_attention(weft_executor *executor) {
    const attention_plan *plan = executor->state;
    const recipe *steps = plan->recipe;
    const void *memory[MATRICES] = {0};
    find_memory(executor, memory);
    weft_scores scores = plan->scores;
    weft_cuda_bind_score_rules(executor, &scores.rules);
    scores.products = (void *)memory[PRODUCTS];
    scores.gradients = (void *)memory[GRADIENTS];
    scores.probabilities = steps == &to_scores ? NULL : (void *)memory[PROBABILITIES];
    weft_shape shape = shape_of(executor, PRODUCTS);
    for (int64_t done = 0; done < shape.dims[0]; done += plan->heads_at_once) {
        int64_t head = weft_least(done, shape.dims[0] - plan->heads_at_once);
        scores.first_row = head * shape.dims[1];
        scores.score_gradients =
            matrix_at(executor, memory, steps == &to_scores ? OUTPUT : SCORE_GRADIENTS, head);
        WEFT_TRY(multiply(executor, memory, head, 0, steps->before));
        WEFT_TRY(weft_launch_weigh_keys(executor, weft_in_dtype(executor, Q), &scores,
                                        plan->heads_at_once * shape.dims[1],
                                        weft_cuda_lanes(shape.dims[2])));
        WEFT_TRY(multiply(executor, memory, head, steps->before, steps->count));
    }
    return NULL;
}

static weft_status prepare_forward(weft_executor *executor, weft_arena *arena) {
    return prepare_recipe(executor, arena, &forward);
}

static weft_status prepare_backward(weft_executor *executor, weft_arena *arena) {
    return prepare_recipe(executor, arena, &backward);
}

static weft_status prepare_to_scores(weft_executor *executor, weft_arena *arena) {
    return prepare_recipe(executor, arena, &to_scores);
}

/* All factors have one type, which is bfloat16 if a result's is. The mask is not rounded. */
static bool attention_supports(const weft_executor *executor) {
    weft_dtype dtype = weft_in_dtype(executor, Q);
    bool fits = dtype != WEFT_F16;
    for (int i = K; i < executor->op->min_inputs; i++)
        fits = fits &&
               weft_in_dtype(executor, i) == (i == MASK ? weft_arithmetic_dtype(dtype) : dtype);
    for (int i = 0; i < executor->output_count; i++)
        fits = fits && (dtype == WEFT_BF16 || !weft_is_bf16(&executor->outputs[i]));
    return fits;
}

#define ATTENTION .takes_bf16 = true, .supports = attention_supports, .run = run_attention

const weft_named_kernel weft_cuda_attention[] = {
    {"attention", {ATTENTION, .prepare = prepare_forward}},
    {"attention_grad", {ATTENTION, .prepare = prepare_backward}},
    {"attention_grad_scores", {ATTENTION, .prepare = prepare_to_scores}},
    {0},
};
