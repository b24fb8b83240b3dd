/* Composing a new ONNX model, piece by piece. Only the form is checked here. */
#ifndef WEFT_ONNX_FILE_COMPOSE_H
#define WEFT_ONNX_FILE_COMPOSE_H

#include "core/file.h"
#include "onnx/model/model.h"

typedef struct weft_onnx_composer weft_onnx_composer;

/* The arena owns the composer. All that the functions below are given must live as long. */
WEFT_CHECKED weft_status weft_onnx_compose(weft_arena *arena, int64_t opset,
                                           weft_onnx_composer **composer);

/* Of a port, only the name, dtype and shape are read. */
WEFT_CHECKED weft_status weft_onnx_compose_port(weft_onnx_composer *c, const weft_onnx_port *port,
                                                bool is_input);

/* A parameter is recorded as PyTorch's exporter does it, so its name must have no apostrophe. */
WEFT_CHECKED weft_status weft_onnx_compose_initializer(weft_onnx_composer *c, const char *name,
                                                       const weft_tensor *value, bool trains);

/* The type's domain is what comes before its last dot. */
WEFT_CHECKED weft_status weft_onnx_compose_node(weft_onnx_composer *c, const char *type,
                                                weft_strings inputs, weft_strings outputs);

/* For the latest node. It may be of any kind but a graph. */
WEFT_CHECKED weft_status weft_onnx_compose_attribute(weft_onnx_composer *c,
                                                     const weft_onnx_attribute *attribute);

/* The model so far, in `arena`. */
WEFT_CHECKED weft_status weft_onnx_compose_bytes(weft_onnx_composer *c, weft_arena *arena,
                                                 weft_bytes *bytes);

#endif
