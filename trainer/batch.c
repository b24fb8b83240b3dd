/* Matching a batch's arrays to a model's inputs. */
#include "trainer/batch.h"

#include <string.h>

#include "devices/cpu/cpu.h"
#include "proto/plan.h"

enum {
    MOST_ELEMENTS_OF_A_CONSTANT = 64
};

const char *weft_spanned_array(const char *name) {
    size_t length = strlen(WEFT_SPANS_INPUT);
    return strncmp(name, WEFT_SPANS_INPUT, length) ? NULL : name + length;
}

bool weft_may_decide_a_shape(bool is_setting, const weft_tensor *input) {
    return (is_setting || !weft_dtype_is_float(input->dtype)) &&
           weft_shape_count(&input->shape) <= MOST_ELEMENTS_OF_A_CONSTANT;
}

weft_status weft_input_column(weft_normalizations all, weft_action action, const char *name,
                              weft_dtype dtype, weft_column *column) {
    const weft_normalization *normalization;
    *column = (weft_column){.dtype = dtype, .finite = action != WEFT_ACTION_RUN};
    WEFT_TRY(weft_normalization_find(all, name, dtype, &normalization));
    if (normalization) {
        column->normalize = true;
        column->mean = normalization->mean;
        column->deviation = normalization->deviation;
    }
    return NULL;
}

weft_status weft_batch_read_constant(weft_arena *arena, weft_normalizations all, weft_action action,
                                     weft_batch_input *input) {
    const weft_shape *stored = &input->array->shape;
    weft_tensor *planned = &input->planned;
    weft_column column;
    WEFT_TRY(weft_input_column(all, action, input->array->name, planned->dtype, &column));
    column.array = input->array;
    WEFT_TRY_POINTER(planned->data = weft_arena_alloc(arena, 1, weft_tensor_bytes(planned)));
    return weft_column_read(&column, 0, stored->rank ? stored->dims[0] : 1, planned->data);
}

/* `values` is the ragged array that the input is to take, or to take the offsets of. */
static weft_status check_port(const weft_onnx_model *model, const weft_onnx_port *port,
                              const char *values) {
    const weft_onnx_ragged *use = &port->ragged;
    bool are_offsets = strcmp(port->name, values) != 0;
    const weft_onnx_node *reader = use->reader || are_offsets ? use->reader : use->measurer;
    if (reader)
        return weft_refuse("%s: \"%s\" is ragged, but %s node %s reads \"%s\"; ragged ids, their "
                           "weights and their offsets must be inputs that go straight to an "
                           "EmbeddingBag, and nowhere else",
                           model->path, values, reader->type, reader->name, port->name);
    if (!are_offsets && (!use->offsets || use->offsets == port))
        return weft_refuse("%s: \"%s\" is ragged, but no EmbeddingBag takes it as ids or weights",
                           model->path, values);
    if (port->has_shape && (port->shape.rank != 1 || port->shape.dims[0] >= 0))
        return weft_refuse("%s: \"%s\" is ragged, but the input \"%s\" has the shape %s; export it "
                           "with one dynamic axis (dynamic_shapes or dynamic_axes)",
                           model->path, values, port->name, WEFT_SHAPE_TEXT(&port->shape));
    return NULL;
}

static bool have_equal_offsets(const weft_ragged *a, const weft_ragged *b) {
    return a->samples == b->samples &&
           !memcmp(a->offsets, b->offsets, (size_t)(a->samples + 1) * sizeof *a->offsets);
}

static weft_status match_offsets(const weft_onnx_model *model, const weft_onnx_port *port,
                                 const weft_ragged *ragged, weft_batch_input *inputs) {
    WEFT_TRY(check_port(model, port, port->name));
    WEFT_TRY(check_port(model, port->ragged.offsets, port->name));
    const weft_ragged **shared = &inputs[port->ragged.offsets - model->inputs].ragged;
    if (*shared && !have_equal_offsets(*shared, ragged))
        return weft_refuse("\"%s.offsets\" and \"%s.offsets\" differ, but %s cuts both arrays by "
                           "its one input \"%s\"",
                           (*shared)->values->name, port->name, model->path,
                           port->ragged.offsets->name);
    *shared = ragged;
    return NULL;
}

weft_status weft_batch_match_ragged(const weft_onnx_model *model, weft_batch *batch) {
    weft_batch_input *inputs = batch->inputs;
    for (int i = 0; i < model->input_count; i++)
        if (inputs[i].ragged && inputs[i].array)
            WEFT_TRY(match_offsets(model, &model->inputs[i], inputs[i].ragged, inputs));
    for (int i = 0; i < model->input_count; i++) {
        const weft_onnx_port *port = &model->inputs[i], *offsets = port->ragged.offsets;
        if (offsets && offsets != port && !inputs[i].ragged && !inputs[i].is_left_out &&
            (!weft_batch_is_whole(batch) || inputs[offsets - model->inputs].ragged))
            return weft_refuse("an EmbeddingBag cuts \"%s\" by offsets, so the data needs an array "
                               "\"%s.offsets\", with one entry more than there are samples",
                               port->name, port->name);
    }
    return NULL;
}

static weft_status describe_ragged(const weft_onnx_port *port, const weft_batch_input *input,
                                   int64_t samples, weft_tensor *planned) {
    bool holds_offsets = port->ragged.offsets == port;
    int64_t length = holds_offsets ? samples + port->ragged.last_offset : input->capacity;
    if (!holds_offsets && !length)
        WEFT_TRY(weft_ragged_longest(input->ragged, samples, &length));
    *planned = (weft_tensor){.dtype = port->dtype, .shape = WEFT_SHAPE(length)};
    return NULL;
}

weft_status weft_batch_describe(weft_arena *arena, const weft_onnx_model *model,
                                const weft_batch *batch, weft_onnx_feed *feed) {
    weft_tensor *planned;
    bool *has_rows;
    const char **ragged;
    WEFT_TRY_NEW(arena, planned, model->input_count);
    WEFT_TRY_NEW(arena, has_rows, model->input_count);
    WEFT_TRY_NEW(arena, ragged, model->input_count);
    for (int i = 0; i < model->input_count; i++) {
        const weft_batch_input *input = &batch->inputs[i];
        /* A scalar stands in for an input that no node reads. */
        planned[i] = input->is_left_out ? (weft_tensor){.dtype = WEFT_F32} : input->planned;
        has_rows[i] = input->has_rows;
        if (!input->ragged)
            continue;
        ragged[i] = input->ragged->values->name;
        WEFT_TRY(describe_ragged(&model->inputs[i], input, batch->samples, &planned[i]));
    }
    *feed = (weft_onnx_feed){model,  planned,        has_rows,
                             ragged, batch->samples, .evaluate = weft_cpu_evaluate};
    return NULL;
}
