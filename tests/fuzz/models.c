/* Seed models: the sketched examples of every operator, written as ONNX files. */
#include "tests/fuzz/readers.h"
#include "tests/onnx/examples.h"
#include "tests/onnx/sketch.h"
#include "tests/support/wire.h"

/* Integers go in the typed field, where a mutation changes whole numbers. */
static weft_bytes tensor(weft_arena *a, const weft_onnx_initializer *t) {
    weft_bytes made = JOIN(INT(2, weft_onnx_element_type(t->dtype)), TEXT(8, t->name));
    for (int i = 0; i < t->shape.rank; i++)
        made = JOIN(made, INT(1, t->shape.dims[i]));
    if (t->dtype != WEFT_I64)
        return JOIN(made, FIELD(9, BYTES(t->data, weft_bytes_of(t->dtype, &t->shape))));
    for (int64_t i = 0; i < weft_shape_count(&t->shape); i++)
        made = JOIN(made, INT(7, ((const int64_t *)t->data)[i]));
    return made;
}

static weft_bytes port(weft_arena *a, uint64_t number, const char *name, weft_dtype dtype,
                       const weft_shape *shape) {
    weft_bytes axes = {0};
    for (int i = 0; i < shape->rank; i++)
        axes = JOIN(axes, FIELD(1, INT(1, shape->dims[i])));
    weft_bytes type = JOIN(INT(1, weft_onnx_element_type(dtype)), field(a, 2, axes));
    return FIELD(number, TEXT(1, name), field(a, 2, field(a, 1, type)));
}

static weft_bytes nodes(weft_arena *a, const weft_onnx_node *items, int count);

static weft_bytes subgraph(weft_arena *a, const weft_onnx_subgraph *graph) {
    weft_bytes made = nodes(a, graph->nodes, graph->node_count);
    for (int i = 0; i < graph->input_count; i++)
        made = JOIN(made, field(a, 11, TEXT(1, graph->inputs[i])));
    for (int i = 0; i < graph->output_count; i++)
        made = JOIN(made, field(a, 12, TEXT(1, graph->outputs[i])));
    return made;
}

static weft_bytes attribute(weft_arena *a, const weft_onnx_attribute *given) {
    weft_bytes made = JOIN(TEXT(1, given->name), INT(20, given->kind));
    if (given->kind == WEFT_ONNX_STRING)
        return JOIN(made, TEXT(4, given->string));
    if (given->kind == WEFT_ONNX_GRAPH)
        return JOIN(made, FIELD(6, subgraph(a, given->graph)));
    bool list = given->shape.rank > 0;
    for (int64_t i = 0; i < weft_shape_count(&given->shape); i++)
        made = given->dtype == WEFT_I64
                   ? JOIN(made, INT(list ? 8 : 3, ((const int64_t *)given->data)[i]))
                   : JOIN(made, varint(a, (list ? 7U : 2U) << 3 | 5),
                          BYTES((const float *)given->data + i, sizeof(float)));
    return made;
}

static weft_bytes nodes(weft_arena *a, const weft_onnx_node *items, int count) {
    weft_bytes made = {0};
    for (const weft_onnx_node *node = items; node < items + count; node++) {
        weft_bytes one = TEXT(4, node->type);
        for (int i = 0; i < node->input_count; i++)
            one = JOIN(one, TEXT(1, node->inputs[i]));
        for (int i = 0; i < node->output_count; i++)
            one = JOIN(one, TEXT(2, node->outputs[i]));
        for (int i = 0; i < node->attribute_count; i++)
            one = JOIN(one, FIELD(5, attribute(a, &node->attributes[i])));
        made = JOIN(made, field(a, 1, one));
    }
    return made;
}

/* If `fed`, the tensors that hold samples become inputs, and a weight scales the first. */
static weft_bytes model(weft_arena *a, const weft_onnx_model *m, bool fed) {
    weft_bytes graph = nodes(a, m->nodes, m->node_count);
    for (int i = 0; i < m->input_count; i++)
        graph =
            JOIN(graph, port(a, 11, m->inputs[i].name, m->inputs[i].dtype, &m->inputs[i].shape));
    for (int i = 0; i < m->initializer_count; i++) {
        weft_onnx_initializer t = m->initializers[i];
        if (!fed || *t.name != 'x') {
            graph = JOIN(graph, FIELD(5, tensor(a, &t)));
        } else if (t.name[1] || t.dtype != WEFT_F64) {
            graph = JOIN(graph, port(a, 11, t.name, t.dtype, &t.shape));
        } else {
            weft_bytes scaling =
                FIELD(1, TEXT(1, "fed"), TEXT(1, "gain"), TEXT(2, "x"), TEXT(4, "Mul"));
            graph = JOIN(scaling, graph, port(a, 11, "fed", t.dtype, &t.shape));
            t.name = "gain";
            t.shape = WEFT_SHAPE(t.shape.dims[t.shape.rank - 1]);
            graph = JOIN(graph, FIELD(5, tensor(a, &t)));
        }
    }
    graph = JOIN(graph, port(a, 12, m->outputs->name, WEFT_F32, &(weft_shape){0}));
    return JOIN(field(a, 7, graph), field(a, 8, INT(2, m->opset)));
}

static weft_status add_model(weft_arena *arena, int opset, const char *text, bool fed,
                             seed_list *seeds) {
    sketch s;
    sketch_model(&s, opset, text);
    weft_bytes made = model(&s.arena, &s.model, fed);
    made = join(arena, &made, 1);
    weft_arena_release(&s.arena);
    WEFT_TRY_APPEND(arena, seeds->items, seeds->count, made);
    return NULL;
}

weft_status make_models(weft_arena *arena, const char *folder, seed_list *seeds) {
    (void)folder;
    for (const onnx_example *e = onnx_values; e->model; e++)
        WEFT_TRY(add_model(arena, e->opset, e->model, false, seeds));
    for (const gradient_example *e = onnx_gradients; e->model; e++)
        WEFT_TRY(add_model(arena, e->opset, e->model, true, seeds));
    return NULL;
}
