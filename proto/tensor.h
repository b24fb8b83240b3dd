/* Reading ONNX's TensorProto, whether it is part of a model or a .pb file of its own. */
#ifndef WEFT_PROTO_TENSOR_H
#define WEFT_PROTO_TENSOR_H

#include "core/arena.h"
#include "core/bytes.h"
#include "core/tensor.h"

struct Weft__Onnxpb__Tensor;

/* Translates ONNX's number for an element type. Returns NULL, or else the name of a type that weft
 * lacks. */
const char *weft_onnx_dtype(int64_t number, weft_dtype *dtype);
int32_t weft_onnx_element_type(weft_dtype dtype);

/* The refusals below leave it to the caller to name the tensor. */

WEFT_CHECKED weft_status weft_tensor_proto_type(const struct Weft__Onnxpb__Tensor *message,
                                                weft_dtype *dtype, weft_shape *shape);

/* Refuses `found` bytes of raw data unless that is what such a tensor takes. */
WEFT_CHECKED weft_status weft_tensor_proto_check_bytes(weft_dtype dtype, const weft_shape *shape,
                                                       size_t found);

/* Finds the elements of a tensor that is not external: row-major, of any alignment, and owned by
 * the message or the arena. `raw_data`, unless NULL, stands for that field of the message, which a
 * caller leaves out when it unpacks a large tensor so that the bytes are not copied. */
WEFT_CHECKED weft_status weft_tensor_proto_elements(weft_arena *arena,
                                                    const struct Weft__Onnxpb__Tensor *message,
                                                    const weft_bytes *raw_data,
                                                    const void **elements);

/* Whether bytes that start so look like an encoded TensorProto. */
bool weft_tensor_proto_recognise(weft_bytes start);

/* Reads an encoded TensorProto. Raw data stays in `encoded`; the arena owns any other. */
WEFT_CHECKED weft_status weft_tensor_proto_decode(weft_arena *arena, weft_bytes encoded,
                                                  weft_tensor *tensor);

#endif
