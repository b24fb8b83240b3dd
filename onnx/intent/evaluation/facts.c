/* Arithmetic on numbers, noise and masks. */
#include "onnx/intent/evaluation/facts.h"

#include <math.h>
#include <string.h>

static bool is_normal(const weft_draw *draw) {
    return weft_node_is_among(draw->node, "RandomNormal RandomNormalLike");
}

static fact number(double value, weft_dtype dtype) {
    return (fact){NUMBER, dtype, .values = {value, value}};
}

static double real_attribute(const weft_onnx_node *node, const char *name, double otherwise) {
    const weft_onnx_attribute *found = weft_onnx_find_attribute(node, name);
    return found && found->kind == WEFT_ONNX_FLOAT ? *(const float *)found->data : otherwise;
}

static weft_dtype type_attribute(const weft_onnx_node *node, const char *name,
                                 weft_dtype otherwise) {
    weft_dtype dtype;
    return weft_onnx_dtype(weft_node_integer(node, name, 0), &dtype) ? otherwise : dtype;
}

/* The comparison ends at the first element that differs, so large constants cost little. */
fact weft_fact_of_constant(weft_dtype dtype, const weft_shape *shape, const void *elements) {
    weft_onnx_initializer tensor = {.dtype = dtype, .shape = *shape, .data = elements};
    if (!elements || weft_shape_count(shape) == 0 || !weft_is_uniform(&tensor))
        return (fact){FIXED, .dtype = dtype};
    uint64_t aligned;
    double value;
    weft_convert(&value, WEFT_F64, memcpy(&aligned, elements, weft_dtype_size(dtype)), dtype, 1);
    return number(value, dtype);
}

double weft_fact_mean(const fact *f) {
    double low = f->values[WEFT_LOW], high = f->values[WEFT_HIGH];
    if (f->kind == MASK)
        return f->over_rate ? low : f->chance * low + (1 - f->chance) * high;
    return is_normal(f->draw) ? low : (low + high) / 2;
}

weft_status weft_start_draw(analysis *a, weft_onnx_node *node, fact *made) {
    weft_draw *draw;
    const fact *x = input(a, node, 0);
    WEFT_TRY_NEW(a->arena, draw, 1);
    WEFT_TRY_APPEND(a->arena, a->draws, a->draw_count, draw);
    *draw = (weft_draw){node, type_attribute(node, "dtype", x->dtype), .sides = {NAN, NAN},
                        .mean = NAN};
    *made = (fact){NOISE, draw->dtype, .draw = draw, .maker = node};
    if (weft_node_is(node, "Multinomial") ||
        (weft_node_is(node, "Bernoulli") && x->kind > SETTING)) {
        *made = data;
        made->drawn_from = x->kind <= FIXED ? draw : NULL;
    } else if (weft_node_is(node, "Bernoulli")) {
        made->kind = MASK;
        made->values[WEFT_LOW] = draw->sides[WEFT_LOW] = 1;
        draw->sides[WEFT_HIGH] = 0;
        made->chance = draw->mean = x->kind == NUMBER ? x->values[0] : NAN;
        made->rate = x;
    } else if (is_normal(draw)) {
        double deviation = real_attribute(node, "scale", 1);
        made->values[WEFT_LOW] = draw->mean = real_attribute(node, "mean", 0);
        made->values[WEFT_HIGH] = draw->mean + deviation;
        draw->sides[WEFT_LOW] = draw->mean - 10 * deviation;
        draw->sides[WEFT_HIGH] = draw->mean + 10 * deviation;
    } else {
        double low = real_attribute(node, "low", 0), high = real_attribute(node, "high", 1);
        made->values[WEFT_LOW] = draw->sides[WEFT_LOW] = low;
        made->values[WEFT_HIGH] = high;
        draw->sides[WEFT_HIGH] = nextafterf((float)high, (float)low);
        draw->mean = (low + high) / 2;
    }
    return NULL;
}

