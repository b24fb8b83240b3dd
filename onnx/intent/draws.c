/* An abstract evaluation of the graph, in one pass. Each value gets a fact: that it is a known
 * number, or noise or a mask that is made from one draw, or else what it depends on. Arithmetic
 * with numbers keeps noise noise and a mask a mask, so every spelling of a mask comes to the same
 * fact. Any other node that reads noise or a mask is a use of the draw. Past a use, only the draw's
 * group is followed, for its effects on the data. */
#include "onnx/intent/draws.h"

#include <math.h>
#include <string.h>

#include "onnx/intent/inquiry.h"
#include "ops/onnx/pattern.h"

/* The first four depend on more and more. */
typedef enum fact_kind {
    NUMBER,  /* all its elements are one known number */
    FIXED,   /* depends only on constants and shapes */
    SETTING, /* on parameters and scalar inputs too */
    DATA,    /* on the samples, or on chance */
    NOISE,
    MASK,
} fact_kind;

/* Never changed once it is made, so nodes that only move elements share their input's. */
typedef struct fact {
    fact_kind kind;
    weft_dtype dtype;
    /* A number, twice. A mask's, by side. The ends of uniform noise, or normal noise's mean and its
     * mean plus one deviation; NAN for noise whose size is not known. */
    double values[2];
    /* Of noise and masks. */
    weft_draw *draw;
    weft_onnx_node *maker;
    double chance;           /* of a mask's low side; NAN if it is not known */
    const struct fact *rate; /* the value that `chance` equals, where that is no known number */
    bool over_rate;          /* the mask is 1 / `rate` on its low side */
    bool pooled;
    weft_side spared; /* the side that pooling did not widen */
    /* Of other values. */
    double factor;               /* the constant that it was last multiplied by, or 0 */
    weft_draw_use *masked;       /* the use of a mask that it is a multiple of, or NULL */
    double factor_since;         /* the product of the constants since that use */
    weft_draw *drawn_from;       /* one of its draws, if it is made only of draws and constants */
    const struct fact *measured; /* the value whose size it is: a multiple, a norm or a deviation */
} fact;

typedef struct analysis {
    weft_arena *arena, *scratch;
    weft_table facts; /* by the value's name */
    weft_draw **draws;
    int draw_count;
} analysis;

static const fact data = {.kind = DATA, .dtype = WEFT_F32};

static bool is_random(const fact *f) {
    return f->draw != NULL;
}

static bool is_normal(const weft_draw *draw) {
    return weft_node_is_among(draw->node, "RandomNormal RandomNormalLike");
}

static fact number(double value, weft_dtype dtype) {
    return (fact){NUMBER, dtype, .values = {value, value}};
}

static const fact *fact_of(const analysis *a, const char *name) {
    const fact *found = weft_table_find(&a->facts, name);
    return found ? found : &data;
}

/* An input that is left out counts as 0, which is the default of Pad's value. */
static const fact *input(const analysis *a, const weft_onnx_node *node, int i) {
    static const fact zero = {.kind = NUMBER, .dtype = WEFT_F32};
    return i < node->input_count && *node->inputs[i] ? fact_of(a, node->inputs[i]) : &zero;
}

static weft_status keep(analysis *a, const fact *made, const fact **kept) {
    WEFT_TRY_POINTER(*kept = weft_arena_copy(a->scratch, made, 1, sizeof *made));
    return NULL;
}

static weft_status define(analysis *a, const char *name, fact made) {
    const fact *kept;
    WEFT_TRY(keep(a, &made, &kept));
    return weft_table_name(a->scratch, &a->facts, name, (void *)kept);
}

static double real_attribute(const weft_onnx_node *node, const char *name, double otherwise) {
    const weft_onnx_attribute *found = weft_onnx_find_attribute(node, name);
    return found && found->kind == WEFT_ONNX_FLOAT ? *(const float *)found->data : otherwise;
}

static weft_dtype type_attribute(const weft_onnx_node *node, const char *name,
                                 weft_dtype otherwise) {
    weft_dtype dtype;
    return weft_onnx_dtype(weft_onnx_setting(node, name, 0), &dtype) ? otherwise : dtype;
}

/* The comparison ends at the first element that differs, so large constants cost little. */
static fact constant(weft_dtype dtype, const weft_shape *shape, const void *elements) {
    weft_onnx_initializer tensor = {.dtype = dtype, .shape = *shape, .data = elements};
    if (!elements || weft_shape_count(shape) == 0 || !weft_is_uniform(&tensor))
        return (fact){FIXED, .dtype = dtype};
    uint64_t aligned;
    double value;
    weft_convert(&value, WEFT_F64, memcpy(&aligned, elements, weft_dtype_size(dtype)), dtype, 1);
    return number(value, dtype);
}

