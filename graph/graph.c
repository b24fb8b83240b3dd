/* Adding to a graph, and simple questions about one. */
#include "graph/graph.h"

#include "core/rows.h"

weft_status weft_graph_add_value(weft_graph *graph, const weft_value *like, weft_value **value) {
    weft_value *made = weft_arena_copy(graph->arena, like, 1, sizeof *like);
    WEFT_TRY_POINTER(made);
    made->id = graph->value_count;
    made->producer = NULL;
    WEFT_TRY_APPEND(graph->arena, graph->values, graph->value_count, made);
    *value = made;
    return NULL;
}

weft_status weft_node_copy_parts(weft_arena *arena, weft_node *node) {
    node->attributes = weft_arena_copy(arena, node->attributes, 1, node->op->attributes_size);
    node->inputs = weft_arena_copy(arena, node->inputs, node->input_count, sizeof(weft_value *));
    node->outputs = weft_arena_copy(arena, node->outputs, node->output_count, sizeof(weft_value *));
    WEFT_TRY_POINTER(node->attributes && node->inputs && node->outputs);
    return NULL;
}

weft_status weft_graph_add_node(weft_graph *graph, const weft_node *like, weft_node **node) {
    weft_arena *arena = graph->arena;
    weft_node *made = weft_arena_copy(arena, like, 1, sizeof *like);
    WEFT_TRY_POINTER(made);
    made->id = graph->node_count;
    WEFT_TRY(weft_node_copy_parts(arena, made));
    for (int i = 0; i < made->output_count; i++)
        made->outputs[i]->producer = made;
    WEFT_TRY_APPEND(arena, graph->nodes, graph->node_count, made);
    *node = made;
    return NULL;
}

weft_status weft_graph_add_output(weft_graph *graph, const char *name, weft_value *value) {
    WEFT_TRY_APPEND(graph->arena, graph->outputs, graph->output_count, (weft_output){name, value});
    return NULL;
}

weft_status weft_graph_copy(const weft_graph *from, weft_graph *to) {
    weft_value *value;
    weft_node *node;
    for (int i = 0; i < from->value_count; i++)
        WEFT_TRY(weft_graph_add_value(to, from->values[i], &value));
    for (int n = 0; n < from->node_count; n++) {
        weft_node like = *from->nodes[n];
        like.forward = like.forward ? to->nodes[like.forward->id] : NULL;
        WEFT_TRY_NEW(to->arena, like.outputs, like.output_count);
        for (int i = 0; i < like.output_count; i++)
            like.outputs[i] = to->values[from->nodes[n]->outputs[i]->id];
        WEFT_TRY(weft_graph_add_node(to, &like, &node));
        for (int i = 0; i < like.input_count; i++)
            node->inputs[i] = to->values[like.inputs[i]->id];
    }
    for (int i = 0; i < from->output_count; i++)
        WEFT_TRY(weft_graph_add_output(to, from->outputs[i].name,
                                       to->values[from->outputs[i].value->id]));
    return NULL;
}

weft_value *weft_node_operand(const weft_node *node, int operand) {
    return operand < node->input_count ? node->inputs[operand]
                                       : node->outputs[operand - node->input_count];
}

bool weft_op_mutates(const weft_op_def *op, int input) {
    return input < 32 && (op->mutates >> input & 1);
}

weft_status weft_node_infer(weft_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        weft_kind kind = node->inputs[i]->kind;
        if (kind == WEFT_LIST || (kind == WEFT_ROWS && !node->op->takes_rows))
            return weft_refuse("input %d of %s is %s, where a tensor is expected", i,
                               node->op->name, kind == WEFT_LIST ? "a list" : "selected rows");
    }
    int mixed = node->op->mixes_floats ? node->output_count : 0;
    uint32_t narrow = 0; /* bit i: output i is stored in bfloat16 */
    for (int i = 0; i < mixed; i++)
        narrow |= (uint32_t)(node->outputs[i]->dtype == WEFT_BF16) << i;
    WEFT_TRY(node->op->infer(node));
    for (int i = 0; i < mixed; i++)
        if (weft_arithmetic_dtype(node->outputs[i]->dtype) == WEFT_F32)
            node->outputs[i]->dtype = narrow >> i & 1 ? WEFT_BF16 : WEFT_F32;
    for (int i = 0; i < node->output_count; i++)
        WEFT_TRY(weft_shape_check(&node->outputs[i]->shape));
    return NULL;
}

double weft_node_cost(const weft_node *node) {
    if (node->op->cost)
        return node->op->cost(node);
    int64_t largest = 0;
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        const weft_value *x = weft_node_operand(node, i);
        int64_t count = x->kind == WEFT_ROWS
                            ? x->capacity * weft_shape_span(&x->shape, 1, x->shape.rank)
                            : weft_shape_count(&x->shape);
        largest = count > largest ? count : largest;
    }
    return (double)largest;
}

size_t weft_value_bytes(const weft_value *value) {
    return value->kind == WEFT_ROWS ? weft_rows_bytes(value->dtype, &value->shape, value->capacity)
                                    : weft_bytes_of(value->dtype, &value->shape);
}

weft_status weft_graph_find_dependents(weft_arena *arena, const weft_graph *graph, weft_role role,
                                       bool **depends) {
    bool *found;
    WEFT_TRY_NEW(arena, found, graph->value_count);
    for (int i = 0; i < graph->value_count; i++)
        found[i] = graph->values[i]->role == role;
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        bool any = false;
        for (int i = 0; i < node->input_count; i++)
            any = any || found[node->inputs[i]->id];
        for (int i = 0; i < node->output_count; i++)
            found[node->outputs[i]->id] = any;
    }
    *depends = found;
    return NULL;
}

weft_status weft_graph_count_reads(weft_arena *arena, const weft_graph *graph, int **reads) {
    int *counts;
    WEFT_TRY_NEW(arena, counts, graph->value_count);
    for (int n = 0; n < graph->node_count; n++)
        for (int i = 0; i < graph->nodes[n]->input_count; i++)
            counts[graph->nodes[n]->inputs[i]->id]++;
    for (int i = 0; i < graph->output_count; i++)
        counts[graph->outputs[i].value->id]++;
    *reads = counts;
    return NULL;
}
