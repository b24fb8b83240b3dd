/* Convolution of small images with many channels, as one matrix product for each tap of the window.
 *
 * The direct primitives reuse a weight along a row of the image, so they starve on short rows. A
 * product reuses it over the whole batch, and leaves out the positions where its tap falls in the
 * padding. Images are channels-last. */
#include "devices/cpu/vectorized.h"
#include "devices/onednn/own_conv.h"

/* Past these, on AVX2 and AVX-512 alike, moving rows costs more than the products save. The choice
 * ignores the batch size, so that ranks with unequal shares agree on the layouts. */
#define MOST_POSITIONS 64
#define MOST_POSITIONS_OF_ONE_TAP 16
#define FEWEST_CHANNELS 64
#define FEWEST_CHANNELS_PER_POSITION 8

/* Of a product, whose rows then stay in the second cache and its weights in the first. */
#define MOST_ROWS 128
#define MOST_DEPTH (2 * WEFT_PANEL)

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
    weft_small_routines routines;
    int64_t samples, channels[2], area[2], tap_count;
    tap *taps;
    int from, to;  /* the side whose channels make a product's depth, and its width */
    int64_t block; /* the samples of a product */
    int64_t own;   /* each thread's floats of scratch space */
} geometry;

static weft_operand *side_of(const weft_executor *executor, int side) {
    weft_conv_roles roles = weft_conv_roles_of(executor);
    return side == X ? roles.x : roles.y;
}

static int64_t area_of(const weft_operand *operand) {
    return weft_shape_span(&operand->tensor.shape, 2, operand->tensor.shape.rank);
}

static bool supports(const weft_executor *executor) {
    const weft_conv_attributes *attributes = executor->attributes;
    int64_t positions = area_of(side_of(executor, Y));
    for (int side = X; side <= Y; side++) {
        const weft_tensor *images = &side_of(executor, side)->tensor;
        if (images->dtype != WEFT_F32 || weft_shape_count(&images->shape) == 0 ||
            images->shape.dims[1] < FEWEST_CHANNELS ||
            images->shape.dims[1] < FEWEST_CHANNELS_PER_POSITION * positions)
            return false;
    }
    bool one_tap = area_of(weft_conv_roles_of(executor).weights) == 1;
    return weft_small_routines_for(WEFT_F32).tuned && attributes->groups == 1 &&
           positions <= (one_tap ? MOST_POSITIONS_OF_ONE_TAP : MOST_POSITIONS);
}

