/* Making the coordinator's plan a program on every rank. Both calls are collective, and their
 * errors have been agreed on unless a transport failed. `worker` is the session's, or a branch of
 * it. */
#ifndef WEFT_TRAINER_SESSION_BINDING_H
#define WEFT_TRAINER_SESSION_BINDING_H

#include "trainer/session/session.h"

/* Sends the coordinator's encoded plan to all ranks, and binds it. `arena` is the worker's. */
WEFT_CHECKED weft_status weft_session_bind(weft_session *session, weft_arena *arena,
                                           weft_worker *worker, weft_bytes bytes,
                                           weft_program **program);

/* After a worker's last plan: gives it its memory and weights. */
WEFT_CHECKED weft_status weft_session_load(weft_session *session, weft_worker *worker);

#endif
