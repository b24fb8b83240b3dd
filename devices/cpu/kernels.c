/* What the portable kernels share. */
#include "devices/cpu/kernels.h"

#include <omp.h>

#include "devices/widen.h"

enum {
    /* A job of fewer elements takes less time than waking the other threads. */
    PARALLEL_WORK = 1 << 15,
    /* Long ranges are cut at multiples of this, so that threads share no cache line or vector. */
    GRAIN = 64,
    CACHE_LINE = 64,
};

bool weft_cpu_computes(const weft_executor *executor) {
    for (int i = 0; i < executor->input_count; i++) {
        weft_dtype dtype = weft_in_dtype(executor, i);
        if (dtype == WEFT_F16 || (dtype == WEFT_BF16 && !executor->kernel->takes_bf16))
            return false;
    }
    return true;
}

bool weft_cpu_bf16_only_in(const weft_executor *executor, uint32_t inputs, uint32_t outputs) {
    for (int i = 0; i < executor->input_count; i++)
        if (weft_in_dtype(executor, i) == WEFT_BF16 && !(inputs >> i & 1))
            return false;
    for (int i = 0; i < executor->output_count; i++)
        if (executor->outputs[i].tensor.dtype == WEFT_BF16 && !(outputs >> i & 1))
            return false;
    return weft_cpu_computes(executor);
}

void weft_cpu_reserve_per_thread(weft_executor *executor, size_t bytes) {
    executor->scratch_bytes = (bytes + -bytes % CACHE_LINE) * (size_t)executor->threads;
}

void *weft_cpu_thread_scratch(const weft_executor *executor) {
    size_t each = executor->scratch_bytes / (size_t)executor->threads;
    /* A task that runs on the calling thread may find itself inside the caller's own team. */
    size_t thread = (size_t)(omp_get_thread_num() % executor->threads);
    return each ? (char *)executor->scratch + each * thread : NULL;
}

void weft_cpu_reserve_rows(weft_executor *executor, int count, int64_t width) {
    if (weft_has_bf16_operand(executor))
        weft_cpu_reserve_per_thread(executor, (size_t)(count * width) * sizeof(float));
}

float *weft_cpu_row_buffer(const weft_executor *executor, int index, int64_t width) {
    float *buffers = weft_cpu_thread_scratch(executor);
    return buffers ? buffers + index * width : NULL;
}

void weft_cpu_parallel(const weft_executor *executor, weft_task *task, const void *job,
                       int64_t count, int64_t cost) {
    if (count == 0)
        return;
    if (executor->threads <= 1 || count == 1 || (double)count * (double)cost < PARALLEL_WORK) {
        task(job, 0, count);
        return;
    }
    int64_t grain = count >= GRAIN * GRAIN ? GRAIN : 1, grains = weft_divide_up(count, grain);
#pragma omp parallel num_threads(executor->threads)
    {
        int64_t thread = omp_get_thread_num(), threads = omp_get_num_threads();
        int64_t first = grains * thread / threads * grain;
        int64_t end = weft_least(grains * (thread + 1) / threads * grain, count);
        if (first < end)
            task(job, first, end);
    }
}

void weft_cpu_clear(const weft_operand *output) {
    size_t bytes = weft_operand_bytes(output);
    if (bytes && output->request != WEFT_SKIP && output->request != WEFT_ADD_TO)
        memset(output->tensor.data, 0, bytes);
}

weft_shape weft_cpu_channel_view(weft_operand *x, const weft_layout *wanted) {
    const weft_shape *shape = &x->tensor.shape;
    x->layout = wanted && wanted->channel_block ? wanted : NULL;
    int64_t block = x->layout ? x->layout->channel_block : 1;
    return WEFT_SHAPE(shape->dims[0], shape->dims[1] / block,
                      weft_shape_span(shape, 2, shape->rank), block);
}

weft_status weft_cpu_check_ids(const int64_t *ids, int64_t count, int64_t height) {
    for (int64_t k = 0; k < count; k++)
        if (ids[k] < -height || ids[k] >= height)
            return weft_refuse(WEFT_BAD_ID_MESSAGE, (long long)ids[k], (long long)height);
    return NULL;
}
