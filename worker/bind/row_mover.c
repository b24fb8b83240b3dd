/* The host moves rows in plain loops. A device with streams runs its own gather and scatter_rows
 * kernels. Those need their shapes in advance, so each is prepared for the most ids, for half as
 * many, and so on, and a run pads its ids to the next such size. */
#include "worker/bind/row_mover.h"

#include <string.h>

#include "comm/rows/merge.h"
#include "core/carver.h"
#include "ops/ops.h"
#include "worker/run/streams.h"
#include "worker/state.h"

enum {
    MAX_SIZES = 8,
    SMALLEST_SIZE = 64
};

/* A device's kernel, prepared for one number of ids. */
typedef struct sized_kernel {
    weft_executor executor;
    weft_operand operands[3]; /* rows, ids, result */
    int64_t ids;
} sized_kernel;

struct weft_row_mover {
    size_t row_bytes;
    size_t scratch_at; /* for the device's kernel, or the host's sort */

    /* On a device with streams. */
    sized_kernel *sizes; /* largest first */
    int size_count;
    int64_t *pinned_ids;
    size_t ids_at;    /* in scratch: their copy on the device */
    size_t padded_at; /* in scratch, for a spread: a row of zeros, then the own rows */
};

size_t weft_reserve_scratch(weft_executor *executor, size_t bytes) {
    size_t offset = executor->scratch_bytes;
    weft_carver scratch = {NULL, offset};
    weft_carve(&scratch, bytes);
    executor->scratch_bytes = scratch.used;
    return offset;
}

void *weft_scratch_at(const weft_executor *executor, size_t offset) {
    return (char *)executor->scratch + offset;
}

static const weft_worker *worker_of(const weft_executor *executor) {
    return executor->context;
}

/* ---- A device's kernels ---- */

/* `table` is what a gather reads, or what a scatter_rows makes. */
static weft_status prepare_size(const weft_device *device, weft_arena *arena, const weft_op_def *op,
                                const weft_operand *table, int64_t ids, sized_kernel *k) {
    static const weft_axis_attributes first_axis = {0};
    weft_operand rows = {.tensor = table->tensor};
    rows.tensor.shape.dims[0] = k->ids = ids;
    k->operands[0] = op == &weft_op_gather ? *table : rows;
    k->operands[1].tensor = (weft_tensor){NULL, WEFT_I64, WEFT_SHAPE(ids), device->id};
    k->operands[2] = op == &weft_op_gather ? rows : *table;
    k->executor =
        (weft_executor){op, &first_axis, k->operands, k->operands + 2, 2, .output_count = 1};
    return weft_device_attach(device, &k->executor, arena);
}

static weft_status prepare_sizes(weft_executor *executor, weft_arena *arena, const weft_op_def *op,
                                 const weft_operand *table, int64_t most, weft_row_mover *m) {
    const weft_device *device = &worker_of(executor)->device;
    size_t scratch_bytes = 0, id_bytes = (size_t)most * sizeof(int64_t);
    void *pinned;
    WEFT_TRY_NEW(arena, m->sizes, MAX_SIZES);
    for (int64_t ids = most;
         ids && weft_shape_count(&table->tensor.shape) && m->size_count < MAX_SIZES;
         ids = (ids + 1) / 2) {
        sized_kernel *k = &m->sizes[m->size_count++];
        WEFT_TRY(prepare_size(device, arena, op, table, ids, k));
        if (k->executor.scratch_bytes > scratch_bytes)
            scratch_bytes = k->executor.scratch_bytes;
        if (ids <= SMALLEST_SIZE)
            break;
    }
    m->ids_at = weft_reserve_scratch(executor, id_bytes);
    m->scratch_at = weft_reserve_scratch(executor, scratch_bytes);
    WEFT_TRY(device->driver->allocate_pinned(arena, id_bytes, &pinned));
    m->pinned_ids = pinned;
    return NULL;
}

/* The table has `height` rows, and is otherwise like the operand. */
static weft_status new_mover(weft_executor *executor, weft_arena *arena, const weft_op_def *op,
                             const weft_operand *like, int64_t height, int64_t most,
                             weft_row_mover **mover) {
    const weft_tensor *x = &like->tensor;
    int64_t width = weft_shape_span(&x->shape, 1, x->shape.rank);
    weft_operand table = {.tensor = {NULL, x->dtype, WEFT_SHAPE(height, width), x->device}};
    if (op == &weft_op_scatter_rows)
        table = (weft_operand){table.tensor, .capacity = like->capacity, .kind = WEFT_ROWS};
    WEFT_TRY_NEW(arena, *mover, 1);
    (*mover)->row_bytes = (size_t)width * weft_dtype_size(x->dtype);
    return executor->stream ? prepare_sizes(executor, arena, op, &table, most, *mover) : NULL;
}

static sized_kernel *smallest_for(const weft_row_mover *m, int64_t count) {
    sized_kernel *k = &m->sizes[m->size_count - 1];
    while (k->ids < count)
        k--;
    return k;
}

