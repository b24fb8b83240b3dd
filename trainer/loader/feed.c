/* Filling a program's inputs. */
#include "trainer/loader/feed.h"

#include <string.h>

#include "trainer/loader/in_place.h"
#include "trainer/loader/rows.h"
#include "worker/run/device_memory.h"
#include "worker/run/stages.h"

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

/* Left to itself, the system waits for each shuffled row in turn, and reads far around it. */
void weft_feed_read_ahead(const weft_feed *feed, const weft_batch *batch,
                          const weft_feed *next_feed, const weft_batch *next) {
    if (!batch->order.shuffled || !weft_disk_is_in_use(batch->disk, weft_disk_reads()))
        return;
    if (batch->disk->asked_for != batch->index + 1)
        weft_rows_ask_for(feed, batch);
    if (next)
        weft_rows_ask_for(next_feed, next);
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

/* After a failed step, what was fed ahead is for a step that does not come next. */
static bool was_fed_ahead(const weft_feed *feed, const weft_batch *batch,
                          const weft_controls *controls) {
    const weft_batch *next = &feed->next;
    return feed->has_next && feed->next_key == controls->random_key &&
           next->inputs == batch->inputs && next->first == batch->first &&
           next->order.shuffled == batch->order.shuffled && next->order.key == batch->order.key;
}

weft_status weft_feed_batch(weft_feed *feed, weft_arena *scratch, const weft_batch *batch,
                            const weft_controls *controls) {
    const void **on_gpu = NULL;
    bool is_uploaded = was_fed_ahead(feed, batch, controls);
    feed->has_next = false;
    if (is_uploaded)
        return NULL;
    if (feed->on_host && weft_batch_is_callers(batch))
        WEFT_TRY(weft_borrow_inputs(feed, scratch, batch));
    WEFT_TRY(weft_program_await_upload(feed->program));
    write_controls(feed, controls);
    WEFT_TRY(weft_sort_gpu_inputs(feed, scratch, batch, &on_gpu));
    WEFT_TRY(weft_rows_read(feed, batch, controls->random_key));
    WEFT_TRY(weft_program_upload(feed->program, on_gpu));
    return on_gpu ? weft_check_gpu_inputs(feed, scratch, batch, on_gpu) : NULL;
}

weft_status weft_feed_ahead(weft_feed *feed, const weft_batch *batch,
                            const weft_controls *controls) {
    WEFT_TRY(weft_program_await_upload(feed->program));
    write_controls(feed, controls);
    feed->next = *batch;
    feed->next_key = controls->random_key;
    feed->has_next = weft_passes(weft_rows_read(feed, batch, controls->random_key));
    return feed->has_next ? weft_program_upload(feed->program, NULL) : NULL;
}
