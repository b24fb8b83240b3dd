/* One direction of a convolution, in cuDNN. */
#ifndef WEFT_DEVICES_CUDA_IMAGES_DNN_CONV_H
#define WEFT_DEVICES_CUDA_IMAGES_DNN_CONV_H

#include "devices/cuda/layout.h"

/* The three tensors of y = x * w. A direction is named by the one that it computes from the other
 * two, or from their gradients. */
typedef enum weft_conv_role {
    WEFT_CONV_X,
    WEFT_CONV_W,
    WEFT_CONV_Y,
    WEFT_CONV_ROLES
} weft_conv_role;

typedef struct weft_dnn_conv {
    weft_conv_role result;
    weft_form form; /* of all three: cuDNN has no engine for a mix */
    weft_shape shapes[WEFT_CONV_ROLES];
    bool tensor_cores; /* they may be used, which in float32 means TF32 */
    bool adds;         /* to what the result's memory holds */

    cudnnBackendDescriptor_t plan; /* NULL if cuDNN has no engine for it */
    size_t workspace_bytes;
} weft_dnn_conv;

/* Fills in the second half from the first, for a window that is padded at both ends as it is
 * before. It takes the first deterministic engine that cuDNN's heuristics name. Timing them would
 * find faster ones, but other ones from run to run. */
WEFT_CHECKED weft_status weft_dnn_conv_prepare(const weft_cuda *cuda, weft_arena *arena,
                                               const weft_conv_attributes *attributes,
                                               weft_dnn_conv *conv);

/* `tensors` are by role. */
WEFT_CHECKED weft_status weft_dnn_conv_run(const weft_cuda *cuda, const weft_dnn_conv *conv,
                                           void *const *tensors, void *workspace);

#endif
