/* Uniform random tensors. */
#include "ops/random.h"

#include "ops/rules.h"

static weft_status infer_random(weft_node *node) {
    WEFT_TRY(weft_expect_dtype(node, 0, WEFT_U64));
    node->outputs[0]->dtype = WEFT_F32;
    return weft_expect_rank(node, 0, 0, 0);
}

static void place_random(const weft_node *node, weft_placing *placing) {
    for (int i = 0; i < node->outputs[0]->shape.rank; i++)
        weft_place_option(placing, WEFT_AXES(WEFT_WHOLE), WEFT_AXES(i));
}

static void localize_random(const weft_node *node, const weft_position *position,
                            void *attributes) {
    const weft_value *y = node->outputs[0];
    ((weft_random_attributes *)attributes)->share =
        weft_share_of(&y->shape, y->placements, position);
}

const weft_op_def weft_op_random = {
    .name = "random",
    .attributes_size = sizeof(weft_random_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_random,
    .place = place_random,
    .localize = localize_random,
};

weft_value *weft_random(weft_builder *b, weft_value *key, int64_t stream, weft_shape shape) {
    if (!weft_record(b, weft_shape_check(&shape)))
        return &b->poison;
    weft_random_attributes attributes = {stream, weft_whole_share(weft_shape_count(&shape))};
    return weft_apply(b, &weft_op_random, &attributes, &shape, WEFT_VALUES(key));
}
