/* Operators of your own: a shape rule, a kernel and its gradient. docs/operators.md has the manual.
 */
#ifndef WEFT_OPERATOR_H
#define WEFT_OPERATOR_H

#include <string.h>

#include "weft/tensors.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Of an operator's inputs, of its outputs, and of its attributes. */
#define WEFT_OPERATOR_LIMIT 32

/* The numbers are ONNX's. */
typedef enum weft_attribute_kind {
    WEFT_ATTRIBUTE_FLOAT = 1,
    WEFT_ATTRIBUTE_INT = 2,
    WEFT_ATTRIBUTE_STRING = 3,
    WEFT_ATTRIBUTE_FLOATS = 6,
    WEFT_ATTRIBUTE_INTS = 7,
} weft_attribute_kind;

/* The value is in the field that its kind names. */
typedef struct weft_attribute {
    const char *name;
    weft_attribute_kind kind;
    float real;
    int64_t integer;
    const char *string;
    const float *reals;
    const int64_t *integers;
    int count;     /* of a list */
    bool required; /* otherwise the value that is registered is the default */
} weft_attribute;

/* What a callback is given, until it returns.
 *
 * Tensors are this rank's share, row-major and in the host's memory, and no output shares memory
 * with another tensor. 16-bit floats arrive as float32. Only `forward` and `backward` get data. */
typedef struct weft_call {
    void *context;                    /* the operator's */
    const weft_attribute *attributes; /* the node's, in the order in which they were registered */
    const DLTensor *inputs;
    DLTensor *outputs;
    int input_count, output_count;

    /* For `backward`, one for each output and each input. Data is NULL for what is not a float, and
     * for an input's gradient that nothing needs. The inputs' gradients start as zeros. */
    const DLTensor *output_gradients, *input_gradients;

    void *state;       /* from `create` */
    bool has_backward; /* `backward` will be given this state, so keep what it needs */
    int threads;       /* that this rank may use */
    size_t size;
} weft_call;

/* Callbacks run on the thread that called weft, and must not call it in turn, except to make their
 * error. Each returns NULL or a weft_operator_error, to which weft adds the node's name. */
typedef struct weft_operator {
    size_t size;
    const char *type; /* an ONNX domain, a dot and a name: "com.example.Snake" */
    int min_inputs, max_inputs, outputs;
    const weft_attribute *attributes; /* all that a node may have */
    int attribute_count;

    /* Bit i: axis 0 of input i counts samples. Setting any promises that so does axis 0 of every
     * output, and that a sample's results depend on no other sample. Each rank then computes only
     * its samples, and the other inputs' gradients are summed over ranks and micro-batches. With 0,
     * every rank computes the whole batch. */
    uint32_t sample_inputs;

    /* Checks the inputs, and sets each output's dtype, ndim and shape, which has room for 12 axes.
     * They start as those of input 0. May be NULL. */
    weft_status (*shape)(const weft_call *call);
    /* Writes all of every output, the same for the same inputs on any rank. */
    weft_status (*forward)(const weft_call *call);
    /* NULL: the operator is refused between a parameter and the loss. */
    weft_status (*backward)(const weft_call *call);

    /* Both may be NULL. Outside the steps, each node gets a state for each shape of batch and
     * each micro-batch, so `backward` finds it as the `forward` of the same samples left it. It is
     * destroyed with the plan for that shape, and no checkpoint holds it. */
    weft_status (*create)(const weft_call *call, void **state);
    void (*destroy)(void *context, void *state);

    void *context;
} weft_operator;

static inline weft_operator weft_operator_defaults(void) {
    weft_operator op;
    memset(&op, 0, sizeof op);
    op.size = sizeof op;
    op.min_inputs = op.max_inputs = op.outputs = 1;
    return op;
}

#define WEFT_OPERATOR weft_operator_defaults()

/* Lets the job's models have nodes of this type. Not collective, but every rank must do it, before
 * a model is opened. All but `context` is copied. */
WEFT_API WEFT_CHECKED weft_status weft_job_add_operator(weft_job *job, const weft_operator *op);

/* A callback's error, formatted as by printf. */
WEFT_API WEFT_CHECKED __attribute__((format(printf, 1, 2))) weft_status
weft_operator_error(const char *format, ...);

#ifdef __cplusplus
}
#endif

#endif
