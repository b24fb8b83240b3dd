/* The coordinator's side of a job: from the model and a batch's shapes to a plan. The first plan
 * decides the strategy, and where each variable lives. Nothing here is collective. */
#ifndef WEFT_TRAINER_SESSION_COMPILER_H
#define WEFT_TRAINER_SESSION_COMPILER_H

#include "coordinator/search/search.h"
#include "onnx/intent/batch.h"
#include "trainer/batch.h"
#include "trainer/session/step_graph.h"

typedef struct weft_compiler {
    const weft_train_options *job;
    weft_strategy_options options;
    weft_placement_table placements; /* its arena owns all that is kept here */
    weft_ranking ranking;            /* empty until the first plan */

    /* Set by the owner, before the first plan. */
    weft_machine machine;
    /* The options.memory_at_hand of the run that this one resumes, or 0. */
    double earlier_memory;
    bool defers_faults; /* as in weft_step_request */
    weft_onnx_model *model;
    const weft_optimizer *optimizer; /* NULL in a job that only infers */
    weft_loss_terms terms;
    weft_onnx_outputs outputs; /* that inference computes; empty for all */
} weft_compiler;

/* Checks the options that choose the strategy. With 0 `ranks`, there are as many as the mesh has.
 */
WEFT_CHECKED weft_status weft_compiler_start(weft_arena *arena, const weft_train_options *job,
                                             int ranks, weft_compiler *compiler);

/* Has the compiler plan for GPUs, of which the fullest has `free_bytes` for each rank. */
void weft_compiler_target_gpus(weft_compiler *compiler, int ranks_per_node, bool has_nccl,
                               double free_bytes);

/* Tells the model which of its graphs and outputs an action needs. */
WEFT_CHECKED weft_status weft_ask_for_action(const weft_compiler *compiler, weft_action action);

/* Decides where the samples lie, and what the loss finds in its output. The answers are in `arena`,
 * and hold for all batches of this kind. Whole arrays need none. */
WEFT_CHECKED weft_status weft_interpret(const weft_compiler *compiler, weft_arena *arena,
                                        const weft_batch *batch, weft_batch_intent *intent);

/* Fills the compiler's ranking for this batch, as the first weft_compile otherwise does. */
WEFT_CHECKED weft_status weft_choose_strategy(weft_compiler *compiler, weft_arena *arena,
                                              const weft_batch *batch,
                                              const weft_batch_intent *intent);

/* Refuses to cut or join rows where that could change the result. The plan and the facts are in
 * `arena`, and the plan has been verified. For a caller's batch, has_rows[i] is set to whether axis
 * 0 of output i counts the samples. */
WEFT_CHECKED weft_status weft_compile(weft_compiler *compiler, weft_arena *arena,
                                      const weft_batch *batch, const weft_batch_intent *intent,
                                      bool *has_rows, weft_plan *plan, weft_step_facts *facts);

#endif
