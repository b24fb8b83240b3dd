/* Marks the sums that the validation loss and the metrics are made of. */
#include "coordinator/step/validation.h"

#include "ops/training/metrics.h"

void weft_add_validation(weft_builder *b, const weft_step_spec *spec) {
    const weft_loss *loss = &spec->loss;
    weft_mark_output(b, "sum", loss->sum);
    weft_mark_output(b, "count", loss->count);
    weft_value *correct = weft_count_correct(b, loss);
    if (correct)
        weft_mark_output(b, "correct", correct);
}
