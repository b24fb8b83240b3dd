/* To stay readable, a drawing has only the layers with weights or much arithmetic, the exchanges,
 * and the places where paths join. Edges pass through all other nodes. */
#include "coordinator/dot.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops/ops.h"

enum {
    MAX_LABEL = 44, /* characters of a name; its end tells most */
    COLUMN_ROWS = 28
};

typedef struct artist {
    FILE *out;
    const weft_graph *graph;
    bool *weighted, *fed;
    const weft_node **source;   /* by value: the drawn node that it comes from, or NULL */
    const weft_value **weights; /* by value that depends on no input: the variable behind it */
    const weft_node **linked;   /* by drawn node: where its latest edge leads */
    int *column;                /* by drawn node */
    int columns, rows;          /* so far; in the newest column */
} artist;

static void put_name(FILE *out, const char *name) {
    size_t length = strlen(name);
    (void)fputs(length > MAX_LABEL ? "..." : "", out);
    for (name += length > MAX_LABEL ? length - MAX_LABEL : 0; *name; name++) {
        (void)fputs(*name == '"' || *name == '\\' ? "\\" : "", out);
        if (*name == '&')
            (void)fputs("&amp;", out);
        else
            (void)fputc(*name < ' ' || *name > '~' ? '?' : *name, out);
    }
}

static const weft_value *weight_behind(const artist *a, const weft_value *value) {
    return value->role == WEFT_VARIABLE ? value : a->weights[value->id];
}

static void find_weights(artist *a) {
    for (int n = 0; n < a->graph->node_count; n++) {
        const weft_node *node = a->graph->nodes[n];
        for (int i = 0; i < node->output_count && node->input_count; i++)
            if (!a->fed[node->outputs[i]->id])
                a->weights[node->outputs[i]->id] = weight_behind(a, node->inputs[0]);
    }
}

static const weft_value *weight_of(const artist *a, const weft_node *node) {
    const weft_value *weight = NULL;
    for (int i = 0; i < node->input_count && !weight; i++)
        weight = weight_behind(a, node->inputs[i]);
    return weight;
}

static void put_node(const artist *a, const weft_node *node) {
    static const char *const axes[] = {"data", "tensor"};
    const weft_value *weight = weight_of(a, node);
    bool is_split = weight && weight->placements[WEFT_TENSOR_AXIS].kind == WEFT_SPLIT;
    (void)fprintf(a->out, "    n%d [fillcolor=\"%s\", label=\"%s", node->id,
                  node->op->exchanges ? "#fdd9b5"
                  : is_split          ? "#cfe3f7"
                                      : "white",
                  node->op->name);
    if (node->op->exchanges) {
        (void)fprintf(a->out, " over %s", axes[weft_conversion_axis(node)]);
    } else {
        (void)fputs("\\n", a->out);
        put_name(a->out, weight ? weight->name : node->origin);
    }
    if (weight)
        (void)fprintf(a->out, "\\n%s", WEFT_SHAPE_TEXT(&weight->shape));
    for (int axis = 0; weight && axis < WEFT_PLACED_AXES; axis++)
        if (weight->placements[axis].kind == WEFT_SPLIT)
            (void)fprintf(a->out, ", axis %d over %s", weight->placements[axis].axis, axes[axis]);
    (void)fputs("\"]\n", a->out);
}

/* Sets the sources of the node's outputs, and returns whether it is one itself. */
static bool is_drawn(artist *a, const weft_node *node) {
    const weft_node *from = NULL;
    bool drawn = node->op->exchanges || weight_of(a, node) || node->op->factors;
    for (int i = 0; i < node->input_count; i++) {
        const weft_node *source = a->source[node->inputs[i]->id];
        drawn = drawn || (source && from && source != from);
        from = source ? source : from;
    }
    for (int i = 0; i < node->output_count; i++)
        a->source[node->outputs[i]->id] = drawn ? node : from;
    return drawn;
}

