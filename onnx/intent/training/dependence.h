/* Which values of a model depend on which, by their names. Where a subgraph leaves a doubt, a value
 * counts as dependent. */
#ifndef WEFT_ONNX_INTENT_TRAINING_DEPENDENCE_H
#define WEFT_ONNX_INTENT_TRAINING_DEPENDENCE_H

#include "core/table.h"
#include "onnx/model/model.h"

/* How a node's results may depend on an input. Each kind implies those before it. */
typedef enum weft_dependence {
    WEFT_DEPENDS_AT_ALL, /* if only on its shape */
    WEFT_DEPENDS_ON_VALUES,
    WEFT_DEPENDS_BY_GRADIENT, /* so that PyTorch gives the input a gradient */
    WEFT_DEPENDS_BY_SLOPE,    /* and that is not zero everywhere, as Round's is */
} weft_dependence;

bool weft_depends(const weft_onnx_node *node, int input, weft_dependence kind);

/* Whether the input only sets the operator up, as the scales of a Resize do. */
bool weft_is_setting(const weft_onnx_node *node, int input);

/* Each fills `names`, which starts empty: with the values that depend on the model's inputs; with
 * those that depend on an initializer that trains; and with those that the outputs in use depend
 * on. Each includes where it starts. */
WEFT_CHECKED weft_status weft_follow_inputs(weft_arena *arena, const weft_onnx_model *model,
                                            weft_table *names);
WEFT_CHECKED weft_status weft_follow_parameters(weft_arena *arena, const weft_onnx_model *model,
                                                weft_dependence kind, weft_table *names);
WEFT_CHECKED weft_status weft_trace_outputs(weft_arena *arena, const weft_onnx_model *model,
                                            weft_dependence kind, weft_table *names);

/* Fills `names` with the parameters that may or may not get a gradient from the outputs in use,
 * according to which branches and loop bodies run. The answer does not depend on the inputs'
 * shapes. */
WEFT_CHECKED weft_status weft_find_conditional_parameters(weft_arena *arena,
                                                          const weft_onnx_model *model,
                                                          weft_table *names);

#endif
