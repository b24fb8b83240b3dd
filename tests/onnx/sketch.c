/* The parser of sketched models. */
#include "tests/onnx/sketch.h"

#include <ctype.h>

#include "devices/cpu/cpu.h"
#include "onnx/intent/intent.h"
#include "onnx/model/flatten.h"
#include "tests/support/check.h"

enum {
    ROOM = 32 /* for the items of any one array */
};

static void *checked(void *memory) {
    if (!memory)
        give_up("out of memory");
    return memory;
}

#define NEW(arena, type) ((type *)checked(weft_arena_alloc(arena, ROOM, sizeof(type))))

/* Reads "[1,2]", and returns what follows it. */
static char *read_list(char *text, int64_t *items, int *count) {
    for (*count = 0, text++; *text != ']'; text += *text == ',')
        items[(*count)++] = strtoll(text, &text, 10);
    return text + 1;
}

static char *read_type(char *text, weft_dtype *dtype, weft_shape *shape) {
    static const char *const names[WEFT_DTYPE_COUNT] = {
        [WEFT_F32] = "f32[", [WEFT_F64] = "f64[", [WEFT_F16] = "f16[", [WEFT_BF16] = "bf16[",
        [WEFT_U8] = "u8[",   [WEFT_I32] = "i32[", [WEFT_I64] = "i64[", [WEFT_BOOL] = "bool[",
        [WEFT_I8] = "i8[",   [WEFT_U32] = "u32["};
    for (int i = 0; i < WEFT_DTYPE_COUNT; i++)
        if (names[i] && !strncmp(text, names[i], strlen(names[i]))) {
            *dtype = (weft_dtype)i;
            return read_list(strchr(text, '['), shape->dims, &shape->rank);
        }
    give_up("no type in %s", text);
}

weft_onnx_initializer sketch_tensor(weft_arena *arena, const char *text) {
    weft_onnx_initializer tensor = {.source.kind = WEFT_FROM_COORDINATOR};
    char *cursor = read_type(checked(weft_arena_string(arena, text)), &tensor.dtype, &tensor.shape);
    int64_t count = weft_shape_count(&tensor.shape);
    double *numbers = checked(weft_arena_alloc(arena, count, sizeof *numbers));
    for (int64_t i = 0; i < count; i++)
        numbers[i] = strtod(cursor, &cursor);
    void *data = checked(weft_arena_alloc(arena, count, weft_dtype_size(tensor.dtype)));
    weft_convert(data, tensor.dtype, numbers, WEFT_F64, count);
    tensor.data = data;
    return tensor;
}

static weft_onnx_attribute read_attribute(sketch *s, const char *name, char *text) {
    weft_arena *arena = &s->arena;
    weft_onnx_attribute attribute = {.name = name, .kind = WEFT_ONNX_STRING, .string = text};
    int64_t *integers = NEW(arena, int64_t);
    float *real = NEW(arena, float);
    int count = 0;
    if (*text == '\'') {
        attribute.string = text + 1;
    } else if (*text == '@') {
        attribute = (weft_onnx_attribute){name, WEFT_ONNX_GRAPH,
                                          .graph = &s->subgraphs[strtol(text + 1, NULL, 10)]};
    } else if (*text == '[' && strchr(text, '.')) {
        while (*text != ']')
            real[count++] = strtof(text + 1, &text);
        attribute = (weft_onnx_attribute){name,     WEFT_ONNX_FLOATS,  NULL,        NULL,
                                          WEFT_F32, WEFT_SHAPE(count), .data = real};
    } else if (*text == '[') {
        read_list(text, integers, &count);
        attribute = (weft_onnx_attribute){
            name, WEFT_ONNX_INTS, NULL, NULL, WEFT_I64, WEFT_SHAPE(count), .data = integers};
    } else if (strchr(text, '.')) {
        *real = strtof(text, NULL);
        attribute =
            (weft_onnx_attribute){name, WEFT_ONNX_FLOAT, NULL, NULL, WEFT_F32, {0}, .data = real};
    } else if (!isalpha((unsigned char)*text)) {
        *integers = strtoll(text, NULL, 10);
        attribute =
            (weft_onnx_attribute){name, WEFT_ONNX_INT, NULL, NULL, WEFT_I64, {0}, .data = integers};
    }
    return attribute;
}