/* Runs on the first `count` pinned ids, which are repeated to fill the kernel's size. */
static weft_status launch(const weft_executor *executor, weft_row_mover *m, int64_t count,
                          void *from, void *to) {
    if (count == 0 || m->size_count == 0)
        return NULL;
    sized_kernel *k = smallest_for(m, count);
    for (int64_t i = count; i < k->ids; i++)
        m->pinned_ids[i] = m->pinned_ids[i - count];
    k->operands[0].tensor.data = from;
    k->operands[1].tensor.data = weft_scratch_at(executor, m->ids_at);
    k->operands[2].tensor.data = to;
    k->executor.scratch = weft_scratch_at(executor, m->scratch_at);
    k->executor.origin = executor->origin;
    WEFT_TRY(weft_streams_copy(worker_of(executor)->streams, k->operands[1].tensor.data,
                               m->pinned_ids, (size_t)k->ids * sizeof(int64_t)));
    return k->executor.kernel->run(&k->executor);
}

static weft_status clear(const weft_executor *executor, void *memory, size_t bytes) {
    return bytes ? worker_of(executor)->device.driver->clear(executor->stream, memory, bytes)
                 : NULL;
}

/* ---- Gather ---- */

weft_status weft_prepare_gather(weft_executor *executor, weft_arena *arena,
                                const weft_operand *like, int64_t height, int64_t most,
                                weft_row_mover **mover) {
    return new_mover(executor, arena, &weft_op_gather, like, height, most, mover);
}

weft_status weft_run_gather(const weft_executor *executor, weft_row_mover *mover, void *from,
                            const int64_t *ids, int64_t count, void *to) {
    size_t row = mover->row_bytes;
    if (executor->stream) {
        memcpy(mover->pinned_ids, ids, (size_t)count * sizeof *ids);
        return launch(executor, mover, count, from, to);
    }
    for (int64_t k = 0; k < count; k++)
        memcpy((char *)to + (size_t)k * row, (char *)from + (size_t)ids[k] * row, row);
    return NULL;
}

/* ---- Scatter ---- */

weft_status weft_prepare_scatter(weft_executor *executor, weft_arena *arena,
                                 const weft_operand *sum, int64_t most, weft_row_mover **mover) {
    WEFT_TRY(new_mover(executor, arena, &weft_op_scatter_rows, sum, sum->tensor.shape.dims[0], most,
                       mover));
    if (!executor->stream)
        (*mover)->scratch_at =
            weft_reserve_scratch(executor, 2 * (size_t)most * sizeof(weft_tagged_id));
    return NULL;
}

static void scatter_on_host(weft_tagged_id *tagged, const char *from, const int64_t *ids,
                            int64_t count, const weft_rows *sum) {
    size_t row = weft_row_bytes(sum);
    int64_t distinct = 0;
    for (int64_t k = 0; k < count; k++)
        tagged[k] = (weft_tagged_id){ids[k], k};
    const weft_tagged_id *sorted = weft_sort_ids(tagged, tagged + count, count, sum->height);
    for (int64_t k = 0; k < count; k++) {
        const char *term = from + (size_t)sorted[k].tag * row;
        if (k && sorted[k].id == sorted[k - 1].id) {
            weft_add_terms(sum->dtype, weft_row(sum, distinct - 1), term, row);
        } else {
            sum->ids[distinct] = sorted[k].id;
            memcpy(weft_row(sum, distinct++), term, row);
        }
    }
    *sum->count = distinct;
}

weft_status weft_run_scatter(const weft_executor *executor, weft_row_mover *mover, void *from,
                             const int64_t *ids, int64_t count, const weft_rows *sum) {
    size_t used = (size_t)count * mover->row_bytes;
    if (!executor->stream) {
        scatter_on_host(weft_scratch_at(executor, mover->scratch_at), from, ids, count, sum);
        return NULL;
    }
    if (!used)
        return clear(executor, sum->count, sizeof *sum->count);
    /* The ids that pad the kernel's size add zeros. */
    size_t padded = (size_t)smallest_for(mover, count)->ids * mover->row_bytes;
    WEFT_TRY(clear(executor, (char *)from + used, padded - used));
    memcpy(mover->pinned_ids, ids, (size_t)count * sizeof *ids);
    return launch(executor, mover, count, from, sum->count);
}

/* ---- Spread: on a device, a gather from a row of zeros and the own rows ---- */

weft_status weft_prepare_spread(weft_executor *executor, weft_arena *arena, const weft_operand *own,
                                const weft_operand *merged, weft_row_mover **mover) {
    int64_t height = 1 + own->capacity;
    WEFT_TRY(weft_prepare_gather(executor, arena, own, height, merged->capacity, mover));
    if (executor->stream)
        (*mover)->padded_at = weft_reserve_scratch(executor, (size_t)height * (*mover)->row_bytes);
    return NULL;
}

weft_status weft_run_spread(const weft_executor *executor, weft_row_mover *mover,
                            const weft_rows *own, const weft_rows *merged) {
    if (!executor->stream) {
        weft_spread_rows(own, merged);
        return NULL;
    }
    char *padded = weft_scratch_at(executor, mover->padded_at);
    size_t row = mover->row_bytes;
    for (int64_t i = 0, next = 0; i < *merged->count; i++)
        mover->pinned_ids[i] = next < *own->count && own->ids[next] == merged->ids[i] ? ++next : 0;
    WEFT_TRY(clear(executor, padded, row));
    WEFT_TRY(weft_streams_copy(worker_of(executor)->streams, padded + row, own->values,
                               (size_t)*own->count * row));
    return launch(executor, mover, *merged->count, padded, merged->values);
}
