/* Taking a caller's batch in: first its names and shapes on each rank, then what the ranks have
 * together. */
#include "trainer/loader/tensors.h"

#include <inttypes.h>
#include <string.h>

#include "core/checksum.h"
#include "data/format.h"
#include "trainer/dlpack.h"
#include "trainer/loader/gpu_tensors.h"

#define OWN_TENSORS "the tensors passed" /* where messages name a file */
#define OFFSETS_ENDING ".offsets"

/* What was passed for one input. Offsets make it ragged, as they do in a file. */
typedef struct passed {
    const DLTensor *values, *offsets;
    const weft_array *offsets_array;
} passed;

/* What a rank tells the others of its tensors. */
typedef struct summary {
    uint64_t kind;   /* the action, the sizes but the rows, and the data that a plan holds */
    uint64_t shared; /* the data of the other inputs without rows */
    int64_t rows;    /* -1 if no input has any */
} summary;

typedef struct intake {
    const weft_session *session;
    weft_arena *arena;
    const weft_tensor_request *request;
    weft_batch *batch;
    passed *passed; /* as the batch's inputs */
    int count;      /* of those */
    bool has_ragged;
    summary own;
    const char *counted; /* the input that set `own.rows` */
} intake;

weft_status weft_array_of_tensor(weft_arena *arena, const char *name, const weft_tensor *tensor,
                                 const weft_array **array) {
    weft_array_part *part;
    weft_array *made;
    WEFT_TRY_NEW(arena, part, 1);
    WEFT_TRY_NEW(arena, made, 1);
    *part = (weft_array_part){OWN_TENSORS, .data = tensor->data, tensor->dtype, tensor->shape};
    *made = (weft_array){name, OWN_TENSORS, tensor->shape, part, .part_count = 1};
    *array = made;
    return NULL;
}

/* The input that `name` is the offsets of, or -1. */
static int find_ragged_input(weft_port_specs inputs, const char *name) {
    for (int i = 0; i < inputs.count; i++) {
        size_t length = strlen(inputs.items[i].name);
        if (!strncmp(name, inputs.items[i].name, length) && !strcmp(name + length, OFFSETS_ENDING))
            return i;
    }
    return -1;
}

static bool is_positional(weft_tensors given) {
    for (int i = 0; i < given.count; i++)
        if (!given.items[i].name || *given.items[i].name)
            return false;
    return given.count > 0;
}

static bool is_read(const intake *in, int input) {
    return weft_batch_input_is_read(&in->session->signature, input, in->request->action);
}

/* Gives a tensor to the input and to all labels of that name. *is_known is false if there are none.
 */
static weft_status pass(intake *in, const char *name, const DLTensor *tensor, bool *is_known) {
    *is_known = false;
    const weft_signature *signature = &in->session->signature;
    int input = weft_port_specs_find(signature->inputs, name);
    for (int i = input < 0 ? signature->inputs.count : input; i < in->count;
         i = i == input ? signature->inputs.count : i + 1) {
        if (strcmp(name, weft_batch_input_spec(signature, i)->name) != 0)
            continue;
        if (in->passed[i].values)
            return weft_refuse("the batch has \"%s\" twice", name);
        in->passed[i].values = tensor;
        *is_known = true;
    }
    return NULL;
}

/* Whether unnamed tensors have one for this input. Labels have none if they are also an input or an
 * earlier term's, or if their term needs none: the main loss alone then passes over a label. */
static bool has_position(const weft_signature *signature, int input) {
    const weft_port_spec *spec = weft_batch_input_spec(signature, input);
    if (input < signature->inputs.count)
        return true;
    if (weft_port_specs_find(signature->inputs, spec->name) >= 0)
        return false;
    if (spec->loss == WEFT_LOSS_OUTPUT)
        return signature->labels.count == 1;
    for (const weft_port_spec *other = signature->labels.items; other < spec; other++)
        if (other->loss != WEFT_LOSS_OUTPUT && !strcmp(other->name, spec->name))
            return false;
    return true;
}

/* The last tensors may be left out if the action does not read them. */
static weft_status sort_by_position(intake *in) {
    weft_tensors given = in->request->tensors;
    const weft_signature *signature = &in->session->signature;
    int inputs = signature->inputs.count, least = 0, most = 0;
    bool is_known;
    for (int i = 0; i < in->count; i++) {
        if (!has_position(signature, i))
            continue;
        if (most < given.count)
            WEFT_TRY(pass(in, weft_batch_input_spec(signature, i)->name, &given.items[most].tensor,
                          &is_known));
        most++;
        least = is_read(in, i) ? most : least;
    }
    if (given.count >= least && given.count <= most)
        return NULL;
    return weft_refuse("the batch has %d unnamed tensor%s, but the model takes %d input%s%s",
                       given.count, given.count == 1 ? "" : "s", inputs, inputs == 1 ? "" : "s",
                       least > inputs + 1 ? " and then the labels of each term of the loss"
                       : least > inputs   ? " and then the label"
                                          : "");
}

