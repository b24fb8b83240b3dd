/* Building a step, choosing its strategy, and partitioning it. */
#include "trainer/session/compiler.h"

#include "coordinator/partition/partition.h"
#include "graph/passes.h"
#include "onnx/intent/samples/refusals.h"
#include "onnx/intent/training/objections.h"
#include "trainer/session/strategy_file.h"

/* Of a GPU's free memory. The rest is for what the cost model does not see: the kernels' scratch,
 * and gaps between values. */
#define PLANNED_SHARE 0.95

weft_status weft_compiler_start(weft_arena *arena, const weft_train_options *job, int ranks,
                                weft_compiler *compiler) {
    weft_strategy_options options = {ranks, job->parallel, job->micro_batches, job->shard,
                                     .memory_limit = (double)job->memory_limit};
    if (job->plan)
        WEFT_TRY(weft_strategy_file_read(job->plan, &options));
    const weft_parallel *mesh = &options.parallel;
    double product = fmax(mesh->data, 1) * fmax(mesh->pipeline, 1) * fmax(mesh->tensor, 1);
    options.ranks = options.ranks ? options.ranks : (int)fmin(product, INT32_MAX);
    *compiler = (weft_compiler){.job = job, .options = options, .placements.arena = arena};
    return weft_check_strategy_options(&options);
}

void weft_compiler_target_gpus(weft_compiler *compiler, int ranks_per_node, bool has_nccl,
                               double free_bytes) {
    compiler->machine = weft_gpu_machine(ranks_per_node, compiler->job->precision, has_nccl);
    compiler->options.memory_at_hand = floor(PLANNED_SHARE * free_bytes);
}

static weft_purpose purpose_of(weft_action action) {
    return action == WEFT_ACTION_RUN        ? WEFT_INFERENCE
           : action == WEFT_ACTION_VALIDATE ? WEFT_VALIDATION
                                            : WEFT_TRAINING;
}

weft_status weft_ask_for_action(const weft_compiler *compiler, weft_action action) {
    weft_onnx_model *model = compiler->model;
    if (action != WEFT_ACTION_RUN)
        return weft_ask_for_terms(model, compiler->terms, action != WEFT_ACTION_VALIDATE);
    return compiler->outputs.count ? weft_onnx_ask_for_only(model, compiler->outputs)
                                   : weft_onnx_ask_for(model, WEFT_ONNX_ALL_OUTPUTS);
}

/* Also asks the model for what the action needs. */
static weft_status describe(const weft_compiler *compiler, weft_arena *arena,
                            const weft_batch *batch, weft_onnx_feed *feed) {
    WEFT_TRY(weft_ask_for_action(compiler, batch->action));
    WEFT_TRY(weft_onnx_check_support(compiler->model));
    WEFT_TRY(weft_batch_describe(arena, compiler->model, batch, feed));
    feed->trains = compiler->optimizer != NULL;
    return NULL;
}

/* Whether a record's two graphs end differently, as with logits in training and their softmax in
 * evaluation. One --output-holds cannot then be true of both. A graph that cannot be imported is
 * refused when it is needed, and not here. */
static bool graphs_end_differently(const weft_compiler *compiler, weft_arena *arena,
                                   weft_batch batch, const weft_loss_question *loss) {
    weft_output_holds holds[2];
    for (int i = 0; i < 2; i++) {
        weft_onnx_feed feed;
        batch.action = i ? WEFT_ACTION_VALIDATE : WEFT_ACTION_STEP;
        if (!weft_passes(describe(compiler, arena, &batch, &feed)) ||
            !weft_passes(weft_find_ending(&feed, loss, &holds[i])))
            return false;
    }
    return holds[0] != holds[1];
}

