/* Small ONNX models, written as text. Statements end with ";":
 *
 *     x = input f32[-1,4];                      an input; -1 is a dynamic axis
 *     w = f32[2,2] 1 2 3 4;                     an initializer; missing numbers are 0
 *     y,z = Op x _ w n=1 f=0.5 l=[1,2] s=WORD   a node; "_" is an input that is left out
 *     a,b = graph i j;                          the nodes so far become a subgraph from i, j to a,
 * b
 *
 * Subgraphs are the attributes @0, @1 and so on. A string that is no word starts with "'".
 * The last name defined is the model's output. */
#ifndef WEFT_TESTS_ONNX_SKETCH_H
#define WEFT_TESTS_ONNX_SKETCH_H

#include "onnx/import/import.h"

typedef struct sketch {
    weft_arena arena;
    weft_onnx_model model;
    weft_onnx_subgraph *subgraphs;
    int subgraph_count;
    weft_graph graph;
    weft_onnx_import import;
} sketch;

/* Parses and analyses a model. Release the sketch's arena afterwards. */
void sketch_model(sketch *s, int64_t opset, const char *text);

/* Parses "f32[2] 1 2". */
weft_onnx_initializer sketch_tensor(weft_arena *arena, const char *text);

/* Imports with the options in s->import, folding constants. Inputs get `batch` on axis 0. */
WEFT_CHECKED weft_status sketch_lower(sketch *s, int64_t batch);

#endif
