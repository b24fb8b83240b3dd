/* 3 x 3 convolution of stride 1 by Winograd's F(2 x 2, 3 x 3), which multiplies 4/9 as often.
 *
 * The result is cut into tiles of 2 x 2. The inputs of a tile and each filter are mapped to 16
 * points, at each of which the sum over channels is a matrix product. A block of tiles goes through
 * all of that while it is in cache. The input's gradient is such a convolution too, by the flipped
 * filters, and the weights' gradient sums over the tiles instead. The maps have no factors but 1
 * and 1/2, so the rounding error is about that of the direct sum. */
#include "devices/onednn/conv/common.h"
#include "devices/onednn/conv/winograd_tiles.h"

enum {
    POINTS = 16,
    TAPS = 9,
    /* This point counts once in each output of a tile, so it carries the bias. */
    CENTER = 5,
    /* Below these sizes, mapping the filters or the images costs what the products save. */
    FEWEST_TILES = 48,
    FEWEST_PAIRS = 32 * 64, /* of a channel and a filter */
    /* With more pairs, the mapped filters would have to come from memory, and it is quicker to map
     * them anew for each block. */
    MOST_PAIRS_KEPT = 256 * 256,
    /* Tiles in a block. A larger one reads the filters less often, but takes more of the cache. */
    SMALLEST_BLOCK = 40,
    LARGEST_BLOCK = 128,
    /* The weights' gradient is summed for this many channels and filters at a time. */
    CHUNK = 64,
};

/* Images, stored as [N, C / block, height, width, block]. */
typedef struct images {
    int64_t channels, height, width, block;
    int64_t above, left; /* how far the first tile's square starts outside */
} images;

/* A matrix for each point. */
typedef struct points {
    float *data;
    int64_t row_step, point_step;
} points;

typedef struct tiling {
    weft_microkernels microkernels;
    images from, to; /* x and y, but for the input's gradient dy and dx */
    int64_t tiles_down, tiles_across, tiles;
    int64_t block, blocks; /* of tiles */
    bool keeps_filters;    /* mapped, in the shared scratch space */
    int64_t parts;         /* of the blocks, each of which gives a term of the weights' gradient */
    int64_t shared, own;   /* floats of scratch space: first for all threads, then for each */
} tiling;

static int64_t span_of(int64_t rows, int64_t columns) {
    return POINTS * (rows * (columns == WEFT_PANEL ? columns : columns + WEFT_LINE) + WEFT_LINE);
}

/* Takes room for them from *memory. */
static points take_points(float **memory, int64_t rows, int64_t columns) {
    points result = {*memory, columns == WEFT_PANEL ? columns : columns + WEFT_LINE,
                     span_of(rows, columns) / POINTS};
    *memory += span_of(rows, columns);
    return result;
}

static weft_matrix matrix_at(const points *p, int point, bool transposed) {
    return (weft_matrix){p->data + point * p->point_step, p->row_step, transposed};
}

/* Some tiles, and some channels of them. */
typedef struct patch {
    int64_t tile, tiles, channel, channels;
} patch;

static patch block_of(const tiling *t, int64_t block, int64_t channel, int64_t channels) {
    int64_t first = block * t->block;
    return (patch){first, weft_least(t->block, t->tiles - first), channel, channels};
}

/* A tile, by its sample and the top left of its outputs. */
typedef struct corner {
    int64_t sample, y, x;
} corner;

static corner corner_of(const tiling *t, int64_t tile) {
    int64_t line_index = tile / t->tiles_across;
    return (corner){line_index / t->tiles_down, line_index % t->tiles_down * 2,
                    tile % t->tiles_across * 2};
}

SPECIALIZED corner next_corner(const tiling *t, corner at) {
    if (at.x + 2 < t->to.width)
        return (corner){at.sample, at.y, at.x + 2};
    return at.y + 2 < t->to.height ? (corner){at.sample, at.y + 2, 0}
                                   : (corner){at.sample + 1, 0, 0};
}

/* Where a channel of a sample starts. */
SPECIALIZED int64_t start_of(const images *side, int64_t sample, int64_t channel) {
    int64_t area = side->height * side->width;
    return sample * side->channels * area +
           (side->block == side->channels ? channel : channel * area);
}

/* Maps a patch of the images to points, or back. Outside the images it reads zeros, and what it
 * writes there is dropped. */
