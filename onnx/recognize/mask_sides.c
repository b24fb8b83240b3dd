/* Follows a mask back through elementwise ops. Only its vectors, and the matrices that the model
 * stores, are evaluated, so the work does not grow with the square of the length. */
#include "onnx/recognize/mask_sides.h"

#include <math.h>
#include <string.h>

#include "graph/evaluate.h"
#include "ops/match.h"

enum {
    MAX_DEPTH = 32,
    MAX_POSITION = 1 << 24, /* float32 still counts exactly */
};

/* The whole numbers offset + i per_query + j per_key, as positions and their differences are. */
typedef struct ramp {
    bool holds;
    double offset, per_query, per_key;
} ramp;

typedef struct form {
    weft_sides sides;
    ramp ramp;
} form;

static int64_t queries_of(const weft_value *x) {
    return x->shape.rank > 1 ? x->shape.dims[x->shape.rank - 2] : 1;
}

static int64_t keys_of(const weft_value *x) {
    return x->shape.rank > 0 ? x->shape.dims[x->shape.rank - 1] : 1;
}

static int64_t matrices_of(const weft_value *x) {
    return weft_shape_span(&x->shape, 0, x->shape.rank - 2);
}

static form plain(weft_value *x) {
    return (form){.sides = {x, x, 0}};
}

static bool has_diagonal(weft_sides sides) {
    return sides.past != sides.future;
}

/* Ramps. */

static double highest(ramp r, const weft_value *x) {
    return r.offset + fmax(0, r.per_query * (double)(queries_of(x) - 1)) +
           fmax(0, r.per_key * (double)(keys_of(x) - 1));
}

/* a + factor b */
static ramp combined(ramp a, double factor, ramp b) {
    return (ramp){a.holds && b.holds, a.offset + factor * b.offset,
                  a.per_query + factor * b.per_query, a.per_key + factor * b.per_key};
}

static double lowest(ramp r, const weft_value *x) {
    return -highest(combined((ramp){0}, -1, r), x);
}

/* The ramp holds for x only if x's type has room for all its numbers. */
static ramp within(ramp r, const weft_value *x) {
    bool is_wide = x->dtype == WEFT_I64 || x->dtype == WEFT_I32 || x->dtype == WEFT_F32 ||
                   x->dtype == WEFT_F64;
    r.holds = r.holds && is_wide && r.offset == floor(r.offset) &&
              r.per_query == floor(r.per_query) && r.per_key == floor(r.per_key) &&
              highest(r, x) <= MAX_POSITION && lowest(r, x) >= -MAX_POSITION;
    return r;
}

/* The sides of the bool x = (r <= 0). */
static weft_sides compare_with_zero(weft_builder *b, weft_value *x, ramp r) {
    bool always = highest(r, x) <= 0;
    if (always || lowest(r, x) > 0)
        return plain(weft_scalar_like(b, x, always)).sides;
    bool holds_in_past = r.per_key == 1;
    double diagonal = holds_in_past ? -r.offset : r.offset - 1;
    if (fabs(r.per_key) != 1 || r.per_query != -r.per_key || diagonal < 0)
        return plain(x).sides;
    return (weft_sides){weft_scalar_like(b, x, holds_in_past),
                        weft_scalar_like(b, x, !holds_in_past), (int64_t)diagonal};
}

/* Values whose contents are known. */

static const void *element(const weft_value *known, int64_t at) {
    return (const char *)known->data + (size_t)at * weft_dtype_size(known->dtype);
}

static double number_at(const weft_value *known, int64_t at) {
    double number;
    weft_convert(&number, WEFT_F64, element(known, at), known->dtype, 1);
    return number;
}

/* Whether the elements [first, end) all have the bits of element `like`. */
static bool repeats(const weft_value *known, int64_t first, int64_t end, int64_t like) {
    size_t size = weft_dtype_size(known->dtype);
    return first >= end || (!memcmp(element(known, first), element(known, like), size) &&
                            !memcmp(element(known, first), element(known, first + 1),
                                    (size_t)(end - first - 1) * size));
}

static weft_value *scalar_at(weft_builder *b, const weft_value *known, int64_t at) {
    return weft_constant(b, known->dtype, (weft_shape){0}, element(known, at));
}

/* Of a value that has only queries or only keys. */
static ramp find_ramp(const weft_value *known) {
    int64_t length = queries_of(known) * keys_of(known);
    double first = number_at(known, 0), step = length > 1 ? number_at(known, 1) - first : 0;
    for (int64_t at = 0; at < weft_shape_count(&known->shape); at++)
        if (number_at(known, at) != first + step * (double)(at % length))
            return (ramp){0};
    bool of_keys = keys_of(known) > 1;
    return within((ramp){true, first, of_keys ? 0 : step, of_keys ? step : 0}, known);
}

