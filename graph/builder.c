/* The builder: shape inference, constant folding and the poison value. */
#include "graph/builder.h"

#include <inttypes.h>

void weft_builder_start(weft_builder *b, weft_graph *graph, weft_evaluator evaluate) {
    *b = (weft_builder){.graph = graph,
                        .evaluate = evaluate,
                        .section = WEFT_FORWARD,
                        .origin = "",
                        .values_left = WEFT_MAX_VALUES,
                        .bytes_left = (int64_t)WEFT_MAX_CONSTANT_GIB << 30};
    for (int i = 0; i < WEFT_MAX_OUTPUTS; i++)
        b->poison_outputs[i] = &b->poison;
    b->poison_node = (weft_node){.outputs = b->poison_outputs, .origin = ""};
}

weft_status weft_builder_finish(weft_builder *b) {
    weft_status error = b->error;
    b->error = NULL;
    return error;
}

bool weft_record(weft_builder *b, weft_status status) {
    if (status && b->origin[0])
        status = weft_within(status, "%s", b->origin);
    b->error = weft_first_error(b->error, status);
    return !b->error;
}

weft_value *weft_reject(weft_builder *b, const char *format, ...) {
    va_list list;
    va_start(list, format);
    weft_record(b, weft_error_from_list(WEFT_REFUSED, format, list));
    va_end(list);
    return &b->poison;
}

static weft_status spend_bytes(weft_builder *b, int64_t count, size_t size) {
    if (count < 0 || (size && count > b->bytes_left / (int64_t)size))
        return weft_refuse("the graph's constants, given and computed, pass the limit of %d GiB; "
                           "store large ones as initializers",
                           WEFT_MAX_CONSTANT_GIB);
    b->bytes_left -= count * (int64_t)size;
    return NULL;
}

static weft_status spend_values(weft_builder *b, int count) {
    if (count > b->values_left)
        return weft_refuse("the graph passes the limit of %d tensors; use shorter sequences or "
                           "fewer iterations",
                           WEFT_MAX_VALUES);
    b->values_left -= count;
    return NULL;
}

void *weft_builder_alloc(weft_builder *b, int64_t count, size_t size) {
    weft_status status = spend_bytes(b, count, size);
    void *memory = status ? NULL : weft_arena_alloc(b->graph->arena, count, size);
    if (!memory)
        weft_record(b, status ? status : weft_out_of_memory());
    return memory;
}

static weft_value *add_value(weft_builder *b, weft_value like) {
    weft_value *value = &b->poison;
    if (weft_record(b, weft_shape_check(&like.shape)) && weft_record(b, spend_values(b, 1)))
        weft_record(b, weft_graph_add_value(b->graph, &like, &value));
    return value;
}

weft_value *weft_input(weft_builder *b, const char *name, weft_dtype dtype, weft_shape shape) {
    return add_value(
        b, (weft_value){.name = name, .dtype = dtype, .shape = shape, .role = WEFT_INPUT});
}

weft_value *weft_variable(weft_builder *b, const char *name, weft_dtype dtype, weft_shape shape,
                          weft_source source) {
    weft_value like = {.name = name, .dtype = dtype, .shape = shape, .role = WEFT_VARIABLE};
    like.source = source;
    return add_value(b, like);
}

weft_value *weft_constant(weft_builder *b, weft_dtype dtype, weft_shape shape, const void *data) {
    weft_value *value =
        add_value(b, (weft_value){.dtype = dtype, .shape = shape, .role = WEFT_CONSTANT});
    if (weft_failed(b))
        return &b->poison;
    int64_t count = weft_shape_count(&shape);
    void *copy = weft_builder_alloc(b, count, weft_dtype_size(dtype));
    if (!copy)
        return &b->poison;
    if (data)
        weft_convert(copy, dtype, data, dtype, count);
    value->data = copy;
    return value;
}

weft_value *weft_scalar(weft_builder *b, weft_dtype dtype, double value) {
    uint64_t bits;
    weft_convert(&bits, dtype, &value, WEFT_F64, 1);
    return weft_constant(b, dtype, (weft_shape){0}, &bits);
}

weft_value *weft_scalar_like(weft_builder *b, const weft_value *like, double value) {
    return weft_scalar(b, like->dtype, value);
}

void weft_mark_output(weft_builder *b, const char *name, weft_value *value) {
    if (!weft_failed(b))
        weft_record(b, weft_graph_add_output(b->graph, name, value));
}

/* A small result can take any work and memory, as a pool does whose window is nearly all padding.
 */
#define MAX_FOLDED_COST 0x1p24

