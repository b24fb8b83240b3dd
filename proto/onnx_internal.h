/* What reading and saving an ONNX file share. */
#ifndef WEFT_PROTO_ONNX_INTERNAL_H
#define WEFT_PROTO_ONNX_INTERNAL_H

#include "core/file.h"
#include "core/table.h"
#include "proto/onnx.pb-c.h"
#include "proto/onnx_file.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX tensors are used as they lie");

/* Tensor.data_location */
#define WEFT_ONNX_EXTERNAL 1

struct weft_onnx_file {
    weft_arena *arena;
    /* The model's initializers, nodes and attributes are in the order of the message's. */
    Weft__Onnxpb__Model *message;
    weft_onnx_model model;
    weft_table data_files; /* by location */
    const char **paths;    /* of the model and its data files */
    int path_count;
};

/* The value under `key`, or NULL. */
const char *weft_onnx_entry(Weft__Onnxpb__Entry *const *entries, size_t count, const char *key);

/* Sets the name, dtype, shape, data and source of `tensor`. */
WEFT_CHECKED weft_status weft_onnx_read_tensor(weft_onnx_file *file,
                                               const Weft__Onnxpb__Tensor *message,
                                               weft_onnx_initializer *tensor);

void weft_onnx_free_message(void *message);

/* `graph` is the subgraph that holds the node, or NULL. */
WEFT_CHECKED weft_status weft_onnx_read_node(weft_onnx_file *file,
                                             const Weft__Onnxpb__Node *message,
                                             const weft_onnx_subgraph *graph, weft_onnx_node *node);

/* Leaves *graph alone past the nesting limit. Rewrites `bytes` to hold its initializers' data. */
WEFT_CHECKED weft_status weft_onnx_read_subgraph(weft_onnx_file *file, ProtobufCBinaryData *bytes,
                                                 const weft_onnx_subgraph *parent,
                                                 const weft_onnx_subgraph **graph);

#endif
