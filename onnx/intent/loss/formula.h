/* Validating a loss that the model computes itself, whatever the batch size.
 *
 * Such a loss is a formula of a few sums over the samples, such as a sum of errors over a count of
 * labels. The mean of the batches' losses is not the data set's loss. So validation adds up each
 * sum over all batches, and evaluates the formula once. A loss of any other kind, such as a
 * contrastive one, has no value but per batch, and is averaged over the samples. */
#ifndef WEFT_ONNX_INTENT_LOSS_FORMULA_H
#define WEFT_ONNX_INTENT_LOSS_FORMULA_H

#include "onnx/intent/samples/axes.h"

typedef struct weft_loss_formula weft_loss_formula;

/* Of the mean of that output. The result is in `arena`. */
WEFT_CHECKED weft_status weft_find_loss_formula(weft_arena *arena, weft_probes *probes, int output,
                                                const weft_loss_formula **formula);

/* The float64 vector that validation adds up, for an import of `rows` samples with that output. */
weft_value *weft_loss_formula_terms(weft_builder *b, const weft_loss_formula *formula,
                                    weft_value *output, int64_t rows);

/* The loss, from the total of those vectors over `samples` samples. */
WEFT_CHECKED weft_status weft_loss_formula_value(const weft_loss_formula *formula,
                                                 const double *totals, double samples,
                                                 double *loss);

#endif
