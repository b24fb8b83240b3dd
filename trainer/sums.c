/* Checking the terms, and running the portable kernels of a step's sums on them. */
#include "trainer/sums.h"

#include <inttypes.h>
#include <string.h>

#include "comm/rows/merge.h"
#include "core/fingerprint.h"
#include "core/sizes.h"
#include "devices/cpu/cpu.h"
#include "ops/elementwise.h"
#include "ops/rows.h"
#include "trainer/dlpack.h"

typedef struct adder {
    weft_arena arena;
    weft_device device;
    weft_tensor values, ids; /* the sum's */
    weft_shape whole;        /* its shape, were it dense */
    bool selects;
    bool in_flight; /* the transport may be at work in the arena */
} adder;

static weft_status describe_table(const weft_term *term, const weft_tensor *values,
                                  const weft_tensor *ids, weft_shape *whole) {
    if (values->dtype != WEFT_F32 && values->dtype != WEFT_F64)
        return weft_refuse("selected rows are float32 or float64, not %s",
                           weft_dtype_name(values->dtype));
    if (ids->dtype != WEFT_I64 || ids->shape.rank != 1 || values->shape.rank == 0 ||
        ids->shape.dims[0] != values->shape.dims[0])
        return weft_refuse("its ids are %s %s, but must be int64, one for each row of %s",
                           weft_dtype_name(ids->dtype), WEFT_SHAPE_TEXT(&ids->shape),
                           WEFT_SHAPE_TEXT(&values->shape));
    *whole = values->shape;
    whole->dims[0] = term->height;
    return weft_shape_check(whole);
}

static weft_status start(adder *a, const weft_term *sum) {
    if (!sum)
        return weft_refuse("it is NULL");
    WEFT_TRY(weft_cpu_device_open(&a->arena, 1, true, &a->device));
    WEFT_TRY(weft_dlpack_in_place(&sum->values, &a->values));
    a->whole = a->values.shape;
    a->selects = sum->height != 0;
    if (a->values.dtype == WEFT_BOOL)
        return weft_refuse("booleans cannot be added");
    if (!a->selects)
        return NULL;
    WEFT_TRY(weft_dlpack_in_place(&sum->ids, &a->ids));
    return describe_table(sum, &a->values, &a->ids, &a->whole);
}

static weft_status new_rows(adder *a, int64_t most, weft_operand *rows) {
    *rows = (weft_operand){.tensor = {.dtype = a->values.dtype, .shape = a->whole},
                           .kind = WEFT_ROWS,
                           .capacity = weft_least(most, a->whole.dims[0])};
    return a->device.allocate(&a->arena, weft_operand_bytes(rows), &rows->tensor.data);
}

static weft_status apply(adder *a, const weft_op_def *op, weft_operand *inputs, int count,
                         weft_operand *output) {
    weft_executor executor = {
        .op = op, .inputs = inputs, .outputs = output, .input_count = count, .output_count = 1};
    if (count == 0 || weft_shape_count(&output->tensor.shape) == 0)
        return NULL;
    WEFT_TRY(weft_device_attach(&a->device, &executor, &a->arena));
    WEFT_TRY(a->device.allocate(&a->arena, executor.scratch_bytes, &executor.scratch));
    return executor.kernel->run(&executor);
}

static weft_status check_like_sum(const adder *a, weft_dtype dtype, const weft_shape *shape) {
    if (dtype == a->values.dtype && weft_shape_equal(shape, &a->whole))
        return NULL;
    return weft_refuse("it stands for %s %s, but the sum for %s %s", weft_dtype_name(dtype),
                       WEFT_SHAPE_TEXT(shape), weft_dtype_name(a->values.dtype),
                       WEFT_SHAPE_TEXT(&a->whole));
}

/* Sorts them, and adds up those of one id. */
static weft_status take_rows(adder *a, const weft_term *term, weft_operand *rows) {
    weft_operand given[2] = {0};
    weft_shape whole;
    WEFT_TRY(weft_dlpack_read(&a->arena, &term->values, &given[0].tensor));
    WEFT_TRY(weft_dlpack_read(&a->arena, &term->ids, &given[1].tensor));
    WEFT_TRY(describe_table(term, &given[0].tensor, &given[1].tensor, &whole));
    WEFT_TRY(check_like_sum(a, given[0].tensor.dtype, &whole));
    const int64_t *ids = given[1].tensor.data, count = given[1].tensor.shape.dims[0];
    for (int64_t i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= term->height)
            return weft_refuse("it has the id %" PRId64 ", but the table has rows 0 to %" PRId64,
                               ids[i], term->height - 1);
    WEFT_TRY(new_rows(a, count, rows));
    return count ? apply(a, &weft_op_scatter_rows, given, 2, rows) : NULL;
}

/* Leaves the data of an empty one NULL. */
static weft_status take_dense(adder *a, const weft_term *term, weft_operand *dense) {
    weft_tensor *x = &dense->tensor;
    WEFT_TRY(weft_dlpack_read(&a->arena, &term->values, x));
    if (!x->data)
        return NULL;
    return a->selects ? weft_refuse("it is dense, so the sum must be too")
                      : check_like_sum(a, x->dtype, &x->shape);
}

static weft_status check_room(const adder *a, const weft_rows *found, int64_t *rows) {
    *rows = *found->count;
    if (*rows <= a->ids.shape.dims[0])
        return NULL;
    return weft_refuse("the sum has %" PRId64 " rows, but room for %" PRId64, *rows,
                       a->ids.shape.dims[0]);
}

