/* Padding the matrices of a GPU's products with zeros, where their rows are not multiples of 16
 * bytes. The fast kernels of tensor cores need that alignment, and the others are several times
 * slower. A vocabulary of 50,257 is the usual case.
 *
 * A product gets a pad before each factor and a slice after its result, if they cost less than they
 * save. Around a language model's last layer they cost nothing:
 *
 *   - a weight's bfloat16 copy is kept with rows of zeros after it, and the leading rows of its
 *     gradient are a view (worker/bind/)
 *   - the fused cross-entropy reads padded logits, and writes a padded gradient
 *   - the bias's gradient sums that padded gradient, and is sliced afterwards
 *
 * Nor does a layer copy features that were concatenated: the zeros are one more part. */
#include "graph/edit.h"
#include "ops/fused/cross_entropy.h"
#include "ops/match.h"
#include "worker/passes/passes.h"
#include "worker/passes/reshapes.h"

enum {
    ALIGNMENT = 16, /* bytes */
    /* A long axis is padded to whole lines of the cache, which is faster still. */
    LONG_AXIS = 512,
    LONG_MULTIPLE = 64,
    SHORT_MULTIPLE = 8,
};

/* A copy's time, as the arithmetic for which aligned kernels would save as much. These assume 120
 * TFLOP/s unaligned and 600 aligned, and a copy that starts in 2 us and then moves 1.5 TB/s. */
#define OPERATIONS_PER_LAUNCH 3e8
#define OPERATIONS_PER_BYTE 100

enum {
    M,
    K,
    N
};

/* The shapes that a product's inputs and its result should have. */
typedef struct padded_shapes {
    weft_shape inputs[3], result;
    bool differ;
} padded_shapes;

typedef struct aligner {
    weft_edit edit;
    int old_count; /* of the nodes: later ids are this pass's */
} aligner;

static padded_shapes shapes_for(const weft_node *product) {
    const weft_matmul_attributes *attributes = product->attributes;
    const weft_shape *a = &product->inputs[0]->shape, *y = &product->outputs[0]->shape;
    int last = y->rank - 1;
    int64_t sizes[] = {y->dims[last - 1], a->dims[last - !!attributes->transpose_a], y->dims[last]};
    int columns_of_a = attributes->transpose_a ? M : K;
    int columns_of_b = attributes->transpose_b ? K : N;
    int64_t element = (int64_t)weft_dtype_size(product->inputs[0]->dtype);
    padded_shapes s = {.inputs = {*a, product->inputs[1]->shape}, .result = *y};
    for (int axis = M; axis <= N; axis++) {
        bool is_contiguous = axis == columns_of_a || axis == columns_of_b || axis == N;
        if (!is_contiguous || sizes[axis] == 1 || sizes[axis] * element % ALIGNMENT == 0)
            continue;
        int64_t multiple = sizes[axis] < LONG_AXIS ? SHORT_MULTIPLE : LONG_MULTIPLE;
        sizes[axis] += multiple - sizes[axis] % multiple;
        s.differ = true;
    }
    s.inputs[0].dims[last - 1] = sizes[columns_of_a == K ? M : K];
    s.inputs[0].dims[last] = sizes[columns_of_a];
    s.inputs[1].dims[last - 1] = sizes[columns_of_b == K ? N : K];
    s.inputs[1].dims[last] = sizes[columns_of_b];
    s.inputs[2] = WEFT_SHAPE(sizes[N]);
    s.result.dims[last - 1] = sizes[M];
    s.result.dims[last] = sizes[N];
    return s;
}

/* The node of this pass that has already padded x to this shape, or NULL. */
static const weft_node *earlier_pad(const aligner *p, const weft_value *x,
                                    const weft_shape *shape) {
    for (const weft_use *use = weft_edit_uses(&p->edit, x); use; use = use->next)
        if (use->node && use->node->id >= p->old_count && use->node->op == &weft_op_pad &&
            weft_shape_equal(&use->node->outputs[0]->shape, shape))
            return use->node;
    return NULL;
}

/* The matrix of which this pass has made x the leading columns, or NULL. */
static weft_value *with_padding(const aligner *p, const weft_value *x) {
    const weft_value *root = weft_without_views(x);
    const weft_node *slice = weft_match(root, &weft_op_slice);
    bool found = slice && slice->id >= p->old_count && x->shape.rank == 2 &&
                 weft_shape_equal(&root->shape, &x->shape) &&
                 ((const weft_slice_attributes *)slice->attributes)->axis == 1;
    return found ? slice->inputs[0] : NULL;
}

/* The same, if it has this shape and its padding is certainly zeros. A product's own padding is NaN
 * where a factor is infinite. */
