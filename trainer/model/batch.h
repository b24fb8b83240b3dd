/* A caller's tensors, matched to a model's inputs and to the other ranks' tensors. */
#ifndef WEFT_TRAINER_MODEL_BATCH_H
#define WEFT_TRAINER_MODEL_BATCH_H

#include "trainer/model/model.h"

typedef struct weft_batch_input {
    const char *name;
    weft_tensor own; /* as it was passed, but row-major */
    bool has_rows;
    bool
        decides; /* it may decide a shape, so the plan holds its data, which is of the right type */
} weft_batch_input;

typedef struct weft_batch {
    weft_action action;
    weft_batch_input *inputs; /* the model's, and then the label if the action needs one */
    int count;
    int64_t *bounds; /* rank r has the rows [bounds[r], bounds[r + 1]) */
    int64_t samples; /* 0 if no input has rows */
    uint64_t key;    /* of all that a plan depends on */
} weft_batch;

/* Both are collective, and agreed on. Their results are in model->lent. */

/* Of an example it reads no more data than a plan needs. */
WEFT_CHECKED weft_status weft_batch_take(weft_model *model, weft_action action, weft_tensors given,
                                         bool is_example, weft_batch *batch);

/* Checks the values, and gives the memory of each of the cached plan's inputs. */
WEFT_CHECKED weft_status weft_batch_feed(weft_model *model, const weft_batch *batch,
                                         const weft_cached_plan *cached,
                                         const weft_controls *controls, const void ***memory);

/* Not collective: that of the whole batch. */
weft_shape weft_batch_shape(const weft_batch *batch, int input);

/* Not collective. Checks a view's values as `column` says, and converts them unless they have its
 * type. The column needs no array. */
WEFT_CHECKED weft_status weft_convert_checked(weft_arena *arena, const char *name,
                                              weft_column column, weft_tensor *view);

#endif