/* Returns false for an operator that it does not know. */
static bool compute(const weft_onnx_node *node, double x, double y, double *result) {
    const struct {
        const char *type;
        double result;
    } results[] = {
        {"Add", x + y},
        {"Sub", x - y},
        {"Mul", x * y},
        {"Div", x / y},
        {"Neg", -x},
        {"Reciprocal", 1 / x},
        {"Less", x < y},
        {"LessOrEqual", x <= y},
        {"Equal", x == y},
        {"Greater", x > y},
        {"GreaterOrEqual", x >= y},
        {"Not", x == 0},
        {"Floor", floor(x)},
        {"Ceil", ceil(x)},
        {"Round", nearbyint(x)},
        {"Sign", (x > 0) - (x < 0)},
        {"Relu", x < 0 ? 0 : x},
    };
    for (int i = 0; i < WEFT_COUNT_OF(results); i++)
        if (weft_node_is(node, results[i].type)) {
            *result = results[i].result;
            return true;
        }
    return false;
}

/* A comparison of noise with a bound, which holds below that bound or else above it. */
static bool threshold_noise(const fact *noise, const fact *bound, bool true_below, fact *made) {
    double low = noise->values[WEFT_LOW], range = noise->values[WEFT_HIGH] - low;
    if (bound->kind > SETTING || isnan(range) || range == 0)
        return false;
    double at = bound->kind == NUMBER ? (bound->values[0] - low) / range : NAN;
    *made = (fact){MASK, WEFT_BOOL, .draw = noise->draw};
    made->values[true_below == (range > 0) ? WEFT_LOW : WEFT_HIGH] = 1;
    made->chance = is_normal(noise->draw) ? erfc(-at / M_SQRT2) / 2 : at < 0 ? 0 : at > 1 ? 1 : at;
    made->rate = low == 0 && range == 1 && !is_normal(noise->draw) ? bound : NULL;
    return true;
}

/* Uniform noise that is rounded is a mask, if it spans at most one step. `node` rounds, or is a
 * cast to integers. */
static bool round_noise(const weft_onnx_node *node, const fact *noise, fact *made) {
    double low = noise->values[WEFT_LOW], range = noise->values[WEFT_HIGH] - low, ends[2];
    for (int side = WEFT_LOW; side <= WEFT_HIGH; side++) {
        double near_end = low + range * (side == WEFT_LOW ? 1e-6 : 1 - 1e-6);
        if (!compute(node, near_end, 0, &ends[side]))
            ends[side] = near_end >= 0 ? floor(near_end) : NAN;
    }
    if (is_normal(noise->draw) || !(fabs(ends[0] - ends[1]) <= 1))
        return false;
    double step = fmax(ends[0], ends[1]) - (weft_node_is(node, "Ceil")    ? 1
                                            : weft_node_is(node, "Round") ? 0.5
                                                                          : 0);
    bool steps = ends[0] != ends[1];
    *made = (fact){MASK, noise->dtype, .values = {ends[0], steps ? ends[1] : 0},
                   .draw = noise->draw, .chance = steps ? (step - low) / range : 1};
    return true;
}

/* CastLike's other operand is taken for a float, unless it is a constant. */
static bool cast(const weft_onnx_node *node, const fact *x, const fact *like, fact *made) {
    weft_dtype to = weft_node_is(node, "Cast") ? type_attribute(node, "to", WEFT_F32) : like->dtype;
    *made = *x;
    if (x->kind == NOISE && !weft_dtype_is_float(to) &&
        (to == WEFT_BOOL || !round_noise(node, x, made)))
        return false;
    made->dtype = to;
    for (int side = WEFT_LOW; side <= WEFT_HIGH && !weft_dtype_is_float(to); side++)
        made->values[side] = to == WEFT_BOOL ? made->values[side] != 0 : trunc(made->values[side]);
    return true;
}

static bool sign_of_noise(const fact *noise, fact *made) {
    const fact zero = number(0, noise->dtype);
    if (!threshold_noise(noise, &zero, false, made))
        return false;
    made->dtype = noise->dtype;
    made->rate = NULL;
    for (int side = WEFT_LOW; side <= WEFT_HIGH; side++)
        made->values[side] = 2 * made->values[side] - 1;
    return true;
}

static bool is_affine(const weft_onnx_node *node, const fact *x) {
    return weft_node_is_among(node, "Add Sub Mul Neg") ||
           (weft_node_is(node, "Div") && x->kind == NOISE);
}

static bool is_unit_mask(const fact *f) {
    return f->kind == MASK && f->values[WEFT_LOW] == 1 && f->values[WEFT_HIGH] == 0;
}

