/* What the coordinator needs to know about a parameter, whatever format the model came in. */
#ifndef WEFT_COORDINATOR_STEP_PARAMETER_H
#define WEFT_COORDINATOR_STEP_PARAMETER_H

#include "graph/graph.h"

typedef struct weft_parameter {
    const char *name;          /* of its variable */
    const char *original_name; /* for messages */
    weft_value *value;         /* NULL if no node reads it at these input shapes */
    bool is_conditional;       /* control flow may leave it without a gradient, in some plan */
} weft_parameter;

#endif
