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
    int strides[MOST_AXES];
} tensor;

/* result = op(inputs) + keep result */
typedef struct call {
    const weft_op_def *op;
    union {
        weft_conv_attributes conv;
        weft_softmax_attributes softmax;
    } attributes;
    tensor inputs[2], result;
    int input_count;
    float keep;
    bool in_tf32;
} call;

/* Without its strides. */
tensor tensor_from(cudnnDataType_t type, int rank, const int *dims, const void *data);

/* Appends the call to the handle's stream. */
cudnnStatus_t start_call(cudnnHandle_t handle, call c, const void *alpha, const void *beta);

#endif
