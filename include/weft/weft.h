/* weft: train and run ONNX models across MPI ranks.
 *
 * Strings are borrowed for the length of the call. Handles, and pointers for results, may be NULL
 * only where that is said.
 *
 * A program keeps working with a later library, without being compiled again. In all of weft's
 * headers, no field moves, an enum gains values only at its end, and a struct is of one of three
 * kinds:
 *
 * - Options, and weft_operator, start with their `size` and grow at their end. Start from the
 *   struct's initializer, such as WEFT_TRAIN_OPTIONS. A field beyond `size` takes its default.
 * - What weft passes to a callback (the reports, and weft_call) grows at its end too. There weft
 *   sets `size`, and a field after that one may be read only if WEFT_HAS_FIELD says so.
 * - A struct that lies in an array or in another struct never changes: weft_strings, weft_numbers,
 *   weft_parallel, weft_tensors, weft_named_tensor, weft_term and weft_attribute. What it would
 *   gain, such as one more axis of the mesh, becomes a new last field of the options that hold it,
 *   or a new call.
 *
 * The library never prints and never exits, except in weft_job_abort, and where weft itself has
 * started MPI: there the job's timeout may pass inside a call of MPI's that cannot be left, or in
 * weft_job_close. If it then exits, and the process's parent is Open MPI's mpirun, that is
 * signalled too, unless it ends by itself within a few seconds.
 */
#ifndef WEFT_WEFT_H
#define WEFT_WEFT_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "weft/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Options that are all zeros but for their size. */
#ifdef __cplusplus
#define WEFT_ZEROED_OPTIONS(type)                                                                  \
    ([] {                                                                                          \
        type options_{};                                                                           \
        options_.size = sizeof options_;                                                           \
        return options_;                                                                           \
    }())
#else
#define WEFT_ZEROED_OPTIONS(type) ((type){.size = sizeof(type)})
#endif

/* Whether the library that filled in *pointer, of that type, is new enough to have the field. */
#define WEFT_HAS_FIELD(type, pointer, field)                                                       \
    (offsetof(type, field) + sizeof((pointer)->field) <= (pointer)->size)

WEFT_API const char *weft_version(void);

typedef struct weft_strings {
    const char *const *items;
    int count;
} weft_strings;

typedef struct weft_numbers {
    const double *items;
    int count;
} weft_numbers;

/* ---- The job: the processes that work together ---- */

typedef struct weft_job weft_job;

typedef enum weft_transport {
    WEFT_TRANSPORT_AUTO, /* shared memory where all ranks are on one node, else messages between
                            nodes */
    WEFT_TRANSPORT_MPI,
} weft_transport;

typedef enum weft_ranks {
    WEFT_RANKS_LAUNCHED,     /* all that a launcher started; without one, this process */
    WEFT_RANKS_ALONE,        /* this process, even under a launcher. MPI is not touched */
    WEFT_RANKS_COMMUNICATOR, /* those of the caller's communicator */
} weft_ranks;

typedef struct weft_job_options {
    size_t size;
    weft_transport transport;
    /* Remarks for the user, one line each. Called on rank 0 only; may be NULL. */
    void (*on_note)(void *context, const char *note);
    void *context;
    /* Seconds for which another rank may be silent before this one fails; 0 for 600. A rank that is
     * alive but busy may take ten times as long, if weft has started MPI. */
    double timeout;
    weft_ranks ranks;
    /* With WEFT_RANKS_COMMUNICATOR: its Fortran handle, which in C is MPI_Comm_c2f(comm). weft
     * works on copies, so the caller may use it or free it while the job is open. */
    int communicator;
} weft_job_options;

#define WEFT_JOB_OPTIONS WEFT_ZEROED_OPTIONS(weft_job_options)

/* Collective. With WEFT_RANKS_LAUNCHED, under a launcher, starts MPI unless it is running.
 *
 * A program that has started MPI itself also ends it, after closing the job. Any thread level will
 * do: below MPI_THREAD_MULTIPLE, weft calls MPI from the calling thread alone. */
WEFT_API WEFT_CHECKED weft_status weft_job_open(const weft_job_options *options, weft_job **job);
WEFT_API int weft_job_rank(const weft_job *job);
WEFT_API int weft_job_size(const weft_job *job);

/* Collective. `all` gets each rank's `bytes` bytes, in rank order. All ranks give as many. */
WEFT_API WEFT_CHECKED weft_status weft_job_all_gather(weft_job *job, const void *own, size_t bytes,
                                                      void *all);

