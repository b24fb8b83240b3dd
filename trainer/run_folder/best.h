/* What a run's best.onnx is: its validation loss, and the run that saved it. A checkpoint knows
 * only the best loss up to its own step, and a killed job may have saved a better model since. So a
 * record beside the model is written before each save. Only the coordinator calls these. */
#ifndef WEFT_TRAINER_RUN_FOLDER_BEST_H
#define WEFT_TRAINER_RUN_FOLDER_BEST_H

#include "checkpoint/manifest.h"
#include "trainer/folder.h"

typedef struct weft_best {
    double loss;     /* of best.onnx; infinite if it is absent, or nothing is known about it */
    bool same_run;   /* the settings that no resume may change are those given */
    bool other_data; /* the loss was measured on other validation data than that given */
    bool obsolete;   /* it is that of a run that has been overwritten */
} weft_best;

WEFT_CHECKED weft_status weft_best_read(const weft_run_files *files, const weft_run_state *run,
                                        weft_best *best);

/* Before a model with this loss replaces the one with run->best_loss. */
WEFT_CHECKED weft_status weft_best_announce(const weft_run_files *files, const weft_run_state *run,
                                            double loss);

WEFT_CHECKED weft_status weft_best_mark_obsolete(const weft_run_files *files);

#endif
