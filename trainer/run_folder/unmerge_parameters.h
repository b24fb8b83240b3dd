/* Checkpoints of runs in which tensors that the exporter had merged trained as one. */
#ifndef WEFT_TRAINER_RUN_FOLDER_UNMERGE_PARAMETERS_H
#define WEFT_TRAINER_RUN_FOLDER_UNMERGE_PARAMETERS_H

#include "checkpoint/manifest.h"
#include "comm/comm.h"
#include "onnx/model/model.h"

/* If the manifest is of such a run, gives each tensor that is now separate the pieces of the one
 * that it was merged into, with the optimizer's state. Collective, unless `comm` is NULL; only rank
 * 0 needs the model. */
WEFT_CHECKED weft_status weft_separate_merged_pieces(weft_arena *arena, weft_comm *comm,
                                                     const weft_onnx_model *model,
                                                     weft_manifest *manifest);

#endif
