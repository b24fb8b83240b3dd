/* A batch norm's arithmetic for each channel. It is too little to share among threads. */
#include "devices/cpu/support/statistics.h"
#include "devices/cpu/kernels.h"

static weft_status for_channels(const weft_executor *executor, double epsilon,
                                void (*compute)(const weft_channel_vectors *, int64_t)) {
    weft_channel_vectors vectors = weft_channel_vectors_of(executor, epsilon);
    for (int64_t c = 0; c < vectors.channels; c++)
        compute(&vectors, c);
    return NULL;
}

static weft_status run_statistics(weft_executor *executor) {
    return for_channels(executor, 0, weft_statistics_at);
}

static weft_status run_statistics_grad(weft_executor *executor) {
    return for_channels(executor, 0, weft_statistics_grad_at);
}

static weft_status run_batch_norm_grad_statistics(weft_executor *executor) {
    return for_channels(executor, ((const weft_norm_attributes *)executor->attributes)->epsilon,
                        weft_batch_norm_grad_statistics_at);
}

#define KERNEL(name)                                                                               \
    { .op = &weft_op_##name, .supports = weft_cpu_computes, .run = run_##name }

const weft_kernel_def weft_cpu_statistics = KERNEL(statistics);
const weft_kernel_def weft_cpu_statistics_grad = KERNEL(statistics_grad);
const weft_kernel_def weft_cpu_batch_norm_grad_statistics = KERNEL(batch_norm_grad_statistics);
