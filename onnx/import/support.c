/* Which of a model's operators and types weft supports. */
#include "onnx/import/support.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/table.h"
#include "onnx/lower/rule.h"

static int by_type(const void *a, const void *b) {
    return strcmp(((const weft_onnx_operator *)a)->type, ((const weft_onnx_operator *)b)->type);
}

typedef struct census {
    weft_arena *arena;
    const weft_onnx_model *model;
    weft_table seen;
    weft_onnx_operator **entries;
    int count;
} census;

static bool is_supported(const weft_onnx_model *model, const weft_onnx_node *node) {
    return weft_onnx_rule_of(model, node) != NULL;
}

static weft_status count_node(void *context, const weft_onnx_node *node) {
    census *c = context;
    if (node->unused)
        return NULL;
    weft_onnx_operator *entry = weft_table_find(&c->seen, node->type);
    if (!entry) {
        WEFT_TRY_NEW(c->arena, entry, 1);
        *entry = (weft_onnx_operator){node->type, node->name, 0, is_supported(c->model, node)};
        WEFT_TRY(weft_table_name(c->arena, &c->seen, node->type, entry));
        WEFT_TRY_APPEND(c->arena, c->entries, c->count, entry);
    }
    entry->count++;
    return NULL;
}

weft_status weft_onnx_list_operators(weft_arena *arena, const weft_onnx_model *model,
                                     weft_onnx_operator **operators, int *count) {
    census c = {.arena = arena, .model = model};
    WEFT_TRY(weft_onnx_visit(model->nodes, model->node_count, count_node, &c));
    WEFT_TRY_NEW(arena, *operators, c.count);
    for (*count = 0; *count < c.count; ++*count)
        (*operators)[*count] = *c.entries[*count];
    qsort(*operators, (size_t)*count, sizeof **operators, by_type);
    return NULL;
}

/* What lies in a subgraph may never be reached, and is refused only if it is. */
static bool lacks_a_sure_operator(const weft_onnx_model *model) {
    for (int i = 0; i < model->node_count; i++)
        if (!model->nodes[i].unused && !is_supported(model, &model->nodes[i]))
            return true;
    return false;
}

weft_status weft_onnx_refuse_operators(weft_arena *arena, const weft_onnx_model *model) {
    weft_onnx_operator *operators;
    int count;
    WEFT_TRY(weft_onnx_list_operators(arena, model, &operators, &count));
    char text[4096] = "";
    for (const weft_onnx_operator *entry = operators; entry < operators + count; entry++) {
        if (entry->supported)
            continue;
        size_t used = strlen(text), room = sizeof text - used;
        if (entry->count == 1)
            (void)snprintf(text + used, room, ", %s (node %s)", entry->type, entry->first_node);
        else
            (void)snprintf(text + used, room, ", %s (%d nodes)", entry->type, entry->count);
    }
    return *text ? weft_refuse("unsupported operators: %s; see `weft inspect`", text + 2) : NULL;
}

static weft_status check_ports(const char *side, const weft_onnx_port *ports, int count) {
    for (int i = 0; i < count; i++)
        if (ports[i].unsupported_type && !ports[i].unused)
            return weft_refuse("%s \"%s\" has type %s, but weft takes only tensors of booleans, "
                               "integers of 8 to 64 bits and floats of 16 to 64 bits",
                               side, ports[i].name, ports[i].unsupported_type);
    return NULL;
}

/* A model with no opset for the default domain is better told which operators it has. */
static weft_status check_opset(int64_t opset) {
    if (opset && (opset < WEFT_ONNX_OLDEST_OPSET || opset > WEFT_ONNX_NEWEST_OPSET))
        return weft_refuse("uses opset %" PRId64 ", but weft knows opsets %d to %d; export it "
                           "with one of those, or convert it with onnx.version_converter",
                           opset, WEFT_ONNX_OLDEST_OPSET, WEFT_ONNX_NEWEST_OPSET);
    return NULL;
}

static weft_status check_support(weft_arena *arena, const weft_onnx_model *model) {
    WEFT_TRY(check_opset(model->opset));
    for (int i = 0; i < model->node_count; i++)
        WEFT_TRY(check_opset(model->nodes[i].opset));
    if (lacks_a_sure_operator(model))
        WEFT_TRY(weft_onnx_refuse_operators(arena, model));
    WEFT_TRY(check_ports("input", model->inputs, model->input_count));
    return check_ports("output", model->outputs, model->output_count);
}

weft_status weft_onnx_check_support(const weft_onnx_model *model) {
    weft_arena scratch = {0};
    weft_status status = check_support(&scratch, model);
    weft_arena_release(&scratch);
    return weft_within(status, "%s", model->path);
}
