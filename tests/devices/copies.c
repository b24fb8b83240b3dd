/* Copies operands to a device and back. */
#include "tests/devices/copies.h"

#include <string.h>

typedef struct mirror {
    void **pointer; /* in the executor */
    void *host, *pinned, *device;
    size_t bytes;
} mirror;

typedef struct trip {
    const weft_device *device;
    weft_arena arena;
    mirror *mirrors;
    int count;
} trip;

static weft_status copy(const trip *t, void *to, const void *from, size_t bytes) {
    weft_copy_runs runs = {to, from, bytes, 1, 0, 0};
    return bytes ? t->device->driver->copy(t->device->stream, &runs) : NULL;
}

/* An output in place shares its input's copy. */
static weft_status upload(trip *t, void **pointer, size_t bytes) {
    mirror made = {pointer, *pointer, .bytes = bytes};
    for (const mirror *other = t->mirrors; other < t->mirrors + t->count; other++)
        if (other->host == made.host)
            made = (mirror){pointer, made.host, NULL, other->device, 0};
    if (made.host && !made.device) {
        WEFT_TRY(t->device->allocate(&t->arena, bytes, &made.device));
        WEFT_TRY(t->device->driver->allocate_pinned(&t->arena, bytes, &made.pinned));
        WEFT_TRY(copy(t, made.device, memcpy(made.pinned, made.host, bytes), bytes));
    }
    *pointer = made.device;
    if (made.host)
        WEFT_TRY_APPEND(&t->arena, t->mirrors, t->count, made);
    return NULL;
}

static weft_status download(trip *t) {
    const weft_driver *driver = t->device->driver;
    weft_event *event;
    for (const mirror *x = t->mirrors; x < t->mirrors + t->count; x++)
        WEFT_TRY(copy(t, x->pinned, x->device, x->bytes));
    WEFT_TRY(driver->new_event(&t->arena, &event));
    WEFT_TRY(driver->record(t->device->stream, event));
    for (bool reached = false; !reached;)
        WEFT_TRY(driver->reached(event, &reached));
    for (const mirror *x = t->mirrors; x < t->mirrors + t->count; x++)
        if (x->bytes)
            memcpy(x->host, x->pinned, x->bytes);
    return driver->take_fault(t->device->driver_context);
}

static weft_status make_trip(trip *t, weft_executor *const *executors, int count) {
    for (int n = 0; n < count; n++) {
        weft_executor *e = executors[n];
        for (int i = 0; i < e->input_count + e->output_count; i++) {
            weft_operand *x = i < e->input_count ? &e->inputs[i] : &e->outputs[i - e->input_count];
            WEFT_TRY(upload(t, &x->tensor.data, weft_operand_bytes(x)));
        }
        WEFT_TRY(upload(t, &e->scratch, e->scratch_bytes));
    }
    const weft_kernel_def *kernel = executors[0]->kernel;
    WEFT_TRY(count > 1 ? kernel->run_many(executors, count) : kernel->run(executors[0]));
    return download(t);
}

weft_status run_on_copies(const weft_device *device, weft_executor *const *executors, int count) {
    trip t = {.device = device};
    weft_status status = make_trip(&t, executors, count);
    for (int i = 0; i < t.count; i++)
        *t.mirrors[i].pointer = t.mirrors[i].host;
    weft_arena_release(&t.arena);
    return status;
}
