/* Early stopping. Every run that validates keeps the count in its checkpoints, so that a resume may
 * add or raise --patience. All ranks see the same losses, and so decide alike. */
#ifndef WEFT_TRAINER_RUN_FOLDER_PATIENCE_H
#define WEFT_TRAINER_RUN_FOLDER_PATIENCE_H

#include "checkpoint/manifest.h"

/* An equal loss is no new best, and neither is one that is not finite. */
static inline void weft_plateau_add(weft_plateau *plateau, double validation_loss) {
    if (isfinite(validation_loss) && (!plateau->has_loss || validation_loss < plateau->lowest_loss))
        *plateau = (weft_plateau){true, validation_loss, 0};
    else
        plateau->validations++;
}

static inline bool weft_patience_is_spent(const weft_plateau *plateau, int64_t patience) {
    return patience > 0 && plateau->validations >= patience;
}

#endif
