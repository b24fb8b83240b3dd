/* --whole: the arrays of a data set that have no samples, such as a graph's edges. */
#ifndef WEFT_TRAINER_LOADER_WHOLE_H
#define WEFT_TRAINER_LOADER_WHOLE_H

#include "trainer/session/session.h"

/* Not collective. Sets `is_whole` in those of a batch's `inputs` that the flags name, and refuses
 * any other name. */
WEFT_CHECKED weft_status weft_mark_whole_arrays(const weft_session *session,
                                                weft_batch_input *inputs);

#endif