static bool can_fold(const weft_builder *b, const weft_node *node) {
    bool can = b->evaluate && node->output_count > 0 && !node->op->exchanges;
    for (int i = 0; i < node->input_count; i++)
        can = can && node->inputs[i]->role == WEFT_CONSTANT && !node->inputs[i]->counts_samples;
    for (int i = 0; i < node->output_count; i++)
        can = can && node->outputs[i]->kind == WEFT_DENSE &&
              weft_shape_count(&node->outputs[i]->shape) <= WEFT_MAX_FOLDED_ELEMENTS;
    return can && weft_node_cost(node) <= MAX_FOLDED_COST;
}

static weft_status fold(weft_builder *b, weft_node *node) {
    void *results[WEFT_MAX_OUTPUTS];
    for (int i = 0; i < node->output_count; i++) {
        size_t bytes = weft_value_bytes(node->outputs[i]);
        WEFT_TRY(spend_bytes(b, 1, bytes));
        WEFT_TRY_POINTER(results[i] = weft_arena_alloc(b->graph->arena, 1, bytes));
    }
    WEFT_TRY(weft_recode(b->evaluate(node, results), WEFT_REFUSED));
    for (int i = 0; i < node->output_count; i++) {
        node->outputs[i]->role = WEFT_CONSTANT;
        node->outputs[i]->producer = NULL;
        node->outputs[i]->data = results[i];
    }
    b->graph->node_count--;
    return NULL;
}

/* A result is bfloat16 if the floating inputs all are. The op's rule sets any other type. */
static weft_dtype default_dtype(const weft_node *node) {
    bool any = false;
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *x = node->inputs[i];
        if (x && x->dtype == WEFT_F32)
            return WEFT_F32;
        any = any || (x && x->dtype == WEFT_BF16);
    }
    return any ? WEFT_BF16 : WEFT_F32;
}

static weft_status add_node(weft_builder *b, weft_node *like, const weft_shape *shape,
                            weft_node **node) {
    const weft_op_def *op = like->op;
    while (like->input_count > 0 && !like->inputs[like->input_count - 1])
        like->input_count--;
    if (like->input_count < op->min_inputs || like->input_count > op->max_inputs)
        return weft_refuse("%s cannot take %d inputs", op->name, like->input_count);
    if (shape)
        WEFT_TRY(weft_shape_check(shape));

    like->output_count = op->outputs == WEFT_VARIADIC ? like->input_count : op->outputs;
    WEFT_TRY(spend_values(b, like->output_count));
    WEFT_TRY(spend_bytes(b, like->input_count, sizeof *like->inputs)); /* a Concat may have many */
    WEFT_TRY_NEW(b->graph->arena, like->outputs, like->output_count);
    weft_dtype dtype = default_dtype(like);
    bool from_weight = false;
    for (int i = 0; i < like->input_count; i++)
        from_weight = from_weight || (like->inputs[i] && like->inputs[i]->from_weight);
    for (int i = 0; i < like->output_count; i++) {
        weft_value output = {.dtype = dtype,
                             .shape = shape && i == 0 ? *shape : (weft_shape){0},
                             .from_weight = from_weight};
        WEFT_TRY(weft_graph_add_value(b->graph, &output, &like->outputs[i]));
    }
    WEFT_TRY(weft_node_infer(like));
    WEFT_TRY(weft_graph_add_node(b->graph, like, node));
    return can_fold(b, *node) ? fold(b, *node) : NULL;
}

weft_node *weft_emit(weft_builder *b, const weft_op_def *op, const void *attributes,
                     const weft_shape *shape, weft_value *const *inputs, int input_count) {
    weft_node *node = &b->poison_node;
    weft_node like = {.op = op,
                      .attributes = attributes,
                      .inputs = (weft_value **)inputs,
                      .input_count = input_count,
                      .section = b->section,
                      .site = b->site,
                      .origin = b->origin};
    bool added = !weft_failed(b) && weft_record(b, add_node(b, &like, shape, &node));
    return added ? node : &b->poison_node;
}

weft_value *weft_apply(weft_builder *b, const weft_op_def *op, const void *attributes,
                       const weft_shape *shape, weft_value *const *inputs, int input_count) {
    return weft_emit(b, op, attributes, shape, inputs, input_count)->outputs[0];
}

weft_node *weft_emit_backward(weft_builder *b, const weft_op_def *op, const weft_node *forward,
                              const weft_shape *shape, weft_value *const *inputs, int input_count) {
    weft_node *node = weft_emit(b, op, forward->attributes, shape, inputs, input_count);
    node->forward = forward;
    return node;
}

int weft_axis(weft_builder *b, const weft_value *x, int64_t axis) {
    if (axis >= -x->shape.rank && axis < x->shape.rank)
        return (int)(axis < 0 ? axis + x->shape.rank : axis);
    weft_reject(b, "a tensor of shape %s has no axis %" PRId64, WEFT_SHAPE_TEXT(&x->shape), axis);
    return 0;
}
