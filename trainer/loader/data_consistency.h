/* Making sure that all ranks see the same data. */
#ifndef WEFT_TRAINER_LOADER_DATA_CONSISTENCY_H
#define WEFT_TRAINER_LOADER_DATA_CONSISTENCY_H

#include "trainer/session/session.h"

/* Collective, and agreed on. A refusal names the rank, its host and the file that differs. */
WEFT_CHECKED weft_status weft_check_data_consistency(weft_session *session, weft_dataset *dataset);

#endif
