/* The direction of torch.optim.Muon, as products and elementwise nodes, which are placed and run as
 * a model's are. */
#ifndef WEFT_OPS_TRAINING_MUON_H
#define WEFT_OPS_TRAINING_MUON_H

#include "graph/builder.h"

/* Nesterov's momentum, orthogonalized, times the factor by which Muon adjusts the rate to the
 * matrix's shape. `buffer` is the momentum before this step. A matrix that `is_transposed` is
 * stored [in, out]. */
weft_value *weft_muon_direction(weft_builder *b, weft_value *gradient, weft_value *buffer,
                                double momentum, bool is_transposed);

#endif
