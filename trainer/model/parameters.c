/* Reading and writing a model's parameters, however the ranks share them. */
#include "trainer/model/parameters.h"

#include <string.h>

#include "trainer/dlpack.h"
#include "trainer/loader/gpu_tensors.h"
#include "trainer/loader/tensors.h"
#include "trainer/session/saving.h"
#include "worker/collect.h"
#include "worker/run/streams.h"

/* Collective, and agreed on. */
static weft_status find(weft_model *model, const char *name, const weft_port_spec **parameter) {
    weft_job *job = model->session.job;
    int index = weft_port_specs_find(model->session.signature.parameters, name);
    bool equal;
    WEFT_TRY(weft_comm_all_equal(job->comm, (uint64_t)index, &equal));
    *parameter = model->session.signature.parameters.items + (index < 0 ? 0 : index);
    if (equal && index >= 0)
        return NULL;
    return weft_surely_error(weft_job_agree(
        job,
        equal ? weft_refuse("the model has no parameter \"%s\"; weft_model_parameters lists them",
                            name ? name : "")
              : weft_refuse("the ranks name different parameters")));
}

static weft_status holds_anywhere(weft_comm *comm, bool here, bool *anywhere) {
    bool equal;
    WEFT_TRY(weft_comm_all_equal(comm, here, &equal));
    *anywhere = here || !equal;
    return NULL;
}

typedef struct assembly {
    const weft_session *session;
    const char *name;
    weft_tensor whole;
} assembly;

/* What no rank holds is as the model came. */
static weft_status assemble(void *context, weft_collector *collector) {
    const assembly *a = context;
    const weft_onnx_initializer *initial = weft_table_find(&a->session->initializers, a->name);
    int64_t count = weft_shape_count(&a->whole.shape);
    size_t size = weft_dtype_size(a->whole.dtype);
    for (int64_t first = 0; first < count;) {
        weft_chunk chunk = weft_chunk_at(first, count, a->whole.dtype,
                                         (char *)a->whole.data + (size_t)first * size);
        bool found;
        WEFT_TRY(weft_collect(collector, a->name, &chunk, &found));
        if (!found) {
            memcpy(chunk.data, weft_onnx_chunk(initial, first).data, weft_chunk_bytes(&chunk));
            WEFT_TRY(weft_onnx_check_intact(a->session->file, initial));
        }
        first += chunk.count;
    }
    return NULL;
}

static weft_status lend_on_gpu(weft_model *model, const weft_tensor *whole, void **memory) {
    weft_worker *worker = model->session.worker;
    WEFT_TRY(worker->device.allocate(&model->lent, weft_tensor_bytes(whole), memory));
    return weft_streams_write(worker->streams, *memory, whole->data, weft_tensor_bytes(whole));
}

weft_status weft_read_parameter(weft_model *model, const char *name, DLTensor *value) {
    weft_job *job = model->session.job;
    weft_worker *worker = model->session.worker;
    const weft_port_spec *parameter;
    bool is_spread;
    WEFT_TRY(find(model, name, &parameter));
    const weft_signature *signature = &model->session.signature;
    *value = signature->listed.items[parameter - signature->parameters.items].tensor;
    const weft_local_variable *variable = weft_worker_find_variable(worker, name);
    bool is_whole =
        variable && weft_share_count(&variable->share) == weft_shape_count(&variable->shape);
    WEFT_TRY(holds_anywhere(job->comm, !is_whole, &is_spread));
    bool on_gpu = model->lends_gpu_memory;
    if (on_gpu)
        value->device = weft_dlpack_device(worker->device.id);
    if (!is_spread)
        return weft_job_agree(
            job, on_gpu ? weft_variable_view_on_device(worker, &model->lent, variable, &value->data)
                        : weft_variable_view(worker, &model->lent, variable, true, &value->data));
    assembly a = {&model->session, name, parameter->declared};
    value->data = a.whole.data =
        weft_arena_alloc(on_gpu ? &model->scratch : &model->lent, 1, weft_tensor_bytes(&a.whole));
    WEFT_TRY(weft_job_agree(job, value->data ? NULL : weft_out_of_memory()));
    WEFT_TRY(weft_job_agree(job, weft_worker_collect(worker, assemble, &a)));
    WEFT_TRY(weft_comm_broadcast(job->comm, value->data, weft_tensor_bytes(&a.whole)));
    return weft_job_agree(job, on_gpu ? lend_on_gpu(model, &a.whole, &value->data) : NULL);
}

