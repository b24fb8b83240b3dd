/* The inputs of a step's graph. */
#include "onnx/import/feed.h"

#include "proto/plan.h"

static weft_value *add_input(weft_builder *b, const weft_onnx_feed *feed, int index) {
    const weft_tensor *given = &feed->inputs[index];
    if (given->data)
        return weft_constant(b, given->dtype, given->shape, given->data);
    weft_shape shape = given->shape;
    if (feed->batched[index])
        shape.dims[0] = feed->rows;
    weft_value *input = weft_input(b, feed->model->inputs[index].name, given->dtype, shape);
    input->unbatched = !feed->batched[index];
    return input;
}

/* Of the model's input of offsets only the shape is used: bags are fed spans instead. */
static weft_status add_offsets(weft_builder *b, const weft_onnx_feed *feed, int index,
                               weft_value **offsets, weft_value **spans) {
    const weft_onnx_port *port = &feed->model->inputs[index];
    char *name = weft_arena_printf(b->graph->arena, WEFT_SPANS_INPUT "%s", feed->ragged[index]);
    WEFT_TRY_POINTER(name);
    *offsets =
        weft_input(b, port->name, port->dtype, WEFT_SHAPE(feed->rows + port->ragged.last_offset));
    (*offsets)->unbatched = true;
    *spans = weft_input(b, name, WEFT_I64, WEFT_SHAPE(feed->rows, 2));
    return NULL;
}

weft_status weft_onnx_import_fed(weft_builder *b, const weft_onnx_feed *feed,
                                 weft_onnx_import *import) {
    const weft_onnx_model *model = feed->model;
    weft_value **inputs, **spans;
    WEFT_TRY_NEW(b->graph->arena, spans, model->input_count);
    WEFT_TRY_NEW(b->graph->arena, inputs, model->input_count);
    for (int i = 0; i < model->input_count; i++) {
        const weft_onnx_port *port = &model->inputs[i];
        if (feed->ragged && feed->ragged[i] && port->ragged.offsets == port)
            WEFT_TRY(add_offsets(b, feed, i, &inputs[i], &spans[i]));
        else
            inputs[i] = add_input(b, feed, i);
    }
    import->model = model;
    import->inputs = inputs;
    import->spans = spans;
    import->random_key = weft_input(b, WEFT_RANDOM_KEY_INPUT, WEFT_U64, (weft_shape){0});
    weft_onnx_lower(b, import);
    return weft_builder_finish(b);
}
