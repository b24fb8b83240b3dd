/* From the roles in weft's record to the initializers' uses. A buffer is a statistic if training
 * changes it, and otherwise a constant. */
#include "onnx/intent/record.h"

#include "onnx/intent/decisions.h"
#include "onnx/intent/inquiry.h"
#include "onnx/intent/training/layers.h"

#define SOURCE "weft's record"

/* What may change a buffer. Each has one of these, since their order would be in doubt. */
typedef enum writer {
    NO_WRITER,
    BY_UPDATE,
    BY_MOVING_AVERAGE,
    BY_CUMULATIVE_AVERAGE,
    BY_COUNTING,
} writer;

typedef struct survey {
    weft_arena *scratch;
    weft_onnx_model *model;
    weft_table tensors; /* the initializers by name, and by the names of their copies by Identity */
    writer *writers;    /* for each initializer */
} survey;

static weft_status note_writer(survey *s, weft_onnx_initializer *buffer, writer how) {
    writer *known = &s->writers[buffer - s->model->initializers];
    if (buffer->role != WEFT_ONNX_ROLE_BUFFER)
        return weft_refuse("training changes \"%s\", whose role is not buffer", buffer->name);
    if (*known && (*known != how || how == BY_UPDATE))
        return weft_refuse("training changes \"%s\" in two ways", buffer->name);
    *known = how;
    return NULL;
}

static weft_status note_updates(survey *s) {
    const weft_onnx_record *record = s->model->record;
    for (int i = 0; i < record->update_count; i++) {
        weft_onnx_initializer *buffer = &s->model->initializers[record->updates[i].buffer];
        if (buffer->dtype != WEFT_F32 && buffer->dtype != WEFT_F64)
            return weft_refuse("it updates \"%s\", which is %s, but must be float32 or float64",
                               buffer->name, weft_dtype_name(buffer->dtype));
        WEFT_TRY(note_writer(s, buffer, BY_UPDATE));
    }
    return NULL;
}

static weft_status note_count(survey *s, weft_onnx_node *node) {
    weft_onnx_initializer *count = weft_table_find(&s->tensors, node->traced.batch_count);
    if (!count || count->dtype != WEFT_F64 || count->shape.rank)
        return weft_refuse("its batch count \"%s\" is no float64 scalar initializer",
                           node->traced.batch_count);
    node->traced.batch_count = count->name;
    return note_writer(s, count, BY_COUNTING);
}

/* The buffers of a BatchNorm in eval mode count too, as --batch-norm train changes them. Statistics
 * without a role only stand in for the batch's. */
static weft_status note_norm(survey *s, weft_onnx_node *node) {
    writer how = node->traced.cumulative ? BY_CUMULATIVE_AVERAGE : BY_MOVING_AVERAGE;
    bool trains = weft_norm_trains(s->model, node);
    int kept = 0;
    for (int i = 3; i <= 4; i++) {
        weft_onnx_initializer *tensor = weft_table_find(&s->tensors, weft_node_input(node, i));
        if (!tensor || !tensor->role)
            continue;
        if (trains)
            WEFT_TRY(note_writer(s, tensor, how));
        tensor->statistic_reads += tensor->role == WEFT_ONNX_ROLE_BUFFER;
        kept++;
    }
    if (trains && kept == 1)
        return weft_refuse("only one of its two statistics is a buffer");
    return node->traced.batch_count ? note_count(s, node) : NULL;
}

static weft_status note_node(void *context, const weft_onnx_node *node) {
    survey *s = context;
    weft_onnx_initializer *read = weft_table_find(&s->tensors, weft_node_input(node, 0));
    if (read && weft_node_is(node, "Identity") && *weft_node_result(node))
        return weft_table_name(s->scratch, &s->tensors, weft_node_result(node), read);
    if (node->graph != WEFT_ONNX_TRAINING_GRAPH || !weft_node_is(node, "BatchNormalization"))
        return NULL;
    return weft_within(note_norm(s, (weft_onnx_node *)node), "%s node %s", node->type, node->name);
}

static weft_onnx_use use_of(const weft_onnx_initializer *tensor, writer changed) {
    if (tensor->role == WEFT_ONNX_ROLE_PARAMETER && weft_shape_count(&tensor->shape) > 0)
        return WEFT_ONNX_PARAMETER;
    if (tensor->role == WEFT_ONNX_ROLE_PARAMETER || tensor->role == WEFT_ONNX_ROLE_FROZEN)
        return WEFT_ONNX_FROZEN;
    return changed || tensor->statistic_reads ? WEFT_ONNX_STATISTIC : WEFT_ONNX_CONSTANT;
}

static weft_status decide_uses(survey *s) {
    weft_onnx_model *model = s->model;
    weft_tensor_roles *roles;
    WEFT_TRY_NEW(s->scratch, s->writers, model->initializer_count);
    /* Only for the inputs that set an operator up, which it finds too. */
    WEFT_TRY(weft_find_roles(s->scratch, model, NULL, 0, &roles));
    for (int i = 0; i < model->initializer_count; i++)
        WEFT_TRY(weft_table_name(s->scratch, &s->tensors, model->initializers[i].name,
                                 &model->initializers[i]));
    WEFT_TRY(note_updates(s));
    WEFT_TRY(weft_onnx_visit(model->nodes, model->node_count, note_node, s));
    for (int i = 0; i < model->initializer_count; i++) {
        weft_onnx_initializer *tensor = &model->initializers[i];
        tensor->original_name = tensor->name;
        tensor->use = tensor->default_use = use_of(tensor, s->writers[i]);
        tensor->basis = tensor->default_basis = WEFT_ONNX_BY_WEFTS_RECORD;
        tensor->is_updated = s->writers[i] == BY_UPDATE;
    }
    return NULL;
}

static weft_status note_decisions(weft_arena *arena, weft_onnx_model *model) {
    WEFT_TRY(weft_intent_note(arena, model, "the model",
                              "has one graph for training and one for evaluation", SOURCE));
    for (int i = 0; i < model->output_count; i++)
        if (!model->outputs[i].training_value || model->outputs[i].only_in_training)
            WEFT_TRY(weft_intent_note(
                arena, model, weft_arena_printf(arena, "output %s", model->outputs[i].name),
                model->outputs[i].only_in_training ? "exists only in training, for --add-loss"
                                                   : "exists only in evaluation",
                SOURCE));
    for (int i = 0; i < model->initializer_count; i++) {
        const weft_onnx_initializer *tensor = &model->initializers[i];
        if (!tensor->is_updated && !tensor->aliases.count)
            continue;
        const char *subject = weft_arena_printf(arena, "initializer %s", tensor->name);
        if (tensor->is_updated)
            WEFT_TRY(weft_intent_note(arena, model, subject, "is updated by each step", SOURCE));
        for (int k = 0; k < tensor->aliases.count; k++)
            WEFT_TRY(weft_intent_note(
                arena, model, subject,
                weft_arena_printf(arena, "is also named %s", tensor->aliases.items[k]), SOURCE));
    }
    return NULL;
}

weft_status weft_intent_follow_record(weft_arena *arena, weft_onnx_model *model) {
    weft_arena scratch = {0};
    WEFT_TRY(weft_onnx_ask_for_everything(model));
    weft_status status = decide_uses(&(survey){.scratch = &scratch, .model = model});
    weft_arena_release(&scratch);
    WEFT_TRY(weft_within(status, "%s: " WEFT_ONNX_DAMAGED_RECORD, model->path));
    WEFT_TRY(weft_onnx_ask_for(model, WEFT_ONNX_ALL_OUTPUTS));
    return note_decisions(arena, model);
}