static weft_status take_value(const weft_worker *worker, weft_arena *scratch,
                              const weft_port_spec *parameter, const DLTensor *value,
                              weft_tensor *whole) {
    const weft_tensor *declared = &parameter->declared;
    WEFT_TRY(weft_within(weft_take_tensor(worker, scratch, value, false, whole), "\"%s\"",
                         parameter->name));
    if (!weft_shape_equal(&whole->shape, &declared->shape))
        return weft_refuse("\"%s\" has shape %s, but the value has %s", parameter->name,
                           WEFT_SHAPE_TEXT(&declared->shape), WEFT_SHAPE_TEXT(&whole->shape));
    weft_column column = {.dtype = declared->dtype, .finite = true};
    WEFT_TRY(weft_array_of_tensor(scratch, parameter->name, whole, &column.array));
    int64_t rows = whole->shape.rank ? whole->shape.dims[0] : 1;
    if (whole->dtype == declared->dtype) /* a table may be too large to copy */
        return weft_column_read(&column, 0, rows, NULL);
    *whole = *declared;
    WEFT_TRY_POINTER(whole->data = weft_arena_alloc(scratch, 1, weft_tensor_bytes(whole)));
    return weft_column_read(&column, 0, rows, whole->data);
}

/* The value may be the variable itself, as reading gave it. */
static weft_status store(weft_worker *worker, weft_arena *scratch,
                         const weft_local_variable *variable, const weft_tensor *whole) {
    weft_chunk all = {0, weft_shape_count(&whole->shape), weft_dtype_size(whole->dtype),
                      whole->data};
    void *own;
    WEFT_TRY(weft_variable_view(worker, scratch, variable, false, &own));
    if (own != whole->data)
        weft_chunk_pick(&all, &variable->share, own);
    return weft_variable_store(worker, scratch, variable, own);
}

weft_status weft_write_parameter(weft_model *model, const char *name, const DLTensor *value) {
    weft_arena *scratch = &model->scratch;
    weft_job *job = model->session.job;
    weft_worker *worker = model->session.worker;
    const weft_port_spec *parameter;
    weft_tensor whole = {0};
    bool is_kept, equal;
    WEFT_TRY(find(model, name, &parameter));
    WEFT_TRY(weft_job_agree(job, take_value(worker, scratch, parameter, value, &whole)));
    const weft_local_variable *variable = weft_worker_find_variable(worker, name);
    WEFT_TRY(holds_anywhere(job->comm, variable && (variable->changes || !model->session.trains),
                            &is_kept));
    if (!is_kept ||
        parameter->is_constant) /* plans may have folded it in, and a checkpoint would lack it */
        return weft_job_agree(
            job,
            weft_refuse("\"%s\" is constant, frozen or unused, so it cannot be written", name));
    WEFT_TRY(weft_comm_all_equal(job->comm, weft_checksum(whole.data, weft_tensor_bytes(&whole), 0),
                                 &equal));
    if (!equal)
        return weft_job_agree(job, weft_refuse("the ranks give different values for \"%s\"", name));
    model->writes++;
    return weft_job_agree(job, variable ? store(worker, scratch, variable, &whole) : NULL);
}

weft_status weft_write_learning_rate(weft_model *model, double rate) {
    weft_job *job = model->session.job;
    bool equal;
    WEFT_TRY(weft_model_check_trains(model));
    WEFT_TRY(weft_comm_all_equal(job->comm, weft_checksum(&rate, sizeof rate, 0), &equal));
    WEFT_TRY(weft_job_agree(
        job,
        equal && rate >= 0 && isfinite(rate)
            ? NULL
            : weft_refuse(
                  "the learning rate is %g, but must be finite, at least 0, and alike on all ranks",
                  rate)));
    model->session.optimizer.learning_rate = rate;
    return NULL;
}

weft_status weft_save_average(weft_model *model, const char *path) {
    weft_session *session = &model->session;
    WEFT_TRY(weft_model_check_trains(model));
    WEFT_TRY(
        weft_job_agree(session->job, session->optimizer.ema_decay > 0
                                         ? NULL
                                         : weft_refuse("the model keeps no moving average; open it "
                                                       "with `ema_decay`, or in Python `ema`")));
    return model->state.step ? weft_session_save_average(session, path)
                             : weft_session_save(session, path);
}
