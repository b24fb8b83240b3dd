/* Choosing each value's type much as PyTorch's autocast does, in three sweeps:
 *
 *   1. Forwards: which values can spare their digits. Those are the results of rounded products,
 *      what activations, pools and batch norms make of them, and the gradients of all these.
 *   2. Backwards: which type each value's readers ask for.
 *   3. Forwards: each producer writes the type that suits its readers, so a cast is left only where
 *      a product reads a weight, an input, or a value that another reader needs in float32.
 *
 * The pass runs after autodiff. Gradient rules then need not know about types, and a weight's
 * gradient is written in float32 by its product, not rounded first and cast back. */
#include "coordinator/step/autocast.h"

#include "coordinator/step/rounded_products.h"
#include "graph/edit.h"
#include "graph/passes.h"
#include "ops/ops.h"

/* What a reader asks of an input. A value collects the bits of all its readers. */
enum {
    WANTS_BF16 = 1,
    WANTS_F32 = 2,
    TAKES_EITHER = 4, /* but gains from the digits of a value that cannot spare them */
};

enum {
    ATTENTION_DY = 4, /* the one factor that is not among a product's first inputs */
    /* A longer run of additions and multiplications is a recurrent state or a running sum. Its
     * rounding errors would add up, and an increment below 1/512 of it would be lost. */
    MAX_ROUNDINGS = 16,
};

typedef struct caster {
    weft_graph *graph;
    weft_arena scratch;
    weft_edit edit;
    bool *fed;                 /* by value: it depends on an input */
    bool *spares_digits;       /* by value */
    int *roundings;            /* by value: the longest run of rounded arithmetic that ends in it */
    bool *is_probability;      /* by value: a sigmoid's result, perhaps moved or masked */
    int *wants;                /* by value */
    weft_value **narrowed;     /* by value: its bfloat16 copy, once there is one */
    bool *rounded;             /* by node, but for those of the backward section */
    const weft_node **at_site; /* the forward node of each site */
    int site_count;
} caster;

/* The node itself, or the forward node that a backward one differentiates. May be NULL. */
static const weft_node *forward_of(const caster *c, const weft_node *node) {
    return node->section == WEFT_BACKWARD ? c->at_site[node->site] : node;
}

/* Whether the node is a rounded product, or part of the gradient of one. */
static bool is_at_rounded_product(const caster *c, const weft_node *node) {
    const weft_node *forward = forward_of(c, node);
    return forward && c->rounded[forward->id];
}

/* Whether the result has the type of the floating inputs, which it only copies. */
static bool copies(const weft_op_def *op) {
    return op->moves_data || op == &weft_op_pad || op == &weft_op_concat;
}

/* Sweep 1. */

static bool reads(const weft_node *node, const weft_value *x) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] == x)
            return true;
    return false;
}

/* Whether a product makes a weight or a weight's gradient. The gradient of a factor is the one
 * backward product that does not read that factor. */
static bool makes_a_weight(const caster *c, const weft_node *product) {
    const weft_node *forward = forward_of(c, product);
    for (int i = 0; i < forward->op->factors; i++)
        if (!c->fed[forward->inputs[i]->id] && !reads(product, forward->inputs[i]))
            return true;
    return !c->fed[forward->outputs[0]->id];
}

static bool is_activation_function(const weft_unary_attributes *attributes) {
    switch (attributes->function) {
    case WEFT_NEG:
    case WEFT_ABS:
    case WEFT_TANH:
    case WEFT_SIGMOID:
    case WEFT_RELU:
    case WEFT_ELU:
    case WEFT_CLIP:
    case WEFT_HARD_SIGMOID:
    case WEFT_HARD_SWISH:
    case WEFT_SWISH:
    case WEFT_MISH:
    case WEFT_GELU:
    case WEFT_GELU_TANH:
        return true;
    default:
        return false;
    }
}

static bool is_bf16_literal(const weft_value *x) {
    weft_bf16 rounded;
    float restored;
    if (x->role != WEFT_CONSTANT || x->dtype != WEFT_F32 || weft_shape_count(&x->shape) != 1)
        return false;
    weft_convert(&rounded, WEFT_BF16, x->data, WEFT_F32, 1);
    weft_convert(&restored, WEFT_F32, &rounded, WEFT_BF16, 1);
    return restored == *(const float *)x->data;
}

