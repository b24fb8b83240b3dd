/* The list of the portable kernels, and what they share. The kernels themselves are in folders:
 *
 *     elementwise/  functions of each element, fused chains, casts, sums and optimizers
 *     products/     matrix products, convolution and attention
 *     reductions/   reductions, norms, softmax, cross-entropy and pooling
 *     indexing/     data movement, gathers, scatters and selected rows
 *     support/      what their loops are built from
 *
 * The loops of NAME.c that are compiled for both float32 and float64 are in NAME_loops.h. */
#ifndef WEFT_DEVICES_CPU_KERNELS_H
#define WEFT_DEVICES_CPU_KERNELS_H

#include <string.h>

#include "core/inline.h"
#include "core/sizes.h"
#include "devices/kernel.h"
#include "ops/ops.h"

// clang-format off
#define WEFT_CPU_KERNELS(X)                                                                        \
    X(unary) X(unary_grad) X(binary) X(select) X(cast) X(sum) X(random) X(chain)                   \
    X(casting_copy) X(copy) X(reshape) X(broadcast) X(transpose) X(slice) X(pad) X(concat)         \
    X(take_share) X(detach) X(gather) X(scatter)                                                   \
    X(gather_elements) X(scatter_elements) X(prefix_sum) X(arg_sort) X(bit_cast)                   \
    X(bag) X(scatter_rows) X(sum_rows) X(reduce_rows) X(update_rows)                               \
    X(reduce) X(moments) X(arg_reduce)                                                             \
    X(moments_grad) X(batch_norm) X(batch_norm_grad) X(layer_norm) X(layer_norm_grad)              \
    X(joined_norm) X(joined_norm_grad)                                                             \
    X(statistics) X(statistics_grad) X(batch_norm_grad_statistics)                                 \
    X(rms_norm) X(rms_norm_grad) X(attention) X(attention_grad) X(attention_grad_scores)           \
    X(attention_in_views) X(attention_grad_in_views) X(rotary) X(rotary_grad)                      \
    X(softmax) X(softmax_grad) X(cross_entropy) X(cross_entropy_grad)                              \
    X(small_matmul) X(matmul) X(conv) X(conv_grad_input) X(conv_grad_weights)                      \
    X(max_pool) X(max_pool_grad) X(average_pool) X(average_pool_grad)                              \
    X(fault_flag) X(update) X(muon_update) X(running_average) X(weight_average)
// clang-format on

#define WEFT_DECLARE_KERNEL(name) extern const weft_kernel_def weft_cpu_##name;
WEFT_CPU_KERNELS(WEFT_DECLARE_KERNEL)

/* The `supports` of a kernel that does arithmetic. It declines float16, and bfloat16 too unless the
 * kernel `takes_bf16`. */
bool weft_cpu_computes(const weft_executor *executor);

/* Likewise, for a kernel that takes bfloat16 in only some operands: bit i allows it in operand i.
 */
bool weft_cpu_bf16_only_in(const weft_executor *executor, uint32_t inputs, uint32_t outputs);

/* `prepare` reserves all of the scratch space, in equal parts, and a task finds its thread's. */
void weft_cpu_reserve_per_thread(weft_executor *executor, size_t bytes);
void *weft_cpu_thread_scratch(const weft_executor *executor);

/* The same for a kernel whose tiles (support/tile.h) are whole rows of `width` elements: `count`
 * buffers for each thread. Without a bfloat16 operand nothing is reserved, and a buffer is NULL. */
void weft_cpu_reserve_rows(weft_executor *executor, int count, int64_t width);
float *weft_cpu_row_buffer(const weft_executor *executor, int index, int64_t width);

/* Does items [first, end) of a job, which is usually an executor. */
typedef void weft_task(const void *job, int64_t first, int64_t end);

/* Does `count` items, each of about `cost` elements' work, on the executor's threads if that pays.
 * An item's result must not depend on the range that it comes in. */
void weft_cpu_parallel(const weft_executor *executor, weft_task *task, const void *job,
                       int64_t count, int64_t cost);

/* Zeroes an output, unless it is skipped or added to. */
void weft_cpu_clear(const weft_operand *output);

/* Sets the layout of x, which is [N, C, spatial...], to `wanted` if that is blocked by channel, and
 * otherwise to row-major. Returns its shape in memory: [N, C / B, spatial, B]. */
weft_shape weft_cpu_channel_view(weft_operand *x, const weft_layout *wanted);

/* The messages for bad data, which the GPU's kernels share. */
#define WEFT_BAD_ID_MESSAGE "id %lld is out of range for a table of height %lld"
#define WEFT_BAD_BAG_MESSAGE "a bag's offsets, %lld to %lld, do not rise within the %lld ids"
#define WEFT_BAD_DIVISOR_MESSAGE "integer division by zero: element %lld of the divisor is 0"
#define WEFT_BAD_LABEL_MESSAGE                                                                     \
    "a label is %lld, but the classes are 0 to %lld; use %d for a row that should be ignored"

/* Refuses an id that is not from -height to height - 1. */
WEFT_CHECKED weft_status weft_cpu_check_ids(const int64_t *ids, int64_t count, int64_t height);

/* A negative id counts from the end. */
WEFT_INLINE int64_t weft_row_of(int64_t id, int64_t height) {
    return id < 0 ? id + height : id;
}

/* How far ahead a lookup prefetches: enough rows to cover the latency of memory. */
#define WEFT_ROWS_AHEAD 32

/* Prefetches the first few cache lines. The processor's own prefetcher then gets the rest. */
static inline void weft_prefetch_row(const void *row, size_t bytes) {
    for (size_t at = 0; at < bytes && at < 256; at += 64)
        __builtin_prefetch((const char *)row + at);
}

static inline void *weft_in(const weft_executor *executor, int input) {
    return executor->inputs[input].tensor.data;
}

static inline void *weft_out(const weft_executor *executor, int output) {
    return executor->outputs[output].tensor.data;
}

static inline const weft_shape *weft_in_shape(const weft_executor *executor, int input) {
    return &executor->inputs[input].tensor.shape;
}

static inline const weft_shape *weft_out_shape(const weft_executor *executor, int output) {
    return &executor->outputs[output].tensor.shape;
}

static inline weft_dtype weft_in_dtype(const weft_executor *executor, int input) {
    return executor->inputs[input].tensor.dtype;
}

/* The elements that an operand takes in memory, padding included. */
static inline int64_t weft_stored_count(const weft_operand *operand) {
    return (int64_t)(weft_operand_bytes(operand) / weft_dtype_size(operand->tensor.dtype));
}

/* memcpy, but without a call for the common element sizes. */
static inline void weft_copy_element(void *to, const void *from, int64_t size) {
    if (size == 4)
        memcpy(to, from, 4);
    else if (size == 8)
        memcpy(to, from, 8);
    else
        memcpy(to, from, (size_t)size);
}

#endif
