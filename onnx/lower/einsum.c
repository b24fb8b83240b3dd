/* Einsum: the operands are multiplied from the left, each pair by one batched matrix product. */
#include <ctype.h>
#include <string.h>

#include "onnx/lower/formulas.h"

/* Labels are numbered in the order of an implicit result: the axes of "...", A to Z, a to z. */
enum {
    LETTERS = 26,
    LABELS = WEFT_MAX_RANK + 2 * LETTERS
};
_Static_assert(LABELS <= 64, "a set of labels is one word");

typedef uint64_t label_set;

typedef struct term {
    weft_value *value;
    int rank, labels[LABELS];
} term;

typedef struct equation {
    term *operands, result;
    label_set seen, repeated;
    int64_t sizes[LABELS];
} equation;

static label_set only(int label) {
    return UINT64_C(1) << label;
}

static label_set labels_of(const term *t) {
    label_set set = 0;
    for (int i = 0; i < t->rank; i++)
        set |= only(t->labels[i]);
    return set;
}

/* Appends those of `from`'s labels that are in the set. */
static void append(term *to, const term *from, label_set set) {
    for (int i = 0; i < from->rank; i++)
        if (set & only(from->labels[i]))
            to->labels[to->rank++] = from->labels[i];
}

static int axis_of(const term *t, int label) {
    int axis = 0;
    while (axis < t->rank && t->labels[axis] != label)
        axis++;
    return axis;
}

/* Reads letters and at most one "...", which stands for `spread` axes. Returns what follows. */
static const char *read_term(const char *text, int spread, term *t) {
    for (bool dotted = false; t->rank <= WEFT_MAX_RANK; text++) {
        if (!dotted && !strncmp(text, "...", 3)) {
            dotted = true;
            text += 2;
            for (int i = spread; i > 0; i--)
                t->labels[t->rank++] = WEFT_MAX_RANK - i;
        } else if (isascii(*text) && isalpha((unsigned char)*text)) {
            t->labels[t->rank++] =
                WEFT_MAX_RANK + (*text >= 'a' ? LETTERS + *text - 'a' : *text - 'A');
        } else if (*text != ' ') {
            break;
        }
    }
    return text;
}

/* Notes the operand's sizes, of which a 1 broadcasts. Returns whether they agree with the others'.
 */
static bool take_sizes(equation *e, const term *t) {
    bool agree = t->rank == t->value->shape.rank;
    for (int i = 0; agree && i < t->rank; i++) {
        int label = t->labels[i];
        int64_t size = t->value->shape.dims[i];
        if (!(e->seen & only(label)) || e->sizes[label] == 1)
            e->sizes[label] = size;
        agree = (size == 1 || size == e->sizes[label]) &&
                size == t->value->shape.dims[axis_of(t, label)];
        e->repeated |= e->seen & only(label);
        e->seen |= only(label);
    }
    return agree;
}

/* Without an arrow, the result has the axes of "..." and the letters that occur once. */
static bool read_result(equation *e, const char *text) {
    label_set spread = e->seen & (only(WEFT_MAX_RANK) - 1);
    if (!strncmp(text, "->", 2))
        text = read_term(text + 2, __builtin_popcountll(spread), &e->result);
    else
        for (int label = 0; label < LABELS; label++)
            if (only(label) & (spread | (e->seen & ~e->repeated)))
                e->result.labels[e->result.rank++] = label;
    label_set named = labels_of(&e->result);
    return !*text && !(named & ~e->seen) && __builtin_popcountll(named) == e->result.rank;
}

static bool read_equation(equation *e, const weft_onnx_call *node, const char *text) {
    for (int i = 0; i < node->input_count; i++) {
        term letters = {0}, *t = &e->operands[i];
        if (i > 0 && *text++ != ',')
            return false;
        read_term(text, 0, &letters);
        t->value = node->inputs[i];
        text = read_term(text, t->value->shape.rank - letters.rank, t);
        if (!take_sizes(e, t))
            return false;
    }
    return read_result(e, text);
}

/* Of two axes with one label: flattened together, their diagonal is every n + 1st element. */
static term diagonal(weft_builder *b, const term *t, int first, int second) {
    int64_t n = t->value->shape.dims[first];
    weft_value *x = weft_move_axis(b, t->value, second, first + 1);
    weft_shape shape = {0};
    term rest = {0};
    for (int i = 0; i < t->rank; i++) {
        if (i == second)
            continue;
        shape.dims[shape.rank++] = i == first ? n * n : t->value->shape.dims[i];
        rest.labels[rest.rank++] = t->labels[i];
    }
    rest.value = weft_slice(b, weft_reshape(b, x, shape), first, 0, n, n + 1);
    return rest;
}

