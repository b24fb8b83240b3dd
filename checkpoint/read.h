/* Reading a checkpoint, whatever strategy and number of ranks wrote it. No call is collective. */
#ifndef WEFT_CHECKPOINT_READ_H
#define WEFT_CHECKPOINT_READ_H

#include "checkpoint/manifest.h"
#include "core/chunk.h"
#include "worker/worker.h"

/* Refuses a checkpoint that lacks one of the variables, or has it in another shape. */
WEFT_CHECKED weft_status weft_checkpoint_check_fit(const weft_worker *worker,
                                                   const weft_manifest *manifest);

/* Reads this rank's shares from a checkpoint that fits. A refusal means that the checkpoint is
 * damaged, and may leave the variables partly overwritten. */
WEFT_CHECKED weft_status weft_checkpoint_restore(weft_worker *worker,
                                                 const weft_manifest *manifest);

/* Reads and refuses as weft_checkpoint_restore does, but changes no variable. */
WEFT_CHECKED weft_status weft_checkpoint_verify(const weft_worker *worker,
                                                const weft_manifest *manifest);

/* Fills a chunk of the tensor whose first piece is given. A refusal means damage. */
WEFT_CHECKED weft_status weft_checkpoint_read_chunk(const weft_manifest *manifest,
                                                    const weft_piece *pieces,
                                                    const weft_chunk *chunk);

#endif
