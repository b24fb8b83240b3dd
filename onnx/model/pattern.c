/* Following names to their definitions, and comparing those with a pattern's text. */
#include "onnx/model/pattern.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_STEPS = 1000,
    MAX_SUBGRAPH_NAMES = 256,
    MAX_UNIFORM_ELEMENTS = 1 << 16
};

static bool has_type(const weft_onnx_node *node, const char *type, int inputs) {
    return !strcmp(node->type, type) && node->input_count == inputs;
}

static const weft_onnx_subgraph *subgraph_of(const weft_onnx_node *node, const char *name) {
    const weft_onnx_attribute *attribute = weft_onnx_find_attribute(node, name);
    return attribute ? attribute->graph : NULL;
}

static weft_onnx_term with_contents(weft_onnx_term term, weft_dtype dtype, weft_shape shape,
                                    const void *data) {
    int64_t count = weft_shape_count(&shape);
    term.shape = shape;
    term.uniform = count <= MAX_UNIFORM_ELEMENTS;
    for (int64_t i = 0; term.uniform && i < count; i++) {
        double number;
        weft_convert(&number, WEFT_F64, (const char *)data + (size_t)i * weft_dtype_size(dtype),
                     dtype, 1);
        term.uniform = i == 0 || number == term.number;
        term.number = number;
    }
    return term;
}

static weft_onnx_term initializer_term(const weft_onnx_initializer *initializer) {
    return with_contents((weft_onnx_term){.name = initializer->name}, initializer->dtype,
                         initializer->shape, initializer->data);
}

static weft_status define(weft_arena *arena, weft_table *definitions, weft_onnx_term term) {
    void *copy = weft_arena_copy(arena, &term, 1, sizeof term);
    WEFT_TRY_POINTER(copy);
    return weft_table_name(arena, definitions, term.name, copy);
}

weft_status weft_onnx_list_definitions(weft_arena *arena, const weft_onnx_model *model,
                                       weft_table *definitions) {
    for (int i = 0; i < model->input_count; i++)
        WEFT_TRY(define(arena, definitions, (weft_onnx_term){.name = model->inputs[i].name}));
    for (int i = 0; i < model->initializer_count; i++)
        WEFT_TRY(define(arena, definitions, initializer_term(&model->initializers[i])));
    for (int n = 0; n < model->node_count; n++) {
        const weft_onnx_node *node = &model->nodes[n];
        for (int i = 0; i < node->output_count; i++)
            WEFT_TRY(define(arena, definitions,
                            (weft_onnx_term){.name = node->outputs[i], .node = node, .output = i}));
    }
    return NULL;
}

static weft_onnx_term find_in(const weft_onnx_subgraph *graph, const char *name) {
    for (int i = 0; i < graph->input_count; i++)
        if (!strcmp(graph->inputs[i], name))
            return (weft_onnx_term){.graph = graph, .name = name};
    for (int n = 0; n < graph->node_count; n++) {
        const weft_onnx_node *node = &graph->nodes[n];
        for (int i = 0; i < node->output_count; i++)
            if (!strcmp(node->outputs[i], name))
                return (weft_onnx_term){.graph = graph, .name = name, .node = node, .output = i};
    }
    return (weft_onnx_term){0};
}

static weft_onnx_term find(weft_onnx_match *m, const weft_onnx_subgraph *graph, const char *name) {
    if (!*name || ++m->steps > MAX_STEPS)
        return (weft_onnx_term){0};
    for (; graph; graph = graph->parent) {
        if (graph->input_count + graph->node_count > MAX_SUBGRAPH_NAMES)
            return (weft_onnx_term){0};
        weft_onnx_term term = find_in(graph, name);
        if (term.name)
            return term;
    }
    const weft_onnx_term *term = weft_table_find(m->definitions, name);
    return term ? *term : (weft_onnx_term){0};
}

static weft_onnx_term resolve(weft_onnx_match *m, const weft_onnx_subgraph *graph,
                              const char *name);