static weft_value *with_zeros(const aligner *p, const weft_value *x, const weft_shape *shape) {
    weft_value *padded = with_padding(p, x);
    return padded && weft_shape_equal(&padded->shape, shape) &&
                   (padded->producer->op == &weft_op_fused_cross_entropy ||
                    padded->producer->op == &weft_op_concat)
               ? padded
               : NULL;
}

/* The node that joins the columns of the matrix x, if x is to have more columns and no more rows.
 */
static weft_node *concat_to_widen(const weft_value *x, const weft_shape *shape) {
    bool found = weft_match(x, &weft_op_concat) && x->shape.rank == 2 &&
                 ((const weft_axis_attributes *)x->producer->attributes)->axis == 1 &&
                 x->shape.dims[0] == shape->dims[0] && x->shape.dims[1] < shape->dims[1];
    return found ? x->producer : NULL;
}

/* Deciding. */

static bool only_feeds_losses(const aligner *p, const weft_value *y, const weft_shape *logits) {
    for (const weft_use *use = weft_edit_uses(&p->edit, y); use; use = use->next) {
        const weft_node *reader = use->node;
        bool is_loss = reader && reader->op == &weft_op_fused_cross_entropy && use->index == 0 &&
                       weft_shape_equal(&y->shape, logits);
        if (!is_loss &&
            !(reader && reader->op->is_view && only_feeds_losses(p, reader->outputs[0], logits)))
            return false;
    }
    return true;
}

static bool only_adds_rows(const weft_shape *shape, const weft_shape *padded) {
    return weft_shape_span(shape, 1, shape->rank) == weft_shape_span(padded, 1, padded->rank);
}

static double cost_of_copy(const weft_value *x) {
    return OPERATIONS_PER_LAUNCH + OPERATIONS_PER_BYTE * 2 * (double)weft_value_bytes(x);
}

static bool pays(const aligner *p, const weft_node *product, const padded_shapes *s) {
    const weft_value *y = product->outputs[0];
    bool keeps_rows = y->shape.dims[0] == s->result.dims[0];
    bool is_free =
        only_adds_rows(&y->shape, &s->result) || (keeps_rows && only_feeds_losses(p, y, &y->shape));
    double cost = is_free ? 0 : cost_of_copy(y);
    for (int i = 0; i < product->input_count; i++) {
        weft_value *x = product->inputs[i];
        const weft_shape *shape = &s->inputs[i];
        if (with_zeros(p, x, shape))
            return true; /* since it would take a copy to do without the padding */
        is_free = weft_shape_equal(&x->shape, shape) || earlier_pad(p, x, shape) ||
                  concat_to_widen(x, shape) ||
                  (weft_master_weight(x) && only_adds_rows(&x->shape, shape));
        cost += is_free ? 0 : cost_of_copy(x);
    }
    return cost < weft_node_cost(product);
}

/* Ranks may decide differently, so a pad must not wait for an exchange before the product has
 * waited for that of an earlier input. */
static bool keeps_order_of_waits(const weft_node *product, const padded_shapes *s) {
    bool product_waits = false;
    for (int i = 0; i < product->input_count; i++) {
        const weft_value *x = product->inputs[i];
        if (!x->producer || !x->producer->op->exchanges)
            continue;
        if (weft_shape_equal(&x->shape, &s->inputs[i]))
            product_waits = true;
        else if (product_waits)
            return false;
    }
    return true;
}

/* Rewriting. */

static weft_status add_value(aligner *p, const weft_value *like, const weft_shape *shape,
                             weft_value **value) {
    return weft_graph_add_value(p->edit.graph, &(weft_value){.dtype = like->dtype, .shape = *shape},
                                value);
}

/* Appends y = op(x), a pad or a slice at the end of an axis. */
static weft_status add_resize(aligner *p, const weft_node *neighbour, const weft_op_def *op,
                              int axis, weft_value *x, weft_value *y) {
    weft_node *made, like = {.op = op,
                             .attributes = &(weft_slice_attributes){axis, 0, 1},
                             .inputs = &x,
                             .outputs = &y,
                             .input_count = 1,
                             .output_count = 1,
                             .section = neighbour->section,
                             .stage = neighbour->stage,
                             .origin = neighbour->origin};
    return weft_graph_add_node(p->edit.graph, &like, &made);
}

/* Has the node write a value of this shape, of which its former output becomes a slice. */
static weft_status pad_output(aligner *p, weft_node *node, int output, const weft_shape *shape) {
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        weft_value *y = node->outputs[output], *padded;
        weft_shape longer = y->shape;
        if (longer.dims[axis] == shape->dims[axis])
            continue;
        longer.dims[axis] = shape->dims[axis];
        WEFT_TRY(add_value(p, y, &longer, &padded));
        WEFT_TRY(add_resize(p, node, &weft_op_slice, axis, padded, y));
        weft_edit_insert_after(&p->edit, node);
        node->outputs[output] = padded;
        padded->producer = node;
    }
    return NULL;
}

