/* Fourier transforms, and the windows and filters that go with them. A transform is a product with
 * its matrix, in float64, so its work grows with the square of its length. */
#include <inttypes.h>
#include <math.h>

#include "onnx/lower/formulas.h"

/* A complex number is a last axis of two, and a real one of one. */
typedef struct transform {
    int64_t length;
    bool inverse, one_sided;
    weft_shape matrix; /* [inputs, their parts, outputs, their parts] */
} transform;

static double transform_entry(const void *context, int64_t index) {
    const transform *t = context;
    const int64_t *sizes = t->matrix.dims;
    int64_t to_part = index % sizes[3], k = index / sizes[3] % sizes[2];
    int64_t row = index / (sizes[2] * sizes[3]), from_part = row % sizes[1], j = row / sizes[1];
    double angle = (t->inverse ? 2 : -2) * M_PI * (double)(j * k % t->length) / (double)t->length;
    double entry = from_part == to_part ? cos(angle) : to_part ? sin(angle) : -sin(angle);
    /* Of a real signal's spectrum, a frequency stands for its mirror image too. */
    bool mirrored = t->one_sided && j > 0 && 2 * j != t->length;
    return t->inverse ? entry * (mirrored ? 2 : 1) / (double)t->length : entry;
}

/* x is [..., samples, parts]. It is cut, or padded with zeros, to the transform's length. */
static weft_value *fourier(weft_builder *b, weft_value *x, transform t) {
    int last = weft_axis(b, x, -2) + 1;
    int64_t samples = x->shape.dims[last - 1], parts = x->shape.dims[last];
    if (!weft_onnx_expect_float(b, x) || t.length < 1 || (parts != 1 && parts != 2))
        return weft_reject(b, "cannot transform %s at length %" PRId64, WEFT_SHAPE_TEXT(&x->shape),
                           t.length);
    int64_t half = t.length / 2 + 1, read = t.inverse && t.one_sided ? half : t.length;
    t.matrix =
        WEFT_SHAPE(samples < read ? samples : read, parts,
                   t.one_sided && !t.inverse ? half : t.length, t.one_sided && t.inverse ? 1 : 2);
    weft_value *matrix = weft_onnx_tabulate(b, WEFT_F64, t.matrix, transform_entry, &t);
    weft_value *rows = weft_slice(b, x, -2, 0, t.matrix.dims[0], 1);
    if (weft_failed(b))
        return &b->poison;
    rows = weft_reshape(b, rows, weft_shape_flat_2d(&rows->shape, last - 1));
    matrix = weft_reshape(b, matrix, weft_shape_flat_2d(&t.matrix, 2));
    weft_value *y = weft_matmul(b, weft_cast(b, rows, WEFT_F64), matrix, NULL);
    weft_shape shape = x->shape;
    shape.dims[last - 1] = t.matrix.dims[2];
    shape.dims[last] = t.matrix.dims[3];
    return weft_reshape(b, weft_cast(b, y, x->dtype), shape);
}

static weft_value *lower_dft(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    transform t = {.inverse = weft_onnx_flag(b, node, "inverse", false),
                   .one_sided = weft_onnx_flag(b, node, "onesided", false)};
    int axis = weft_axis(b, x,
                         node->opset < 20 ? weft_onnx_int(b, node, "axis", 1)
                                          : weft_onnx_known_int(b, node, 2, -2));
    if (axis == x->shape.rank - 1)
        return weft_reject(b, "the last axis holds the parts of a number, and has no transform");
    int64_t size = x->shape.dims[axis];
    t.length = weft_onnx_known_int(b, node, 1, t.inverse && t.one_sided ? 2 * (size - 1) : size);
    return weft_move_axis(b, fourier(b, weft_move_axis(b, x, axis, -2), t), -2, axis);
}

