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
    Weft__Onnxpb__Model *message;
    /* The nodes before flattening. They, their attributes and the model's functions and
     * initializers are in the order of the message's. */
    weft_onnx_subgraph written;
    weft_onnx_model model;
    weft_table data_files; /* by location */
    const char **paths;    /* of the model and its data files */
    int path_count;
    double tensor_bytes; /* of all initializers and attributes */
};

/* The value under `key`, or NULL. */
const char *weft_onnx_entry(Weft__Onnxpb__Entry *const *entries, size_t count, const char *key);

/* Sets the name, dtype, shape, data and source of `tensor`. */
WEFT_CHECKED weft_status weft_onnx_read_tensor(weft_onnx_file *file,
                                               const Weft__Onnxpb__Tensor *message,
                                               weft_onnx_initializer *tensor);

void weft_onnx_free_message(void *message);

/* The version of the default domain among them, or 0. */
int64_t weft_onnx_default_opset(Weft__Onnxpb__Opset *const *opsets, size_t count);

/* The message of a subgraph, which the arena owns. */
WEFT_CHECKED weft_status weft_onnx_unpack_graph(weft_arena *arena, ProtobufCBinaryData bytes,
                                                Weft__Onnxpb__Graph **message);

/* Reads a graph's nodes, and appends its initializers and its subgraphs' to the model's. */
WEFT_CHECKED weft_status weft_onnx_read_graph(weft_onnx_file *file,
                                              const Weft__Onnxpb__Graph *message,
                                              weft_onnx_subgraph *graph);

WEFT_CHECKED weft_status weft_onnx_read_function(weft_onnx_file *file,
                                                 const Weft__Onnxpb__Function *message,
                                                 weft_onnx_function *function);

#endif
