/* Convolution of small images in bfloat16, as one of oneDNN's products for each tap; see taps.h.
 * Images are channels-last, and weights [taps, C, O] in all three passes. The taps' terms are added
 * in float32, and the result is rounded once. */
#include <string.h>

#include "core/vectorized.h"
#include "devices/cpu/support/tile.h"
#include "devices/onednn/conv/taps.h"
#include "graph/offsets.h"

/* The back end's matmul kernel, prepared for one tap's matrices. */
typedef struct product {
    weft_executor executor;
    weft_operand operands[3];
} product;

typedef struct tap_plan {
    weft_taps taps;
    weft_matmul_attributes attributes;
    product *products[WEFT_MOST_POSITIONS + 1]; /* by a tap's count of positions */
    /* Offsets in scratch space, after what the products need: a matrix for each side, with a row
     * for each sample and position of a tap; and the float32 sums of a result in bfloat16. */
    size_t matrices[2], sums;
} tap_plan;

static bool supports(const weft_executor *executor) {
    uint32_t outputs = executor->op == &weft_op_conv_grad_weights ? 0 : 1 << 0;
    return weft_is_bf16(&executor->inputs[0]) && weft_is_bf16(&executor->inputs[1]) &&
           weft_cpu_bf16_only_in(executor, 1 << 0 | 1 << 1, outputs) && weft_onednn_has_bf16() &&
           weft_conv_suits_taps(executor);
}

static weft_status set_layouts(weft_executor *executor, weft_arena *arena) {
    WEFT_TRY(weft_conv_set_channels_last(executor, arena));
    weft_operand *weights = weft_conv_roles_of(executor).weights;
    const weft_shape *shape = &weights->tensor.shape;
    int order[WEFT_MAX_RANK];
    for (int i = 0; i < shape->rank; i++)
        order[i] = i + 2 < shape->rank ? i + 2 : shape->rank - 1 - i;
    weft_onednn_format format =
        weft_onednn_dense(arena, weft_onednn_type_of(weights), shape, order);
    WEFT_TRY_POINTER(format);
    return weft_onednn_set_layout(executor->context, weights, format);
}

/* y = x w, or dx = dy w', or dw = x' dy: the convolution's own operands, in their order. */
static weft_status prepare_product(weft_executor *executor, weft_arena *arena, int64_t count) {
    tap_plan *plan = executor->state;
    const int64_t rows = plan->taps.samples * count, *channels = plan->taps.channels;
    const weft_operand *operands[] = {executor->inputs, executor->inputs + 1, executor->outputs};
    product *p;
    WEFT_TRY_NEW(arena, p, 1);
    for (int i = 0; i < 3; i++) {
        weft_side side = operands[i] == weft_conv_side(executor, WEFT_X) ? WEFT_X : WEFT_Y;
        p->operands[i].tensor.shape = operands[i] == weft_conv_roles_of(executor).weights
                                          ? WEFT_SHAPE(channels[WEFT_X], channels[WEFT_Y])
                                          : WEFT_SHAPE(rows, channels[side]);
        p->operands[i].tensor.dtype = i < 2 ? WEFT_BF16 : WEFT_F32;
    }
    plan->products[count] = p;
    p->executor = (weft_executor){.op = &weft_op_matmul,
                                  .attributes = &plan->attributes,
                                  .inputs = p->operands,
                                  .outputs = p->operands + 2,
                                  .input_count = 2,
                                  .output_count = 1,
                                  .kernel = &weft_onednn_matmul.def,
                                  .context = executor->context};
    WEFT_TRY(weft_onednn_prepare(&p->executor, arena));
    if (executor->scratch_bytes < p->executor.scratch_bytes)
        executor->scratch_bytes = p->executor.scratch_bytes;
    return NULL;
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
    if (weft_is_bf16(executor->outputs))
        plan->sums = take_scratch(executor, (size_t)weft_shape_count(weft_out_shape(executor, 0)) *
                                                sizeof(float));
    return set_layouts(executor, arena);
}

static weft_status multiply(const weft_executor *executor, const weft_tap *tap, void *a, void *b,
                            void *result) {
    product *p = ((const tap_plan *)executor->state)->products[tap->count];
    p->operands[0].tensor.data = a;
    p->operands[1].tensor.data = b;
    p->operands[2].tensor.data = result;
    p->executor.scratch = executor->scratch;
    return weft_onednn_run(&p->executor);
}

static void *matrix_of(const weft_executor *executor, weft_side side) {
    return (char *)executor->scratch + ((tap_plan *)executor->state)->matrices[side];
}

/* The rows of an input that a tap joins. A tap that joins every position needs no copy. */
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

/* Starts each of the result's rows at the bias, plus what the row holds if it is added to. */
WEFT_VECTORIZED static float *start_sums(const weft_executor *executor, int64_t rows,
                                         int64_t width) {
    const weft_operand *y = executor->outputs;
    void *buffer = (char *)executor->scratch + ((tap_plan *)executor->state)->sums;
    float *sums = y->request == WEFT_ADD_TO ? weft_load_tile(y, 0, rows * width, buffer)
                                            : memset(weft_output_tile(y, 0, buffer), 0,
                                                     (size_t)(rows * width) * sizeof(float));
    const float *bias = executor->input_count == 3 ? weft_in(executor, 2) : NULL;
    for (int64_t row = 0; bias && row < rows; row++) {
#pragma omp simd
        for (int64_t channel = 0; channel < width; channel++)
            sums[row * width + channel] += bias[channel];
    }
    return sums;
}

/* y from x, or dx from dy. */
static weft_status run_images(weft_executor *executor) {
    const weft_taps *taps = &((tap_plan *)executor->state)->taps;
    weft_side from = executor->op == &weft_op_conv ? WEFT_X : WEFT_Y;
    weft_side to = from == WEFT_X ? WEFT_Y : WEFT_X;
    int64_t width = taps->channels[to], rows = taps->samples * taps->area[to];
    float *result = start_sums(executor, rows, width), *matrix = matrix_of(executor, to);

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
    weft_store_tile(executor->outputs, 0, rows * width, result);
    return NULL;
}

WEFT_VECTORIZED static void sum_rows(const weft_bf16 *matrix, int64_t rows, int64_t width,
                                     float *sums) {
    memset(sums, 0, (size_t)width * sizeof *sums);
    for (int64_t row = 0; row < rows; row++) {
#pragma omp simd
        for (int64_t column = 0; column < width; column++)
            sums[column] += weft_bf16_to_float(matrix[row * width + column]);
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

const weft_kernel_def weft_onednn_per_tap_bf16 =
    WEFT_OWN_CONV(conv, .takes_bf16 = true, .adds = true, .run = run_images);
const weft_kernel_def weft_onednn_per_tap_bf16_grad_input =
    WEFT_OWN_CONV(conv_grad_input, .takes_bf16 = true, .adds = true, .run = run_images);
const weft_kernel_def weft_onednn_per_tap_bf16_grad_weights =
    WEFT_OWN_CONV(conv_grad_weights, .takes_bf16 = true, .run = run_weights);
