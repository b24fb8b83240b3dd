/* The handle behind weft/model.h, and what its files share. */
#ifndef WEFT_TRAINER_MODEL_MODEL_H
#define WEFT_TRAINER_MODEL_MODEL_H

#include "trainer/model/signature.h"
#include "trainer/run_folder/checkpoints.h"
#include "weft/model.h"

typedef enum weft_action {
    WEFT_ACTION_STEP,
    WEFT_ACTION_GRADIENTS,
    WEFT_ACTION_RUN,
} weft_action;

/* The program for one action on batches of one shape. */
typedef struct weft_cached_plan {
    weft_arena arena; /* owns all of it, except of the first, which is the session's */
    weft_worker *worker;
    weft_program *program; /* NULL while this place is free */
    uint64_t key;          /* its batches' */
    int64_t used_at;
    int64_t classes; /* that labels may name, or 0 */
    bool *has_rows;  /* for each output in inference: whether its first axis counts the samples */
    bool keeps_rows; /* each rank computes on those that it passed */
} weft_cached_plan;

#define WEFT_PLAN_CACHE_SIZE 32

struct weft_model {
    weft_session session;
    weft_train_options options; /* without its strings, but for `sample_axes`, once it is open */
    bool trains;
    weft_optimizer optimizer;
    weft_signature signature;
    weft_normalizations normalizations;

    weft_cached_plan plan_cache[WEFT_PLAN_CACHE_SIZE];
    int64_t uses;

    weft_arena lent;       /* what has been given out since the latest action began */
    weft_tensors results;  /* of that action */
    weft_tensor *fleeting; /* those that lie in its program's memory */
    int fleeting_count;

    int64_t steps, writes;
    int64_t runs; /* calls of weft_model_run so far, of which each draws its own random numbers */
    weft_checkpoints checkpoints; /* but for a folder */
    weft_table folders;           /* to which it may add checkpoints, by path */
    bool broken;                  /* this rank has failed alone */
};

/* They surround each collective call. Between them the threads are the model's, and `scratch`,
 * which starts as {0}, may be used. Leaving returns `status`. */
WEFT_CHECKED weft_status weft_model_enter(weft_model *model, weft_arena *scratch);
WEFT_CHECKED weft_status weft_model_leave(weft_model *model, weft_arena *scratch,
                                          weft_status status);

/* Collective: refuses on all ranks alike, unless the model trains. */
WEFT_CHECKED weft_status weft_model_check_trains(const weft_model *model);

#endif
