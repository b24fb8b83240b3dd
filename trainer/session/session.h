/* A model on a job's ranks, before any batch: its options, each rank's device and worker, and on
 * the coordinator its file and its compiler. The handle (model/model.h) adds the plans and the
 * steps. `weft plan` uses a session alone, without a job. Nothing here is collective. */
#ifndef WEFT_TRAINER_SESSION_SESSION_H
#define WEFT_TRAINER_SESSION_SESSION_H

#include "core/table.h"
#include "data/augment/options.h"
#include "devices/cpu/cores.h"
#include "onnx/file/file.h"
#include "trainer/job.h"
#include "trainer/session/compiler.h"
#include "trainer/session/signature.h"
#include "worker/worker.h"

/* What a model is opened with. weft_train_options has every option that the other public structs
 * have, so api/options.c translates those to it, and the trainer knows no other. */
typedef struct weft_model_spec {
    weft_train_options options;
    bool trains;
    weft_bytes bytes;    /* of a model that has no path */
    weft_strings shared; /* inputs that have no rows */
    weft_stream *callers_stream;
    bool chooses_mesh; /* see weft_model_options; until it does, all ranks are on the data axis */
    weft_strings outputs; /* that inference computes; empty for all */
} weft_model_spec;

/* Starts as {.job = ...}, and ends with the release of its arena. */
typedef struct weft_session {
    weft_job *job;
    weft_arena arena;
    weft_train_options options; /* only `sample_axes` outlives the call that gave its strings */
    bool trains;
    weft_optimizer optimizer;
    weft_signature signature;
    weft_strings normalize; /* each NAME=MEAN,STD: the flags, and what the model records */
    weft_normalizations normalizations; /* the same, parsed */
    weft_augmentations augmentations;

    weft_device device;
    weft_worker *worker;
    weft_cores cores;
    weft_core_share share;
    int local_rank; /* among the ranks on this host */
    int gpus;       /* that this rank sees, or 0 if the job runs on the CPU */
    bool has_mesh;  /* which the first plan gives */
    bool has_nccl;
    double gpu_memory;  /* the least share of free bytes that any rank has */
    double host_memory; /* the least share that any rank has */

    /* On the coordinator only. */
    weft_compiler compiler;
    weft_onnx_file *file;
    weft_onnx_model *model;
    weft_table initializers;
} weft_session;

/* Checks and keeps the options that every job has. */
WEFT_CHECKED weft_status weft_session_configure(weft_session *session, const weft_model_spec *spec);

/* On the coordinator, once its compiler is started: reads the model, settles what it means, and
 * refuses one that weft does not support. */
WEFT_CHECKED weft_status weft_session_read_model(weft_session *session,
                                                 const weft_model_spec *spec);

/* Tells the user the strategy, unless it is plain, and what to change if ranks and cores do not
 * match. */
void weft_session_advise(const weft_session *session);

#endif
