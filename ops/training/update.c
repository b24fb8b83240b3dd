/* The update section of a step: gradient clipping, each parameter's update, and running averages.
 */
#include "ops/training/update.h"

#include <math.h>

#include "graph/plan.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/rules.h"
#include "ops/training/muon.h"

static weft_status infer_update(weft_node *node) {
    const weft_update_attributes *a = node->attributes;
    const weft_value *parameter = node->inputs[WEFT_UPDATE_PARAMETER];
    WEFT_TRY(weft_expect_below(node, a->optimizer, weft_optimizer_count()));
    bool is_muon = node->op == &weft_op_muon_update;
    if (is_muon != (a->optimizer == WEFT_OPTIMIZER_MUON))
        return weft_refuse("this update is of another optimizer");
    if (node->input_count != WEFT_UPDATE_STATE + weft_update_state_count(a) + is_muon)
        return weft_refuse("this optimizer has %d tensors of state", weft_update_state_count(a));
    WEFT_TRY(weft_expect_floats(node, 1));
    for (int i = WEFT_UPDATE_GRADIENT; i < node->input_count; i++) {
        bool scalar = i > WEFT_UPDATE_GRADIENT && i < WEFT_UPDATE_STATE;
        weft_dtype dtype = i == WEFT_UPDATE_STEP ? WEFT_I64 : scalar ? WEFT_F64 : parameter->dtype;
        if (i != WEFT_UPDATE_GRADIENT && node->inputs[i]->kind != WEFT_DENSE)
            return weft_refuse("only the gradient of an update may be selected rows");
        WEFT_TRY(weft_expect_dtype(node, i, dtype));
        WEFT_TRY(weft_expect_shape(node, i, i + 1, scalar ? (weft_shape){0} : parameter->shape));
    }
    return NULL;
}

static void place_update(const weft_node *node, weft_placing *placing) {
    for (int i = 0; i < node->inputs[0]->shape.rank; i++)
        weft_place_option(placing, WEFT_AXES(i, i, WEFT_WHOLE, WEFT_WHOLE, WEFT_WHOLE, i, i), NULL);
}

const weft_op_def weft_op_update = {
    .name = "update",
    .attributes_size = sizeof(weft_update_attributes),
    .min_inputs = WEFT_UPDATE_STATE,
    .max_inputs = WEFT_UPDATE_STATE + 2,
    .mutates = 1U << WEFT_UPDATE_PARAMETER | 3U << WEFT_UPDATE_STATE,
    .takes_rows = true,
    .updates = true,
    .infer = infer_update,
    .place = place_update,
};

const weft_op_def weft_op_muon_update = {
    .name = "muon_update",
    .attributes_size = sizeof(weft_update_attributes),
    .min_inputs = WEFT_UPDATE_MUON_DIRECTION + 1,
    .max_inputs = WEFT_UPDATE_MUON_DIRECTION + 1,
    .mutates = 1U << WEFT_UPDATE_PARAMETER | 1U << WEFT_UPDATE_STATE,
    .updates = true,
    .infer = infer_update,
    .place = place_update,
};

static weft_status infer_running_average(weft_node *node) {
    WEFT_TRY(weft_expect_floats(node, 2));
    if (node->input_count > 2)
        WEFT_TRY(weft_expect_dtype(node, 2, WEFT_I64));
    WEFT_TRY(weft_expect_shape(node, 2, 3, (weft_shape){0}));
    return weft_expect_shape(node, 1, 2, node->inputs[0]->shape);
}

const weft_op_def weft_op_running_average = {
    .name = "running_average",
    .attributes_size = sizeof(weft_running_average_attributes),
    .min_inputs = 2,
    .max_inputs = 3,
    .mutates = 1U,
    .infer = infer_running_average,
    .place = place_update,
};

void weft_running_average(weft_builder *b, weft_value *variable, weft_value *x, double keep) {
    weft_running_average_attributes attributes = {.keep = keep};
    weft_emit(b, &weft_op_running_average, &attributes, NULL, WEFT_VALUES(variable, x))->section =
        WEFT_UPDATE;
}

void weft_assign(weft_builder *b, weft_value *variable, weft_value *x) {
    /* x may be a variable, or lie in the memory of one that changes first. A product never does. */
    weft_value *copy = weft_binary(b, WEFT_MUL, x, weft_scalar_like(b, x, 1));
    weft_running_average_attributes attributes = {.keep = 0, .once = true};
    weft_emit(b, &weft_op_running_average, &attributes, NULL, WEFT_VALUES(variable, copy))
        ->section = WEFT_UPDATE;
}

static weft_value *state_of(weft_builder *b, const weft_value *parameter, const char *suffix) {
    const char *name = weft_arena_printf(b->graph->arena, "%s%s", parameter->name, suffix);
    if (!name)
        weft_record(b, weft_out_of_memory());
    return weft_variable(b, name, parameter->dtype, parameter->shape,
                         (weft_source){.kind = WEFT_FROM_ZEROS});
}

const weft_op_def weft_op_weight_average = {
    .name = "weight_average",
    .attributes_size = sizeof(weft_running_average_attributes),
    .min_inputs = 3,
    .max_inputs = 3,
    .mutates = 1U,
    .follows_update = true,
    .infer = infer_running_average,
    .place = place_update,
};

void weft_average_weight(weft_builder *b, weft_value *weight, weft_value *step, double decay) {
    weft_running_average_attributes attributes = {.keep = decay, .starts_at_x = true};
    weft_emit(b, &weft_op_weight_average, &attributes, NULL,
              WEFT_VALUES(state_of(b, weight, WEFT_AVERAGE_SUFFIX), weight, step));
}