/* How an op combines an operand that can spare its digits with one that cannot. */
typedef enum combination {
    ADDS,    /* the result needs the digits: a residual stream, 1 - p, an additive mask */
    SCALES,  /* a weight, a mask or a constant leaves the relative error as it was */
    CHOOSES, /* the result is one of the operands, and a literal like 0 may be exact */
} combination;

static bool inputs_spare_digits(const caster *c, const weft_node *node, combination how) {
    bool any = false;
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *x = node->inputs[i];
        bool is_activation = x->from_weight && c->fed[x->id];
        bool is_harmless = !weft_dtype_is_float(x->dtype) || weft_shape_count(&x->shape) == 0 ||
                           (how == SCALES && !is_activation) ||
                           (how == CHOOSES && is_bf16_literal(x));
        if (!c->spares_digits[x->id] && !is_harmless)
            return false;
        any = any || c->spares_digits[x->id];
    }
    return any;
}

static bool binary_spares_digits(const caster *c, const weft_node *node) {
    switch (((const weft_binary_attributes *)node->attributes)->function) {
    case WEFT_ADD:
    case WEFT_SUB:
        return inputs_spare_digits(c, node, ADDS);
    case WEFT_MUL:
    case WEFT_DIV:
        return inputs_spare_digits(c, node, SCALES);
    case WEFT_MAX:
    case WEFT_MIN:
        return inputs_spare_digits(c, node, CHOOSES);
    default:
        return false;
    }
}

/* The counterpart of PyTorch's lists of ops. Any op that is not named here gives float32: layer
 * norms, softmax, losses, reductions, exponentials, logarithms and powers. */
static bool spares_digits(const caster *c, const weft_node *node, int output) {
    const weft_op_def *op = node->op;
    const weft_node *forward = forward_of(c, node);
    if (op->factors)
        return is_at_rounded_product(c, node) && !makes_a_weight(c, node) &&
               op != &weft_op_attention_grad_scores;
    if (node->forward) /* output i of a backward op is the gradient of the forward's input i */
        return c->spares_digits[node->forward->inputs[output]->id];
    if (copies(op))
        return inputs_spare_digits(c, node, ADDS);
    if (op == &weft_op_sum) /* a longer sum is accumulated, and would be rounded at each term */
        return node->input_count <= 2 && inputs_spare_digits(c, node, ADDS);
    if (forward != node && !(forward && c->spares_digits[forward->outputs[0]->id]))
        return false; /* the gradient of float32 arithmetic */
    if (op == &weft_op_binary)
        return binary_spares_digits(c, node);
    if (op == &weft_op_select)
        return inputs_spare_digits(c, node, CHOOSES);
    bool follows_input = op == &weft_op_batch_norm || op == &weft_op_max_pool ||
                         op == &weft_op_average_pool ||
                         (op == &weft_op_unary && is_activation_function(node->attributes));
    return follows_input && c->spares_digits[node->inputs[0]->id];
}

static bool is_dense_float32(const weft_value *x) {
    return x->dtype == WEFT_F32 && x->kind == WEFT_DENSE;
}

static bool is_arithmetic(const weft_op_def *op) {
    return op == &weft_op_binary || op == &weft_op_sum;
}

/* Whether the result is its operands, moved or combined. Any other op starts a new value. */
static bool carries_operands(const weft_op_def *op) {
    return is_arithmetic(op) || op == &weft_op_select || copies(op);
}

static int count_roundings(const caster *c, const weft_node *node) {
    int longest = 0;
    for (int i = 0; carries_operands(node->op) && i < node->input_count; i++)
        if (c->roundings[node->inputs[i]->id] > longest)
            longest = c->roundings[node->inputs[i]->id];
    return longest + is_arithmetic(node->op);
}