/* The first row shows where the diagonal must lie, and both numbers. */
static weft_sides find_triangle(weft_builder *b, weft_value *x, const weft_value *known) {
    int64_t keys = keys_of(x), queries = queries_of(x), future = 1;
    while (future < keys && repeats(known, future, future + 1, 0))
        future++;
    bool holds = future < keys;
    for (int64_t row = 0; holds && row < matrices_of(x) * queries; row++) {
        int64_t start = row * keys, seen = future + row % queries;
        int64_t middle = start + (seen < keys ? seen : keys);
        holds = repeats(known, start, middle, 0) && repeats(known, middle, start + keys, future);
    }
    return holds ? (weft_sides){scalar_at(b, known, 0), scalar_at(b, known, future), future - 1}
                 : plain(x).sides;
}

static bool is_matrix(const weft_value *x) {
    return queries_of(x) > 1 && keys_of(x) > 1;
}

static form by_contents(weft_side_finder *f, weft_value *x) {
    weft_evaluation evaluation = {.evaluate = f->b->evaluate, .stored = f->stored};
    const weft_value *known = weft_evaluate(&evaluation, x);
    form found = plain(x);
    if (known && repeats(known, 0, weft_shape_count(&x->shape), 0)) {
        found = plain(scalar_at(f->b, known, 0));
        found.ramp = within((ramp){.holds = true, .offset = number_at(known, 0)}, x);
    } else if (known && is_matrix(x)) {
        found.sides = find_triangle(f->b, x, known);
    } else if (known) {
        found.ramp = find_ramp(known);
    }
    weft_arena_release(&evaluation.scratch);
    return found;
}

/* One side of a node's result, from the same side of its inputs. */

static bool is_whole_number(const weft_value *x) {
    const weft_node *cast = weft_match(x, &weft_op_cast);
    return !weft_dtype_is_float((cast ? cast->inputs[0] : x)->dtype);
}

/* function(x, number) if that needs no arithmetic, and otherwise NULL. */
static weft_value *shortcut(int64_t function, weft_value *x, weft_value *number) {
    double n = weft_match_number(number);
    if (isnan(n))
        return NULL;
    if (x->dtype == WEFT_BOOL && (function == WEFT_MIN || function == WEFT_MAX))
        return (n != 0) == (function == WEFT_MIN) ? x : number;
    if (function == WEFT_ADD)
        return n == 0 ? x : n == -INFINITY ? number : NULL;
    if (function == WEFT_MUL)
        return n == 1 ? x : n == 0 && is_whole_number(x) ? number : NULL;
    return NULL;
}

static weft_value *binary_side(weft_builder *b, int64_t function, weft_value *x, weft_value *y) {
    bool folds = x->role == WEFT_CONSTANT && y->role == WEFT_CONSTANT;
    weft_value *side = folds ? NULL : shortcut(function, x, y);
    side = folds || side ? side : shortcut(function, y, x);
    return side ? side : weft_binary(b, (weft_binary_function)function, x, y);
}

static weft_value *select_side(weft_builder *b, weft_value *const *in) {
    double condition = weft_match_number(in[0]);
    if (!isnan(condition))
        return in[condition != 0 ? 1 : 2];
    return weft_match_number(in[1]) == weft_match_number(in[2])
               ? in[1]
               : weft_select(b, in[0], in[1], in[2]);
}

/* The reshape changes only leading axes. */
static weft_value *reshape_side(weft_builder *b, const weft_node *node, weft_value *x) {
    weft_shape shapes[] = {node->inputs[0]->shape, node->outputs[0]->shape};
    if (weft_shape_count(&x->shape) == 1)
        return weft_reshape(b, x, (weft_shape){0});
    for (int i = 0; i < 2; i++) {
        weft_shape *shape = &shapes[i];
        for (int axis = 0; axis < shape->rank; axis++) {
            int from_end = shape->rank - axis;
            if (from_end <= 2)
                shape->dims[axis] = from_end == 1 ? keys_of(x) : queries_of(x);
            else if (matrices_of(x) == 1)
                shape->dims[axis] = 1;
        }
    }
    x = weft_broadcast(b, x, shapes[0]);
    /* nn.MultiheadAttention repeats a mask for the heads, merges those with the samples, and then
     * takes the two apart again. */
    const weft_node *repeat = weft_match(weft_without_reshape(x), &weft_op_broadcast);
    if (repeat && weft_shape_equal(&repeat->outputs[0]->shape, &shapes[1]))
        return repeat->inputs[0];
    return weft_reshape(b, x, shapes[1]);
}

/* A sum of two terms counts as an addition. -1 for a node that is not binary. */
static int64_t function_of(const weft_node *node) {
    if (node->op == &weft_op_binary)
        return ((const weft_binary_attributes *)node->attributes)->function;
    return weft_match_binary(node->outputs[0], WEFT_ADD).left ? WEFT_ADD : -1;
}

static weft_value *side_of(weft_builder *b, const weft_node *node, weft_value *const *in) {
    if (node->op == &weft_op_broadcast)
        return in[0];
    if (!memcmp(in, node->inputs, (size_t)node->input_count * sizeof(weft_value *)))
        return node->outputs[0];
    if (node->op == &weft_op_reshape)
        return reshape_side(b, node, in[0]);
    if (node->op == &weft_op_select)
        return select_side(b, in);
    if (node->input_count == 2)
        return binary_side(b, function_of(node), in[0], in[1]);
    return weft_apply(b, node->op, node->attributes, NULL, in, 1);
}

