/* The split representation: shares, and how a split survives reshape, slice and concat. */
#include "graph/placement_rule.h"
#include "ops/ops.h"
#include "tests/support/building.h"

static weft_placement split_of(weft_builder *b, int axis, int64_t size, int ranks) {
    weft_placement split;
    assert_ok(weft_split_evenly(b->graph->arena, axis, size, ranks, &split));
    return split;
}

/* The placement of y, given that of its producer's first input. */
static weft_placement follow(const weft_value *y, weft_placement given) {
    weft_placement placements[4];
    assert_true(weft_place_node(y->producer, 0, &given, placements));
    return placements[y->producer->input_count];
}

static void assert_shares(const weft_value *x, weft_placement split, int axis, const int *sizes,
                          int ranks) {
    assert_int_equal(split.axis, axis);
    assert_int_equal(split.parts, ranks);
    for (int rank = 0; rank < ranks; rank++)
        assert_int_equal(
            weft_local_shape(&x->shape, (weft_placement[2]){split}, &(weft_position){{rank}})
                .dims[axis],
            sizes[rank]);
}

#define SIZES(...) WEFT_AXES(__VA_ARGS__), WEFT_COUNT_OF(WEFT_AXES(__VA_ARGS__))

static void shares_are_uneven_or_empty(void **state) {
    weft_builder *b = *state;
    assert_shares(float_input(b, "x", WEFT_SHAPE(5, 7)), split_of(b, 0, 5, 3), 0, SIZES(2, 2, 1));
    assert_shares(float_input(b, "y", WEFT_SHAPE(2)), split_of(b, 0, 2, 4), 0, SIZES(1, 1, 0, 0));
}

static void samples_merge_with_heads_and_part_again(void **state) {
    weft_builder *b = *state;
    weft_value *merged =
        weft_reshape(b, float_input(b, "x", WEFT_SHAPE(5, 4, 6)), WEFT_SHAPE(20, 6));
    weft_value *parted = weft_reshape(b, merged, WEFT_SHAPE(1, 5, 24));
    weft_placement split = follow(merged, split_of(b, 0, 5, 3));
    assert_shares(merged, split, 0, SIZES(8, 8, 4));
    assert_shares(parted, follow(parted, split), 1, SIZES(2, 2, 1));

    weft_placement placements[2];
    assert_false(weft_place_node(weft_reshape(b, merged, WEFT_SHAPE(4, 30))->producer, 0, &split,
                                 placements));
}

static void a_fused_projection_is_split_in_its_heads(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(7, 3, 3, 8)); /* 3 projections of 3 heads */
    weft_value *fused = weft_reshape(b, x, WEFT_SHAPE(7, 72));
    weft_placement heads = follow(fused, split_of(b, 2, 3, 2));
    assert_int_equal(heads.outer, 3);
    assert_int_equal(heads.inner, 8);
    assert_shares(fused, heads, 1, SIZES(48, 24));
    weft_share share =
        weft_share_of(&fused->shape, (weft_placement[2]){heads}, &(weft_position){{1}});
    assert_memory_equal(&share,
                        (&(weft_share){.groups = 1,
                                       .group_stride = weft_shape_count(&fused->shape),
                                       .runs = 21,
                                       .length = 8,
                                       .offset = 16,
                                       .stride = 24}),
                        sizeof share);

    weft_value *keys = weft_slice(b, fused, 1, 24, 24, 1);
    weft_placement of_keys = follow(keys, heads);
    assert_shares(keys, of_keys, 1, SIZES(16, 8));
    weft_value *joined = weft_concat(b, WEFT_VALUES(keys, keys), 1);
    assert_shares(joined, follow(joined, of_keys), 1, SIZES(32, 16));

    weft_graph local = {.arena = b->graph->arena};
    fused->placements[0] = heads;
    assert_ok(weft_graph_localize(b->graph, &(weft_position){{1}}, 1, &local));
    const weft_slice_attributes *slice = local.nodes[keys->producer->id]->attributes;
    assert_int_equal(slice->start, 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(shares_are_uneven_or_empty),
        builder_test(samples_merge_with_heads_and_part_again),
        builder_test(a_fused_projection_is_split_in_its_heads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