/* Leaves each label once, and only the `needed` ones that the operand does not broadcast. */
static term simplified(weft_builder *b, const equation *e, term t, label_set needed) {
    for (int i = t.rank - 1; i > 0; i--)
        if (axis_of(&t, t.labels[i]) < i)
            t = diagonal(b, &t, axis_of(&t, t.labels[i]), i);
    int64_t axes = 0;
    term rest = {0};
    for (int i = 0; i < t.rank; i++) {
        if (needed & only(t.labels[i]) && t.value->shape.dims[i] == e->sizes[t.labels[i]])
            rest.labels[rest.rank++] = t.labels[i];
        else
            axes |= INT64_C(1) << i;
    }
    rest.value = weft_onnx_drop_axes(b, weft_reduce(b, WEFT_REDUCE_SUM, t.value, axes), axes);
    return rest;
}

static weft_value *in_order(weft_builder *b, const term *t, const term *order) {
    int64_t axes[WEFT_MAX_RANK] = {0};
    for (int i = 0; i < order->rank; i++)
        axes[i] = axis_of(t, order->labels[i]);
    return weft_transpose(b, t->value, axes);
}

/* The operand as [batch, rows, columns]. If its last axis is among the rows, it is arranged the
 * other way and then transposed, which the product does without a copy. */
static weft_value *as_matrices(weft_builder *b, const term *t, const term *batch, const term *rows,
                               const term *columns) {
    bool swapped = t->rank > 0 && labels_of(rows) & only(t->labels[t->rank - 1]);
    term order = *batch;
    append(&order, swapped ? columns : rows, UINT64_MAX);
    int cut = order.rank;
    append(&order, swapped ? rows : columns, UINT64_MAX);
    weft_value *x = in_order(b, t, &order);
    if (weft_failed(b))
        return x;
    x = weft_reshape(b, x, weft_shape_flat_3d(&x->shape, batch->rank, cut));
    return swapped ? weft_move_axis(b, x, 1, 2) : x;
}

static term product(weft_builder *b, const equation *e, const term *x, const term *y,
                    label_set needed) {
    label_set shared = labels_of(x) & labels_of(y);
    term batch = {0}, rows = {0}, inner = {0}, columns = {0}, z = {0};
    append(&batch, x, shared & needed);
    append(&rows, x, ~shared);
    append(&inner, x, shared & ~needed);
    append(&columns, y, ~shared);
    weft_value *left = as_matrices(b, x, &batch, &rows, &inner);
    weft_value *right = as_matrices(b, y, &batch, &inner, &columns);
    z = batch;
    append(&z, &rows, UINT64_MAX);
    append(&z, &columns, UINT64_MAX);
    int64_t dims[LABELS];
    for (int i = 0; i < z.rank; i++)
        dims[i] = e->sizes[z.labels[i]];
    weft_shape shape = {0};
    weft_record(b, weft_shape_from(dims, z.rank, &shape));
    z.value = (inner.rank ? weft_onnx_matmul : weft_mul)(b, left, right);
    z.value = weft_failed(b) ? z.value : weft_reshape(b, z.value, shape);
    return z;
}

static weft_value *lower_einsum(weft_builder *b, weft_onnx_call *node) {
    const weft_onnx_attribute *text = weft_onnx_attribute_of(b, node, "equation", WEFT_ONNX_STRING);
    int count = node->input_count;
    equation e = {.operands = weft_builder_alloc(b, count, sizeof(term))};
    label_set *later = weft_builder_alloc(b, count, sizeof *later); /* than each operand */
    if (!text || !e.operands || !later)
        return weft_reject(b, "attribute \"equation\" is missing");
    if (!read_equation(&e, node, text->string))
        return weft_reject(b,
                           "the equation \"%s\" is malformed, or does not fit the inputs' shapes",
                           text->string);
    later[count - 1] = labels_of(&e.result);
    for (int i = count - 1; i > 0; i--)
        later[i - 1] = later[i] | labels_of(&e.operands[i]);
    term y = simplified(b, &e, e.operands[0], later[0]);
    for (int i = 1; i < count && !weft_failed(b); i++) {
        term next = simplified(b, &e, e.operands[i], later[i] | labels_of(&y));
        y = simplified(b, &e, y, later[i] | labels_of(&next));
        y = product(b, &e, &y, &next, later[i]);
    }
    return weft_failed(b) ? &b->poison : in_order(b, &y, &e.result);
}

const weft_onnx_rule weft_onnx_einsum_rules[] = {
    {"Einsum", 12, 1, WEFT_VARIADIC, lower_einsum, 0},
    {0},
};
