/* A plan names a registered operator and holds its node's attributes. Ranks supply the code. */
#include "proto/plan_custom.h"

#include "ops/custom.h"

static void encode_attribute(const weft_attribute *attribute, Weft__Pb__Plan__Attribute *message) {
    weft__pb__plan__attribute__init(message);
    message->name = (char *)attribute->name;
    message->kind = attribute->kind;
    message->real = attribute->real;
    message->integer = attribute->integer;
    message->text = (char *)attribute->string;
    message->reals = (float *)attribute->reals;
    message->n_reals = attribute->kind == WEFT_ATTRIBUTE_FLOATS ? (size_t)attribute->count : 0;
    message->integers = (int64_t *)attribute->integers;
    message->n_integers = attribute->kind == WEFT_ATTRIBUTE_INTS ? (size_t)attribute->count : 0;
}

weft_status weft_plan_encode_custom(weft_arena *arena, const weft_op_def *op,
                                    Weft__Pb__Plan__Node *message) {
    const weft_custom_op *custom = weft_as_custom(op);
    if (!custom)
        return NULL;
    WEFT_TRY_NEW(arena, message->custom, 1);
    Weft__Pb__Plan__Custom *made = message->custom;
    weft__pb__plan__custom__init(made);
    made->type = (char *)custom->type;
    made->is_backward = custom->is_backward;
    made->inputs = (uint32_t)custom->inputs;
    made->outputs = (uint32_t)custom->outputs;
    made->sample_inputs = custom->sample_inputs;
    made->n_attributes = (size_t)custom->attribute_count;
    WEFT_TRY_NEW(arena, made->attributes, custom->attribute_count);
    for (int i = 0; i < custom->attribute_count; i++) {
        WEFT_TRY_NEW(arena, made->attributes[i], 1);
        encode_attribute(&custom->attributes[i], made->attributes[i]);
    }
    return NULL;
}

static weft_attribute decode_attribute(const Weft__Pb__Plan__Attribute *message) {
    size_t count = message->kind == WEFT_ATTRIBUTE_FLOATS ? message->n_reals : message->n_integers;
    return (weft_attribute){.name = message->name,
                            .kind = message->kind,
                            .real = message->real,
                            .integer = message->integer,
                            .string = message->text ? message->text : "",
                            .reals = message->reals,
                            .integers = message->integers,
                            .count = (int)count};
}

weft_status weft_plan_decode_custom(const Weft__Pb__Plan__Node *message, const weft_graph *graph,
                                    const weft_op_def **op) {
    const Weft__Pb__Plan__Custom *custom = message->custom;
    if (message->n_outputs > WEFT_OPERATOR_LIMIT || custom->n_attributes > WEFT_OPERATOR_LIMIT)
        return weft_refuse("%s has too many outputs or attributes", custom->type);
    weft_attribute *attributes;
    weft_tensor *results;
    WEFT_TRY_NEW(graph->arena, attributes, (int64_t)custom->n_attributes);
    WEFT_TRY_NEW(graph->arena, results, (int64_t)message->n_outputs);
    for (size_t i = 0; i < custom->n_attributes; i++)
        attributes[i] = decode_attribute(custom->attributes[i]);
    for (size_t i = 0; i < message->n_outputs; i++) {
        if (message->outputs[i] >= (uint32_t)graph->value_count)
            return weft_refuse("there is no value %u", message->outputs[i]);
        const weft_value *y = graph->values[message->outputs[i]];
        results[i] = (weft_tensor){.dtype = y->dtype, .shape = y->shape};
    }
    weft_custom_op like = {.type = custom->type,
                           .is_backward = custom->is_backward,
                           .inputs = (int)custom->inputs,
                           .outputs = (int)custom->outputs,
                           .sample_inputs = custom->sample_inputs,
                           .attributes = attributes,
                           .attribute_count = (int)custom->n_attributes,
                           .results = results,
                           .result_count = (int)message->n_outputs};
    return weft_custom_op_new(graph->arena, &like, op);
}