SPECIALIZED void map_patch(map which, const tiling *t, const images *side, float *data, patch p,
                           const points *mapped, bool adds) {
    int size = which == FROM_INPUTS ? 4 : 2;
    int64_t run = weft_least(side->block, WEFT_PANEL);
    float outside[WEFT_PANEL] = {0};
    corner at = corner_of(t, p.tile);
    for (int64_t tile = 0; tile < p.tiles; tile++, at = next_corner(t, at)) {
        for (int64_t channel = 0; channel < p.channels; channel += run) {
            float *pixels = data + start_of(side, at.sample, p.channel + channel);
            square in_image, in_points = evenly(mapped->data + tile * mapped->row_step + channel,
                                                mapped->point_step);
#pragma GCC unroll 16
            for (int i = 0; i < size * size; i++) {
                int64_t y = at.y - side->above + i / size, x = at.x - side->left + i % size;
                bool inside =
                    (uint64_t)y < (uint64_t)side->height && (uint64_t)x < (uint64_t)side->width;
                in_image.points[i] =
                    inside ? pixels + (y * side->width + x) * side->block : outside;
            }
            if (which == TO_OUTPUTS)
                map_square(which, in_points, in_image, run, adds);
            else
                map_square(which, in_image, in_points, run, false);
        }
    }
}

/* Prefetches a sixteenth of a patch that is needed soon, so that loading overlaps this point's
 * product. For each tile it fetches the 2 x 2 pixels that earlier tiles do not cover. */
SPECIALIZED void prefetch_share(const tiling *t, const images *side, const float *data, patch p,
                                int point) {
    int64_t first = p.tiles * point / POINTS, end = p.tiles * (point + 1) / POINTS;
    if (first >= end)
        return;
    corner at = corner_of(t, p.tile + first);
    for (int64_t tile = first; tile < end; tile++, at = next_corner(t, at)) {
        int64_t pixel = (at.y + side->above) * side->width + at.x + side->left;
        for (int64_t channel = 0; channel < p.channels;
             channel += weft_least(side->block, WEFT_LINE)) {
            const float *top =
                data + start_of(side, at.sample, p.channel + channel) + pixel * side->block;
            for (int i = 0; i < 4; i++)
                __builtin_prefetch(top + (i / 2 * side->width + i % 2) * side->block, 0, 2);
        }
    }
}

WEFT_VECTORIZED static void read_inputs(const tiling *t, float *x, patch p, const points *mapped) {
    map_patch(FROM_INPUTS, t, &t->from, x, p, mapped, false);
}

WEFT_VECTORIZED static void read_outputs(const tiling *t, float *y, patch p, const points *mapped) {
    map_patch(FROM_OUTPUTS, t, &t->to, y, p, mapped, false);
}

WEFT_VECTORIZED static void write_outputs(const tiling *t, const weft_operand *y, patch p,
                                          const points *mapped) {
    if (y->request == WEFT_ADD_TO)
        map_patch(TO_OUTPUTS, t, &t->to, y->tensor.data, p, mapped, true);
    else
        map_patch(TO_OUTPUTS, t, &t->to, y->tensor.data, p, mapped, false);
}

/* `rows` rows of a panel, whose taps are `step` apart. */
WEFT_VECTORIZED static void read_taps(float *taps, int64_t step, int64_t rows,
                                      const points *mapped) {
    map_square(FROM_TAPS, evenly(taps, step), evenly(mapped->data, mapped->point_step),
               rows * WEFT_PANEL, false);
}

WEFT_VECTORIZED static void write_taps(float *taps, int64_t step, int64_t rows,
                                       const points *mapped) {
    map_square(TO_TAPS, evenly(mapped->data, mapped->point_step), evenly(taps, step),
               rows * WEFT_PANEL, false);
}

/* The mapped filters for one panel of the result's channels. */
static points filters_of(const weft_executor *executor, int64_t panel) {
    const tiling *t = executor->state;
    float *memory = (float *)executor->scratch + panel * span_of(t->from.channels, WEFT_PANEL);
    return take_points(&memory, t->from.channels, WEFT_PANEL);
}

