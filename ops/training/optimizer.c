/* The optimizers, their settings, and the learning rate's schedules.
 *
 * A new optimizer gets a row below. "Where to add things" in CONTRIBUTING.md lists the files that
 * name it and hold its arithmetic. */
#include "ops/training/optimizer.h"

#include "core/status.h"

#include <math.h>

static const struct {
    const char *name;
    int states;      /* tensors per parameter; SGD has its one only with momentum */
    bool reads_step; /* see weft_update_reads_step */
    bool coasts;     /* its state moves a parameter even where the gradient is zero */
    /* torch.optim's defaults. NAN marks a setting that the optimizer does not have. */
    double learning_rate, momentum, weight_decay, beta1, beta2, epsilon;
} optimizers[] = {
    [WEFT_OPTIMIZER_SGD] = {"sgd", 1, false, true, 1e-3, 0, 0, NAN, NAN, NAN},
    [WEFT_OPTIMIZER_ADAM] = {"adam", 2, true, true, 1e-3, NAN, 0, 0.9, 0.999, 1e-8},
    [WEFT_OPTIMIZER_ADAMW] = {"adamw", 2, true, true, 1e-3, NAN, 1e-2, 0.9, 0.999, 1e-8},
    [WEFT_OPTIMIZER_ADAGRAD] = {"adagrad", 1, false, false, 1e-2, NAN, 0, NAN, NAN, 1e-10},
    /* The betas and epsilon are those of the AdamW beside it, which also reads the step. */
    [WEFT_OPTIMIZER_MUON] = {"muon", 1, true, true, 1e-3, 0.95, 0.1, 0.9, 0.999, 1e-8},
};

int weft_optimizer_count(void) {
    return WEFT_COUNT_OF(optimizers);
}

bool weft_optimizer_has_momentum(const weft_update_attributes *attributes) {
    return !isnan(optimizers[attributes->optimizer].momentum);
}

bool weft_optimizer_has_betas(const weft_update_attributes *attributes) {
    return !isnan(optimizers[attributes->optimizer].beta2);
}

int weft_update_state_count(const weft_update_attributes *attributes) {
    bool is_plain_sgd = attributes->optimizer == WEFT_OPTIMIZER_SGD && attributes->momentum == 0;
    return is_plain_sgd ? 0 : optimizers[attributes->optimizer].states;
}

bool weft_update_reads_step(const weft_update_attributes *attributes) {
    return optimizers[attributes->optimizer].reads_step;
}

bool weft_update_skips_rows(const weft_update_attributes *attributes) {
    bool coasts = optimizers[attributes->optimizer].coasts && weft_update_state_count(attributes);
    return attributes->lazy || (!coasts && attributes->weight_decay == 0);
}

weft_status weft_optimizer_configure(const weft_train_options *options, weft_optimizer *optimizer) {
    size_t kind = options->optimizer;
    if (kind >= (size_t)weft_optimizer_count() ||
        (size_t)options->schedule > WEFT_SCHEDULE_COSINE ||
        (size_t)options->sparse_update > WEFT_SPARSE_UPDATE_LAZY)
        return weft_refuse("unknown optimizer, schedule or sparse update");
    if (options->warmup < 0)
        return weft_refuse("--warmup cannot be negative");
    bool is_muon = kind == WEFT_OPTIMIZER_MUON;
    if (is_muon && options->sparse_update == WEFT_SPARSE_UPDATE_LAZY)
        return weft_refuse("--sparse-update lazy does not apply to --optimizer muon, which moves "
                           "every row of a table; leave it out");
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
        {"--lr", options->learning_rate, optimizers[kind].learning_rate, INFINITY,
         &optimizer->learning_rate},
        {"--momentum", options->momentum, optimizers[kind].momentum, is_muon ? 1 : INFINITY,
         &update->momentum},
        {"--weight-decay", options->weight_decay, optimizers[kind].weight_decay, INFINITY,
         &update->weight_decay},
        {"--betas", options->beta1, optimizers[kind].beta1, 1, &update->beta1},
        {"--betas", options->beta2, optimizers[kind].beta2, 1, &update->beta2},
        {"--eps", options->epsilon, optimizers[kind].epsilon, INFINITY, &update->epsilon},
        {"--clip-norm", options->clip_norm, 0, INFINITY, &optimizer->clip_norm},
        {"--ema", options->ema_decay, 0, 1, &optimizer->ema_decay},
    };
    for (int i = 0; i < WEFT_COUNT_OF(settings); i++) {
        double given = settings[i].given, fallback = settings[i].fallback;
        if (!isnan(given) && isnan(fallback))
            return weft_refuse("%s does not apply to --optimizer %s", settings[i].flag,
                               optimizers[kind].name);
        if (given < 0 || given >= settings[i].end)
            return weft_refuse("%s is %g, but must be at least 0 and %s", settings[i].flag, given,
                               isinf(settings[i].end) ? "finite" : "below 1");
        *settings[i].result = !isnan(given) ? given : isnan(fallback) ? 0 : fallback;
    }
    return NULL;
}

double weft_scheduled_rate(const weft_optimizer *optimizer, double peak, int64_t step,
                           int64_t steps) {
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