static weft_status sort_by_name(intake *in) {
    weft_tensors given = in->request->tensors;
    weft_port_specs inputs = in->session->signature.inputs;
    if (given.count < 0 || (given.count > 0 && !given.items))
        return weft_refuse("the batch has a count of %d, and no list of so many", given.count);
    if (is_positional(given))
        return sort_by_position(in);
    for (int i = 0; i < given.count; i++) {
        const char *name = given.items[i].name;
        if (!name)
            return weft_refuse("tensor %d of the batch has no name", i);
        bool is_known;
        WEFT_TRY(pass(in, name, &given.items[i].tensor, &is_known));
        if (is_known)
            continue;
        int ragged = find_ragged_input(inputs, name);
        if (ragged < 0)
            return weft_refuse("the batch has \"%s\", but the model has no such input%s%s", name,
                               inputs.count ? "; its first is " : "",
                               inputs.count ? inputs.items->name : "");
        if (in->passed[ragged].offsets)
            return weft_refuse("the batch has \"%s\" twice", name);
        in->passed[ragged].offsets = &given.items[i].tensor;
        in->has_ragged |= is_read(in, ragged);
    }
    return NULL;
}

static weft_status check_shape(const weft_port_spec *port, const weft_shape *shape) {
    weft_shape wanted = port->declared.shape;
    bool fits = shape->rank == wanted.rank;
    if (!port->shared)
        wanted.dims[0] = -1;
    for (int axis = 0; fits && axis < wanted.rank; axis++)
        fits = wanted.dims[axis] < 0 || wanted.dims[axis] == shape->dims[axis];
    if (port->has_shape && !fits)
        return weft_refuse("it has shape %s, but the model needs %s", WEFT_SHAPE_TEXT(shape),
                           WEFT_SHAPE_TEXT(&wanted));
    return NULL;
}

/* Unless `is_on_gpu` is NULL, a tensor may be left in a GPU's memory. */
static weft_status read_tensor(const intake *in, const char *name, const DLTensor *given,
                               bool *is_on_gpu, const weft_array **array) {
    weft_tensor own;
    WEFT_TRY(weft_within(
        weft_take_tensor(in->session->worker, in->arena, given, is_on_gpu != NULL, &own), "\"%s\"",
        name));
    if (is_on_gpu)
        *is_on_gpu = own.device.kind == WEFT_CUDA;
    uintptr_t start = (uintptr_t)own.data, end = start + weft_tensor_bytes(&own);
    for (int i = 0; i < in->request->unstable_count; i++) {
        uintptr_t from = (uintptr_t)in->request->unstable[i].data;
        if (start >= from + weft_tensor_bytes(&in->request->unstable[i]) || from >= end)
            continue;
        WEFT_TRY_POINTER(own.data = weft_arena_copy(in->arena, own.data, 1, end - start));
        break;
    }
    return weft_array_of_tensor(in->arena, name, &own, array);
}

static weft_status count_rows(intake *in, const char *name, int64_t rows) {
    if (in->counted && rows != in->own.rows)
        return weft_refuse("\"%s\" has %" PRId64 " rows, but \"%s\" has %" PRId64
                           "; an input without a row for each sample must be `shared`",
                           name, rows, in->counted, in->own.rows);
    in->counted = name;
    in->own.rows = rows;
    return NULL;
}

static void add_to_kind(intake *in, const void *data, size_t bytes) {
    in->own.kind = weft_checksum(data, bytes, in->own.kind);
}

static weft_status take_ragged(intake *in, int index) {
    const char *name = in->session->signature.inputs.items[index].name;
    const char *offsets_name = weft_arena_printf(in->arena, "%s" OFFSETS_ENDING, name);
    passed *given = &in->passed[index];
    const weft_array **values = &in->batch->inputs[index].array;
    WEFT_TRY_POINTER(offsets_name);
    WEFT_TRY(read_tensor(in, name, given->values, NULL, values));
    WEFT_TRY(read_tensor(in, offsets_name, given->offsets, NULL, &given->offsets_array));
    const weft_shape *offsets = &given->offsets_array->shape;
    if ((*values)->shape.rank != 1 || offsets->rank != 1 || offsets->dims[0] == 0)
        return weft_refuse("\"%s\" and \"%s\" have shapes %s and %s, but need one axis each, and "
                           "the offsets one entry more than this rank has samples",
                           name, offsets_name, WEFT_SHAPE_TEXT(&(*values)->shape),
                           WEFT_SHAPE_TEXT(offsets));
    add_to_kind(in, offsets_name, strlen(offsets_name));
    return count_rows(in, name, offsets->dims[0] - 1);
}

