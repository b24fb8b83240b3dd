/* Convolution of small images in float32, as one product in weft's own loops for each tap; see
 * taps.h. Images are channels-last. */
#include "core/vectorized.h"
#include "devices/onednn/conv/taps.h"

/* Limits on one product, so that its rows stay in the L2 cache and its weights in L1. */
#define MOST_ROWS 128
#define MOST_DEPTH (2 * WEFT_PANEL)

typedef struct geometry {
    weft_microkernels microkernels;
    weft_taps taps;
    weft_side from, to; /* the side whose channels make a product's depth, and its width */
    int64_t block;      /* the samples of a product */
    int64_t own;        /* each thread's floats of scratch space */
} geometry;

static bool supports(const weft_executor *executor) {
    return weft_microkernels_for(WEFT_F32).tuned && weft_conv_suits_taps(executor);
}

static weft_status prepare(weft_executor *executor, weft_arena *arena) {
    geometry *g;
    WEFT_TRY_NEW(arena, g, 1);
    WEFT_TRY(weft_conv_list_taps(executor, arena, &g->taps));
    WEFT_TRY(weft_conv_set_channels_last(executor, arena));
    g->microkernels = weft_microkernels_for(WEFT_F32);
    g->from = executor->op == &weft_op_conv_grad_input ? WEFT_Y : WEFT_X;
    g->to = g->from == WEFT_X ? WEFT_Y : WEFT_X;
    g->block = weft_divide_up(g->taps.samples,
                              weft_divide_up(g->taps.samples, MOST_ROWS / g->taps.area[WEFT_Y]));
    g->own = MOST_ROWS * (g->taps.channels[WEFT_X] + g->taps.channels[WEFT_Y] + 2 * WEFT_LINE) +
             MOST_DEPTH * WEFT_PANEL;
    executor->state = g;
    executor->scratch_bytes = (size_t)(executor->threads * g->own) * sizeof(float);
    return weft_conv_set_panels(executor, arena);
}

/* A thread's scratch space. `from` and `to` have a row for each sample and position of a tap. */
typedef struct workspace {
    weft_matrix from, to;
    float *transpose; /* the transpose of a piece of the weights */
} workspace;

static workspace workspace_in(const geometry *g, float *scratch) {
    float *from = scratch + MOST_DEPTH * WEFT_PANEL;
    float *to = from + MOST_ROWS * (g->taps.channels[g->from] + WEFT_LINE);
    return (workspace){{from, g->taps.channels[g->from] + WEFT_LINE, false},
                       {to, g->taps.channels[g->to] + WEFT_LINE, false},
                       scratch};
}

/* Some samples and channels of one side. */
typedef struct patch {
    weft_side side;
    int64_t sample, samples, channel, channels;
} patch;

static patch patch_of(const geometry *g, weft_side side, int64_t block, int64_t channel,
                      int64_t most) {
    int64_t sample = block * g->block;
    return (patch){side, sample, weft_least(g->block, g->taps.samples - sample), channel,
                   weft_least(most, g->taps.channels[side] - channel)};
}

typedef enum direction {
    GATHER,     /* images to matrix */
    SCATTER_ADD /* matrix to images */
} direction;