/* Maps the filters of one panel of the result's channels. `spare` has room for their transposes. */
static void map_panel(const weft_executor *executor, int64_t panel, points mapped, float *spare) {
    const tiling *t = executor->state;
    float *weights = weft_in(executor, 1);
    int64_t step = weft_in_shape(executor, 1)->dims[1] * WEFT_PANEL, area = WEFT_PANEL * WEFT_PANEL;
    if (executor->op == &weft_op_conv) {
        read_taps(weights + panel * TAPS * step, step, t->from.channels, &mapped);
        return;
    }
    for (int64_t part = 0; part < t->from.channels / WEFT_PANEL; part++, mapped.data += area) {
        float *taps = weights + part * TAPS * step + panel * area;
        for (int tap = 0; tap < TAPS; tap++)
            t->microkernels.transpose(
                WEFT_F32, WEFT_PANEL, WEFT_PANEL,
                &(weft_matrix){taps + (TAPS - 1 - tap) * step, WEFT_PANEL, false},
                &(weft_matrix){spare + tap * (area + WEFT_LINE), WEFT_PANEL, false});
        read_taps(spare, area + WEFT_LINE, WEFT_PANEL, &mapped);
    }
}

/* Items are panels. */
static void map_filters(const weft_executor *executor, float *scratch, int64_t first, int64_t end) {
    for (int64_t panel = first; panel < end; panel++)
        map_panel(executor, panel, filters_of(executor, panel), scratch);
}

/* Items are a block of tiles and a panel of the result's channels. */
static void convolve(const weft_executor *executor, float *scratch, int64_t first, int64_t end) {
    const tiling *t = executor->state;
    const float *bias = executor->input_count == 3 ? weft_in(executor, 2) : NULL;
    int64_t depth = t->from.channels, panels = t->to.channels / WEFT_PANEL;
    points inputs = take_points(&scratch, t->block, depth);
    points outputs = take_points(&scratch, t->block, WEFT_PANEL);
    for (int64_t item = first; item < end; item++) {
        int64_t panel = item % panels;
        patch p = block_of(t, item / panels, panel * WEFT_PANEL, WEFT_PANEL);
        float *memory = scratch;
        points filters = t->keeps_filters ? filters_of(executor, panel)
                                          : take_points(&memory, depth, WEFT_PANEL);
        if (!t->keeps_filters)
            map_panel(executor, panel, filters, memory);
        if (item == first || panel == 0)
            read_inputs(t, weft_in(executor, 0), (patch){p.tile, p.tiles, 0, depth}, &inputs);
        /* Each panel fetches its share of the channels of the next block. */
        int64_t share = weft_divide_up(depth / WEFT_PANEL, panels) * WEFT_PANEL;
        patch next =
            block_of(t, item / panels + 1, panel * share, weft_least(share, depth - panel * share));
        for (int i = 0; i < POINTS; i++) {
            const float *prefetch = matrix_at(&filters, i + 1, false).data;
            prefetch_share(t, &t->to, weft_out(executor, 0), p, i);
            prefetch_share(t, &t->from, weft_in(executor, 0), next, i);
            t->microkernels.multiply(&(weft_small_product){
                WEFT_F32, p.tiles, WEFT_PANEL, depth, matrix_at(&inputs, i, false),
                matrix_at(&filters, i, false), matrix_at(&outputs, i, false),
                .bias = bias && i == CENTER ? bias + p.channel : NULL,
                .prefetch = {prefetch, prefetch + depth * WEFT_LINE}});
        }
        write_outputs(t, &executor->outputs[0], p, &outputs);
    }
}

/* A part's term of the weights' gradient (output 0) or the bias's (1). The first is the output. */
static float *term_of(const weft_executor *executor, int output, int64_t part) {
    const tiling *t = executor->state;
    int64_t weights = TAPS * t->from.channels * t->to.channels;
    if (part == 0 || !weft_out(executor, output))
        return weft_out(executor, output);
    return (float *)executor->scratch + (part - 1) * (weights + t->to.channels) + output * weights;
}