/* A long stage is folded into columns: an edge between two does not decide the rows. */
static void put_stage(artist *a, int stage) {
    int head = -1;
    a->rows = COLUMN_ROWS;
    for (int n = 0; n < a->graph->node_count; n++) {
        const weft_node *node = a->graph->nodes[n];
        int result = node->output_count ? node->outputs[0]->id : -1;
        if (node->section != WEFT_FORWARD || node->stage != stage || result < 0 ||
            !a->weighted[result] || !a->fed[result] || !is_drawn(a, node))
            continue;
        if (a->rows++ == COLUMN_ROWS) {
            a->columns++;
            a->rows = 1;
        }
        a->column[n] = a->columns;
        put_node(a, node);
        if (a->rows == 1 && head >= 0) /* keeps the columns in order */
            (void)fprintf(a->out, "    {rank=same; n%d -> n%d [style=invis]}\n", head, n);
        head = a->rows == 1 ? n : head;
    }
}

static void put_edges(const artist *a, const weft_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const weft_node *from = a->source[node->inputs[i]->id];
        if (!from || a->linked[from->id] == node)
            continue;
        a->linked[from->id] = node;
        (void)fprintf(a->out, "  n%d -> n%d [%s%s]\n", from->id, node->id,
                      a->column[from->id] == a->column[node->id] ? ""
                                                                 : "constraint=false, style=dashed",
                      from->stage == node->stage ? "" : ", color=\"#c0392b\", penwidth=2");
    }
}

static void put_plan(artist *a, const weft_plan *plan, const weft_estimate *estimate) {
    int ranks = weft_mesh_stride(&plan->mesh, WEFT_PIPELINE_AXIS);
    (void)fputs("digraph plan {\n  graph [fontname=Helvetica, ranksep=0.25, newrank=true]\n"
                "  node [fontname=Helvetica, fontsize=10, shape=box, style=\"filled,rounded\", "
                "height=0.3]\n",
                a->out);
    for (int s = 0; s < plan->mesh.sizes[WEFT_PIPELINE_AXIS]; s++) {
        (void)fprintf(a->out,
                      "  subgraph cluster_%d {\n    label=\"stage %d: ranks %d to %d, %.0f MiB "
                      "each\"\n    bgcolor=\"#f4f4f4\"\n",
                      s, s, s * ranks, (s + 1) * ranks - 1,
                      estimate->stages[s].memory_bytes / (1 << 20));
        put_stage(a, s);
        (void)fputs("  }\n", a->out);
    }
    for (int n = 0; n < a->graph->node_count; n++)
        if (a->column[n])
            put_edges(a, a->graph->nodes[n]);
    (void)fputs("}\n", a->out);
}

weft_status weft_draw_plan(weft_arena *arena, const weft_plan *plan, const weft_estimate *estimate,
                           weft_bytes *text) {
    artist a = {.graph = &plan->graph};
    WEFT_TRY(weft_graph_find_dependents(arena, a.graph, WEFT_VARIABLE, &a.weighted));
    WEFT_TRY(weft_graph_find_dependents(arena, a.graph, WEFT_INPUT, &a.fed));
    WEFT_TRY_NEW(arena, a.source, a.graph->value_count);
    WEFT_TRY_NEW(arena, a.column, a.graph->node_count);
    WEFT_TRY_NEW(arena, a.weights, a.graph->value_count);
    WEFT_TRY_NEW(arena, a.linked, a.graph->node_count);
    find_weights(&a);
    char *written = NULL;
    WEFT_TRY_POINTER(a.out = open_memstream(&written, &text->size));
    put_plan(&a, plan, estimate);
    bool whole = fclose(a.out) == 0;
    text->data = (const uint8_t *)written;
    WEFT_TRY(weft_arena_defer(arena, free, written));
    return whole ? NULL : weft_out_of_memory();
}
