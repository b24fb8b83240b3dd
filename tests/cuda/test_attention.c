/* cuDNN's fused attention against the CPU's in float64: on a GPU, or on the stand-in. A form that
 * cuDNN declines fails. With an argument, only the cases whose names match that pattern run. */
#include <math.h>

#include "core/random.h"
#include "ops/fused/views.h"
#include "tests/devices/interpreter.h"

#define TOLERANCE 2e-2
#define LOWEST (-0x1.fffffep127)
#define CAUSAL WEFT_ATTENTION_CAUSAL

enum {
    Q,
    K,
    V,
    MASK,
    DY,
    Y,
};

/* What a mask does, to sample 0, 1 and 2. */
typedef enum mask_kind {
    NO_MASK,
    PADDING,    /* of keys: none is hidden, a third is, and all but two are */
    SCATTERED,  /* of keys: the first third is hidden, every third is, and all are */
    BY_HEAD,    /* a bias [1, H, M, N] */
    BY_SAMPLE,  /* a bias [B, 1, M, N], which hides every fifth row whole */
    BY_QUERY,   /* [1, 1, M, 1], likewise */
    SHARED_KEYS /* a bias [1, 1, 1, N], which hides the last third */
} mask_kind;

typedef struct form {
    const char *name;
    int64_t samples, heads, key_heads, queries, keys, depth, width;
    int64_t options, diagonal;
    mask_kind mask;
    double fill; /* of what the mask hides, and of the future */
    double ratio;
    bool packed; /* q, k and v are parts of one projection, and so are their gradients */
    bool wide;   /* the results are float32 */
    bool replicated, skips_dk, large;
    bool poisoned;      /* the first element of k is NaN */
    const char *memory; /* of the stand-in, so little that there are rounds */
} form;

// clang-format off
static const form forms[] = {
    {"planned: a decoder", 2, 2, 2, 40, 40, 64, 64, CAUSAL, .fill = -INFINITY, .packed = true},
    {"planned: all at once", 3, 4, 2, 37, 45, 16, 24, CAUSAL, 8, SCATTERED, .fill = LOWEST, .ratio = 0.25,
     .replicated = true, .memory = "1000000"},
    {"grouped heads", 2, 6, 2, 33, 33, 128, 128, CAUSAL, .fill = LOWEST},
    {"one head of keys", 2, 3, 1, 20, 20, 8, 8, .packed = true},
    {"more queries than keys", 1, 2, 2, 50, 19, 8, 16, CAUSAL, .fill = -INFINITY},
    {"one query", 2, 2, 2, 1, 30, 8, 8, CAUSAL, 29, .fill = -INFINITY},
    {"padding", 3, 2, 2, 20, 300, 64, 64, .mask = PADDING, .fill = LOWEST},
    {"padding of a decoder", 3, 2, 1, 35, 35, 8, 8, CAUSAL, 0, PADDING, .fill = -INFINITY, .packed = true},
    {"holes", 3, 2, 2, 9, 420, 8, 8, .mask = SCATTERED, .fill = LOWEST},
    {"holes of a mild fill", 3, 2, 2, 9, 21, 8, 8, .mask = SCATTERED, .fill = -1e4},
    {"holes that replace", 3, 2, 2, 21, 21, 8, 8, CAUSAL | WEFT_ATTENTION_FINITE_FILL, 0, SCATTERED, .fill = -1e9},
    {"holes and a future that add", 3, 2, 2, 21, 21, 8, 8, CAUSAL | WEFT_ATTENTION_ADDS_FUTURE, 0, SCATTERED, .fill = -0x1p126},
    {"blind rows are NaN", 3, 2, 2, 9, 21, 8, 8, .mask = SCATTERED, .fill = -INFINITY},
    {"blind rows are guarded", 3, 2, 2, 21, 21, 8, 8, CAUSAL | WEFT_ATTENTION_GUARDED, 0, SCATTERED, .fill = -INFINITY},
    {"blind rows are zeros", 3, 2, 2, 21, 21, 8, 8, WEFT_ATTENTION_ZEROS_IF_BLIND, 0, BY_SAMPLE, .fill = -INFINITY},
    {"a NaN shows", 3, 2, 2, 9, 21, 8, 8, WEFT_ATTENTION_ZEROS_IF_BLIND, 0, PADDING, .fill = -INFINITY, .poisoned = true},
    {"a bias by head", 2, 4, 2, 27, 27, 8, 8, CAUSAL, 0, BY_HEAD, .fill = -INFINITY},
    {"a bias by sample", 3, 2, 2, 13, 270, 8, 8, .mask = BY_SAMPLE, .fill = LOWEST},
    {"a bias by query", 2, 2, 2, 13, 11, 8, 8, .mask = BY_QUERY, .fill = LOWEST},
    {"a bias of keys", 2, 2, 2, 13, 22, 8, 8, .mask = SHARED_KEYS, .fill = LOWEST},
    {"dropout", 2, 2, 2, 24, 264, 16, 16, .ratio = 0.5},
    {"rounds of samples", 5, 1, 1, 27, 27, 8, 8, 0, 0, PADDING, .fill = LOWEST, .ratio = 0.25, .memory = "1000000"},
    {"rounds of heads", 2, 5, 5, 27, 27, 8, 8, 0, 0, BY_HEAD, .ratio = 0.25, .memory = "1000000"},
    {"results in float32", 3, 2, 2, 12, 12, 8, 8, 0, 0, SCATTERED, .fill = LOWEST, .wide = true},
    {"a skipped gradient", 3, 2, 2, 12, 12, 8, 8, 0, 0, SCATTERED, .fill = LOWEST, .skips_dk = true},
    {"large: many tiles", 3, 8, 2, 700, 700, 128, 128, CAUSAL, 0, SCATTERED, .fill = LOWEST, .large = true},
    {"large: rounds", 3, 2, 2, 5801, 5801, 8, 8, CAUSAL, 0, PADDING, .fill = -INFINITY, .ratio = 0.1,
     .replicated = true, .large = true},
};
// clang-format on

