/* Preparing the epilogues of a GPU's products: the work that a library does on a tile of the result
 * before it stores it, and that would otherwise be another pass over memory. */
#include "graph/edit.h"
#include "ops/elementwise.h"
#include "ops/fused/matmul_gelu.h"
#include "worker/passes/passes.h"
#include "worker/passes/reshapes.h"

/* The epilogue takes a bias of the result's type. A weight's cast costs nothing, since the binder
 * keeps its result and the update writes it. */
static weft_status round_bias(weft_edit *edit, weft_node *product) {
    weft_value *bias = product->input_count > 2 ? product->inputs[2] : NULL, *rounded;
    if (!bias || bias->role != WEFT_VARIABLE || bias->dtype != WEFT_F32 ||
        product->outputs[0]->dtype != WEFT_BF16)
        return NULL;
    weft_node *made, like = {.op = &weft_op_cast,
                             .attributes = &(weft_cast_attributes){WEFT_BF16},
                             .inputs = &bias,
                             .outputs = &rounded,
                             .input_count = 1,
                             .output_count = 1,
                             .section = product->section,
                             .stage = product->stage,
                             .origin = product->origin};
    WEFT_TRY(weft_graph_add_value(
        edit->graph, &(weft_value){.dtype = WEFT_BF16, .shape = bias->shape}, &rounded));
    WEFT_TRY(weft_graph_add_node(edit->graph, &like, &made));
    weft_edit_insert_before(edit, product);
    weft_edit_set_input(edit, product, 2, rounded);
    return NULL;
}

static bool is_tanh_gelu(const weft_node *node) {
    return node->op == &weft_op_unary &&
           ((const weft_unary_attributes *)node->attributes)->function == WEFT_GELU_TANH;
}

/* The product takes over the GELU's result. It still writes its own if the gradient reads that. */
static void absorb_gelu(const weft_device *device, weft_edit *edit, const weft_node *gelu) {
    weft_value *x = gelu->inputs[0];
    weft_node *product = weft_without_views(x)->producer;
    if (!product || product->op != &weft_op_matmul)
        return;
    weft_value *z = product->outputs[0];
    bool keeps_z = weft_reads_through_reshapes(edit, z) > 1;
    weft_node like = *product;
    like.op = &weft_op_matmul_gelu;
    like.outputs = (weft_value *[]){gelu->outputs[0], z};
    like.output_count = 1 + keeps_z;
    if (z->dtype != gelu->outputs[0]->dtype || !weft_has_kernel_for(device, &like))
        return;
    weft_edit_drop(edit, gelu);
    weft_drop_unread(edit, x);
    weft_edit_rewrite(edit, product, &like);
}

static weft_status add_epilogues(const weft_device *device, weft_arena *scratch,
                                 weft_graph *graph) {
    weft_edit edit;
    WEFT_TRY(weft_edit_start(scratch, graph, &edit));
    for (int n = 0, count = graph->node_count; n < count; n++) {
        weft_node *node = graph->nodes[n];
        if (node->op == &weft_op_matmul)
            WEFT_TRY(round_bias(&edit, node));
        else if (is_tanh_gelu(node))
            absorb_gelu(device, &edit, node);
    }
    return weft_edit_finish(&edit);
}

weft_status weft_add_epilogues(const weft_device *device, weft_graph *graph) {
    weft_arena scratch = {0};
    bool can = weft_device_has_kernel(device, &weft_op_matmul_gelu);
    weft_status status = can ? add_epilogues(device, &scratch, graph) : NULL;
    weft_arena_release(&scratch);
    return status;
}
