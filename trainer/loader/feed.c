/* Filling a program's inputs. */
#include "trainer/loader/feed.h"

#include <stddef.h>
#include <string.h>

#include "worker/run/upload.h"

static const struct control {
    const char *name;
    size_t offset; /* of 8 bytes */
} control_inputs[] = {
    {WEFT_STEP_INPUT, offsetof(weft_controls, step)},
    {WEFT_LEARNING_RATE_INPUT, offsetof(weft_controls, learning_rate)},
    {WEFT_RANDOM_KEY_INPUT, offsetof(weft_controls, random_key)},
};

static const struct control *find_control(const char *name) {
    for (int i = 0; i < WEFT_COUNT_OF(control_inputs); i++)
        if (!strcmp(name, control_inputs[i].name))
            return &control_inputs[i];
    return NULL;
}

const void *weft_control_value(const weft_controls *controls, const char *name) {
    const struct control *control = find_control(name);
    return control ? (const char *)controls + control->offset : NULL;
}

const char *weft_spanned_array(const char *name) {
    size_t length = strlen(WEFT_SPANS_INPUT);
    return strncmp(name, WEFT_SPANS_INPUT, length) ? NULL : name + length;
}

int64_t weft_batch_count(const weft_batches *batches) {
    return (batches->samples - 1) / batches->batch + 1;
}

int64_t weft_batch_samples(const weft_batches *batches, int64_t index) {
    int64_t left = batches->samples - index * batches->batch;
    return left < batches->batch ? left : batches->batch;
}

/* A stretch of a shuffled order, which the inputs of a batch mostly have in common. */
typedef struct stretch {
    int64_t first, count;
    int64_t rows[4096];
} stretch;

/* Covers as many of the places [first, end) as fit. */
static void move_stretch(stretch *s, const weft_order *order, int64_t first, int64_t end) {
    int64_t count = end - first < WEFT_COUNT_OF(s->rows) ? end - first : WEFT_COUNT_OF(s->rows);
    if (first != s->first || count != s->count)
        weft_order_rows(order, first, count, s->rows);
    s->first = first;
    s->count = count;
}

static bool is_scalar(const weft_port *port, const weft_column *column) {
    return port->tensor.shape.rank == 0 || column->array->shape.rank == 0;
}

static int64_t width_of(const weft_column *column) {
    return weft_shape_span(&column->array->shape, 1, column->array->shape.rank);
}

static int64_t rows_in(const weft_port *port, const weft_column *column) {
    int64_t elements = weft_shape_count(&port->tensor.shape);
    return elements ? elements / width_of(column) : 0;
}

static weft_status fill(const weft_port *port, const weft_column *column, const weft_order *order,
                        int64_t first, stretch *s) {
    char *out = port->tensor.data;
    if (!column->array || weft_shape_count(&port->tensor.shape) == 0)
        return NULL;
    if (is_scalar(port, column)) /* the same for every batch */
        return weft_column_read(column, 0, 1, out);
    first += port->first_row;
    int64_t end = first + rows_in(port, column);
    if (!order->shuffled)
        return weft_column_read(column, first, end - first, out);
    for (; first < end; first += s->count) {
        move_stretch(s, order, first, end);
        WEFT_TRY(weft_column_gather(column, s->rows, s->count, out));
        out += (size_t)(s->count * width_of(column)) * weft_dtype_size(column->dtype);
    }
    return NULL;
}

static weft_status fill_ragged(const weft_batches *batches, const weft_feed *feed, int input,
                               const weft_order *order, int64_t index) {
    const weft_port *port = &feed->program->inputs[input];
    const weft_ragged *ragged = feed->ragged[input];
    int64_t first = index * batches->batch, rows = port->tensor.shape.dims[0];
    int64_t samples = batches->whole ? ragged->samples : weft_batch_samples(batches, index);
    if (rows == 0)
        return NULL;
    if (feed->columns[input].array)
        return weft_ragged_read(ragged, &feed->columns[input], order, first, samples, rows,
                                port->tensor.data);
    weft_ragged_spans(ragged, order, first, port->first_row, rows, port->tensor.data);
    return NULL;
}

typedef struct batch {
    const weft_batches *batches;
    const weft_order *order;
    int64_t index;
} batch;

static const weft_feed *feed_of(const batch *b) {
    bool full = weft_batch_samples(b->batches, b->index) == b->batches->batch;
    return full ? &b->batches->full : &b->batches->last;
}