static double draw(uint64_t stream, int64_t index) {
    return 2 * (double)weft_random_uniform(stream, (uint64_t)index) - 1;
}

static bool hides(const form *f, int64_t sample, int64_t query, int64_t key) {
    int64_t third = f->keys / 3, which = sample % 3;
    if (f->mask == PADDING)
        return key >= (which == 0 ? f->keys : which == 1 ? 2 * third : 2);
    if (f->mask == SCATTERED)
        return which == 0 ? key < third : which == 2 || key % 3 == 1;
    if (f->mask == SHARED_KEYS)
        return key >= 2 * third;
    return (f->mask == BY_SAMPLE || f->mask == BY_QUERY) && query % 5 == 2;
}

static weft_operand make_mask(machine *m, const form *f) {
    bool by_sample = f->mask == PADDING || f->mask == SCATTERED || f->mask == BY_SAMPLE;
    bool by_query = f->mask == BY_HEAD || f->mask == BY_SAMPLE || f->mask == BY_QUERY;
    weft_shape shape = WEFT_SHAPE(by_sample ? f->samples : 1, f->mask == BY_HEAD ? f->heads : 1,
                                  by_query ? f->queries : 1,
                                  f->mask == NO_MASK || f->mask == BY_QUERY ? 1 : f->keys);
    int64_t count = weft_shape_count(&shape), *dims = shape.dims;
    double *numbers = machine_alloc(m, count, sizeof *numbers);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = hides(f, i / (count / dims[0]), i / dims[3] % dims[2], i % dims[3]) ? f->fill
                     : f->mask >= BY_HEAD ? round(16 * draw(MASK, i)) / 8
                                          : 0;
    return from_doubles(m, WEFT_F32, shape, numbers);
}

static weft_operand random_tensor(machine *m, uint64_t stream, weft_shape shape) {
    double *numbers = machine_alloc(m, weft_shape_count(&shape), sizeof *numbers);
    for (int64_t i = 0; i < weft_shape_count(&shape); i++)
        numbers[i] = draw(stream, i);
    return from_doubles(m, WEFT_BF16, shape, numbers);
}

/* Some heads of a tensor [samples, positions, heads, channels]. */
static weft_view heads_of(int operand, const weft_operand *x, int64_t first, int64_t count) {
    const int64_t *d = x->tensor.shape.dims;
    return (weft_view){operand,
                       4,
                       {d[0], count, d[1], d[3]},
                       first * d[3],
                       {d[1] * d[2] * d[3], d[3], d[2] * d[3], 1}};
}

