/* A model that is trained and run from memory, a call at a time.
 *
 * A batch is a list of tensors, named after the model's inputs and "label". Each rank passes its
 * own rows, any number of them or none, and the batch is those of all ranks in rank order. Sizes
 * may change from call to call; a call with new ones is planned first. If all names are empty, the
 * tensors are the model's inputs in order, and then the label. The labels of `added_losses` come
 * under their own names, or after those, each array once.
 *
 * The ids or weights of an EmbeddingBag are ragged, and come as in a data file: NAME has the values
 * of this rank's samples end to end, and "NAME.offsets" has 0 and then where each sample ends. weft
 * makes the model's own input of offsets from that.
 *
 * Tensors that a model gives out are weft's memory, and must not be written to. They last until its
 * next step, gradients, run or restore, and outputs may be passed to that call.
 *
 * All ranks get the same refusal, which changes nothing. After any other error, see
 * weft_job_failed_alone. The calls on one job come from one thread at a time, which may be any.
 * Each leaves that thread's current GPU as it found it. */
#ifndef WEFT_MODEL_H
#define WEFT_MODEL_H

#include "weft/tensors.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weft_model weft_model;

/* A field that weft_train_options has too means the same. All ranks give the same. */
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it grows only at its end
typedef struct weft_model_options {
    size_t size;
    /* An ONNX file, or else its bytes, which are copied. Only rank 0 reads either, but every
     * rank reads its share of the file's external data. */
    const char *path;
    const void *bytes;
    size_t byte_count;
    bool inference_only;
    weft_strings shared; /* inputs that, like scalars, have no rows and are equal on all ranks */

    weft_loss_kind loss;
    const char *output;
    weft_optimizer_kind optimizer;
    double learning_rate, momentum, weight_decay, beta1, beta2, epsilon;
    weft_sparse_update sparse_update;
    weft_schedule_kind schedule;
    int64_t warmup;
    int64_t steps; /* the length of a schedule that is not constant */
    double clip_norm;
    uint64_t seed;
    weft_strings freeze, train;
    weft_batch_norm_mode batch_norm;
    int keep;

    weft_parallel parallel; /* all zeros: all ranks are on the data axis */
    int micro_batches;      /* 0 counts as 1 */
    weft_shard shard;
    weft_device_choice device;
    weft_kernel_choice kernels;
    int threads;
    weft_precision precision;

    int class_axis;

    /* Each NAME=MEAN,STD. Other inputs are normalized as the model's metadata says, if it does. */
    weft_strings normalize;
    weft_strings eval_random;
    weft_output_holds output_holds;
    weft_strings sample_axes;

    void *stream; /* each rank's own: see weft_model_set_stream */

    /* If `parallel` is all zeros and the ranks are on the CPUs of one host, the mesh is chosen for
     * the example as by weft_train with these `micro_batches`. Elsewhere, gathering the batch may
     * cost too much. */
    int64_t chooses_mesh; /* 0 or 1, and so wide that the struct ends without padding */

    weft_numbers class_weights, positive_weights;
    double label_smoothing, huber_delta;
    weft_strings added_losses; /* their labels are further tensors of a batch */
    weft_strings groups;
    double ema_decay;
    weft_strings augment;
    weft_strings outputs; /* that weft_model_run computes, as in weft_run_options */
} weft_model_options;

/* What WEFT_MODEL_OPTIONS does, for other languages. `size` is that of the caller's struct. */
WEFT_API void weft_model_options_init(weft_model_options *options, size_t size);

static inline weft_model_options weft_model_defaults(void) {
    weft_model_options options;
    weft_model_options_init(&options, sizeof options);
    return options;
}

#define WEFT_MODEL_OPTIONS weft_model_defaults()

/* Collective. `example` is a typical batch, for which the model is laid out. Only its shapes are
 * read, and the data of ragged inputs and of inputs that may decide a shape. The job must outlive
 * the model. */
WEFT_API WEFT_CHECKED weft_status weft_model_open(weft_job *job, const weft_model_options *options,
                                                  weft_tensors example, weft_model **model);

/* Collective. `model` may be NULL. */
WEFT_API void weft_model_close(weft_model *model);

/* ---- Computing. All are collective, and `loss`, `gradients` and `outputs` may be NULL. ---- */

/* One step of the optimizer. *loss is the mean over the whole batch, before the update. One that is
 * not finite is a failure of all ranks. After that, a bad index or an error of a registered
 * operator, the model is as it was, and the step is not counted. */
WEFT_API WEFT_CHECKED weft_status weft_model_step(weft_model *model, weft_tensors batch,
                                                  double *loss);