static weft_onnx_term input_of(weft_onnx_match *m, const weft_onnx_term *term, int input) {
    return resolve(m, term->graph, term->node->inputs[input]);
}

/* The little arithmetic on constants that an exporter leaves when it does not optimize. */
static weft_onnx_term fold(weft_onnx_match *m, weft_onnx_term term) {
    const weft_onnx_node *node = term.node;
    const weft_onnx_attribute *value = node->attributes;
    if (has_type(node, "Constant", 0) && node->attribute_count == 1 && value->data)
        return with_contents(term, value->dtype, value->shape, value->data);
    if (has_type(node, "Shape", 1) && weft_node_integer(node, "end", 1) == 0)
        return with_contents(term, WEFT_I64, WEFT_SHAPE(0), NULL);
    bool compares = has_type(node, "Equal", 2), casts_like = has_type(node, "CastLike", 2);
    if (!compares && !casts_like && !has_type(node, "Cast", 1))
        return term;
    weft_onnx_term x = input_of(m, &term, 0);
    term.shape = x.shape;
    term.number = x.number;
    if (compares) {
        weft_onnx_term y = input_of(m, &term, 1);
        term.uniform = x.uniform && y.uniform && y.shape.rank == 0;
        term.number = x.number == y.number;
    } else { /* every type holds 0 and 1; CastLike is how a script types its other integers */
        term.uniform = x.uniform && (casts_like || x.number == 0 || x.number == 1);
    }
    return term;
}

static weft_onnx_term resolve(weft_onnx_match *m, const weft_onnx_subgraph *graph,
                              const char *name) {
    weft_onnx_term term = find(m, graph, name);
    if (!term.node)
        return term;
    if (has_type(term.node, "Identity", 1))
        return input_of(m, &term, 0);
    if (!has_type(term.node, "If", 1))
        return fold(m, term);
    weft_onnx_term condition = input_of(m, &term, 0);
    const weft_onnx_subgraph *branch =
        subgraph_of(term.node, condition.number != 0 ? "then_branch" : "else_branch");
    if (condition.uniform && branch && term.output < branch->output_count)
        return resolve(m, branch, branch->outputs[term.output]);
    return term;
}

static const weft_onnx_term *variable(const weft_onnx_match *m, const char *name, size_t length) {
    for (int i = 0; i < m->count; i++)
        if (m->variables[i].length == length && !strncmp(m->variables[i].name, name, length))
            return &m->variables[i].term;
    return NULL;
}

const weft_onnx_term *weft_onnx_bound(const weft_onnx_match *m, const char *name) {
    return variable(m, name, strlen(name));
}

/* The functions below move a cursor through the pattern, as far as it fits. */

static bool take(const char **cursor, char sign) {
    bool found = **cursor == sign;
    *cursor += found;
    return found;
}

static size_t take_word(const char **cursor) {
    const char *start = *cursor;
    while (isalpha((unsigned char)**cursor))
        ++*cursor;
    return (size_t)(*cursor - start);
}

static double take_number(const char **cursor) {
    char *end;
    long long number = strtoll(*cursor, &end, 10);
    *cursor = end;
    return (double)number;
}

static bool fits_variable(weft_onnx_match *m, const weft_onnx_term *term, const char **cursor) {
    const char *name = *cursor;
    size_t length = take_word(cursor);
    const weft_onnx_term *known = variable(m, name, length);
    if (!term->name || m->count == WEFT_COUNT_OF(m->variables))
        return false;
    if (known)
        return known->graph == term->graph && !strcmp(known->name, term->name);
    m->variables[m->count].name = name;
    m->variables[m->count].length = length;
    m->variables[m->count++].term = *term;
    return true;
}

