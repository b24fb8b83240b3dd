/* What evaluation computes: the training graph, with each random mask that scales by its keep rate
 * set to its mean. Samplers, such as a VAE's, stay on. Where the file does not show which of the
 * two a random node is, the model cannot train until --eval-random says. The answers are the nodes'
 * `evaluation` and `doubt`, which the importer and the saver obey. */
#ifndef WEFT_ONNX_INTENT_EVALUATION_EVALUATION_H
#define WEFT_ONNX_INTENT_EVALUATION_EVALUATION_H

#include "onnx/model/model.h"

/* Decides from the graph and the model's metadata. The initializers must have their default use. */
WEFT_CHECKED weft_status weft_intent_find_evaluation(weft_arena *arena, weft_onnx_model *model);

/* Applies `flags`, each [GLOB=]on|off|mean|NUMBER, and adds them to the metadata for saving. A glob
 * matches the names of random nodes, and a flag without one is for all that the file leaves in
 * doubt. Later flags win. */
WEFT_CHECKED weft_status weft_intent_choose_evaluation(weft_arena *arena, weft_onnx_model *model,
                                                       weft_strings flags);

/* The first random node that is still in doubt, or NULL. */
const weft_onnx_node *weft_intent_doubtful_draw(const weft_onnx_model *model);

#endif
