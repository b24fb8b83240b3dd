/* Writing a checkpoint of the variables that training changes. Each rank writes one part, and rank
 * 0 adds the manifest, which says what the parts hold. */
#ifndef WEFT_CHECKPOINT_WRITE_H
#define WEFT_CHECKPOINT_WRITE_H

#include "checkpoint/directory.h"
#include "checkpoint/manifest.h"
#include "worker/worker.h"

#define WEFT_DIVERGENCE_ADVICE "try a lower --lr, or add --warmup or --clip-norm"

/* This rank's part of every checkpoint. */
typedef struct weft_checkpoint_writer {
    weft_worker *worker;
    weft_comm *comm;
    weft_piece *pieces;
    int64_t *not_finite; /* for each piece: how many NaNs and infinities the model came with */
    int piece_count;
    int64_t bytes;
} weft_checkpoint_writer;

/* Collective, once the weights are loaded. Divides each share among the ranks that hold it. */
WEFT_CHECKED weft_status weft_checkpoint_writer_open(weft_arena *arena, weft_worker *worker,
                                                     weft_comm *comm,
                                                     weft_checkpoint_writer *writer);

/* Collective. Fills and syncs the partial checkpoint of state->step in `directory`, and renames it
 * to `stage`. Fails if a variable has become NaN or infinite. Only rank 0 needs more of the state
 * than its step, and only rank 0 learns of every failure. */
WEFT_CHECKED weft_status weft_checkpoint_write(const weft_checkpoint_writer *writer,
                                               const char *directory, weft_checkpoint_stage stage,
                                               const weft_run_state *state);

#endif
