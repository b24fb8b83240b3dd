/* Which arrays are fed as (x - mean) / deviation: those that --normalize names, and those that the
 * model's metadata names because it was trained so. */
#ifndef WEFT_ONNX_INTENT_NORMALIZATION_H
#define WEFT_ONNX_INTENT_NORMALIZATION_H

#include "core/channel_order.h"
#include "onnx/model/model.h"

typedef struct weft_normalization {
    const char *name; /* of an input, or of a loss's labels */
    double mean, deviation;
    /* If positive, so many `means` and `deviations` take the place of those two. */
    int channels;
    double *means, *deviations;
    weft_channel_order order;
} weft_normalization;

typedef struct weft_normalizations {
    weft_normalization *items;
    int count;
} weft_normalizations;

/* Notes what the model's metadata records, for `weft inspect`. */
WEFT_CHECKED weft_status weft_intent_find_normalization(weft_arena *arena, weft_onnx_model *model);

/* Decides how each array is normalized: by `flags`, or else by the model's metadata. *chosen lists
 * each as NAME=MEAN,STD, the flags first, and the metadata is updated for saving. A flag must name
 * an input or one of the losses' `labels`, and no name twice. Without `labels`, the flags are those
 * of an earlier run, which has checked them. The results are in `arena`. */
WEFT_CHECKED weft_status weft_intent_choose_normalization(weft_arena *arena, weft_onnx_model *model,
                                                          weft_strings flags,
                                                          const weft_strings *labels,
                                                          weft_strings *chosen);

/* Each of `texts` is NAME=MEAN,STD. Either number may be a list, A:B:C, with one for each channel;
 * ",channels-first" or ",channels-last" may then follow. The result is in `arena`. */
WEFT_CHECKED weft_status weft_normalizations_parse(weft_arena *arena, weft_strings texts,
                                                   weft_normalizations *parsed);

/* *found is NULL if the array `name`, which is read as `dtype`, is fed as it is. */
WEFT_CHECKED weft_status weft_normalization_find(weft_normalizations all, const char *name,
                                                 weft_dtype dtype,
                                                 const weft_normalization **found);

#endif
