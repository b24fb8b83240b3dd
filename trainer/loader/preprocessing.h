/* Augmentation, and normalization by channel. Both need to know an array's axes, which only the
 * coordinator can find in the model. So it decides for each plan, and sends the ranks the result.
 */
#ifndef WEFT_TRAINER_LOADER_PREPROCESSING_H
#define WEFT_TRAINER_LOADER_PREPROCESSING_H

#include "trainer/loader/ports.h"

/* Nothing here is collective. */

/* On the coordinator, after compiling the batch's plan. Fills in a zeroed entry for each of the
 * batch's arrays. */
WEFT_CHECKED weft_status weft_preprocessing_decide(const weft_session *session,
                                                   const weft_batch *batch,
                                                   weft_preprocessing *arrays);

/* Has an open feed do all that. */
WEFT_CHECKED weft_status weft_preprocessing_attach(weft_arena *arena, const weft_session *session,
                                                   const weft_preprocessing *arrays,
                                                   weft_feed *feed);

#endif
