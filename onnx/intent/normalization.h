/* Which arrays are fed as (x - mean) / deviation. */
#ifndef WEFT_ONNX_INTENT_NORMALIZATION_H
#define WEFT_ONNX_INTENT_NORMALIZATION_H

#include "ops/onnx/model.h"

typedef struct weft_normalization {
    const char *name; /* of an input, or "label" */
    double mean, deviation;
} weft_normalization;

typedef struct weft_normalizations {
    weft_normalization *items;
    int count;
} weft_normalizations;

/* Each of `texts` is NAME=MEAN,STD. The result is in `arena`. */
WEFT_CHECKED weft_status weft_normalizations_parse(weft_arena *arena, weft_strings texts,
                                                   weft_normalizations *parsed);

/* Refuses a name that is no input of the model's, nor "label" in a job that is `labelled`. */
WEFT_CHECKED weft_status weft_normalizations_check(weft_normalizations all,
                                                   const weft_onnx_model *model, bool labelled);

/* *found is NULL if the array `name`, which is read as `dtype`, is fed as it is. */
WEFT_CHECKED weft_status weft_normalization_find(weft_normalizations all, const char *name,
                                                 weft_dtype dtype,
                                                 const weft_normalization **found);

#endif
