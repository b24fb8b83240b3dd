/* --overwrite: the old run stays whole until the new one has a checkpoint.
 *
 * Until then the new run keeps its metrics, events, report and best model in a subfolder, and its
 * first checkpoint is named step-N.new. Once that exists, the new run takes the folder over. A job
 * that is killed meanwhile leaves the rest of that to the next job. Only the coordinator calls
 * these. */
#ifndef WEFT_TRAINER_RUN_FOLDER_OVERWRITE_H
#define WEFT_TRAINER_RUN_FOLDER_OVERWRITE_H

#include "onnx/file/file.h"
#include "trainer/folder.h"

/* Points the claimed folder's paths into the subfolder, which is cleared of an earlier attempt.
 * `input` is the model that the job reads, whose files are never removed. */
WEFT_CHECKED weft_status weft_overwrite_begin(weft_arena *arena, weft_folder *folder,
                                              const weft_onnx_file *input);

/* If there is a step-N.new: removes the old run's checkpoints, and moves the new run's files into
 * place. The old models stay until the new run has its own. */
WEFT_CHECKED weft_status weft_overwrite_take_over(weft_folder *folder, const weft_onnx_file *input);

#endif
