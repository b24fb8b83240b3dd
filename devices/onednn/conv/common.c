/* What weft's own convolutions share. */
#include "devices/onednn/conv/common.h"

#include "core/vectorized.h"

weft_status weft_conv_set_panels(const weft_executor *executor, weft_arena *arena) {
    static const dnnl_format_tag_t by_rank[] = {[3] = dnnl_Acb32a, dnnl_Acdb32a, dnnl_Acdeb32a};
    weft_operand *weights = weft_conv_roles_of(executor).weights;
    const weft_shape *shape = &weights->tensor.shape;
    weft_onednn_format format = weft_onednn_tagged(arena, shape, by_rank[shape->rank]);
    WEFT_TRY_POINTER(format);
    return weft_onednn_set_layout(executor->context, weights, format);
}

void weft_conv_parallel(const weft_executor *executor, weft_conv_task *task, int64_t count,
                        int64_t own) {
    int threads = executor->threads;
    float *end = (float *)executor->scratch + executor->scratch_bytes / sizeof(float);
#pragma omp parallel for num_threads(threads)
    for (int i = 0; i < threads; i++)
        task(executor, end - (i + 1) * own, count * i / threads, count * (i + 1) / threads);
}

WEFT_VECTORIZED static void sum_panel(const float *from, int64_t stride, int64_t rows,
                                      int64_t columns, float *sums, bool adds) {
    float total[WEFT_PANEL] = {0};
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < columns; i++)
            total[i] += from[row * stride + i];
    for (int64_t i = 0; i < columns; i++)
        sums[i] = adds ? sums[i] + total[i] : total[i];
}

void weft_conv_sum_rows(weft_matrix matrix, int64_t rows, int64_t columns, float *sums, bool adds) {
    for (int64_t first = 0; first < columns; first += WEFT_PANEL)
        sum_panel((const float *)matrix.data + first, matrix.stride, rows,
                  weft_least(WEFT_PANEL, columns - first), sums + first, adds);
}
