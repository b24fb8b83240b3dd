/* PyTorch's exporter merges parameters that start equal, and weft separates them again. A
 * checkpoint whose settings lack the set of parameters comes from a weft that did not: there, the
 * merged parameters trained as one tensor. */
#ifndef WEFT_TRAINER_RESUME_UNMERGE_PARAMETERS_H
#define WEFT_TRAINER_RESUME_UNMERGE_PARAMETERS_H

#include "checkpoint/manifest.h"
#include "comm/comm.h"
#include "onnx/model/model.h"

/* In such a checkpoint, gives each separated parameter the values and the optimizer state of the
 * tensor that it was merged into. Collective, unless `comm` is NULL; only rank 0 needs the model.
 */
WEFT_CHECKED weft_status weft_unmerge_parameters(weft_arena *arena, weft_comm *comm,
                                                 const weft_onnx_model *model,
                                                 weft_manifest *manifest);

#endif
