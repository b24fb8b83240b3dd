/* What the two halves of the stand-in's cuDNN share. */
#ifndef WEFT_TESTS_CUDA_STAND_IN_DNN_H
#define WEFT_TESTS_CUDA_STAND_IN_DNN_H

#include "tests/cuda/stand_in/stand_in.h"

enum {
    MOST_AXES = 5,
};

typedef struct tensor {
    void *data;
    weft_dtype dtype;
    weft_shape shape;
    int64_t strides[MOST_AXES];
} tensor;

/* result = op(inputs) + keep result */
typedef struct call {
    const weft_op_def *op;
    weft_conv_attributes attributes;
    tensor inputs[2], result;
    float keep;
    bool in_tf32;
} call;

/* Appends the call to the handle's stream. */
void start_convolution(cudnnHandle_t handle, const call *c);

#endif
