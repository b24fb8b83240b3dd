/* Convolution of small images with many channels, as one matrix product for each tap of the window.
 *
 * The direct primitives reuse a weight along a row of the image, so they starve on short rows. A
 * product reuses it over the whole batch, and leaves out the positions where its tap falls in the
 * padding. Images are channels-last, and weights [taps, C, O] in all three passes. */
#include <string.h>

#include "devices/onednn/kernels.h"

/* Past these, on AVX2 and AVX-512 alike, moving rows costs more than the products save. The choice
 * ignores the batch size, so that ranks with unequal shares agree on the layouts. */
#define MOST_POSITIONS 64
#define FEWEST_CHANNELS 64
#define FEWEST_CHANNELS_PER_POSITION 8

/* The two sides of the convolution. */
enum {
    X,
    Y
};

/* A tap joins x at positions[X][i] to y at positions[Y][i]. */
typedef struct tap {
    int64_t count, positions[2][MOST_POSITIONS];
} tap;

typedef struct geometry {
    int64_t samples, channels[2], area[2], tap_count;
    tap *taps;
} geometry;

typedef struct roles {
    weft_operand *side[2], *weights;
} roles;

static roles roles_of(const weft_executor *executor) {
    weft_operand *inputs = executor->inputs, *output = executor->outputs;
    if (executor->op == &weft_op_conv)
        return (roles){{&inputs[0], output}, &inputs[1]};
    if (executor->op == &weft_op_conv_grad_input)
        return (roles){{output, &inputs[0]}, &inputs[1]};
    return (roles){{&inputs[0], &inputs[1]}, output};
}

static int64_t area_of(const weft_operand *operand) {
    return weft_shape_span(&operand->tensor.shape, 2, operand->tensor.shape.rank);
}

static bool supports(const weft_executor *executor) {
    const weft_conv_attributes *attributes = executor->attributes;
    roles operands = roles_of(executor);
    int64_t positions = area_of(operands.side[Y]);
    for (int side = X; side <= Y; side++) {
        const weft_tensor *images = &operands.side[side]->tensor;
        if (images->dtype != WEFT_F32 || weft_shape_count(&images->shape) == 0 ||
            images->shape.dims[1] < FEWEST_CHANNELS ||
            images->shape.dims[1] < FEWEST_CHANNELS_PER_POSITION * positions)
            return false;
    }
    return WEFT_ONEDNN_SGEMM_IS_TUNED && attributes->groups == 1 && positions <= MOST_POSITIONS;
}

/* The position of x that a tap reads for a position of y, or -1 in the padding. */
static int64_t source_of(const weft_window *window, const roles *operands, int64_t tap_index,
                         int64_t position) {
    const weft_shape *x = &operands->side[X]->tensor.shape, *y = &operands->side[Y]->tensor.shape;
    int64_t source = 0;
    for (int i = x->rank - 3; i >= 0; i--) {
        int64_t at = position % y->dims[2 + i] * window->stride[i] - window->pad_before[i] +
                     tap_index % window->size[i] * window->dilation[i];
        if (at < 0 || at >= x->dims[2 + i])
            return -1;
        source += at * weft_shape_span(x, 3 + i, x->rank);
        position /= y->dims[2 + i];
        tap_index /= window->size[i];
    }
    return source;
}

/* Axis 1 goes behind the spatial axes, and axis 0 before them or last of all. */
static weft_status set_layout(weft_executor *executor, weft_operand *operand, bool samples_first,
                              weft_arena *arena) {
    const weft_shape *shape = &operand->tensor.shape;
    int order[WEFT_MAX_RANK] = {0}, *next = order + samples_first;
    for (int axis = 2; axis < shape->rank; axis++)
        *next++ = axis;
    *next = 1;
    weft_onednn_format format = weft_onednn_dense(arena, shape, order);
    WEFT_TRY_POINTER(format);
    return weft_onednn_set_layout(executor->context, operand, format);
}

static weft_status prepare(weft_executor *executor, weft_arena *arena) {
    const weft_conv_attributes *attributes = executor->attributes;
    roles operands = roles_of(executor);
    geometry *g;
    WEFT_TRY_NEW(arena, g, 1);
    g->samples = operands.side[X]->tensor.shape.dims[0];
    g->tap_count = area_of(operands.weights);
    for (int side = X; side <= Y; side++) {
        g->channels[side] = operands.side[side]->tensor.shape.dims[1];
        g->area[side] = area_of(operands.side[side]);
        WEFT_TRY(set_layout(executor, operands.side[side], true, arena));
    }

    WEFT_TRY_NEW(arena, g->taps, g->tap_count);
    for (tap *t = g->taps; t < g->taps + g->tap_count; t++) {
        for (int64_t position = 0; position < g->area[Y]; position++) {
            int64_t source = source_of(&attributes->window, &operands, t - g->taps, position);
            if (source >= 0) {
                t->positions[X][t->count] = source;
                t->positions[Y][t->count++] = position;
            }
        }
    }
    executor->state = g;
    executor->scratch_bytes =
        (size_t)(g->samples * g->area[Y] * (g->channels[X] + g->channels[Y])) * sizeof(float);
    return set_layout(executor, operands.weights, false, arena);
}