static double mean_of(const fact *f) {
    double low = f->values[WEFT_LOW], high = f->values[WEFT_HIGH];
    if (f->kind == MASK)
        return f->over_rate ? low : f->chance * low + (1 - f->chance) * high;
    return is_normal(f->draw) ? low : (low + high) / 2;
}

/* A constant in bfloat16 is off by up to 0.4%, but a mask that drops less is not thereby scaled. */
bool weft_is_about_one(double product, double keep_rate) {
    return fabs(product - 1) <= fmin(0.005, fabs(1 - keep_rate) / 2) + 1e-6;
}

/* ---- Nodes whose result is again a number, noise or a mask ---- */

static weft_status start_draw(analysis *a, weft_onnx_node *node, fact *made) {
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

static bool is_order(const weft_onnx_node *node) {
    return weft_node_is_among(node, "Less LessOrEqual Greater GreaterOrEqual");
}

/* Noise that is compared with a threshold, on either side of the operator. */
static bool threshold_noise(const weft_onnx_node *node, const fact *x, const fact *y, fact *made) {
    const fact *noise = x->kind == NOISE ? x : y, *bound = noise == x ? y : x;
    double low = noise->values[WEFT_LOW], range = noise->values[WEFT_HIGH] - low;
    if (bound->kind > SETTING || isnan(range) || range == 0)
        return false;
    double at = bound->kind == NUMBER ? (bound->values[0] - low) / range : NAN;
    bool true_below = weft_node_is_among(node, "Less LessOrEqual") == (noise == x);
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
    if (!threshold_noise(&(weft_onnx_node){.type = "Greater"}, noise, &zero, made))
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
        return threshold_noise(node, x, y, made);
    if (main->kind == NOISE && weft_node_is_among(node, "Floor Ceil Round"))
        return round_noise(node, x, made);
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

/* Returns false if the result is none of those kinds. */
static bool derive(const analysis *a, const weft_onnx_node *node, fact *made) {
    const fact *x = input(a, node, 0), *y = input(a, node, 1), *z = input(a, node, 2);
    if (weft_node_is_among(node, "Constant ConstantOfShape")) {
        const weft_onnx_attribute *value = node->attribute_count ? node->attributes : NULL;
        *made = value ? constant(value->dtype, &value->shape, value->data) : number(0, WEFT_F32);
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

/* ---- All other nodes ---- */

static weft_side side_with(const fact *mask, bool nonzero) {
    bool low = mask->values[WEFT_LOW] != 0, high = mask->values[WEFT_HIGH] != 0;
    return mask->kind != MASK || low == high ? WEFT_NO_SIDE : low == nonzero ? WEFT_LOW : WEFT_HIGH;
}

static double chance_of(const fact *mask, weft_side side) {
    return side == WEFT_LOW ? mask->chance : 1 - mask->chance;
}

static weft_status add_use(analysis *a, weft_onnx_node *reader, const fact *f, weft_draw_role role,
                           weft_draw_use **made) {
    weft_side keeps = side_with(f, true);
    WEFT_TRY_NEW(a->arena, *made, 1);
    **made = (weft_draw_use){role,
                             reader,
                             f->maker,
                             f->dtype,
                             f->kind == MASK,
                             .values = {f->values[WEFT_LOW], f->values[WEFT_HIGH]},
                             .mean = mean_of(f),
                             .keeps = WEFT_NO_SIDE,
                             .in_blocks = f->pooled && keeps == f->spared,
                             .next = f->draw->uses};
    f->draw->uses = *made;
    f->draw->use_count++;
    if (role != WEFT_DRAW_MULTIPLIES && role != WEFT_DRAW_IS_PASSED && role != WEFT_DRAW_IS_COUNTED)
        return NULL;
    (*made)->keeps = keeps;
    (*made)->scaled = role != WEFT_DRAW_IS_COUNTED && keeps != WEFT_NO_SIDE &&
                      weft_is_about_one((*made)->mean, f->over_rate ? 0 : chance_of(f, keeps));
    if ((*made)->scaled)
        (*made)->mean = 1;
    return NULL;
}

static weft_draw_role role_in(const weft_onnx_node *node, int input) {
    if (weft_node_is(node, "Mul"))
        return WEFT_DRAW_MULTIPLIES;
    if (weft_node_is_among(node, "Add Sub Sum"))
        return WEFT_DRAW_ADDS;
    if (weft_node_is_among(node, "ReduceSum ReduceMean"))
        return WEFT_DRAW_IS_COUNTED;
    if (weft_node_is_among(node, "Loop Scan Concat Einsum"))
        return WEFT_DRAW_IS_PASSED;
    if (weft_node_is(node, "PRelu") && input == 1)
        return WEFT_DRAW_IS_SLOPE;
    return weft_node_is(node, "TopK") ? WEFT_DRAW_IS_SORTED : WEFT_DRAW_DOES_OTHER;
}

/* Notes that the masked values are multiplied by a constant, before or after the mask. */
static void consider_factor(weft_draw_use *use, double factor) {
    if (use->role != WEFT_DRAW_IS_COUNTED && use->keeps != WEFT_NO_SIDE)
        use->scaled |= weft_is_about_one(use->mean * factor, use->mean / use->values[use->keeps]);
}

/* A Where keeps the data on one side of its condition if the other branch holds none. Returns the
 * branch with the data, or NULL. */
static const fact *describe_where(const analysis *a, const weft_onnx_node *node,
                                  weft_draw_use *use) {
    const fact *mask = input(a, node, 0), *x = input(a, node, 1), *y = input(a, node, 2);
    if (x->kind == y->kind || (x->kind >= DATA && y->kind >= DATA))
        return NULL;
    const fact *kept = x->kind > y->kind ? x : y, *other = kept == x ? y : x;
    use->keeps = side_with(mask, kept == x);
    if (use->keeps == WEFT_NO_SIDE || other->kind != NUMBER || other->values[0] != 0)
        return NULL;
    use->role = WEFT_DRAW_ZEROES;
    use->dtype = other->dtype;
    use->mean = chance_of(mask, use->keeps);
    use->values[use->keeps] = 1;
    use->values[!use->keeps] = 0;
    return kept;
}

static weft_status use_input(analysis *a, weft_onnx_node *node, int i, const fact *own,
                             fact *made) {
    weft_draw_use *use;
    const fact *other = input(a, node, i == 0);
    weft_draw_role role = role_in(node, i);
    /* Noise times noise is a sample, as when a diffusion model draws its noise level. */
    if (role == WEFT_DRAW_MULTIPLIES && other->kind == NOISE && own->kind == NOISE)
        role = WEFT_DRAW_DOES_OTHER;
    WEFT_TRY(add_use(a, node, own, role, &use));
    if (weft_node_is(node, "Where") && i == 0 && use->is_mask)
        other = describe_where(a, node, use);
    if (use->role != WEFT_DRAW_MULTIPLIES && use->role != WEFT_DRAW_ZEROES &&
        use->role != WEFT_DRAW_IS_COUNTED)
        return NULL;
    made->masked = use;
    made->factor_since = 1;
    if (other && other->factor != 0)
        consider_factor(use, other->factor);
    return NULL;
}

/* Follows products, to find a keep rate's inverse beside its mask, or a division by its count. */
static void follow_factors(const analysis *a, const weft_onnx_node *node, fact *made) {
    const fact *x = input(a, node, 0), *y = input(a, node, 1);
    const fact *divisor = weft_node_is(node, "Div")          ? y
                          : weft_node_is(node, "Reciprocal") ? x
                                                             : &data;
    if (divisor->masked && divisor->masked->role == WEFT_DRAW_IS_COUNTED)
        divisor->masked->scaled = true;
    if (!weft_node_is(node, "Div") && (x->kind == NUMBER || (y->masked && !x->masked))) {
        const fact *first = x;
        x = y;
        y = first;
    }
    bool counts = x->masked && x->masked->role == WEFT_DRAW_IS_COUNTED;
    if (!weft_node_is_among(node, "Mul Div") && !(counts && weft_node_is(node, "Add")))
        return;
    if (y->kind == NUMBER)
        made->factor = weft_node_is(node, "Div") ? 1 / y->values[0] : y->values[0];
    made->masked = x->masked;
    made->factor_since = x->factor_since * (y->kind == NUMBER ? made->factor : 1);
    if (made->masked)
        consider_factor(made->masked, made->factor_since);
}

static weft_draw *root_of(weft_draw *draw) {
    for (; draw->group; draw = draw->group)
        if (draw->group->group) /* halves the path */
            draw->group = draw->group->group;
    return draw;
}

/* The group of draws that a value is made of, or NULL if it depends on more than those. */
static weft_draw *group_of(const fact *f) {
    weft_draw *draw = is_random(f) ? f->draw : f->drawn_from;
    return draw ? root_of(draw) : NULL;
}

static bool is_model_value(const fact *f) {
    return f->kind > FIXED && !group_of(f);
}

static weft_draw_effect effect_of(const analysis *a, const weft_onnx_node *node, int i) {
    const fact *own = input(a, node, i);
    bool on_data = input(a, node, i == 0)->kind == DATA;
    bool centered = own->kind == NOISE && !(fabs(mean_of(own)) > 1e-6);
    if (weft_node_is(node, "Mul") && on_data && !centered)
        return WEFT_DRAW_SCALES;
    if (role_in(node, i) == WEFT_DRAW_ADDS)
        return WEFT_DRAW_SHIFTS;
    bool is_index = i > 0 && on_data &&
                    weft_node_is_among(node, "Gather GatherElements GatherND ScatterElements "
                                             "ScatterND Slice Pad GridSample");
    return is_index || (i == 0 && weft_node_is_among(node, "Where If")) ? WEFT_DRAW_SELECTS
                                                                        : WEFT_DRAW_SAMPLES;
}

/* Follows draws past the nodes that end noise and masks, until they meet the model's values. */
static void follow_groups(const analysis *a, const weft_onnx_node *node, int inputs, fact *made) {
    bool meets = weft_node_is_among(node, "If Loop Scan");
    for (int i = 0; i < inputs; i++)
        meets |= is_model_value(input(a, node, i));
    for (int i = 0; i < inputs; i++) {
        weft_draw *group = group_of(input(a, node, i));
        if (!group)
            continue;
        if (meets) {
            group->effects |= effect_of(a, node, i);
            group->meetings++;
            continue;
        }
        if (!made->drawn_from)
            made->drawn_from = group;
        if (group != made->drawn_from) {
            group->group = made->drawn_from;
            made->drawn_from->effects |= group->effects;
            made->drawn_from->meetings += group->meetings;
        }
        if (is_order(node) || weft_node_is_among(node, "Equal Floor Ceil Round"))
            made->drawn_from->effects |= WEFT_DRAW_SELECTS;
        if (weft_node_is(node, "Log")) /* Gumbel noise, to sample a class */
            made->drawn_from->effects |= WEFT_DRAW_SAMPLES;
    }
}

/* Finds noise in proportion to its signal, as in x + 0.1 * x.std() * noise. A VAE's spread is no
 * measure of its mean, since it has a layer or an exponential of its own. */
static void follow_sizes(const analysis *a, const weft_onnx_node *node, fact *made) {
    if (!weft_node_is_among(node, "Add Sub Mul Div Abs Sqrt Pow ReduceMean ReduceSum ReduceMax "
                                  "ReduceL1 ReduceL2"))
        return;
    const fact *x = input(a, node, 0), *y = input(a, node, 1);
    const fact *of_x = !is_model_value(x) ? NULL : x->measured ? x->measured : x;
    const fact *of_y = !is_model_value(y) ? NULL : y->measured ? y->measured : y;
    if (of_x == &data || of_y == &data || (of_x && of_y && of_x != of_y))
        return;
    made->measured = of_x ? of_x : of_y;
    weft_draw_use *noise = x->masked ? x->masked : y->masked;
    if (of_x && of_y && noise && weft_node_is_among(node, "Add Sub"))
        noise->relative = true;
}

static weft_status meet(analysis *a, weft_onnx_node *node, fact *made) {
    int inputs = weft_node_is(node, "CastLike") ? 1 : node->input_count;
    *made = (fact){FIXED, .dtype = WEFT_F32};
    if (weft_node_is_among(node, "Shape Size"))
        return NULL;
    follow_factors(a, node, made);
    follow_groups(a, node, inputs, made);
    follow_sizes(a, node, made);
    for (int i = 0; i < inputs; i++) {
        const fact *x = input(a, node, i);
        if (is_random(x))
            WEFT_TRY(use_input(a, node, i, x, made));
        if (x->kind > made->kind)
            made->kind = is_random(x) ? DATA : x->kind;
    }
    return NULL;
}

static weft_status use_as_output(analysis *a, const char *name, weft_draw_role role) {
    const fact *f = fact_of(a, name);
    weft_draw *group = group_of(f);
    if (group) {
        group->effects |= role == WEFT_DRAW_IS_PASSED ? WEFT_DRAW_SAMPLES : 0;
        group->meetings++;
    }
    return is_random(f) ? add_use(a, NULL, f, role, &(weft_draw_use *){NULL}) : NULL;
}

static bool draws(const weft_onnx_node *node) {
    return weft_node_is_among(
        node,
        "RandomUniform RandomUniformLike RandomNormal RandomNormalLike Bernoulli Multinomial");
}

/* Whether each element of its result is one of its first input's. */
static bool only_moves(const analysis *a, const weft_onnx_node *node) {
    fact_kind kind = input(a, node, 0)->kind;
    if (weft_node_is_among(node, "Cast CastLike"))
        return kind > NUMBER && kind <= DATA;
    if (weft_node_is(node, "Gather")) /* ids from the data make a table's rows depend on the data */
        return !is_random(input(a, node, 1)) && (kind == NUMBER || kind > DATA);
    if (weft_node_is_among(node, "Slice Split SplitToSequence SequenceAt Resize"))
        return kind == NUMBER || kind > DATA;
    return weft_node_is_among(node,
                              "Identity Reshape Expand Squeeze Unsqueeze Transpose Flatten Tile");
}

static weft_status find_fact(analysis *a, weft_onnx_node *node, const fact **found) {
    fact made;
    *found = input(a, node, 0);
    if (only_moves(a, node))
        return NULL;
    if (draws(node)) {
        if (weft_node_is_among(node, "Bernoulli Multinomial"))
            WEFT_TRY(meet(a, node, &made));
        WEFT_TRY(start_draw(a, node, &made));
    } else if (derive(a, node, &made)) {
        made.maker = node;
    } else {
        WEFT_TRY(meet(a, node, &made));
    }
    return keep(a, &made, found);
}

static weft_status follow_nodes(analysis *a, weft_onnx_node *nodes, int count) {
    for (weft_onnx_node *node = nodes; node < nodes + count; node++) {
        const fact *found;
        if (weft_node_is(node, "Constant") && weft_table_find(&a->facts, weft_node_result(node)))
            continue; /* a weight, which is among the initializers */
        WEFT_TRY(find_fact(a, node, &found));
        for (int i = 0; i < node->attribute_count; i++) {
            const weft_onnx_subgraph *graph = node->attributes[i].graph;
            if (!graph)
                continue;
            found = &data;
            WEFT_TRY(follow_nodes(a, graph->nodes, graph->node_count));
            for (int k = 0; k < graph->output_count; k++)
                WEFT_TRY(use_as_output(a, graph->outputs[k], WEFT_DRAW_IS_PASSED));
        }
        for (int i = 0; i < node->output_count; i++) {
            if (i > 0 && found->kind == DATA) /* the parts of a Split do not measure each other */
                WEFT_TRY(keep(a, found, &found));
            WEFT_TRY(weft_table_name(a->scratch, &a->facts, node->outputs[i], (void *)found));
        }
    }
    return NULL;
}

static weft_status follow(analysis *a, const weft_onnx_model *model) {
    for (int i = 0; i < model->input_count; i++) {
        const weft_onnx_port *port = &model->inputs[i];
        bool scalar = port->has_shape && port->shape.rank == 0;
        WEFT_TRY(define(a, port->name, (fact){scalar ? SETTING : DATA, .dtype = port->dtype}));
    }
    for (int i = 0; i < model->initializer_count; i++) {
        const weft_onnx_initializer *one = &model->initializers[i];
        WEFT_TRY(define(a, one->name,
                        one->default_use == WEFT_ONNX_CONSTANT
                            ? constant(one->dtype, &one->shape, one->data)
                            : (fact){SETTING, .dtype = one->dtype}));
    }
    WEFT_TRY(follow_nodes(a, model->nodes, model->node_count));
    for (int i = 0; i < model->output_count; i++)
        WEFT_TRY(use_as_output(a, model->outputs[i].name, WEFT_DRAW_IS_OUTPUT));
    for (int i = 0; i < a->draw_count; i++) {
        const weft_draw *root = root_of(a->draws[i]);
        a->draws[i]->effects = root->effects;
        a->draws[i]->meetings = root->meetings;
    }
    return NULL;
}

static weft_status note_if_random(void *any, const weft_onnx_node *node) {
    *(bool *)any |= draws(node);
    return NULL;
}

weft_status weft_follow_draws(weft_arena *arena, const weft_onnx_model *model, weft_draw ***draws,
                              int *count) {
    weft_arena scratch = {0};
    analysis a = {.arena = arena, .scratch = &scratch};
    bool any = false;
    WEFT_TRY(weft_onnx_visit(model->nodes, model->node_count, note_if_random, &any));
    weft_status status = any ? follow(&a, model) : NULL;
    weft_arena_release(&scratch);
    *draws = a.draws;
    *count = a.draw_count;
    return status;
}
