/* A recognised EmbeddingBag: a gather and a reduction if its bags are equally long, and otherwise
 * the bag primitive. */
#include <math.h>

#include "onnx/lower/formulas.h"
#include "onnx/lower/rule.h"
#include "onnx/model/bags.h"
#include "ops/rows.h"

/* The length of every bag, if known offsets cut the ids evenly, as those of 2-D ids do; else 0. */
static int64_t common_length(weft_builder *b, const weft_onnx_call *node, int64_t bags) {
    int64_t ids = node->inputs[WEFT_BAG_IDS]->shape.dims[0];
    if (node->inputs[WEFT_BAG_OFFSETS]->role != WEFT_CONSTANT || bags == 0 || ids % bags)
        return 0;
    weft_onnx_list offsets = weft_onnx_known_ints(b, node, WEFT_BAG_OFFSETS);
    for (int i = 0; i < offsets.count; i++)
        if (offsets.items[i] != i * (ids / bags))
            return 0;
    return ids / bags;
}

static weft_value *is_kept(weft_builder *b, const weft_onnx_bag *bag, weft_value *ids) {
    weft_value *padding = weft_scalar(b, WEFT_I64, (double)bag->padding);
    return weft_not(b, weft_binary(b, WEFT_EQUAL, weft_cast(b, ids, WEFT_I64), padding));
}

static weft_value *per_count(weft_builder *b, weft_value *sums, weft_value *counts) {
    return weft_div(b, sums, weft_binary(b, WEFT_MAX, counts, weft_scalar_like(b, counts, 1)));
}

static weft_value *lower_even_bags(weft_builder *b, const weft_onnx_call *node, int64_t bags,
                                   int64_t length) {
    const weft_onnx_bag *bag = node->source->bag;
    const int64_t within = 1 << 1;
    weft_value *table = node->inputs[WEFT_BAG_TABLE], *weights = node->inputs[WEFT_BAG_WEIGHTS];
    weft_value *ids = weft_reshape(b, node->inputs[WEFT_BAG_IDS], WEFT_SHAPE(bags, length));
    weft_value *rows = weft_gather(b, table, ids, 0), *zero = weft_scalar_like(b, table, 0);
    weft_shape column = WEFT_SHAPE(bags, length, 1);
    weft_value *kept = bag->padded ? weft_reshape(b, is_kept(b, bag, ids), column) : NULL;
    if (weights)
        rows = weft_mul(b, rows, weft_reshape(b, weights, column));
    weft_value *terms = kept ? weft_select(b, kept, rows, zero) : rows;
    if (bag->mode == WEFT_BAG_MAX) { /* among ties, PyTorch gives the first all the gradient */
        if (kept)
            rows = weft_select(b, kept, rows, weft_scalar_like(b, table, -INFINITY));
        weft_value *first = weft_arg_reduce(b, WEFT_REDUCE_MAX, rows, 1, false);
        weft_value *places = weft_reshape(b, weft_onnx_count_up(b, length), WEFT_SHAPE(length, 1));
        terms = weft_select(b, weft_binary(b, WEFT_EQUAL, places, first), terms, zero);
    }
    weft_value *result = weft_reduce(b, WEFT_REDUCE_SUM, terms, within);
    if (bag->mode == WEFT_BAG_MEAN)
        result = per_count(
            b, result,
            kept ? weft_reduce(b, WEFT_REDUCE_SUM, weft_cast(b, kept, table->dtype), within)
                 : weft_scalar_like(b, table, (double)length));
    return weft_reshape(b, result, WEFT_SHAPE(bags, table->shape.dims[1]));
}

