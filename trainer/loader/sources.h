/* The user's data, matched to a model's inputs. */
#ifndef WEFT_TRAINER_LOADER_SOURCES_H
#define WEFT_TRAINER_LOADER_SOURCES_H

#include "core/table.h"
#include "onnx/intent/batch.h"
#include "onnx/intent/normalization.h"
#include "trainer/loader/feed.h"

typedef struct weft_sources {
    weft_arena *arena;
    weft_dataset *dataset;
    weft_normalizations normalizations;
    weft_table *found_ragged; /* by name */
    bool for_training;        /* NaN and infinity are errors */
    bool labels_are_probabilities;

    /* Set by weft_sources_match. */
    weft_tensor *inputs;        /* for each of the model's, with all samples */
    bool *batched;              /* for each: whether its axis 0 counts them */
    const weft_ragged **ragged; /* for each: the array whose values or offsets it takes, or NULL */
    weft_shape label_shape;
    int64_t samples; /* 0 where the arrays are fed whole and cannot be split */

    weft_batch_intent intent; /* set by weft_sources_interpret, unless the arrays are fed whole */
} weft_sources;

/* Every rank opens the files. `files` may be empty. */
WEFT_CHECKED weft_status weft_sources_open(weft_arena *arena, weft_strings files,
                                           weft_strings normalize, weft_sources *sources);

typedef enum weft_feeding {
    WEFT_FEED_WHOLE,
    WEFT_FEED_BATCHES,
    WEFT_FEED_LABELLED_BATCHES,
} weft_feeding;

/* On the coordinator: finds the array, and from it the shape, of each input. A small integer input
 * that is the same for all batches gets its data too, since it may decide a shape. */
WEFT_CHECKED weft_status weft_sources_match(weft_sources *sources, const weft_onnx_model *model,
                                            weft_feeding feeding);

/* On the coordinator, after that: decides where the samples lie and what the loss finds, for
 * batches of at most `batch` rows, and refuses to cut the arrays where that could change the
 * result. The loss's question needs no labels' shape. A `batch` of 0 feeds the arrays whole. */
WEFT_CHECKED weft_status weft_sources_interpret(weft_sources *sources, const weft_onnx_model *model,
                                                weft_batch_questions questions, int64_t batch);

/* What a batch of any `rows` samples feeds the model; 0 stands for the arrays whole. */
WEFT_CHECKED weft_status weft_sources_feed(const weft_sources *sources,
                                           const weft_onnx_model *model, int64_t rows,
                                           weft_onnx_feed *feed);

/* Gives each of the program's inputs its column. Unless `classes` is 0, labels must be below it,
 * or be probabilities if the program takes them as floats. */
WEFT_CHECKED weft_status weft_sources_connect(const weft_sources *sources, int64_t classes,
                                              const char *classes_of, weft_feed *feed);

/* The part of that for the labels' column, which has its dtype. */
void weft_expect_labels(weft_column *column, bool probabilities, int64_t classes,
                        const char *classes_of);

/* Makes the column of the array `name`, which has its dtype, normalize as `all` says. */
WEFT_CHECKED weft_status weft_normalize_column(weft_normalizations all, const char *name,
                                               weft_column *column);

/* *ragged is NULL if the array of that name is not ragged. */
WEFT_CHECKED weft_status weft_sources_find_ragged(const weft_sources *sources, const char *name,
                                                  const weft_ragged **ragged);

/* The part of weft_sources_match that sets `ragged`. */
WEFT_CHECKED weft_status weft_sources_match_ragged(weft_sources *sources,
                                                   const weft_onnx_model *model,
                                                   weft_feeding feeding);

/* Shapes the ragged ones of `inputs` for any `rows` samples. *ragged is as a feed wants it. */
WEFT_CHECKED weft_status weft_sources_shape_ragged(const weft_sources *sources,
                                                   const weft_onnx_model *model, int64_t rows,
                                                   weft_tensor *inputs, const char ***ragged);

/* An input that would be given its data. */
bool weft_may_decide_a_shape(const weft_onnx_port *port, const weft_tensor *input);

#endif
