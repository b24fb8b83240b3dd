/* --group: settings of the optimizer for the parameters that a glob matches. */
#ifndef WEFT_TRAINER_SESSION_GROUPS_H
#define WEFT_TRAINER_SESSION_GROUPS_H

#include "onnx/model/model.h"
#include "ops/training/optimizer.h"

/* Gives a configured optimizer its groups, each from GLOB:lr=X,weight-decay=Y. The arena owns them.
 */
WEFT_CHECKED weft_status weft_groups_parse(weft_arena *arena, weft_strings flags,
                                           weft_optimizer *optimizer);

/* The groups as flags again, in one spelling, so that two runs' can be compared. */
WEFT_CHECKED weft_status weft_groups_spell(weft_arena *arena, const weft_optimizer *optimizer,
                                           weft_strings *flags);

/* Refuses a group that matches no parameter that trains, or that may mean one whose name is lost.
 */
WEFT_CHECKED weft_status weft_groups_check(const weft_optimizer *optimizer,
                                           const weft_onnx_model *model);

/* What all the groups that match the parameter set. Of two that set one thing, the later wins. */
weft_overrides weft_groups_apply(const weft_optimizer *optimizer,
                                 const weft_onnx_initializer *parameter);

#endif