/* Scratch space holds a matrix for each side, with a row for each sample and position of a tap. */
static float *matrix_of(const weft_executor *executor, int side) {
    const geometry *g = executor->state;
    return (float *)executor->scratch + (side == X ? 0 : g->samples * g->area[Y] * g->channels[X]);
}

typedef enum direction {
    GATHER,     /* images to matrix */
    SCATTER_ADD /* matrix to images */
} direction;

static void move_rows(const weft_executor *executor, const tap *t, int side, direction way) {
    const geometry *g = executor->state;
    int64_t width = g->channels[side];
    float *images = roles_of(executor).side[side]->tensor.data, *matrix = matrix_of(executor, side);
#pragma omp parallel for collapse(2) num_threads(executor->threads)
    for (int64_t sample = 0; sample < g->samples; sample++) {
        for (int64_t i = 0; i < t->count; i++) {
            float *pixel = images + (sample * g->area[side] + t->positions[side][i]) * width;
            float *row = matrix + (sample * t->count + i) * width;
            if (way == GATHER)
                memcpy(row, pixel, (size_t)width * sizeof(float));
            else
                for (int64_t channel = 0; channel < width; channel++)
                    pixel[channel] += row[channel];
        }
    }
}

/* y from x, or dx from dy through the transposed weights. */
static weft_status run_images(weft_executor *executor) {
    const geometry *g = executor->state;
    int from = executor->op == &weft_op_conv ? X : Y, to = from == X ? Y : X;
    int64_t depth = g->channels[from], width = g->channels[to];
    const weft_tensor *result = &executor->outputs[0].tensor;
    if (executor->input_count == 3)
        for (int64_t row = 0; row < g->samples * g->area[to]; row++)
            memcpy((float *)result->data + row * width, executor->inputs[2].tensor.data,
                   (size_t)width * sizeof(float));
    else
        memset(result->data, 0, weft_tensor_bytes(result));

    const float *weights = executor->inputs[1].tensor.data;
    for (const tap *t = g->taps; t < g->taps + g->tap_count; t++, weights += depth * width) {
        if (t->count == 0)
            continue;
        move_rows(executor, t, from, GATHER);
        WEFT_TRY(
            weft_onednn_check(dnnl_sgemm('N', from == X ? 'N' : 'T', g->samples * t->count, width,
                                         depth, 1, matrix_of(executor, from), depth, weights,
                                         g->channels[Y], 0, matrix_of(executor, to), width)));
        move_rows(executor, t, to, SCATTER_ADD);
    }
    return NULL;
}

static void sum_rows(const float *matrix, int64_t rows, int64_t width, float *sums) {
    memset(sums, 0, (size_t)width * sizeof(float));
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < width; column++)
            sums[column] += matrix[row * width + column];
}

static weft_status run_weights(weft_executor *executor) {
    const geometry *g = executor->state;
    int64_t height = g->channels[X], width = g->channels[Y];
    if (executor->outputs[1].request != WEFT_SKIP)
        sum_rows(executor->inputs[1].tensor.data, g->samples * g->area[Y], width,
                 executor->outputs[1].tensor.data);
    if (executor->outputs[0].request == WEFT_SKIP)
        return NULL;

    float *gradient = executor->outputs[0].tensor.data;
    for (const tap *t = g->taps; t < g->taps + g->tap_count; t++, gradient += height * width) {
        if (t->count == 0) {
            memset(gradient, 0, (size_t)(height * width) * sizeof(float));
            continue;
        }
        move_rows(executor, t, X, GATHER);
        move_rows(executor, t, Y, GATHER);
        WEFT_TRY(weft_onednn_check(dnnl_sgemm('T', 'N', height, width, g->samples * t->count, 1,
                                              matrix_of(executor, X), height,
                                              matrix_of(executor, Y), width, 0, gradient, width)));
    }
    return NULL;
}

#define SMALL_CONV(its_op, its_run)                                                                \
    {                                                                                              \
        .op = &(its_op), .takes_layouts = true, .supports = supports, .prepare = prepare,          \
        .run = (its_run)                                                                           \
    }

const weft_kernel_def weft_onednn_small_conv = SMALL_CONV(weft_op_conv, run_images);
const weft_kernel_def weft_onednn_small_conv_grad_input =
    SMALL_CONV(weft_op_conv_grad_input, run_images);
const weft_kernel_def weft_onednn_small_conv_grad_weights =
    SMALL_CONV(weft_op_conv_grad_weights, run_weights);
