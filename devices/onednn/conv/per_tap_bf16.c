/* Convolution of small images in bfloat16, as one of oneDNN's products for each tap; see taps.h.
 * Images are channels-last, and weights [taps, C, O] in all three passes. In training each tap's
 * weights are rounded just before their product, which then finds them in the cache. */
#include <string.h>

#include "core/vectorized.h"
#include "devices/onednn/conv/taps.h"
#include "graph/offsets.h"

/* One of the back end's kernels, on matrices. */
typedef struct part {
    weft_executor executor;
    weft_operand operands[3];
} part;

typedef struct tap_plan {
    weft_taps taps;
    weft_matmul_attributes attributes;
    part *products[WEFT_MOST_POSITIONS + 1]; /* by a tap's count */
    part *rounding;                          /* NULL unless the weights come in float32 */
    /* Offsets in scratch space, after what the parts need: a matrix for each side, with a row for
     * each sample and position of a tap; and a tap's rounded weights. */
    size_t matrices[2], rounded_weights;
} tap_plan;

static bool supports(const weft_executor *executor) {
    return weft_onednn_rounds(executor) && weft_conv_suits_taps(executor);
}

static dnnl_data_type_t type_of(const weft_executor *executor, const weft_operand *operand) {
    bool unprepacked_weights =
        operand == weft_conv_roles_of(executor).weights && !operand->may_prepack;
    return operand == executor->outputs || unprepacked_weights ? dnnl_f32 : dnnl_bf16;
}

static weft_status set_layouts(weft_executor *executor, weft_arena *arena) {
    for (weft_side side = WEFT_X; side <= WEFT_Y; side++) {
        weft_operand *images = weft_conv_side(executor, side);
        weft_onednn_format format =
            weft_onednn_channels_last(arena, type_of(executor, images), &images->tensor.shape);
        WEFT_TRY_POINTER(format);
        WEFT_TRY(weft_onednn_set_layout(executor->context, images, format));
    }
    weft_operand *weights = weft_conv_roles_of(executor).weights;
    const weft_shape *shape = &weights->tensor.shape;
    int order[WEFT_MAX_RANK];
    for (int i = 0; i < shape->rank; i++)
        order[i] = i + 2 < shape->rank ? i + 2 : shape->rank - 1 - i;
    weft_onednn_format format =
        weft_onednn_dense_as(arena, type_of(executor, weights), shape, order);
    WEFT_TRY_POINTER(format);
    return weft_onednn_set_layout(executor->context, weights, format);
}

/* The last of the operands is its output. */
static weft_status prepare_part(weft_executor *executor, weft_arena *arena,
                                const weft_onednn_kernel *kernel, part *made, int inputs) {
    made->executor = (weft_executor){.op = kernel->def.op,
                                     .attributes = &((tap_plan *)executor->state)->attributes,
                                     .inputs = made->operands,
                                     .outputs = made->operands + inputs,
                                     .input_count = inputs,
                                     .output_count = 1,
                                     .kernel = &kernel->def,
                                     .context = executor->context};
    WEFT_TRY(weft_onednn_prepare(&made->executor, arena));
    if (executor->scratch_bytes < made->executor.scratch_bytes)
        executor->scratch_bytes = made->executor.scratch_bytes;
    return NULL;
}

static weft_status run_part(const weft_executor *executor, part *p, void *const data[3]) {
    for (int i = 0; i < WEFT_COUNT_OF(p->operands); i++)
        p->operands[i].tensor.data = data[i];
    p->executor.scratch = executor->scratch;
    return weft_onednn_run(&p->executor);
}

