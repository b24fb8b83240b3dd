/* What weft's own convolutions share: per_tap_f32.c, winograd.c and per_tap_bf16.c.
 *
 * They are in this back end because they use oneDNN's layouts. The float32 ones keep weights in
 * panels of WEFT_PANEL filters, as [O / WEFT_PANEL, taps, C, WEFT_PANEL]. A product reads a panel
 * from end to end, and all three passes take that one layout, so it is never converted. */
#ifndef WEFT_DEVICES_ONEDNN_CONV_COMMON_H
#define WEFT_DEVICES_ONEDNN_CONV_COMMON_H

#include "devices/cpu/products/microkernels.h"
#include "devices/onednn/kernels.h"

#define WEFT_PANEL INT64_C(32)
/* The floats of a cache line. Strides in scratch space are padded by one line, so that the rows of
 * a matrix fall into different sets of the cache. */
#define WEFT_LINE INT64_C(16)

/* The operands of any of the three passes. Two of them are its inputs. */
typedef struct weft_conv_roles {
    weft_operand *x, *y, *weights;
} weft_conv_roles;

static inline weft_conv_roles weft_conv_roles_of(const weft_executor *executor) {
    weft_operand *inputs = executor->inputs, *output = executor->outputs;
    if (executor->op == &weft_op_conv)
        return (weft_conv_roles){&inputs[0], output, &inputs[1]};
    if (executor->op == &weft_op_conv_grad_input)
        return (weft_conv_roles){output, &inputs[0], &inputs[1]};
    return (weft_conv_roles){&inputs[0], &inputs[1], output};
}

/* Gives the weights their layout. */
WEFT_CHECKED weft_status weft_conv_set_panels(const weft_executor *executor, weft_arena *arena);

/* Does items [first, end) of a convolution, with scratch space that no other thread uses. */
typedef void weft_conv_task(const weft_executor *executor, float *scratch, int64_t first,
                            int64_t end);

/* Each thread gets a range of the items, and `own` floats from the end of the scratch space. */
void weft_conv_parallel(const weft_executor *executor, weft_conv_task *task, int64_t count,
                        int64_t own);

/* Sums each column, for a bias's gradient. */
void weft_conv_sum_rows(weft_matrix matrix, int64_t rows, int64_t columns, float *sums, bool adds);

/* A kernel, in a file that has a `supports` and a `prepare` for all three passes. */
#define WEFT_OWN_CONV(name, ...)                                                                   \
    {                                                                                              \
        .op = &weft_op_##name, .takes_layouts = true, .supports = supports, .prepare = prepare,    \
        __VA_ARGS__                                                                                \
    }

#endif