static weft_status list_losses(const weft_compiler *compiler, weft_arena *arena,
                               const weft_batch *batch, weft_batch_questions *questions) {
    const weft_onnx_model *model = compiler->model;
    weft_loss_question *losses = NULL;
    for (int i = 0; i < compiler->terms.count; i++) {
        const weft_loss_term *term = &compiler->terms.items[i];
        bool in_both = weft_term_is_validated(model, term);
        if (batch->action == WEFT_ACTION_VALIDATE && !in_both)
            continue;
        weft_loss_question loss = {
            *term, .label_shape = batch->inputs[model->input_count + i].planned.shape,
            .on_host = compiler->machine.threads > 0};
        loss.holds_if_in_doubt = model->record && in_both && term->holds &&
                                 graphs_end_differently(compiler, arena, *batch, &loss);
        WEFT_TRY_APPEND(arena, losses, questions->loss_count, loss);
    }
    questions->losses = losses;
    return NULL;
}

weft_status weft_interpret(const weft_compiler *compiler, weft_arena *arena,
                           const weft_batch *batch, weft_batch_intent *intent) {
    weft_batch_questions questions = {.sample_axes = compiler->job->sample_axes};
    weft_onnx_feed feed;
    *intent = (weft_batch_intent){0};
    if (weft_batch_is_whole(batch))
        return NULL;
    questions.spans_batches =
        batch->action != WEFT_ACTION_STEP && batch->total_samples > batch->samples;
    if (batch->action != WEFT_ACTION_RUN)
        WEFT_TRY(list_losses(compiler, arena, batch, &questions));
    WEFT_TRY(describe(compiler, arena, batch, &feed));
    return weft_intent_of_batch(arena, &feed, &questions, intent);
}

static bool one_rank_has_all_rows(const weft_batch *batch) {
    int rank = 0;
    while (batch->samples && batch->bounds[rank + 1] == 0)
        rank++;
    return batch->bounds[rank + 1] == batch->samples;
}

/* A caller's rows are joined from the ranks, and a data set's are cut into batches. */
static weft_status check_rows(const weft_compiler *compiler, weft_arena *arena,
                              const weft_batch *batch, const weft_sample_axes *axes) {
    if (weft_batch_is_callers(batch))
        return one_rank_has_all_rows(batch) ? NULL : weft_check_sample_axis(arena, axes);
    if (batch->action == WEFT_ACTION_RUN)
        return batch->total_samples > batch->samples
                   ? weft_check_joining(arena, compiler->model, axes)
                   : NULL;
    weft_status status = weft_check_batches(arena, axes, batch->total_samples, batch->batch_size);
    /* The exporter may be the cause, as when it has folded a class token into one for each row. */
    return status
               ? weft_first_error(
                     weft_intent_check_training(compiler->model, compiler->job->batch_norm), status)
               : NULL;
}

static weft_status build_step(const weft_compiler *compiler, const weft_batch *batch,
                              const weft_batch_intent *intent, weft_graph *step,
                              weft_step_facts *facts) {
    weft_step_request request = {.purpose = purpose_of(batch->action),
                                 .target = intent->target,
                                 .metrics = compiler->job->metrics,
                                 .added = intent->added,
                                 .added_count = intent->added_count,
                                 .optimizer =
                                     batch->action == WEFT_ACTION_STEP ? compiler->optimizer : NULL,
                                 .batch_norm = compiler->job->batch_norm,
                                 .precision = compiler->job->precision,
                                 .defers_faults = compiler->defers_faults};
    WEFT_TRY(describe(compiler, step->arena, batch, &request.feed));
    return weft_build_step(&request, step, facts);
}

/* Micro-batches that weft chose change no result, so a plan that cannot have them does without. */
static weft_status partition(weft_compiler *compiler, weft_arena *arena, const weft_graph *step,
                             int64_t samples, weft_purpose purpose, weft_plan *plan) {
    weft_strategy strategy = compiler->ranking.candidates[0].strategy;
    bool is_obeyed = purpose == WEFT_TRAINING && compiler->options.micro_batches;
    strategy.micro_batches = purpose == WEFT_INFERENCE ? 1 : strategy.micro_batches;
    weft_status status =
        weft_partition_as(arena, step, samples, &strategy, &compiler->placements, plan);
    if (!status || is_obeyed || strategy.micro_batches == 1)
        return status;
    weft_status_free(status);
    strategy.micro_batches = 1;
    return weft_partition_as(arena, step, samples, &strategy, &compiler->placements, plan);
}

