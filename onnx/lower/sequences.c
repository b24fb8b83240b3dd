/* Operators on sequences, which are lists (ops/list.h) without empty elements or offsets, and on
 * optionals. Only splitting and joining emit nodes. */
#include "onnx/lower/sequences.h"

#include <inttypes.h>
#include <string.h>

#include "onnx/lower/formulas.h"
#include "ops/list.h"

/* Each piece of a split is a node of its own. */
#define MAX_LENGTH 65536
/* An edit makes a copy, so a sequence built by edits costs the square of its length. */
#define MAX_EDITED_LENGTH 4096

static bool fits(weft_builder *b, int64_t length, int limit) {
    if (length > limit)
        weft_reject(b, "the sequence has %" PRId64 " tensors, but the limit is %d", length, limit);
    return !weft_failed(b);
}

weft_value *weft_onnx_sequence(weft_builder *b, weft_value *const *tensors, int count) {
    weft_list_item *items = weft_builder_alloc(b, count, sizeof *items);
    if (!items || !fits(b, count, MAX_LENGTH))
        return &b->poison;
    for (int i = 0; i < count; i++)
        items[i].tensor = tensors[i];
    return weft_list(b, items, count);
}

static weft_value *lower_empty(weft_builder *b, weft_onnx_call *node) {
    weft_onnx_int(b, node, "dtype", 0); /* each tensor knows its own */
    return weft_onnx_sequence(b, NULL, 0);
}

static weft_value *lower_construct(weft_builder *b, weft_onnx_call *node) {
    return weft_onnx_sequence(b, node->inputs, node->input_count);
}

static weft_value *lower_length(weft_builder *b, weft_onnx_call *node) {
    return weft_scalar(b, WEFT_I64, node->inputs[0]->length);
}

/* A position from 0 to `last`, given an input that may count from the end, or else `otherwise`. */
static int position_of(weft_builder *b, weft_onnx_call *node, int input, int otherwise, int last) {
    int length = node->inputs[0]->length;
    int64_t at = otherwise;
    weft_onnx_list given = weft_onnx_known_ints(b, node, input);
    if (given.items && weft_onnx_expect_count(b, "position", given, 1))
        at = given.items[0];
    if (at >= -length && at <= last)
        return (int)(at < 0 ? at + length : at);
    weft_reject(b, "a sequence of %d has no position %" PRId64, length, at);
    return 0;
}

static weft_value *lower_at(weft_builder *b, weft_onnx_call *node) {
    const weft_value *sequence = node->inputs[0];
    int at = position_of(b, node, 1, 0, sequence->length - 1);
    return weft_failed(b) ? &b->poison : sequence->items[at].tensor;
}

/* A copy with `tensor` inserted at a position or, if it is NULL, without the one that is there. */
static weft_value *edit(weft_builder *b, const weft_value *sequence, int at, weft_value *tensor) {
    if (!fits(b, sequence->length, MAX_EDITED_LENGTH))
        return &b->poison;
    weft_list_item *items = weft_builder_alloc(b, sequence->length + 1, sizeof *items);
    if (!items)
        return &b->poison;
    int count = 0;
    for (int i = 0; i <= sequence->length; i++) {
        if (i == at && tensor)
            items[count++].tensor = tensor;
        if (i < sequence->length && (i != at || tensor))
            items[count++] = sequence->items[i];
    }
    return weft_list(b, items, count);
}

static weft_value *lower_insert(weft_builder *b, weft_onnx_call *node) {
    int end = node->inputs[0]->length;
    return edit(b, node->inputs[0], position_of(b, node, 2, end, end), node->inputs[1]);
}

static weft_value *lower_erase(weft_builder *b, weft_onnx_call *node) {
    int last = node->inputs[0]->length - 1;
    return edit(b, node->inputs[0], position_of(b, node, 1, -1, last), NULL);
}

static weft_value *lower_split(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *split = node->inputs[1];
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", 0));
    bool drop_axis = !weft_onnx_flag(b, node, "keepdims", true) && !split;
    weft_onnx_list sizes = weft_onnx_known_ints(b, node, 1);
    bool listed = split && split->shape.rank > 0;
    int64_t chunk = !listed && sizes.items ? sizes.items[0] : 1, size = x->shape.dims[axis];
    if (chunk < 1)
        return weft_reject(b, "cannot make pieces of size %" PRId64, chunk);
    int64_t count = listed ? sizes.count : size / chunk + (size % chunk != 0);
    weft_value **pieces =
        fits(b, count, MAX_LENGTH) ? weft_builder_alloc(b, count, sizeof(weft_value *)) : NULL;
    if (!pieces)
        return &b->poison;
    weft_onnx_cut(b, x, axis, listed ? sizes.items : NULL, chunk, pieces, (int)count);
    for (int i = 0; i < count && drop_axis && !weft_failed(b); i++)
        pieces[i] = weft_onnx_drop_axes(b, pieces[i], INT64_C(1) << axis);
    return weft_onnx_sequence(b, pieces, (int)count);
}

