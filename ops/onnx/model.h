/* An ONNX model as the importer sees it, free of protobuf. proto/ makes one from a file. */
#ifndef WEFT_OPS_ONNX_MODEL_H
#define WEFT_OPS_ONNX_MODEL_H

#include "graph/graph.h"
#include "weft/weft.h"

/* An input or output of the model. */
typedef struct weft_onnx_port {
    const char *name;
    const char *unsupported_type; /* such as "string" or "sequence"; NULL if `dtype` holds */
    weft_dtype dtype;
    bool has_shape;
    weft_shape shape;                      /* -1 on a dynamic axis */
    const char *axis_names[WEFT_MAX_RANK]; /* of dynamic axes; may be NULL */
} weft_onnx_port;

typedef enum weft_onnx_use {
    WEFT_ONNX_CONSTANT,  /* never changes */
    WEFT_ONNX_FROZEN,    /* a parameter that the user has frozen */
    WEFT_ONNX_STATISTIC, /* BatchNorm's running mean or variance */
    WEFT_ONNX_PARAMETER, /* trains */
} weft_onnx_use;

typedef struct weft_onnx_initializer {
    const char *name;
    const char *original_name; /* in the exporting framework; `name` where that is unknown */
    weft_dtype dtype;
    weft_shape shape;
    const void *data;   /* row-major, of any alignment; mapped where it is external */
    weft_source source; /* WEFT_FROM_COORDINATOR or WEFT_FROM_FILE */
    weft_onnx_use use;
} weft_onnx_initializer;

typedef struct weft_onnx_model {
    const char *path;
    const char *producer;             /* name and version; may be empty */
    int64_t opset;                    /* of the default domain */
    weft_onnx_port *inputs, *outputs; /* an input that has an initializer is not listed */
    weft_onnx_initializer *initializers;
    int input_count, output_count, initializer_count;
} weft_onnx_model;

/* Sets each initializer's use: the default, then `freeze`, then `train`. The globs match either of
 * its names. One that matches nothing is refused. */
WEFT_CHECKED weft_status weft_onnx_choose_parameters(weft_onnx_model *model, weft_strings freeze,
                                                     weft_strings train);

#endif