/* One part's term of the gradient of a chunk of the channels and a chunk of the filters. */
static void correlate_chunk(const weft_executor *executor, float *scratch, int64_t part,
                            int64_t channel, int64_t filter) {
    const tiling *t = executor->state;
    int64_t rows = weft_least(CHUNK, t->from.channels - channel);
    int64_t panels = weft_least(CHUNK, t->to.channels - filter) / WEFT_PANEL;
    int64_t first = t->blocks * part / t->parts, end = t->blocks * (part + 1) / t->parts;
    float *x = weft_in(executor, 0), *dy = weft_in(executor, 1);
    float *taps = term_of(executor, 0, part) + channel * WEFT_PANEL;
    float *bias = channel == 0 ? term_of(executor, 1, part) : NULL;
    points inputs = take_points(&scratch, t->block, rows);
    points outputs = take_points(&scratch, t->block, WEFT_PANEL);
    for (int64_t block = first; block < end; block++) {
        read_inputs(t, x, block_of(t, block, channel, rows), &inputs);
        float *memory = scratch;
        for (int64_t panel = 0; panel < panels; panel++) {
            patch p = block_of(t, block, filter + panel * WEFT_PANEL, WEFT_PANEL);
            points sums = take_points(&memory, rows, WEFT_PANEL);
            read_outputs(t, dy, p, &outputs);
            for (int i = 0; i < POINTS; i++) {
                prefetch_share(t, &t->to, dy, block_of(t, block + 1, p.channel, WEFT_PANEL), i);
                if (panel == 0)
                    prefetch_share(t, &t->from, x, block_of(t, block + 1, channel, rows), i);
                t->microkernels.multiply(&(weft_small_product){
                    WEFT_F32, rows, WEFT_PANEL, p.tiles, matrix_at(&inputs, i, true),
                    matrix_at(&outputs, i, false), matrix_at(&sums, i, false),
                    .adds = block > first});
            }
            if (bias)
                weft_conv_sum_rows(matrix_at(&outputs, CENTER, false), p.tiles, WEFT_PANEL,
                                   bias + p.channel, block > first);
            if (block == end - 1)
                write_taps(taps + p.channel * TAPS * t->from.channels,
                           t->from.channels * WEFT_PANEL, rows, &sums);
        }
    }
}

static int64_t chunk_count(const tiling *t) {
    return weft_divide_up(t->from.channels, CHUNK) * weft_divide_up(t->to.channels, CHUNK);
}

/* Items are a part of the tiles and a chunk of the weights. */
static void correlate(const weft_executor *executor, float *scratch, int64_t first, int64_t end) {
    const tiling *t = executor->state;
    int64_t chunks = chunk_count(t), across = weft_divide_up(t->from.channels, CHUNK);
    for (int64_t item = first; item < end; item++)
        correlate_chunk(executor, scratch, item / chunks, item % across * CHUNK,
                        item % chunks / across * CHUNK);
}

static weft_status run_images(weft_executor *executor) {
    const tiling *t = executor->state;
    int64_t panels = t->to.channels / WEFT_PANEL;
    if (t->keeps_filters)
        weft_conv_parallel(executor, map_filters, panels, t->own);
    weft_conv_parallel(executor, convolve, t->blocks * panels, t->own);
    return NULL;
}

static weft_status run_weights(weft_executor *executor) {
    const tiling *t = executor->state;
    weft_conv_parallel(executor, correlate, t->parts * chunk_count(t), t->own);
    for (int output = 0; output < 2; output++) {
        float *total = weft_out(executor, output);
        int64_t count = weft_shape_count(weft_out_shape(executor, output));
        for (int64_t part = 1; total && part < t->parts; part++) {
            const float *term = term_of(executor, output, part);
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                total[i] += term[i];
        }
    }
    return NULL;
}

static bool supports(const weft_executor *executor) {
    const weft_conv_attributes *attributes = executor->attributes;
    const weft_window *window = &attributes->window;
    weft_conv_roles roles = weft_conv_roles_of(executor);
    const weft_shape *x = &roles.x->tensor.shape, *y = &roles.y->tensor.shape;
    if (roles.x->tensor.dtype != WEFT_F32 || x->rank != 4 || attributes->groups != 1 ||
        executor->outputs[0].request == WEFT_SKIP || !weft_shape_count(x) || !weft_shape_count(y))
        return false;
    /* Multiplications for a pair. A direct convolution leaves out the padding, and no tile can. */
    int64_t tiles = 1, direct = 1;
    for (int i = 0; i < 2; i++) {
        if (window->size[i] != 3 || window->stride[i] != 1 || window->dilation[i] != 1)
            return false;
        tiles *= weft_divide_up(y->dims[2 + i], 2);
        direct *= 3 * y->dims[2 + i] - 2;
    }
    return weft_microkernels_for(WEFT_F32).tuned && x->dims[1] % WEFT_PANEL == 0 &&
           y->dims[1] % WEFT_PANEL == 0 && x->dims[1] * y->dims[1] >= FEWEST_PAIRS &&
           y->dims[0] * tiles >= FEWEST_TILES && 4 * tiles * POINTS <= 3 * direct;
}

