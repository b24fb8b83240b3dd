/* For tests that build a graph: builder_test(f) gives f a fresh builder as its state. */
#ifndef WEFT_TESTS_SUPPORT_BUILDING_H
#define WEFT_TESTS_SUPPORT_BUILDING_H

#include "graph/passes.h"
#include "tests/support/check.h"

/* A builder with an empty graph, both in the arena. */
static inline weft_builder *new_builder(weft_arena *arena, weft_evaluator evaluate) {
    weft_builder *b = weft_arena_alloc(arena, 1, sizeof *b);
    weft_graph *graph = weft_arena_alloc(arena, 1, sizeof *graph);
    if (!b || !graph)
        give_up("out of memory");
    graph->arena = arena;
    weft_builder_start(b, graph, evaluate);
    return b;
}

static inline int start_building(void **state) {
    static weft_arena arena;
    *state = new_builder(&arena, NULL);
    return 0;
}

static inline int end_building(void **state) {
    weft_builder *b = *state;
    assert_ok(weft_builder_finish(b));
    weft_arena_release(b->graph->arena);
    return 0;
}

#define builder_test(function)                                                                     \
    cmocka_unit_test_setup_teardown(function, start_building, end_building)

static inline weft_value *float_input(weft_builder *b, const char *name, weft_shape shape) {
    return weft_input(b, name, WEFT_F32, shape);
}

/* It starts as zeros. */
static inline weft_value *float_variable(weft_builder *b, const char *name, weft_shape shape) {
    return weft_variable(b, name, WEFT_F32, shape, (weft_source){.kind = WEFT_FROM_ZEROS});
}

static inline void finish_graph(weft_builder *b) {
    assert_ok(weft_builder_finish(b));
    assert_ok(weft_graph_prune(b->graph));
    assert_ok(weft_graph_verify(b->graph));
}

static inline int count_nodes(const weft_graph *graph, const weft_op_def *op) {
    int count = 0;
    for (int i = 0; i < graph->node_count; i++)
        count += graph->nodes[i]->op == op;
    return count;
}

#endif
