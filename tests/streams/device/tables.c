#include "tests/streams/device/tables.h"

#include "devices/cpu/kernels.h"
#include "ops/exchange.h"
#include "ops/fused/tables.h"

static weft_status run_gather_share(weft_executor *executor) {
    const weft_gather_share_attributes *share = executor->attributes;
    const int64_t *ids = weft_in(executor, 1);
    int64_t count = weft_shape_count(weft_in_shape(executor, 1));
    size_t bytes = weft_operand_bytes(executor->outputs) / (size_t)count;
    WEFT_TRY(weft_cpu_check_ids(ids, count, share->height));
    memset(weft_out(executor, 0), 0, (size_t)count * bytes);
    for (int64_t k = 0; k < count; k++) {
        int64_t row = weft_row_of(ids[k], share->height) - share->first;
        if (row >= 0 && row < weft_in_shape(executor, 0)->dims[0])
            memcpy((char *)weft_out(executor, 0) + (size_t)k * bytes,
                   (char *)weft_in(executor, 0) + (size_t)row * bytes, bytes);
    }
    return NULL;
}

const weft_kernel_def test_gather_share = {.op = &weft_op_gather_share, .run = run_gather_share};

static weft_status run_take_rows(weft_executor *executor) {
    weft_rows from = weft_operand_rows(executor->inputs), to = weft_operand_rows(executor->outputs);
    int64_t first =
        ((const weft_take_share_attributes *)executor->attributes)->share.offset / to.width;
    *to.count = 0;
    for (int64_t k = 0; k < *from.count; k++) {
        if (from.ids[k] < first || from.ids[k] >= first + to.height)
            continue;
        to.ids[*to.count] = from.ids[k] - first;
        memcpy(weft_row(&to, (*to.count)++), weft_row(&from, k), weft_row_bytes(&to));
    }
    return NULL;
}

const weft_kernel_def test_take_rows = {
    .op = &weft_op_take_share, .on_rows = true, .run = run_take_rows};