static weft_status take_dense(intake *in, const weft_port_spec *port, int index) {
    weft_batch_input *input = &in->batch->inputs[index];
    weft_tensor *planned = &input->planned;
    const DLTensor *given = in->passed[index].values;
    WEFT_TRY(weft_within(weft_dlpack_describe(given, planned), "\"%s\"", port->name));
    WEFT_TRY(weft_within(check_shape(port, &planned->shape), "\"%s\"", port->name));
    planned->dtype = port->declared.dtype;
    input->has_rows = !port->shared && planned->shape.rank > 0;
    bool is_constant = !input->has_rows && weft_may_decide_a_shape(port->is_setting, planned);
    if (is_constant || !in->request->is_example)
        WEFT_TRY(read_tensor(in, port->name, given,
                             input->has_rows && in->batch->keeps_rows ? &input->is_on_gpu : NULL,
                             &input->array));

    weft_shape shape = planned->shape;
    shape.dims[0] = input->has_rows ? -1 : shape.dims[0];
    add_to_kind(in, shape.dims, (size_t)shape.rank * sizeof *shape.dims);
    if (input->has_rows)
        return count_rows(in, port->name, planned->shape.dims[0]);
    if (is_constant) {
        WEFT_TRY(weft_batch_read_constant(in->arena, in->session->normalizations,
                                          in->request->action, input));
        add_to_kind(in, planned->data, weft_tensor_bytes(planned));
    } else if (input->array && input->array->parts->data) {
        const weft_array_part *part = input->array->parts;
        in->own.shared =
            weft_checksum(part->data, weft_bytes_of(part->dtype, &part->shape), in->own.shared);
    }
    return NULL;
}

static weft_status take_own(intake *in) {
    const weft_signature *signature = &in->session->signature;
    WEFT_TRY_NEW(in->arena, in->passed, in->count);
    WEFT_TRY_NEW(in->arena, in->batch->inputs, in->count);
    WEFT_TRY(sort_by_name(in));
    for (int i = 0; i < in->count; i++) {
        const weft_port_spec *port = weft_batch_input_spec(signature, i);
        if (!is_read(in, i)) {
            in->passed[i] = (passed){0};
            in->batch->inputs[i].is_left_out = true;
            continue;
        }
        if (in->has_ragged && port->holds_offsets && !in->passed[i].offsets)
            continue; /* weft makes these from the ragged array's */
        if (!in->passed[i].values)
            return weft_refuse(
                "the batch lacks \"%s\"; a rank without rows passes it with 0 of them", port->name);
        WEFT_TRY(in->passed[i].offsets ? take_ragged(in, i) : take_dense(in, port, i));
        if (i >= signature->inputs.count && !in->batch->inputs[i].has_rows)
            return weft_refuse("\"%s\" is a scalar, but must have a row for each sample",
                               port->name);
    }
    return NULL;
}

/* Every rank finds the same. */
static weft_status join(const intake *in, const summary *all, int ranks, int64_t *bounds) {
    weft_batch *batch = in->batch;
    for (int r = 0; r < ranks; r++) {
        if (all[r].kind != all->kind || all[r].shared != all->shared)
            return weft_refuse("ranks 0 and %d differ in the call that they make, in a size other "
                               "than their rows, or in an input that has no rows",
                               r);
        bounds[r + 1] = bounds[r] + (all[r].rows > 0 ? all[r].rows : 0);
    }
    batch->bounds = bounds;
    batch->samples = bounds[ranks];
    batch->kind = all->kind;
    batch->key = weft_checksum(bounds, (size_t)(ranks + 1) * sizeof *bounds, all->kind);
    if (batch->samples == 0 && all->rows == 0)
        return weft_refuse("the batch has no rows on any rank");
    for (weft_batch_input *input = batch->inputs; input < batch->inputs + in->count; input++) {
        if (input->has_rows)
            input->planned.shape.dims[0] = batch->samples;
        WEFT_TRY(weft_shape_check(&input->planned.shape));
    }
    return NULL;
}

