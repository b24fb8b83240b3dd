/* What noise and masks do where they meet the model's values. */
#include "onnx/intent/evaluation/uses.h"

#include <math.h>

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
                             .mean = weft_fact_mean(f),
                             .keeps = WEFT_NO_SIDE,
                             .in_blocks = f->pooled && keeps == f->spared,
                             .next = f->draw->uses};
    f->draw->uses = *made;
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

weft_draw *weft_draw_root(weft_draw *draw) {
    for (; draw->group; draw = draw->group)
        if (draw->group->group) /* halves the path */
            draw->group = draw->group->group;
    return draw;
}

/* The group of draws that a value is made of, or NULL if it depends on more than those. */
static weft_draw *group_of(const fact *f) {
    weft_draw *draw = is_random(f) ? f->draw : f->drawn_from;
    return draw ? weft_draw_root(draw) : NULL;
}

static bool is_model_value(const fact *f) {
    return f->kind > FIXED && !group_of(f);
}

static weft_draw_effect effect_of(const analysis *a, const weft_onnx_node *node, int i) {
    const fact *own = input(a, node, i);
    bool on_data = input(a, node, i == 0)->kind == DATA;
    bool centered = own->kind == NOISE && !(fabs(weft_fact_mean(own)) > 1e-6);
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

weft_status weft_meet_draws(analysis *a, weft_onnx_node *node, fact *made) {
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

weft_status weft_use_as_output(analysis *a, const char *name, weft_draw_role role) {
    const fact *f = fact_of(a, name);
    weft_draw *group = group_of(f);
    if (group) {
        group->effects |= role == WEFT_DRAW_IS_PASSED ? WEFT_DRAW_SAMPLES : 0;
        group->meetings++;
    }
    return is_random(f) ? add_use(a, NULL, f, role, &(weft_draw_use *){NULL}) : NULL;
}
