/* Filling a program's inputs. */
#include "trainer/loader/feed.h"

#include <string.h>

#include "data/format.h"
#include "trainer/loader/gpu_tensors.h"
#include "trainer/loader/tensors.h"
#include "worker/run/device_memory.h"
#include "worker/run/stages.h"

/* Less of one input is read before the other readers' threads have woken. */
enum {
    LEAST_SHARED_BYTES = 1 << 19
};

/* The rows of a batch's array that one port takes. */
typedef struct port_rows {
    weft_column column; /* has no array if the port takes no rows */
    int64_t first, end; /* places in the batch's order */
    size_t row_bytes;   /* in the port */
    bool is_scalar;     /* the same for every batch, and not shuffled */
} port_rows;

static port_rows rows_for(const weft_feed *feed, const weft_batch *batch, int index) {
    const weft_port *port = &feed->program->inputs[index];
    const weft_feed_port *from = &feed->ports[index];
    int64_t elements = weft_shape_count(&port->tensor.shape);
    if (from->input < 0 || batch->inputs[from->input].ragged || elements == 0)
        return (port_rows){0};
    const weft_batch_input *input = &batch->inputs[from->input];
    const weft_shape *stored = &input->array->shape;
    int64_t width = weft_shape_span(stored, stored->rank > 0, stored->rank);
    port_rows rows = {from->column, .is_scalar = port->tensor.shape.rank == 0 ||
                                                 stored->rank == 0 || input->is_whole};
    rows.column.array = input->array;
    rows.first = rows.is_scalar ? 0 : batch->first + port->first_row - input->first_row;
    rows.end = rows.first + elements / width;
    rows.row_bytes = (size_t)width * weft_dtype_size(port->tensor.dtype);
    return rows;
}

weft_status weft_feed_check(const weft_feed *feed, const weft_batch_input *inputs) {
    for (int i = 0; i < feed->program->input_count; i++) {
        const weft_feed_port *from = &feed->ports[i];
        bool is_repeated = i > 0 && from[-1].input == from->input && !from[-1].takes_spans;
        if (from->input < 0 || from->takes_spans || is_repeated)
            continue;
        weft_column column = from->column;
        column.array = inputs[from->input].array;
        WEFT_TRY(weft_column_check(&column));
    }
    return NULL;
}

/* A run of a shuffled order, which is worked out once for all the inputs that share it. */
typedef struct shuffled_rows {
    int64_t first, count;
    int64_t rows[4096];
} shuffled_rows;

/* Covers as many of the places [first, end) as fit. */
static void shuffle(shuffled_rows *s, const weft_order *order, int64_t first, int64_t end) {
    int64_t count = end - first < WEFT_COUNT_OF(s->rows) ? end - first : WEFT_COUNT_OF(s->rows);
    if (first != s->first || count != s->count)
        weft_order_rows(order, first, count, s->rows);
    s->first = first;
    s->count = count;
}

static weft_status read_rows(const port_rows *rows, const weft_order *order, shuffled_rows *s,
                             char *out) {
    if (!order->shuffled || rows->is_scalar)
        return weft_column_read(&rows->column, rows->first, rows->end - rows->first, out);
    for (int64_t place = rows->first; place < rows->end; place += s->count) {
        shuffle(s, order, place, rows->end);
        WEFT_TRY(weft_column_gather(&rows->column, s->rows, s->count, out));
        out += (size_t)s->count * rows->row_bytes;
    }
    return NULL;
}

/* Of several bad values, it reports the one that a single reader would. */
static weft_status read_rows_together(const port_rows *rows, const weft_order *order, int readers,
                                      char *out) {
    weft_status statuses[WEFT_MOST_READERS], first = NULL;
    int64_t count = rows->end - rows->first;
#pragma omp parallel for num_threads(readers)
    for (int r = 0; r < readers; r++) {
        port_rows own = *rows;
        shuffled_rows s;
        s.first = s.count = 0;
        own.first = rows->first + count * r / readers;
        own.end = rows->first + count * (r + 1) / readers;
        statuses[r] =
            read_rows(&own, order, &s, out + (size_t)(own.first - rows->first) * rows->row_bytes);
    }
    for (int r = 0; r < readers; r++)
        first = weft_first_error(first, statuses[r]);
    return first;
}

