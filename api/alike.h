/* Making sure that all ranks see the same data. */
#ifndef WEFT_API_ALIKE_H
#define WEFT_API_ALIKE_H

#include "api/session.h"

/* Collective, and agreed on. A refusal names the rank, its host and the file that differs. */
WEFT_CHECKED weft_status weft_check_data_is_alike(weft_session *session,
                                                  const weft_sources *sources);

#endif