/* In float64. */
static weft_operand gather(machine *m, const weft_operand *operands, const weft_view *view) {
    const double *all = to_doubles(m, &operands[view->operand]);
    weft_shape shape = WEFT_SHAPE(view->dims[0], view->dims[1], view->dims[2], view->dims[3]);
    double *numbers = machine_alloc(m, weft_shape_count(&shape), sizeof *numbers);
    for (int64_t i = 0; i < weft_shape_count(&shape); i++) {
        int64_t at = view->start;
        for (int64_t axis = 3, rest = i; axis >= 0; rest /= view->dims[axis--])
            at += rest % view->dims[axis] * view->strides[axis];
        numbers[i] = all[at];
    }
    return from_doubles(m, WEFT_F64, shape, numbers);
}

typedef struct problem {
    const form *form;
    machine *gpu, *host;
    weft_attention_views views; /* of the backward pass */
    weft_operand inputs[DY + 1], key;
} problem;

/* Dropout's share is that of a second rank of two. */
static weft_attention_attributes attributes_of(const form *f) {
    int64_t scores = f->samples * f->heads * f->queries * f->keys;
    return (weft_attention_attributes){
        .scale = 4 / sqrt((double)f->depth),
        .options = f->options | (f->mask == NO_MASK ? WEFT_ATTENTION_UNMASKED : 0),
        .diagonal = f->diagonal,
        .future_mask = f->options & CAUSAL ? f->fill : 0,
        .ratio = f->ratio,
        .gain = 1 / (1 - f->ratio),
        .random = {5, {1, 2 * scores, 1, scores, scores, scores}}};
}

static problem pose(const form *f) {
    if (f->memory)
        setenv("STAND_IN_MEMORY", f->memory, 1);
    problem p = {f, open_gpu_machine((weft_gpu_options){0}), open_machine(f->large ? 8 : 1, true),
                 .views = {attributes_of(f), .replicated = f->replicated}};
    machine *m = p.host;
    for (int i = Q, first = 0; i <= V; i++) {
        int64_t heads = i == Q ? f->heads : f->key_heads;
        weft_shape shape = WEFT_SHAPE(f->samples, i == Q ? f->queries : f->keys,
                                      f->packed ? f->heads + 2 * f->key_heads : heads,
                                      i == V ? f->width : f->depth);
        p.inputs[i] = f->packed && i > Q ? p.inputs[Q] : random_tensor(m, (uint64_t)i, shape);
        p.views.inputs[i] = p.views.outputs[i] = heads_of(i, &p.inputs[i], first, heads);
        p.views.outputs[i].operand = f->packed ? 0 : i;
        first += f->packed ? (int)heads : 0;
    }
    if (f->poisoned)
        weft_convert(p.inputs[K].tensor.data, WEFT_BF16, &(double){NAN}, WEFT_F64, 1);
    p.inputs[MASK] = make_mask(m, f);
    p.inputs[DY] = random_tensor(m, DY, WEFT_SHAPE(f->samples, f->queries, f->heads, f->width));
    p.views.inputs[MASK] = weft_whole_view(MASK, &p.inputs[MASK].tensor.shape);
    for (int i = DY; i <= Y; i++)
        p.views.inputs[i] = heads_of(i, &p.inputs[DY], 0, f->heads);
    p.key = from_doubles(m, WEFT_U64, (weft_shape){0}, &(double){77});
    return p;
}

static void close_problem(problem *p) {
    close_machine(p->gpu);
    close_machine(p->host);
    unsetenv("STAND_IN_MEMORY");
}

static weft_operand result_like(const weft_operand *x, weft_dtype dtype) {
    return (weft_operand){.tensor = {.dtype = dtype, .shape = x->tensor.shape}};
}

static weft_operand statistics_of(const form *f) {
    weft_shape shape = WEFT_SHAPE(f->samples, f->heads, f->queries, 1);
    return (weft_operand){.tensor = {.dtype = WEFT_F32, .shape = shape}};
}

