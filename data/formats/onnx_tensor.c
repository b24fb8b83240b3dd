/* An ONNX TensorProto, the .pb of ONNX's test data. */
#include "data/format.h"
#include "proto/tensor.h"

static weft_status decode(weft_arena *arena, const weft_member *member, weft_array_part *part) {
    weft_tensor tensor;
    WEFT_TRY(weft_tensor_proto_decode(arena, member->bytes, &tensor));
    part->dtype = tensor.dtype;
    part->shape = tensor.shape;
    part->data = tensor.data;
    return NULL;
}

const weft_format weft_onnx_tensor_format = {.recognises = weft_tensor_proto_recognise,
                                             .decode = decode};
