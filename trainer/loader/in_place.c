/* Using a caller's tensors where they lie. */
#include "trainer/loader/in_place.h"

#include "data/format.h"
#include "trainer/loader/gpu_tensors.h"
#include "trainer/loader/rows.h"
#include "trainer/loader/tensors.h"
#include "worker/run/device_memory.h"
#include "worker/run/stages.h"

static weft_status check_borrowed(const weft_port_rows *rows) {
    const weft_column *column = &rows->column;
    bool has_rule = column->classes || (column->finite && weft_dtype_is_float(column->dtype));
    return has_rule ? weft_column_read(column, rows->first, rows->end - rows->first, NULL) : NULL;
}

weft_status weft_borrow_inputs(const weft_feed *feed, weft_arena *scratch,
                               const weft_batch *batch) {
    const void **memory;
    WEFT_TRY_NEW(scratch, memory, feed->program->input_count);
    for (int i = 0; i < feed->program->input_count; i++) {
        weft_port_rows rows = weft_rows_for(feed, batch, i);
        memory[i] = weft_rows_borrowable(feed, batch, &rows);
        if (memory[i])
            WEFT_TRY(check_borrowed(&rows));
    }
    weft_program_borrow(feed->program, memory);
    return NULL;
}

/* ---- A caller's tensors in a GPU's memory ---- */

static bool is_on_gpu(const weft_feed *feed, const weft_batch *batch, int port) {
    int input = feed->ports[port].input;
    return input >= 0 && batch->inputs[input].is_on_gpu;
}

static weft_status fetch_input(const weft_feed *feed, weft_arena *scratch,
                               weft_batch_input *input) {
    const weft_array_part *part = input->array->parts;
    weft_tensor view = {(void *)part->data, part->dtype, .shape = part->shape};
    WEFT_TRY(weft_fetch_tensor(feed->program->worker, scratch, &view));
    input->is_on_gpu = false;
    return weft_array_of_tensor(scratch, input->array->name, &view, &input->array);
}

weft_status weft_sort_gpu_inputs(const weft_feed *feed, weft_arena *scratch,
                                 const weft_batch *batch, const void ***on_gpu) {
    for (int i = 0; i < feed->program->input_count; i++) {
        if (!is_on_gpu(feed, batch, i))
            continue;
        weft_batch_input *input = &batch->inputs[feed->ports[i].input];
        const weft_column *column = &feed->ports[i].column;
        if (input->array->parts->dtype != column->dtype || column->dtype == WEFT_BOOL ||
            column->normalize || column->classes || column->probabilities ||
            feed->ports[i].augmenter) {
            WEFT_TRY(fetch_input(feed, scratch, input));
            continue;
        }
        weft_port_rows rows = weft_rows_for(feed, batch, i);
        if (!*on_gpu)
            WEFT_TRY_NEW(scratch, *on_gpu, feed->program->input_count);
        if (rows.column.array)
            (*on_gpu)[i] = input->array->parts->data + (size_t)rows.first * rows.row_bytes;
    }
    return NULL;
}

/* Where the GPU finds anything amiss, the host looks for the value to name. */
weft_status weft_check_gpu_inputs(const weft_feed *feed, weft_arena *scratch,
                                  const weft_batch *batch, const void *const *on_gpu) {
    WEFT_TRY(weft_program_await_upload(feed->program)); /* a refusal gives the tensors back */
    for (int i = 0; i < feed->program->input_count; i++) {
        const weft_column *column = &feed->ports[i].column;
        bool is_finite = true;
        if (on_gpu[i] && column->finite && weft_dtype_is_float(column->dtype))
            WEFT_TRY(weft_program_screen_input(feed->program, i, &is_finite));
        if (is_finite)
            continue;
        if (is_on_gpu(feed, batch, i))
            WEFT_TRY(fetch_input(feed, scratch, &batch->inputs[feed->ports[i].input]));
        weft_port_rows rows = weft_rows_for(feed, batch, i);
        WEFT_TRY(check_borrowed(&rows));
    }
    return NULL;
}
