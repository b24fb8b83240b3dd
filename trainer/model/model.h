/* The model handle, which is weft's one driver: weft/model.h wraps it, and `weft train` and
 * `weft run` are loops over it.
 *
 *     new -> start -> plan the batches that are known -> load -> compute ... -> free
 *
 * plan_cache.h plans and loads, step.h computes, and checkpoints.h keeps the state. */
#ifndef WEFT_TRAINER_MODEL_MODEL_H
#define WEFT_TRAINER_MODEL_MODEL_H

#include "checkpoint/write.h"
#include "trainer/loader/feed.h"
#include "trainer/resume/audit.h"
#include "weft/model.h"
#include "worker/run/stages.h"

/* The program for one action on batches of one shape. */
typedef struct weft_cached_plan {
    weft_arena arena;
    weft_feed feed; /* has no program while this place is free */
    uint64_t key, kind;
    int64_t samples;
    int64_t used_at;
    bool *has_rows; /* for each output in inference: whether its first axis counts the samples */
    /* On the coordinator only. */
    weft_batch_intent intent;
    weft_step_facts facts;
} weft_cached_plan;

#define WEFT_PLAN_CACHE_SIZE 32

/* A batch on its way through its plan's program. */
typedef struct weft_computation {
    weft_cached_plan *plan;
    weft_batch batch;
    weft_controls controls;
    double fed_at;        /* by weft_now, if it was fed ahead of its turn; else 0 */
    weft_pending_run run; /* has no program until it is launched */
    weft_status error;    /* of a launch ahead, which is kept for this batch's turn */
    int64_t exchanged_bytes;
} weft_computation;

struct weft_model {
    weft_session session;
    weft_arena scratch; /* lasts until the present call leaves */
    bool broken;        /* this rank has failed alone */

    weft_cached_plan plans[WEFT_PLAN_CACHE_SIZE];
    int pinned_plans; /* the first few, which were made before loading and are never dropped */
    bool is_loaded;
    int64_t uses;

    weft_run_state state;   /* as a checkpoint records it, with the steps taken so far */
    int64_t total_steps;    /* the length of the learning rate's schedule */
    weft_computation ahead; /* the step after those; without a plan unless it is under way */
    weft_checkpoint_writer writer;
    weft_audit audit;

    /* For a caller of the library: see in_memory.h and folders.h. */
    weft_table folders;    /* to which the model may add checkpoints, by path */
    int64_t writes;        /* of parameters, so far */
    weft_arena lent;       /* what has been given out since the latest action began */
    weft_tensor *unstable; /* that action's results which lie in its program's memory */
    int unstable_count;
    weft_stream *callers_stream;
    bool lends_gpu_memory;
    double gradient_norm; /* of the latest step, or NAN */
    int64_t runs;         /* of inference so far, of which each draws its own random numbers */
};

/* Not collective. The job must outlive the model. */
WEFT_CHECKED weft_status weft_model_new(weft_job *job, weft_model **model);

/* Collective, unless this rank has failed alone. `model` may be NULL. */
void weft_model_free(weft_model *model);

/* They surround each call from outside. Between them the threads are the model's, and its GPU is
 * the calling thread's current one. Leaving returns `status`, with rank and host if the error is
 * this rank's alone. */
WEFT_CHECKED weft_status weft_model_enter(weft_model *model);
WEFT_CHECKED weft_status weft_model_leave(weft_model *model, weft_status status);

/* Not collective. What a GPU is given from here on waits for the work that the caller's stream has
 * now. Entering a loaded model does this. */
WEFT_CHECKED weft_status weft_model_follow_caller(weft_model *model);

/* The rest are collective, and their errors have been agreed on unless a transport failed. */

/* Checks the options, opens each rank's worker, and has the coordinator read the model. */
WEFT_CHECKED weft_status weft_model_start(weft_model *model, const weft_model_spec *spec);

/* After the first plan of a model that trains: tells the user what may not be what they meant. */
WEFT_CHECKED weft_status weft_model_warn(weft_model *model);

/* Refuses a model that was opened for inference. */
WEFT_CHECKED weft_status weft_model_check_trains(const weft_model *model);

#endif
