/* The way of a plan from the coordinator to the workers, and of the weights after it. */
#include "trainer/session/binding.h"

#include "proto/plan.h"

static weft_status bind_on_all_ranks(weft_session *session, weft_worker *worker,
                                     const weft_plan *plan, bool plain_exchanges,
                                     weft_program **program) {
    weft_status status = weft_worker_bind(worker, plan, plain_exchanges, program);
    return weft_job_agree(
        session->job, session->model ? weft_within(status, "%s", session->model->path) : status);
}

weft_status weft_session_bind(weft_session *session, weft_arena *arena, weft_worker *worker,
                              weft_bytes bytes, weft_program **program) {
    weft_job *job = session->job;
    weft_plan *plan;
    bool equal;
    WEFT_TRY(weft_comm_broadcast(job->comm, &bytes.size, sizeof bytes.size));
    if (!weft_is_coordinator(job))
        WEFT_TRY_POINTER(bytes.data = weft_arena_alloc(arena, 1, bytes.size));
    WEFT_TRY(weft_comm_broadcast(job->comm, (void *)bytes.data, bytes.size));
    WEFT_TRY_NEW(arena, plan, 1);
    WEFT_TRY(weft_job_agree(job, weft_plan_decode(arena, bytes, plan)));
    if (!session->has_mesh)
        WEFT_TRY(weft_worker_join(worker, &plan->mesh));
    session->has_mesh = true;
    WEFT_TRY(bind_on_all_ranks(session, worker, plan, false, program));
    /* Uneven shares or unlike processors can make a library choose different layouts. */
    WEFT_TRY(weft_worker_compare_layouts(worker, *program, &equal));
    return equal ? NULL : bind_on_all_ranks(session, worker, plan, true, program);
}

static void read_weights(void *context, const char *name, const weft_chunk *chunk) {
    const weft_session *session = context;
    const weft_onnx_initializer *initializer = weft_table_find(&session->initializers, name);
    memcpy(chunk->data, weft_onnx_chunk(initializer, chunk->first).data, weft_chunk_bytes(chunk));
    weft_onnx_forget(initializer, chunk);
}

/* A branch takes from the model's mappings only the weights that it alone holds, and the constants
 * in its plan. If it needs none, those files may have been written over meanwhile. */
static weft_status check_what_was_loaded(const weft_session *session, const weft_worker *worker) {
    if (worker == session->worker)
        return weft_onnx_check_files(session->file);
    for (int i = 0; i < session->model->initializer_count; i++) {
        const weft_onnx_initializer *one = &session->model->initializers[i];
        bool needed = weft_shape_count(&one->shape) <= WEFT_MAX_FOLDED_ELEMENTS ||
                      weft_worker_find_variable(worker, one->name);
        if (needed && !weft_worker_find_variable(session->worker, one->name))
            WEFT_TRY(weft_onnx_check_intact(session->file, one));
    }
    return NULL;
}

/* A file that has changed may be why the loading failed, so that error comes first. */
static weft_status agree_on_loading(weft_session *session, const weft_worker *worker,
                                    weft_status loaded) {
    weft_status changed = session->file ? check_what_was_loaded(session, worker) : NULL;
    return weft_job_agree(session->job, weft_first_error(changed, loaded));
}

weft_status weft_session_load(weft_session *session, weft_worker *worker) {
    WEFT_TRY(agree_on_loading(session, worker, weft_worker_load(worker)));
    WEFT_TRY(weft_job_agree(session->job,
                            weft_within(weft_worker_connect(worker),
                                        "joining the GPUs (--transport mpi does without NCCL)")));
    WEFT_TRY(weft_worker_receive_weights(worker, read_weights, session));
    return agree_on_loading(session, worker, NULL);
}
