/* Taking a batch in: its names and shapes on each rank, and then what the ranks have together. */
#include "trainer/model/batch.h"

#include <inttypes.h>
#include <string.h>

#include "core/fingerprint.h"
#include "ops/training/loss.h"
#include "trainer/dlpack.h"

/* What a rank tells the others of its tensors. */
typedef struct summary {
    uint64_t form;   /* the action, the sizes but the rows, and the data that a plan holds */
    uint64_t shared; /* the data of the other inputs without rows */
    int64_t rows;    /* -1 if no input has any */
} summary;

/* Sorts the tensors into `sorted`, which has a place for each input and then one for the labels. */
static weft_status sort_by_name(const weft_signature *signature, weft_tensors given,
                                const DLTensor **sorted) {
    if (given.count < 0 || (given.count > 0 && !given.items))
        return weft_refuse("the batch has a count of %d, and no list of so many", given.count);
    for (int i = 0; i < given.count; i++) {
        const char *name = given.items[i].name;
        if (!name)
            return weft_refuse("tensor %d of the batch has no name", i);
        int input = weft_port_specs_find(signature->inputs, name);
        bool is_label = strcmp(name, WEFT_LABEL_NAME) == 0;
        if (input < 0 && !is_label)
            return weft_refuse("the batch has \"%s\", but the model has no such input%s%s", name,
                               signature->inputs.count ? "; its first is " : "",
                               signature->inputs.count ? signature->inputs.items->name : "");
        if (sorted[is_label ? signature->inputs.count : input])
            return weft_refuse("the batch has \"%s\" twice", name);
        if (input >= 0)
            sorted[input] = &given.items[i].tensor;
        if (is_label) /* which may be an input too */
            sorted[signature->inputs.count] = &given.items[i].tensor;
    }
    return NULL;
}