/* Runs an op on `inputs` and dropout's key, and gives `outputs` their data. */
static void run(machine *m, const problem *p, const weft_op_def *op, const void *attributes,
                const weft_operand *inputs, weft_operand *outputs, int output_count) {
    weft_operand given[8], taken[8];
    memcpy(given, inputs, (size_t)op->min_inputs * sizeof *inputs);
    given[op->min_inputs] = p->key;
    int count = op->min_inputs + (p->form->ratio > 0);
    for (int i = 0; i < count; i++)
        taken[i] = result_like(&given[i], given[i].tensor.dtype);
    weft_executor executor = {op, attributes, taken, outputs, count, .output_count = output_count};
    if (!weft_device_supports(&m->device, &executor))
        give_up(
            "cuDNN declined %s; CUDNN_FRONTEND_LOG_INFO=1 CUDNN_FRONTEND_LOG_FILE=stderr says why",
            op->name);
    assert_ok(weft_device_attach(&m->device, &executor, &m->arena));
    assert_ok(try_executor(m, &executor, given, 0));
}

/* y, dq, dk and dv by the CPU. */
static void solve_on_host(const problem *p, weft_operand *results) {
    weft_operand inputs[DY + 1];
    for (int i = Q; i <= DY; i++)
        inputs[i] = gather(p->host, p->inputs, &p->views.inputs[i]);
    for (int i = 0; i < 4; i++)
        results[i] = result_like(&inputs[i ? i - 1 : DY], WEFT_F64);
    run(p->host, p, &weft_op_attention, &p->views.attention, inputs, results, 1);
    run(p->host, p, &weft_op_attention_grad, &p->views.attention, inputs, results + 1, 3);
}

/* The same by the GPU, and then the y of inference. */
static void solve_on_gpu(const problem *p, weft_operand *results) {
    const form *f = p->form;
    weft_dtype dtype = f->wide ? WEFT_F32 : WEFT_BF16;
    weft_attention_views forward = p->views;
    forward.outputs[0] = heads_of(0, &p->inputs[DY], 0, f->heads);
    weft_operand inputs[Y + 2], gradients[3], inferred = result_like(&p->inputs[DY], dtype);
    memcpy(inputs, p->inputs, sizeof p->inputs);
    inputs[Y] = inferred;
    inputs[Y + 1] = statistics_of(f);
    for (int i = Q; i <= V; i++)
        gradients[i] = result_like(&inputs[i], dtype);
    gradients[K].request = f->skips_dk ? WEFT_SKIP : WEFT_WRITE;
    run(p->gpu, p, &weft_op_flash_attention, &forward, inputs, inputs + Y, 2);
    run(p->gpu, p, &weft_op_flash_attention_grad, &p->views, inputs, gradients, f->packed ? 1 : 3);
    run(p->gpu, p, &weft_op_attention_in_views, &forward, inputs, &inferred, 1);
    results[0] = gather(p->host, inputs + Y, forward.outputs);
    for (int i = Q; i <= V; i++)
        if (i != K || !f->skips_dk)
            results[1 + i] = gather(p->host, gradients, &p->views.outputs[i]);
    results[4] = gather(p->host, &inferred, forward.outputs);
}

/* Sample by sample, since their gradients differ in size. Where a sample's y has a NaN, which
 * elements of its gradients are NaN depends on the tiles. */
static void agrees_with_the_cpu(void **state) {
    static const char *const names[] = {"y", "dq", "dk", "dv", "y in inference"};
    problem p = pose(*state);
    weft_operand found[5] = {0}, expected[4];
    solve_on_gpu(&p, found);
    solve_on_host(&p, expected);
    int64_t samples = p.form->samples;
    for (int64_t sample = 0; sample < samples; sample++) {
        bool has_nan = false;
        for (int i = 0; i < WEFT_COUNT_OF(found); i++) {
            int64_t count = count_of(&expected[i % 4]) / samples;
            const double *wanted = (double *)expected[i % 4].tensor.data + sample * count;
            has_nan = has_nan || (i == 0 && isnan(wanted[0]));
            if (found[i].tensor.data && (!has_nan || i % 4 == 0))
                assert_close(names[i], (double *)found[i].tensor.data + sample * count, wanted,
                             count, TOLERANCE);
        }
    }
    close_problem(&p);
}