/* The loss and the gradients that the next step would find, before any clipping. Nothing changes.
 * Each has its parameter's name, and is dense and whole on every rank. */
WEFT_API WEFT_CHECKED weft_status weft_model_gradients(weft_model *model, weft_tensors batch,
                                                       double *loss, weft_tensors *gradients);

/* Inference. An output whose first axis counts the samples comes as this rank's rows, and any other
 * whole. A label among the inputs is passed over. */
WEFT_API WEFT_CHECKED weft_status weft_model_run(weft_model *model, weft_tensors inputs,
                                                 weft_tensors *outputs);

/* ---- Tensors in a GPU's memory ----
 *
 * A model on a GPU takes any tensor of a batch, and a value to write, from that GPU's memory too
 * (kDLCUDA). It is checked as one in the host's memory is.
 *
 * Each collective call first waits, on the GPU, for the work that the caller's stream has by then.
 * It returns once it has read what it was passed, and has written what it gives. So write the
 * inputs on that stream, and read the results there or finish reading before the next call. Nothing
 * else needs synchronizing.
 *
 * An input stays on the GPU if it is row-major, has the model's type and is not normalized, and if
 * each rank computes on the rows that it passed. Other tensors go through the host, which is
 * slower. So do booleans, ragged inputs, and labels whose range is checked. */

/* Not collective. Where this rank computes: kDLCPU, or kDLCUDA and the GPU's number. */
WEFT_API DLDevice weft_model_device(const weft_model *model);

/* Not collective. The caller's stream: a cudaStream_t of the model's GPU, or NULL for CUDA's legacy
 * default stream. It must exist during every later call, except weft_model_close. */
WEFT_API void weft_model_set_stream(weft_model *model, void *stream);

/* Collective. Where this rank is given outputs, gradients and parameters from now on: in the host's
 * memory (kDLCPU), as at first, or in its GPU's (kDLCUDA). */
WEFT_API WEFT_CHECKED weft_status weft_model_set_result_device(weft_model *model,
                                                               DLDeviceType type);

/* ---- The state ---- */

/* Not collective. The steps taken so far, with those of a restored checkpoint. */
WEFT_API int64_t weft_model_steps(const weft_model *model);

/* Not collective. The norm of all gradients in the latest call of weft_model_step, before clipping.
 * NAN without `clip_norm`, before the first step, and after a step that failed. */
WEFT_API double weft_model_gradient_norm(const weft_model *model);

/* Collective. For the steps to come; a schedule scales it. Checkpoints do not hold it. A parameter
 * to which `groups` gives a rate keeps that rate. */
WEFT_API WEFT_CHECKED weft_status weft_model_set_learning_rate(weft_model *model, double rate);

/* Not collective. The names, types and shapes of the parameters and of BatchNorm's statistics,
 * without data. With weft's record it has every tensor that has a role. The list lasts as long as
 * the model. */
WEFT_API weft_tensors weft_model_parameters(const weft_model *model);

/* Collective. One of those, whole on every rank. Writing it ends what reading gave. */
WEFT_API WEFT_CHECKED weft_status weft_model_read(weft_model *model, const char *name,
                                                  DLTensor *value);

/* Collective. All ranks give the same, whole value. The optimizer's state stays as it is. */
WEFT_API WEFT_CHECKED weft_status weft_model_write(weft_model *model, const char *name,
                                                   const DLTensor *value);

/* ---- Files. All are collective. ---- */

/* Adds a checkpoint of the latest step to FOLDER/checkpoints, and keeps the `keep` newest. Refuses
 * a folder with checkpoints, unless this model wrote them or was last restored from them, and no
 * newer one has come. */
WEFT_API WEFT_CHECKED weft_status weft_model_checkpoint(weft_model *model, const char *folder);

/* Takes up the folder's newest whole checkpoint, from any number of ranks or from weft_train. *step
 * is its step, or 0 if the folder has none, which changes nothing; `step` may be NULL. If all are
 * damaged, it is refused. */
WEFT_API WEFT_CHECKED weft_status weft_model_restore(weft_model *model, const char *folder,
                                                     int64_t *step);

/* Saves the ONNX model with its present parameters. */
WEFT_API WEFT_CHECKED weft_status weft_model_save(weft_model *model, const char *path);

/* The same with the weights' moving average, of a model that was opened with `ema_decay`. Buffers,
 * such as BatchNorm's statistics, are the present ones. So is all else before the first step. */
WEFT_API WEFT_CHECKED weft_status weft_model_save_average(weft_model *model, const char *path);

#ifdef __cplusplus
}
#endif

#endif