static bool fits_constant(const weft_onnx_term *term, const char **cursor) {
    bool vector = take(cursor, '[');
    if (!term->uniform || term->shape.rank != vector)
        return false;
    if (take(cursor, ']'))
        return term->shape.dims[0] == 0;
    return weft_shape_count(&term->shape) == 1 && term->number == take_number(cursor) &&
           (!vector || take(cursor, ']'));
}

static bool has_plain_attributes(const weft_onnx_node *node) {
    for (int i = 0; i < node->attribute_count; i++) {
        const char *name = node->attributes[i].name;
        if (!node->attributes[i].graph && strcmp(name, "axes") != 0 && strcmp(name, "to") != 0 &&
            strcmp(name, "keepdims") != 0 && weft_node_integer(node, name, 0) != 0)
            return false;
    }
    return true;
}

static bool fits(weft_onnx_match *m, const weft_onnx_term *term, const char **cursor);

static bool fits_list(weft_onnx_match *m, const weft_onnx_subgraph *graph, const char *const *names,
                      int count, const char **cursor) {
    for (int i = 0; i < count; i++) {
        if (i > 0 && !take(cursor, ','))
            return false;
        weft_onnx_term term = resolve(m, graph, names[i]);
        if (take(cursor, '~') ? *names[i] != '\0' : !fits(m, &term, cursor))
            return false;
    }
    return true;
}

static bool fits_node(weft_onnx_match *m, const weft_onnx_term *term, const char **cursor) {
    const weft_onnx_node *node = term->node;
    const char *type = *cursor;
    size_t length = take_word(cursor);
    if (!node || term->uniform || !has_plain_attributes(node) ||
        !(take(cursor, '*') || (!strncmp(node->type, type, length) && !node->type[length])) ||
        term->output != (take(cursor, '#') ? take_number(cursor) : 0) || !take(cursor, '(') ||
        !fits_list(m, term->graph, node->inputs, node->input_count, cursor))
        return false;
    const weft_onnx_attribute *axes = weft_onnx_find_attribute(node, "axes");
    if (!axes)
        return take(cursor, ')');
    if (!axes->data)
        return false;
    weft_onnx_term last = with_contents((weft_onnx_term){0}, axes->dtype, axes->shape, axes->data);
    return take(cursor, ',') && fits_constant(&last, cursor) && take(cursor, ')');
}

static bool fits(weft_onnx_match *m, const weft_onnx_term *term, const char **cursor) {
    if (take(cursor, '_'))
        return true;
    if (take(cursor, '$'))
        return fits_variable(m, term, cursor);
    if (**cursor == '*' || isalpha((unsigned char)**cursor))
        return fits_node(m, term, cursor);
    return (**cursor == '[' || isdigit((unsigned char)**cursor)) && fits_constant(term, cursor);
}

/* Forgets the variables after the first `count` unless the pattern fitted. */
static bool conclude(weft_onnx_match *m, int count, bool fitted) {
    if (!fitted)
        m->count = count;
    return fitted;
}

bool weft_onnx_starts(weft_onnx_match *m, const char *value, const char *pattern) {
    int count = m->count;
    return conclude(m, count, fits_list(m, NULL, &value, 1, &pattern));
}

bool weft_onnx_is(weft_onnx_match *m, const char *variable, const char *pattern) {
    const weft_onnx_term *term = weft_onnx_bound(m, variable);
    int count = m->count;
    return conclude(m, count, term && fits(m, term, &pattern));
}

bool weft_onnx_enters(weft_onnx_match *m, const char *variable, const char *attribute,
                      const char *inputs, const char *outputs) {
    const weft_onnx_term *term = weft_onnx_bound(m, variable);
    const weft_onnx_subgraph *graph =
        term && term->node ? subgraph_of(term->node, attribute) : NULL;
    int count = m->count;
    return conclude(m, count,
                    graph && fits_list(m, graph, graph->inputs, graph->input_count, &inputs) &&
                        fits_list(m, graph, graph->outputs, graph->output_count, &outputs) &&
                        !*inputs && !*outputs);
}