/* With many tiles of keys, whose terms of dq a GPU would otherwise add in any order. */
static void bits_repeat_on_request(void **state) {
    (void)state;
    setenv("WEFT_DETERMINISTIC", "1", 1);
    problem p = pose(&(form){"", 1, 2, 1, 70, 1100, 16, 16, .wide = true});
    weft_operand first[5], second[5];
    solve_on_gpu(&p, first);
    solve_on_gpu(&p, second);
    unsetenv("WEFT_DETERMINISTIC");
    for (int i = 0; i < WEFT_COUNT_OF(first); i++)
        assert_memory_equal(first[i].tensor.data, second[i].tensor.data,
                            weft_operand_bytes(&first[i]));
    close_problem(&p);
}

/* `operands` has room for the inputs, dropout's key and the gradients. */
static weft_executor backward_of(const problem *p, weft_operand *operands) {
    const form *f = p->form;
    weft_operand *gradients = operands + Y + 3;
    for (int i = Q; i <= Y; i++) {
        const weft_operand *x = &p->inputs[i == Y ? DY : i];
        operands[i] = result_like(x, x->tensor.dtype);
    }
    operands[Y + 1] = statistics_of(f);
    operands[Y + 2] = result_like(&p->key, WEFT_U64);
    memcpy(gradients, operands, 3 * sizeof *operands);
    return (weft_executor){&weft_op_flash_attention_grad, &p->views,        operands, gradients,
                           Y + 2 + (f->ratio > 0),        .output_count = 3};
}

static size_t backward_scratch(bool replicated, const char *asked) {
    const form f = {"", 1, 1, 1, 512, 512, 8, 8, .replicated = replicated};
    problem p = pose(&f);
    weft_operand operands[Y + 6];
    weft_executor executor = backward_of(&p, operands);
    setenv("WEFT_DETERMINISTIC", asked, 1);
    assert_ok(weft_device_attach(&p.gpu->device, &executor, &p.gpu->arena));
    unsetenv("WEFT_DETERMINISTIC");
    close_problem(&p);
    return executor.scratch_bytes;
}

static void only_the_deterministic_pass_stores_scores(void **state) {
    (void)state;
    size_t scores = (size_t)512 * 512 * sizeof(uint16_t);
    assert_true(backward_scratch(false, "0") < scores);
    assert_true(backward_scratch(false, "1") >= scores);
    assert_true(backward_scratch(true, "") >= scores);
}

static bool supports(const form *f) {
    problem p = pose(f);
    weft_operand operands[Y + 6];
    weft_executor executor = backward_of(&p, operands);
    bool supported = weft_device_supports(&p.gpu->device, &executor);
    close_problem(&p);
    return supported;
}

static void what_cudnn_cannot_take_is_declined(void **state) {
    (void)state;
    assert_true(supports(&(form){"", 1, 2, 1, 4, .keys = 4, 8, 8}));
    assert_false(supports(&(form){"odd channels", 1, 2, 1, 4, .keys = 4, 12, 12}));
    assert_false(supports(&(form){"many channels", 1, 2, 1, 4, .keys = 4, 264, 264}));
    assert_false(supports(&(form){"one key", 1, 2, 1, 4, .keys = 1, 8, 8}));
    assert_false(supports(&(form){"one causal query", 1, 2, 1, 1, .keys = 4, 8, 8, CAUSAL}));
    assert_false(supports(&(form){"all dropped", 1, 2, 1, 4, 4, 8, 8, .ratio = 1}));
}

static bool is_on_stand_in(void) {
    const char *module = getenv("WEFT_CUDA_MODULE");
    return module && strstr(module, "stand_in");
}

int main(int argc, char **argv) {
    struct CMUnitTest tests[WEFT_COUNT_OF(forms) + 3] = {
        cmocka_unit_test(bits_repeat_on_request),
        cmocka_unit_test(what_cudnn_cannot_take_is_declined),
        cmocka_unit_test(only_the_deterministic_pass_stores_scores)};
    size_t count = 3;
    for (const form *f = forms; f < forms + WEFT_COUNT_OF(forms); f++)
        if (!f->large || !is_on_stand_in())
            tests[count++] =
                (struct CMUnitTest){f->name, agrees_with_the_cpu, .initial_state = (void *)f};
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return _cmocka_run_group_tests("fused attention", tests, count, NULL, NULL) != 0;
}
