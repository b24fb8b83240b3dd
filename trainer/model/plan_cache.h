/* A model's programs, of which it keeps the first and those that it has used last. */
#ifndef WEFT_TRAINER_MODEL_PLAN_CACHE_H
#define WEFT_TRAINER_MODEL_PLAN_CACHE_H

#include "trainer/model/batch.h"

/* Collective, and agreed on. Plans and loads one if it must. The first loads the weights. */
WEFT_CHECKED weft_status weft_plan_cache_get(weft_model *model, const weft_batch *batch,
                                             weft_cached_plan **cached);

#endif