static weft_status read_ragged(const weft_port *port, const weft_feed_port *from,
                               const weft_batch *batch) {
    const weft_ragged *ragged = batch->inputs[from->input].ragged;
    int64_t length = port->tensor.shape.dims[0];
    weft_column column = from->column;
    column.array = ragged->values;
    if (length && from->takes_spans)
        weft_ragged_spans(ragged, &batch->order, batch->first, port->first_row, length,
                          port->tensor.data);
    else if (length)
        return weft_ragged_read(ragged, &column, &batch->order, batch->first, batch->samples,
                                length, port->tensor.data);
    return NULL;
}

/* Where the rows lie in a caller's tensor, if the program can compute on them there; else NULL. */
static const void *borrowable(const weft_feed *feed, const weft_batch *batch,
                              const port_rows *rows) {
    const weft_array *array = rows->column.array;
    if (!feed->on_host || !weft_batch_is_callers(batch) || !array || array->part_count != 1 ||
        array->parts->dtype != rows->column.dtype || rows->column.normalize)
        return NULL;
    return array->parts->data + (size_t)rows->first * rows->row_bytes;
}

static weft_status check_borrowed(const port_rows *rows) {
    const weft_column *column = &rows->column;
    bool has_rule = column->classes || (column->finite && weft_dtype_is_float(column->dtype));
    return has_rule ? weft_column_read(column, rows->first, rows->end - rows->first, NULL) : NULL;
}

static weft_status borrow_rows(const weft_feed *feed, weft_arena *scratch,
                               const weft_batch *batch) {
    const void **memory;
    WEFT_TRY_NEW(scratch, memory, feed->program->input_count);
    for (int i = 0; i < feed->program->input_count; i++) {
        port_rows rows = rows_for(feed, batch, i);
        memory[i] = borrowable(feed, batch, &rows);
        if (memory[i])
            WEFT_TRY(check_borrowed(&rows));
    }
    weft_program_borrow(feed->program, memory);
    return NULL;
}

static weft_status read_inputs(const weft_feed *feed, const weft_batch *batch) {
    shuffled_rows s;
    s.first = s.count = 0;
    for (int i = 0; i < feed->program->input_count; i++) {
        const weft_port *port = &feed->program->inputs[i];
        const weft_feed_port *from = &feed->ports[i];
        port_rows rows = rows_for(feed, batch, i);
        if (from->input >= 0 && batch->inputs[from->input].ragged)
            WEFT_TRY(read_ragged(port, from, batch));
        else if (rows.column.array && !batch->inputs[from->input].is_on_gpu &&
                 !borrowable(feed, batch, &rows))
            WEFT_TRY(
                feed->readers > 1 && weft_tensor_bytes(&port->tensor) >= LEAST_SHARED_BYTES
                    ? read_rows_together(&rows, &batch->order, feed->readers, port->tensor.data)
                    : read_rows(&rows, &batch->order, &s, port->tensor.data));
    }
    return NULL;
}

/* A file that has changed may be why a value is bad, so that error comes first. */
static weft_status read_watched_inputs(const weft_feed *feed, const weft_batch *batch) {
    weft_status status = read_inputs(feed, batch);
    for (int i = 0; i < feed->program->input_count; i++) {
        int input = feed->ports[i].input;
        weft_file_watch *watch = input < 0 ? NULL : batch->inputs[input].array->watch;
        if (watch)
            return status ? weft_first_error(weft_data_check_unchanged(watch), status)
                          : weft_data_check_when_due(watch);
    }
    return status;
}

static void ask_for_rows(const weft_feed *feed, const weft_batch *batch) {
    shuffled_rows s;
    s.first = s.count = 0;
    for (int i = 0; i < feed->program->input_count; i++) {
        port_rows rows = rows_for(feed, batch, i);
        for (int64_t place = rows.first; place < rows.end && !rows.is_scalar; place += s.count) {
            shuffle(&s, &batch->order, place, rows.end);
            weft_column_read_ahead(&rows.column, s.rows, s.count);
        }
    }
    batch->disk->asked_for = batch->index + 1;
}

