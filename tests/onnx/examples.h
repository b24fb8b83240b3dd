/* Sketched models of every operator. The fuzzing of ONNX files and plans starts from them too. */
#ifndef WEFT_TESTS_ONNX_EXAMPLES_H
#define WEFT_TESTS_ONNX_EXAMPLES_H

/* A table ends with one that has no model. */
typedef struct onnx_example {
    int opset;
    const char *model;
    const char *expected; /* the output, or some words of the refusal */
} onnx_example;

extern const onnx_example onnx_values[], onnx_refusals[];

typedef struct gradient_example {
    int opset;
    const char *model;
} gradient_example;

/* Float64 initializers are differentiated, and drawn from (-1, 1) unless they have numbers. Those
 * whose names start with x hold samples on their first axis. */
extern const gradient_example onnx_gradients[];

#endif