WEFT_VECTORIZED static void move_rows(const weft_executor *executor, const weft_tap *t, patch p,
                                      weft_matrix matrix, direction way) {
    const geometry *g = executor->state;
    float *images = (float *)weft_conv_side(executor, p.side)->tensor.data + p.channel,
          *row = matrix.data;
    for (int64_t sample = p.sample; sample < p.sample + p.samples; sample++) {
        for (int64_t i = 0; i < t->count; i++, row += matrix.stride) {
            float *pixel = images + (sample * g->taps.area[p.side] + t->positions[p.side][i]) *
                                        g->taps.channels[p.side];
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
    int64_t filter = g->from == WEFT_X ? p.column : p.depth,
            channel = g->from == WEFT_X ? p.depth : p.column;
    return (float *)weft_conv_roles_of(executor).weights->tensor.data +
           (filter * g->taps.count + p.tap * WEFT_PANEL) * g->taps.channels[WEFT_X] +
           channel * WEFT_PANEL;
}

/* Goes through the pieces for a patch in the order in which they lie in memory. */
static piece next_piece(const geometry *g, patch to, piece p) {
    bool deeper = p.depth + MOST_DEPTH < g->taps.channels[g->from];
    bool wider = p.column + WEFT_PANEL < to.channel + to.channels;
    if (deeper && (g->from == WEFT_X || !wider))
        return (piece){p.tap, p.depth + MOST_DEPTH, g->from == WEFT_X ? p.column : to.channel};
    if (wider)
        return (piece){p.tap, g->from == WEFT_X ? 0 : p.depth, p.column + WEFT_PANEL};
    return (piece){p.tap + 1, 0, to.channel};
}

/* The weights are too many for the cache, and each is used for few rows. So the next piece of the
 * weights is prefetched while one is multiplied. */
static void multiply_tap(const weft_executor *executor, const workspace *w, int64_t tap_index,
                         patch to) {
    const geometry *g = executor->state;
    for (piece p = {tap_index, 0, to.channel}, next; p.tap == tap_index; p = next) {
        int64_t depth = weft_least(MOST_DEPTH, g->taps.channels[g->from] - p.depth);
        int64_t width = weft_least(WEFT_PANEL, g->taps.channels[g->to] - p.column);
        next = next_piece(g, to, p);
        for (int64_t k = 0; g->from == WEFT_Y && k < depth; k += WEFT_PANEL) {
            weft_matrix square = {weights_at(executor, (piece){p.tap, p.depth + k, p.column}),
                                  WEFT_PANEL, false};
            g->microkernels.transpose(
                WEFT_F32, width, weft_least(WEFT_PANEL, depth - k), &square,
                &(weft_matrix){w->transpose + k * WEFT_PANEL, WEFT_PANEL, false});
        }
        piece deeper = {next.tap, next.depth + WEFT_PANEL, next.column};
        weft_matrix a = {(float *)w->from.data + p.depth, w->from.stride, false};
        weft_matrix b = {g->from == WEFT_Y ? w->transpose : weights_at(executor, p), WEFT_PANEL,
                         false};
        weft_matrix c = {(float *)w->to.data + (p.column - to.channel), w->to.stride, false};
        g->microkernels.multiply(&(weft_small_product){
            WEFT_F32, to.samples * g->taps.list[p.tap].count, width, depth, a, b, c,
            .adds = p.depth > 0,
            .prefetch = {weights_at(executor, next), weights_at(executor, deeper)}});
    }
}

static void start_from_bias(const weft_executor *executor, patch p) {
    const geometry *g = executor->state;
    size_t bytes = (size_t)p.channels * sizeof(float);
    bool adds = executor->outputs[0].request == WEFT_ADD_TO;
    const float *bias =
        executor->input_count == 3 ? (float *)weft_in(executor, 2) + p.channel : NULL;
    for (int64_t i = p.sample * g->taps.area[p.side];
         i < (p.sample + p.samples) * g->taps.area[p.side]; i++) {
        float *pixel = (float *)weft_out(executor, 0) + i * g->taps.channels[p.side] + p.channel;
        if (!adds)
            memset(pixel, 0, bytes);
        for (int64_t channel = 0; bias && channel < p.channels; channel++)
            pixel[channel] += bias[channel];
    }
}

static int64_t panel_count(const geometry *g) {
    return weft_divide_up(g->taps.channels[g->to], WEFT_PANEL);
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
        for (const weft_tap *t = g->taps.list; t < g->taps.list + g->taps.count; t++) {
            if (t->count == 0)
                continue;
            move_rows(executor, t, patch_of(g, g->from, block, 0, INT64_MAX), w.from, GATHER);
            multiply_tap(executor, &w, t - g->taps.list, to);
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
        const weft_tap *t = &g->taps.list[item / panel_count(g)];
        panels = weft_least(panel_count(g) - panel, end - item);
        for (int64_t block = 0; block * g->block < g->taps.samples; block++) {
            move_rows(executor, t, patch_of(g, WEFT_X, block, 0, INT64_MAX), w.from, GATHER);
            for (int64_t i = panel; i < panel + panels; i++) {
                patch y = patch_of(g, WEFT_Y, block, i * WEFT_PANEL, WEFT_PANEL);
                float *gradient = weights_at(executor, (piece){t - g->taps.list, 0, y.channel});
                if (block == 0 && (t->count == 0 || y.channels < WEFT_PANEL))
                    memset(gradient, 0,
                           (size_t)(g->taps.channels[WEFT_X] * WEFT_PANEL) * sizeof(float));
                if (t->count == 0)
                    continue;
                move_rows(executor, t, y, w.to, GATHER);
                g->microkernels.multiply(&(weft_small_product){WEFT_F32,
                                                               g->taps.channels[WEFT_X],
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
    weft_conv_parallel(executor, convolve,
                       weft_divide_up(g->taps.samples, g->block) * panel_count(g), g->own);
    return NULL;
}

static weft_status run_weights(weft_executor *executor) {
    const geometry *g = executor->state;
    if (weft_out(executor, 1))
        weft_conv_sum_rows((weft_matrix){weft_in(executor, 1), g->taps.channels[WEFT_Y], false},
                           g->taps.samples * g->taps.area[WEFT_Y], g->taps.channels[WEFT_Y],
                           weft_out(executor, 1), false);
    if (weft_out(executor, 0))
        weft_conv_parallel(executor, correlate, g->taps.count * panel_count(g), g->own);
    return NULL;
}

const weft_kernel_def weft_onednn_per_tap_f32 =
    WEFT_OWN_CONV(conv, .adds = true, .run = run_images);
const weft_kernel_def weft_onednn_per_tap_f32_grad_input =
    WEFT_OWN_CONV(conv_grad_input, .adds = true, .run = run_images);
const weft_kernel_def weft_onednn_per_tap_f32_grad_weights =
    WEFT_OWN_CONV(conv_grad_weights, .run = run_weights);
