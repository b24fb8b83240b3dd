/* The coordinator's side of a job: from the model and the data's shapes to plans. The first plan
 * decides the strategy, and where each variable lives. Nothing here is collective. */
#ifndef WEFT_TRAINER_MODEL_COMPILER_H
#define WEFT_TRAINER_MODEL_COMPILER_H

#include "coordinator/search/search.h"
#include "coordinator/step/step.h"
#include "trainer/loader/sources.h"

typedef struct weft_compiler {
    weft_strategy_options options;
    weft_machine machine;
    weft_precision precision;
    weft_homes homes;     /* its arena owns all that is kept here, and the step graphs */
    weft_ranking ranking; /* empty until the first plan */
} weft_compiler;

/* Checks the options. A `saved` plan, unless NULL, supplies the strategy. */
WEFT_CHECKED weft_status weft_compiler_start(weft_arena *arena, weft_strategy_options options,
                                             const char *saved, weft_compiler *compiler);

/* `request` has the model, and lacks what the interpreted sources know. `rows` of 0 stands for the
 * arrays whole. The plan is in `arena`, and has been verified. */
WEFT_CHECKED weft_status weft_compile(weft_compiler *compiler, weft_arena *arena,
                                      weft_step_request request, const weft_sources *sources,
                                      int64_t rows, weft_plan *plan, weft_step_facts *facts);

/* The same for a step that has been built. Every stage gets the outputs. */
WEFT_CHECKED weft_status weft_compile_step(weft_compiler *compiler, weft_arena *arena,
                                           const weft_graph *step, weft_purpose purpose,
                                           int64_t samples, weft_plan *plan);

/* The index of the model's output of that name, or of the first for NULL. */
WEFT_CHECKED weft_status weft_find_output(const weft_onnx_model *model, const char *name,
                                          int *index);

#endif
