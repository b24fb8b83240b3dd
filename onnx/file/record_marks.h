/* Reading what weft's record says of one node, in a graph, a subgraph or a function. */
#ifndef WEFT_ONNX_FILE_RECORD_MARKS_H
#define WEFT_ONNX_FILE_RECORD_MARKS_H

#include "onnx/file/internal.h"

WEFT_CHECKED weft_status weft_onnx_read_marks(const Weft__Onnxpb__Node *message,
                                              weft_onnx_node *node);

#endif
