/* Reading a rank's rows of a batch, in the batch's order, into a program's inputs. */
#include "trainer/loader/rows.h"

#include "data/format.h"

enum {
    LEAST_SHARED_BYTES = 1 << 19 /* of one input; less is read before the threads have woken */
};

weft_port_rows weft_rows_for(const weft_feed *feed, const weft_batch *batch, int index) {
    const weft_port *port = &feed->program->inputs[index];
    const weft_feed_port *from = &feed->ports[index];
    int64_t elements = weft_shape_count(&port->tensor.shape);
    if (from->input < 0 || batch->inputs[from->input].ragged || elements == 0)
        return (weft_port_rows){0};
    const weft_batch_input *input = &batch->inputs[from->input];
    const weft_shape *stored = &input->array->shape;
    int64_t width = weft_shape_span(stored, stored->rank > 0, stored->rank);
    weft_port_rows rows = {from->column, .is_scalar = port->tensor.shape.rank == 0 ||
                                                      stored->rank == 0 || input->is_whole};
    rows.column.array = input->array;
    rows.augmenter = from->augmenter;
    rows.place = port->first_row;
    rows.first = rows.is_scalar ? 0 : batch->first + port->first_row - input->first_row;
    rows.end = rows.first + elements / width;
    rows.row_bytes = (size_t)width * weft_dtype_size(port->tensor.dtype);
    return rows;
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

static weft_status read_rows(const weft_port_rows *rows, const weft_order *order, shuffled_rows *s,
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

static weft_status read_and_augment(const weft_port_rows *rows, const weft_order *order,
                                    uint64_t step_key, int reader, shuffled_rows *s, char *out) {
    WEFT_TRY(read_rows(rows, order, s, out));
    if (rows->augmenter)
        weft_augment(rows->augmenter, reader, step_key, rows->place, rows->end - rows->first, out);
    return NULL;
}

/* Of several bad values, it reports the one that a single reader would. */
static weft_status read_rows_together(const weft_port_rows *rows, const weft_order *order,
                                      uint64_t step_key, int readers, char *out) {
    weft_status statuses[WEFT_MOST_READERS], first = NULL;
    int64_t count = rows->end - rows->first;
#pragma omp parallel for num_threads(readers)
    for (int r = 0; r < readers; r++) {
        weft_port_rows own = *rows;
        shuffled_rows s;
        s.first = s.count = 0;
        own.first = rows->first + count * r / readers;
        own.end = rows->first + count * (r + 1) / readers;
        own.place += own.first - rows->first;
        statuses[r] = read_and_augment(&own, order, step_key, r, &s,
                                       out + (size_t)(own.first - rows->first) * rows->row_bytes);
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

const void *weft_rows_borrowable(const weft_feed *feed, const weft_batch *batch,
                                 const weft_port_rows *rows) {
    const weft_array *array = rows->column.array;
    if (!feed->on_host || !weft_batch_is_callers(batch) || !array || array->part_count != 1 ||
        array->parts->dtype != rows->column.dtype || rows->column.normalize || rows->augmenter)
        return NULL;
    return array->parts->data + (size_t)rows->first * rows->row_bytes;
}

static weft_status read_inputs(const weft_feed *feed, const weft_batch *batch, uint64_t step_key) {
    shuffled_rows s;
    s.first = s.count = 0;
    for (int i = 0; i < feed->program->input_count; i++) {
        const weft_port *port = &feed->program->inputs[i];
        const weft_feed_port *from = &feed->ports[i];
        weft_port_rows rows = weft_rows_for(feed, batch, i);
        if (from->input >= 0 && batch->inputs[from->input].ragged)
            WEFT_TRY(read_ragged(port, from, batch));
        else if (rows.column.array && !batch->inputs[from->input].is_on_gpu &&
                 !weft_rows_borrowable(feed, batch, &rows))
            WEFT_TRY(
                feed->readers > 1 && weft_tensor_bytes(&port->tensor) >= LEAST_SHARED_BYTES
                    ? read_rows_together(&rows, &batch->order, step_key, feed->readers,
                                         port->tensor.data)
                    : read_and_augment(&rows, &batch->order, step_key, 0, &s, port->tensor.data));
    }
    return NULL;
}

/* A file that has changed may be why a value is bad, so that error comes first. */
weft_status weft_rows_read(const weft_feed *feed, const weft_batch *batch, uint64_t step_key) {
    weft_status status = read_inputs(feed, batch, step_key);
    for (int i = 0; i < feed->program->input_count; i++) {
        int input = feed->ports[i].input;
        weft_file_watch *watch = input < 0 ? NULL : batch->inputs[input].array->watch;
        if (watch)
            return status ? weft_first_error(weft_data_check_unchanged(watch), status)
                          : weft_data_check_when_due(watch);
    }
    return status;
}

void weft_rows_ask_for(const weft_feed *feed, const weft_batch *batch) {
    shuffled_rows s;
    s.first = s.count = 0;
    for (int i = 0; i < feed->program->input_count; i++) {
        weft_port_rows rows = weft_rows_for(feed, batch, i);
        for (int64_t place = rows.first; place < rows.end && !rows.is_scalar; place += s.count) {
            shuffle(&s, &batch->order, place, rows.end);
            weft_column_read_ahead(&rows.column, s.rows, s.count);
        }
    }
    batch->disk->asked_for = batch->index + 1;
}