/* Collective, and optional. Waits until all ranks have come here, which is just before they close
 * the job. If another rank makes a call on the job instead, this one fails alone at once, where
 * weft_job_close would leave both waiting for the timeout. */
WEFT_API WEFT_CHECKED weft_status weft_job_finish(weft_job *job);

/* After a collective call has failed: false if all ranks got the same error, so that one reports it
 * and all close the job; true if this rank failed alone, and must report it and abort. */
WEFT_API bool weft_job_failed_alone(const weft_job *job);

/* Ends this process, and every rank of the job, by MPI_Abort. That takes along the launcher's other
 * ranks, outside the job. weft never calls it for a program that has started MPI itself. */
WEFT_API void weft_job_abort(weft_job *job, int exit_status);

/* Collective. `job` may be NULL, as it is after a failed open. */
WEFT_API void weft_job_close(weft_job *job);

/* ---- What training and inference share ---- */

typedef enum weft_device_choice {
    WEFT_DEVICE_AUTO,
    WEFT_DEVICE_CPU,
    WEFT_DEVICE_CUDA,
} weft_device_choice;

/* How many GPUs this process sees: at least one, or else a refusal says why. Not collective. A rank
 * takes the one that its place among the ranks of its host gives. */
WEFT_API WEFT_CHECKED weft_status weft_count_gpus(int *count);

/* With bf16, products, convolutions and attention take bfloat16 factors, and the activations and
 * gradients between them are stored so. All arithmetic, weights and their gradients stay float32.
 * It needs a GPU, or a processor that has bfloat16.
 *
 * With tf32 all tensors are float32, and a GPU rounds the factors of those same operations to 11
 * significant bits as it multiplies them. On the CPU, tf32 is f32. */
typedef enum weft_precision {
    WEFT_PRECISION_F32,
    WEFT_PRECISION_BF16,
    WEFT_PRECISION_TF32,
} weft_precision;

typedef enum weft_kernel_choice {
    WEFT_KERNELS_BEST,
    WEFT_KERNELS_PORTABLE, /* C and OpenBLAS only */
} weft_kernel_choice;

/* The rank mesh. All zeros lets weft choose; otherwise a zero counts as 1. */
typedef struct weft_parallel {
    int data, pipeline, tensor;
} weft_parallel;

/* What the data axis splits instead of copying. */
typedef enum weft_shard {
    WEFT_SHARD_AUTO, /* none, unless weft chooses the mesh too */
    WEFT_SHARD_NONE,
    WEFT_SHARD_OPTIMIZER, /* the update and its state, gradients and tables */
    WEFT_SHARD_ALL,       /* weights too, which are gathered just before each use */
} weft_shard;

/* ---- Training ---- */

typedef enum weft_loss_kind {
    WEFT_LOSS_CROSS_ENTROPY,
    WEFT_LOSS_BCE,
    WEFT_LOSS_MSE,
    WEFT_LOSS_OUTPUT, /* the mean of the output itself; needs no label */
    WEFT_LOSS_L1,
    WEFT_LOSS_HUBER,
} weft_loss_kind;

/* What the output that cross-entropy or bce is taken on holds. */
typedef enum weft_output_holds {
    WEFT_HOLDS_AUTO, /* what its last nodes say: probabilities after a softmax or a sigmoid */
    WEFT_HOLDS_LOGITS,
    WEFT_HOLDS_PROBABILITIES,
} weft_output_holds;

typedef enum weft_optimizer_kind {
    WEFT_OPTIMIZER_SGD,
    WEFT_OPTIMIZER_ADAM,
    WEFT_OPTIMIZER_ADAMW,
    WEFT_OPTIMIZER_ADAGRAD,
    WEFT_OPTIMIZER_MUON, /* for matrices, with AdamW for the other parameters */
} weft_optimizer_kind;

typedef enum weft_schedule_kind {
    WEFT_SCHEDULE_CONSTANT,
    WEFT_SCHEDULE_LINEAR,
    WEFT_SCHEDULE_COSINE,
} weft_schedule_kind;

/* What becomes of the rows of a table that a step does not look up. */
typedef enum weft_sparse_update {
    WEFT_SPARSE_UPDATE_EXACT, /* what a dense gradient of zeros would do to them */
    WEFT_SPARSE_UPDATE_LAZY,  /* nothing, nor to their optimizer state */
} weft_sparse_update;

typedef enum weft_batch_norm_mode {
    WEFT_BATCH_NORM_AS_EXPORTED,
    WEFT_BATCH_NORM_TRAIN,
    WEFT_BATCH_NORM_FROZEN,
} weft_batch_norm_mode;

