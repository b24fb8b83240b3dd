/* Listing a step's launches. It learns where each node's operands and scratch lie as the module
 * marks, launches and takes them, so that an address in a kernel's arguments tells the array. */
#include "tests/cuda/stand_in/listing.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "devices/cuda/driver.h"
#include "tests/cuda/stand_in/stand_in.h"

enum {
    REMEMBERED = 1 << 13,
    MOST_USES = 1024,
};

typedef struct array {
    const char *start, *role;
    size_t bytes;
    size_t reach; /* the bytes that its node can touch: few of a table's */
    const char *type;
    weft_shape shape;
    bool is_rewritten; /* read and written through one pointer */
} array;

typedef struct use {
    array array;
    const void *address;
    size_t bytes;
} use;

static struct {
    array known[REMEMBERED]; /* a ring */
    int64_t known_count;
    use uses[MOST_USES];
    int use_count;
    const weft_executor *node; /* NULL before the first step */
    bool has_ended;
} list;

static bool is_listing(void) {
    return list.node && !list.has_ended;
}

static void remember(array a) {
    if (a.start && a.bytes)
        list.known[list.known_count++ % REMEMBERED] = a;
}

/* The arena's memory is reused, so the latest array at an address is the right one. */
static const array *array_at(const void *address) {
    for (int64_t i = list.known_count - 1; i >= 0 && i >= list.known_count - REMEMBERED; i--) {
        const array *a = &list.known[i % REMEMBERED];
        if ((uintptr_t)address - (uintptr_t)a->start < a->bytes)
            return a;
    }
    return NULL;
}

/* The bytes of the rows that a lookup gives or a sparse gradient has, or else SIZE_MAX. */
static size_t row_bytes(const weft_executor *executor) {
    if (executor->op->looks_up)
        return (size_t)weft_count_of(executor->outputs) *
               weft_dtype_size(weft_in_dtype(executor, 0));
    for (int i = 0; i < executor->input_count; i++)
        if (executor->inputs[i].kind == WEFT_ROWS)
            return weft_operand_bytes(&executor->inputs[i]);
    return SIZE_MAX;
}

static void remember_operands(const weft_executor *executor) {
    for (int i = 0; i < executor->input_count + executor->output_count; i++) {
        const weft_operand *x = weft_executor_operand(executor, i);
        size_t bytes = weft_operand_bytes(x), rows = row_bytes(executor);
        bool is_input = i < executor->input_count;
        bool is_table = executor->op->looks_up ? i == 0 : x->is_variable;
        remember((array){x->tensor.data,
                         x->is_variable         ? "variable"
                         : x->kind == WEFT_ROWS ? "rows"
                                                : "value",
                         bytes, is_table && rows < bytes ? rows : bytes,
                         weft_dtype_name(x->tensor.dtype), x->tensor.shape,
                         is_input ? weft_op_mutates(executor->op, i) : x->request == WEFT_ADD_TO});
    }
}

static void remember_scratch(const void *memory, int64_t count, size_t size, const char *type) {
    size_t bytes = (size_t)count * size;
    remember((array){memory, "scratch", bytes, bytes, type, WEFT_SHAPE(count), false});
}

void list_array(const void *memory, size_t bytes) {
    if (!is_listing() || !memory || !bytes)
        return;
    const array *a = array_at(memory);
    array unknown = {memory, "workspace", bytes, bytes, "bytes", WEFT_SHAPE((int64_t)bytes), false};
    REQUIRE(list.use_count < MOST_USES);
    list.uses[list.use_count++] = (use){a ? *a : unknown, memory, bytes};
}

/* The bytes of an array that the line has so far. */
static size_t listed_bytes(const array *a) {
    size_t bytes = 0;
    for (int i = 0; i < list.use_count; i++)
        bytes += list.uses[i].array.start == a->start ? list.uses[i].bytes : 0;
    return bytes;
}

/* Whether the line has a pointer into the array that is not this one, such as another view's. */
static bool has_other_view(const array *a, const void *address) {
    for (int i = 0; i < list.use_count; i++)
        if (list.uses[i].array.start == a->start && list.uses[i].address != address)
            return true;
    return false;
}

void list_arguments(const void *arguments, size_t size) {
    for (size_t at = 0; is_listing() && at + sizeof(void *) <= size; at += sizeof(void *)) {
        const void *address;
        memcpy(&address, (const char *)arguments + at, sizeof address);
        const array *a = array_at(address);
        if (a && listed_bytes(a) < 2 * a->reach && !has_other_view(a, address))
            list_array(address, a->is_rewritten ? 2 * a->reach : a->reach);
    }
}

static void print_use(const use *u) {
    (void)printf("\t%s [", u->array.type);
    for (int axis = 0; axis < u->array.shape.rank; axis++)
        (void)printf("%s%" PRId64, axis ? "," : "", u->array.shape.dims[axis]);
    (void)printf("] %s %zu", u->array.role, u->bytes);
}

void list_launch(const char *kernel, double flops) {
    if (!is_listing())
        return;
    const char *origin = list.node->origin ? list.node->origin : "";
    (void)printf("launch\t%s\t%s\t%.0f\t%.*s", kernel, list.node->op->name, flops,
                 (int)strcspn(origin, "\t\r\n"), origin);
    for (int i = 0; i < list.use_count; i++)
        print_use(&list.uses[i]);
    (void)printf("\n");
    list.use_count = 0;
}

void end_list(size_t allocated) {
    if (is_listing()) {
        (void)printf("memory\t%zu\n", allocated);
        (void)fflush(stdout);
    }
    list.has_ended = true;
}