static weft_value *gradient_norm(weft_builder *b, weft_value *const *gradients, int count) {
    weft_value **terms = weft_builder_alloc(b, count, sizeof(weft_value *));
    int found = 0;
    for (int i = 0; terms && i < count; i++) {
        if (!gradients[i])
            continue;
        weft_value *term = weft_reduce_all(b, WEFT_REDUCE_SQUARES, gradients[i]);
        terms[found++] = weft_cast(b, term, WEFT_F64);
    }
    return weft_unary(b, WEFT_SQRT,
                      found ? weft_sum(b, terms, found) : weft_scalar(b, WEFT_F64, 0));
}

/* min(1, limit / (norm + 1e-6)), as torch.nn.utils.clip_grad_norm_ */
static weft_value *clipping_factor(weft_builder *b, double limit, weft_value *norm) {
    norm = weft_add(b, norm, weft_scalar_like(b, norm, 1e-6));
    weft_value *factor = weft_div(b, weft_scalar_like(b, norm, limit), norm);
    return weft_binary(b, WEFT_MIN, factor, weft_scalar_like(b, norm, 1));
}

/* What the updates of several parameters have in common. */
typedef struct update_settings {
    weft_update_attributes attributes;
    double own_rate; /* or NAN */
} update_settings;

static update_settings settings_for(const weft_optimizer *optimizer, const weft_value *parameter,
                                    weft_overrides overrides) {
    update_settings settings = {optimizer->update,
                                overrides.has_learning_rate ? overrides.learning_rate : NAN};
    if (overrides.has_weight_decay)
        settings.attributes.weight_decay = overrides.weight_decay;
    if (settings.attributes.optimizer == WEFT_OPTIMIZER_MUON &&
        (parameter->shape.rank != 2 || overrides.matrix == WEFT_MATRIX_TO_ADAMW))
        settings.attributes.optimizer = WEFT_OPTIMIZER_ADAMW;
    return settings;
}

static bool are_alike(const update_settings *a, const update_settings *b) {
    return a->attributes.optimizer == b->attributes.optimizer &&
           a->attributes.weight_decay == b->attributes.weight_decay &&
           (a->own_rate == b->own_rate || (isnan(a->own_rate) && isnan(b->own_rate)));
}

typedef struct update_scalars {
    weft_value *rate, *step, *scale;
} update_scalars;

static void add_update(weft_builder *b, const weft_update_attributes *attributes, update_scalars s,
                       weft_value *parameter, weft_value *gradient, bool is_transposed) {
    if (attributes->optimizer == WEFT_OPTIMIZER_MUON) {
        weft_value *momentum = state_of(b, parameter, "@STATE_MUON");
        gradient = weft_dense(b, gradient);
        weft_value *clipped = weft_mul(b, gradient, weft_cast(b, s.scale, gradient->dtype));
        weft_value *direction =
            weft_muon_direction(b, clipped, momentum, attributes->momentum, is_transposed);
        weft_emit(b, &weft_op_muon_update, attributes, NULL,
                  WEFT_VALUES(parameter, gradient, s.rate, s.step, s.scale, momentum, direction));
        return;
    }
    int states = weft_update_state_count(attributes);
    weft_value *first = states > 0 ? state_of(b, parameter, "@STATE0") : NULL;
    weft_value *second = states > 1 ? state_of(b, parameter, "@STATE1") : NULL;
    weft_emit(b, &weft_op_update, attributes, NULL,
              WEFT_VALUES(parameter, gradient, s.rate, s.step, s.scale, first, second));
}

weft_value *weft_build_updates(weft_builder *b, const weft_optimizer *optimizer,
                               weft_value *learning_rate, weft_value *step,
                               weft_value *const *parameters, weft_value *const *gradients,
                               int count, const weft_update_variant *variants) {
    b->section = WEFT_UPDATE;
    weft_value *norm = optimizer->clip_norm > 0 ? gradient_norm(b, gradients, count) : NULL;
    weft_value *scale =
        norm ? clipping_factor(b, optimizer->clip_norm, norm) : weft_scalar(b, WEFT_F64, 1);
    weft_value *rate_factor = NULL;
    update_settings *settings = weft_builder_alloc(b, count, sizeof *settings);
    bool *done = weft_builder_alloc(b, count, sizeof *done);
    if (!settings || !done)
        return norm;
    for (int i = 0; i < count; i++) {
        done[i] = !gradients[i];
        settings[i] = settings_for(optimizer, parameters[i],
                                   variants ? variants[i].overrides : (weft_overrides){0});
    }
    /* Last layer first: its gradient is the first to have been summed over the ranks. Updates with
     * like settings are made neighbours, which a GPU runs in one launch. */
    for (int last = count - 1; last >= 0; last--) {
        if (done[last])
            continue;
        double own_rate = settings[last].own_rate;
        if (!isnan(own_rate) && !rate_factor)
            rate_factor = weft_input(b, WEFT_RATE_FACTOR_INPUT, WEFT_F64, (weft_shape){0});
        update_scalars scalars = {
            isnan(own_rate) ? learning_rate : weft_scale(b, rate_factor, own_rate), step, scale};
        for (int i = last; i >= 0; i--) {
            if (done[i] || !are_alike(&settings[i], &settings[last]))
                continue;
            done[i] = true;
            add_update(b, &settings[i].attributes, scalars, parameters[i], gradients[i],
                       variants && variants[i].is_transposed);
        }
    }
    return norm;
}