/* y = x w, or dx = dy w', or dw = x' dy: the convolution's own operands, in their order. */
static weft_status prepare_product(weft_executor *executor, weft_arena *arena, int64_t count) {
    tap_plan *plan = executor->state;
    const int64_t rows = plan->taps.samples * count, *channels = plan->taps.channels;
    const weft_operand *operands[] = {executor->inputs, executor->inputs + 1, executor->outputs};
    part *p;
    WEFT_TRY_NEW(arena, p, 1);
    for (int i = 0; i < 3; i++) {
        weft_side side = operands[i] == weft_conv_side(executor, WEFT_X) ? WEFT_X : WEFT_Y;
        p->operands[i].tensor.shape = operands[i] == weft_conv_roles_of(executor).weights
                                          ? WEFT_SHAPE(channels[WEFT_X], channels[WEFT_Y])
                                          : WEFT_SHAPE(rows, channels[side]);
        p->operands[i].tensor.dtype = WEFT_F32;
    }
    plan->products[count] = p;
    WEFT_TRY(prepare_part(executor, arena, &weft_onednn_rounded_matmul, p, 2));
    if (plan->rounding || type_of(executor, operands[1]) == dnnl_bf16)
        return NULL;
    WEFT_TRY_NEW(arena, plan->rounding, 1);
    plan->rounding->operands[0].tensor = p->operands[1].tensor;
    plan->rounding->operands[1] = p->operands[1];
    return prepare_part(executor, arena, &weft_onednn_reorder, plan->rounding, 1);
}

static size_t take_scratch(weft_executor *executor, size_t bytes) {
    size_t offset = executor->scratch_bytes + -executor->scratch_bytes % WEFT_BUFFER_ALIGNMENT;
    executor->scratch_bytes = offset + bytes;
    return offset;
}

static weft_status prepare(weft_executor *executor, weft_arena *arena) {
    tap_plan *plan;
    WEFT_TRY_NEW(arena, plan, 1);
    executor->state = plan;
    executor->scratch_bytes = 0;
    plan->attributes = (weft_matmul_attributes){executor->op == &weft_op_conv_grad_weights,
                                                executor->op == &weft_op_conv_grad_input};
    const weft_taps *taps = &plan->taps;
    WEFT_TRY(weft_conv_list_taps(executor, arena, &plan->taps));
    for (const weft_tap *tap = taps->list; tap < taps->list + taps->count; tap++)
        if (tap->count && !plan->products[tap->count])
            WEFT_TRY(prepare_product(executor, arena, tap->count));
    for (weft_side side = WEFT_X; side <= WEFT_Y; side++) {
        int64_t elements = taps->samples * taps->area[WEFT_Y] * taps->channels[side];
        plan->matrices[side] = take_scratch(executor, (size_t)elements * sizeof(float));
    }
    if (plan->rounding)
        plan->rounded_weights =
            take_scratch(executor, weft_operand_bytes(&plan->rounding->operands[1]));
    return set_layouts(executor, arena);
}

static weft_status multiply(const weft_executor *executor, const weft_tap *tap, void *a, void *b,
                            void *result) {
    const tap_plan *plan = executor->state;
    if (plan->rounding) {
        void *rounded = (char *)executor->scratch + plan->rounded_weights;
        WEFT_TRY(run_part(executor, plan->rounding, (void *[]){b, rounded, NULL}));
        b = rounded;
    }
    return run_part(executor, plan->products[tap->count], (void *[]){a, b, result});
}

static void *matrix_of(const weft_executor *executor, weft_side side) {
    return (char *)executor->scratch + ((tap_plan *)executor->state)->matrices[side];
}

/* The rows of an input that a tap joins. All its positions, which rise, are the input itself. */
static void *gather(const weft_executor *executor, const weft_tap *tap, weft_side side) {
    const weft_taps *taps = &((tap_plan *)executor->state)->taps;
    int64_t width = taps->channels[side];
    weft_bf16 *images = weft_conv_side(executor, side)->tensor.data;
    weft_bf16 *matrix = matrix_of(executor, side);
    if (tap->count == taps->area[side])
        return images;
#pragma omp parallel for num_threads(executor->threads)
    for (int64_t sample = 0; sample < taps->samples; sample++)
        for (int64_t i = 0; i < tap->count; i++)
            memcpy(matrix + (sample * tap->count + i) * width,
                   images + (sample * taps->area[side] + tap->positions[side][i]) * width,
                   (size_t)width * sizeof *matrix);
    return matrix;
}