/* The operand's channel block if that is one of oneDNN's, 8 or 16. Otherwise 0, for channels-last.
 */
static int64_t block_in(const weft_operand *operand) {
    int64_t block = operand->layout ? operand->layout->channel_block : 0;
    return block == 8 || block == 16 ? block : 0;
}

static weft_status take_images(const weft_executor *executor, weft_operand *operand, int64_t block,
                               weft_arena *arena, images *side) {
    const weft_shape *shape = &operand->tensor.shape;
    *side = (images){
        shape->dims[1], shape->dims[2], shape->dims[3], block ? block : shape->dims[1], 0, 0};
    dnnl_format_tag_t tag = block == 8 ? dnnl_nChw8c : block == 16 ? dnnl_nChw16c : dnnl_nhwc;
    weft_onednn_format format = weft_onednn_tagged(arena, shape, tag);
    WEFT_TRY_POINTER(format);
    return weft_onednn_set_layout(executor->context, operand, format);
}

static void plan_work(weft_executor *executor, tiling *t) {
    t->tiles_down = weft_divide_up(t->to.height, 2);
    t->tiles_across = weft_divide_up(t->to.width, 2);
    t->tiles = weft_in_shape(executor, 0)->dims[0] * t->tiles_down * t->tiles_across;
    bool for_weights = executor->op == &weft_op_conv_grad_weights;
    int64_t most = weft_least(t->from.channels / 4, for_weights ? CHUNK : LARGEST_BLOCK);
    t->block =
        weft_divide_up(t->tiles, weft_divide_up(t->tiles, weft_greatest(most, SMALLEST_BLOCK)));
    t->blocks = weft_divide_up(t->tiles, t->block);
    t->own = span_of(t->block, WEFT_PANEL);
    if (for_weights) {
        t->parts = weft_least(weft_divide_up(executor->threads, chunk_count(t)), t->blocks);
        t->shared = (t->parts - 1) * (TAPS * t->from.channels + 1) * t->to.channels;
        t->own += span_of(t->block, CHUNK) + CHUNK / WEFT_PANEL * span_of(CHUNK, WEFT_PANEL);
    } else {
        int64_t panel = span_of(t->from.channels, WEFT_PANEL),
                spare = span_of(WEFT_PANEL, WEFT_PANEL);
        t->keeps_filters = t->blocks > 1 && t->from.channels * t->to.channels <= MOST_PAIRS_KEPT;
        t->shared = t->keeps_filters ? t->to.channels / WEFT_PANEL * panel : 0;
        t->own += span_of(t->block, t->from.channels) + spare + (t->keeps_filters ? 0 : panel);
    }
    executor->scratch_bytes = (size_t)(t->shared + executor->threads * t->own) * sizeof(float);
}

/* Inputs stay as they are where they can, and a result is stored as its input is. */
static weft_status prepare(weft_executor *executor, weft_arena *arena) {
    const weft_window *window = &((const weft_conv_attributes *)executor->attributes)->window;
    bool flipped = executor->op == &weft_op_conv_grad_input;
    weft_conv_roles roles = weft_conv_roles_of(executor);
    weft_operand *from = executor->inputs, *to = flipped ? roles.x : roles.y;
    const weft_layout *given = to->layout;
    bool is_given = to != executor->outputs || to->request == WEFT_ADD_TO;
    tiling *t;
    WEFT_TRY_NEW(arena, t, 1);
    WEFT_TRY(take_images(executor, from, block_in(from), arena, &t->from));
    WEFT_TRY(take_images(executor, to, block_in(is_given ? to : from), arena, &t->to));
    if (to->request == WEFT_ADD_TO && to->layout != given)
        to->request = WEFT_WRITE;
    t->from.above = flipped ? 2 - window->pad_before[0] : window->pad_before[0];
    t->from.left = flipped ? 2 - window->pad_before[1] : window->pad_before[1];
    t->microkernels = weft_microkernels_for(WEFT_F32);
    plan_work(executor, t);
    executor->state = t;
    return weft_conv_set_panels(executor, arena);
}

const weft_kernel_def weft_onednn_winograd = WEFT_OWN_CONV(conv, .adds = true, .run = run_images);
const weft_kernel_def weft_onednn_winograd_grad_input =
    WEFT_OWN_CONV(conv_grad_input, .adds = true, .run = run_images);
const weft_kernel_def weft_onednn_winograd_grad_weights =
    WEFT_OWN_CONV(conv_grad_weights, .run = run_weights);