static weft_onnx_node read_node(sketch *s, char *names, char *text) {
    weft_arena *arena = &s->arena;
    const char **inputs = NEW(arena, const char *), **outputs = NEW(arena, const char *);
    weft_onnx_attribute *attributes = NEW(arena, weft_onnx_attribute);
    weft_onnx_node node = {strsep(&text, " "), names, inputs, outputs, .attributes = attributes};
    while (names)
        outputs[node.output_count++] = strsep(&names, ",");
    while (text) {
        char *value = strsep(&text, " "), *word = strsep(&value, "=");
        if (value)
            attributes[node.attribute_count++] = read_attribute(s, word, value);
        else
            inputs[node.input_count++] = strcmp(word, "_") ? word : "";
    }
    return node;
}

static void read_statement(sketch *s, char *name, char *text) {
    weft_onnx_model *model = &s->model;
    if (!strncmp(text, "input ", 6)) {
        weft_onnx_port *port = &model->inputs[model->input_count++];
        *port = (weft_onnx_port){.name = name, .has_shape = true};
        read_type(text + 6, &port->dtype, &port->shape);
    } else if (!strncmp(text, "graph", 5)) {
        weft_onnx_node ports = read_node(s, name, text);
        weft_onnx_subgraph *graph = &s->subgraphs[s->subgraph_count++];
        *graph = (weft_onnx_subgraph){.inputs = (const char **)ports.inputs,
                                      .outputs = (const char **)ports.outputs,
                                      .nodes = model->nodes,
                                      .input_count = ports.input_count,
                                      .output_count = ports.output_count,
                                      .node_count = model->node_count};
        model->nodes = NEW(&s->arena, weft_onnx_node);
        model->node_count = 0;
    } else if (text[strcspn(text, "[ ")] == '[') {
        model->initializers[model->initializer_count] = sketch_tensor(&s->arena, text);
        model->initializers[model->initializer_count++].name = name;
    } else {
        weft_onnx_node node = model->nodes[model->node_count++] = read_node(s, name, text);
        model->outputs->name = node.outputs[node.output_count - 1];
    }
}

void sketch_model(sketch *s, int64_t opset, const char *text) {
    *s = (sketch){.model = {.path = "model.onnx", .opset = opset, .output_count = 1}};
    s->model.inputs = NEW(&s->arena, weft_onnx_port);
    s->model.outputs = NEW(&s->arena, weft_onnx_port);
    s->model.initializers = NEW(&s->arena, weft_onnx_initializer);
    s->subgraphs = NEW(&s->arena, weft_onnx_subgraph);
    s->model.nodes = NEW(&s->arena, weft_onnx_node);
    for (char *rest = checked(weft_arena_string(&s->arena, text)); rest;) {
        char *statement = strsep(&rest, ";");
        statement += strspn(statement, " ");
        char *name = strsep(&statement, " ");
        if (!statement)
            give_up("%s is no statement", name);
        read_statement(s, name, statement + strlen("= "));
    }
    assert_ok(weft_onnx_flatten(&s->arena, &s->model));
    assert_ok(weft_intent_decide(&s->arena, &s->model));
}

weft_status sketch_lower(sketch *s, int64_t batch) {
    weft_builder b;
    weft_value **inputs = NEW(&s->arena, weft_value *);
    s->graph = (weft_graph){.arena = &s->arena};
    weft_builder_start(&b, &s->graph, weft_cpu_evaluate);
    for (int i = 0; i < s->model.input_count; i++) {
        weft_onnx_port port = s->model.inputs[i];
        port.shape.dims[0] = batch;
        inputs[i] = weft_input(&b, port.name, port.dtype, port.shape);
    }
    s->import.model = &s->model;
    s->import.inputs = inputs;
    s->import.random_key = weft_scalar(&b, WEFT_U64, 1);
    weft_onnx_lower(&b, &s->import);
    return weft_builder_finish(&b);
}