/* A draw that is like another value has that value's type, which is not followed. */
static bool has_unknown_type(const fact *f) {
    return f->kind == NOISE && f->maker == f->draw->node && f->maker->input_count &&
           !weft_onnx_find_attribute(f->maker, "dtype");
}

/* An elementwise operator of one or two operands. */
static bool calculate(const weft_onnx_node *node, const fact *x, const fact *y, fact *made) {
    const fact *main = is_random(y) ? y : x, *other = main == x ? y : x;
    if (has_unknown_type(main) && other->kind == NUMBER && node->input_count > 1)
        main->draw->dtype = other->dtype; /* since both operands have one type */
    if (main->kind == NOISE && is_order(node))
        return threshold_noise(main, other,
                               weft_node_is_among(node, "Less LessOrEqual") == (main == x), made);
    if (main->kind == NOISE && weft_node_is_among(node, "Floor Ceil Round"))
        return round_noise(node, main, made);
    if (x->kind == NOISE && weft_node_is(node, "Sign"))
        return sign_of_noise(x, made);
    if (main->kind == NOISE && !is_affine(node, x))
        return false;
    *made = *main;
    if (main->kind == NOISE && other->kind == FIXED && weft_node_is_among(node, "Mul Div")) {
        made->values[WEFT_LOW] = made->values[WEFT_HIGH] = NAN;
        return true;
    }
    if (weft_node_is(node, "Div") && is_unit_mask(x) && x->rate == y && y->kind != NUMBER &&
        !x->over_rate)
        return made->over_rate = true;
    if (other->kind != NUMBER || !(main->kind == NUMBER || is_random(main)) || main->over_rate ||
        (weft_node_is(node, "Div") && !weft_dtype_is_float(main->dtype)))
        return false;
    if (node->input_count > 1)
        made->dtype = is_order(node) || weft_node_is(node, "Equal") ? WEFT_BOOL : other->dtype;
    return compute(node, x->values[WEFT_LOW], y->values[WEFT_LOW], &made->values[WEFT_LOW]) &&
           compute(node, x->values[WEFT_HIGH], y->values[WEFT_HIGH], &made->values[WEFT_HIGH]);
}

/* The padding is taken for one side of the mask, whose chance is then no longer known. */
static bool pad_or_pool(const weft_onnx_node *node, const fact *x, const fact *padding,
                        fact *made) {
    double low = x->values[WEFT_LOW], high = x->values[WEFT_HIGH];
    if (x->kind != MASK || x->over_rate)
        return false;
    *made = *x;
    made->chance = NAN;
    made->rate = NULL;
    if (weft_node_is(node, "Pad"))
        return padding->kind == NUMBER && (padding->values[0] == low || padding->values[0] == high);
    made->spared = low < high ? WEFT_LOW : WEFT_HIGH;
    return made->pooled = true;
}

bool weft_derive_fact(const analysis *a, const weft_onnx_node *node, fact *made) {
    const fact *x = input(a, node, 0), *y = input(a, node, 1), *z = input(a, node, 2);
    if (weft_node_is_among(node, "Constant ConstantOfShape")) {
        const weft_onnx_attribute *value = node->attribute_count ? node->attributes : NULL;
        *made = value ? weft_fact_of_constant(value->dtype, &value->shape, value->data)
                      : number(0, WEFT_F32);
        return true;
    }
    if (weft_node_is_among(node, "Cast CastLike"))
        return (x->kind == NUMBER || is_random(x)) && cast(node, x, y, made);
    if (weft_node_is(node, "Clip") && x->kind == NOISE && y->kind <= FIXED && z->kind <= FIXED) {
        *made = *x;
        made->values[WEFT_LOW] = made->values[WEFT_HIGH] = NAN;
        return true;
    }
    if (weft_node_is_among(node, "Pad MaxPool"))
        return pad_or_pool(node, x, z, made);
    if (weft_node_is(node, "Where") && x->kind == MASK && y->kind == NUMBER && z->kind == NUMBER) {
        *made = *x;
        made->dtype = y->dtype;
        for (int side = WEFT_LOW; side <= WEFT_HIGH; side++)
            made->values[side] = (x->values[side] != 0 ? y : z)->values[0];
        return true;
    }
    return compute(node, 0, 1, &(double){0}) && calculate(node, x, y, made);
}
