/* Optimizer settings, schedules and gradient clipping. */
#include "ops/training/optimizer.h"

#include "ops/elementwise.h"
#include "ops/reduce.h"

/* torch.optim's. NAN marks a setting that the optimizer does not have. */
static const struct {
    const char *name;
    double learning_rate, momentum, weight_decay, beta1, beta2, epsilon;
} defaults[] = {
    [WEFT_OPTIMIZER_SGD] = {"sgd", 1e-3, 0, 0, NAN, NAN, NAN},
    [WEFT_OPTIMIZER_ADAM] = {"adam", 1e-3, NAN, 0, 0.9, 0.999, 1e-8},
    [WEFT_OPTIMIZER_ADAMW] = {"adamw", 1e-3, NAN, 1e-2, 0.9, 0.999, 1e-8},
    [WEFT_OPTIMIZER_ADAGRAD] = {"adagrad", 1e-2, NAN, 0, NAN, NAN, 1e-10},
};

weft_status weft_optimizer_configure(const weft_train_options *options, weft_optimizer *optimizer) {
    size_t kind = options->optimizer;
    if (kind > WEFT_OPTIMIZER_ADAGRAD || (size_t)options->schedule > WEFT_SCHEDULE_COSINE ||
        (size_t)options->sparse_update > WEFT_SPARSE_UPDATE_LAZY)
        return weft_refuse("unknown optimizer, schedule or sparse update");
    if (options->warmup < 0)
        return weft_refuse("--warmup cannot be negative");
    *optimizer =
        (weft_optimizer){.update = {.optimizer = options->optimizer,
                                    .lazy = options->sparse_update == WEFT_SPARSE_UPDATE_LAZY},
                         .schedule = options->schedule,
                         .warmup = options->warmup};
    weft_update_attributes *update = &optimizer->update;
    const struct {
        const char *flag;
        double given, fallback, end, *result;
    } settings[] = {
        {"--lr", options->learning_rate, defaults[kind].learning_rate, INFINITY,
         &optimizer->learning_rate},
        {"--momentum", options->momentum, defaults[kind].momentum, INFINITY, &update->momentum},
        {"--weight-decay", options->weight_decay, defaults[kind].weight_decay, INFINITY,
         &update->weight_decay},
        {"--betas", options->beta1, defaults[kind].beta1, 1, &update->beta1},
        {"--betas", options->beta2, defaults[kind].beta2, 1, &update->beta2},
        {"--eps", options->epsilon, defaults[kind].epsilon, INFINITY, &update->epsilon},
        {"--clip-norm", options->clip_norm, 0, INFINITY, &optimizer->clip_norm},
    };
    for (int i = 0; i < WEFT_COUNT_OF(settings); i++) {
        double given = settings[i].given, fallback = settings[i].fallback;
        if (!isnan(given) && isnan(fallback))
            return weft_refuse("%s does not apply to --optimizer %s", settings[i].flag,
                               defaults[kind].name);
        if (given < 0 || given >= settings[i].end)
            return weft_refuse("%s is %g, but must be at least 0 and %s", settings[i].flag, given,
                               isinf(settings[i].end) ? "finite" : "below 1");
        *settings[i].result = !isnan(given) ? given : isnan(fallback) ? 0 : fallback;
    }
    return NULL;
}

double weft_learning_rate(const weft_optimizer *optimizer, int64_t step, int64_t steps) {
    double peak = optimizer->learning_rate;
    if (step <= optimizer->warmup)
        return peak * (double)step / (double)optimizer->warmup;
    double progress = (double)(step - 1 - optimizer->warmup) / (double)(steps - optimizer->warmup);
    switch (optimizer->schedule) {
    case WEFT_SCHEDULE_LINEAR:
        return peak * (1 - progress);
    case WEFT_SCHEDULE_COSINE:
        return peak * (1 + cos(M_PI * progress)) / 2;
    default:
        return peak;
    }
}

/* min(1, limit / (norm + 1e-6)), as torch.nn.utils.clip_grad_norm_ */
static weft_value *clipping_factor(weft_builder *b, double limit, weft_value *const *gradients,
                                   int count) {
    weft_value **terms = weft_builder_alloc(b, count, sizeof(weft_value *));
    int found = 0;
    for (int i = 0; terms && i < count; i++) {
        if (!gradients[i])
            continue;
        weft_value *term = weft_reduce_all(b, WEFT_REDUCE_SQUARES, gradients[i]);
        terms[found++] = weft_cast(b, term, WEFT_F64);
    }
    weft_value *squares = found ? weft_sum(b, terms, found) : weft_scalar(b, WEFT_F64, 0);
    weft_value *norm = weft_unary(b, WEFT_SQRT, squares);
    norm = weft_add(b, norm, weft_scalar_like(b, norm, 1e-6));
    weft_value *factor = weft_div(b, weft_scalar_like(b, norm, limit), norm);
    return weft_binary(b, WEFT_MIN, factor, weft_scalar_like(b, norm, 1));
}

static weft_value *state_of(weft_builder *b, const weft_value *parameter, int index) {
    const char *name = weft_arena_printf(b->graph->arena, "%s@STATE%d", parameter->name, index);
    if (!name)
        weft_record(b, weft_out_of_memory());
    return weft_variable(b, name, parameter->dtype, parameter->shape,
                         (weft_source){.kind = WEFT_FROM_ZEROS});
}

void weft_build_updates(weft_builder *b, const weft_optimizer *optimizer, weft_value *learning_rate,
                        weft_value *step, weft_value *const *parameters,
                        weft_value *const *gradients, int count) {
    b->section = WEFT_UPDATE;
    weft_value *factor = optimizer->clip_norm > 0
                             ? clipping_factor(b, optimizer->clip_norm, gradients, count)
                             : weft_scalar(b, WEFT_F64, 1);
    /* Last layer first: its gradient is the first to have been summed over the ranks. */
    for (int i = count - 1; i >= 0; i--) {
        if (!gradients[i])
            continue;
        weft_value *state[2] = {NULL, NULL};
        for (int k = 0; k < weft_update_state_count(&optimizer->update); k++)
            state[k] = state_of(b, parameters[i], k);
        weft_emit(b, &weft_op_update, &optimizer->update, NULL,
                  WEFT_VALUES(parameters[i], gradients[i], learning_rate, step, factor, state[0],
                              state[1]));
    }
}
