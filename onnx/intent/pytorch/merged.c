/* A fresh model's LayerNorms all have the same weights, and the optimizer keeps only the first. The
 * second norm's call still names its own, so each can have its copy back. */
#include "onnx/intent/pytorch/merged.h"

#include "onnx/intent/decisions.h"

#define NORM_CALLS                                                                                 \
    "_native_batch_norm_legit_functional _native_batch_norm_legit_no_training batch_norm "         \
    "instance_norm"
#define CONV_CALLS "conv1d conv2d conv3d conv_transpose1d conv_transpose2d convolution"

/* For the calls whose tensors a node reads as they are: the argument that each input is, or '-'. */
static const struct {
    const char *operators, *types, *arguments;
} signatures[] = {
    {"layer_norm native_layer_norm", "LayerNormalization", "-23"},
    {"rms_norm", "RMSNormalization", "-2"},
    {NORM_CALLS, "BatchNormalization InstanceNormalization", "-1234"},
    {CONV_CALLS, "Conv ConvTranspose", "-12"},
    {"linear", "Gemm", "-12"},
    {"linear", "Add", "-2"},
    {"embedding", "Gather", "0"},
    {"expand", "Expand", "0"},
    {"add", "Add", "01"},
    {"sub", "Sub", "01"},
    {"mul", "Mul", "01"},
    {"div", "Div", "01"},
};

typedef struct separation {
    weft_inquiry *q;
    weft_table held;               /* the names that an initializer has, or was folded from */
    weft_table made;               /* from a copy's name to the name of its original */
    weft_onnx_initializer *copies; /* to append */
    int count;
} separation;

/* The module's tensor that the call passed for this input, or NULL. */
static const weft_recorded *argument_for(const separation *s, const weft_onnx_node *node,
                                         int input) {
    for (int k = 0; k < WEFT_COUNT_OF(signatures); k++) {
        const char *arguments = signatures[k].arguments;
        if ((size_t)input >= strlen(arguments) || arguments[input] == '-' ||
            !weft_node_is_among(node, signatures[k].types) ||
            !weft_call_is(node, signatures[k].operators))
            continue;
        const char *text = weft_call_argument(node, arguments[input] - '0', "");
        if (text && *text == '%')
            return weft_table_get(&s->q->record.by_placeholder, text + 1, strcspn(text + 1, ",)"));
    }
    return NULL;
}

static weft_status make_copy(separation *s, const weft_onnx_initializer *kept, const char *name) {
    weft_inquiry *q = s->q;
    weft_onnx_initializer copy = *kept;
    copy.name = name;
    copy.merged_into = kept->name;
    WEFT_TRY_APPEND(q->scratch, s->copies, s->count, copy);
    WEFT_TRY(weft_table_name(q->scratch, &s->made, name, (void *)kept->name));
    return weft_intent_note(
        q->arena, q->model, name,
        weft_arena_printf(q->arena, "is separated from the equal %s", kept->name),
        "the exporter's record");
}

static weft_status separate_input(separation *s, weft_onnx_node *node, int input) {
    weft_inquiry *q = s->q;
    const weft_onnx_initializer *kept = weft_own_initializer(q, node->inputs[input]);
    if (!kept || !weft_table_find(&q->record.by_name, kept->name))
        return NULL;
    const weft_recorded *meant = argument_for(s, node, input);
    if (!meant || weft_table_find(&s->held, meant->target) ||
        weft_table_find(&q->record.unfolded, meant->target))
        return NULL;
    const char *original = weft_table_find(&s->made, meant->target);
    if (original && original != kept->name)
        return NULL;
    const char **inputs =
        weft_arena_copy(q->arena, (const void *)node->inputs, node->input_count, sizeof *inputs);
    WEFT_TRY_POINTER(inputs);
    WEFT_TRY_POINTER(inputs[input] = weft_arena_string(q->arena, meant->target));
    node->inputs = inputs;
    return original ? NULL : make_copy(s, kept, inputs[input]);
}

/* Only the graph's own nodes can be saved with other inputs, and not those from a function. */
weft_status weft_intent_separate_merged(weft_inquiry *q) {
    weft_onnx_model *model = q->model;
    separation s = {.q = q};
    if (!q->record.present || model->function_count)
        return NULL;
    WEFT_TRY(weft_find_held(q->scratch, model, &s.held));
    for (int n = 0; n < model->node_count; n++)
        for (int i = 0; i < model->nodes[n].input_count; i++)
            WEFT_TRY(separate_input(&s, &model->nodes[n], i));
    return weft_inquiry_append(q, s.copies, s.count);
}
