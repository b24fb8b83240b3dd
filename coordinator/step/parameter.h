/* What the coordinator needs to know about a parameter, whatever format the model came in. */
#ifndef WEFT_COORDINATOR_STEP_PARAMETER_H
#define WEFT_COORDINATOR_STEP_PARAMETER_H

#include "graph/graph.h"
#include "ops/training/optimizer.h"

typedef struct weft_parameter {
    const char *name;          /* of its variable */
    const char *original_name; /* for messages */
    weft_value *value;         /* NULL if no node reads it at these input shapes */
    bool is_conditional;       /* control flow may leave it without a gradient, in some plan */
    weft_overrides overrides;  /* by its groups */
    /* Its axes are known to be in PyTorch's order. Otherwise the layer that reads it tells. */
    bool has_pytorchs_axes;
    /* Of its variable, whether or not it has a value. */
    weft_dtype dtype;
    weft_shape shape;
    weft_source source;
} weft_parameter;

#endif
