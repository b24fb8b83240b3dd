/* --whole: the arrays of a data set that have no samples, such as a graph's edges. */
#ifndef WEFT_TRAINER_LOADER_WHOLE_H
#define WEFT_TRAINER_LOADER_WHOLE_H

#include "trainer/session/session.h"

/* Not collective. Sets `is_whole` in those of a batch's `inputs` that the flags name, and refuses
 * any other name. */
WEFT_CHECKED weft_status weft_mark_whole_arrays(const weft_session *session,
                                                weft_batch_input *inputs);

/* A whole array may have a part for every sample, as an adjacency matrix has, and then fits no
 * smaller batch. This says so before an error in planning such a batch. Consumes `status`. */
WEFT_CHECKED weft_status weft_within_whole_arrays(weft_status status, const weft_session *session,
                                                  const weft_batch *batch);

#endif