/* Left to itself, the system waits for each shuffled row in turn, and reads far around it. */
void weft_feed_read_ahead(const weft_feed *feed, const weft_batch *batch,
                          const weft_feed *next_feed, const weft_batch *next) {
    if (!batch->order.shuffled || !weft_disk_is_in_use(batch->disk, weft_disk_reads()))
        return;
    if (batch->disk->asked_for != batch->index + 1)
        ask_for_rows(feed, batch);
    if (next)
        ask_for_rows(next_feed, next);
}

static void write_controls(const weft_feed *feed, const weft_controls *controls) {
    for (int i = 0; i < feed->program->input_count; i++) {
        const weft_port *port = &feed->program->inputs[i];
        if (feed->ports[i].input >= 0)
            continue;
        if (!strcmp(port->name, WEFT_STEP_INPUT))
            *(int64_t *)port->tensor.data = controls->step;
        else if (!strcmp(port->name, WEFT_LEARNING_RATE_INPUT))
            *(double *)port->tensor.data = controls->learning_rate;
        else if (!strcmp(port->name, WEFT_RATE_FACTOR_INPUT))
            *(double *)port->tensor.data = controls->rate_factor;
        else if (!strcmp(port->name, WEFT_PREVIOUS_LOSS_INPUT))
            *(double *)port->tensor.data = 0;
        else
            *(uint64_t *)port->tensor.data = controls->random_key;
    }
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

/* The host converts values and checks their ranges, so it fetches the inputs that need either. The
 * others are noted in `on_gpu`, by port. */
static weft_status sort_gpu_inputs(const weft_feed *feed, weft_arena *scratch,
                                   const weft_batch *batch, const void ***on_gpu) {
    for (int i = 0; i < feed->program->input_count; i++) {
        if (!is_on_gpu(feed, batch, i))
            continue;
        weft_batch_input *input = &batch->inputs[feed->ports[i].input];
        const weft_column *column = &feed->ports[i].column;
        if (input->array->parts->dtype != column->dtype || column->dtype == WEFT_BOOL ||
            column->normalize || column->classes || column->probabilities) {
            WEFT_TRY(fetch_input(feed, scratch, input));
            continue;
        }
        port_rows rows = rows_for(feed, batch, i);
        if (!*on_gpu)
            WEFT_TRY_NEW(scratch, *on_gpu, feed->program->input_count);
        if (rows.column.array)
            (*on_gpu)[i] = input->array->parts->data + (size_t)rows.first * rows.row_bytes;
    }
    return NULL;
}

/* After the upload. Where the GPU finds anything amiss, the host looks for the value to name. */
static weft_status check_gpu_inputs(const weft_feed *feed, weft_arena *scratch,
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
        port_rows rows = rows_for(feed, batch, i);
        WEFT_TRY(check_borrowed(&rows));
    }
    return NULL;
}

/* ---- Feeding ---- */

static bool was_fed_ahead(const weft_feed *feed, const weft_batch *batch) {
    const weft_batch *next = &feed->next;
    return feed->has_next && next->inputs == batch->inputs && next->first == batch->first &&
           next->order.shuffled == batch->order.shuffled && next->order.key == batch->order.key;
}

weft_status weft_feed_batch(weft_feed *feed, weft_arena *scratch, const weft_batch *batch,
                            const weft_controls *controls) {
    const void **on_gpu = NULL;
    bool is_uploaded = was_fed_ahead(feed, batch);
    feed->has_next = false;
    if (is_uploaded)
        return NULL;
    if (feed->on_host && weft_batch_is_callers(batch))
        WEFT_TRY(borrow_rows(feed, scratch, batch));
    WEFT_TRY(weft_program_await_upload(feed->program));
    write_controls(feed, controls);
    WEFT_TRY(sort_gpu_inputs(feed, scratch, batch, &on_gpu));
    WEFT_TRY(read_watched_inputs(feed, batch));
    WEFT_TRY(weft_program_upload(feed->program, on_gpu));
    return on_gpu ? check_gpu_inputs(feed, scratch, batch, on_gpu) : NULL;
}

weft_status weft_feed_ahead(weft_feed *feed, const weft_batch *batch,
                            const weft_controls *controls) {
    WEFT_TRY(weft_program_await_upload(feed->program));
    write_controls(feed, controls);
    feed->next = *batch;
    feed->has_next = weft_passes(read_watched_inputs(feed, batch));
    return feed->has_next ? weft_program_upload(feed->program, NULL) : NULL;
}
