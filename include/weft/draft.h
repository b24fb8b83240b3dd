/* Building a model in memory, from ONNX's operators and your own.
 *
 * A draft keeps its first error and then ignores every call, so only weft_draft_bytes or
 * weft_draft_save needs a check. All that is passed in is copied. Nothing here is collective. */
#ifndef WEFT_DRAFT_H
#define WEFT_DRAFT_H

#include "weft/tensors.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weft_draft weft_draft;

/* The size of an axis that the data decides, such as the batch's. */
#define WEFT_DYNAMIC (-1)

/* Nodes mean what they mean in that opset of ONNX. Without memory it returns NULL, which the other
 * functions take for a draft that has failed. */
WEFT_API weft_draft *weft_draft_new(int opset);
WEFT_API void weft_draft_free(weft_draft *draft);

/* Values are known by name. Each is defined once, before it is read. A name has no comma or
 * apostrophe, and no space at either end. */
WEFT_API void weft_draft_input(weft_draft *draft, const char *name, DLDataType type, int ndim,
                               const int64_t *shape);
WEFT_API void weft_draft_parameter(weft_draft *draft, const char *name, const DLTensor *value);
/* It never trains. BatchNormalization's running statistics are given so too. */
WEFT_API void weft_draft_constant(weft_draft *draft, const char *name, const DLTensor *value);

/* `type` is as "Gemm" or "com.example.Snake". `inputs` and `outputs` are names between commas, of
 * which an empty one leaves an optional value out: "x, , high". Messages call the node by its first
 * output. */
WEFT_API void weft_draft_node(weft_draft *draft, const char *type, const char *inputs,
                              const char *outputs);

/* Each gives the latest node an attribute. */
WEFT_API void weft_draft_int(weft_draft *draft, const char *name, int64_t value);
WEFT_API void weft_draft_float(weft_draft *draft, const char *name, float value);
WEFT_API void weft_draft_string(weft_draft *draft, const char *name, const char *value);
WEFT_API void weft_draft_ints(weft_draft *draft, const char *name, int count,
                              const int64_t *values);
WEFT_API void weft_draft_floats(weft_draft *draft, const char *name, int count,
                                const float *values);
WEFT_API void weft_draft_strings(weft_draft *draft, const char *name, int count,
                                 const char *const *values);
WEFT_API void weft_draft_tensor(weft_draft *draft, const char *name, const DLTensor *value);

/* The first is the one that a loss is on by default. Operators, shapes and this declaration are
 * checked when the model is opened. */
WEFT_API void weft_draft_output(weft_draft *draft, const char *name, DLDataType type, int ndim,
                                const int64_t *shape);

/* The ONNX model so far, for weft_model_options. The draft owns the bytes. At most 2 GiB. */
WEFT_API WEFT_CHECKED weft_status weft_draft_bytes(weft_draft *draft, const void **bytes,
                                                   size_t *count);

/* The same as a file, for weft_train, weft_run or the command. */
WEFT_API WEFT_CHECKED weft_status weft_draft_save(weft_draft *draft, const char *path);

#ifdef __cplusplus
}
#endif

#endif
