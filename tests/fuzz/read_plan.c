/* A saved plan: decoded and verified, and then written out and read again. */
#include "coordinator/partition/partition.h"
#include "graph/passes.h"
#include "ops/custom.h"
#include "ops/elementwise.h"
#include "proto/plan.h"
#include "tests/fuzz/readers.h"

weft_status read_plan(weft_arena *arena, const char *folder, weft_bytes input) {
    (void)folder;
    weft_plan plan;
    uint8_t *copy = weft_arena_copy(arena, input.data, 1, input.size); /* of its exact size */
    WEFT_TRY_POINTER(copy);
    WEFT_TRY(weft_plan_decode(arena, (weft_bytes){copy, input.size}, &plan));
    WEFT_TRY(weft_plan_encode(arena, &plan, &input));
    return weft_recode(weft_plan_decode(arena, input, &plan), WEFT_FAILED);
}

static weft_status add_plan(weft_arena *arena, const weft_graph *step, int64_t samples,
                            const weft_strategy *strategy, seed_list *seeds) {
    weft_plan plan;
    weft_bytes bytes;
    WEFT_TRY(weft_partition_as(step->arena, step, samples, strategy,
                               &(weft_placement_table){.arena = step->arena}, &plan));
    WEFT_TRY(weft_plan_encode(arena, &plan, &bytes));
    WEFT_TRY_APPEND(arena, seeds->items, seeds->count, bytes);
    return NULL;
}

static weft_status never_called(const weft_call *call) {
    (void)call;
    return weft_fail("a plan ran an operator");
}

static weft_status add_custom_plan(weft_arena *arena, const weft_strategy *strategy,
                                   seed_list *seeds) {
    weft_attribute sizes = {"sizes", WEFT_ATTRIBUTE_INTS, .integers = &(int64_t){3}, .count = 1};
    weft_operator custom = {.type = "example.Scale",
                            .min_inputs = 2,
                            .max_inputs = 2,
                            .outputs = 1,
                            .sample_inputs = 1,
                            .attribute_count = 1,
                            .backward = never_called};
    weft_graph step = {.arena = arena};
    weft_builder b;
    weft_builder_start(&b, &step, NULL);
    weft_value *inputs[] = {weft_input(&b, "x", WEFT_F32, WEFT_SHAPE(4, 3)),
                            weft_variable(&b, "w", WEFT_F32, WEFT_SHAPE(3), (weft_source){0})};
    weft_value *y = weft_custom(&b, &custom, &sizes, inputs, 2)->outputs[0], *gradient = y;
    weft_differentiate(&b, y, y, &inputs[1], 1, weft_sum, &gradient);
    weft_mark_output(&b, "gradient", gradient);
    WEFT_TRY(weft_builder_finish(&b));
    WEFT_TRY(weft_graph_prune(&step));
    return add_plan(arena, &step, 4, strategy, seeds);
}

/* Of each seed model that trains, under one of the strategies, and of a registered operator. */
weft_status make_plans(weft_arena *arena, const char *folder, seed_list *seeds) {
    static const weft_strategy strategies[] = {
        {{{2, 1, 1}}, 1, WEFT_SHARD_NONE, true, .has_window = true},
        {{{2, 2, 1}}, 1, .shard = WEFT_SHARD_ALL},
        {{{1, 1, 2}}, 2, .shard = WEFT_SHARD_NONE}};
    seed_list models;
    WEFT_TRY(list_seeds(arena, &readers[0], folder, &models));
    for (int i = 0; i < models.count; i++) {
        weft_arena scratch = {0};
        weft_graph step = {.arena = &scratch};
        int64_t samples;
        weft_status status = read_step(folder, models.items[i], &step, &samples);
        status = status ? status : add_plan(arena, &step, samples, &strategies[i % 3], seeds);
        weft_arena_release(&scratch);
        WEFT_TRY(unless_refused(status));
    }
    return add_custom_plan(arena, &strategies[0], seeds);
}
