/* A model on a job's ranks: the coordinator and the workers, joined. */
#ifndef WEFT_TRAINER_MODEL_SESSION_H
#define WEFT_TRAINER_MODEL_SESSION_H

#include "trainer/job.h"
#include "trainer/model/compiler.h"

#include "core/table.h"
#include "devices/cpu/cores.h"
#include "onnx/file/file.h"

typedef struct weft_machine_options {
    weft_parallel parallel;
    weft_device_choice device;
    weft_kernel_choice kernels;
    int threads;
    weft_precision precision;
    int micro_batches;
    weft_shard shard;
    int64_t memory_limit;
    const char *plan;
} weft_machine_options;

/* Starts as {.job = ...}, and ends with weft_session_end. */
typedef struct weft_session {
    weft_job *job;
    weft_arena arena;
    weft_device device;
    weft_worker *worker;
    weft_cores cores;
    weft_core_share share;
    int local_rank;         /* among the ranks on this host */
    int gpus;               /* that this rank sees, or 0 if the job runs on the CPU */
    bool has_mesh;          /* which the first plan gives */
    double gpu_memory;      /* this rank's share, in bytes */
    weft_strings normalize; /* each NAME=MEAN,STD: the flags, and what the model records */
    double host_memory;     /* the least share that any rank has */
    /* On the coordinator only. */
    weft_bytes bytes; /* of a model that has no path; borrowed until it is read */
    weft_compiler compiler;
    weft_onnx_file *file;
    weft_onnx_model *model;
    weft_table initializers;
} weft_session;

/* All these are collective, and their errors have been agreed on unless a transport failed. */

/* Checks the options, opens each rank's worker, and has the coordinator read the model. */
WEFT_CHECKED weft_status weft_session_open(weft_session *session, const char *model,
                                           const weft_machine_options *options, weft_strings freeze,
                                           weft_strings train);

/* Sets `normalize` on all ranks, from the coordinator's `flags` and the model's metadata. A job
 * that is `labelled` may normalize its labels too. */
WEFT_CHECKED weft_status weft_session_normalize(weft_session *session, weft_strings flags,
                                                bool labelled);

/* Applies the coordinator's --eval-random. A job that only `infers` runs a random node that is left
 * in doubt as it is written, and says so. */
WEFT_CHECKED weft_status weft_session_settle_random(weft_session *session, weft_strings flags,
                                                    bool infers);

/* The part of weft_session_open which chooses the devices and opens the workers. */
WEFT_CHECKED weft_status weft_session_open_device(weft_session *session,
                                                  const weft_machine_options *options);

/* Plans and binds the programs for the batches of matched sources; a `batch` of 0 feeds them whole.
 * `request` lacks what the session and the sources know. Only the coordinator reads it, and gets
 * the facts. */
WEFT_CHECKED weft_status weft_session_plan(weft_session *session, weft_step_request request,
                                           const weft_sources *sources, int64_t batch,
                                           weft_batches *batches, weft_step_facts *facts);

/* The part of that which sends the coordinator's encoded plan to all ranks, and binds it. `worker`
 * is the session's or a branch of it, and `arena` is that worker's. */
WEFT_CHECKED weft_status weft_session_bind(weft_session *session, weft_arena *arena,
                                           weft_worker *worker, weft_bytes bytes,
                                           weft_program **program);

/* After a worker's last plan: gives it its memory and weights. */
WEFT_CHECKED weft_status weft_session_load(weft_session *session, weft_worker *worker);

/* Not collective: the coordinator's part of weft_session_open. */
WEFT_CHECKED weft_status weft_session_read_model(weft_session *session, const char *path,
                                                 weft_strings freeze, weft_strings train);

/* Not collective. Tells the user the layout, unless it is plain, and what to change if ranks and
 * cores do not match. */
void weft_session_advise(const weft_session *session);

/* Not collective. Returns `status`, with rank and host if it is this rank's alone. */
WEFT_CHECKED weft_status weft_session_blame(const weft_session *session, weft_status status);

/* Not collective. Frees everything, and then does the same. */
WEFT_CHECKED weft_status weft_session_end(weft_session *session, weft_status status);

#endif