typedef struct weft_step_report {
    int64_t step, steps;   /* from 1, and the run's total */
    int64_t epoch, epochs; /* likewise */
    int64_t samples;       /* in this step, over all ranks */
    double loss, learning_rate;
    double seconds;          /* since the start of step 1 */
    int64_t exchanged_bytes; /* summed or gathered over ranks in this step */
    /* Where a resumed run took over; both 0 in a new one. */
    int64_t resumed_step;
    double resumed_seconds;
    size_t size;
    double gradient_norm; /* of all gradients, before clipping; NAN without `clip_norm` */
} weft_step_report;

typedef struct weft_validation_report {
    int64_t step, epoch;
    double loss;
    double accuracy; /* from 0 to 1; NAN where the loss has none */
    size_t size;
    double f1, top5, auc, mae, perplexity; /* each NAN unless `metrics` names it */
} weft_validation_report;

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it grows only at its end
typedef struct weft_train_options {
    size_t size;
    const char *model;
    const char *out;         /* the run's folder */
    bool overwrite;          /* replace a run that `out` holds */
    weft_strings data;       /* each FILE or NAME=FILE */
    weft_strings validation; /* likewise; may be empty */
    weft_strings normalize;  /* each NAME=MEAN,STD, or NAME=M1:M2:M3,S1:S2:S3 by channel */

    weft_loss_kind loss;
    const char *output; /* that the loss is taken on; NULL for the first */

    weft_optimizer_kind optimizer;
    /* NAN stands for the optimizer's default in PyTorch. */
    double learning_rate, momentum, weight_decay, beta1, beta2, epsilon;
    weft_sparse_update sparse_update;
    weft_schedule_kind schedule;
    int64_t warmup;   /* steps */
    double clip_norm; /* 0 for none */

    int64_t batch;          /* samples a step, over all ranks */
    int64_t epochs, steps;  /* 0 for no limit; the first reached ends the run; both 0: one epoch */
    int64_t validate_every; /* steps; validation also follows each epoch and the last step */
    bool keep_best;
    bool shuffle;
    uint64_t seed;

    weft_strings freeze, train; /* globs over initializers' names; `train` wins */
    weft_batch_norm_mode batch_norm;

    weft_parallel parallel;
    int micro_batches; /* 0 lets weft choose */
    weft_device_choice device;
    weft_kernel_choice kernels;
    int threads; /* per rank; 0 for the cores that the rank has to itself */

    /* Called on rank 0 only; each may be NULL. */
    void (*on_step)(void *context, const weft_step_report *report);
    void (*on_validation)(void *context, const weft_validation_report *report);
    void *context;

    weft_precision precision;
    const char *trace; /* a file for a timeline of all ranks, for Perfetto; or NULL */

    bool resume;               /* continue from the newest whole checkpoint in `out`, if any */
    int keep;                  /* checkpoints */
    int64_t checkpoint_steps;  /* one follows every multiple; 0 for none */
    double checkpoint_seconds; /* the longest time between two */
    double max_seconds; /* of the call, within which it checkpoints and stops; 0 for no limit */
    /* Called on every rank between steps, with `context`; may be NULL. Once it stays true on any,
     * all checkpoint at one step and stop. */
    bool (*should_stop)(void *context);

    weft_shard shard;
    int64_t memory_limit; /* bytes a rank; 0 for none */
    const char *plan;     /* a saved plan whose layout to take, or NULL */

    /* What random nodes compute outside training, where the file does not show it. Each is
     * [GLOB=]on, off, mean or a number. */
    weft_strings eval_random;
    /* These settle what the model's graph leaves in doubt. A refusal says when one is needed. */
    weft_strings sample_axes; /* each NAME=AXIS, of an input or output */
    int class_axis;           /* of the output, perhaps from its end; 0 for its layer's */
    weft_output_holds output_holds;

    /* The rest of a recipe. docs/recipes.md explains each. */
    weft_numbers class_weights;    /* of cross-entropy: one for each class, or none */
    weft_numbers positive_weights; /* of bce: one, one for each column, or none */
    double label_smoothing;        /* of cross-entropy */
    double huber_delta;            /* 0 for 1 */
    weft_strings added_losses;     /* each KIND,output=NAME,label=ARRAY,weight=W */
    weft_strings groups;           /* each GLOB:lr=X,weight-decay=Y */
    double ema_decay;              /* of a moving average of the weights; 0 for none */
    weft_strings augment;          /* each NAME=TRANSFORM,... */
    weft_strings metrics;          /* each f1, top5, auc, mae or perplexity */
    int64_t patience;              /* validations without a new best that end the run; 0 for none */

    weft_strings rename; /* each FROM=TO, of an array in the data */
    weft_strings whole;  /* arrays without samples, of which every batch gets all */

    const char *config; /* a text that the run keeps as weft-config.json in `out`; or NULL */

    int64_t window;         /* cuts the data's tokens into samples of so many; 0 if it has none */
    const char *token_type; /* of .bin files that do not state it, such as "uint16"; or NULL */
} weft_train_options;