/* Strategies differ in their rounding, and free memory differs from day to day. So a resumed run
 * chooses as the earlier run did, unless that choice no longer fits. */
static weft_status choose_strategy(weft_compiler *compiler, const weft_graph *step, int64_t samples,
                                   weft_purpose purpose) {
    weft_strategy_options options = compiler->options;
    if (purpose == WEFT_INFERENCE)
        options.micro_batches = 1; /* its outputs are joined, not summed */
    weft_arena *arena = compiler->placements.arena;
    weft_ranking *ranking = &compiler->ranking;
    if (compiler->earlier_memory > 0 && options.memory_limit == 0) {
        weft_strategy_options earlier = options;
        earlier.memory_at_hand = compiler->earlier_memory;
        WEFT_TRY(weft_search(arena, step, samples, &earlier, &compiler->machine, ranking));
        if (ranking->candidates->memory_bytes <= options.memory_at_hand) {
            compiler->options.memory_at_hand = earlier.memory_at_hand;
            return NULL;
        }
    }
    return weft_search(arena, step, samples, &options, &compiler->machine, ranking);
}

static weft_status plan_step(weft_compiler *compiler, weft_arena *arena, const weft_graph *step,
                             weft_purpose purpose, int64_t samples, weft_plan *plan) {
    if (compiler->ranking.count == 0)
        WEFT_TRY(choose_strategy(compiler, step, samples, purpose));
    WEFT_TRY(partition(compiler, arena, step, samples, purpose, plan));
    return weft_graph_verify(&plan->graph);
}

/* Only the coordinator writes a data set's outputs. Every rank of a caller gets its own rows. */
static weft_status route_outputs(const weft_onnx_model *model, const weft_graph *step,
                                 const weft_batch *batch, const weft_sample_axes *axes,
                                 bool *has_rows, weft_plan *plan) {
    if (!weft_batch_is_callers(batch)) {
        plan->output_stage = 0;
        return NULL;
    }
    for (int i = 0, output = 0; i < step->output_count; i++, output++) {
        while (model->outputs[output].unused) /* the step has only the others */
            output++;
        /* The axes were found on several rows, and a Squeeze drops the axis of a single one. */
        const weft_shape *shape = &step->outputs[i].value->shape;
        weft_sample_axis on = axes->outputs[output].on;
        has_rows[i] = on.axis == 0 && on.outer == 1 && on.inner == 1 && shape->rank > 0 &&
                      shape->dims[0] == batch->samples;
    }
    return batch->keeps_rows ? weft_leave_rows_in_place(plan, has_rows, batch->bounds) : NULL;
}

weft_status weft_choose_strategy(weft_compiler *compiler, weft_arena *arena,
                                 const weft_batch *batch, const weft_batch_intent *intent) {
    weft_graph step = {.arena = arena};
    weft_step_facts facts;
    WEFT_TRY(build_step(compiler, batch, intent, &step, &facts));
    return weft_within(choose_strategy(compiler, &step, batch->samples, purpose_of(batch->action)),
                       "%s", compiler->model->path);
}

weft_status weft_compile(weft_compiler *compiler, weft_arena *arena, const weft_batch *batch,
                         const weft_batch_intent *intent, bool *has_rows, weft_plan *plan,
                         weft_step_facts *facts) {
    const char *path = compiler->model->path;
    weft_purpose purpose = purpose_of(batch->action);
    weft_graph step = {.arena = arena};
    WEFT_TRY(weft_within(check_rows(compiler, arena, batch, &intent->axes), "%s", path));
    WEFT_TRY(build_step(compiler, batch, intent, &step, facts));
    compiler->placements.rows = batch->keeps_rows ? batch->bounds : NULL;
    WEFT_TRY(
        weft_within(plan_step(compiler, arena, &step, purpose, batch->samples, plan), "%s", path));
    return purpose == WEFT_INFERENCE
               ? route_outputs(compiler->model, &step, batch, &intent->axes, has_rows, plan)
               : NULL;
}