static weft_status widen_concat(aligner *p, weft_node *concat, const weft_shape *shape) {
    const weft_value *y = concat->outputs[0];
    weft_value *nothing, **parts;
    weft_node like = *concat;
    weft_value empty = {.dtype = y->dtype,
                        .shape = WEFT_SHAPE(shape->dims[0], 0),
                        .role = WEFT_CONSTANT,
                        .data = ""};
    weft_shape gap = WEFT_SHAPE(shape->dims[0], shape->dims[1] - y->shape.dims[1]);
    WEFT_TRY_NEW(p->edit.scratch, parts, concat->input_count + 1);
    for (int i = 0; i < concat->input_count; i++)
        parts[i] = concat->inputs[i];
    WEFT_TRY(weft_graph_add_value(p->edit.graph, &empty, &nothing));
    WEFT_TRY(add_value(p, y, &gap, &parts[like.input_count]));
    WEFT_TRY(add_resize(p, concat, &weft_op_pad, 1, nothing, parts[like.input_count++]));
    weft_edit_insert_before(&p->edit, concat);
    like.inputs = parts;
    weft_edit_rewrite(&p->edit, concat, &like);
    return pad_output(p, concat, 0, shape);
}

static weft_status pad_input(aligner *p, weft_node *product, int input, const weft_shape *shape) {
    weft_value *x = product->inputs[input];
    weft_node *concat = concat_to_widen(x, shape);
    if (concat)
        WEFT_TRY(widen_concat(p, concat, shape));
    weft_value *padded = with_zeros(p, x, shape);
    x = padded ? padded : x;
    for (int axis = 0; axis < shape->rank; axis++) {
        weft_shape longer = x->shape;
        if (longer.dims[axis] == shape->dims[axis])
            continue;
        longer.dims[axis] = shape->dims[axis];
        const weft_node *pad = earlier_pad(p, x, &longer);
        if (pad) {
            x = pad->outputs[0];
            continue;
        }
        WEFT_TRY(add_value(p, x, &longer, &padded));
        WEFT_TRY(add_resize(p, product, &weft_op_pad, axis, x, padded));
        weft_edit_insert_before(&p->edit, product);
        x = padded;
    }
    weft_edit_set_input(&p->edit, product, input, x);
    return NULL;
}

static weft_status align_product(aligner *p, weft_node *product) {
    if (product->inputs[0]->dtype != WEFT_BF16 &&
        !(product->inputs[0]->dtype == WEFT_F32 && product->allows_tf32))
        return NULL;
    padded_shapes s = shapes_for(product);
    if (!s.differ || !keeps_order_of_waits(product, &s) || !pays(p, product, &s))
        return NULL;
    for (int i = 0; i < product->input_count; i++)
        WEFT_TRY(pad_input(p, product, i, &s.inputs[i]));
    return pad_output(p, product, 0, &s.result);
}

/* Whether the node can take its first input with more columns, and ignore them or treat each alone.
 */
static bool may_read_padded(const weft_node *node) {
    if (node->op == &weft_op_slice)
        return ((const weft_slice_attributes *)node->attributes)->axis == 1;
    if (node->op == &weft_op_reduce)
        return ((const weft_reduce_attributes *)node->attributes)->axes == 1;
    return node->op == &weft_op_fused_cross_entropy;
}

/* A reduction's result and a loss's gradient get the new columns too. */
static weft_status read_padded(aligner *p, weft_node *node) {
    weft_value *padded = with_padding(p, node->inputs[0]);
    if (!padded)
        return NULL;
    int last = node->output_count - 1;
    weft_shape shape = node->outputs[last]->shape;
    weft_edit_set_input(&p->edit, node, 0, padded);
    if (node->op != &weft_op_slice && shape.rank == 2)
        shape.dims[1] = padded->shape.dims[1];
    return pad_output(p, node, last, &shape);
}

static weft_status align(weft_arena *scratch, weft_graph *graph) {
    aligner p = {.old_count = graph->node_count};
    WEFT_TRY(weft_edit_start(scratch, graph, &p.edit));
    for (int n = 0; n < p.old_count; n++) {
        weft_node *node = graph->nodes[n];
        bool multiplies = node->op == &weft_op_matmul;
        if (!multiplies && !may_read_padded(node))
            continue;
        weft_value *former[] = {node->inputs[0], node->inputs[multiplies]};
        WEFT_TRY((multiplies ? align_product : read_padded)(&p, node));
        for (int i = 0; i < WEFT_COUNT_OF(former); i++)
            weft_drop_unread(&p.edit, former[i]);
    }
    return weft_edit_finish(&p.edit);
}

weft_status weft_align_products(const weft_device *device, weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = device->driver ? align(&scratch, graph) : NULL;
    weft_arena_release(&scratch);
    return status;
}
