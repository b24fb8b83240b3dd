/* An option is a field of weft_train_options, which is what the trainer reads. If
 * weft_model_options or weft_run_options has it too, it also needs its name in a list below. */
#include "api/options.h"

#include <inttypes.h>
#include <string.h>

#include "ops/training/metrics.h"

#define PASS_ON(field) spec->options.field = own.field

/* What weft_model_options and weft_run_options both have. */
#define PASS_ON_COMMON()                                                                           \
    (PASS_ON(normalize), PASS_ON(eval_random), PASS_ON(sample_axes), PASS_ON(parallel),            \
     PASS_ON(shard), PASS_ON(device), PASS_ON(kernels), PASS_ON(threads), PASS_ON(precision))

/* How weft_model_options chooses the loss. weft_loss_terms_read, in onnx/intent/loss/terms.c,
 * hands these on to the code that builds it. */
#define PASS_ON_LOSS()                                                                             \
    (PASS_ON(loss), PASS_ON(output), PASS_ON(class_axis), PASS_ON(output_holds),                   \
     PASS_ON(class_weights), PASS_ON(positive_weights), PASS_ON(label_smoothing),                  \
     PASS_ON(huber_delta), PASS_ON(added_losses))

/* How it chooses the update. */
#define PASS_ON_OPTIMIZER()                                                                        \
    (PASS_ON(optimizer), PASS_ON(learning_rate), PASS_ON(momentum), PASS_ON(weight_decay),         \
     PASS_ON(beta1), PASS_ON(beta2), PASS_ON(epsilon), PASS_ON(sparse_update), PASS_ON(schedule),  \
     PASS_ON(warmup), PASS_ON(steps), PASS_ON(clip_norm), PASS_ON(groups), PASS_ON(ema_decay))

weft_status weft_copy_options(void *defaults, const void *given) {
    size_t known = *(const size_t *)defaults, size = given ? *(const size_t *)given : 0;
    if (size < sizeof size || size > known)
        return weft_refuse("the options were not initialized, or are of a newer weft than %s",
                           weft_version());
    memcpy(defaults, given, size);
    return NULL;
}

static weft_status check_numbers(const char *field, weft_numbers list) {
    return list.count == 0 || (list.count > 0 && list.items)
               ? NULL
               : weft_refuse("`%s` has a count of %d, but not so many numbers", field, list.count);
}

static weft_status check_lists(const weft_model_spec *spec) {
    const weft_train_options *options = &spec->options;
    const struct {
        const char *field;
        weft_strings list;
    } lists[] = {{"shared", spec->shared},
                 {"sample_axes", options->sample_axes},
                 {"freeze", options->freeze},
                 {"train", options->train},
                 {"normalize", options->normalize},
                 {"eval_random", options->eval_random},
                 {"data", options->data},
                 {"validation", options->validation},
                 {"added_losses", options->added_losses},
                 {"groups", options->groups},
                 {"augment", options->augment},
                 {"metrics", options->metrics},
                 {"rename", options->rename},
                 {"whole", options->whole},
                 {"outputs", spec->outputs}};
    for (int i = 0; i < WEFT_COUNT_OF(lists); i++) {
        weft_strings list = lists[i].list;
        bool whole = list.count == 0 || (list.count > 0 && list.items);
        for (int k = 0; whole && k < list.count; k++)
            whole = list.items[k] != NULL;
        if (!whole)
            return weft_refuse("`%s` has a count of %d, but not so many strings", lists[i].field,
                               list.count);
    }
    WEFT_TRY(check_numbers("class_weights", options->class_weights));
    return check_numbers("positive_weights", options->positive_weights);
}

static const char *flag_that_validates(const weft_train_options *options) {
    return options->keep_best        ? "--keep-best"
           : options->validate_every ? "--val-every"
           : options->patience       ? "--patience"
           : options->metrics.count  ? "--metric"
                                     : NULL;
}

weft_status weft_spec_for_training(const weft_train_options *given, weft_model_spec *spec) {
    const weft_train_options *options = &spec->options;
    *spec = (weft_model_spec){WEFT_TRAIN_OPTIONS, .trains = true};
    WEFT_TRY(weft_copy_options(&spec->options, given));
    if (options->data.count == 0)
        return weft_refuse("training needs --data");
    if (options->batch < 1)
        return weft_refuse("--batch is %" PRId64 ", but must be at least 1", options->batch);
    if (options->epochs < 0 || options->steps < 0 || options->validate_every < 0 ||
        options->patience < 0)
        return weft_refuse("--epochs, --steps, --val-every and --patience cannot be negative");
    if (options->validation.count == 0 && flag_that_validates(options))
        return weft_refuse("%s needs --val-data", flag_that_validates(options));
    if (options->resume && options->overwrite)
        return weft_refuse("--resume and --overwrite contradict each other; give one");
    if (options->keep < 1)
        return weft_refuse("--keep is %d, but must be at least 1", options->keep);
    if (options->checkpoint_steps < 0 || !(options->checkpoint_seconds >= 0) ||
        !(options->max_seconds >= 0))
        return weft_refuse("--checkpoint-every and --max-time cannot be negative");
    WEFT_TRY(check_lists(spec));
    return weft_check_metrics(options->metrics, options->loss);
}

weft_status weft_spec_for_run(const weft_run_options *given, weft_model_spec *spec) {
    weft_run_options own = WEFT_RUN_OPTIONS;
    WEFT_TRY(weft_copy_options(&own, given));
    if (!own.out)
        return weft_refuse("--out must name a file for the outputs");
    if (own.batch < 0)
        return weft_refuse("--batch is %" PRId64 ", but must be at least 1", own.batch);
    *spec = (weft_model_spec){.options = WEFT_TRAIN_OPTIONS, .outputs = own.outputs};
    PASS_ON_COMMON();
    PASS_ON(model), PASS_ON(out), PASS_ON(data), PASS_ON(batch), PASS_ON(trace);
    PASS_ON(memory_limit), PASS_ON(plan), PASS_ON(rename), PASS_ON(whole);
    PASS_ON(window), PASS_ON(token_type);
    return check_lists(spec);
}

weft_status weft_spec_for_handle(const weft_model_options *given, int ranks,
                                 weft_model_spec *spec) {
    weft_model_options own = WEFT_MODEL_OPTIONS;
    WEFT_TRY(weft_copy_options(&own, given));
    if (own.path && own.bytes)
        return weft_refuse("a model has a `path` or `bytes`, but both are given");
    if (own.keep < 1)
        return weft_refuse("`keep` is %d, but must be at least 1", own.keep);
    if (own.schedule != WEFT_SCHEDULE_CONSTANT && own.steps < 1)
        return weft_refuse("a schedule needs its length in `steps`");
    /* The ranks bring their own rows, so the strategy is left to the search only on request. */
    bool has_mesh = own.parallel.data || own.parallel.pipeline || own.parallel.tensor;
    if (!has_mesh)
        own.parallel.data = ranks;
    own.micro_batches = own.micro_batches ? own.micro_batches : 1;
    *spec =
        (weft_model_spec){WEFT_TRAIN_OPTIONS, !own.inference_only, {own.bytes, own.byte_count},
                          own.shared,         own.stream,          own.chooses_mesh && !has_mesh,
                          own.outputs};
    spec->options.model = own.path;
    PASS_ON_COMMON(), PASS_ON_LOSS(), PASS_ON_OPTIMIZER();
    PASS_ON(seed), PASS_ON(freeze), PASS_ON(train), PASS_ON(batch_norm), PASS_ON(keep);
    PASS_ON(micro_batches), PASS_ON(augment);
    return check_lists(spec);
}