/* The position of x that a tap reads for a position of y, or -1 in the padding. */
static int64_t source_of(const weft_executor *executor, int64_t tap_index, int64_t position) {
    const weft_window *window = &((const weft_conv_attributes *)executor->attributes)->window;
    const weft_shape *x = &side_of(executor, X)->tensor.shape,
                     *y = &side_of(executor, Y)->tensor.shape;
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

static weft_status list_taps(const weft_executor *executor, weft_arena *arena, geometry *g) {
    g->tap_count = area_of(weft_conv_roles_of(executor).weights);
    WEFT_TRY_NEW(arena, g->taps, g->tap_count);
    for (tap *t = g->taps; t < g->taps + g->tap_count; t++) {
        for (int64_t position = 0; position < g->area[Y]; position++) {
            int64_t source = source_of(executor, t - g->taps, position);
            if (source >= 0) {
                t->positions[X][t->count] = source;
                t->positions[Y][t->count++] = position;
            }
        }
    }
    return NULL;
}

static weft_status prepare(weft_executor *executor, weft_arena *arena) {
    const weft_layout *given = executor->outputs[0].layout;
    geometry *g;
    WEFT_TRY_NEW(arena, g, 1);
    for (int side = X; side <= Y; side++) {
        weft_operand *images = side_of(executor, side);
        g->samples = images->tensor.shape.dims[0];
        g->channels[side] = images->tensor.shape.dims[1];
        g->area[side] = area_of(images);
        weft_onednn_format format =
            weft_onednn_channels_last(arena, dnnl_f32, &images->tensor.shape);
        WEFT_TRY_POINTER(format);
        WEFT_TRY(weft_onednn_set_layout(executor->context, images, format));
    }
    if (executor->outputs[0].request == WEFT_ADD_TO && executor->outputs[0].layout != given)
        executor->outputs[0].request = WEFT_WRITE;
    g->routines = weft_small_routines_for(WEFT_F32);
    g->from = executor->op == &weft_op_conv_grad_input ? Y : X;
    g->to = g->from == X ? Y : X;
    g->block = weft_divide_up(g->samples, weft_divide_up(g->samples, MOST_ROWS / g->area[Y]));
    g->own =
        MOST_ROWS * (g->channels[X] + g->channels[Y] + 2 * WEFT_LINE) + MOST_DEPTH * WEFT_PANEL;
    executor->state = g;
    executor->scratch_bytes = (size_t)(executor->threads * g->own) * sizeof(float);
    WEFT_TRY(list_taps(executor, arena, g));
    return weft_conv_set_panels(executor, arena);
}

/* A thread's scratch space. `from` and `to` have a row for each sample and position of a tap. */
typedef struct workspace {
    weft_matrix from, to;
    float *turned; /* the transpose of a piece of the weights */
} workspace;

static workspace workspace_in(const geometry *g, float *scratch) {
    float *from = scratch + MOST_DEPTH * WEFT_PANEL;
    float *to = from + MOST_ROWS * (g->channels[g->from] + WEFT_LINE);
    return (workspace){{from, g->channels[g->from] + WEFT_LINE, false},
                       {to, g->channels[g->to] + WEFT_LINE, false},
                       scratch};
}

/* Some samples and channels of one side. */
typedef struct patch {
    int side;
    int64_t sample, samples, channel, channels;
} patch;

static patch patch_of(const geometry *g, int side, int64_t block, int64_t channel, int64_t most) {
    int64_t sample = block * g->block;
    return (patch){side, sample, weft_least(g->block, g->samples - sample), channel,
                   weft_least(most, g->channels[side] - channel)};
}

typedef enum direction {
    GATHER,     /* images to matrix */
    SCATTER_ADD /* matrix to images */
} direction;

EVERY_WIDTH static void move_rows(const weft_executor *executor, const tap *t, patch p,
                                  weft_matrix matrix, direction way) {
    const geometry *g = executor->state;
    float *images = (float *)side_of(executor, p.side)->tensor.data + p.channel, *row = matrix.data;
    for (int64_t sample = p.sample; sample < p.sample + p.samples; sample++) {
        for (int64_t i = 0; i < t->count; i++, row += matrix.stride) {
            float *pixel =
                images + (sample * g->area[p.side] + t->positions[p.side][i]) * g->channels[p.side];
            if (way == GATHER) {
#pragma omp simd
                for (int64_t channel = 0; channel < p.channels; channel++)
                    row[channel] = pixel[channel];
            } else {
#pragma omp simd
                for (int64_t channel = 0; channel < p.channels; channel++)
                    pixel[channel] += row[channel];
            }
        }
    }
}

/* A tap's weights from some depth on, for the panel of the width that starts at `column`. */
typedef struct piece {
    int64_t tap, depth, column;
} piece;

static float *weights_at(const weft_executor *executor, piece p) {
    const geometry *g = executor->state;
    int64_t filter = g->from == X ? p.column : p.depth, channel = g->from == X ? p.depth : p.column;
    return (float *)weft_conv_roles_of(executor).weights->tensor.data +
           (filter * g->tap_count + p.tap * WEFT_PANEL) * g->channels[X] + channel * WEFT_PANEL;
}

/* Goes through the pieces for a patch in the order in which they lie in memory. */
static piece next_piece(const geometry *g, patch to, piece p) {
    bool deeper = p.depth + MOST_DEPTH < g->channels[g->from];
    bool wider = p.column + WEFT_PANEL < to.channel + to.channels;
    if (deeper && (g->from == X || !wider))
        return (piece){p.tap, p.depth + MOST_DEPTH, g->from == X ? p.column : to.channel};
    if (wider)
        return (piece){p.tap, g->from == X ? 0 : p.depth, p.column + WEFT_PANEL};
    return (piece){p.tap + 1, 0, to.channel};
}

/* The weights are too many for the cache, and each is used for few rows. So each piece of them is
 * fetched while the one before is multiplied. */
static void multiply_tap(const weft_executor *executor, const workspace *w, int64_t tap_index,
                         patch to) {
    const geometry *g = executor->state;
    for (piece p = {tap_index, 0, to.channel}, next; p.tap == tap_index; p = next) {
        int64_t depth = weft_least(MOST_DEPTH, g->channels[g->from] - p.depth);
        int64_t width = weft_least(WEFT_PANEL, g->channels[g->to] - p.column);
        next = next_piece(g, to, p);
        for (int64_t k = 0; k < depth; k += WEFT_PANEL) {
            const float *soon =
                weights_at(executor, (piece){next.tap, next.depth + k, next.column});
            for (int64_t i = 0; i < WEFT_PANEL * WEFT_PANEL; i += WEFT_LINE)
                __builtin_prefetch(soon + i, 0, 2);
            if (g->from == Y)
                g->routines.transpose(
                    WEFT_F32, width, weft_least(WEFT_PANEL, depth - k),
                    &(weft_matrix){weights_at(executor, (piece){p.tap, p.depth + k, p.column}),
                                   WEFT_PANEL, false},
                    &(weft_matrix){w->turned + k * WEFT_PANEL, WEFT_PANEL, false});
        }
        weft_matrix a = {(float *)w->from.data + p.depth, w->from.stride, false};
        weft_matrix b = {g->from == Y ? w->turned : weights_at(executor, p), WEFT_PANEL, false};
        weft_matrix c = {(float *)w->to.data + (p.column - to.channel), w->to.stride, false};
        g->routines.multiply(&(weft_small_product){WEFT_F32, to.samples * g->taps[p.tap].count,
                                                   width, depth, a, b, c, .adds = p.depth > 0});
    }
}

static void start_from_bias(const weft_executor *executor, patch p) {
    const geometry *g = executor->state;
    size_t bytes = (size_t)p.channels * sizeof(float);
    bool adds = executor->outputs[0].request == WEFT_ADD_TO;
    const float *bias =
        executor->input_count == 3 ? (float *)weft_in(executor, 2) + p.channel : NULL;
    for (int64_t i = p.sample * g->area[p.side]; i < (p.sample + p.samples) * g->area[p.side];
         i++) {
        float *pixel = (float *)weft_out(executor, 0) + i * g->channels[p.side] + p.channel;
        if (!adds)
            memset(pixel, 0, bytes);
        for (int64_t channel = 0; bias && channel < p.channels; channel++)
            pixel[channel] += bias[channel];
    }
}

static int64_t panel_count(const geometry *g) {
    return weft_divide_up(g->channels[g->to], WEFT_PANEL);
}

/* y from x, or dx from dy through the transposed weights. Items are a block of samples and a panel
 * of the result's channels. */
static void convolve(const weft_executor *executor, float *scratch, int64_t first, int64_t end) {
    const geometry *g = executor->state;
    workspace w = workspace_in(g, scratch);
    for (int64_t item = first, panels = 0; item < end; item += panels) {
        int64_t block = item / panel_count(g), panel = item % panel_count(g);
        panels = weft_least(panel_count(g) - panel, end - item);
        patch to = patch_of(g, g->to, block, panel * WEFT_PANEL, panels * WEFT_PANEL);
        start_from_bias(executor, to);
        for (const tap *t = g->taps; t < g->taps + g->tap_count; t++) {
            if (t->count == 0)
                continue;
            move_rows(executor, t, patch_of(g, g->from, block, 0, INT64_MAX), w.from, GATHER);
            multiply_tap(executor, &w, t - g->taps, to);
            move_rows(executor, t, to, w.to, SCATTER_ADD);
        }
    }
}

/* The weights' gradient. Items are a tap and a panel of filters. */
static void correlate(const weft_executor *executor, float *scratch, int64_t first, int64_t end) {
    const geometry *g = executor->state;
    workspace w = workspace_in(g, scratch);
    w.from.transposed = true;
    w.to.stride = WEFT_PANEL;
    for (int64_t item = first, panels = 0; item < end; item += panels) {
        int64_t panel = item % panel_count(g);
        const tap *t = &g->taps[item / panel_count(g)];
        panels = weft_least(panel_count(g) - panel, end - item);
        for (int64_t block = 0; block * g->block < g->samples; block++) {
            move_rows(executor, t, patch_of(g, X, block, 0, INT64_MAX), w.from, GATHER);
            for (int64_t i = panel; i < panel + panels; i++) {
                patch y = patch_of(g, Y, block, i * WEFT_PANEL, WEFT_PANEL);
                float *gradient = weights_at(executor, (piece){t - g->taps, 0, y.channel});
                if (block == 0 && (t->count == 0 || y.channels < WEFT_PANEL))
                    memset(gradient, 0, (size_t)(g->channels[X] * WEFT_PANEL) * sizeof(float));
                if (t->count == 0)
                    continue;
                move_rows(executor, t, y, w.to, GATHER);
                g->routines.multiply(&(weft_small_product){WEFT_F32,
                                                           g->channels[X],
                                                           y.channels,
                                                           y.samples * t->count,
                                                           w.from,
                                                           w.to,
                                                           {gradient, WEFT_PANEL, false},
                                                           .adds = block > 0});
            }
        }
    }
}

static weft_status run_images(weft_executor *executor) {
    const geometry *g = executor->state;
    weft_conv_share_out(executor, convolve, weft_divide_up(g->samples, g->block) * panel_count(g),
                        g->own);
    return NULL;
}

static weft_status run_weights(weft_executor *executor) {
    const geometry *g = executor->state;
    if (weft_out(executor, 1))
        weft_conv_sum_rows((weft_matrix){weft_in(executor, 1), g->channels[Y], false},
                           g->samples * g->area[Y], g->channels[Y], weft_out(executor, 1), false);
    if (weft_out(executor, 0))
        weft_conv_share_out(executor, correlate, g->tap_count * panel_count(g), g->own);
    return NULL;
}

const weft_kernel_def weft_onednn_small_conv = WEFT_OWN_CONV(conv, .adds = true, .run = run_images);
const weft_kernel_def weft_onednn_small_conv_grad_input =
    WEFT_OWN_CONV(conv_grad_input, .adds = true, .run = run_images);
const weft_kernel_def weft_onednn_small_conv_grad_weights =
    WEFT_OWN_CONV(conv_grad_weights, .run = run_weights);
