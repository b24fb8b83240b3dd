/* Saving a model with the weights that the ranks hold. */
#ifndef WEFT_TRAINER_SESSION_SAVING_H
#define WEFT_TRAINER_SESSION_SAVING_H

#include "trainer/session/session.h"

/* A protobuf message ends at 2 GiB, and readers copy it whole; larger weights go beside it. */
#define WEFT_INLINE_WEIGHT_BYTES ((size_t)256 << 20)

/* Collective, and agreed on. Only the coordinator writes, and needs the path. */
WEFT_CHECKED weft_status weft_session_save(weft_session *session, const char *path);

/* The same with the moving average of each weight that has one, once a step has been taken.
 * Buffers, such as BatchNorm's statistics, are the model's own. */
WEFT_CHECKED weft_status weft_session_save_average(weft_session *session, const char *path);

#endif