weft_value **weft_onnx_unstack(weft_builder *b, weft_value *x, int axis) {
    int64_t count = x->shape.dims[axis];
    weft_value **slices =
        fits(b, count, MAX_LENGTH) ? weft_builder_alloc(b, count, sizeof(weft_value *)) : NULL;
    for (int i = 0; slices && i < count; i++)
        slices[i] = weft_onnx_drop_axes(b, weft_slice(b, x, axis, i, 1, 1), INT64_C(1) << axis);
    return weft_failed(b) ? NULL : slices;
}

weft_value *weft_onnx_stack(weft_builder *b, weft_value *const *tensors, int count, int64_t axis) {
    weft_value **parts = weft_builder_alloc(b, count, sizeof(weft_value *));
    for (int i = 0; parts && i < count; i++) {
        if (tensors[i]->kind == WEFT_LIST)
            return weft_reject(b, "cannot stack sequences");
        parts[i] = weft_onnx_add_axes(b, tensors[i], (weft_onnx_list){&axis, 1});
    }
    return parts ? weft_concat(b, parts, count, axis) : &b->poison;
}

static weft_value *lower_concat(weft_builder *b, weft_onnx_call *node) {
    const weft_value *sequence = node->inputs[0];
    int64_t axis = weft_onnx_required_int(b, node, "axis");
    weft_value **parts = weft_builder_alloc(b, sequence->length, sizeof(weft_value *));
    if (!parts)
        return &b->poison;
    for (int i = 0; i < sequence->length; i++)
        parts[i] = sequence->items[i].tensor;
    return weft_onnx_flag(b, node, "new_axis", false)
               ? weft_onnx_stack(b, parts, sequence->length, axis)
               : weft_concat(b, parts, sequence->length, axis);
}

static weft_value *lower_optional(weft_builder *b, weft_onnx_call *node) {
    for (int i = 0; i < node->source->attribute_count; i++) /* a value knows its own type */
        node->attributes_read[i] = !strcmp(node->source->attributes[i].name, "type");
    weft_value *value = node->inputs[0] ? node->inputs[0] : weft_list(b, NULL, 0);
    if (!node->inputs[0] && !weft_failed(b))
        value->length = WEFT_ONNX_NOTHING;
    return value;
}

static bool has_element(const weft_onnx_call *node) {
    return node->inputs[0] && node->inputs[0]->length != WEFT_ONNX_NOTHING;
}

static weft_value *lower_has_element(weft_builder *b, weft_onnx_call *node) {
    return weft_scalar(b, WEFT_BOOL, has_element(node));
}

static weft_value *lower_get_element(weft_builder *b, weft_onnx_call *node) {
    return has_element(node) ? node->inputs[0] : weft_reject(b, "the optional is empty");
}

const weft_onnx_rule weft_onnx_sequence_rules[] = {
    {"ConcatFromSequence", 11, 1, 1, lower_concat, WEFT_ONNX_ON_SEQUENCE},
    {"Optional", 15, 0, 1, lower_optional, WEFT_ONNX_ON_ANYTHING},
    {"OptionalGetElement", 15, 1, 1, lower_get_element, WEFT_ONNX_ON_ANYTHING},
    {"OptionalHasElement", 15, 0, 1, lower_has_element, WEFT_ONNX_ON_ANYTHING},
    {"SequenceAt", 11, 2, 2, lower_at, WEFT_ONNX_ON_SEQUENCE},
    {"SequenceConstruct", 11, 1, WEFT_VARIADIC, lower_construct, 0},
    {"SequenceEmpty", 11, 0, 0, lower_empty, 0},
    {"SequenceErase", 11, 1, 2, lower_erase, WEFT_ONNX_ON_SEQUENCE},
    {"SequenceInsert", 11, 2, 3, lower_insert, WEFT_ONNX_ON_SEQUENCE},
    {"SequenceLength", 11, 1, 1, lower_length, WEFT_ONNX_ON_SEQUENCE},
    {"SplitToSequence", 11, 1, 2, lower_split, 0},
    {0},
};
