/* From the messages of graphs and functions to the model's nodes. */
#ifndef WEFT_ONNX_FILE_NODES_H
#define WEFT_ONNX_FILE_NODES_H

#include "onnx/file/internal.h"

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