static bool gives_probability(const caster *c, const weft_node *node) {
    if (node->op == &weft_op_unary)
        return ((const weft_unary_attributes *)node->attributes)->function == WEFT_SIGMOID;
    for (int i = 0; i < node->input_count; i++)
        if (c->spares_digits[node->inputs[i]->id] && !c->is_probability[node->inputs[i]->id])
            return false;
    return carries_operands(node->op);
}

static void find_spare_digits(caster *c) {
    for (int n = 0; n < c->graph->node_count; n++) {
        const weft_node *node = c->graph->nodes[n];
        int roundings = count_roundings(c, node);
        if (node->section == WEFT_UPDATE || roundings > MAX_ROUNDINGS)
            continue;
        for (int i = 0; i < node->output_count; i++) {
            const weft_value *y = node->outputs[i];
            if (!is_dense_float32(y) || !spares_digits(c, node, i))
                continue;
            c->spares_digits[y->id] = true;
            c->roundings[y->id] = roundings;
            c->is_probability[y->id] = gives_probability(c, node);
        }
    }
}

/* Sweep 2. */

/* Once all its readers have spoken: whether a producer that has the choice should round y. */
static bool should_round(const caster *c, const weft_value *y) {
    int wants = c->wants[y->id];
    return is_dense_float32(y) && !(wants & WANTS_F32) &&
           (c->spares_digits[y->id] || wants == WANTS_BF16);
}

static bool is_rounded_factor(const caster *c, const weft_node *node, int input) {
    return node->op->factors && is_at_rounded_product(c, node) &&
           (input < node->op->factors || input == ATTENTION_DY);
}

/* A branch may be rounded before it joins a float32 stream, or that stream's gradient. A term that
 * comes straight from a product or a norm's gradient is better added in place, in float32. */
static bool is_residual_branch(const caster *c, const weft_node *sum, const weft_value *term) {
    if (!c->spares_digits[term->id] || c->spares_digits[sum->outputs[0]->id])
        return false;
    const weft_op_def *source = term->producer->op;
    return source->is_view || (sum->section == WEFT_FORWARD && !source->factors);
}

static int wants_of(const caster *c, const weft_node *node, int input) {
    const weft_op_def *op = node->op;
    if ((node->section == WEFT_UPDATE && !op->factors) || !(op->mixes_floats || copies(op)))
        return WANTS_F32;
    if (op->factors)
        return is_rounded_factor(c, node, input) ? WANTS_BF16 : WANTS_F32;
    const weft_value *y = node->outputs[0];
    if (op == &weft_op_concat)
        return should_round(c, y) ? WANTS_BF16 : WANTS_F32;
    if (copies(op))
        return c->wants[y->id];
    if (op == &weft_op_reduce && is_at_rounded_product(c, node))
        return 0; /* a bias's gradient sums what the weight's gradient multiplies */
    if (op == &weft_op_sum && is_residual_branch(c, node, node->inputs[input]))
        return TAKES_EITHER;
    /* Float32 arithmetic gets unrounded operands, as far back as the product, so that a probability
     * does not become 1 before its logarithm, even if it is pooled first. A gradient's
     * arithmetic does not ask, since it reads the activations that are kept longest. */
    bool is_sensitive = op->elementwise || c->is_probability[node->inputs[input]->id];
    bool asks = is_sensitive && (node->section == WEFT_FORWARD || op == &weft_op_sum);
    return asks && !(c->spares_digits[y->id] && should_round(c, y)) ? WANTS_F32 : TAKES_EITHER;
}

static void find_wants(caster *c) {
    for (int i = 0; i < c->graph->output_count; i++)
        c->wants[c->graph->outputs[i].value->id] = WANTS_F32;
    for (int n = c->graph->node_count - 1; n >= 0; n--) {
        const weft_node *node = c->graph->nodes[n];
        for (int i = 0; i < node->input_count; i++)
            c->wants[node->inputs[i]->id] |= wants_of(c, node, i);
    }
}

/* Sweep 3. */

/* A float32 value in bfloat16, made once for all readers. A reshaped value is cast before its
 * reshape, so that its other shapes share the copy. */
