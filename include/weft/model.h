/* A model that is trained and run from memory, a call at a time.
 *
 * A batch is a list of tensors, named after the model's inputs and "label". Each rank passes its
 * own rows, any number of them or none, and the batch is those of all ranks in rank order. Sizes
 * may change from call to call. */
#ifndef WEFT_MODEL_H
#define WEFT_MODEL_H

#include "weft/tensors.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weft_model weft_model;

/* A field that weft_train_options has too means the same. */
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it grows only at its end
typedef struct weft_model_options {
    size_t size;
    /* An ONNX file, or else its bytes, which are copied. Only rank 0 reads either. */
    const char *path;
    const void *bytes;
    size_t byte_count;
    bool inference_only;
    weft_strings shared; /* inputs that have no rows, and are the same on every rank */

    weft_loss_kind loss;
    const char *output;
    weft_optimizer_kind optimizer;
    double learning_rate, momentum, weight_decay, beta1, beta2, epsilon;
    weft_sparse_update sparse_update;
    weft_schedule_kind schedule;
    int64_t warmup;
    int64_t steps; /* over which a schedule runs */
    double clip_norm;
    uint64_t seed;
    weft_strings freeze, train;
    weft_batch_norm_mode batch_norm;

    weft_parallel parallel; /* all zeros: all ranks are on the data axis */
    int micro_batches;      /* 0 counts as 1 */
    weft_shard shard;
    weft_device_choice device;
    weft_kernel_choice kernels;
    int threads;
    weft_precision precision;
} weft_model_options;

/* Collective. `example` is a typical batch, for which the model is laid out. Only its shapes are
 * read, and the data of inputs that decide a shape. The job must outlive the model. */
WEFT_API WEFT_CHECKED weft_status weft_model_open(weft_job *job, const weft_model_options *options,
                                                  weft_tensors example, weft_model **model);

/* Collective. */
WEFT_API void weft_model_close(weft_model *model);

/* Collective. One step of the optimizer. *loss is the mean over the whole batch, before it. */
WEFT_API WEFT_CHECKED weft_status weft_model_step(weft_model *model, weft_tensors batch,
                                                  double *loss);

/* Collective. The loss and gradients that a step would find, whole on every rank. */
WEFT_API WEFT_CHECKED weft_status weft_model_gradients(weft_model *model, weft_tensors batch,
                                                       double *loss, weft_tensors *gradients);

/* Collective. Inference. An output that has a row for each sample comes as this rank's rows. */
WEFT_API WEFT_CHECKED weft_status weft_model_run(weft_model *model, weft_tensors inputs,
                                                 weft_tensors *outputs);

/* Collective. A parameter, whole on every rank. */
WEFT_API WEFT_CHECKED weft_status weft_model_read(weft_model *model, const char *name,
                                                  DLTensor *value);
WEFT_API WEFT_CHECKED weft_status weft_model_write(weft_model *model, const char *name,
                                                   const DLTensor *value);

/* Collective. */
WEFT_API WEFT_CHECKED weft_status weft_model_checkpoint(weft_model *model, const char *folder);
WEFT_API WEFT_CHECKED weft_status weft_model_restore(weft_model *model, const char *folder);
WEFT_API WEFT_CHECKED weft_status weft_model_save(weft_model *model, const char *path);

#ifdef __cplusplus
}
#endif

#endif
