/* A batch: the arrays that feed one step, and what to compute on them. A data set's files
 * (loader/files.h) and a caller's tensors (loader/tensors.h) both give one, so planning, feeding
 * and stepping are the same for the command and the library. */
#ifndef WEFT_TRAINER_BATCH_H
#define WEFT_TRAINER_BATCH_H

#include "data/disk_watch.h"
#include "data/ragged.h"
#include "onnx/import/feed.h"
#include "onnx/intent/normalization.h"

typedef enum weft_action {
    WEFT_ACTION_STEP,      /* the loss, its gradients and the update */
    WEFT_ACTION_GRADIENTS, /* the same without the update */
    WEFT_ACTION_VALIDATE,  /* the sums that the metrics are made of */
    WEFT_ACTION_RUN,       /* the model's outputs */
} weft_action;

typedef struct weft_batch_input {
    const weft_array *array;   /* NULL if the input holds a ragged array's offsets */
    const weft_ragged *ragged; /* whose values or offsets the input takes, or NULL */
    int64_t first_row;         /* the row of the batch that `array` starts with */
    bool is_whole;             /* every batch gets all of `array`: see --whole */
    bool is_on_gpu;            /* `array` is a caller's tensor, and the host cannot read its data */

    bool is_left_out; /* no output that is asked for needs it, so it has no array */

    /* The rest is for planning, so only the coordinator needs it. */
    weft_tensor planned; /* has data only if the values may decide a shape */
    bool has_rows;       /* axis 0 counts the batch's samples, whatever `planned` says there */
    int64_t capacity;    /* for a ragged array's values; 0 for the most that any batch has */
} weft_batch_input;

typedef struct weft_batch {
    weft_action action;
    weft_batch_input *inputs; /* the model's, and then the labels of each loss term */
    int64_t samples;          /* over all ranks; 0 if no input has rows */
    uint64_t key;             /* batches with equal keys share a plan */
    uint64_t kind;            /* batches of one kind differ only in their rows */
    int64_t index;            /* among its data set's batches, or among the caller's runs */

    /* Of a data set, in which every rank can read any row. */
    weft_order order;
    int64_t first;         /* the batch's place in the order */
    int64_t total_samples; /* in the data set */
    int64_t batch_size;    /* as it was asked for, which may be more than the data set has */
    weft_disk_watch *disk;

    /* Of a caller's tensors. */
    const int64_t *bounds; /* rank r passed the rows [bounds[r], bounds[r + 1]) */
    bool keeps_rows;       /* each rank computes on the rows that it passed */
} weft_batch;

static inline bool weft_batch_is_callers(const weft_batch *batch) {
    return batch->bounds != NULL;
}

/* Whether a data set's arrays are fed uncut. They then need not be samples at all. */
static inline bool weft_batch_is_whole(const weft_batch *batch) {
    return !weft_batch_is_callers(batch) && batch->batch_size == 0;
}

/* The ragged array whose spans a program's input of this name takes, or NULL. */
const char *weft_spanned_array(const char *name);

/* Whether an input without rows is small enough, and of a kind, to be a constant of the plan. */
bool weft_may_decide_a_shape(bool is_setting, const weft_tensor *input);

/* Reads all of such an input's array into `planned.data`. */
WEFT_CHECKED weft_status weft_batch_read_constant(weft_arena *arena, weft_normalizations all,
                                                  weft_action action, weft_batch_input *input);

/* How the input `name` is converted and checked. The column has no array yet. */
WEFT_CHECKED weft_status weft_input_column(weft_normalizations all, weft_action action,
                                           const char *name, weft_dtype dtype, weft_column *column);

/* Checks that EmbeddingBags read the inputs that have a ragged array, and gives each such array to
 * the input that holds its offsets too. Only a whole batch may bring a bag's own offsets. */
WEFT_CHECKED weft_status weft_batch_match_ragged(const weft_onnx_model *model, weft_batch *batch);

/* What the batch feeds the model, for importing it. */
WEFT_CHECKED weft_status weft_batch_describe(weft_arena *arena, const weft_onnx_model *model,
                                             const weft_batch *batch, weft_onnx_feed *feed);

#endif
