/* A value is computed again if it is elementwise, only elementwise gradients read it, and its
 * operands are kept for the backward pass in any case. */
#include "ops/training/recomputed.h"

#include "ops/elementwise.h"

enum {
    DEEPEST = 8, /* of the nodes in a row that are computed again */
};

static bool is_cheap(const weft_node *node) {
    return node->op == &weft_op_unary || node->op == &weft_op_binary || node->op == &weft_op_select;
}

/* A copy's last bits may differ: a chain does not round to bfloat16 between its links, and may join
 * a product and a sum. So a comparison needs x itself, as when it finds which element was a
 * maximum.
 */
static bool may_read_copy(const weft_node *reader, const weft_value *x) {
    return (is_cheap(reader) || reader->op == &weft_op_unary_grad) &&
           reader->outputs[0]->dtype != WEFT_BOOL &&
           weft_shape_equal(&reader->outputs[0]->shape, &x->shape);
}

/* Counts the reads of x and its reshapes in the backward pass, and those that a chain can take. */
static void count_backward_reads(const weft_edit *edit, const weft_value *x, int *all, int *fused) {
    for (const weft_use *use = weft_edit_uses(edit, x); use; use = use->next) {
        const weft_node *reader = use->node;
        if (reader && reader->section == WEFT_BACKWARD) {
            ++*all;
            *fused += may_read_copy(reader, x);
        } else if (reader && reader->op->is_view) {
            count_backward_reads(edit, reader->outputs[0], all, &(int){0});
        }
    }
}

/* A variable may have changed by then. */
static bool is_kept(const weft_edit *edit, const weft_value *x) {
    int all = 0, fused = 0;
    x = weft_without_views(x);
    if (x->role == WEFT_CONSTANT || x->role == WEFT_VARIABLE)
        return x->role == WEFT_CONSTANT;
    count_backward_reads(edit, x, &all, &fused);
    return all > 0;
}

static int depth_of(const weft_edit *edit, const int *depths, const weft_node *node) {
    const weft_value *y = node->outputs[0];
    int all = 0, fused = 0, depth = 1;
    count_backward_reads(edit, y, &all, &fused);
    if (all != fused || weft_arithmetic_dtype(y->dtype) != WEFT_F32)
        return 0;
    for (int i = 0; i < node->input_count; i++) {
        weft_value *x = node->inputs[i];
        if (depths[x->id] && weft_shape_equal(&x->shape, &y->shape))
            depth = depths[x->id] < depth ? depth : depths[x->id] + 1;
        else if (depths[x->id] || depths[weft_without_views(x)->id] || !is_kept(edit, x))
            return 0;
    }
    return depth <= DEEPEST ? depth : 0;
}

weft_status weft_find_recomputed(const weft_edit *edit, bool **recomputed) {
    const weft_graph *graph = edit->graph;
    int *depths; /* by value: 0 unless it is computed again */
    WEFT_TRY_NEW(edit->scratch, depths, graph->value_count);
    WEFT_TRY_NEW(edit->scratch, *recomputed, graph->value_count);
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        if (node->section != WEFT_FORWARD || !is_cheap(node))
            continue;
        int id = node->outputs[0]->id;
        depths[id] = depth_of(edit, depths, node);
        (*recomputed)[id] = depths[id] > 0;
    }
    return NULL;
}