/* Collective. Replaces this rank's array by one that has each rank's rows as a part, just as an
 * array from several files has a part for each. */
static weft_status gather_array(const intake *in, const weft_array **array) {
    weft_comm *comm = in->session->job->comm;
    int ranks = weft_comm_size(comm);
    const weft_array_part *own = (*array)->parts;
    weft_array *joined;
    size_t *sizes, total = 0;
    uint8_t *data;
    if (ranks == 1)
        return NULL;
    WEFT_TRY_NEW(in->arena, joined, 1);
    WEFT_TRY_NEW(in->arena, sizes, ranks);
    *joined = (weft_array){(*array)->name, OWN_TENSORS, own->shape, .part_count = ranks};
    joined->shape.dims[0] = 0;
    WEFT_TRY_NEW(in->arena, joined->parts, ranks);
    WEFT_TRY(weft_job_gather(in->session->job, in->arena, own, sizeof *own, joined->parts));
    for (int r = 0; r < ranks; r++)
        total += sizes[r] = weft_bytes_of(joined->parts[r].dtype, &joined->parts[r].shape);
    WEFT_TRY_POINTER(data = weft_arena_alloc(in->arena, 1, total));
    WEFT_TRY(weft_comm_all_gather(comm, own->data, data, sizes));
    for (int r = 0; r < ranks; data += sizes[r++]) {
        weft_array_part *part = &joined->parts[r];
        WEFT_TRY_POINTER(part->path = weft_arena_printf(in->arena, OWN_TENSORS " by rank %d", r));
        part->data = data;
        part->first_row = joined->shape.dims[0];
        joined->shape.dims[0] += part->shape.dims[0];
    }
    *array = joined;
    return NULL;
}

/* The values are padded to a power of two, so that a few plans serve all lengths. No bag reads the
 * padding. */
static weft_status join_ragged(const intake *in) {
    weft_batch *batch = in->batch;
    for (int i = 0; i < in->count; i++) {
        weft_batch_input *input = &batch->inputs[i];
        if (!in->passed[i].offsets)
            continue;
        WEFT_TRY(
            weft_ragged_join(in->arena, input->array, in->passed[i].offsets_array, &input->ragged));
        for (input->capacity = 1; input->capacity < input->array->shape.dims[0];)
            input->capacity *= 2;
        batch->key = weft_checksum(&input->capacity, sizeof input->capacity, batch->key);
    }
    return in->session->model ? weft_batch_match_ragged(in->session->model, batch) : NULL;
}

/* Under a pipeline, a tensor split or micro-batches, a rank needs other rows than it passed. */
static bool keeps_rows(const weft_train_options *options, int ranks, weft_action action) {
    bool is_cut = action != WEFT_ACTION_RUN && options->micro_batches > 1;
    return ranks == 1 || (options->parallel.data == ranks && !is_cut);
}

static weft_status gather_rows(const intake *in) {
    weft_job *job = in->session->job;
    weft_batch *batch = in->batch;
    for (int i = 0; i < in->count; i++) {
        weft_batch_input *input = &batch->inputs[i];
        if (input->has_rows && batch->keeps_rows)
            input->first_row = batch->bounds[weft_comm_rank(job->comm)];
        else if (input->array && (input->has_rows || in->passed[i].offsets))
            WEFT_TRY(gather_array(in, &input->array));
        if (in->passed[i].offsets)
            WEFT_TRY(gather_array(in, &in->passed[i].offsets_array));
    }
    return in->has_ragged ? weft_job_agree(job, join_ragged(in)) : NULL;
}

weft_status weft_batch_of_tensors(const weft_session *session, weft_arena *arena,
                                  const weft_tensor_request *request, weft_batch *batch) {
    weft_job *job = session->job;
    int ranks = weft_comm_size(job->comm);
    intake in = {session,
                 arena,
                 request,
                 batch,
                 .count = weft_batch_input_count(&session->signature),
                 .own = {.kind = request->action, .rows = -1}};
    summary *all;
    int64_t *bounds;
    *batch = (weft_batch){.action = request->action,
                          .keeps_rows = keeps_rows(&session->options, ranks, request->action)};
    WEFT_TRY(weft_job_agree(job, take_own(&in)));
    WEFT_TRY_NEW(arena, all, ranks);
    WEFT_TRY(weft_job_gather(job, arena, &in.own, sizeof in.own, all));
    WEFT_TRY_NEW(arena, bounds, ranks + 1);
    weft_status refusal = join(&in, all, ranks, bounds);
    return refusal ? weft_job_agree(job, refusal) : gather_rows(&in);
}
