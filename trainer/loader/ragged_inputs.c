/* Matching ragged arrays to the inputs that a model's bags read. */
#include <string.h>

#include "trainer/loader/sources.h"

weft_status weft_sources_find_ragged(const weft_sources *sources, const char *name,
                                     const weft_ragged **ragged) {
    *ragged = weft_table_find(sources->found_ragged, name);
    if (*ragged || !sources->dataset)
        return NULL;
    WEFT_TRY(weft_ragged_find(sources->arena, sources->dataset, name, ragged));
    return weft_table_name(sources->arena, sources->found_ragged, name, (void *)*ragged);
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

static bool cut_alike(const weft_ragged *a, const weft_ragged *b) {
    return a->samples == b->samples &&
           !memcmp(a->offsets, b->offsets, (size_t)(a->samples + 1) * sizeof *a->offsets);
}

/* Gives an input, and the one that holds its offsets, its array if that is ragged. */
static weft_status match_values(weft_sources *sources, const weft_onnx_model *model, int index) {
    const weft_onnx_port *port = &model->inputs[index];
    const weft_ragged *ragged;
    WEFT_TRY(weft_sources_find_ragged(sources, port->name, &ragged));
    if (!ragged)
        return NULL;
    WEFT_TRY(check_port(model, port, port->name));
    WEFT_TRY(check_port(model, port->ragged.offsets, port->name));
    const weft_ragged **shared = &sources->ragged[port->ragged.offsets - model->inputs];
    if (*shared && !cut_alike(*shared, ragged))
        return weft_refuse("\"%s.offsets\" and \"%s.offsets\" differ, but %s cuts both arrays by "
                           "its one input \"%s\"",
                           (*shared)->values->name, port->name, model->path,
                           port->ragged.offsets->name);
    sources->ragged[index] = *shared = ragged;
    return NULL;
}

weft_status weft_sources_match_ragged(weft_sources *sources, const weft_onnx_model *model,
                                      weft_feeding feeding) {
    WEFT_TRY_NEW(sources->arena, sources->ragged, model->input_count);
    for (int i = 0; i < model->input_count; i++)
        WEFT_TRY(match_values(sources, model, i));
    for (int i = 0; i < model->input_count; i++) {
        const weft_onnx_port *port = &model->inputs[i], *offsets = port->ragged.offsets;
        if (offsets && offsets != port && !sources->ragged[i] &&
            (feeding != WEFT_FEED_WHOLE || sources->ragged[offsets - model->inputs]))
            return weft_refuse("an EmbeddingBag cuts \"%s\" by offsets, so the data needs an array "
                               "\"%s.offsets\", with one entry more than there are samples",
                               port->name, port->name);
    }
    return NULL;
}

weft_status weft_sources_shape_ragged(const weft_sources *sources, const weft_onnx_model *model,
                                      int64_t rows, weft_tensor *inputs, const char ***ragged) {
    WEFT_TRY_NEW(sources->arena, *ragged, model->input_count);
    for (int i = 0; i < model->input_count; i++) {
        const weft_onnx_port *port = &model->inputs[i];
        const weft_ragged *array = sources->ragged[i];
        if (!array)
            continue;
        int64_t length = rows + port->ragged.last_offset;
        if (port->ragged.offsets != port)
            WEFT_TRY(weft_ragged_longest(array, rows, &length));
        inputs[i] = (weft_tensor){.dtype = port->dtype, .shape = WEFT_SHAPE(length)};
        (*ragged)[i] = array->values->name;
    }
    return NULL;
}
