/* Batches from a caller's tensors, of which each rank passes its own rows. */
#ifndef WEFT_TRAINER_LOADER_TENSORS_H
#define WEFT_TRAINER_LOADER_TENSORS_H

#include "trainer/session/session.h"

typedef struct weft_tensor_request {
    weft_action action;
    weft_tensors tensors;
    bool is_example; /* no more data is read than a plan needs, so the batch cannot be fed */
    /* Memory that the action may write to. A tensor that lies in it is copied. */
    const weft_tensor *unstable;
    int unstable_count;
} weft_tensor_request;

/* Collective, and agreed on. The batch is in `arena`, and borrows the tensors. */
WEFT_CHECKED weft_status weft_batch_of_tensors(const weft_session *session, weft_arena *arena,
                                               const weft_tensor_request *request,
                                               weft_batch *batch);

/* Presents a row-major tensor as an array, so that it is read by the code that reads files. */
WEFT_CHECKED weft_status weft_array_of_tensor(weft_arena *arena, const char *name,
                                              const weft_tensor *tensor, const weft_array **array);

#endif