WEFT_VECTORIZED static void add_rows(float *image, const int64_t *positions, int64_t count,
                                     const float *rows, int64_t width) {
    for (int64_t i = 0; i < count; i++) {
#pragma omp simd
        for (int64_t channel = 0; channel < width; channel++)
            image[positions[i] * width + channel] += rows[i * width + channel];
    }
}

/* y from x, or dx from dy. */
static weft_status run_images(weft_executor *executor) {
    const weft_taps *taps = &((tap_plan *)executor->state)->taps;
    weft_side from = executor->op == &weft_op_conv ? WEFT_X : WEFT_Y;
    weft_side to = from == WEFT_X ? WEFT_Y : WEFT_X;
    int64_t width = taps->channels[to];
    float *result = executor->outputs[0].tensor.data, *matrix = matrix_of(executor, to);
    if (executor->input_count == 3)
        for (int64_t row = 0; row < taps->samples * taps->area[to]; row++)
            memcpy(result + row * width, executor->inputs[2].tensor.data,
                   (size_t)width * sizeof *result);
    else
        memset(result, 0, weft_operand_bytes(executor->outputs));

    char *weights = executor->inputs[1].tensor.data;
    size_t tap_bytes = weft_operand_bytes(&executor->inputs[1]) / (size_t)taps->count;
    for (const weft_tap *tap = taps->list; tap < taps->list + taps->count;
         tap++, weights += tap_bytes) {
        if (tap->count == 0)
            continue;
        WEFT_TRY(multiply(executor, tap, gather(executor, tap, from), weights, matrix));
#pragma omp parallel for num_threads(executor->threads)
        for (int64_t sample = 0; sample < taps->samples; sample++)
            add_rows(result + sample * taps->area[to] * width, tap->positions[to], tap->count,
                     matrix + sample * tap->count * width, width);
    }
    return NULL;
}

/* A bfloat16 is the upper half of a float32. */
WEFT_VECTORIZED static void sum_rows(const weft_bf16 *matrix, int64_t rows, int64_t width,
                                     float *sums) {
    memset(sums, 0, (size_t)width * sizeof *sums);
    for (int64_t row = 0; row < rows; row++) {
#pragma omp simd
        for (int64_t column = 0; column < width; column++) {
            uint32_t bits = (uint32_t)matrix[row * width + column].bits << 16;
            float term;
            memcpy(&term, &bits, sizeof term);
            sums[column] += term;
        }
    }
}

static weft_status run_weights(weft_executor *executor) {
    const weft_taps *taps = &((tap_plan *)executor->state)->taps;
    int64_t size = taps->channels[WEFT_X] * taps->channels[WEFT_Y];
    if (executor->outputs[1].request != WEFT_SKIP)
        sum_rows(executor->inputs[1].tensor.data, taps->samples * taps->area[WEFT_Y],
                 taps->channels[WEFT_Y], executor->outputs[1].tensor.data);
    for (int64_t i = 0; i < taps->count && executor->outputs[0].request != WEFT_SKIP; i++) {
        const weft_tap *tap = &taps->list[i];
        float *gradient = (float *)executor->outputs[0].tensor.data + i * size;
        if (tap->count == 0)
            memset(gradient, 0, (size_t)size * sizeof *gradient);
        else
            WEFT_TRY(multiply(executor, tap, gather(executor, tap, WEFT_X),
                              gather(executor, tap, WEFT_Y), gradient));
    }
    return NULL;
}

const weft_kernel_def weft_onednn_rounded_conv = WEFT_OWN_CONV(conv, .run = run_images);
const weft_kernel_def weft_onednn_rounded_conv_grad_input =
    WEFT_OWN_CONV(conv_grad_input, .run = run_images);
const weft_kernel_def weft_onednn_rounded_conv_grad_weights =
    WEFT_OWN_CONV(conv_grad_weights, .run = run_weights);