static void give_rows(const adder *a, const weft_rows *found) {
    size_t count = (size_t)*found->count;
    if (count == 0 || found->width == 0)
        return;
    memcpy(a->ids.data, found->ids, count * sizeof *found->ids);
    memcpy(a->values.data, found->values, count * weft_row_bytes(found));
}

static weft_status sum_to_rows(adder *a, weft_operand *terms, int count, int64_t *rows) {
    weft_operand sum;
    int64_t most = 0;
    for (int i = 0; i < count; i++)
        most += terms[i].capacity;
    WEFT_TRY(new_rows(a, most, &sum));
    WEFT_TRY(apply(a, &weft_op_sum, terms, count, &sum));
    weft_rows found = weft_operand_rows(&sum);
    WEFT_TRY(check_room(a, &found, rows));
    give_rows(a, &found);
    return NULL;
}

/* The kernels may overwrite their first dense term, and need one. `terms` has room for one more. */
static weft_status sum_to_dense(adder *a, weft_operand *terms, int count) {
    weft_operand sum = {.tensor = a->values};
    size_t bytes = weft_tensor_bytes(&a->values);
    uintptr_t at = (uintptr_t)a->values.data;
    bool has_dense = false, in_place = false;
    for (int i = 0; i < count; i++) {
        void **data = &terms[i].tensor.data;
        has_dense |= terms[i].kind == WEFT_DENSE;
        if (*data == a->values.data && !in_place) {
            terms[i] = terms[0];
            terms[0] = sum;
            in_place = true;
        } else if (terms[i].kind == WEFT_DENSE && (uintptr_t)*data < at + bytes &&
                   at < (uintptr_t)*data + bytes) {
            WEFT_TRY_POINTER(*data = weft_arena_copy(&a->arena, *data, 1, bytes));
        }
    }
    if (!has_dense && bytes) {
        memset(a->values.data, 0, bytes);
        terms[count++] = sum;
    }
    return apply(a, &weft_op_sum, terms, count, &sum);
}

static weft_status sum_terms(adder *a, const weft_term *terms, int count, const weft_term *sum,
                             int64_t *rows) {
    weft_operand *taken;
    int kept = 0;
    WEFT_TRY(weft_within(start(a, sum), "the sum"));
    WEFT_TRY_NEW(&a->arena, taken, (int64_t)count + 1);
    for (int i = 0; i < count; i++) {
        WEFT_TRY(weft_within((terms[i].height ? take_rows : take_dense)(a, &terms[i], &taken[kept]),
                             "term %d", i));
        kept += taken[kept].tensor.data != NULL;
    }
    return a->selects ? sum_to_rows(a, taken, kept, rows) : sum_to_dense(a, taken, kept);
}

weft_status weft_sum_locally(const weft_term *terms, int count, const weft_term *sum,
                             int64_t *rows) {
    adder a = {0};
    weft_status status = sum_terms(&a, terms, count, sum, rows);
    weft_arena_release(&a.arena);
    return status;
}

static weft_status take_own(adder *a, const weft_term *own, const weft_term *sum,
                            weft_operand *rows) {
    WEFT_TRY(weft_within(start(a, sum), "the sum"));
    if (!own || !own->height || !a->selects)
        return weft_refuse("the term and the sum must be selected rows, with a height");
    return weft_within(take_rows(a, own, rows), "the term");
}

static weft_status all_reduce(adder *a, weft_job *job, const weft_term *own, const weft_term *sum,
                              int64_t *rows) {
    weft_operand term = {0}, merged;
    uint64_t ticket;
    void *scratch;
    bool equal;
    WEFT_TRY(weft_job_agree(job, take_own(a, own, sum, &term)));
    size_t shape_bytes = (size_t)a->whole.rank * sizeof *a->whole.dims;
    WEFT_TRY(weft_comm_all_equal(
        job->comm, weft_checksum(a->whole.dims, shape_bytes, a->values.dtype), &equal));
    if (!equal)
        return weft_job_agree(job, weft_refuse("the ranks' tables differ in type or shape"));
    weft_rows mine = weft_operand_rows(&term);
    int64_t most = *mine.count;
    weft_span total = {&most, 1};
    WEFT_TRY(weft_comm_all_reduce_start(job->comm, &total, 1, WEFT_I64, &ticket));
    WEFT_TRY(weft_comm_wait(job->comm, ticket));
    WEFT_TRY(new_rows(a, most, &merged));
    WEFT_TRY(a->device.allocate(&a->arena, weft_merge_scratch_bytes(job->comm, 1, merged.capacity),
                                &scratch));
    weft_rows found = weft_operand_rows(&merged);
    a->in_flight = true;
    WEFT_TRY(weft_merge_start(job->comm, &mine, &found, 1, scratch, &ticket));
    WEFT_TRY(weft_comm_wait(job->comm, ticket));
    a->in_flight = false;
    WEFT_TRY(weft_job_agree(job, check_room(a, &found, rows)));
    give_rows(a, &found);
    return NULL;
}

weft_status weft_sum_rows_over_ranks(weft_job *job, const weft_term *own, const weft_term *sum,
                                     int64_t *rows) {
    adder a = {0};
    weft_status status = all_reduce(&a, job, own, sum, rows);
    if (!a.in_flight)
        weft_arena_release(&a.arena);
    return status;
}
