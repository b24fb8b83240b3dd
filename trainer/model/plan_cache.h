/* A model's plans. Those that are made before it is loaded share one worker, and stay. A later one
 * is bound to a branch of that worker, and stays while it is among the most recently used. */
#ifndef WEFT_TRAINER_MODEL_PLAN_CACHE_H
#define WEFT_TRAINER_MODEL_PLAN_CACHE_H

#include "trainer/loader/files.h"
#include "trainer/model/model.h"

/* Not collective. NULL if the batch has no plan yet. */
weft_cached_plan *weft_model_find_plan(weft_model *model, const weft_batch *batch);

/* The rest are collective, and their errors have been agreed on unless a transport failed. */

/* Finds the batch's plan, or makes it. The first plan decides the strategy. */
WEFT_CHECKED weft_status weft_model_plan(weft_model *model, const weft_batch *batch,
                                         weft_cached_plan **plan);

/* Plans a data set's full batch, whose plan it gives, and its short last one. */
WEFT_CHECKED weft_status weft_model_plan_all(weft_model *model, weft_loader *loader,
                                             weft_cached_plan **full);

/* Once, after the first plans: allocates their memory, and reads the weights. */
WEFT_CHECKED weft_status weft_model_load(weft_model *model);

#endif
