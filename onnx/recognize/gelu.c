/* GELU: x (1 + erf(x / sqrt(2))) / 2, or x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2.
 *
 * Models group these in many ways, so the argument of erf or tanh is multiplied out. */
#include <math.h>

#include "onnx/recognize/patterns.h"

enum {
    POWERS = 4
};

typedef struct cubic {
    double of[POWERS]; /* each power's coefficient */
} cubic;

/* Whether y is a polynomial in x of degree three at most. */
static bool expand(weft_value *y, const weft_value *x, int depth, cubic *result) {
    double factor = 1;
    y = weft_without_scale(y, &factor);
    *result = y == x ? (cubic){{0, factor}} : (cubic){{factor * weft_match_number(y)}};
    if (!isnan(result->of[0]))
        return true;
    weft_pair sum = weft_match_binary(y, WEFT_ADD);
    weft_pair pair = sum.left ? sum : weft_match_binary(y, WEFT_MUL);
    cubic left, right;
    if (!pair.left || depth == WEFT_MATCH_DEPTH || !expand(pair.left, x, depth + 1, &left) ||
        !expand(pair.right, x, depth + 1, &right))
        return false;
    for (int i = 0; i < POWERS; i++)
        result->of[i] = sum.left ? factor * (left.of[i] + right.of[i]) : 0;
    for (int i = 0; !sum.left && i < POWERS; i++) {
        for (int j = 0; j < POWERS; j++) {
            if (i + j < POWERS)
                result->of[i + j] += factor * left.of[i] * right.of[j];
            else if (left.of[i] * right.of[j] != 0)
                return false;
        }
    }
    return true;
}

/* y = factor left right, where `right` may be the gate. GELU's input is then 2 factor left. */
static weft_value *gated(weft_builder *b, weft_value *y, double factor, weft_pair pair) {
    weft_value *x = weft_without_scale(pair.left, &factor);
    double one;
    weft_value *curve =
        weft_match_with_number(weft_without_scale(pair.right, &factor), WEFT_ADD, &one);
    weft_value *by_erf = weft_match_unary(curve, WEFT_ERF);
    weft_value *argument = by_erf ? by_erf : weft_match_unary(curve, WEFT_TANH);
    cubic found;
    if (!argument || one != 1 || !weft_shape_equal(&x->shape, &y->shape) ||
        !expand(argument, x, 0, &found))
        return NULL;
    double gain = 2 * factor;
    double slope = gain * sqrt(by_erf ? 0.5 : M_2_PI);
    cubic expected = {{0, slope, 0, by_erf ? 0 : slope * 0.044715 * gain * gain}};
    for (int i = 0; i < POWERS; i++)
        if (!weft_is_about(y, found.of[i], expected.of[i]))
            return NULL;
    return weft_unary(b, by_erf ? WEFT_GELU : WEFT_GELU_TANH, weft_scale(b, x, gain));
}

weft_value *weft_recognize_gelu(weft_builder *b, weft_value *y) {
    double factor = 1;
    weft_pair pair = weft_match_binary(weft_without_scale(y, &factor), WEFT_MUL);
    weft_value *fused = gated(b, y, factor, pair);
    return fused ? fused : gated(b, y, factor, weft_swapped(pair));
}