/* Whether x's producer treats all pairs of a query and a key alike, and cannot fail. */
static bool is_followed(const weft_value *x) {
    const weft_node *node = x->producer;
    if (!node || x->is_choice)
        return false;
    if (node->op == &weft_op_reshape)
        return queries_of(node->inputs[0]) == queries_of(x) &&
               keys_of(node->inputs[0]) == keys_of(x);
    return node->op == &weft_op_broadcast || node->op == &weft_op_select ||
           node->op == &weft_op_cast || node->op == &weft_op_unary || node->op == &weft_op_detach ||
           (function_of(node) >= 0 && !weft_divides_integers(node));
}

static ramp ramp_of(const weft_node *node, const form *in) {
    int64_t function = function_of(node);
    if (function == WEFT_ADD || function == WEFT_SUB)
        return combined(in[0].ramp, function == WEFT_ADD ? 1 : -1, in[1].ramp);
    return node->op->moves_data || node->op == &weft_op_cast ? in[0].ramp : (ramp){0};
}

static form form_of(weft_side_finder *f, weft_value *x, int depth);

/* An input with another diagonal than the first, as in a sliding window, is taken whole. */
static form by_structure(weft_side_finder *f, weft_value *x, int depth) {
    const weft_node *node = x->producer;
    form in[3] = {0};
    weft_value *pasts[] = {x, x, x}, *futures[] = {x, x, x};
    int64_t diagonal = -1, function = function_of(node);
    for (int i = 0; i < node->input_count; i++) {
        in[i] = form_of(f, node->inputs[i], depth + 1);
        if (has_diagonal(in[i].sides) && diagonal >= 0 && in[i].sides.diagonal != diagonal)
            in[i] = plain(node->inputs[i]);
        diagonal = has_diagonal(in[i].sides) ? in[i].sides.diagonal : diagonal;
        pasts[i] = in[i].sides.past;
        futures[i] = in[i].sides.future;
    }
    ramp difference = combined(in[0].ramp, -1, in[1].ramp);
    if (difference.holds && (function == WEFT_LESS || function == WEFT_LESS_EQUAL)) {
        difference.offset += function == WEFT_LESS;
        return (form){.sides = compare_with_zero(f->b, x, difference)};
    }
    form found = plain(side_of(f->b, node, pasts));
    found.ramp = within(ramp_of(node, in), x);
    weft_value *future = diagonal < 0 ? found.sides.past : side_of(f->b, node, futures);
    if (weft_match_number(future) != weft_match_number(found.sides.past))
        found.sides = (weft_sides){found.sides.past, future, diagonal};
    return found;
}

/* A computed matrix is evaluated only as a last resort, and never a stack of them. */
static form find_form(weft_side_finder *f, weft_value *x, int depth) {
    if (weft_shape_count(&x->shape) == 0 || x->kind != WEFT_DENSE)
        return plain(x);
    if (f->fixed[x->id] && (!is_matrix(x) || !x->producer))
        return by_contents(f, x);
    bool is_known = f->fixed[x->id] && matrices_of(x) == 1;
    if (depth == MAX_DEPTH || !is_followed(x))
        return is_known ? by_contents(f, x) : plain(x);
    form found = by_structure(f, x, depth);
    bool is_unexplained = is_matrix(found.sides.past) && !has_diagonal(found.sides);
    return is_known && is_unexplained && x->dtype == WEFT_BOOL ? by_contents(f, x) : found;
}

static form form_of(weft_side_finder *f, weft_value *x, int depth) {
    form *found = weft_table_get(&f->forms, &x->id, sizeof x->id);
    if (found || weft_failed(f->b))
        return found ? *found : plain(x);
    form fresh = find_form(f, x, depth);
    found = weft_arena_copy(f->scratch, &fresh, 1, sizeof fresh);
    weft_record(f->b, found ? weft_table_put(f->scratch, &f->forms, &x->id, sizeof x->id, found)
                            : weft_out_of_memory());
    return fresh;
}

weft_sides weft_sides_of(weft_side_finder *finder, weft_value *x) {
    return form_of(finder, x, 0).sides;
}

weft_status weft_side_finder_start(weft_arena *scratch, weft_builder *b, const void *const *stored,
                                   weft_side_finder *finder) {
    const weft_graph *graph = b->graph;
    *finder = (weft_side_finder){.b = b, .scratch = scratch, .stored = stored};
    WEFT_TRY_NEW(scratch, finder->fixed, graph->value_count);
    for (int i = 0; i < graph->value_count; i++)
        finder->fixed[i] = graph->values[i]->role == WEFT_CONSTANT || stored[i];
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        bool fixed = !node->op->opaque;
        for (int i = 0; i < node->input_count; i++)
            fixed = fixed && finder->fixed[node->inputs[i]->id];
        for (int i = 0; i < node->output_count; i++)
            finder->fixed[node->outputs[i]->id] = fixed;
    }
    return NULL;
}