static inline weft_train_options weft_train_defaults(void) {
    weft_train_options options = WEFT_ZEROED_OPTIONS(weft_train_options);
    options.optimizer = WEFT_OPTIMIZER_ADAM;
    options.learning_rate = options.momentum = options.weight_decay = NAN;
    options.beta1 = options.beta2 = options.epsilon = NAN;
    options.batch = 32;
    options.keep = 2;
    options.checkpoint_seconds = 15 * 60;
    options.shuffle = true;
    return options;
}

#define WEFT_TRAIN_OPTIONS weft_train_defaults()

/* Collective. Leaves model.onnx, metrics.jsonl and checkpoints/ in options->out. A run that stops
 * early gives WEFT_STOPPED on all ranks, and saves no model.onnx. */
WEFT_API WEFT_CHECKED weft_status weft_train(weft_job *job, const weft_train_options *options);

typedef struct weft_export_options {
    size_t size;
    const char *model;        /* that the run started from */
    const char *checkpoint;   /* one checkpoint's folder, or a run's for its newest */
    const char *out;          /* an .onnx file */
    weft_strings eval_random; /* applied after the run's own */
    /* 1 for the moving average that `ema_decay` kept. It is so wide as to leave no padding. */
    int64_t average;
} weft_export_options;

#define WEFT_EXPORT_OPTIONS WEFT_ZEROED_OPTIONS(weft_export_options)

/* Saves the model with a checkpoint's weights, and gives the checkpoint's step. Needs no job. */
WEFT_API WEFT_CHECKED weft_status weft_export(const weft_export_options *options, int64_t *step);

/* ---- Inference ---- */

typedef struct weft_run_options {
    size_t size;
    const char *model;
    const char *out; /* .npz or .safetensors */
    weft_strings data, normalize;
    int64_t batch; /* 0 feeds the arrays whole */
    weft_parallel parallel;
    weft_device_choice device;
    weft_kernel_choice kernels;
    int threads;
    weft_precision precision;
    const char *trace;
    weft_shard shard;
    int64_t memory_limit;
    const char *plan;
    weft_strings eval_random;
    weft_strings sample_axes;
    weft_strings rename, whole;
    weft_strings outputs; /* the ones to compute, which need only their own inputs; empty for all */
    int64_t window;
    const char *token_type;
} weft_run_options;

#define WEFT_RUN_OPTIONS WEFT_ZEROED_OPTIONS(weft_run_options)

/* Collective. */
WEFT_API WEFT_CHECKED weft_status weft_run(weft_job *job, const weft_run_options *options);

/* ---- Descriptions, as JSON text that the caller frees with free() ---- */

typedef struct weft_inspect_options {
    size_t size;
    const char *model;
    weft_strings shapes; /* each NAME=D0,D1,...: sizes for an input whose axes are dynamic */
    weft_strings freeze, train;
} weft_inspect_options;

#define WEFT_INSPECT_OPTIONS WEFT_ZEROED_OPTIONS(weft_inspect_options)

/* A model's inputs, outputs, initializers and operators, and whether it runs and trains. */
WEFT_API WEFT_CHECKED weft_status weft_inspect(const weft_inspect_options *options, char **json);

typedef struct weft_explain_options {
    size_t size;
    const weft_train_options *job; /* what would be run; it needs no `out` */
    bool inference;                /* plan for weft_run instead */
    int ranks;                     /* 0 for as many as job->parallel has */
    int ranks_per_node;            /* 0 for 64 on CPUs, and 8 on GPUs */
    const char *dot, *save;        /* files for a drawing and for the plan; each may be NULL */
} weft_explain_options;

#define WEFT_EXPLAIN_OPTIONS WEFT_ZEROED_OPTIONS(weft_explain_options)

/* The layout that a job would get, its runners-up, and its predicted time and memory. It needs no
 * MPI, and proves that all of the plan's exchanges match. */
WEFT_API WEFT_CHECKED weft_status weft_explain(const weft_explain_options *options, char **json);

/* The back ends that were built and the hardware that was found. */
WEFT_API WEFT_CHECKED weft_status weft_list_devices(char **json);

#ifdef __cplusplus
}
#endif

#endif