/* Those that ragged data comes with, or else the offsets beside their successors. */
static weft_value *spans_of(weft_builder *b, const weft_onnx_call *node, int64_t bags) {
    const weft_onnx_import *import = node->import;
    for (int i = 0; import->spans && i < import->model->input_count; i++)
        if (import->spans[i] && import->inputs[i] == node->inputs[WEFT_BAG_OFFSETS])
            return import->spans[i];
    weft_value *bounds = weft_cast(b, node->inputs[WEFT_BAG_OFFSETS], WEFT_I64);
    if (node->source->bag->ends_with_ids) {
        weft_value *end =
            weft_constant(b, WEFT_I64, WEFT_SHAPE(1), node->inputs[WEFT_BAG_IDS]->shape.dims);
        bounds = weft_concat(b, WEFT_VALUES(weft_slice(b, bounds, 0, 0, bags, 1), end), 0);
    }
    bounds = weft_reshape(b, bounds, WEFT_SHAPE(bags + 1, 1));
    weft_value *starts = weft_slice(b, bounds, 0, 0, bags, 1);
    return weft_concat(b, WEFT_VALUES(starts, weft_slice(b, bounds, 0, 1, bags, 1)), 1);
}

static weft_value *lower_ragged_bags(weft_builder *b, const weft_onnx_call *node, int64_t bags) {
    const weft_onnx_bag *bag = node->source->bag;
    weft_value *table = node->inputs[WEFT_BAG_TABLE], *ids = node->inputs[WEFT_BAG_IDS];
    weft_value *weights = node->inputs[WEFT_BAG_WEIGHTS];
    if (bag->mode == WEFT_BAG_MAX)
        return weft_reject(b, "mode \"max\" is supported for 2-D ids, but not with offsets; pad "
                              "the bags to one length, or use mode \"sum\" or \"mean\"");
    if (weights && node->import->training && weights->role != WEFT_INPUT)
        return weft_reject(b, "with offsets, per_sample_weights must be an input of the model, "
                              "since they get no gradient; use 2-D ids to compute them");
    weft_value *spans = spans_of(b, node, bags);
    if (!weights && !bag->padded)
        return weft_bag(b, table, ids, spans, bag->mode == WEFT_BAG_MEAN);
    weft_value *one = weft_scalar_like(b, table, 1);
    weft_value *kept = bag->padded ? weft_cast(b, is_kept(b, bag, ids), table->dtype)
                                   : weft_broadcast(b, one, ids->shape);
    weft_value *sums =
        weft_weighted_bag(b, table, ids, spans, weights ? weft_mul(b, weights, kept) : kept);
    if (bag->mode == WEFT_BAG_SUM)
        return sums;
    /* The same bags, of a table whose only row is 1, count the ids that are kept. */
    weft_value *zeros = weft_broadcast(b, weft_scalar(b, WEFT_I64, 0), ids->shape);
    return per_count(b, sums, weft_weighted_bag(b, weft_with_rank(b, one, 2), zeros, spans, kept));
}

static weft_value *lower_bag(weft_builder *b, weft_onnx_call *node) {
    const weft_onnx_bag *bag = node->source->bag;
    if (!bag)
        return weft_reject(b, "is no ONNX operator; export the model with torch.onnx.export");
    for (int i = 0; i < WEFT_BAG_INPUT_COUNT; i++) {
        int rank = i == WEFT_BAG_TABLE ? 2 : 1;
        if (node->inputs[i] && node->inputs[i]->shape.rank != rank)
            return weft_reject(b, "\"%s\" has shape %s, but must be %d-D", bag->inputs[i],
                               WEFT_SHAPE_TEXT(&node->inputs[i]->shape), rank);
    }
    int64_t bags = node->inputs[WEFT_BAG_OFFSETS]->shape.dims[0] - bag->last_offset;
    if (bags < 0)
        return weft_reject(b, "has no offsets, but include_last_offset needs at least one");
    int64_t length = common_length(b, node, bags);
    weft_value *result =
        length ? lower_even_bags(b, node, bags, length) : lower_ragged_bags(b, node, bags);
    return bag->as_float ? weft_cast(b, result, WEFT_F32) : result;
}

const weft_onnx_rule weft_onnx_bag_rules[] = {
    {WEFT_ONNX_BAG_TYPE, 1, WEFT_BAG_WEIGHTS, WEFT_BAG_INPUT_COUNT, lower_bag, 0},
    {0},
};