static weft_status narrow(caster *c, weft_value *x, const weft_node *reader, weft_value **copy) {
    const weft_node *producer = x->producer;
    bool is_view = producer && producer->op->is_view;
    if (producer && producer->op == &weft_op_cast && producer->inputs[0]->dtype == WEFT_BF16)
        c->narrowed[x->id] = producer->inputs[0]; /* the model stores it in bfloat16 */
    if ((*copy = c->narrowed[x->id]) != NULL)
        return NULL;
    weft_value *input = x;
    if (is_view)
        WEFT_TRY(narrow(c, producer->inputs[0], reader, &input));
    /* A cast follows its producer, so that the two can be fused and the float32 value soon dies. */
    const weft_node *neighbour = producer && !is_view ? producer : reader;
    weft_value result = {.dtype = WEFT_BF16, .shape = x->shape, .from_weight = x->from_weight};
    weft_node *made, like = {.op = is_view ? producer->op : &weft_op_cast,
                             .attributes = &(weft_cast_attributes){WEFT_BF16},
                             .inputs = &input,
                             .outputs = copy,
                             .input_count = 1,
                             .output_count = 1,
                             .section = neighbour->section,
                             .site = producer ? producer->site : c->site_count,
                             .origin = neighbour->origin};
    WEFT_TRY(weft_graph_add_value(c->graph, &result, copy));
    WEFT_TRY(weft_graph_add_node(c->graph, &like, &made));
    (neighbour == reader ? weft_edit_insert_before : weft_edit_insert_after)(&c->edit, neighbour);
    c->narrowed[x->id] = *copy;
    return NULL;
}

static weft_status retype(caster *c, weft_node *node) {
    const weft_op_def *op = node->op;
    bool joins_bf16 = op == &weft_op_concat && should_round(c, node->outputs[0]);
    for (int i = 0; i < node->input_count; i++) {
        weft_value *x = node->inputs[i];
        if (x->dtype != WEFT_F32 || !(joins_bf16 || is_rounded_factor(c, node, i)))
            continue;
        WEFT_TRY(narrow(c, x, node, &x));
        weft_edit_set_input(&c->edit, node, i, x);
    }
    for (int i = 0; i < node->output_count; i++) {
        if (copies(op))
            node->outputs[i]->dtype = node->inputs[0]->dtype;
        else if (op->mixes_floats && should_round(c, node->outputs[i]))
            node->outputs[i]->dtype = WEFT_BF16;
    }
    return NULL;
}

static weft_status find_sites(caster *c) {
    const weft_graph *graph = c->graph;
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->site >= c->site_count)
            c->site_count = graph->nodes[n]->site + 1;
    WEFT_TRY_NEW(&c->scratch, c->at_site, c->site_count);
    for (int n = graph->node_count - 1; n >= 0; n--)
        if (graph->nodes[n]->section == WEFT_FORWARD)
            c->at_site[graph->nodes[n]->site] = graph->nodes[n];
    return NULL;
}

static weft_status autocast(caster *c) {
    weft_graph *graph = c->graph;
    WEFT_TRY_NEW(&c->scratch, c->spares_digits, graph->value_count);
    WEFT_TRY_NEW(&c->scratch, c->roundings, graph->value_count);
    WEFT_TRY_NEW(&c->scratch, c->is_probability, graph->value_count);
    WEFT_TRY_NEW(&c->scratch, c->wants, graph->value_count);
    WEFT_TRY_NEW(&c->scratch, c->narrowed, graph->value_count);
    WEFT_TRY(weft_graph_find_dependents(&c->scratch, graph, WEFT_INPUT, &c->fed));
    WEFT_TRY(weft_find_rounded_products(&c->scratch, graph, c->fed, &c->rounded));
    WEFT_TRY(find_sites(c));
    find_spare_digits(c);
    find_wants(c);
    WEFT_TRY(weft_edit_start(&c->scratch, graph, &c->edit));
    for (int n = 0, count = graph->node_count; n < count; n++)
        WEFT_TRY(retype(c, graph->nodes[n]));
    WEFT_TRY(weft_edit_finish(&c->edit));
    return weft_graph_prune(graph);
}

weft_status weft_autocast(weft_graph *graph) {
    caster c = {.graph = graph};
    weft_status status = autocast(&c);
    weft_arena_release(&c.scratch);
    return status;
}