/* The transform of each frame of [N, samples, parts]. PyTorch leaves the last axis out. */
static weft_value *lower_stft(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *window = node->inputs[2];
    x = x->shape.rank == 2 ? weft_onnx_add_axis(b, x, 2) : x;
    int64_t samples = x->shape.dims[1], step = weft_onnx_known_int(b, node, 1, 1);
    transform t = {.one_sided = weft_onnx_flag(b, node, "onesided", true)};
    t.length = weft_onnx_known_int(b, node, 3, window ? window->shape.dims[0] : samples);
    if (!weft_onnx_expect_rank(b, x, 3, 3, "[N, samples, 1 or 2]") || step < 1 || t.length < 1 ||
        t.length > samples)
        return weft_reject(b, "%s has no frames of %" PRId64 " in steps of %" PRId64,
                           WEFT_SHAPE_TEXT(&x->shape), t.length, step);
    weft_shape frames = WEFT_SHAPE((samples - t.length) / step + 1, t.length);
    weft_value *starts = weft_scale(b, weft_onnx_indices(b, &frames, 0), (double)step);
    x = weft_gather(b, x, weft_add(b, starts, weft_onnx_indices(b, &frames, 1)), 1);
    if (window && weft_onnx_expect_shape(b, "window", window, WEFT_SHAPE(t.length)))
        x = weft_mul(b, x, weft_onnx_along(b, window, 2, 4));
    return fourier(b, x, t);
}

enum {
    BLACKMAN,
    HAMMING,
    HANN
};

typedef struct cosine_window {
    const double *terms;
    double period;
} cosine_window;

static double cosine_sum(const void *context, int64_t i) {
    const cosine_window *w = context;
    double angle = 2 * M_PI * (double)i / w->period;
    return w->period > 0 ? w->terms[0] - w->terms[1] * cos(angle) + w->terms[2] * cos(2 * angle)
                         : 1;
}

static weft_value *lower_window(weft_builder *b, weft_onnx_call *node) {
    static const double terms[][3] = {
        [BLACKMAN] = {0.42, 0.5, 0.08}, [HAMMING] = {25.0 / 46, 21.0 / 46}, [HANN] = {0.5, 0.5}};
    int64_t size = weft_onnx_known_int(b, node, 0, 0);
    cosine_window w = {terms[node->variant],
                       (double)size - !weft_onnx_flag(b, node, "periodic", true)};
    double given[3] = {0};
    if (node->variant == HAMMING && node->opset >= 29) {
        given[0] = weft_onnx_float(b, node, "alpha", 0.54F);
        given[1] = weft_onnx_float(b, node, "beta", 0.46F);
        w.terms = given;
    }
    return weft_onnx_tabulate(b, weft_onnx_type_of(b, node, "output_datatype", WEFT_F32),
                              WEFT_SHAPE(size), cosine_sum, &w);
}

typedef struct mel_bank {
    int64_t filters;
    double length, rate, low, high; /* the last two in mels */
} mel_bank;

static double mels_of(double hertz) {
    return 2595 * log10(1 + hertz / 700);
}

/* The frequency bin at which filter i starts, filter i - 1 peaks and filter i - 2 ends. */
static double corner_of(const mel_bank *bank, int64_t i) {
    double mels = bank->low + (double)i * (bank->high - bank->low) / (double)(bank->filters + 2);
    return floor((bank->length + 1) * 700 * (pow(10, mels / 2595) - 1) / bank->rate);
}

static double mel_weight(const void *context, int64_t index) {
    const mel_bank *bank = context;
    int64_t filter = index % bank->filters, row = index / bank->filters;
    double bin = (double)row, peak = corner_of(bank, filter + 1);
    double foot = corner_of(bank, bin < peak ? filter : filter + 2);
    return bin == peak ? 1 : foot == peak ? 0 : fmax(0, (bin - foot) / (peak - foot));
}

static weft_value *lower_mel_weight_matrix(weft_builder *b, weft_onnx_call *node) {
    int64_t length = weft_onnx_known_int(b, node, 1, 0);
    mel_bank bank = {weft_onnx_known_int(b, node, 0, 0), (double)length,
                     weft_onnx_known_number(b, node, 2, 1),
                     mels_of(weft_onnx_known_number(b, node, 3, 0)),
                     mels_of(weft_onnx_known_number(b, node, 4, 0))};
    return weft_onnx_tabulate(b, weft_onnx_type_of(b, node, "output_datatype", WEFT_F32),
                              WEFT_SHAPE(length / 2 + 1, bank.filters), mel_weight, &bank);
}

const weft_onnx_rule weft_onnx_signal_rules[] = {
    {"BlackmanWindow", 17, 1, 1, lower_window, BLACKMAN},
    {"DFT", 17, 1, 2, lower_dft, 0},
    {"DFT", 20, 1, 3, lower_dft, 0},
    {"HammingWindow", 17, 1, 1, lower_window, HAMMING},
    {"HannWindow", 17, 1, 1, lower_window, HANN},
    {"MelWeightMatrix", 17, 5, 5, lower_mel_weight_matrix, 0},
    {"STFT", 17, 2, 4, lower_stft, 0},
    {0},
};
