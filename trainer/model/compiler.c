/* Building a step, choosing its strategy, and partitioning it. */
#include "trainer/model/compiler.h"

#include <string.h>

#include "coordinator/partition/partition.h"
#include "core/spelling.h"
#include "graph/passes.h"
#include "trainer/model/strategy_file.h"

weft_status weft_compiler_start(weft_arena *arena, weft_strategy_options options, const char *saved,
                                weft_compiler *compiler) {
    if (saved)
        WEFT_TRY(weft_strategy_file_read(saved, &options));
    const weft_parallel *mesh = &options.parallel;
    double product = fmax(mesh->data, 1) * fmax(mesh->pipeline, 1) * fmax(mesh->tensor, 1);
    options.ranks = options.ranks ? options.ranks : (int)fmin(product, INT32_MAX);
    *compiler = (weft_compiler){.options = options, .homes.arena = arena};
    return weft_check_strategy_options(&options);
}

weft_status weft_find_output(const weft_onnx_model *model, const char *name, int *index) {
    if (model->output_count == 0)
        return weft_refuse("%s has no outputs", model->path);
    weft_guess guess = {.typed = name};
    for (*index = 0; *index < model->output_count; ++*index) {
        if (!name || !strcmp(name, model->outputs[*index].name))
            return NULL;
        weft_guess_consider(&guess, model->outputs[*index].name);
    }
    return weft_refuse(
        "%s has no output \"%s\"%s; its first is \"%s\", and `weft inspect` lists all", model->path,
        name, WEFT_GUESS_TEXT(&guess), model->outputs[0].name);
}

static weft_status build_step(weft_step_request request, const weft_sources *sources, int64_t rows,
                              weft_graph *step, weft_step_facts *facts) {
    WEFT_TRY(weft_sources_feed(sources, request.feed.model, rows, &request.feed));
    request.target = sources->intent.target;
    request.label_shape = sources->label_shape;
    return weft_build_step(&request, step, facts);
}

/* Micro-batches that weft chose change no result, so a plan that cannot have them does without. */
static weft_status partition(weft_compiler *compiler, weft_arena *arena, const weft_graph *step,
                             int64_t samples, weft_purpose purpose, weft_plan *plan) {
    weft_strategy strategy = compiler->ranking.candidates[0].strategy;
    bool is_obeyed = purpose == WEFT_TRAINING && compiler->options.micro_batches;
    strategy.micro_batches = purpose == WEFT_INFERENCE ? 1 : strategy.micro_batches;
    weft_status status = weft_partition_as(arena, step, samples, &strategy, &compiler->homes, plan);
    if (!status || is_obeyed || strategy.micro_batches == 1)
        return status;
    weft_status_free(status);
    strategy.micro_batches = 1;
    return weft_partition_as(arena, step, samples, &strategy, &compiler->homes, plan);
}

weft_status weft_compile_step(weft_compiler *compiler, weft_arena *arena, const weft_graph *step,
                              weft_purpose purpose, int64_t samples, weft_plan *plan) {
    weft_strategy_options options = compiler->options;
    if (purpose == WEFT_INFERENCE)
        options.micro_batches = 1; /* its outputs are joined, not summed */
    if (compiler->ranking.count == 0)
        WEFT_TRY(weft_search(compiler->homes.arena, step, samples, &options, &compiler->machine,
                             &compiler->ranking));
    WEFT_TRY(partition(compiler, arena, step, samples, purpose, plan));
    return weft_graph_verify(&plan->graph);
}

weft_status weft_compile(weft_compiler *compiler, weft_arena *arena, weft_step_request request,
                         const weft_sources *sources, int64_t rows, weft_plan *plan,
                         weft_step_facts *facts) {
    weft_graph step = {.arena = compiler->homes.arena};
    request.precision = compiler->precision;
    WEFT_TRY(build_step(request, sources, rows, &step, facts));
    WEFT_TRY(weft_within(weft_compile_step(compiler, arena, &step, request.purpose,
                                           rows ? rows : sources->samples, plan),
                         "%s", request.feed.model->path));
    if (request.purpose == WEFT_INFERENCE)
        plan->output_stage = 0; /* the coordinator's */
    return NULL;
}
