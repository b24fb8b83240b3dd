/* From a batch to the memory of a program's inputs. Values are checked and converted by the code
 * that reads them from files. */
#include <string.h>

#include "data/format.h"
#include "ops/training/loss.h"
#include "trainer/model/batch.h"

enum {
    CHECKED_BYTES = 32 << 10 /* at a time, of values that stay where they are */
};

weft_status weft_convert_checked(weft_arena *arena, const char *name, weft_column column,
                                 weft_tensor *view) {
    const weft_shape *shape = &view->shape;
    weft_array_part part = {
        .path = "the tensors passed", .data = view->data, .dtype = view->dtype, .shape = *shape};
    weft_array array = {
        .name = name, .path = part.path, .shape = *shape, .parts = &part, .part_count = 1};
    bool converts = view->dtype != column.dtype || column.normalize;
    bool checks = column.classes || (column.finite && weft_dtype_is_float(column.dtype));
    column.array = &array;
    view->dtype = column.dtype;
    if (weft_shape_count(shape) == 0 || !(converts || checks))
        return NULL;
    int64_t rows = shape->rank ? shape->dims[0] : 1;
    size_t row_bytes = weft_tensor_bytes(view) / (size_t)rows;
    int64_t block = (int64_t)(CHECKED_BYTES / row_bytes) + 1;
    block = converts || block > rows ? rows : block;
    void *out = weft_arena_alloc(arena, block, row_bytes);
    WEFT_TRY_POINTER(out);
    for (int64_t row = 0; row < rows; row += block)
        WEFT_TRY(weft_column_read(&column, row, rows - row < block ? rows - row : block, out));
    view->data = converts ? out : view->data;
    return NULL;
}

/* The last of that name, so that a model's own input "label" is checked as a label too. */
static int input_of(const weft_batch *batch, const weft_port *port) {
    int input = batch->count - 1;
    while (input >= 0 && strcmp(batch->inputs[input].name, port->name) != 0)
        input--;
    return input;
}

/* With micro-batches an input has several ports. `converted` is by input, and starts empty. */
static weft_status convert_all(weft_model *model, const weft_batch *batch,
                               const weft_cached_plan *cached, weft_tensor *converted,
                               bool *is_read) {
    bool has_loss = batch->action != WEFT_ACTION_RUN;
    for (int i = 0; i < cached->program->input_count; i++) {
        const weft_port *port = &cached->program->inputs[i];
        int input = input_of(batch, port);
        if (input < 0 || is_read[input])
            continue;
        weft_column column = {.dtype = port->tensor.dtype, .finite = has_loss};
        if (has_loss && !strcmp(port->name, WEFT_LABEL_NAME))
            weft_expect_labels(&column, model->options.loss == WEFT_LOSS_BCE, cached->classes,
                               model->signature.outputs.items[model->signature.loss_output].name);
        WEFT_TRY(weft_normalize_column(model->normalizations, port->name, &column));
        is_read[input] = true;
        converted[input] = batch->inputs[input].own;
        WEFT_TRY(weft_convert_checked(&model->lent, port->name, column, &converted[input]));
    }
    return NULL;
}

static size_t row_bytes_of(const weft_tensor *tensor) {
    const weft_shape *shape = &tensor->shape;
    return (size_t)weft_shape_span(shape, shape->rank > 0, shape->rank) *
           weft_dtype_size(tensor->dtype);
}

static weft_status gather_rows(weft_model *model, const weft_batch *batch, weft_tensor *rows) {
    weft_comm *comm = model->session.job->comm;
    size_t *sizes, row_bytes = row_bytes_of(rows);
    void *own = rows->data;
    WEFT_TRY_NEW(&model->lent, sizes, weft_comm_size(comm));
    WEFT_TRY_POINTER(rows->data = weft_arena_alloc(&model->lent, batch->samples, row_bytes));
    for (int r = 0; r < weft_comm_size(comm); r++)
        sizes[r] = (size_t)(batch->bounds[r + 1] - batch->bounds[r]) * row_bytes;
    return weft_comm_all_gather(comm, own, rows->data, sizes);
}

weft_status weft_batch_feed(weft_model *model, const weft_batch *batch,
                            const weft_cached_plan *cached, const weft_controls *controls,
                            const void ***memory) {
    weft_job *job = model->session.job;
    const weft_program *program = cached->program;
    weft_tensor *converted;
    bool *is_read;
    WEFT_TRY_NEW(&model->lent, converted, batch->count);
    WEFT_TRY_NEW(&model->lent, is_read, batch->count);
    WEFT_TRY_NEW(&model->lent, *memory, program->input_count);
    WEFT_TRY(weft_job_agree(job, convert_all(model, batch, cached, converted, is_read)));
    for (int i = 0; i < batch->count; i++)
        if (is_read[i] && batch->inputs[i].has_rows && !cached->keeps_rows)
            WEFT_TRY(gather_rows(model, batch, &converted[i]));
    for (int i = 0; i < program->input_count; i++) {
        const weft_port *port = &program->inputs[i];
        int input = input_of(batch, port);
        if (input < 0) {
            (*memory)[i] = weft_control_value(controls, port->name);
        } else if (weft_shape_count(&port->tensor.shape) > 0) {
            bool is_own = cached->keeps_rows && batch->inputs[input].has_rows;
            int64_t first = port->first_row - (is_own ? batch->bounds[weft_job_rank(job)] : 0);
            (*memory)[i] =
                (const char *)converted[input].data + (size_t)first * row_bytes_of(&port->tensor);
        }
    }
    return NULL;
}