/* A move touches only the elements of its walk, which may be a slice. */
static bool list_move(weft_kernel_number kernel, const weft_move *move, int64_t items) {
    if (kernel != weft_number_of_move_units)
        return false;
    list_array(move->from, (size_t)(items * move->size));
    list_array(move->to, (size_t)(items * move->size));
    return true;
}

/* Unless a mask hides all of a row's keys, attention's repairs read only the logsumexps. The zeros
 * of padded keys are in the line of cuDNN, which counts every key. */
static bool list_repair(weft_kernel_number kernel, const weft_repair *repair) {
    if (kernel < weft_number_of_find_irregular_rows || kernel > weft_number_of_repair_keys)
        return false;
    size_t bytes = (size_t)(repair->rules.heads.count * repair->rules.queries) * sizeof(float);
    list_array(repair->logsumexp, bytes);
    list_array(repair->excluding, kernel == weft_number_of_find_irregular_rows ? bytes : 0);
    return true;
}

static size_t element_bytes(weft_kernel_number kernel, weft_kernel_number of_float64) {
    return kernel == of_float64 ? sizeof(double) : sizeof(float);
}

/* A part reads a row for each of its ids, and writes its own columns. */
static bool list_lookups(weft_kernel_number kernel, const weft_lookups *a) {
    if (kernel != weft_number_of_look_up_rows_f32 && kernel != weft_number_of_look_up_rows_f64)
        return false;
    size_t size = element_bytes(kernel, weft_number_of_look_up_rows_f64), written = 0;
    for (int i = 0; i < a->items.count; i++) {
        const weft_id_list *ids = &a->lists.of[i];
        size_t count = (size_t)(a->items.starts[i + 1] - a->items.starts[i]) *
                       (a->parts[i].packed ? WEFT_PACK : 1);
        size_t read = ids->ids ? (size_t)(ids->length * a->parts[i].width) : count;
        list_array(a->parts[i].table, read * (a->parts[i].rounded ? 2 : size));
        list_array(ids->ids, (size_t)ids->length * sizeof *ids->ids);
        written += count;
    }
    list_array(a->result, written * (a->rounded ? 2 : size));
    return true;
}

/* Each term is read once, either for its block or for its segment, and the list gives all to the
 * segments. At worst every row of the capacity is written. */
static bool list_segment_sums(weft_kernel_number kernel, const weft_segment_sums *a) {
    bool sums_blocks =
        kernel == weft_number_of_sum_blocks_f32 || kernel == weft_number_of_sum_blocks_f64;
    if (!sums_blocks && kernel != weft_number_of_sum_segments_f32 &&
        kernel != weft_number_of_sum_segments_f64)
        return false;
    size_t row =
        (size_t)(a->outer * a->width) * element_bytes(kernel, weft_number_of_sum_segments_f64);
    list_array(a->sorted, (size_t)(a->items.count * a->length) * sizeof *a->sorted);
    for (int i = 0; !sums_blocks && i < a->items.count; i++) {
        list_array(a->lines[i].terms, (size_t)a->length * row);
        list_array(a->lines[i].sums, (a->height ? 2 : 1) * (size_t)a->lines[i].capacity * row);
    }
    return true;
}

/* These write only the ids of the selected rows that they point to. */
static bool list_segments(weft_kernel_number kernel, const weft_segments *a, int64_t items) {
    if (kernel != weft_number_of_count_segments && kernel != weft_number_of_number_segments)
        return false;
    size_t places = (size_t)(items / a->chunks * a->length);
    list_array(a->sorted, places * sizeof *a->sorted);
    if (kernel == weft_number_of_number_segments)
        list_array(a->ends, 2 * places * sizeof *a->ends);
    return true;
}

/* The linker sends the module's calls here. */
__typeof__(weft_cuda_mark) __real_weft_cuda_mark, __wrap_weft_cuda_mark;
__typeof__(weft_cuda_take) __real_weft_cuda_take, __wrap_weft_cuda_take;
__typeof__(weft_cuda_launch) __real_weft_cuda_launch, __wrap_weft_cuda_launch;

void __wrap_weft_cuda_mark(const weft_executor *executor) {
    __real_weft_cuda_mark(executor);
    if (list.has_ended || !getenv("STAND_IN_LIST"))
        return;
    list.node = executor;
    remember_scratch(executor->scratch, (int64_t)executor->scratch_bytes, 1, "bytes");
    remember_operands(executor);
}

void *__wrap_weft_cuda_take(weft_scratch *scratch, int64_t count, size_t size) {
    void *memory = __real_weft_cuda_take(scratch, count, size);
    if (is_listing())
        remember_scratch(memory, count, size, size == 2 ? "2-byte" : size == 4 ? "4-byte" : "wide");
    return memory;
}

weft_status __wrap_weft_cuda_launch(const weft_executor *executor, weft_kernel_number kernel,
                                    const void *arguments, size_t size, int64_t items, int lanes) {
#define WEFT_KERNEL(name, type) #name,
    static const char *const names[] = {WEFT_ALL_KERNELS};
#undef WEFT_KERNEL
    if (is_listing() && items && !weft_cuda_of(executor)->rehearsing) {
        if (executor != list.node) /* as devices/widen.c makes, on float32 copies */
            remember_operands(executor);
        if (!list_move(kernel, arguments, items) && !list_repair(kernel, arguments) &&
            !list_lookups(kernel, arguments) && !list_segment_sums(kernel, arguments) &&
            !list_segments(kernel, arguments, items))
            list_arguments(arguments, size);
        list_launch(names[kernel], 0);
    }
    return __real_weft_cuda_launch(executor, kernel, arguments, size, items, lanes);
}
