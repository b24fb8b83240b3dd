/* Rewriting a bfloat16 convolution of few channels, such as a network's first, for tensor cores.
 *
 * They take channels eight at a time, so three channels would leave them mostly idle. Here the
 * strides move into the channels, of the input and of the filters alike: ResNet's 7 x 7 window of
 * stride 2 on 3 channels becomes a 4 x 4 window of stride 1 on 12, padded to 16. The input is
 * rounded, padded and reordered in one pass, and the filters' gradient reads that copy too.
 *
 * A window that grows has zeros for its new taps. An infinity or a NaN in the input then also makes
 * NaN of the outputs whose new taps reach it, as in cuDNN's Winograd and FFT engines. None is lost.
 */
#include "graph/edit.h"
#include "ops/elementwise.h"
#include "ops/fused/space_to_depth.h"
#include "worker/passes/passes.h"

enum {
    CHANNEL_MULTIPLE = 8,
    FEWEST_CHANNELS = 3, /* that are worth padding */
};

typedef struct stem {
    weft_window for_input, for_filters; /* the attributes of their conversions */
    weft_conv_attributes conv;
    weft_shape input, filters;
} stem;

/* Returns whether the convolution is one to rewrite. */
static bool describe_stem(const weft_node *conv, stem *s) {
    const weft_conv_attributes *old = conv->attributes;
    const weft_shape *w = &conv->inputs[1]->shape, *y = &conv->outputs[0]->shape;
    if (conv->inputs[0]->dtype != WEFT_BF16 || old->groups != 1 || w->dims[1] >= CHANNEL_MULTIPLE)
        return false;
    *s = (stem){old->window, old->window, {.groups = 1}, *y, *w};
    int64_t channels = w->dims[1];
    for (int i = 0; i < y->rank - 2; i++) {
        int64_t size = old->window.size[i], stride = old->window.stride[i];
        if (old->window.dilation[i] != 1 || stride > size)
            return false;
        channels *= stride;
        s->for_filters.pad_before[i] = 0;
        s->conv.window.stride[i] = s->conv.window.dilation[i] = 1;
        s->conv.window.size[i] = s->filters.dims[2 + i] = (size - 1) / stride + 1;
        s->input.dims[2 + i] += s->conv.window.size[i] - 1;
    }
    s->input.dims[1] = s->filters.dims[1] =
        (channels + CHANNEL_MULTIPLE - 1) / CHANNEL_MULTIPLE * CHANNEL_MULTIPLE;
    return channels >= FEWEST_CHANNELS;
}

/* What was rounded to make x, since the conversion can round it too. */
static weft_value *unrounded(weft_value *x) {
    weft_value *source =
        x->producer && x->producer->op == &weft_op_cast ? x->producer->inputs[0] : NULL;
    bool usable = source && source->dtype == WEFT_F32 &&
                  !(source->producer && source->producer->op->exchanges);
    return usable ? source : x;
}

/* A node that stands where `site` does. */
static weft_node conversion(const weft_node *site, const weft_op_def *op, const weft_window *window,
                            weft_value **from, weft_value **to) {
    return (weft_node){.op = op,
                       .attributes = window,
                       .inputs = from,
                       .outputs = to,
                       .input_count = 1,
                       .output_count = 1,
                       .section = site->section,
                       .stage = site->stage,
                       .origin = site->origin};
}

static weft_status add_like(weft_graph *graph, const weft_value *like, weft_shape shape,
                            weft_value **made) {
    weft_value value = {.dtype = like->dtype, .shape = shape, .micro_batch = like->micro_batch};
    return weft_graph_add_value(graph, &value, made);
}

static weft_status rewrite_gradient(weft_edit *edit, const stem *s, weft_node *gradient,
                                    weft_value *input) {
    weft_value *dw = gradient->outputs[0];
    weft_value *inputs[] = {input, gradient->inputs[1]}, *outputs[] = {NULL, gradient->outputs[1]};
    WEFT_TRY(add_like(edit->graph, dw, s->filters, &outputs[0]));
    weft_node like = *gradient, *added;
    like.attributes = &s->conv;
    like.inputs = inputs;
    like.outputs = outputs;
    weft_edit_rewrite(edit, gradient, &like);
    if (!weft_edit_reads(edit, dw))
        return NULL;
    like = conversion(gradient, &weft_op_depth_to_space, &s->for_filters, outputs, &dw);
    WEFT_TRY(weft_graph_add_node(edit->graph, &like, &added));
    weft_edit_insert_after(edit, gradient);
    return NULL;
}

static weft_node *filters_gradient(const weft_edit *edit, const weft_node *conv) {
    for (const weft_use *use = weft_edit_uses(edit, conv->inputs[0]); use; use = use->next)
        if (use->node && use->node->op == &weft_op_conv_grad_weights && use->index == 0 &&
            use->node->forward == conv)
            return use->node;
    return NULL;
}

/* The gradient of the input, if there is one, stays as it is. */
static weft_status rewrite_stem(const weft_device *device, weft_edit *edit, weft_node *conv,
                                const stem *s) {
    weft_value *old[] = {conv->inputs[0], conv->inputs[1]};
    weft_value *sources[] = {unrounded(old[0]), unrounded(old[1])};
    weft_value input = {.dtype = WEFT_BF16, .shape = s->input};
    weft_value filters = {.dtype = WEFT_BF16, .shape = s->filters};
    weft_value *inputs[] = {&input, &filters, conv->input_count > 2 ? conv->inputs[2] : NULL};
    weft_node conversions[2], *added, like = *conv, *gradient = filters_gradient(edit, conv);
    for (int i = 0; i < 2; i++) {
        conversions[i] = conversion(conv, &weft_op_space_to_depth,
                                    i ? &s->for_filters : &s->for_input, &sources[i], &inputs[i]);
        if (!weft_has_kernel_for(device, &conversions[i]))
            return NULL;
    }
    for (int i = 0; i < 2; i++) {
        WEFT_TRY(add_like(edit->graph, old[i], inputs[i]->shape, &inputs[i]));
        WEFT_TRY(weft_graph_add_node(edit->graph, &conversions[i], &added));
    }
    weft_edit_insert_before(edit, conv);
    like.attributes = &s->conv;
    like.inputs = inputs;
    weft_edit_rewrite(edit, conv, &like);
    if (gradient)
        WEFT_TRY(rewrite_gradient(edit, s, gradient, inputs[0]));
    for (int i = 0; i < 2; i++)
        if (sources[i] != old[i] && !weft_edit_reads(edit, old[i]))
            weft_edit_drop(edit, old[i]->producer);
    return NULL;
}

static weft_status rewrite_stems(const weft_device *device, weft_arena *scratch,
                                 weft_graph *graph) {
    weft_edit edit;
    WEFT_TRY(weft_edit_start(scratch, graph, &edit));
    for (int n = 0, count = graph->node_count; n < count; n++) {
        weft_node *node = graph->nodes[n];
        stem s;
        if (node->op == &weft_op_conv && node->section <= WEFT_FORWARD && describe_stem(node, &s))
            WEFT_TRY(rewrite_stem(device, &edit, node, &s));
    }
    return weft_edit_finish(&edit);
}

weft_status weft_deepen_stems(const weft_device *device, weft_graph *graph) {
    if (!weft_device_has_kernel(device, &weft_op_space_to_depth))
        return NULL;
    weft_arena scratch = {0};
    weft_status status = rewrite_stems(device, &scratch, graph);
    weft_arena_release(&scratch);
    return status;
}