static weft_status check_shape(const weft_port_spec *port, const weft_batch_input *input) {
    const weft_shape *shape = &input->own.shape;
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

/* The latest results may lie in memory that the next action writes to. */
static weft_status copy_if_fleeting(weft_model *model, weft_tensor *own) {
    uintptr_t start = (uintptr_t)own->data, end = start + weft_tensor_bytes(own);
    for (int i = 0; i < model->fleeting_count; i++) {
        uintptr_t from = (uintptr_t)model->fleeting[i].data;
        if (start >= from + weft_tensor_bytes(&model->fleeting[i]) || from >= end)
            continue;
        WEFT_TRY_POINTER(own->data = weft_arena_copy(&model->lent, own->data, 1, end - start));
        break;
    }
    return NULL;
}

static weft_status take_input(weft_model *model, const weft_port_spec *port, const DLTensor *given,
                              bool is_example, weft_batch_input *input) {
    WEFT_TRY(weft_dlpack_describe(given, &input->own));
    WEFT_TRY(check_shape(port, input));
    input->has_rows = !port->shared && input->own.shape.rank > 0;
    input->decides = !input->has_rows &&
                     weft_may_decide_a_shape(
                         &(weft_onnx_port){.is_setting = port->is_setting},
                         &(weft_tensor){.dtype = port->declared.dtype, .shape = input->own.shape});
    if (is_example && !input->decides)
        return NULL;
    WEFT_TRY(weft_dlpack_read(&model->lent, given, &input->own));
    return copy_if_fleeting(model, &input->own);
}

static void summarize(const weft_batch_input *input, summary *own) {
    weft_shape shape = input->own.shape;
    if (input->has_rows)
        own->rows = shape.dims[0];
    shape.dims[0] = input->has_rows ? -1 : shape.dims[0];
    own->form = weft_checksum(shape.dims, (size_t)shape.rank * sizeof *shape.dims, own->form);
    uint64_t *of_data = input->decides ? &own->form : &own->shared;
    if (!input->has_rows && input->own.data)
        *of_data = weft_checksum(input->own.data, weft_tensor_bytes(&input->own), *of_data);
}

static weft_status take_own(weft_model *model, weft_tensors given, bool is_example,
                            weft_batch *batch, summary *own) {
    static const weft_port_spec label = {.name = WEFT_LABEL_NAME};
    const weft_port_specs *ports = &model->signature.inputs;
    const char *counted = NULL;
    const DLTensor **sorted;
    WEFT_TRY_NEW(&model->lent, sorted, ports->count + 1);
    WEFT_TRY(sort_by_name(&model->signature, given, sorted));
    WEFT_TRY_NEW(&model->lent, batch->inputs, batch->count);
    for (int i = 0; i < batch->count; i++) {
        const weft_port_spec *port = i < ports->count ? &ports->items[i] : &label;
        const DLTensor *tensor = sorted[i];
        weft_batch_input *input = &batch->inputs[i];
        input->name = port->name;
        if (!tensor)
            return weft_refuse(
                "the batch lacks \"%s\"; a rank without rows passes it with 0 of them", port->name);
        WEFT_TRY(
            weft_within(take_input(model, port, tensor, is_example, input), "\"%s\"", port->name));
        if (input->decides)
            WEFT_TRY(weft_convert_checked(&model->lent, port->name,
                                          (weft_column){.dtype = port->declared.dtype},
                                          &input->own));
        if (port == &label && !input->has_rows)
            return weft_refuse("\"" WEFT_LABEL_NAME
                               "\" is a scalar, but must have a row for each sample");
        if (input->has_rows && counted && input->own.shape.dims[0] != own->rows)
            return weft_refuse("\"%s\" has %" PRId64 " rows, but \"%s\" has %" PRId64
                               "; an input without a row for each sample must be `shared`",
                               port->name, input->own.shape.dims[0], counted, own->rows);
        counted = input->has_rows ? port->name : counted;
        summarize(input, own);
    }
    return NULL;
}

/* Every rank finds the same. */
static weft_status join(const summary *all, int ranks, weft_batch *batch) {
    for (int r = 0; r < ranks; r++) {
        if (all[r].form != all->form || all[r].shared != all->shared)
            return weft_refuse("ranks 0 and %d differ in the call that they make, in a size other "
                               "than their rows, or in an input that has no rows",
                               r);
        batch->bounds[r + 1] = batch->bounds[r] + (all[r].rows > 0 ? all[r].rows : 0);
    }
    batch->samples = batch->bounds[ranks];
    if (batch->samples == 0 && all->rows == 0)
        return weft_refuse("the batch has no rows on any rank");
    for (int i = 0; i < batch->count; i++) {
        weft_shape shape = weft_batch_shape(batch, i);
        WEFT_TRY(weft_shape_check(&shape));
    }
    batch->key =
        weft_checksum(batch->bounds, (size_t)(ranks + 1) * sizeof *batch->bounds, all->form);
    return NULL;
}

weft_status weft_batch_take(weft_model *model, weft_action action, weft_tensors given,
                            bool is_example, weft_batch *batch) {
    weft_job *job = model->session.job;
    int ranks = weft_job_size(job);
    bool labelled = action != WEFT_ACTION_RUN && model->options.loss != WEFT_LOSS_OUTPUT;
    summary own = {.form = weft_checksum(&action, sizeof action, 0), .rows = -1}, *all;
    size_t *sizes;
    *batch = (weft_batch){.action = action, .count = model->signature.inputs.count + labelled};
    WEFT_TRY(weft_job_agree(job, take_own(model, given, is_example, batch, &own)));
    WEFT_TRY_NEW(&model->lent, all, ranks);
    WEFT_TRY_NEW(&model->lent, sizes, ranks);
    WEFT_TRY_NEW(&model->lent, batch->bounds, ranks + 1);
    for (int r = 0; r < ranks; r++)
        sizes[r] = sizeof own;
    WEFT_TRY(weft_comm_all_gather(job->comm, &own, all, sizes));
    weft_status refusal = join(all, ranks, batch);
    return refusal ? weft_job_agree(job, refusal) : NULL;
}

weft_shape weft_batch_shape(const weft_batch *batch, int input) {
    weft_shape shape = batch->inputs[input].own.shape;
    if (batch->inputs[input].has_rows)
        shape.dims[0] = batch->samples;
    return shape;
}