static weft_status fill_inputs(const batch *b) {
    const weft_feed *feed = feed_of(b);
    stretch s;
    s.first = s.count = 0;
    for (int i = 0; i < feed->program->input_count; i++)
        WEFT_TRY(feed->ragged[i] ? fill_ragged(b->batches, feed, i, b->order, b->index)
                                 : fill(&feed->program->inputs[i], &feed->columns[i], b->order,
                                        b->index * b->batches->batch, &s));
    return NULL;
}

/* A file that has changed may be why a value is bad, so that error comes first. */
static weft_status fill_data(const batch *b) {
    const weft_feed *feed = feed_of(b);
    weft_status filled = fill_inputs(b);
    for (int i = 0; i < feed->program->input_count; i++) {
        const weft_array *array = feed->columns[i].array;
        if (array)
            return filled ? weft_first_error(weft_data_check_unchanged(array->watch), filled)
                          : weft_data_check_when_due(array->watch);
    }
    return filled;
}

static void ask_for_rows(const batch *b) {
    const weft_feed *feed = feed_of(b);
    stretch s;
    s.first = s.count = 0;
    for (int i = 0; i < feed->program->input_count; i++) {
        const weft_port *port = &feed->program->inputs[i];
        const weft_column *column = &feed->columns[i];
        if (!column->array || feed->ragged[i] || is_scalar(port, column))
            continue;
        int64_t first = b->index * b->batches->batch + port->first_row;
        for (int64_t end = first + rows_in(port, column); first < end; first += s.count) {
            move_stretch(&s, b->order, first, end);
            weft_column_read_ahead(column, s.rows, s.count);
        }
    }
}

/* Left to itself, the system waits for each shuffled row in turn, and reads far around it. */
static void read_ahead(const batch *b) {
    weft_disk_watch *disk = b->batches->full.disk;
    if (!b->order->shuffled || !weft_disk_is_in_use(disk, weft_disk_reads()))
        return;
    batch ahead = *b;
    ahead.index += disk->asked_for == b->index + 1;
    for (; ahead.index <= b->index + 1 && ahead.index < weft_batch_count(b->batches); ahead.index++)
        ask_for_rows(&ahead);
    disk->asked_for = ahead.index;
}

static void fill_controls(const weft_feed *feed, const weft_controls *controls) {
    for (int i = 0; i < feed->program->input_count; i++) {
        const weft_port *port = &feed->program->inputs[i];
        const void *value =
            feed->columns[i].array ? NULL : weft_control_value(controls, port->name);
        if (value)
            memcpy(port->tensor.data, value, 8);
    }
}

static bool is_uploaded(const batch *b, const weft_uploaded_batch *ahead) {
    const weft_order *order = &ahead->order;
    return ahead->valid && ahead->index == b->index &&
           order->shuffled == b->order->shuffled && order->key == b->order->key;
}

/* Bad data is left for the step that it belongs to, which will read it again and report it. */
static weft_status upload_ahead(void *context) {
    const batch *b = context;
    const weft_feed *feed = feed_of(b);
    WEFT_TRY(weft_program_await_upload(feed->program));
    weft_status bad_data = fill_data(b);
    if (bad_data) {
        weft_status_free(bad_data);
        return NULL;
    }
    WEFT_TRY(weft_program_upload(feed->program));
    *feed->ahead = (weft_uploaded_batch){true, *b->order, b->index};
    return NULL;
}

static weft_status upload_now(const batch *b) {
    const weft_feed *feed = feed_of(b);
    if (is_uploaded(b, feed->ahead))
        return NULL;
    feed->ahead->valid = false;
    WEFT_TRY(weft_program_await_upload(feed->program));
    WEFT_TRY(fill_data(b));
    return weft_program_upload(feed->program);
}

weft_status weft_run_batch(const weft_batches *batches, const weft_order *order, int64_t index,
                           const weft_controls *controls, const weft_port **outputs) {
    batch b = {batches, order, index}, next = {batches, order, index + 1};
    bool has_next = next.index < weft_batch_count(batches);
    const weft_program *program = feed_of(&b)->program;
    *outputs = program->outputs;
    fill_controls(feed_of(&b), controls);
    weft_profile_begin(program->profile);
    read_ahead(&b);
    WEFT_TRY(upload_now(&b));
    weft_profile_end(program->profile, WEFT_FEEDING);
    WEFT_TRY(weft_program_run_uploaded(program, has_next ? upload_ahead : NULL, &next));
    weft_profile_end(program->profile, WEFT_RUNNING);
    return NULL;
}
